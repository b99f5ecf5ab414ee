"""UDP through the gateway, between Linux's sockets on both sides."""

import errno
import json
import random
import select
import signal
import socket
import struct
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import datagrams
import pytest
from datagrams import (
    PORT,
    UDP_GRO,
    UDP_SEGMENT,
    exchange,
    name_of,
    next_error,
    paused,
    receive,
    want_errors,
)
from families import IPV4, IPV6, both_families
from gateways import GATEWAY, GUEST, flows
from harness import line
from lab import inner_pid, wait_until
from lab import site as places

udp = datagrams.udp


@contextmanager
def watched(site, guest):
    """A list that ends up with `sheaf stat`'s reports about the block."""
    stat = site.sheaf(f"stat {inner_pid(guest.gateway_pid)} -J -i 0.1").wait_for("\n")
    reports = []
    yield reports
    stat.wait_for("\n", stat.process.stdout.count("\n") + 2)
    reports += map(json.loads, stat.stop(-signal.SIGTERM).splitlines())


# ---- Forwarding ----


@both_families
@pytest.mark.parametrize("mtu", [1500, 65520])
def test_datagrams_arrive_whole_and_uncopied(site, udp, family, mtu):
    guest = site.guest(f"--mtu {mtu}")
    client = udp(guest.inside, family.guest)
    server = udp(site.outside, family.server, PORT)
    exchange(client, server)  # the first may wait for a neighbour, in a copy
    with watched(site, guest) as reports:
        for size in [0, 1, 1452, 1453, 1472, 1473, 3000, 65507]:
            exchange(client, server, random.Random(size).randbytes(size))
    for direction in ("in", "out"):
        assert sum(report[direction]["bytes"] for report in reports) > 65507
    assert {report["copies_per_byte"] for report in reports} - {None} == {0}
    guest.finish()


@both_families
@pytest.mark.parametrize("mtu", [1500, 65520])
def test_bursts_keep_their_bounds_and_order(site, udp, family, mtu):
    """Datagrams of one length form GSO batches, unless the path is too narrow."""
    guest = site.guest(f"--mtu {mtu}")
    client = udp(guest.inside, family.guest)
    server = udp(site.outside, family.server, PORT)
    seen = exchange(client, server)
    dice = random.Random(mtu)
    lengths = [1200] * 9 + [700, 700, 0, 0, 1, 1200, 1300] + [3000] * 3 + [16] * 70
    burst = [dice.randbytes(length) for length in lengths]
    for sender, target, receiver in [
        (client, name_of(server), server),
        (server, seen, client),
    ]:
        with paused(guest):
            for data in burst:
                sender.sendto(data, target)
        assert [receiver.recv(65536) for _ in burst] == burst
        batch = dice.randbytes(20_500)
        segments = [(socket.SOL_UDP, UDP_SEGMENT, struct.pack("H", 1000))]
        sender.sendmsg([batch], segments, 0, target)
        pieces = [batch[at:][:1000] for at in range(0, len(batch), 1000)]
        assert [receiver.recv(65536) for _ in pieces] == pieces
    guest.finish()


def test_flows_that_take_turns_keep_their_order_and_form_batches(site, udp):
    """A socket with UDP_GRO reads each batch whole. The last ones leave by a timer."""
    guest = site.guest()
    clients = [udp(guest.inside, GUEST) for _ in range(70)]
    server = udp(site.host, places.HOST)
    arrived = {exchange(client, server): b"" for client in clients}
    server.setsockopt(socket.SOL_UDP, UDP_GRO, 1)
    stream = [b"%4d" % number for number in range(50)]
    with paused(guest):
        for data in stream:
            for client in clients:
                client.sendto(data, name_of(server))
    while sum(map(len, arrived.values())) < len(clients) * len(b"".join(stream)):
        data, sender = receive(server)
        arrived[sender] += data
    assert set(arrived.values()) == {b"".join(stream)}
    with paused(guest):
        for data in stream[:8]:
            for client in clients[:4]:
                client.sendto(data, name_of(server))
    assert len(server.recv(65536)) > len(stream[0])
    guest.finish()


