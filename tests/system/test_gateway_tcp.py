"""TCP through `sheaf run`: what each end does must reach the other as what it is."""

import errno
import os
import resource
import select
import signal
import socket
import struct
import time
from pathlib import Path

import pytest
from gateways import GATEWAY
from harness import MIB, PORT, line
from lab import wait_until
from lab.site import HOST, REMOTE, REMOTE6, SECOND_SERVER, SERVER
from payload import (
    background,
    random_bytes,
    receive_all,
    receive_exactly,
    send_and_end,
)
from relaying import (
    PUBLISHED,
    SERVERS,
    Ends,
    fill,
    receive_until_reset,
    reset,
    unacknowledged,
)

FAMILIES = pytest.mark.parametrize("family", SERVERS, ids=["ipv4", "ipv6"])
BOTH_WAYS = pytest.mark.parametrize("inbound", [False, True], ids=["out", "in"])
DATA = random_bytes(64 * MIB)


@pytest.fixture
def start(site):
    """Starts the guest, and in the end checks that it left no host socket."""
    started = []

    def start(options="", **how):
        started.append(Ends(site, site.guest(f"{PUBLISHED} {options}", **how)))
        return started[-1]

    yield start
    for ends in started:
        ends.close()
        if not ends.guest.checked:
            wait_until(lambda: ends.host_sockets() == 0, "the host's sockets to close")
            ends.guest.finish()


@pytest.fixture
def ends(start):
    return start()


def window_in_segments(connection):
    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 232)
    segment_size, window = struct.unpack("16xI208xI", info)
    return window / segment_size


# ---- Opening ----


@FAMILIES
def test_a_refusal_is_a_refusal(ends, family):
    with pytest.raises(ConnectionRefusedError):
        ends.open(ends.guest.inside, family).connect((SERVERS[family], PORT))


@pytest.mark.peers
def test_curl_tries_the_second_address_when_the_first_refuses(ends):
    listener = ends.open(ends.site.outside)
    listener.bind((SECOND_SERVER, PORT))
    listener.listen()
    name = f"two.example:{PORT}"
    curl = ends.guest.inside.spawn(
        ["curl", "-sS", "--resolve", f"{name}:{SERVER},{SECOND_SERVER}", name]
    )
    server = ends.accept(listener)
    assert server.recv(MIB).startswith(b"GET / ")
    send_and_end(server, b"HTTP/1.0 200 OK\r\n\r\nsecond")
    assert curl.wait().stdout == "second"


@pytest.mark.parametrize(
    "route, address, error",
    [
        (None, "192.88.99.1", errno.ENETUNREACH),
        (None, "2001:db8:9::1", errno.ENETUNREACH),
        ("unreachable", "198.51.100.7", errno.EHOSTUNREACH),
        ("unreachable", "2001:db8:9::1", errno.EHOSTUNREACH),
        ("prohibit", "2001:db8:9::1", errno.EACCES),
    ],
)
def test_unreachability_arrives_as_what_it_is(ends, route, address, error):
    if route:
        ends.site.host.ip(f"route add {route} {address}")
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    assert ends.open(ends.guest.inside, family).connect_ex((address, PORT)) == error


def test_the_syn_ack_waits_for_the_real_connect(ends):
    outside = ends.site.outside
    listener = ends.listener(outside)
    outside.ip(f"route add blackhole {HOST}")
    client = ends.open(ends.guest.inside)
    client.setblocking(False)
    assert client.connect_ex((SERVER, PORT)) == errno.EINPROGRESS
    assert select.select([], [client], [], 1.2) == ([], [], [])
    assert ends.host_sockets() == 1
    outside.ip(f"route del blackhole {HOST}")
    ends.accept(listener).send(b"!")
    client.settimeout(listener.gettimeout())
    assert client.recv(1) == b"!"


def test_a_connect_that_times_out_is_never_answered(start, site):
    site.host.sysctl("net.ipv4.tcp_syn_retries", 1)
    site.outside.ip(f"route add blackhole {HOST}")
    ends = start()
    client = ends.open(ends.guest.inside)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 4000)
    assert client.connect_ex((SERVER, PORT)) == errno.ETIMEDOUT


def test_it_works_as_soon_as_the_host_has_a_route(start, site):
    site.host.ip("route del default")
    ends = start()
    client = ends.open(ends.guest.inside)
    assert client.connect_ex((SERVER, PORT)) == errno.ENETUNREACH
    site.host.ip("route add default via 192.0.2.1")
    client, server = ends.connect()
    client.send(b"!")
    assert server.recv(1) == b"!"


def test_a_port_on_both_families_shows_the_clients_address(ends):
    for family, remote in zip(SERVERS, (REMOTE, REMOTE6)):
        client, server = ends.connect(inbound=True, family=family)
        assert server.getpeername()[:2] == (remote, client.getsockname()[1])


