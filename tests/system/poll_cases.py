"""Cases of poll, select, epoll, threads and descriptors: poll_cases.py CASE ADDRESS.

Each runs on the kernel too, which shows that what it asserts is Linux's behaviour.
With the further word "shared", the stack first moves to a process of its own.
"""

import errno
import os
import resource
import select
import signal
import socket
import struct
import sys
import threading
import time
from pathlib import Path
from select import EPOLLET, EPOLLIN, EPOLLONESHOT, EPOLLOUT, EPOLLRDHUP, POLLIN

LONG = 60
SHORT = 0.02
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def pair():
    with socket.create_server((sys.argv[2], 0)) as listener:
        return socket.create_connection(listener.getsockname()), listener.accept()[0]


def deliver(sender, receiver, data=b"x"):
    sender.sendall(data)
    assert select.select([receiver], [], [], LONG)[0]


def error_of(function, *arguments):
    try:
        function(*arguments)
    except OSError as error:
        return error.errno


def asleep_in(function):
    """Starts a thread, and returns once it sleeps. The result joins it."""
    results = []
    thread = threading.Thread(target=lambda: results.append(function()), daemon=True)
    thread.start()
    status = Path(f"/proc/self/task/{thread.native_id}/status")
    while "(sleeping)" not in status.read_text():
        time.sleep(0.001)
    time.sleep(SHORT)  # it may only have waited for Python's own lock
    return lambda: thread.join() or results[0]


def use_in_a_child(end):
    """Under Sheaf, this moves the stack out and makes every socket a shared one."""
    if not (child := os.fork()):
        by_poll([end.fileno()], 0)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def by_select(fds, timeout):
    return set(select.select(fds, [], [], timeout)[0])


def by_poll(fds, timeout):
    poller = select.poll()
    for fd in fds:
        poller.register(fd, POLLIN)
    return {fd for fd, _ in poller.poll(timeout * 1000)}


def by_epoll(fds, timeout):
    with select.epoll() as poller:
        for fd in fds:
            poller.register(fd, EPOLLIN)
        return {fd for fd, _ in poller.poll(timeout)}


WAITS = by_select, by_poll, by_epoll


@case
def either_side_wakes_a_mixed_wait():
    for wait in WAITS:
        (near, far), (out, into) = pair(), os.pipe()
        fds = [far.fileno(), out]
        start = time.monotonic()
        assert wait(fds, 0) == wait(fds, SHORT) == set()
        assert time.monotonic() - start >= SHORT
        result = asleep_in(lambda: wait(fds, LONG))
        os.write(into, b"x")
        assert result() == {out}
        os.read(out, 1)
        result = asleep_in(lambda: wait(fds, LONG))
        near.send(b"x")
        assert result() == {far.fileno()}
        os.write(into, b"x")
        assert wait(fds, 0) == set(fds)


@case
def many_descriptors():
    pairs, pipes = [pair() for _ in range(70)], [os.pipe() for _ in range(70)]
    fds = [far.fileno() for _, far in pairs] + [out for out, _ in pipes]
    deliver(*pairs[66])
    os.write(pipes[69][1], b"x")
    for wait in WAITS:
        assert wait(fds, 0) == {fds[66], fds[-1]}


@case
def neither_side_starves():
    (near, far), (out, into) = pair(), os.pipe()
    deliver(near, far)
    poller = select.epoll()
    poller.register(far, EPOLLIN)
    poller.register(out, EPOLLIN)
    os.write(into, b"x")
    for wait in (lambda fds, _: {poller.poll(LONG, 1)[0][0]}, by_poll, by_select):
        seen, fds = set(), [far.fileno(), out]
        for _ in range(1000):
            seen |= wait(fds, LONG)
        assert seen == set(fds)


@case
def closed_descriptors_in_a_wait():
    near, far = pair()
    gone = near.fileno()
    near.close()
    assert error_of(select.select, [far, gone], [], [], 0) == errno.EBADF
    poller = select.poll()
    poller.register(far, 0)
    poller.register(gone, POLLIN)
    assert poller.poll(0) == [(gone, select.POLLNVAL)]


