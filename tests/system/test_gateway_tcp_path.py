"""What a guest's TCP shows the real path, and learns from it."""

import errno
import socket
import struct
import time

import pytest
from gateways import GATEWAY, GATEWAY6
from harness import PORT, line
from lab import wait_until
from lab.site import HOST, HOST6, REMOTE, REMOTE6, SERVER
from relaying import PUBLISHED, SERVERS, Ends

IPV4, IPV6 = socket.AF_INET, socket.AF_INET6
ALL_PROTOCOLS = 3
IP_RECVERR, IPV6_RECVERR = 11, 25
both_families = pytest.mark.parametrize("family", SERVERS, ids=["ipv4", "ipv6"])


@pytest.fixture
def ends(site):
    with Ends(site, site.guest(PUBLISHED)) as ends:
        yield ends
        if not ends.guest.checked:
            ends.guest.finish()


class Wire:
    """The TCP packets that the host sends from now on."""

    def __init__(self, ends):
        self._socket = ends.enter_context(
            ends.site.outside.socket(socket.AF_PACKET, socket.SOCK_DGRAM)
        )
        self._socket.bind(("host", ALL_PROTOCOLS))
        self._socket.setblocking(False)

    def packets(self):
        """Since the last call: each one's IP header and its two ports."""
        found = []
        while True:
            try:
                packet, (_, _, kind, *_) = self._socket.recvfrom(100)
            except BlockingIOError:
                return found
            size, protocol = (20, packet[9]) if packet[0] >> 4 == 4 else (40, packet[6])
            if kind == socket.PACKET_HOST and protocol == socket.IPPROTO_TCP:
                found.append((packet[:size], struct.unpack_from("!HH", packet, size)))

    def count(self, far_ends):
        ports = [ports for _, ports in self.packets()]
        return [
            ports.count((end.getpeername()[1], end.getsockname()[1]))
            for end in far_ends
        ]


def keep_alive(connection, count=2):
    connection.setsockopt(socket.SOL_TCP, socket.TCP_KEEPIDLE, 1)
    connection.setsockopt(socket.SOL_TCP, socket.TCP_KEEPINTVL, 1)
    connection.setsockopt(socket.SOL_TCP, socket.TCP_KEEPCNT, count)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)


def error_of(connection):
    return connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)


# ---- Keep-alives ----


def test_keepalives_probe_the_real_path(site, ends):
    """Each pair is the guest's end and the far one."""
    watched = [
        ends.connect(),
        ends.connect(family=IPV6),
        ends.connect(inbound=True)[::-1],
        ends.connect(),
    ]
    watched[-1][0].shutdown(socket.SHUT_WR)
    plain = ends.connect()
    time.sleep(0.2)  # for the last acknowledgements
    wire, seen = Wire(ends), [0] * 5
    far_ends = [far for _, far in [*watched, plain]]

    def have_all_probed(times):
        seen[:] = map(sum, zip(seen, wire.count(far_ends)))
        return min(seen[:-1]) >= times

    for inner, _ in watched:
        keep_alive(inner)
    wait_until(lambda: have_all_probed(3), "more probes than may go unanswered")
    assert not any(error_of(inner) for inner, _ in watched)
    assert seen[-1] == 0

    site.outside.ip(f"route add blackhole {HOST}")
    site.outside.ip(f"route add blackhole {HOST6}")
    for inner, _ in watched:
        with pytest.raises(OSError) as failure:
            inner.recv(1)
        assert failure.value.errno == errno.ETIMEDOUT
    site.outside.ip(f"route del blackhole {HOST}")
    plain[0].send(b"!")
    assert plain[1].recv(1) == b"!"


def test_a_server_that_does_not_read_still_counts_as_alive(ends):
    """The host probes a closed window ever more rarely, and sends no keep-alive."""
    ends.listener(ends.site.outside).setsockopt(
        socket.SOL_SOCKET, socket.SO_RCVBUF, 2048
    )
    client, server = ends.connect()
    client.sendall(bytes(20000))
    keep_alive(client, count=1)
    time.sleep(5.5)
    assert error_of(client) == 0
    assert server.recv(1) == b"\0"


def test_a_connection_outlasts_a_change_of_route_but_not_of_address(site, ends):
    client, server = ends.connect()
    site.host.ip("route del default")
    client.send(b"!")
    site.host.ip("route add default via 192.0.2.1")
    assert server.recv(1) == b"!"
    server.send(b"!")
    assert client.recv(1) == b"!"
    time.sleep(0.1)  # for the last acknowledgement
    site.host.ip(f"address del {HOST}/24 dev eth0")
    site.host.ip("address add 192.0.2.3/24 dev eth0")
    site.host.ip("route add default via 192.0.2.1")
    assert ends.connect()[1].getpeername()[0] == "192.0.2.3"
    keep_alive(client, count=1)
    with pytest.raises(OSError) as failure:
        client.recv(1)
    assert failure.value.errno in (errno.ETIMEDOUT, errno.ECONNRESET)