def test_datagrams_that_wait_for_a_batch_arrive_although_the_command_ends(site, udp):
    server = udp(site.host, places.HOST)
    script = f"""if True:
        import os, socket
        clients = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(8)]
        for client in clients * 100:
            client.sendto(b"last words", {name_of(server)})
        os._exit(0)
    """
    site.run("", ["/usr/bin/python3", "-c", script]).finish()
    assert [server.recv(99) for _ in range(800)] == [b"last words"] * 800


def test_a_stream_arrives_in_order_and_the_gateway_sleeps_after_it(site, udp):
    guest = site.guest()
    client, server = udp(guest.inside, GUEST), udp(site.outside, places.SERVER)
    seen = exchange(client, server)
    stream = [str(number).encode() for number in range(200)]
    ways = [(server, seen, client), (client, name_of(server), server)]
    for sender, target, receiver in ways * 5:
        for data in stream:
            sender.sendto(data, target)
        assert [receiver.recv(9) for _ in stream] == stream
    exchange(client, server)
    status = Path(f"/proc/{guest.gateway_pid}/status")

    def sleeps():
        before = status.read_text()  # which counts its context switches
        time.sleep(0.05)
        return "(sleeping)" in before and status.read_text() == before

    wait_until(sleeps, "the gateway to sleep")
    guest.finish()


@both_families
def test_mapping_is_endpoint_independent_and_unknown_peers_are_filtered(
    site, udp, family
):
    guest = site.guest()
    client = udp(guest.inside, family.guest)
    servers = [udp(site.outside, family.server), udp(site.outside, family.second)]
    (seen,) = {exchange(client, server) for server in servers}
    assert seen[0] == family.host
    udp(site.remote, family.remote).sendto(b"another host", seen)
    udp(site.outside, family.server).sendto(b"another port", seen)
    exchange(client, servers[0])
    guest.finish()


@pytest.mark.parametrize("rule", [places.SERVER, f"{places.SERVER}:69"])
def test_an_answer_from_another_port_needs_a_rule_too(site, udp, rule):
    guest = site.guest(f"--allow {rule}")
    client = udp(guest.inside, GUEST)
    server = udp(site.outside, places.SERVER, 69)
    worker = udp(site.outside, places.SERVER, PORT)
    client.sendto(b"read", name_of(server))
    seen = receive(server)[1]
    worker.sendto(b"block", seen)
    if rule == places.SERVER:
        assert receive(client) == (b"block", name_of(worker))
        assert exchange(client, worker) == seen
    exchange(client, server)
    guest.finish(stderr="" if rule == places.SERVER else line(f"{PORT}"))


@both_families
def test_host_loopback_is_closed_but_for_host_ports(site, udp, family):
    guest = site.guest(f"--host-port {PORT}/udp")
    client = want_errors(udp(guest.inside, family.guest))
    opened, closed = (udp(site.host, family.loopback, p) for p in (PORT, PORT + 1))
    exchange(client, opened, target=(family.gateway, PORT))
    client.sendto(b"?", (family.gateway, PORT + 1))
    assert next_error(client)[0] == errno.ECONNREFUSED
    assert not select.select([closed], [], [], 0)[0]
    guest.finish(stderr=line(f"--host-port {PORT + 1}/udp"))


def test_the_gateways_own_ports_catch_nothing_for_others(site, udp):
    guest = site.guest()
    for port in (53, 67):
        exchange(udp(guest.inside, GUEST), udp(site.outside, places.SERVER, port))
    guest.finish()


@both_families
def test_traffic_class_and_hop_limit_are_passed_on(site, udp, family):
    guest = site.guest()
    client, server = udp(guest.inside, family.guest), udp(site.outside, family.server)
    if family is IPV4:
        level, sets, asks = socket.SOL_IP, [socket.IP_TTL, socket.IP_TOS], [12, 13]
    else:
        level, sets, asks = 41, [socket.IPV6_UNICAST_HOPS, socket.IPV6_TCLASS], [51, 66]
    for option, value, question in zip(sets, (9, 0xBA), asks):
        client.setsockopt(level, option, value)
        server.setsockopt(level, question, 1)
    client.sendto(b"", name_of(server))
    assert sorted(data[0] for _, _, data in server.recvmsg(1, 256)[1]) == [8, 0xBA]
    guest.finish()


# ---- Errors ----