@case
def level_edge_and_oneshot():
    near, far = pair()
    level, edge, once = select.epoll(), select.epoll(), select.epoll()
    level.register(far, EPOLLIN)
    edge.register(far, EPOLLIN | EPOLLET | EPOLLRDHUP)
    once.register(far, EPOLLIN | EPOLLONESHOT)
    readable = [(far.fileno(), EPOLLIN)]
    near.send(b"x")
    assert level.poll(LONG) == edge.poll(LONG) == once.poll(LONG) == readable
    assert (level.poll(0), edge.poll(0), once.poll(0)) == (readable, [], [])
    near.send(b"y")
    assert (edge.poll(LONG), once.poll(0)) == (readable, [])
    once.modify(far, EPOLLIN | EPOLLONESHOT)
    assert once.poll(0) == readable
    assert far.recv(9) == b"xy" and level.poll(0) == []
    near.shutdown(socket.SHUT_WR)
    assert edge.poll(LONG) == [(far.fileno(), EPOLLIN | EPOLLRDHUP)]


@case
def room_to_write_is_an_edge():
    near, far = pair()
    near.setblocking(False)
    poller = select.epoll()
    poller.register(near, EPOLLOUT | EPOLLET)
    size = 32 << 20
    reader = threading.Thread(target=far.makefile("rb").read, args=[size])
    reader.start()
    while size:
        try:
            size -= near.send(bytes(min(size, 1 << 20)))
        except BlockingIOError:
            assert poller.poll(LONG) == [(near.fileno(), EPOLLOUT)]
    reader.join()


@case
def a_small_send_buffer_has_room_again():
    for size in 2000, 5000, 8192, 9000, 20000:
        near, far = pair()
        near.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1024)
        near.setblocking(False)
        sent = []
        while not error_of(lambda: sent.append(near.send(bytes(size)))):
            pass
        assert len(far.makefile("rb").read(sum(sent))) == sum(sent)
        assert select.select([], [near], [], LONG)[1]


@case
def epoll_control_errors():
    near, far = pair()
    poller = select.epoll()
    assert error_of(poller.modify, far, EPOLLIN) == errno.ENOENT
    poller.register(far, EPOLLIN)
    assert error_of(poller.register, far, EPOLLIN) == errno.EEXIST
    assert error_of(poller.register, poller.fileno(), EPOLLIN) == errno.EINVAL
    assert error_of(poller.unregister, near) == errno.ENOENT
    assert error_of(select.epoll.fromfd(os.pipe()[0]).register, far) == errno.EINVAL
    outer = select.epoll()
    outer.register(poller.fileno(), EPOLLIN)
    assert error_of(poller.register, outer.fileno(), EPOLLIN) == errno.ELOOP


@case
def the_last_close_removes_it_from_the_set():
    near, far = pair()
    deliver(near, far)
    poller, number, twin = select.epoll(), far.fileno(), far.dup()
    poller.register(far, EPOLLIN)
    far.close()
    assert poller.poll(0) == [(number, EPOLLIN)]
    twin.close()
    assert poller.poll(0) == []


@case
def epoll_inside_other_waits():
    (near, far), (out, into) = pair(), os.pipe()
    inner, outer = select.epoll(), select.epoll()
    outer.register(inner.fileno(), EPOLLIN)
    inner.register(out, EPOLLIN)
    inner.register(far, EPOLLIN)
    for wait in WAITS:
        for writer, reader in (near.fileno(), far.fileno()), (into, out):
            assert wait([outer.fileno()], 0) == set()
            result = asleep_in(lambda: wait([outer.fileno()], LONG))
            os.write(writer, b"x")
            assert result() == {outer.fileno()}
            assert outer.poll(0) == [(inner.fileno(), EPOLLIN)]
            assert inner.poll(0) == [(reader, EPOLLIN)]
            os.read(reader, 1)