def test_clients_that_appear_as_the_gateway_may_share_a_port(start):
    ends = start(f"-p 127.0.0.1:{PORT}:{PORT}")
    listener, peers = ends.listener(ends.guest.inside), set()
    for address in ("127.0.0.2", "127.0.0.3"):
        client = ends.open(ends.site.host)
        client.bind((address, 5555))
        client.connect(("127.0.0.1", PORT))
        server = ends.accept(listener)
        send_and_end(client, address.encode())
        assert receive_all(server) == address.encode()
        peers.add(server.getpeername())
    assert len(peers) == 2 and (GATEWAY, 5555) in peers


def test_a_published_port_does_not_reach_the_guests_loopback(ends):
    listener = ends.open(ends.guest.inside)
    listener.bind(("127.0.0.1", PORT))
    listener.listen()
    client = ends.open(ends.site.remote)
    with pytest.raises(ConnectionResetError):
        client.connect((HOST, PORT))
        client.recv(1)
    assert select.select([listener], [], [], 0) == ([], [], [])


# ---- Ending ----


@FAMILIES
@BOTH_WAYS
def test_a_late_reply_follows_a_half_close(ends, family, inbound):
    client, server = ends.connect(inbound, family)
    send_and_end(client, b"request")
    assert receive_all(server) == b"request"
    time.sleep(0.2)
    replied = background(send_and_end, server, DATA[:MIB])
    assert receive_all(client) == DATA[:MIB]
    replied()


@BOTH_WAYS
def test_the_end_follows_a_reply_to_a_client_that_only_reads(ends, inbound):
    for size in (0, 1, 2048, 2049, 18433, 50000):
        client, server = ends.connect(inbound)
        server.sendall(DATA[:size])
        server.close()
        assert receive_all(client) == DATA[:size]


@FAMILIES
@BOTH_WAYS
def test_a_reset_follows_all_that_was_acknowledged(ends, family, inbound):
    """The reader starts late, so the bytes wait in every queue on the way."""
    sender, reader = ends.connect(inbound, family)
    acknowledged = fill(sender, DATA) - unacknowledged(sender)
    reset(sender)
    data = receive_until_reset(reader)
    assert len(data) >= acknowledged and DATA.startswith(data)


def test_a_server_that_answers_and_resets_at_once_is_heard(ends):
    listener, client = ends.listener(ends.site.outside), ends.open(ends.guest.inside)
    ends.site.outside.ip(f"route add blackhole {HOST}")
    connected = background(client.connect, (SERVER, PORT))
    wait_until(ends.host_sockets, "the host's socket")
    os.kill(ends.guest.gateway_pid, signal.SIGSTOP)
    ends.site.outside.ip(f"route del blackhole {HOST}")
    server = ends.accept(listener)
    server.send(b"go away")
    reset(server)
    os.kill(ends.guest.gateway_pid, signal.SIGCONT)
    try:
        connected()
    except ConnectionResetError:
        assert client.recv(MIB) == b"go away"
    else:
        assert receive_until_reset(client) == b"go away"


@BOTH_WAYS
def test_writing_to_an_end_that_has_closed_fails(ends, inbound):
    writer, gone = ends.connect(inbound)
    gone.close()
    assert writer.recv(1) == b""
    with pytest.raises((BrokenPipeError, ConnectionResetError)):
        writer.sendall(DATA)


@BOTH_WAYS
def test_an_urgent_byte_stays_in_the_stream(ends, inbound):
    sender, reader = ends.connect(inbound)
    sender.send(b"before!", socket.MSG_OOB)
    send_and_end(sender, b"after")
    assert receive_all(reader) == b"before!after"


def test_a_killed_gateway_resets_an_upload(ends):
    client, server = ends.connect()
    client.send(b"half of it")
    assert receive_exactly(server, 10) == b"half of it"
    os.kill(ends.guest.gateway_pid, signal.SIGKILL)
    assert receive_until_reset(server) == b""
    ends.guest.process.wait(check=False)
    ends.guest.finish(1, line("gateway"))


def test_a_dead_program_frees_its_socket_and_a_live_reader_keeps_it(ends):
    live, live_server = ends.connect()
    live.shutdown(socket.SHUT_WR)
    dead, dead_server = ends.connect()
    dead.setsockopt(socket.IPPROTO_TCP, socket.TCP_LINGER2, 1)  # in place of 60 s
    dead.close()
    assert dead_server.recv(1) == live_server.recv(1) == b""
    wait_until(lambda: ends.host_sockets() == 1, "one host socket to close")
    send_and_end(live_server, b"at last")
    assert receive_all(live) == b"at last"


UPLOAD = """
import socket, sys
client = socket.create_connection((sys.argv[1], int(sys.argv[2])))
client.settimeout(0.3)
data, sent = memoryview(sys.stdin.buffer.read()), 0
try:
    while sent < len(data):
        sent += client.send(data[sent:])
except TimeoutError:
    pass
print(sent)
"""


