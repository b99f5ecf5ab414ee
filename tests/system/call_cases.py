"""Cases of splice, sendfile, SIGIO, stdio and syscall(): call_cases.py CASE ADDRESS.

Each runs on the kernel too, which shows that what it asserts is Linux's behaviour.
"""

import ctypes
import errno
import fcntl
import os
import platform
import select
import signal
import socket
import struct
import sys
import tempfile
import termios
import threading

from poll_cases import LONG, asleep_in, deliver, error_of, main, pair

CASES = {}
libc = ctypes.CDLL(None, use_errno=True)


def case(function):
    CASES[function.__name__] = function
    return function


def datagram_pair():
    near, far = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(2))
    far.bind((sys.argv[2], 0))
    near.connect(far.getsockname())
    return near, far


def file_with(data):
    file = tempfile.TemporaryFile(buffering=0)
    file.write(data)
    file.seek(0)
    return file


@case
def a_proxy_splices_both_ways():
    (client, left), (right, server), (out, into) = pair(), pair(), os.pipe()
    data = os.urandom(16 << 20)

    def send():
        client.sendall(data)
        client.close()

    def move(source, target):
        while os.splice(source, target, 1 << 20):
            pass
        os.close(target)

    threading.Thread(target=send).start()
    threading.Thread(target=move, args=[left.fileno(), into]).start()
    threading.Thread(target=move, args=[out, right.detach()]).start()
    assert server.makefile("rb").read() == data


@case
def splice_loses_nothing_that_does_not_fit():
    (near, far), (out, into), (second_out, second_into) = pair(), os.pipe(), os.pipe()
    data, sent, received = os.urandom(12 << 20), 0, bytearray()
    fcntl.fcntl(second_into, fcntl.F_SETPIPE_SZ, 4096)
    for fd in near.fileno(), far.fileno(), into:
        os.set_blocking(fd, False)

    def attempt(function, *arguments, **options):
        try:
            return function(*arguments, **options)
        except BlockingIOError:
            return 0

    while len(received) < len(data):
        sent += attempt(os.write, into, data[sent : sent + 50000])
        attempt(os.splice, out, near.fileno(), 1 << 20, flags=os.SPLICE_F_NONBLOCK)
        moved = attempt(os.splice, far.fileno(), second_into, 1 << 20)
        received += os.read(second_out, moved)
    assert received == data


@case
def splice_fails_as_on_linux():
    (near, far), (out, into), file = pair(), os.pipe(), file_with(b"abc")
    ours, now = near.fileno(), os.SPLICE_F_NONBLOCK
    assert os.splice(ours, into, 0) == 0
    assert error_of(lambda: os.splice(out, ours, 1, flags=now)) == errno.EAGAIN
    assert error_of(os.splice, ours, far.fileno(), 1) == errno.EINVAL
    assert error_of(os.splice, ours, file.fileno(), 1) == errno.EINVAL
    assert error_of(os.splice, file.fileno(), ours, 1) == errno.EINVAL
    assert error_of(os.splice, ours, out, 1) == errno.EBADF
    assert error_of(os.splice, into, ours, 1) == errno.EBADF
    assert error_of(os.splice, out, ours, 1, 0) == errno.ESPIPE
    assert error_of(os.splice, ours, into, 1, 0) == errno.EINVAL
    os.write(into, bytes(fcntl.fcntl(into, fcntl.F_GETPIPE_SZ)))
    deliver(far, near)
    assert error_of(lambda: os.splice(ours, into, 1, flags=now)) == errno.EAGAIN
    os.close(out)
    assert error_of(os.splice, ours, into, 1) == errno.EPIPE
    assert near.recv(9) == b"x"