@case
def registered_and_copied_before_connecting():
    listener, near = socket.create_server((sys.argv[2], 0)), socket.socket()
    poller, twin = select.epoll(), near.dup()
    poller.register(near, EPOLLIN)
    near.connect(listener.getsockname())
    far = listener.accept()[0]
    assert poller.poll(0) == []
    far.send(b"x")
    assert poller.poll(LONG) == [(near.fileno(), EPOLLIN)]
    assert twin.recv(1) == b"x"


@case
def a_socket_joins_a_set_that_is_slept_on():
    near, far = pair()
    poller = select.epoll()
    result = asleep_in(lambda: poller.poll(LONG))
    poller.register(far, EPOLLIN)
    near.send(b"x")
    assert result() == [(far.fileno(), EPOLLIN)]
    far.recv(1)
    assert poller.poll(SHORT) == [] and by_poll([poller.fileno()], 0) == set()


def fresh_datagrams():
    """Returns a socket without an address, and a function that gets it a reply."""
    near, far = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(2))
    far.bind((sys.argv[2], 0))

    def ask():
        near.sendto(b"?", far.getsockname())
        far.sendto(b"!", far.recvfrom(1)[1])

    return near, ask


@case
def several_sets_hold_it_before_it_connects():
    listener, near = socket.create_server((sys.argv[2], 0)), socket.socket()
    pollers = [select.epoll() for _ in range(20)]
    for poller in pollers:
        poller.register(near, EPOLLOUT)
    for poller in pollers:
        poller.modify(near, EPOLLIN)
    pollers.pop(7).unregister(near)
    near.connect(listener.getsockname())
    far = listener.accept()[0]
    assert not any(poller.poll(0) for poller in pollers)
    far.send(b"x")
    for poller in pollers:
        assert poller.poll(LONG) == [(near.fileno(), EPOLLIN)]


@case
def sleepers_follow_nested_sets_that_gain_a_socket():
    for wait in WAITS:
        near, far = pair()
        inner, middles, outer = (
            select.epoll(),
            [select.epoll(), select.epoll()],
            select.epoll(),
        )
        for middle in middles:
            middle.register(inner.fileno(), EPOLLIN)
        outer.register(middles[0].fileno(), EPOLLIN)
        fds = [each.fileno() for each in (inner, *middles, outer)]
        results = [asleep_in(lambda fd=fd: wait([fd], LONG)) for fd in fds]
        inner.register(far, EPOLLIN)
        near.send(b"x")
        assert [result() for result in results] == [{fd} for fd in fds]


@case
def a_socket_joins_through_a_copy_of_the_set():
    for sleeps_on_copy in False, True:
        (near, far), original = pair(), select.epoll()
        copy = select.epoll.fromfd(os.dup(original.fileno()))
        slept_on, other = (copy, original) if sleeps_on_copy else (original, copy)
        result = asleep_in(lambda: slept_on.poll(LONG))
        other.register(far, EPOLLIN)
        near.send(b"x")
        assert result() == [(far.fileno(), EPOLLIN)]
        far.recv(1)
        out, into = os.pipe()
        other.register(out, EPOLLIN)
        other.close()
        result = asleep_in(lambda: slept_on.poll(LONG))
        os.write(into, b"x")
        assert result() == [(out, EPOLLIN)]


@case
def a_set_outlives_the_descriptor_that_filled_it():
    (near, ask), original = fresh_datagrams(), select.epoll()
    copy = select.epoll.fromfd(os.dup(original.fileno()))
    original.register(near, EPOLLIN)
    original.close()
    ask()
    assert copy.poll(LONG) == [(near.fileno(), EPOLLIN)]


@case
def a_receiver_starts_before_the_first_send():
    for receive in (
        lambda end: end.recv(1),
        lambda end: end.recvfrom(1)[0],
        lambda end: end.recvmsg(1)[0],
        lambda end: os.read(end.fileno(), 1),
        lambda end: os.readv(end.fileno(), [bytearray(1)]) * b"!",
        *(lambda end, w=w: w([end.fileno()], LONG) and end.recv(1) for w in WAITS),
    ):
        near, ask = fresh_datagrams()
        result = asleep_in(lambda: receive(near))
        ask()
        assert result() == b"!"


