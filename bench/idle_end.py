"""idle_end.py server|client COUNT EXCHANGES BYTES: one end of many idle connections.

It prints "ready" and waits for a line of input. It then makes the connections. Each
carries EXCHANGES round trips of one byte, and then BYTES each way. It prints "idle",
and waits in epoll for all of them until its input ends.
"""

import resource
import select
import socket
import sys

ADDRESS = ("127.0.0.1", 7000)
AT_ONCE = 16  # fewer wake-ups than with one connection at a time


def receive(end: socket.socket, size: int) -> None:
    if len(end.recv(size, socket.MSG_WAITALL)) != size:
        sys.exit("a connection has ended")


def exchange(ends: list[socket.socket], is_server: bool, message: bytes) -> None:
    for end in ends:
        if is_server:
            receive(end, len(message))
        end.sendall(message)
    for end in [] if is_server else ends:
        receive(end, len(message))


def main(role: str, count: int, exchanges: int, size: int) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    listener = socket.create_server(ADDRESS) if role == "server" else None
    waiting, kept = select.epoll(), []
    waiting.register(sys.stdin, select.EPOLLIN)
    print("ready", flush=True)
    sys.stdin.readline()
    for _ in range(count // AT_ONCE):
        ends = [
            listener.accept()[0] if listener else socket.create_connection(ADDRESS)
            for _ in range(AT_ONCE)
        ]
        for end in ends:
            waiting.register(end, select.EPOLLIN)
        for _ in range(exchanges):
            exchange(ends, bool(listener), b"x")
        for end in ends if size else []:
            exchange([end], bool(listener), bytes(size))
        kept += ends
    print("idle", flush=True)
    waiting.poll()


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
