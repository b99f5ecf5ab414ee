"""The tun2socks example: with curl and microsocks, and with the test as its server.

    client ---tun0--- tun2socks ---eth0--- microsocks --- a web server at WEB and WEB6

microsocks ends both directions when one ends, so it cannot show a half-close.
"""

import errno
import select
import socket
import sys

import pytest
from harness import MIB, TIMEOUT, require
from lab import why_unavailable
from payload import (
    background,
    random_bytes,
    receive_all,
    receive_exactly,
    send_and_end,
)
from relaying import reset

pytestmark = pytest.mark.peers

WEB, WEB6 = "198.51.100.1", "2001:db8:2::1"
SOCKS = "203.0.113.2"
GRANTED = b"\5\0\0\1" + bytes(6)


@pytest.fixture
def start(world, linux):
    """Routes the web into a TUN device. What it gives starts the proxy."""
    host = linux.host
    host.add_tun("tun0", "10.1.0.1/24", "fd01::1/64", mtu=9000)
    host.ip(f"route add {WEB} dev tun0")
    host.ip(f"route add {WEB6} dev tun0")
    return lambda at: world.example("tun2socks", "tun0", at).wait_for("listening")


class Played:
    """The proxy, with the test on both of its sides."""

    def __init__(self, linux, start):
        self.linux = linux
        self.listener = linux.listen("::1", 1080)
        self.proxy = start("[::1]:1080")

    def dial(self):
        """The client's socket and the server's, once the request has been heard."""
        client = self.linux.open(socket.AF_INET)
        client.setblocking(False)
        client.connect_ex((WEB, 0x1234))
        client.settimeout(TIMEOUT)
        server = self.linux.accept(self.listener)
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        assert receive_exactly(server, 3) == b"\5\1\0"
        server.sendall(b"\5\0")
        request = b"\5\1\0\1" + socket.inet_aton(WEB) + b"\x12\x34"
        assert receive_exactly(server, 10) == request
        return client, server

    def connect(self):
        client, server = self.dial()
        server.sendall(GRANTED)
        assert outcome(client) == 0
        return client, server


def outcome(client, timeout=TIMEOUT):
    """The errno of a connect, or None while it is unanswered."""
    if select.select([], [client], [], timeout)[1]:
        return client.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
    return None


@pytest.fixture
def played(linux, start):
    played = Played(linux, start)
    yield played
    played.proxy.stop()


def test_curl_through_microsocks(world, linux, start):
    require(why_unavailable(tools=["curl", "microsocks"]))
    far, folder = world.lab.namespace(), world.lab.folder
    linux.host.add_veth("eth0", "203.0.113.1/24", far, f"{SOCKS}/24")
    far.configure("lo", WEB, WEB6, mtu=65536)
    data = random_bytes(8 * MIB)
    (folder / "page").write_bytes(data)
    web = far.spawn([sys.executable, "-m", "http.server", "-b", "::", "-d", folder, 80])
    far.wait_for_listener(80, web)
    far.wait_for_listener(1080, far.spawn(["microsocks", "-i", SOCKS, "-p", 1080]))
    proxy = start(f"{SOCKS}:1080")

    curl = ["curl", "-q", "-fsS", "--noproxy", "*"]
    copies = {folder / f"copy{i}": (WEB, f"[{WEB6}]")[i % 2] for i in range(4)}
    fetches = [
        linux.host.spawn([*curl, "-o", copy, f"http://{host}/page"])
        for copy, host in copies.items()
    ]
    for fetch, copy in zip(fetches, copies):
        fetch.wait(TIMEOUT)
        assert (copy.read_bytes() == data) is True
    could_not_connect = 7
    refused = linux.host.run([*curl, f"http://{WEB}:81/"], check=False)
    assert refused.status == could_not_connect
    proxy.stop()


def test_the_syn_waits_for_the_last_byte_of_the_answer(played):
    client, server = played.dial()
    server.sendall(b"\5\0\0\3\4name\0")
    assert outcome(client, 0.3) is None
    server.sendall(b"\0" + b"a greeting")
    assert outcome(client) == 0
    assert receive_exactly(client, 10) == b"a greeting"


@pytest.mark.parametrize("answer", [b"\5\5\0\1" + bytes(6), b"\5\0", b"HTTP/1.1 400"])
def test_any_other_answer_refuses(played, answer):
    client, server = played.dial()
    server.sendall(answer)
    server.close()
    assert outcome(client) == errno.ECONNREFUSED


def test_no_server_and_udp_are_refused(linux, played):
    played.listener.close()
    with pytest.raises(ConnectionRefusedError):
        linux.connect(WEB)
    datagrams = linux.connect(WEB6, kind=socket.SOCK_DGRAM)
    datagrams.send(b"x")
    with pytest.raises(ConnectionRefusedError):
        datagrams.recv(1)


@pytest.mark.parametrize("order", [1, -1], ids=["client first", "server first"])
def test_each_direction_ends_by_itself(played, order):
    first, second = played.connect()[::order]
    for seed, (writer, reader) in enumerate([(first, second), (second, first)]):
        data = random_bytes(16 * MIB, seed)
        sent = background(send_and_end, writer, data)
        assert (receive_all(reader) == data) is True
        sent()


def test_nothing_is_lost_while_nobody_reads(played):
    ends = played.connect()
    data, sent = memoryview(random_bytes(MIB) * 200), [0, 0]
    for side, end in enumerate(ends):
        end.settimeout(0.5)
        with pytest.raises(TimeoutError):
            while sent[side] < len(data):
                sent[side] += end.send(data[sent[side] : sent[side] + MIB])
        end.shutdown(socket.SHUT_WR)
        end.settimeout(TIMEOUT)
    for side, end in enumerate(reversed(ends)):
        assert (receive_all(end) == data[: sent[side]]) is True


def test_a_reset_is_passed_on_after_the_data_before_it(played):
    client, server = played.connect()
    server.sendall(b"last words")
    reset(server)
    assert receive_exactly(client, 10) == b"last words"
    with pytest.raises(ConnectionResetError):
        client.recv(1)

    client, server = played.connect()
    reset(client)
    with pytest.raises(ConnectionResetError):
        server.recv(1)


def test_its_end_resets_what_is_open(linux, start):
    played = Played(linux, start)
    client, server = played.connect()
    server.setblocking(False)
    server.send(bytes(16 * MIB))
    held, _ = played.dial()
    played.proxy.stop()
    assert outcome(held) == errno.ECONNREFUSED
    with pytest.raises(ConnectionResetError):
        receive_all(client)
