"""DHCP and router advertisements, for a Linux guest on a TAP that configures itself."""

import json
import socket
import struct

import pytest
from conftest import require
from gateways import GATEWAY, GUEST, GUEST6, RESOLVER, RESOLVER6
from harness import line
from lab import wait_until, why_unavailable
from lab.site import HOST6, REMOTE6, SERVER, SERVER6, USER_ID

pytestmark = pytest.mark.peers

MTU = 9000
DISCOVER, OFFER, REQUEST, DECLINE, ACK, NAK, RELEASE, INFORM = range(1, 9)
NOBODY, EVERYBODY = "0.0.0.0", "255.255.255.255"


def start(site, options=""):
    """The gateway, and a guest whose device `tap0` is up and has no address."""
    require(why_unavailable(tools=["udhcpc", "rdisc6", "tshark", "ping"]))
    site.host.ip(f"tuntap add tap0 mode tap user {USER_ID}")
    site.host.ip(f"link set tap0 mtu {MTU}")
    gateway = site.gateway(f"--link tap:tap0,mtu={MTU} {options}")
    guest = site.lab.namespace()
    with open(f"/proc/{guest.pid}/ns/net", "rb") as network:
        site.host.run("ip link set tap0 netns /dev/stdin".split(), stdin=network)
    guest.sysctl("net.ipv6.conf.tap0.router_solicitation_delay", 0)
    guest.sysctl("net.ipv6.neigh.tap0.retrans_time_ms", 100)
    guest.ip("link set tap0 up")
    return gateway, guest


def addresses(guest, scope="global"):
    devices = json.loads(guest.ip(f"-j -6 address show tap0 scope {scope} -tentative"))
    return [a["local"] for d in devices for a in d["addr_info"] if "local" in a]


def test_udhcpc_gets_renews_and_releases_a_lease(site):
    gateway, guest = start(site, "--pcap frames")
    script = site.lab.folder / "script"
    script.write_text(
        """#!/bin/sh
        [ $1 != bound ] || ip address add $ip/$mask dev tap0
        [ $1 != bound ] || ip route add default via $router
        echo "$1: $ip/$mask $router $dns $mtu $lease $serverid"
        """
    )
    script.chmod(0o755)
    client = guest.spawn(["udhcpc", "-fR", "-i", "tap0", "-O", "mtu", "-s", script])
    lease = f"{GUEST}/24 {GATEWAY} {RESOLVER} {MTU} 86400 {GATEWAY}\n"
    client.wait_for_output(f"bound: {lease}")
    guest.run(["ping", "-c1", SERVER])
    client.popen.send_signal(10)  # SIGUSR1
    client.wait_for_output(f"renew: {lease}")
    client.stop()
    gateway.stop()

    def shown(display_filter):
        fields = ["-Tfields", "-eip.src", "-eip.dst", "-edhcp.option.dhcp"]
        command = ["tshark", "-r", site.home / "frames", "-Y", display_filter, *fields]
        return [tuple(row.split()) for row in guest.run(command).stdout.splitlines()]

    replies = [(EVERYBODY, OFFER), (EVERYBODY, ACK), (GUEST, ACK)]
    expected = {(GATEWAY, to, str(kind)) for to, kind in replies}
    assert set(shown("dhcp.type == 2 && !_ws.expert && !icmp")) == expected


def message(kind, client=NOBODY, wanted=None, server=None, relay=NOBODY, tail=b"\xff"):
    fixed = b"\1\1\6\0" + b"id" + bytes([0, kind, 0, 0, 0, 0])
    fixed += socket.inet_aton(client) + bytes(8) + socket.inet_aton(relay) + b"\2mac.."
    options = bytes([53, 1, kind])
    for code, address in [(50, wanted), (54, server)]:
        options += bytes([code, 4]) + socket.inet_aton(address) if address else b""
    return fixed.ljust(236, b"\0") + b"\x63\x82\x53\x63" + options + tail


def parse(reply):
    """The type of the request, the address given, and the options."""
    options, at = {}, 240
    while reply[at] != 255:
        (options[reply[at]],) = struct.unpack_from(f"{reply[at + 1]}s", reply, at + 2)
        at += 2 + reply[at + 1]
    return reply[7], socket.inet_ntoa(reply[16:20]), options


@pytest.fixture
def dhcp(site):
    """The gateway, and a function that returns the reply to a message, or None."""
    gateway, guest = start(site)
    guest.ip(f"address add {GUEST}/24 dev tap0")
    with guest.socket(kind=socket.SOCK_DGRAM) as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"tap0")
        client.bind((NOBODY, 68))

        def ask(request):
            marker = message(DISCOVER).replace(b"id", b"ID")
            replies = []
            for each in (request, marker):
                client.sendto(each, (EVERYBODY, 67))
            while (reply := client.recv(1000))[4:6] != b"ID":
                replies.append(parse(reply))
            return replies[0] if replies else None

        client.sendto(b"", (GATEWAY, 67))  # so that no reply waits for ARP
        yield gateway, ask