# ---- The IP header ----


def limit_hops(connection, limit):
    if connection.family == IPV4:
        connection.setsockopt(socket.SOL_IP, socket.IP_TTL, limit)
        connection.setsockopt(socket.SOL_IP, IP_RECVERR, 1)
    else:
        connection.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_UNICAST_HOPS, limit)
        connection.setsockopt(socket.IPPROTO_IPV6, IPV6_RECVERR, 1)


def time_exceeded_by(connection):
    ((_, _, error),) = connection.recvmsg(0, 256, socket.MSG_ERRQUEUE)[1]
    is_ipv4 = connection.family == IPV4
    assert error[5] == (11 if is_ipv4 else 3)
    return socket.inet_ntop(
        connection.family, error[20:24] if is_ipv4 else error[24:40]
    )


@both_families
def test_a_trace_names_each_hop(site, ends, family):
    gateway, router, target = {
        IPV4: (GATEWAY, "192.0.2.1", REMOTE),
        IPV6: (GATEWAY6, "2001:db8:1::1", REMOTE6),
    }[family]
    listener = ends.listener(site.remote, family)
    for limit, hop in enumerate([gateway, router], 1):
        client = ends.open(ends.guest.inside, family)
        limit_hops(client, limit)
        assert client.connect_ex((target, PORT)) == errno.EHOSTUNREACH
        assert time_exceeded_by(client) == hop
    client = ends.open(ends.guest.inside, family)
    limit_hops(client, 3)
    client.connect((target, PORT))
    client.send(b"!")
    assert ends.accept(listener).recv(1) == b"!"


@both_families
def test_hop_limit_and_traffic_class_are_passed_on(site, ends, family):
    ends.listener(site.outside, family)
    client, wire = ends.open(ends.guest.inside, family), Wire(ends)
    limit_hops(client, 100)
    if family == IPV4:
        client.setsockopt(socket.SOL_IP, socket.IP_TOS, 0xB8)
    else:
        client.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_TCLASS, 0xB8)
    client.connect((SERVERS[family], PORT))
    marks = {
        (ip[8], ip[1]) if family == IPV4 else (ip[7], (ip[0] << 4 | ip[1] >> 4) & 0xFF)
        for ip, _ in wire.packets()
    }
    assert marks == {(99, 0xB8)}


# ---- Source ports ----


def connect_from(ends, where, port, family=IPV4):
    """The client's end, the server's, and the port that the server sees."""
    listener = ends.listener(ends.site.outside, family)
    client = ends.open(where, family)
    client.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    client.bind(("", port))
    client.connect((SERVERS[family], PORT))
    server = ends.accept(listener)
    return client, server, server.getpeername()[1]


@both_families
def test_the_server_sees_the_guests_port_where_it_is_free(site, ends, family):
    inside = ends.guest.inside
    client, server = ends.connect(family=family)
    assert server.getpeername()[1] == client.getsockname()[1]
    for port in (20000, 62000):
        assert connect_from(ends, inside, port, family)[2] == port
    for port in (21000, 41000):
        connect_from(ends, site.host, port, family)
        assert connect_from(ends, inside, port, family)[2] != port
    assert connect_from(ends, inside, 700, family)[2] >= 1024


def test_a_guests_port_is_not_lost_to_the_hosts_servers(site, ends):
    assert connect_from(ends, ends.guest.inside, 20000)[2] == 20000
    server = ends.open(site.host)
    server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    server.bind(("", 20000))
    server.listen()


@pytest.mark.parametrize("port", [20000, 40000])
def test_a_port_in_time_wait_fails_no_connection(site, ends, port):
    site.outside.sysctl("net.ipv4.tcp_timestamps", 0)
    for _ in range(3):
        client, server, _ = connect_from(ends, ends.guest.inside, port)
        client.shutdown(socket.SHUT_WR)
        assert server.recv(1) == b""
        server.close()
        assert client.recv(1) == b""
        client.close()


def test_a_host_that_is_out_of_ports_says_so_once(site):
    site.host.sysctl("net.ipv4.ip_local_port_range", "20000 20003")
    with Ends(site, site.guest()) as ends:
        for port in range(20000, 20004):
            connect_from(ends, site.host, port)
        for _ in range(2):
            client = ends.open(ends.guest.inside)
            client.bind(("", 700))
            assert client.connect_ex((SERVER, PORT)) == errno.ECONNREFUSED
            client.close()
        ends.guest.finish(stderr=line("no port left"))
