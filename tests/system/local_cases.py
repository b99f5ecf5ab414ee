"""local_cases.py CASE: socket behaviour that a channel must not change.

Each case passes on the kernel too. With the library, its connections are accelerated.
"""

import ctypes
import errno
import fcntl
import mmap
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import termios
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

MAPS = Path("/proc/self/maps").read_text()
HAS_LIBRARY = "libsheaf-local.so" in MAPS
IN, OUT = select.EPOLLIN, select.EPOLLOUT
libc = ctypes.CDLL(None, use_errno=True)


def is_accelerated(end):
    return " 1002 1002\n" in Path(f"/proc/self/fdinfo/{end.fileno()}").read_text()


def segments(end):
    """Those with data that the kernel has sent."""
    info = end.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 160)
    return struct.unpack_from("I", info, 156)[0]


def warm_up(one, other):
    for _ in range(2000):
        before = segments(one), segments(other)
        for sender, receiver in (one, other), (other, one):
            sender.send(b"w")
            assert receiver.recv(1) == b"w"
        if not HAS_LIBRARY or before == (segments(one), segments(other)):
            return
    raise AssertionError("the connection stays with the kernel")


def plain_pair():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return socket.create_connection(listener.getsockname()), listener.accept()[0]


def pair():
    ends = plain_pair()
    warm_up(*ends)
    return ends


def receive(end, size):
    data = bytearray()
    while len(data) < size and (part := end.recv(size - len(data))):
        data += part
    return data


@contextmanager
def raises(code):
    try:
        yield
    except OSError as error:
        assert error.errno == code, error
    else:
        raise AssertionError(f"no {errno.errorcode[code]}")


def later(action, *arguments):
    threading.Timer(0.05, action, arguments).start()


def case_flags():
    one, other = pair()
    with raises(errno.EAGAIN):
        other.recv(1, socket.MSG_DONTWAIT)
    one.sendmsg([b"ab", b"", b"cdef"])
    assert fcntl.ioctl(other, termios.FIONREAD, bytes(4)) == struct.pack("i", 6)
    assert other.recv(3, socket.MSG_PEEK) == b"abc"
    assert other.recv_into(bytearray(2), 2, socket.MSG_TRUNC) == 2
    assert other.recvmsg(1, 64) == (b"c", [], 0, None)
    assert other.recvfrom(1) == (b"d", None)
    later(one.send, b"gh")
    assert other.recv(4, socket.MSG_WAITALL) == b"efgh"
    assert one.send(b"") == 0 and is_accelerated(one) == HAS_LIBRARY


def case_a_peek_skips_nothing_that_arrives_meanwhile():
    """The first large writes take the kernel's way, and a small one takes the ring."""
    parts = [os.urandom(size) for size in (60000, 30000, 1)]
    whole = b"".join(parts)

    def write(end):
        for part in parts[1:]:
            end.sendall(part)

    for _ in range(100):
        one, other = pair()
        with one, other:
            other.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
            one.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            one.sendall(parts[0])
            writer = threading.Timer(0.001, write, [one])
            writer.start()
            while (seen := other.recv(1 << 20, socket.MSG_PEEK)) != whole:
                assert whole.startswith(seen)
            writer.join()


def case_small_messages_stay_out_of_the_kernel():
    one, other = pair()
    before = segments(one)
    for size in [1] * 30000 + [4096, 100, 20000] * 50:
        one.send(bytes(size))
        receive(other, size)
    assert (segments(one) == before) == HAS_LIBRARY


def case_time_outs():
    one, other = pair()
    for name in socket.SO_RCVTIMEO, socket.SO_SNDTIMEO:
        one.setsockopt(socket.SOL_SOCKET, name, struct.pack("ll", 0, 40000))
    start = time.monotonic()
    with raises(errno.EAGAIN):
        one.recv(1)
    assert time.monotonic() - start > 0.035
    sent = one.send(bytes(64 << 20))
    assert 0 < sent < 64 << 20 and receive(other, sent) == bytes(sent)


