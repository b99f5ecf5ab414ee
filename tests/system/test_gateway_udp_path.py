"""Don't-fragment, the path's MTU, and the IP header on the way in."""

import errno
import select
import socket
import struct

import datagrams
import drop_ins
import pytest
from datagrams import (
    UDP_SEGMENT,
    exchange,
    is_quiet,
    name_of,
    next_error,
    paused,
    want_errors,
)
from families import IPV4, both_families

udp = datagrams.udp
DONT, DO, PROBE = 0, 2, 3
NARROW = 1400


def discover(sock, mode):
    sock.setsockopt(*((0, 10) if sock.family == socket.AF_INET else (41, 23)), mode)
    return sock


def known_mtu(guest, family):
    with guest.inside.socket(family.number, socket.SOCK_DGRAM) as sock:
        sock.connect((family.remote, 9))
        return sock.getsockopt(*((0, 14) if family is IPV4 else (41, 24)))


def narrow(site, family, where):
    """So that answers fit, the remote knows it too."""
    site.remote.ip(f"route add {family.host} via {family.remote[:-1]}1 mtu {NARROW}")
    if where == "device":
        site.host.ip(f"link set eth0 mtu {NARROW}")
    elif where == "route":
        site.host.ip(f"route add {family.remote} via {family.host[:-1]}1 mtu {NARROW}")
    else:
        site.outside.ip(f"link set remote mtu {NARROW}")


def payload(family, mtu):
    return bytes(mtu - (28 if family is IPV4 else 48))


@both_families
@pytest.mark.parametrize("where", ["device", "route", "router"])
def test_a_narrow_path_drops_what_has_df_and_fragments_the_rest(
    site, udp, family, where
):
    narrow(site, family, where)
    guest = site.guest()
    # With PROBE the guest's kernel goes on sending what it knows to be too long.
    client = want_errors(discover(udp(guest.inside, family.guest), PROBE))
    server = udp(site.remote, family.remote)
    client.connect(name_of(server))
    for size in (NARROW + 1, 1500, 3000, NARROW + 1):
        client.send(payload(family, size))
        assert next_error(client)[:2] == (errno.EMSGSIZE, NARROW)
    with paused(guest):
        segments = [(socket.SOL_UDP, UDP_SEGMENT, struct.pack("H", NARROW))]
        client.sendmsg([bytes(3 * NARROW + 5)], segments)
    assert server.recv(65536) == bytes(5)
    assert [next_error(client)[1] for _ in range(3)] == [NARROW] * 3
    exchange(client, server, payload(family, NARROW))
    assert is_quiet(server)
    guest.finish()


@both_families
@pytest.mark.parametrize("where", ["device", "route", "router"])
def test_the_guest_learns_the_mtu(site, udp, family, where):
    narrow(site, family, where)
    guest = site.guest()
    server = udp(site.remote, family.remote)
    client = discover(udp(guest.inside, family.guest), DO)
    client.connect(name_of(server))
    client.send(payload(family, 1450))
    with pytest.raises(OSError, match="too long"):
        client.recv(1)
    assert known_mtu(guest, family) == NARROW
    exchange(udp(guest.inside, family.guest), server, bytes(3000))
    guest.finish()


@both_families
@pytest.mark.parametrize("where", ["device", "router"])
def test_a_port_that_is_published_for_both_families(site, udp, family, where):
    narrow(site, family, where)
    container = drop_ins.Container(site)
    pasta = drop_ins.start(site, "pasta", f"-f --config-net -u 7000 {container.pid}")
    pasta.wait_until_asleep()
    service = want_errors(udp(container.inside, family.host, 7000))
    client = udp(site.remote, family.remote)
    exchange(client, service)
    service.sendto(payload(family, 1450), name_of(client))
    assert next_error(service)[:2] == (errno.EMSGSIZE, NARROW)
    service.sendto(b"?", (family.server, 9))
    assert next_error(service)[0] == errno.ECONNREFUSED
    exchange(service, client, bytes(1450))
    pasta.stop()


@pytest.mark.parametrize("where", ["device", "router"])
def test_without_df_even_the_first_datagram_arrives(site, udp, where):
    narrow(site, IPV4, where)
    guest = site.guest()
    client = discover(udp(guest.inside, IPV4.guest), DONT)
    server = udp(site.remote, IPV4.remote)
    for size in (1450, 3000):
        client.sendto(bytes(size), name_of(server))
        assert server.recv(65536) == bytes(size)
    guest.finish()


@both_families
def test_an_ordinary_program_loses_nothing_to_the_guests_wide_link(site, udp, family):
    guest = site.guest()
    client, server = udp(guest.inside, family.guest), udp(site.remote, family.remote)
    client.connect(name_of(server))
    burst = [bytes([number]) * 8000 for number in range(5)]
    with paused(guest):
        for data in burst:
            client.send(data)
    assert [server.recv(65536) for _ in burst] == burst
    exchange(client, server, bytes(8000))
    assert known_mtu(guest, family) == 1500
    with pytest.raises(OSError, match="too long"):
        discover(client, DO).send(bytes(8000))
    guest.finish()


@both_families
def test_a_narrow_path_fragments_what_no_lan_carries_whole(site, udp, family):
    narrow(site, family, "device")
    guest = site.guest()
    client, server = udp(guest.inside, family.guest), udp(site.remote, family.remote)
    client.connect(name_of(server))
    exchange(client, server, bytes(32768))
    assert known_mtu(guest, family) == NARROW
    guest.finish()


@both_families
def test_a_stream_that_did_not_ask_for_df_gets_no_error(site, udp, family):
    narrow(site, family, "device")
    guest = site.guest()
    client, server = udp(guest.inside, family.guest), udp(site.remote, family.remote)
    client.connect(name_of(server))
    data = payload(family, 1450)
    for _ in range(1000):
        client.send(data)
        if select.select([server], [], [], 0.01)[0]:
            break
    assert server.recv(65536) == data
    client.settimeout(0.3)
    with pytest.raises(TimeoutError):
        client.recv(1)
    guest.finish()


@both_families
def test_ping(site, family):
    narrow(site, family, "device")
    guest = site.guest()

    def ping(mode, size):
        command = ["ping", "-n", "-c1", "-W5", "-M", mode, "-s", size, family.remote]
        return guest.inside.run(command, check=False).stdout

    assert "ttl=62" in ping("do", len(payload(family, NARROW)))
    refusal = ping("do", len(payload(family, NARROW + 1)))
    assert f"mtu={NARROW}" in refusal.replace(" ", "") and " 0 received" in refusal
    assert " 1 received" in ping("dont" if family is IPV4 else "want", NARROW)
    guest.finish()


@both_families
def test_traffic_class_and_hop_limit_come_in(site, udp, family):
    guest = site.guest()
    client, server = udp(guest.inside, family.guest), udp(site.outside, family.server)
    seen = exchange(client, server)
    if family is IPV4:
        level, sets, asks = socket.SOL_IP, [socket.IP_TTL, socket.IP_TOS], [12, 13]
    else:
        level, sets, asks = 41, [socket.IPV6_UNICAST_HOPS, socket.IPV6_TCLASS], [51, 66]
    for question in asks:
        client.setsockopt(level, question, 1)
    with paused(guest):
        for marks in [(9, 0xBA), (9, 0xBB), (1, 0xBB)]:
            for option, value in zip(sets, marks):
                server.setsockopt(level, option, value)
            server.sendto(b"same", seen)
    for marks in [[8, 0xBA], [8, 0xBB], [1, 0xBB]]:
        assert sorted(data[0] for _, _, data in client.recvmsg(9, 256)[1]) == marks
    guest.finish()