@both_families
def test_errors_arrive_as_what_they_are(site, udp, family):
    guest = site.guest()
    router = family.host[:-1] + "1"
    client = want_errors(udp(guest.inside, family.guest))
    server = udp(site.outside, family.server)
    exchange(client, server)

    def error_for(address, size=1):
        client.sendto(bytes(size), (address, PORT))
        *error, destination = next_error(client)
        assert destination == (address, PORT)
        return tuple(error)

    assert error_for(family.server) == (errno.ECONNREFUSED, 0, family.server)
    assert error_for(family.unrouted) == (errno.ENETUNREACH, 0, router)
    site.outside.ip("link set remote mtu 1300")
    assert error_for(family.remote, 1400) == (errno.EMSGSIZE, 1300, router)
    site.host.ip(f"route add unreachable {family.second}")
    assert error_for(family.second) == (errno.EHOSTUNREACH, 0, family.gateway)
    exchange(client, server)
    guest.finish()


def test_one_peers_errors_cost_another_no_datagram(site, udp):
    guest = site.guest()
    client, server = udp(guest.inside, GUEST), udp(site.outside, places.SERVER)
    with paused(guest):
        for number in range(50):
            client.sendto(b"lost", (places.HOST, PORT))
            client.sendto(bytes([number]), name_of(server))
    assert [server.recv(9)[0] for _ in range(50)] == list(range(50))
    guest.finish()


@both_families
def test_a_closed_guest_port_refuses_its_peer(site, udp, family):
    guest = site.guest()
    client, server = udp(guest.inside, family.guest), udp(site.outside, family.server)
    before = guest.descriptors()
    server.connect(exchange(client, server))
    client.close()
    server.send(b"refused by the guest")
    wait_until(lambda: guest.descriptors() == before, "the host's socket to close")
    server.send(b"refused by the host")
    with pytest.raises(ConnectionRefusedError):
        server.recv(1)
    guest.finish()


def test_a_flow_works_as_soon_as_the_host_can_route(site, udp):
    site.host.ip("route del default")
    guest = site.guest()
    client = want_errors(udp(guest.inside, GUEST))
    server = udp(site.outside, places.SERVER)
    client.sendto(b"?", name_of(server))
    assert next_error(client)[0] == errno.ENETUNREACH
    site.host.ip("route add default via 192.0.2.1")
    exchange(client, server)
    guest.finish()


def test_each_peer_has_its_verdict_and_repeated_refusals_are_rate_limited(site, udp):
    guest = site.guest(f"--allow {places.SERVER} --log log")
    client = want_errors(udp(guest.inside, GUEST))
    allowed, other = (udp(site.outside, a) for a in (IPV4.server, IPV4.second))
    seen = exchange(client, allowed)
    start = time.monotonic()

    def refusals():
        client.sendto(b"?", name_of(other))
        assert next_error(client)[0] == errno.ECONNREFUSED
        return sum(flow["verdict"] == "refused" for flow in flows(site))

    assert max(refusals() for _ in range(500)) <= 1 + (time.monotonic() - start) / 2
    wait_until(lambda: refusals() > 1, "the verdict to be given anew")
    other.sendto(b"unasked", seen)
    exchange(client, allowed)
    assert not select.select([other], [], [], 0)[0]
    guest.finish(stderr=line(f"--allow .*{IPV4.second}"))
    (flow,) = [flow for flow in flows(site) if flow["verdict"] == "allowed"]
    assert (flow["protocol"], flow["bytes_out"], flow["bytes_in"]) == ("udp", 10, 10)


# ---- Limits ----


@pytest.mark.parametrize("answered", [True, False])
def test_short_lived_flows_leave_old_flows_and_tcp_working(site, udp, answered):
    guest = site.guest(prefix="prlimit --nofile=1024")
    lasting, server = udp(guest.inside, GUEST), udp(site.outside, places.SERVER, 53)
    (seen,) = {exchange(lasting, server) for _ in range(2)}
    for port in range(2000, 5000):
        with guest.inside.socket(kind=socket.SOCK_DGRAM) as once:
            once.bind((GUEST, port))
            if answered:
                exchange(once, server)
            else:
                once.sendto(b"?", name_of(server))
                server.recv(1)
    assert 500 < guest.descriptors() < 600
    with ExitStack() as stack:
        listener = stack.enter_context(site.outside.socket())
        listener.bind((places.SERVER, 0))
        listener.listen()
        for _ in range(700):  # more than are free
            stack.enter_context(guest.inside.socket()).connect(listener.getsockname())
            stack.enter_context(listener.accept()[0])
        assert exchange(lasting, server) == seen
        exchange(udp(guest.inside, GUEST), server)
    guest.finish()