@case
def sendfile_reads_a_socket_into_a_pipe():
    (near, far), (out, into), file = pair(), os.pipe(), file_with(b"")
    result = asleep_in(lambda: os.sendfile(into, far.fileno(), None, 3))
    near.send(b"abcde")
    assert (result(), os.read(out, 9), far.recv(9)) == (3, b"abc", b"de")
    assert error_of(os.sendfile, into, far.fileno(), 0, 1) == errno.ESPIPE
    assert error_of(os.sendfile, file.fileno(), far.fileno(), None, 1) == errno.EINVAL
    assert error_of(os.sendfile, near.fileno(), far.fileno(), None, 1) == errno.EINVAL
    assert error_of(os.sendfile, near.fileno(), out, None, 1) == errno.EINVAL
    near.close()
    assert os.sendfile(into, far.fileno(), None, 3) == 0


@case
def sendfile_and_splice_move_datagrams():
    data = os.urandom(70000)
    (near, far), (out, into), file = datagram_pair(), os.pipe(), file_with(data)
    assert os.sendfile(near.fileno(), file.fileno(), 10, 20000) == 20000
    assert os.sendfile(near.fileno(), file.fileno(), None, 5) == file.tell() == 5
    assert (far.recv(65536), far.recv(65536)) == (data[10:20010], data[:5])
    os.write(into, b"abcde")
    assert os.splice(out, near.fileno(), 3) == os.splice(out, near.fileno(), 9) + 1
    assert os.splice(far.fileno(), into, 2) == 2
    assert (os.read(out, 9), far.recv(9)) == (b"ab", b"de")


def drive_by_signals(end, number=0):
    signal.pthread_sigmask(signal.SIG_BLOCK, [number or signal.SIGIO])
    fcntl.fcntl(end, fcntl.F_SETSIG, number)
    fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    fcntl.fcntl(end, fcntl.F_SETOWN, os.getpid())


def next_signal(number):
    """Returns its si_code, si_band and si_fd."""
    mask, info = struct.pack("Q120x", 1 << number - 1), ctypes.create_string_buffer(128)
    assert libc.sigtimedwait(mask, info, struct.pack("ll", LONG, 0)) == number
    return struct.unpack_from("8xili", info)


@case
def sigio_announces_connections_and_data():
    listener = socket.create_server(("", 0))
    drive_by_signals(listener)
    for address in "127.0.0.1", sys.argv[2]:
        near = socket.create_connection((address, listener.getsockname()[1]))
        next_signal(signal.SIGIO)
        far = listener.accept()[0]
        signal.sigtimedwait([signal.SIGIO], 0)  # a shared listener may signal twice
    assert fcntl.fcntl(listener, fcntl.F_GETFL) & os.O_ASYNC
    assert not fcntl.fcntl(far, fcntl.F_GETFL) & os.O_ASYNC
    fcntl.fcntl(far, fcntl.F_SETOWN, os.getpid())
    fcntl.ioctl(far, termios.FIOASYNC, struct.pack("i", 1))
    near.send(b"x")
    next_signal(signal.SIGIO)
    assert far.recv(9) == b"x"
    fcntl.fcntl(far, fcntl.F_SETFL, 0)
    deliver(near, far)
    assert not signal.sigpending()


@case
def a_chosen_signal_names_the_descriptor_and_the_event():
    poll_in, poll_out, readable, writable = 1, 2, 0x41, 0x304
    listener, near = socket.create_server((sys.argv[2], 0)), socket.socket()
    drive_by_signals(near, signal.SIGRTMIN)
    near.connect_ex(listener.getsockname())
    assert next_signal(signal.SIGRTMIN) == (poll_out, writable, near.fileno())
    assert fcntl.fcntl(near, fcntl.F_GETSIG) == signal.SIGRTMIN
    far = listener.accept()[0]
    far.send(b"x")
    assert next_signal(signal.SIGRTMIN) == (poll_in, readable, near.fileno())
    assert error_of(fcntl.fcntl, near, fcntl.F_SETSIG, 65) == errno.EINVAL


def stream_on(end, mode):
    """Returns a FILE from fopen() whose descriptor is then replaced by the socket."""
    libc.fopen.restype = ctypes.c_void_p
    stream = ctypes.c_void_p(libc.fopen(b"/dev/null", mode))
    os.dup2(end.fileno(), libc.fileno(stream))
    end.close()
    return stream