def test_a_command_that_uploads_and_exits_loses_nothing(site, tmp_path):
    (tmp_path / "data").write_bytes(DATA)
    with site.outside.socket() as listener, (tmp_path / "data").open("rb") as data:
        listener.bind((SERVER, PORT))
        listener.listen()
        command = ["/usr/bin/python3", "-c", UPLOAD, SERVER, PORT]
        run = site.run("", command, stdin=data).wait_for("\n")
        time.sleep(1.5)
        with listener.accept()[0] as server:
            assert receive_all(server) == DATA[: int(run.process.stdout)]
        run.finish()


def test_a_connection_that_is_left_open_does_not_keep_the_run(ends):
    client, server = ends.connect()
    client.send(b"!")
    ends.guest.finish()
    assert receive_until_reset(server) == b"!"


# ---- Relaying ----


@FAMILIES
@pytest.mark.parametrize("mtu", [1500, 65520])
def test_both_directions_at_once_are_exact(start, family, mtu):
    client, server = start(f"--mtu {mtu}").connect(family=family)
    sent = [background(send_and_end, end, DATA) for end in (client, server)]
    received = [background(receive_all, end) for end in (client, server)]
    assert all(result() == DATA for result in received)
    for finished in sent:
        finished()


def test_a_reader_that_pauses_often_gets_100_megabytes(ends):
    client, server = ends.connect(inbound=True)
    data = DATA + DATA[: 100_000_000 - len(DATA)]
    sent = background(send_and_end, client, data)
    received = bytearray()
    while block := server.recv(MIB):
        if len(received) // (2 * MIB) != (len(received) + len(block)) // (2 * MIB):
            time.sleep(0.02)
        received += block
    sent()
    assert received == data
    send_and_end(server, b"thanks")
    assert receive_all(client) == b"thanks"


@BOTH_WAYS
def test_a_reader_that_stops_holds_the_sender_back(ends, inbound):
    sender, reader = ends.connect(inbound)
    sent = fill(sender, DATA)
    assert sent < len(DATA) / 2
    other_sender, other_reader = ends.connect(inbound)
    other_sender.send(b"!")
    assert other_reader.recv(1) == b"!"
    sender.close()
    assert receive_all(reader) == DATA[:sent]


# ---- Limits ----


def test_5000_connections_take_a_descriptor_each(start):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    ends = start()
    idle = ends.resident()
    pairs = [ends.connect() for _ in range(5000)]
    for _, server in pairs:
        server.send(b"!")
    assert all(client.recv(1) == b"!" for client, _ in pairs)
    assert ends.host_sockets() == 5000
    if "libasan" not in Path(f"/proc/{ends.guest.gateway_pid}/maps").read_text():
        assert idle < 8 * MIB and ends.resident() < 24 * MIB


def test_out_of_descriptors_new_flows_are_refused_and_old_ones_go_on(start, site):
    ends = start("--log flows.jsonl", prefix="prlimit --nofile=64")
    pairs = []
    with pytest.raises(ConnectionRefusedError):
        while len(pairs) < 64:
            pairs.append(ends.connect())
    for client, server in pairs:
        client.send(b"!")
        assert server.recv(1) == b"!"
    reset(pairs[0][0])
    assert receive_until_reset(pairs[0][1]) == b""
    ends.connect()
    ends.guest.finish(stderr=line("out of descriptors"))
    assert "out of descriptors" in (site.home / "flows.jsonl").read_text()


@pytest.mark.parametrize("limit", ["--rss=8000000", "--data=12000000"])
def test_out_of_memory_new_flows_are_refused_and_old_ones_go_on(start, site, limit):
    # AddressSanitizer cannot start under a limit that Linux enforces.
    if b"__asan_init" in site.binary.read_bytes():
        limit = limit.replace("data", "rss")
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    ends = start("--log flows.jsonl", prefix=f"prlimit {limit}")
    pairs = []
    with pytest.raises(ConnectionRefusedError):
        while len(pairs) < 5000:
            pairs.append(ends.connect())
    uploader, server = pairs[1]
    sent = background(uploader.sendall, DATA[:MIB])
    assert receive_exactly(server, MIB) == DATA[:MIB]
    sent()
    wait_until(lambda: window_in_segments(uploader) >= 1, "room for a whole segment")
    for sender, reader in (pairs[0], pairs[-1][::-1]):
        sent = background(send_and_end, sender, DATA[:MIB])
        assert receive_all(reader) == DATA[:MIB]
        sent()
    for client, _ in pairs:
        reset(client)
    wait_until(lambda: ends.host_sockets() == 0, "the host's sockets to close")
    ends.connect()
    ends.guest.finish(stderr=line("out of memory"))
    assert "out of memory" in (site.home / "flows.jsonl").read_text()
