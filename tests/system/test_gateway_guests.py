"""Several guests in one gateway: their leases, their shares, and each other."""

import json
import socket
import struct
import subprocess
import threading
from contextlib import suppress

import pytest
from crowds import UDP, Crowd, cross
from gateways import GATEWAY, RESOLVER, call_api, lease_of
from harness import MIB, PORT, line
from lab import wait_until
from lab.site import HOST, HOST6, SERVER
from nameserver import NameServer, query, zone
from payload import background, random_bytes, receive_exactly
from relaying import receive_until_reset

pytestmark = pytest.mark.threads

DESCRIPTORS = 512


def pings(guest, *arguments):
    return guest.run(["ping", "-c1", *arguments], check=False).status == 0


@pytest.mark.peers
def test_each_link_has_its_lease_and_its_name_in_the_log(site, crowd):
    guests = crowd.start("--log log", (1500,) * 11, ("",) * 11)
    listener = crowd.serve(site.outside)
    for number in (0, 1, 10):
        ask = ["udhcpc", "-fqn", "-T1", "-i", f"tap{number}", "-s", "/bin/true"]
        assert f"lease of {lease_of(number)[0]} " in guests[number].run(ask).stderr
        cross(*crowd.connect(guests[number], listener), size=number + 1)
    crowd.gateway.stop()
    sent = {flow["guest"]: flow["bytes_out"] for flow in site.flows()}
    assert sent == {"10.0.2.100": 1, "10.0.2.101": 2, "10.0.2.110": 11}


def test_ports_forward_to_the_guest_that_they_name(site, crowd):
    ports = f"-p {HOST}:1100:{PORT} -p [{HOST6}]:1101:10.0.2.101:{PORT}"
    guests = crowd.start(f"{ports} --api-socket api")
    for number, to in ((0, (HOST, 1100)), (1, (HOST6, 1101))):
        listener = crowd.serve(guests[number], lease_of(number)[number])
        cross(*crowd.connect(site.remote, listener, to), size=10)

    def add(guest):
        port = {"proto": "udp", "host_port": 1102, "guest_port": PORT}
        request = {"execute": "add_hostfwd", "arguments": {**port, "guest_addr": guest}}
        return json.loads(call_api(site.user, json.dumps(request)))

    assert "no guest 10.0.2.102" in add("10.0.2.102")["error"]["desc"]
    assert add("fd00::101") == {"return": {"id": 3}}
    server = crowd.serve(guests[1], "10.0.2.101", UDP)
    crowd.open(site.host, kind=UDP).sendto(b"hello", ("127.0.0.1", 1102))
    assert server.recv(10) == b"hello"


def test_a_guest_that_leaves_ends_only_its_own_flows(site, crowd):
    leaving, staying = crowd.start("--log log")
    listener = crowd.serve(site.outside)
    datagrams = crowd.serve(site.outside, kind=UDP)
    client, server = crowd.connect(leaving, listener)
    others = crowd.connect(staying, listener)
    client.send(b"last words")
    crowd.open(leaving, kind=UDP).sendto(b"x", (SERVER, PORT))
    assert datagrams.recv(10) == b"x"
    leaving.ip("link delete tap0")
    assert receive_until_reset(server) == b"last words"
    wait_until(lambda: len(site.flows()) == 2, "both flows to end")
    cross(*others)
    crowd.stderr = line("link tap:tap0 is down")


@pytest.mark.peers
def test_a_name_opens_its_address_only_for_the_guest_that_asked(site, crowd):
    with NameServer(site.host, zone({"www.test": [SERVER]})):
        asking, other = crowd.start("--allow www.test")
        listener = crowd.serve(site.outside)
        asking.run(["dig", f"@{RESOLVER}", "www.test"])
        crowd.connect(asking, listener)
        with pytest.raises(ConnectionRefusedError):
            crowd.connect(other, listener)
    crowd.stderr = line(SERVER)


def test_a_guest_cannot_answer_the_broadcast_of_another(site, crowd):
    """The host hands a broadcast to its own sockets too, and so to a published port."""
    asking, other = crowd.start(f"-p 0.0.0.0:{PORT}:10.0.2.101:{PORT}/udp")
    members = [crowd.serve(where, "0.0.0.0", UDP) for where in (other, site.outside)]
    client = crowd.open(asking, kind=UDP)
    client.sendto(b"anyone?", ("192.0.2.255", PORT))
    origins = [member.recvfrom(99)[1] for member in members]
    members[0].sendto(b"a guest", origins[0])
    members[0].sendto(b"it has left", (SERVER, PORT))
    assert members[1].recv(99) == b"it has left"
    members[1].sendto(b"the LAN", origins[1])
    assert client.recv(99) == b"the LAN"


