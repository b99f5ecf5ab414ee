"""What the gateway holds back to save a wake-up or a system call still arrives."""

import os
import re
import signal
import socket

import pytest
from harness import MIB, PORT
from lab import wait_until
from lab.site import HOST
from payload import receive_all, receive_exactly
from relaying import PUBLISHED, SERVERS, Ends, reset, unacknowledged
from stalling import Stream, finish, stall

TCP_CA_NAME_MAX = 16


@pytest.fixture
def ends(site):
    with Ends(site, site.guest(PUBLISHED)) as made:
        yield made
    wait_until(lambda: made.host_sockets() == 0, "the host's sockets to close")
    made.guest.finish()


class NearbyServer:
    """On the gateway's own host, whose kernel answers inside connect()."""

    def __init__(self, ends):
        self.ends, self.address = ends, (HOST, PORT + 1)
        self.listener = ends.open(ends.site.host)
        self.listener.bind(self.address)
        self.listener.listen()

    def clients_after_prompt_ones(self, count):
        """Those before them have each sent a request as soon as they could."""
        clients = [self.ends.open(self.ends.guest.inside) for _ in range(3 + count)]
        for client in clients[:3]:
            client.connect(self.address)
            client.send(b"?")
            assert self.accept().recv(1) == b"?"
        for client in clients[3:]:
            client.connect(self.address)
        return clients[3:]

    def accept(self):
        return self.ends.accept(self.listener)


def test_a_server_may_speak_first_to_a_client_that_used_to(ends):
    server = NearbyServer(ends)
    for _ in range(10):
        (client,) = server.clients_after_prompt_ones(1)
        server.accept().send(b"hello")
        assert receive_exactly(client, 5) == b"hello"


def test_a_silent_connection_is_accepted_before_the_next(ends):
    server = NearbyServer(ends)
    for _ in range(10):
        silent, talking = server.clients_after_prompt_ones(2)
        talking.send(b"second")
        first, second = server.accept(), server.accept()
        silent.send(b"first!")
        assert receive_exactly(first, 6) == b"first!"
        assert receive_exactly(second, 6) == b"second"


def tcp_counter(host, name):
    lines = host.run(["cat", "/proc/net/netstat"]).stdout.splitlines()
    return int(dict(zip(lines[0].split(), lines[1].split()))[name])


def test_the_first_answer_after_a_short_handshake_is_acknowledged_at_once(ends):
    """Or a server's second write waits 40 ms. A stalled gateway may delay a few."""
    server = NearbyServer(ends)
    for _ in range(30):
        (client,) = server.clients_after_prompt_ones(1)
        client.send(b"?")
        connection = server.accept()
        assert connection.recv(1) == b"?"
        connection.send(b"a"), connection.send(b"b")
        assert receive_exactly(client, 2) == b"ab"
    assert tcp_counter(ends.site.host, "DelayedACKs") < 10


def test_a_connection_that_is_reset_at_once_is_still_accepted(ends):
    server = NearbyServer(ends)
    for _ in range(10):
        reset(*server.clients_after_prompt_ones(1))
        with pytest.raises(ConnectionResetError):
            server.accept().recv(1)


@pytest.mark.parametrize("last", ["end", "urgent"])
def test_one_event_for_all_that_the_host_has_is_enough(ends, last):
    """Linux returns neither with the bytes before it, and reports nothing more."""
    client, server = ends.connect()
    server.send(b"?")
    assert client.recv(1) == b"?"
    os.kill(ends.guest.gateway_pid, signal.SIGSTOP)
    try:
        server.send(b"before")
        if last == "end":
            server.shutdown(socket.SHUT_WR)
        else:
            server.send(b"!", socket.MSG_OOB)
        wait_until(lambda: unacknowledged(server) == 0, "the host to have it all")
    finally:
        os.kill(ends.guest.gateway_pid, signal.SIGCONT)
    if last == "end":
        assert receive_all(client) == b"before"
    else:
        assert receive_exactly(client, 7) == b"before!"


@pytest.mark.parametrize("family", SERVERS, ids=["ipv4", "ipv6"])
def test_a_long_download_may_pause_after_any_byte(ends, family):
    client, server = ends.connect(family=family)
    stream = Stream(server, client)
    for length in (70 * MIB + 1, 1, 3 * MIB, 1):
        stream.carry(length)
    finish([stream])


def test_a_download_among_many_connections_keeps_its_buffer_after_a_stall(ends):
    """The kernel counts the server's window probes as drops."""
    server = NearbyServer(ends)
    for _ in range(256):
        (client := ends.open(ends.guest.inside)).connect(server.address)
        sender = server.accept()
    stream = Stream(sender, client)
    stream.carry(8 * MIB)
    stall([stream], quiet=0.6)
    show = ["ss", "-tm", f"sport = :{sender.getpeername()[1]}"]
    while stream.received < stream.sent:
        stream.receive()
        assert int(re.search(r",rb(\d+)", ends.site.host.run(show).stdout)[1]) > 32768
    finish([stream])


def test_the_guest_does_not_pace(ends):
    name = ends.open(ends.guest.inside).getsockopt(
        socket.SOL_TCP, socket.TCP_CONGESTION, TCP_CA_NAME_MAX
    )
    assert not name.startswith(b"bbr")