def case_signals():
    one, other = pair()
    buffer = ctypes.create_string_buffer(1)
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
    assert libc.recv(other.fileno(), buffer, 1, 0) == -1
    assert ctypes.get_errno() == errno.EINTR
    signal.siginterrupt(signal.SIGALRM, False)
    later(one.send, b"x")
    assert libc.recv(other.fileno(), buffer, 1, 0) == 1
    polled = ctypes.create_string_buffer(struct.pack("ihh", other.fileno(), IN, 0))
    assert libc.poll(polled, 1, -1) == -1 and ctypes.get_errno() == errno.EINTR
    signal.setitimer(signal.ITIMER_REAL, 0)


def case_both_ends_write_before_they_read():
    ends, data = pair(), os.urandom(2 << 20)
    for end in ends:
        end.sendall(data)
    assert all(receive(end, len(data)) == data for end in ends)
    warm_up(*ends)


def case_half_close():
    one, other = pair()
    one.send(b"last")
    one.shutdown(socket.SHUT_WR)
    with raises(errno.EPIPE):
        one.send(b"x")
    assert receive(other, 9) == b"last"
    other.send(b"answer")
    other.close()
    assert receive(one, 9) == b"answer"


def case_shutdown_wakes_a_reader():
    one, _other = pair()
    later(one.shutdown, socket.SHUT_RDWR)
    assert one.recv(1) == b""


def case_writing_to_a_closed_peer():
    one, other = pair()
    other.close()
    caught = []
    signal.signal(signal.SIGPIPE, lambda *_: caught.append(1))
    with raises(errno.EPIPE):
        for _ in range(100):
            one.send(b"x")
            time.sleep(0.01)
    assert caught == [1]


def case_a_reset_follows_the_data():
    one, other = pair()
    one.send(b"unread")
    other.send(b"kept")
    other.close()
    assert one.recv(9) == b"kept"
    with raises(errno.ECONNRESET):
        one.recv(9)


def case_options_read_back():
    one, other = pair()
    for name in socket.TCP_NODELAY, socket.TCP_CORK:
        assert one.getsockopt(socket.IPPROTO_TCP, name) == 0
    one.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
    assert one.getsockopt(socket.IPPROTO_TCP, socket.TCP_CORK) == 1
    assert {end.getsockopt(socket.SOL_SOCKET, 47) for end in (one, other)} == {-1}
    one.dup().close()
    assert one.getsockopt(socket.IPPROTO_TCP, socket.TCP_CORK) == 1
    assert one.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY) == 0


def case_low_water_mark():
    one, other = pair()
    one.send(b"ab")
    other.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 4)
    assert not select.select([other], [], [], 0.02)[0]
    one.send(b"cd")
    assert select.select([other], [], [], 5)[0] and other.recv(9) == b"abcd"


def case_urgent_data():
    one, other = pair()
    one.send(b"before")
    one.send(b"!", socket.MSG_OOB)
    one.send(b"after")
    assert select.select([], [], [other], 5)[2]
    assert other.recv(1, socket.MSG_OOB) == b"!"
    assert receive(other, 11) == b"beforeafter"


def case_splice():
    one, other = pair()
    data, (reading, writing) = os.urandom(9000), os.pipe()
    one.send(data)
    moved = 0
    while moved < len(data):
        moved += os.splice(other.fileno(), writing, len(data))
    assert os.splice(reading, other.fileno(), moved) == moved
    assert receive(one, moved) == data


def case_stdio():
    one, other = pair()
    one.send(b"line\n")
    libc.fdopen.restype = ctypes.c_void_p
    stream, line = ctypes.c_void_p(libc.fdopen(other.fileno(), b"r")), bytes(9)
    assert libc.fgets(line, len(line), stream) and line.startswith(b"line\n\0")
    one, other = pair()
    one.send(b"a")
    libc.dprintf(one.fileno(), b"%d", 7)
    one.send(b"b")
    assert receive(other, 3) == b"a7b"