# ---- Shares ----


def connect_until_refused(crowd, guest, listener):
    pairs = []
    with suppress(ConnectionRefusedError):
        while len(pairs) < DESCRIPTORS:
            pairs.append(crowd.connect(guest, listener))
    return pairs


def test_each_guest_gets_half_of_the_descriptors_that_are_left(site, crowd):
    limit = f"prlimit --nofile={DESCRIPTORS}"
    greedy, late = crowd.start(prefix=limit)
    listener = crowd.serve(site.outside)
    crowd.stderr = line("TCP connection: out of descriptors")
    held = connect_until_refused(crowd, greedy, listener)
    assert len(held) == DESCRIPTORS * 7 // 8 // 2
    pairs = connect_until_refused(crowd, late, listener)
    assert len(pairs) == len(held) // 2
    cross(*pairs[0])
    for pair in held + pairs:
        for end in pair:
            end.close()

    def is_whole_again():
        with Crowd(site) as others:
            return len(connect_until_refused(others, late, listener)) == len(held)

    wait_until(is_whole_again, "the descriptors to come back")


def test_a_flood_of_udp_flows_evicts_only_that_guests_flows(site, crowd):
    greedy, modest = crowd.start(prefix=f"prlimit --nofile={DESCRIPTORS}")
    server = crowd.serve(site.outside, kind=UDP)
    client = crowd.open(modest, kind=UDP)
    client.sendto(b"question", (SERVER, PORT))
    _, asker = server.recvfrom(10)
    for port in range(10000, 10000 + 2 * DESCRIPTORS):
        with greedy.socket(socket.AF_INET, UDP) as flood:
            flood.bind(("", port))
            flood.sendto(b"flood", (SERVER, PORT))
        assert server.recv(10) == b"flood"
    server.sendto(b"answer", asker)
    assert client.recv(10) == b"answer"
    cross(*crowd.connect(modest, crowd.serve(site.outside)))


def test_unanswered_queries_leave_room_for_another_guests(site, crowd):
    known = zone({"www.test": [SERVER]})
    with NameServer(site.host, lambda q: q.name == "www.test" and known(q)) as upstream:
        greedy, modest = (crowd.open(guest, kind=UDP) for guest in crowd.start())
        for serial in range(1100):
            greedy.sendto(query(f"{serial}.test", serial=serial), (RESOLVER, 53))
            if serial % 64 == 63:
                wait_until(lambda: len(upstream.names) > serial, "the queries")
        for client in (modest, greedy):
            client.sendto(query("www.test"), (RESOLVER, 53))
            assert client.recv(512).count(socket.inet_aton(SERVER)) == 1


def test_data_moves_beside_a_guest_that_hoards_memory_and_floods(site, crowd):
    def pour(connection):
        while not enough.is_set():
            connection.sendall(block)
        connection.shutdown(socket.SHUT_WR)

    def drain(connection):
        while connection.recv(MIB):
            pass

    greedy, modest = crowd.start()
    listener = crowd.serve(site.outside)
    enough, block = threading.Event(), bytes(MIB)
    stalled = [crowd.connect(greedy, listener) for _ in range(100)]
    for end in sum(stalled, ()):
        end.setblocking(False)
        end.send(block)
    flooding = sum((crowd.connect(greedy, listener) for _ in range(8)), ())
    floods = [background(work, end) for end in flooding for work in (pour, drain)]
    for _ in range(4):
        cross(*crowd.connect(modest, listener))
    enough.set()
    for ended in floods:
        ended()


# ---- Each other ----