def test_requests_get_the_replies_of_rfc_2131(dhcp):
    gateway, ask = dhcp

    def outcome(request):
        _, address, options = ask(request)
        assert options[54] == socket.inet_aton(GATEWAY)
        return options[53][0], address, 51 in options, 3 in options

    granted, refused = (ACK, GUEST, True, True), (NAK, NOBODY, False, False)
    assert outcome(message(DISCOVER, wanted="10.9.9.9")) == (OFFER, GUEST, True, True)
    assert outcome(message(REQUEST, wanted=GUEST, server=GATEWAY)) == granted
    assert outcome(message(REQUEST, wanted=GUEST)) == granted
    assert outcome(message(REQUEST, client=GUEST)) == granted
    assert outcome(message(REQUEST, wanted="192.168.1.7")) == refused
    assert outcome(message(REQUEST, client="10.0.2.15")) == refused
    assert outcome(message(INFORM, client=GUEST)) == (ACK, NOBODY, False, True)
    identifier = bytes(range(255))
    assert ask(message(DISCOVER, tail=b"\0\x3d\xff" + identifier))[2][61] == identifier
    overloaded = bytearray(message(REQUEST, tail=b"\x34\1\1\xff"))
    overloaded[108:115] = b"\x32\4" + socket.inet_aton(GUEST) + b"\xff"
    assert outcome(overloaded) == granted
    gateway.stop()


def test_other_messages_get_no_reply(dhcp):
    gateway, ask = dhcp
    for request in [
        message(REQUEST, wanted=GUEST, server="10.0.2.9"),
        message(RELEASE, client=GUEST, server=GATEWAY),
        message(DECLINE, wanted=GUEST, server=GATEWAY),
        message(DECLINE, wanted=GUEST, server=GATEWAY),
        message(DISCOVER, relay="10.0.3.1"),
        message(OFFER),
        message(DISCOVER, tail=b"\x0c\x09short"),
        message(DISCOVER, tail=b"\x32\x03abc\xff"),
        message(DISCOVER)[:239],
        message(DISCOVER, tail=bytes(5000)),
    ]:
        assert ask(request) is None
    gateway.stop(stderr=line(f"declined {GUEST}"))


def test_linux_configures_itself_from_advertisements(site):
    gateway, guest = start(site)
    wait_until(lambda: addresses(guest) and addresses(guest, "link"), "SLAAC")
    guest.run(["ping", "-c1", SERVER6])
    (route,) = json.loads(guest.ip("-j -6 route show default"))
    assert route["protocol"] == "ra"
    shown = " ".join(guest.run(["rdisc6", "-1", "tap0"]).stdout.split())
    for part in [
        "Router lifetime : 9000",
        f"MTU : {MTU} bytes (valid)",
        "Prefix : fd00::/64 On-link : Yes Autonomous address conf.: Yes",
        f"Recursive DNS server : {RESOLVER6}",
        f"from {route['gateway']}",
    ]:
        assert part in shown
    # Linux drops a router whose neighbour advertisement does not say that it is one.
    guest.ip("-6 neighbour flush dev tap0")
    guest.run(["ping", "-c1", SERVER6])
    assert "router" in guest.ip(f"neighbour show {route['gateway']}")
    gateway.stop()


def test_published_ports_follow_the_guests_address(site):
    gateway, guest = start(site, f"-p [{HOST6}]:7000:80/udp -p [{HOST6}]:7000:80")
    wait_until(lambda: addresses(guest), "SLAAC")
    client = site.remote.socket(socket.AF_INET6, socket.SOCK_DGRAM)
    server = guest.socket(socket.AF_INET6, socket.SOCK_DGRAM)
    server.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
    server.bind(("::", 80))
    server.settimeout(0.1)

    def reached():
        """At which of the guest's addresses, after the answer came back."""
        client.sendto(b"?", (HOST6, 7000))
        try:
            _, controls, _, sender = server.recvmsg(1, 256)
        except TimeoutError:
            return None
        assert sender[0] == REMOTE6
        server.sendto(b"!", sender)
        assert client.recvfrom(1) == (b"!", (HOST6, 7000, 0, 0))
        return socket.inet_ntop(socket.AF_INET6, controls[0][2][:16])

    with client, server, guest.socket(socket.AF_INET6) as listener:
        (own,) = addresses(guest)
        wait_until(lambda: reached() == own, "the guest's own address")
        listener.bind((own, 80))
        listener.listen()
        with site.remote.socket(socket.AF_INET6) as caller:
            caller.connect((HOST6, 7000))
            listener.accept()[0].close()
        guest.ip(f"address add {GUEST6}/64 dev tap0")
        wait_until(lambda: reached() == GUEST6, "the network's guest address")
        guest.ip("address add fd00::77/64 dev tap0")
        wait_until(lambda: "fd00::77" in addresses(guest), "another address")
        wait_until(lambda: reached() == GUEST6, "an answer from that address")
    gateway.stop()