def case_epoll_modes():
    (one, other), events = pair(), select.epoll()
    ready = [(other.fileno(), IN)]
    events.register(other, IN)
    with raises(errno.EEXIST):
        events.register(other, IN)
    one.send(b"abc")
    assert events.poll(5) == events.poll(0) == ready
    events.modify(other, IN | select.EPOLLET)
    assert (events.poll(5), events.poll(0.01)) == (ready, [])
    later(one.send, b"d")
    assert (events.poll(5), events.poll(0)) == (ready, [])
    events.modify(other, IN | select.EPOLLONESHOT)
    assert (events.poll(5), events.poll(0)) == (ready, [])
    assert other.recv(9) == b"abcd" and is_accelerated(other) == HAS_LIBRARY
    one.dup().close()
    one.send(b"e")
    assert events.poll(0.01) == []
    events.unregister(other)
    with raises(errno.ENOENT):
        events.modify(other, IN)


def case_epoll_serves_the_kernel_too():
    pairs, events = [pair(), pair(), socket.socketpair()], select.epoll()
    for one, other in pairs:
        events.register(other, IN)
        one.send(b"x")
    seen = {events.poll(5, 1)[0][0] for _ in range(12)}
    assert seen == {other.fileno() for _, other in pairs}


def case_two_epoll_sets():
    (one, other), sets = pair(), [select.epoll(), select.epoll()]
    sets[0].register(other, IN)
    one.send(b"x")
    sets[1].register(other, IN)
    assert all(each.poll(5) == [(other.fileno(), IN)] for each in sets)
    assert other.recv(1) == b"x"
    sets[0].close()
    warm_up(one, other)
    later(one.send, b"y")
    assert sets[1].poll(5) == [(other.fileno(), IN)]


def case_a_set_for_each_wait():
    one, other = pair()
    for _ in range(40):
        with select.epoll() as events:
            events.register(other, IN)
            threading.Timer(0.001, one.send, [b"x"]).start()
            assert events.poll(5) == [(other.fileno(), IN)] and other.recv(1) == b"x"
    assert is_accelerated(other) == HAS_LIBRARY


def case_a_one_shot_stays_spent():
    (one, other), events = pair(), select.epoll()
    events.register(other, IN | select.EPOLLONESHOT)
    one.send(b"x")
    assert events.poll(5) and other.recv(1) == b"x"
    one.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    one.close()
    assert events.poll(0.05) == events.poll(0.05) == []
    events.modify(other, IN | select.EPOLLONESHOT)
    assert events.poll(5)[0][1] & select.EPOLLHUP


def case_a_writer_that_never_polls_fills_the_kernels_buffers():
    one, _other = pair()
    assert one.send(bytes(1 << 20), socket.MSG_DONTWAIT) == 1 << 20


