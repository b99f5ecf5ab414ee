"""Uses sockets as netperf does, which is not in Debian's main archive.

netserver.py PORT          becomes a daemon, and forks for each control connection
netserver.py HOST PORT     runs a stream test and a round-trip test against it

The child opens a listener of its own for each test, and tells its port."""

import os
import signal
import socket
import sys
import zlib

BLOCK, BLOCKS, ROUND_TRIPS = 16384, 1024, 2000


def run_tests(control):
    for test in control.makefile():
        with socket.create_server(("", 0)) as listener:
            control.sendall(b"%d\n" % listener.getsockname()[1])
            data = listener.accept()[0]
        size = checksum = 0
        with data:
            while block := data.recv(BLOCK):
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
    for test, size, count in ("TCP_STREAM", BLOCK, BLOCKS), ("TCP_RR", 1, ROUND_TRIPS):
        control.sendall(f"{test}\n".encode())
        checksum = 0
        with socket.create_connection((host, int(replies.readline()))) as data:
            for number in range(count):
                block = bytes([number % 251]) * size
                checksum = zlib.crc32(block, checksum)
                data.sendall(block)
                assert test == "TCP_STREAM" or data.recv(1) == block
        assert replies.readline() == f"{size * count} {checksum}\n"
        print(test, size * count)


if len(sys.argv) == 2:
    serve(int(sys.argv[1]))
else:
    measure(sys.argv[1], int(sys.argv[2]))