@case
def a_socket_is_used_before_its_connect_returns():
    listener = socket.create_server((sys.argv[2], 0))
    for wait in WAITS[:2] * 50:
        with socket.socket() as near:
            thread = threading.Thread(
                target=near.connect, args=[listener.getsockname()]
            )
            thread.start()
            listener.accept()[0].close()
            assert wait([near.fileno()], LONG) and near.recv(1) == b""
            thread.join()


@case
def a_receiver_without_an_address_times_out():
    near, ask = fresh_datagrams()
    asleep_in(lambda: time.sleep(LONG))
    near.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 0, 20000))
    start = time.monotonic()
    assert error_of(near.recv, 1) == errno.EAGAIN
    assert time.monotonic() - start > 0.01
    ask()


@case
def a_first_address_is_no_edge_and_arms_no_oneshot():
    for mode in EPOLLET, EPOLLONESHOT:
        for was_reported in True, False:
            near, poller = socket.socket(type=socket.SOCK_DGRAM), select.epoll()
            writable = [(near.fileno(), EPOLLOUT)]
            poller.register(near, EPOLLOUT | mode)
            assert not was_reported or poller.poll(0) == writable
            near.connect((sys.argv[2], 9))
            assert poller.poll(0) == ([] if was_reported else writable)
            poller.modify(near, EPOLLOUT | mode)
            assert (poller.poll(0), poller.poll(0)) == (writable, [])
            near.send(b"x")


def use_up_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    held = []
    while error_of(lambda: held.append(os.dup(0))) != errno.EMFILE:
        pass
    return held


@case
def waiting_needs_no_free_descriptor():
    (near, far), poller = pair(), select.epoll()
    use_up_descriptors()
    poller.register(far, EPOLLIN)
    near.send(b"x")
    assert poller.poll(LONG) == [(far.fileno(), EPOLLIN)]
    assert by_poll([far.fileno()], 0) == by_select([far.fileno()], 0) == {far.fileno()}


@case
def a_connection_waits_for_a_free_descriptor():
    listener = socket.create_server((sys.argv[2], 0))
    near = socket.create_connection(listener.getsockname())
    held = use_up_descriptors()
    assert error_of(listener.accept) == error_of(socket.socket) == errno.EMFILE
    assert by_poll([listener.fileno()], LONG)
    os.close(held.pop())
    deliver(near, listener.accept()[0])


@case
def a_wildcard_listener_hears_both_sides():
    listener = socket.create_server(("", 0))
    for wait in WAITS:
        for address in "127.0.0.1", sys.argv[2]:
            assert wait([listener.fileno()], 0) == set()
            result = asleep_in(lambda: wait([listener.fileno()], LONG))
            with socket.create_connection((address, listener.getsockname()[1])):
                assert result() == {listener.fileno()}
                assert listener.accept()[0].getsockname()[0] == address


@case
def copies_share_one_connection():
    near, far = pair()
    number, (out, into) = near.detach(), os.pipe()
    copies = [os.dup(number), os.dup2(number, 100), os.dup2(number, into, False)]
    os.close(number)
    assert os.read(out, 1) == b""
    for copy in copies:
        os.write(copy, b"x")
        assert far.recv(1) == b"x"
    os.close(copies[0])
    os.dup2(out, copies[1])
    assert os.read(copies[1], 1) == b"" and by_poll([far.fileno()], SHORT) == set()
    os.closerange(into, into + 1)
    assert far.recv(1) == b""


@case
def closing_everything_else_harms_nothing():
    near, far = pair()
    first = max(near.fileno(), far.fileno()) + 1
    os.closerange(first, 1 << 20)
    for fd in range(first, 2000):
        assert error_of(os.close, fd) == errno.EBADF
    result = asleep_in(lambda: far.recv(1))
    near.send(b"x")
    assert result() == b"x"