def in_child(action):
    """Returns this end of a connection to a child, and its pid."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        if not (child := os.fork()):
            end = socket.create_connection(listener.getsockname())
            while end.recv(1) == b"w":
                end.send(b"w")
            action(end)
            os._exit(0)
        end = listener.accept()[0]
    for _ in range(300):
        assert end.send(b"w") and end.recv(1) == b"w"
    assert is_accelerated(end) == HAS_LIBRARY
    return end, child


def case_a_poll_without_a_wait_sees_that_the_peer_was_killed():
    end, child = in_child(lambda _: None)
    os.kill(child, signal.SIGKILL)
    os.wait()
    assert select.select([end], [], [], 0)[0]


def case_a_child_that_was_forked_after_a_vfork_is_accelerated():
    subprocess.run(["true"], check=True)
    end, _ = in_child(lambda _: None)
    end.close()
    assert os.wait()[1] == 0


def case_a_signal_ends_a_long_write():
    def discard(end):
        while end.recv(1 << 20):
            pass

    end, _ = in_child(discard)
    signal.signal(signal.SIGALRM, lambda *_: None)
    end.send(b"go")
    signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
    assert 0 < end.send(mmap.mmap(-1, 2000 << 20, mmap.MAP_PRIVATE)) < 2000 << 20
    end.close()
    os.wait()
    signal.setitimer(signal.ITIMER_REAL, 0)


def case_a_relay_does_not_keep_the_programs_memory():
    def relay_sizes():
        for status in Path("/proc").glob("[0-9]*/status"):
            with suppress(OSError, IndexError):
                if "sheaf-relay" in (text := status.read_text()):
                    yield int(text.split("RssAnon:")[1].split()[0])

    end, child = in_child(lambda end: time.sleep(end.send(b"x") * 99))
    heap = b"x" * (64 << 20)
    end.send(b"g")
    select.select([end], [], [])
    subprocess.run(["true"], check=True)
    assert end.recv(1) == heap[:1] and any(relay_sizes()) == HAS_LIBRARY
    # A library that was built with AddressSanitizer cannot run as a program.
    deadline = time.monotonic() + 10
    while "libasan" not in MAPS and max(relay_sizes(), default=0) > 8000:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    os.kill(child, signal.SIGKILL)


def case_nested_epoll_sets():
    for nests_first in False, True:
        (one, other), inner, outer = pair(), select.epoll(), select.epoll()
        steps = [(inner, other), (outer, inner)]
        for events, member in reversed(steps) if nests_first else steps:
            events.register(member, IN)
        later(one.send, b"x")
        assert outer.poll(5) == [(inner.fileno(), IN)]
        assert inner.poll(0) == [(other.fileno(), IN)]


def case_a_sleeper_on_a_duplicated_epoll_set():
    (one, other), events = pair(), select.epoll()
    copy = select.epoll.fromfd(os.dup(events.fileno()))
    one.send(b"x")
    later(copy.register, other, IN)
    assert events.poll(5) == [(other.fileno(), IN)]
    assert other.recv(1) == b"x" and is_accelerated(other) == HAS_LIBRARY


def case_idle_members_of_a_large_set_still_work():
    pairs, events = [pair() for _ in range(24)], select.epoll()
    for _, other in pairs:
        events.register(other, IN)
    for one, other in [pairs[0]] * 5000 + pairs:
        one.send(b"x")
        assert events.poll(5) == [(other.fileno(), IN)] and other.recv(1) == b"x"
    assert is_accelerated(pairs[0][1]) == HAS_LIBRARY
    assert not is_accelerated(pairs[1][1])


def case_more_sleepers_than_doorbells():
    pairs, idle, got = [pair() for _ in range(40)], os.pipe()[0], []

    def wait(end):
        got.append(select.select([end, idle], [], [], 10)[0] and end.recv(1))

    threads = [threading.Thread(target=wait, args=ends[1:]) for ends in pairs]
    for thread in threads:
        thread.start()
    time.sleep(0.05)
    for (one, _), thread in zip(pairs, threads):
        one.send(b"x")
        thread.join()
    assert got == [b"x"] * len(pairs)


def case_closing_and_replacing_unknown_descriptors():
    (one, other), events = pair(), select.epoll()
    events.register(other, IN)
    first = max(one.fileno(), other.fileno(), events.fileno()) + 1
    os.closerange(first, 1000)
    for fd in range(first, 70):
        with suppress(OSError):
            os.close(fd)
        os.dup2(0, fd)
    later(one.send, b"x")
    assert events.poll(5) == [(other.fileno(), IN)] and other.recv(1) == b"x"


def resident_kibibytes():
    maps = Path("/proc/self/smaps").read_text().split("sheaf-local (deleted)\n")[1:]
    return sum(int(each.split("Pss:")[1].split()[0]) for each in maps)


def case_an_idle_connection_holds_little():
    pair()
    before, pairs = len(os.listdir("/proc/self/fd")), [pair() for _ in range(10)]
    assert len(os.listdir("/proc/self/fd")) == before + 20
    for one, other in pairs:
        for size in [100] * 1000 + [300000] * 8:
            one.sendall(bytes(size))
            receive(other, size)
    assert (resident_kibibytes() > 200 * len(pairs)) == HAS_LIBRARY
    assert not select.select([other for _, other in pairs], [], [], 1.2)[0]
    assert resident_kibibytes() < 32 * len(pairs)


CASES = [name[5:] for name in globals() if name.startswith("case_")]

if __name__ == "__main__":
    globals()["case_" + sys.argv[1]]()
