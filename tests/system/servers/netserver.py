"""Uses sockets as netperf does, which is not in Debian's main archive.

netserver.py PORT          becomes a daemon, and forks for each control connection
netserver.py HOST PORT     runs a stream test and a round-trip test against it

The child opens a listener of its own for each test, and tells its port."""

import os
import signal
import socket
import sys
import zlib

BLOCK = 16384
TESTS = {"TCP_STREAM": 256, "TCP_RR": 512}  # blocks


def run_tests(control):
    for test in control.makefile():
        with socket.create_server(("", 0)) as listener:
            control.sendall(b"%d\n" % listener.getsockname()[1])
            data = listener.accept()[0]
        size = checksum = 0
        with data:
            while block := data.recv(BLOCK, socket.MSG_WAITALL):
                size, checksum = size + len(block), zlib.crc32(block, checksum)
                if test == "TCP_RR\n":
                    data.sendall(block)
        control.sendall(b"%d %d\n" % (size, checksum))


def serve(port):
    listener = socket.create_server(("", port))
    if os.fork():
        return
    os.setsid()
    print(os.getpid(), flush=True)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        with listener.accept()[0] as control:
            if os.fork() == 0:
                listener.close()
                return run_tests(control)


def measure(host, port):
    control = socket.create_connection((host, port))
    replies = control.makefile()
    for test, count in TESTS.items():
        control.sendall(f"{test}\n".encode())
        checksum = 0
        with socket.create_connection((host, int(replies.readline()))) as data:
            for number in range(count):
                block = bytes([number % 251]) * BLOCK
                checksum = zlib.crc32(block, checksum)
                data.sendall(block)
                if test == "TCP_RR":
                    assert data.recv(BLOCK, socket.MSG_WAITALL) == block
        assert replies.readline() == f"{BLOCK * count} {checksum}\n"
        print(test, BLOCK * count)


if len(sys.argv) == 2:
    serve(int(sys.argv[1]))
else:
    measure(sys.argv[1], int(sys.argv[2]))
