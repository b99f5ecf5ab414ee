"""Multicast and broadcast from a guest to the LAN of the host's default route."""

import socket
import struct

import datagrams
import drop_ins
import pytest
from datagrams import exchange, is_quiet, receive
from families import IPV4
from gateways import GATEWAY6, GUEST, flows
from harness import line

udp = datagrams.udp
SSDP, PORT = "239.255.255.250", 1900
ROUTER = "192.0.2.1"


def index_of(where, device):
    return int(where.ip(f"-oneline link show {device}").partition(":")[0])


def join(site, udp, group, port=PORT):
    """A member on the host's LAN, which is told hop limits."""
    device = index_of(site.outside, "host")
    if ":" in group:
        member = udp(site.outside, "::", port)
        request = socket.inet_pton(socket.AF_INET6, group) + struct.pack("I", device)
        member.setsockopt(41, socket.IPV6_JOIN_GROUP, request)
        member.setsockopt(41, socket.IPV6_RECVHOPLIMIT, 1)
        return member
    member = udp(site.outside, "0.0.0.0", port)
    member.setsockopt(0, 12, 1)  # IP_RECVTTL
    if not group.endswith(".255"):
        request = socket.inet_aton(group) + struct.pack("II", 0, device)
        member.setsockopt(0, socket.IP_ADD_MEMBERSHIP, request)
    return member


def sender(where, udp, group, hop_limit=4, port=0):
    if ":" in group:
        made = udp(where, "::", port)
        made.setsockopt(41, socket.IPV6_MULTICAST_HOPS, hop_limit)
        return made
    made = udp(where, "0.0.0.0", port)
    made.setsockopt(0, socket.IP_MULTICAST_TTL, hop_limit)
    made.setsockopt(0, socket.IP_TTL, hop_limit)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
    return made


def ask(client, member, group, data=b"search"):
    """Returns the hop limit that the member saw, and who the client saw answer."""
    client.sendto(data, (group, PORT))
    arrived, controls, _, origin = member.recvmsg(65536, 64)
    assert arrived == data
    member.sendto(b"found", origin)
    answer, answerer = receive(client)
    assert answer == b"found" and answerer[1] == PORT
    return controls[0][2][0], answerer[0]


@pytest.mark.parametrize(
    "group, sent, seen, answerer",
    [
        (SSDP, 4, 3, ROUTER),
        (SSDP, 1, 1, ROUTER),
        ("224.0.0.251", 255, 255, ROUTER),
        ("255.255.255.255", 4, 3, ROUTER),
        ("192.0.2.255", 4, 3, ROUTER),
        ("ff05::c", 4, 3, "2001:db8:1::1"),
        ("ff02::fb", 255, 255, GATEWAY6),
    ],
)
def test_a_member_hears_and_answers(site, udp, group, sent, seen, answerer):
    site.host.ip("link add other type veth peer name another")
    for device in ("other", "another"):
        site.host.ip(f"link set {device} up")
    site.host.ip("route add multicast ff00::/8 dev other table local metric 1")
    site.host.ip("address add fe80::2/64 dev eth0")
    site.outside.ip("address add fe80::1/64 dev host")
    guest = site.guest("--mtu 1500 --log log")
    member, client = join(site, udp, group), sender(guest.inside, udp, group, sent)
    for data in (b"search", bytes(3000)):
        assert ask(client, member, group, data) == (seen, answerer)
    guest.finish()
    (flow,) = flows(site)
    assert (flow["address"], flow["bytes_out"], flow["bytes_in"]) == (group, 3006, 10)


def test_a_group_that_the_host_routes_to_its_loopback_stays_private(site, udp):
    site.host.ip("route add 224.0.0.0/4 dev lo")
    private = udp(site.host, SSDP, PORT)
    request = socket.inet_aton(SSDP) + struct.pack("II", 0, index_of(site.host, "lo"))
    private.setsockopt(0, socket.IP_ADD_MEMBERSHIP, request)
    guest = site.guest()
    client = sender(guest.inside, udp, SSDP)
    ask(client, join(site, udp, SSDP), SSDP)
    for family in ("-4", "-6"):
        site.host.ip(f"{family} route del default")
    client.sendto(b"without a LAN", (SSDP, PORT))
    exchange(client, udp(site.outside, ROUTER))
    assert is_quiet(private)
    guest.finish()


def test_a_group_needs_a_rule_of_its_own(site, udp):
    guest = site.guest(f"--allow 0.0.0.0/0 --allow {SSDP}:{PORT}/udp")
    member, other = join(site, udp, SSDP), join(site, udp, "239.1.1.1", PORT + 1)
    client = sender(guest.inside, udp, SSDP)
    client.sendto(b"?", ("239.1.1.1", PORT + 1))
    ask(client, member, SSDP)
    assert is_quiet(other)
    guest.finish(stderr=line(f"--allow 239.1.1.1:{PORT + 1}/udp"))


def test_a_multicast_answer_allows_no_unicast_to_its_sender(site, udp):
    guest = site.guest(f"--allow {SSDP}")
    member, client = join(site, udp, SSDP), sender(guest.inside, udp, SSDP)
    ask(client, member, SSDP)
    client.sendto(b"unicast", (ROUTER, PORT))
    ask(client, member, SSDP)
    guest.finish(stderr=line(f"--allow {ROUTER}"))


@pytest.mark.parametrize("options", ["", f"-p 0.0.0.0:{PORT}:{PORT}/udp"])
def test_a_broadcast_does_not_come_back(site, udp, options):
    guest = site.guest(options)
    member = join(site, udp, "192.0.2.255")
    client = sender(guest.inside, udp, "192.0.2.255", port=PORT)
    for _ in range(2):
        ask(client, member, "192.0.2.255")
    guest.finish()


def test_dhcp_and_the_guests_own_broadcast_stay_inside(site, udp):
    container = drop_ins.Container(site)
    options = f"-f --config-net --no-dhcp {container.pid}"
    pasta = drop_ins.start(site, "pasta", options).wait_until_asleep()
    guest = site.guest()
    servers = [
        join(site, udp, "255.255.255.255", 67),
        join(site, udp, "ff02::1:2", 547),
    ]
    member = join(site, udp, "192.0.2.255")
    sender(container.inside, udp, "::").sendto(b"?", ("ff02::1:2", 547))
    client = sender(container.inside, udp, SSDP)
    client.sendto(b"?", ("255.255.255.255", 67))
    client.sendto(b"a mirror's LAN is the host's", ("192.0.2.255", PORT))
    assert member.recv(99).startswith(b"a mirror")
    client = sender(guest.inside, udp, SSDP)
    client.sendto(b"?", (GUEST[:-3] + "255", PORT))
    exchange(client, udp(site.outside, IPV4.server))
    assert all(map(is_quiet, [*servers, member]))
    guest.finish()
    pasta.stop()