@case
def any_stream_whose_descriptor_has_become_a_socket():
    near, far = pair()
    output, source = stream_on(near, b"w"), stream_on(far, b"r")
    assert libc.fputs(b"one\ntwo", output) >= 0 and libc.fclose(output) == 0
    room = ctypes.create_string_buffer(9)
    assert libc.fread(room, 1, 9, source) == 7 and room.value == b"one\ntwo"
    assert libc.feof(source) and not libc.ferror(source)


@case
def wide_streams_and_their_errors():
    near, far = pair()
    near.shutdown(socket.SHUT_WR)
    output, failing = stream_on(far, b"w"), stream_on(near.dup(), b"w")
    assert libc.fputws("wide", output) >= 0 and libc.fflush(output) == 0
    assert near.recv(9) == b"wide"
    assert libc.fputws("wide", failing) >= 0 and libc.fflush(failing) == -1
    assert ctypes.get_errno() == errno.EPIPE and libc.ferror(failing)


def by_number(name, *arguments):
    """Makes the call through libc's syscall()."""
    numbers = {  # on x86-64, and on other architectures
        "ioctl": (16, 29),
        "fcntl": (72, 25),
        "getpeername": (52, 205),
        "setsockopt": (54, 208),
        "getsockopt": (55, 209),
        "pselect6": (270, 72),
        "ppoll": (271, 73),
        "epoll_pwait": (281, 22),
    }
    words = (ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)
    return libc.syscall(numbers[name][platform.machine() != "x86_64"], *words)


def packed(layout, *values):
    data = struct.pack(layout, *values)
    return ctypes.create_string_buffer(data, len(data))


@case
def waiting_by_number():
    (near, far), poller = pair(), select.epoll()
    poller.register(far, select.EPOLLIN)
    fd, mask, events = far.fileno(), packed("Q", 0), packed("16x")
    polled, time = packed("ihh", fd, select.POLLIN, 0), packed("ll", 0, 1000)
    assert by_number("ppoll", polled, 1, time, mask, 8) == 0 and time.raw == bytes(16)
    assert by_number("ppoll", polled, 1, time, mask, 128) == -1
    for call in (
        ("ppoll", polled, 1, None, mask, 8),
        ("pselect6", fd + 1, packed("Q", 1 << fd), None, None, None, None),
        ("epoll_pwait", poller.fileno(), events, 1, -1, mask, 8),
    ):
        result = asleep_in(lambda: by_number(*call))
        near.send(b"x")
        assert result() == 1 and far.recv(1) == b"x"


@case
def options_by_number():
    near, far = pair()
    fd, number, name = far.fileno(), packed("i", 0), packed("16x")
    time, timeout = packed("ll", 0, 1000), (socket.SOL_SOCKET, socket.SO_RCVTIMEO)
    assert by_number("setsockopt", fd, *timeout, time, 16) == 0
    assert error_of(far.recv, 1) == errno.EAGAIN
    state = socket.IPPROTO_TCP, socket.TCP_INFO, number, packed("i", 1)
    assert by_number("getsockopt", fd, *state) == 0 and number.raw[0] == 1
    assert by_number("getpeername", fd, name, packed("i", 16)) == 0
    assert struct.unpack_from("!2xH", name) == near.getsockname()[1:]
    deliver(near, far, b"abc")
    assert by_number("ioctl", fd, termios.FIONREAD, number) == 0
    assert struct.unpack("i", number) == (3,)
    assert os.read(by_number("fcntl", fd, fcntl.F_DUPFD, 50), 9) == b"abc"
    assert by_number("fcntl", near.fileno(), fcntl.F_SETFL, os.O_NONBLOCK) == 0
    assert error_of(os.read, near.fileno(), 1) == errno.EAGAIN


if __name__ == "__main__":
    main(CASES)