def test_long_lived_flows_go_on_and_new_ones_are_refused(site, udp):
    guest = site.guest("--log log", prefix="prlimit --nofile=128")
    server = udp(site.outside, places.SERVER)
    clients = [udp(guest.inside, GUEST) for _ in range(64)]
    seen = [exchange(client, server) for client in clients]
    time.sleep(1)
    assert [exchange(client, server) for client in clients] == seen
    late = want_errors(udp(guest.inside, GUEST))
    late.sendto(b"?", name_of(server))
    assert next_error(late)[0] == errno.EHOSTUNREACH
    assert [exchange(client, server) for client in clients] == seen
    guest.finish(stderr=line("UDP flow.*out of descriptors"))
    assert flows(site)[0]["reason"] == "out of descriptors"


# ---- Published ports ----


@both_families
def test_published_port_shows_the_real_client(site, udp, family):
    anywhere = "0.0.0.0" if family is IPV4 else "[::]"
    guest = site.guest(f"-p {anywhere}:{PORT}-{PORT + 1}:80-81/udp --log log")
    second = family.host[:-1] + "3"
    site.host.ip(f"address add {second} dev eth0")
    client = udp(site.remote, family.remote)
    first, last = (udp(guest.inside, family.guest, port) for port in (80, 81))
    for size in (0, 1473, 65507):
        assert exchange(client, first, bytes(size), (second, PORT)) == name_of(client)
    assert exchange(client, last, target=(family.host, PORT + 1)) == name_of(client)
    # The same client at another of the host's addresses needs another port inside.
    address, port = exchange(client, first, target=(family.host, PORT))
    assert address == family.remote and port != name_of(client)[1]
    local = udp(site.host, family.loopback)
    seen = exchange(local, first, target=(family.loopback, PORT))
    assert seen == (family.gateway, name_of(local)[1])
    guest.finish()
    assert [flow["direction"] for flow in flows(site)] == ["in"] * 4


def test_one_port_on_both_families_opens_nothing_else(site, udp):
    ports = [f"-p {f.spell(f.host)}:{PORT}:80/udp" for f in (IPV4, IPV6)]
    guest = site.guest(f"{' '.join(ports)} --allow {places.SERVER}")
    server = udp(guest.inside, "::", 80)
    for family in (IPV4, IPV6):
        client = udp(site.remote, family.remote, PORT)
        exchange(client, server, target=(family.host, PORT))
    want_errors(server).sendto(b"?", (IPV6.remote, PORT + 1))
    assert next_error(server)[0] == errno.ECONNREFUSED
    guest.finish(stderr=line("--allow"))


def test_published_port_misses_the_guests_loopback(site, udp):
    guest = site.guest(f"-p {PORT}-{PORT + 1}:80-81/udp")
    hidden, shown = udp(guest.inside, "127.0.0.1", 80), udp(guest.inside, GUEST, 81)
    client = udp(site.host, "127.0.0.1")
    client.sendto(b"?", ("127.0.0.1", PORT))
    for _ in range(2):
        exchange(client, shown, target=("127.0.0.1", PORT + 1))
    assert not select.select([hidden], [], [], 0)[0]
    guest.finish()


def test_a_guest_on_a_ring_is_served(site, udp):
    gateway = site.gateway("--link ring:ring,listen")
    link = f"ring:ring,addr={GUEST}/24,gw={GATEWAY}"
    server = udp(site.outside, places.SERVER, PORT)
    command = f"nc -u {places.SERVER} {PORT} --link {link}"
    client = site.sheaf(command, stdin=subprocess.PIPE)
    for number, size in enumerate([1, 1473, 4000], 1):
        client.write(b"x" * size)
        data, seen = receive(server)
        assert data == b"x" * size
        server.sendto(data + b"!", seen)
        client.wait_for("!", number)
    assert [len(part) for part in client.stop().split("!")] == [1, 1473, 4000, 0]
    gateway.stop(stderr=r"(sheaf: .*\n)*")
