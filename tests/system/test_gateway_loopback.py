"""A client on the host's loopback reaches a service of either family."""

import socket

import datagrams
import pytest
from datagrams import is_quiet, paused
from drop_ins import TCP, UDP, Container, exchange, start
from families import both_families, IPV4, IPV6
from kernel import family_of

PORT = 7000
LOOPBACKS = ["::1", "127.0.0.1"]

udp = datagrams.udp


def serve(where, address, kind, port):
    server = where.socket(family_of(address), kind)
    server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if address == "::":
        server.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
    server.bind((address, port))
    if kind == TCP:
        server.listen()
    return server


def visit_by_both(site, inside, services=("0.0.0.0", "::", "0.0.0.0")):
    for kind in (TCP, UDP):
        for service in services:
            for address in LOOPBACKS:
                exchange(site.host, address, serve(inside, service, kind, 80), PORT)


def publish(*binds):
    return " ".join(f"-p {b}{PORT}:80/{p}" for b in binds for p in ("tcp", "udp"))


@pytest.mark.parametrize(
    "binds", [[""], ["0.0.0.0:", "[::]:"], ["127.0.0.1:", "[::1]:"]]
)
def test_run(site, binds):
    guest = site.guest(publish(*binds))
    visit_by_both(site, guest.inside)
    guest.finish()


def test_pasta(site):
    container = Container(site)
    ports = f"-t {PORT}:80 -u {PORT}:80"
    pasta = start(site, "pasta", f"-f --config-net {ports} {container.pid}")
    pasta.wait_until_asleep()
    visit_by_both(site, container.inside)
    pasta.stop()


@pytest.mark.parametrize("lacking, service", [("-6", "0.0.0.0"), ("-4", "::")])
def test_a_guest_with_one_family(site, lacking, service):
    gateway = site.gateway(f"{site.taps(1)} {publish('0.0.0.0:', '[::]:')}")
    guest = site.tap_guest(0)
    guest.ip(f"{lacking} address flush dev tap0")
    visit_by_both(site, guest, [service] * 2)
    for address in LOOPBACKS:
        with pytest.raises(ConnectionResetError), site.host.socket(
            family_of(address)
        ) as client:
            client.connect((address, PORT))
            client.recv(1)
    gateway.stop()


@pytest.mark.parametrize(
    "client_at, service_at", [("::1", "0.0.0.0"), ("127.0.0.1", "::")]
)
def test_unanswered_datagrams_arrive_once_each_at_every_port(
    site, udp, client_at, service_at
):
    """Linux would send only a few ICMP errors a second, and then none."""
    guest = site.guest(f"-p {PORT}-{PORT + 99}:100-199/udp")
    client = udp(site.host, client_at)
    burst = [bytes([number]) * number * 20 for number in range(100)]
    with serve(guest.inside, service_at, UDP, 100) as service:
        service.setsockopt(socket.SOL_SOCKET, 33, 8 << 20)  # SO_RCVBUFFORCE
        with paused(guest):
            for data in burst:
                client.sendto(data, (client_at, PORT))
        assert [service.recv(2000) for _ in burst] == burst
        for number in range(1, 100):
            server = serve(guest.inside, service_at, UDP, 100 + number)
            exchange(site.host, client_at, server, PORT + number)
        assert is_quiet(service)
    guest.finish()


def test_one_client_follows_a_service_that_starts_late_and_moves(site, udp):
    guest = site.guest(f"-p {PORT}-{PORT + 1}:80-81/udp")
    client, other = udp(site.host, "::1"), udp(guest.inside, "::", 81)
    client.sendto(b"early", ("::1", PORT))
    for _ in range(3):  # until both refusals have passed
        datagrams.exchange(client, other, target=("::1", PORT + 1))
    with serve(guest.inside, "0.0.0.0", UDP, 80) as service:
        datagrams.exchange(client, service, target=("::1", PORT))
    with serve(guest.inside, "::", UDP, 80) as service:
        client.sendto(b"quoted by no error", ("::1", PORT))
        for _ in range(3):
            datagrams.exchange(client, other, target=("::1", PORT + 1))
        datagrams.exchange(client, service, target=("::1", PORT))
    guest.finish()


@pytest.mark.parametrize("kind", [TCP, UDP])
@both_families
def test_a_host_service_of_one_family_refuses_the_other(site, family, kind):
    guest = site.guest(f"--host-port {PORT} --host-port {PORT}/udp")
    other = IPV6 if family is IPV4 else IPV4
    server = serve(site.host, family.loopback, kind, PORT)
    with pytest.raises(ConnectionRefusedError), guest.inside.socket(
        other.number, kind
    ) as client:
        client.connect((other.gateway, PORT))
        client.send(b"?")
        client.recv(1)
    exchange(guest.inside, family.gateway, server)
    guest.finish()
