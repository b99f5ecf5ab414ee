"""UDP sockets for the gateway's tests. For the fixture, write `udp = datagrams.udp`."""

import os
import select
import signal
import socket
import struct
import time
from contextlib import ExitStack, contextmanager

import pytest

PORT = 7000
WAIT_TIMEOUT = 10
UDP_SEGMENT = 103
UDP_GRO = 104
ERROR_OPTION = {socket.AF_INET: (0, 11), socket.AF_INET6: (41, 25)}  # IP*_RECVERR


@pytest.fixture
def udp():
    """Makes bound sockets, which last until the test ends."""
    with ExitStack() as stack:

        def make(where, address, port=0):
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            made = stack.enter_context(where.socket(family, socket.SOCK_DGRAM))
            made.setsockopt(socket.SOL_SOCKET, 33, 8 << 20)  # SO_RCVBUFFORCE
            made.settimeout(WAIT_TIMEOUT)
            made.bind((address, port))
            return made

        yield make


def name_of(sock):
    return sock.getsockname()[:2]


def receive(sock):
    data, sender = sock.recvfrom(65536)
    return data, sender[:2]


def exchange(client, server, data=b"hello", target=None):
    """There and back. Returns the client as the server saw it."""
    target = target or name_of(server)
    client.sendto(data, target)
    arrived, seen = receive(server)
    assert arrived == data
    server.sendto(data[::-1], seen)
    assert receive(client) == (data[::-1], target)
    return seen


def want_errors(sock):
    sock.setsockopt(*ERROR_OPTION[sock.family], 1)
    return sock


def next_error(sock):
    """The errno, the MTU if any, who reported it, and the datagram's destination."""
    poll = select.poll()
    poll.register(sock, 0)
    assert poll.poll(WAIT_TIMEOUT * 1000)
    # Linux queues the error, then sets it. Taken in between, it fails the next send.
    time.sleep(0.02)
    sock.setblocking(False)
    _, controls, _, destination = sock.recvmsg(64, 512, socket.MSG_ERRQUEUE)
    sock.settimeout(WAIT_TIMEOUT)
    data = controls[0][2]
    number, mtu = struct.unpack_from("=I4xI", data)
    reporter = data[20:24] if sock.family == socket.AF_INET else data[24:40]
    return number, mtu, socket.inet_ntop(sock.family, reporter), destination[:2]


@contextmanager
def paused(guest):
    """So that the gateway finds many datagrams at once."""
    os.kill(guest.gateway_pid, signal.SIGSTOP)
    yield
    os.kill(guest.gateway_pid, signal.SIGCONT)


def is_quiet(sock):
    return not select.select([sock], [], [], 0)[0]