@case
def threads_share_sockets():
    """Each pair echoes, with one thread writing and another reading the same socket."""
    data, echoed = os.urandom(2 << 20), []

    def echo(end):
        while piece := end.recv(50000):
            end.sendall(piece)

    def check(end):
        echoed.append(end.makefile("rb").read(len(data)) == data)
        end.shutdown(socket.SHUT_WR)

    threads = []
    for near, far in [pair() for _ in range(8)]:
        for job, thing in (echo, far), (check, near), (near.sendall, data):
            threads.append(threading.Thread(target=job, args=[thing]))
            threads[-1].start()
    for thread in threads:
        thread.join()
    assert echoed == [True] * 8


@case
def sleepers_need_no_descriptors():
    pairs = [pair() for _ in range(8)]
    resource.setrlimit(resource.RLIMIT_NOFILE, (8, 8))
    threads = [threading.Thread(target=far.recv, args=[1]) for _, far in pairs]
    for thread in threads:
        thread.start()
    for thread, (near, _) in zip(threads, pairs):
        near.send(b"x")
        thread.join()


@case
def a_wait_that_timed_out_hides_no_pipe_from_the_next():
    near, far = pair()
    pipe = os.pipe()
    os.write(pipe[1], b"x")
    quiet = select.epoll()
    quiet.register(near, EPOLLIN)
    deliver(near, far)
    busy = select.poll()
    busy.register(far, POLLIN)
    busy.register(pipe[0], POLLIN)
    for _ in range(50):
        assert not quiet.poll(0.001)
        assert len(busy.poll(LONG * 1000)) == 2


@case
def a_handler_wakes_its_loop_through_a_socket():
    near, far = pair()
    near.setblocking(False)
    signal.set_wakeup_fd(near.fileno())
    signal.signal(signal.SIGALRM, lambda *_: None)
    for wait in WAITS:
        signal.setitimer(signal.ITIMER_REAL, SHORT)
        assert wait([far.fileno()], LONG)
        assert far.recv(9) == bytes([signal.SIGALRM])
    signal.set_wakeup_fd(-1)


@case
def sleepers_stay_asleep_while_a_child_uses_a_socket():
    pairs, listener = [pair() for _ in range(5)], socket.create_server(("", 0))
    fds = [far.fileno() for _, far in pairs]
    inner, outer = select.epoll(), select.epoll()
    inner.register(fds[3], EPOLLIN | EPOLLET)
    outer.register(inner.fileno(), EPOLLIN)
    results = [asleep_in(lambda: wait([fd], LONG)) for wait, fd in zip(WAITS, fds)]
    nested = asleep_in(lambda: outer.poll(LONG))
    received = asleep_in(lambda: pairs[4][1].recv(9))
    accepted = asleep_in(listener.accept)
    use_in_a_child(listener)
    for near, _ in pairs:
        near.send(b"x")
    assert [result() for result in results] == [{fd} for fd in fds[:3]]
    assert nested() == [(inner.fileno(), EPOLLIN)]
    assert (inner.poll(0), received()) == ([(fds[3], EPOLLIN)], b"x")
    near = socket.create_connection((sys.argv[2], listener.getsockname()[1]))
    assert accepted()[1] == near.getsockname()


@case
def long_transfers_go_on_while_a_child_uses_a_socket():
    (near, far), (second_near, second_far), data = pair(), pair(), os.urandom(32 << 20)
    sent = asleep_in(lambda: near.send(data))
    deliver(second_near, second_far)
    received = asleep_in(lambda: second_far.recv(2, socket.MSG_WAITALL))
    use_in_a_child(near)
    second_near.send(b"y")
    assert received() == b"xy"
    result = asleep_in(lambda: far.makefile("rb").read())
    assert sent() == len(data)
    near.close()
    assert result() == data


def main(cases):
    if sys.argv[3:] == ["shared"]:
        holder = socket.create_server((sys.argv[2], 0))
        use_in_a_child(holder)
    cases[sys.argv[1]]()


if __name__ == "__main__":
    main(CASES)
