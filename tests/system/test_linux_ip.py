"""ICMP, UDP and IPv6 autoconfiguration against Linux."""

import socket
import struct
from subprocess import PIPE

import pytest
from harness import PORT, line
from kernel import HOST, HOST6, SHEAF, SHEAF6, TAP, family_of
from payload import random_bytes, receive_all

MAC = "mac=02:00:00:00:00:2a"


@pytest.mark.parametrize("address", [SHEAF, SHEAF6])
def test_ping(world, linux, address):
    sheaf = world.perf_server("", TAP)
    for size in (0, 57, 1452, 1473, 9000, 65507):
        command = ["ping", "-c", 1, "-W", 20, "-p", "a1b2c3", "-s", size, address]
        answer = linux.host.run(command).stdout
        assert f"{size + 8} bytes from {address}" in answer
        assert "wrong data" not in answer and "BAD" not in answer
    sheaf.stop()


@pytest.mark.parametrize("address", [HOST, HOST6])
@pytest.mark.parametrize("size", [1472, 1473, 3000, 65507])
@pytest.mark.peers
def test_datagrams_arrive_whole_in_frames_that_fit(world, linux, address, size):
    linux.filter("prerouting", "meta length > 1500 counter", "iif tap0 counter")
    peer = linux.open(family_of(address), socket.SOCK_DGRAM)
    peer.bind((address, PORT))
    up, down = random_bytes(size, 1), random_bytes(size, 2)
    source = world.lab.folder / "datagram"
    source.write_bytes(up)
    with source.open("rb") as file:
        sheaf = world.sheaf(f"nc -u {address} {PORT}", TAP, stdin=file, stdout=PIPE)
    arrived, sender = peer.recvfrom(70000)
    assert arrived == up
    peer.sendto(down, sender)
    assert sheaf.process.popen.stdout.read(size) == down
    sheaf.stop()
    too_long, frames = linux.counts()
    assert too_long == 0 and frames > size // 1480


def test_listener_keeps_to_its_first_peer(world, linux):
    sheaf = world.nc_listener(TAP, "-u")
    first, second = (linux.connect(SHEAF, kind=socket.SOCK_DGRAM) for _ in range(2))
    for sender, text in [(first, b"1"), (second, b"x"), (first, b""), (first, b"end")]:
        sender.send(text)
    assert sheaf.wait_for("end").stop() == "1end"


@pytest.mark.parametrize("ours, theirs", [(SHEAF, HOST), (SHEAF6, HOST6)])
def test_port_unreachable_is_sent_and_obeyed(world, linux, ours, theirs):
    sheaf = world.sheaf(f"nc -v -u {theirs} {PORT}", TAP, stdin=PIPE)
    sheaf.wait_for("connected")
    peer = linux.connect(ours, 9, socket.SOCK_DGRAM)
    peer.send(b"anybody?")
    with pytest.raises(ConnectionRefusedError):
        peer.recv(1)
    sheaf.write(b"anybody?")
    sheaf.finish(1, line("refused; start a server"))


def test_link_local_peer(world, linux):
    linux.host.configure("tap0", "fe80::1/64")
    listener = linux.listen("::")
    sheaf = world.sheaf(f"nc fe80::1 {PORT}", f"tap:tap0,{MAC}")
    with linux.accept(listener) as connection:
        assert connection.getpeername()[0].startswith("fe80::")
        connection.sendall(b"near")
    assert sheaf.finish() == "near"


def test_address_and_route_come_from_a_router_advertisement(world, linux):
    linux.forward()
    linux.host.configure("tap0", "2001:db8:5::1/64")
    linux.host.configure("lo", "2001:db8:9::9/128", mtu=65536)
    listener = linux.listen("2001:db8:9::9")
    router = linux.open(socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6)
    router.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, 255)
    sheaf = world.sheaf(f"nc 2001:db8:9::9 {PORT}", f"tap:tap0,{MAC}", stdin=PIPE)
    solicitation = 133
    while (heard := router.recvfrom(1500))[0][0] != solicitation:
        pass
    advertisement = struct.pack(">BBHBBHII", 134, 0, 0, 64, 0, 1800, 0, 0)
    advertisement += struct.pack(">BBBBIII", 3, 4, 64, 0xC0, 3600, 3600, 0)
    advertisement += socket.inet_pton(socket.AF_INET6, "2001:db8:5::")
    router.sendto(advertisement, ("ff02::1", 0, 0, heard[1][3]))
    with linux.accept(listener) as connection:
        assert connection.getpeername()[0].startswith("2001:db8:5:")
        sheaf.write(b"configured")
        sheaf.end_input()
        assert receive_all(connection) == b"configured"
    sheaf.finish()
