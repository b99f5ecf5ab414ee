"""Many streams through a gateway whose readers wait, driven by one thread."""

import selectors
import socket
import time
from pathlib import Path

from harness import MIB
from payload import random_bytes

PERIOD = 4 * MIB + 13
DATA = random_bytes(PERIOD) * 2
VIEW = memoryview(DATA)
TIMEOUT = 60


class Stream:
    """One direction of a connection. Each starts elsewhere in DATA."""

    def __init__(self, sender, reader):
        self.sender, self.reader = sender, reader
        self.sent = self.received = 0
        self._start = sender.fileno() * 7919
        sender.setblocking(False)
        reader.setblocking(False)

    def send(self, most=MIB):
        at = (self._start + self.sent) % PERIOD
        try:
            length = self.sender.send(VIEW[at : at + min(most, MIB)])
        except BlockingIOError:
            return 0
        self.sent += length
        return length

    def receive(self, most=MIB):
        """The length, which is 0 at the end, or None if nothing is there."""
        try:
            block = self.reader.recv(most)
        except BlockingIOError:
            return None
        assert DATA.startswith(block, (self._start + self.received) % PERIOD)
        self.received += len(block)
        return len(block)

    def carry(self, length):
        """At full speed."""
        goal, deadline = self.sent + length, time.monotonic() + TIMEOUT
        with selectors.DefaultSelector() as selector:
            selector.register(self.reader, selectors.EVENT_READ)
            while self.received < goal:
                assert time.monotonic() < deadline
                if not (self.sent < goal and self.send(goal - self.sent)):
                    selector.select(0.01)
                self.receive()


def stall(streams, quiet=0.3):
    """Sends on all until none has taken more for a while."""
    with selectors.DefaultSelector() as selector:
        for stream in streams:
            selector.register(stream.sender, selectors.EVENT_WRITE, stream)
        while ready := selector.select(quiet):
            for key, _ in ready:
                key.data.send()


def finish(streams, timeout=TIMEOUT):
    """Ends each stream, and checks that just what was sent arrives."""
    with selectors.DefaultSelector() as selector:
        for stream in streams:
            stream.sender.shutdown(socket.SHUT_WR)
            selector.register(stream.reader, selectors.EVENT_READ, stream)
        while selector.get_map():
            ready = selector.select(timeout)
            assert ready, f"{len(selector.get_map())} streams hang"
            for key, _ in ready:
                if key.data.receive() == 0:
                    assert key.data.received == key.data.sent
                    selector.unregister(key.fileobj)


def memory_of(pid, figure="VmHWM"):
    """By default, the most that was ever resident."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition(f"{figure}:")[2].split()[0]) * 1024