def test_guests_are_isolated_even_with_the_same_address(site, crowd):
    first, second = crowd.start()
    assert pings(first, GATEWAY)
    for address in lease_of(1):
        assert not pings(first, "-W0.2", address)
        first.ip(f"route add {address} via {address[:-3]}2")
        client = crowd.open(first, address)
        crowd.serve(second, address)
        with pytest.raises(OSError, match="No route to host"):
            client.connect((address, PORT))
    second.ip("address add 10.0.2.100/24 dev tap1")
    listener = crowd.serve(site.outside)
    clients = [crowd.open(guest) for guest in (first, second)]
    for client in clients:
        client.bind(("10.0.2.100", 5000))
        client.connect((SERVER, PORT))
    for client, word in zip(clients, (b"first", b"second")):
        crowd.enter_context(listener.accept()[0]).send(word)
        assert client.recv(10) == word


@pytest.mark.parametrize(
    "mtus, extras",
    [((1500, 1500), ("", "")), ((9000, 1280), ("", ",csum=off"))],
    ids=["alike", "unlike"],
)
def test_guests_reach_each_other_when_asked(crowd, mtus, extras):
    guests = crowd.start("--guest-to-guest --allow 192.0.2.9", mtus, extras)
    for source, target in ((0, 1), (1, 0)):
        for own, address in zip(lease_of(source), lease_of(target)):
            assert pings(guests[source], "-s20000", "-I", own, address)
            client, server = crowd.connect(
                guests[source], crowd.serve(guests[target], address)
            )
            assert server.getpeername()[:2] == client.getsockname()[:2]
            cross(client, server)

            client = crowd.open(guests[source], address, UDP)
            client.connect((address, PORT))
            client.send(b"too early")
            with pytest.raises(ConnectionRefusedError):
                client.recv(1)
            server = crowd.serve(guests[target], address, UDP)
            for size in (0, 1200, 5000, 60000):
                client.send(random_bytes(size))
                assert server.recv(MIB) == random_bytes(size)


def test_a_guest_on_a_ring_reaches_one_on_a_tap(site, crowd):
    options = f"--guest-to-guest {site.taps(1)} --link ring:ring,listen"
    crowd.gateway = site.gateway(options)
    listener = crowd.serve(site.tap_guest(0), "10.0.2.100")
    link = "--link ring:ring,addr=10.0.2.101/24"
    nc = site.sheaf(f"nc 10.0.2.100 {PORT} {link}", stdin=subprocess.PIPE)
    text = random_bytes(MIB).hex().encode()
    with listener.accept()[0] as server:
        written = background(nc.write, text)
        assert receive_exactly(server, len(text)) == text
        written()
        server.sendall(text)
    nc.end_input()
    assert nc.finish() == text.decode()
    crowd.stderr = f"({line('is down')})?"


def test_no_guest_can_spoof_another_or_the_gateway(crowd):
    def send(guest, source, to, port=PORT):
        client = crowd.open(guest, source, UDP)
        client.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1)
        client.bind((source, 0))
        client.sendto(source.encode(), (to, port))

    target, honest, liar = crowd.start("--guest-to-guest", (1500,) * 3, ("",) * 3)
    server = crowd.serve(target, "::", UDP)
    lease_client = crowd.serve(target, "10.0.2.100", UDP, 68)
    for family, address in enumerate(lease_of(0)):
        assert pings(liar, address) and pings(honest, address)
    honest.ip("address add fd00::abc/64 dev tap1 nodad")
    send(honest, "fd00::abc", "fd00::100")
    assert server.recv(99) == b"fd00::abc"
    assert pings(target, "fd00::abc")

    for source in ("10.0.2.101", "10.0.2.2", "10.0.2.3", "10.0.2.77", SERVER):
        send(liar, source, "10.0.2.100")
    for source in ("fd00::101", "fd00::103", "fd00::abc", "fd00::2", "fd00::3", HOST6):
        send(liar, source, "fd00::100")
    send(liar, "10.0.2.102", "10.0.2.100", 68)
    with liar.socket(socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6) as raw:
        heard = crowd.enter_context(
            target.socket(socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6)
        )
        raw.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_UNICAST_HOPS, 255)
        for kind in (134, 137, 200):
            raw.sendto(struct.pack("!B39x", kind), ("fd00::100", 0))
    said = (heard.recvfrom(999) for _ in range(100))
    assert next(text[0] for text, _ in said if text[1:2] + text[4:] == bytes(37)) == 200
    for own, address in zip(lease_of(2), lease_of(0)):
        send(liar, own, address)
        assert server.recv(99) == own.encode()
    lease_client.setblocking(False)
    with pytest.raises(BlockingIOError):
        lease_client.recv(99)
