"""A program's hop limit and traffic class, as Linux sees them."""

import socket

import pytest
from harness import PORT
from kernel import HOST, HOST6, TAP, family_of
from preloading import run_python

PROGRAM = """
from socket import *
family, level, hops, tos = (
    (AF_INET6, IPPROTO_IPV6, IPV6_UNICAST_HOPS, IPV6_TCLASS)
    if ":" in "{address}"
    else (AF_INET, IPPROTO_IP, IP_TTL, IP_TOS)
)
plain = socket(family, SOCK_DGRAM)
plain.connect(("{address}", {port}))
assert plain.getsockopt(level, hops) == 64
for kind in SOCK_DGRAM, SOCK_STREAM:
    made = socket(family, kind)
    made.setsockopt(level, hops, 255)
    made.connect(("{address}", {port}))
    made.setsockopt(level, tos, 0xB8)
    made.send(b"marked")
assert made.recv(1) == b""
"""


@pytest.mark.parametrize("address", [HOST, HOST6])
@pytest.mark.peers
def test_options_reach_the_wire(world, linux, address):
    ip, hops = ("ip", "ttl") if address == HOST else ("ip6", "hoplimit")
    linux.filter(
        "input",
        f"th dport {PORT} {ip} {hops} != 255 counter",
        f"udp dport {PORT} {ip} dscp ef counter",
        f"tcp dport {PORT} {ip} dscp ef counter",
    )
    listener = linux.listen(address)
    datagrams = linux.open(family_of(address), socket.SOCK_DGRAM)
    datagrams.bind((address, PORT))
    program = run_python(world, PROGRAM.format(address=address, port=PORT), TAP)
    with linux.accept(listener) as connection:
        assert (datagrams.recv(10), connection.recv(10)) == (b"marked", b"marked")
    program.finish()
    others, marked_datagrams, marked_segments = linux.counts()
    assert (others, marked_datagrams, marked_segments > 0) == (0, 1, True)
