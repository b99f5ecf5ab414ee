"""Either end of many connections with a late reader, and of a healthy one.

    late_readers.py send ADDRESS COUNT SIZE
    late_readers.py receive ADDRESS COUNT SIZE

Each line of input starts the next step, whose name is printed when it is done.
"""

import random
import resource
import select
import socket
import sys
import threading
import time

STALLED_PORT, HEALTHY_PORT = 7000, 7001
HEALTHY_SIZE = 32 << 20
SURVIVOR_GAP = 10
ROLE, ADDRESS, COUNT, SIZE = *sys.argv[1:3], *map(int, sys.argv[3:5])
DATA = random.Random(1).randbytes(SIZE + COUNT)


def step(name):
    print(name, flush=True)
    sys.stdin.readline()


def stream_of(number):
    return memoryview(DATA)[number:][:SIZE]


def serve_until_done(connections, event, advance):
    """`advance` takes a connection's number and says whether it is done."""
    poller = select.epoll()
    numbers = {each.fileno(): number for number, each in enumerate(connections)}
    for descriptor in numbers:
        poller.register(descriptor, event)
    while numbers:
        for descriptor, _ in poller.poll():
            if advance(numbers[descriptor]):
                poller.unregister(descriptor)
                del numbers[descriptor]


def close_most(connections):
    for number, connection in enumerate(connections):
        if number % SURVIVOR_GAP:
            connection.close()


def trickle(connection, stop):
    """Ends between two exchanges, so that neither end exits with bytes on their way."""
    while not stop.wait(0.02):
        connection.sendall(b"ping")
        assert connection.recv(4) == b"pong"
    connection.close()


def send():
    connections, sent = [], [0] * COUNT

    def advance(number):
        start = sent[number]
        try:
            sent[number] += connections[number].send(stream_of(number)[start:])
        except BlockingIOError:
            pass
        return sent[number] == SIZE

    socket.create_connection((ADDRESS, HEALTHY_PORT)).close()
    step("ready")
    for number in range(COUNT):
        connections.append(socket.create_connection((ADDRESS, STALLED_PORT)))
        connections[number].setblocking(False)
        advance(number)
    for _ in range(3):
        time.sleep(0.1)
        for number in range(COUNT):
            advance(number)
    step("stalled")
    began = time.monotonic()
    healthy = socket.create_connection((ADDRESS, HEALTHY_PORT))
    for _ in range(HEALTHY_SIZE >> 16):
        healthy.sendall(bytes(1 << 16))
    assert healthy.recv(4) == b"done"
    step(f"healthy in {time.monotonic() - began:.3f} s")
    serve_until_done(connections, select.EPOLLOUT, advance)
    close_most(connections)
    stop = threading.Event()
    threading.Thread(target=trickle, args=[healthy, stop]).start()
    step("finished")
    stop.set()


def serve_healthy(listener):
    listener.accept()[0].close()
    connection, left = listener.accept()[0], HEALTHY_SIZE
    while left:
        left -= len(connection.recv(1 << 16))
    connection.sendall(b"done")
    while connection.recv(4):
        connection.sendall(b"pong")


def receive():
    received = [0] * COUNT

    def advance(number):
        piece, start = connections[number].recv(1 << 16), received[number]
        assert piece and DATA.startswith(piece, number + start)
        received[number] += len(piece)
        return received[number] == SIZE

    listener = socket.create_server((ADDRESS, STALLED_PORT), backlog=4096)
    healthy = socket.create_server((ADDRESS, HEALTHY_PORT))
    threading.Thread(target=serve_healthy, args=[healthy]).start()
    print("ready", flush=True)
    connections = [listener.accept()[0] for _ in range(COUNT)]
    step("stalled")
    serve_until_done(connections, select.EPOLLIN, advance)
    close_most(connections)
    step("finished")


resource.setrlimit(
    resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2
)
{"send": send, "receive": receive}[ROLE]()
