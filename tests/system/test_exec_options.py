"""Socket options under `sheaf exec`, beside the kernel's and as Linux sees them."""

import select
import socket
import textwrap
from pathlib import Path

import pytest
from harness import BACK, BACK6, PORT, TIMEOUT, line
from kernel import FAR, FAR6, HOST, HOST6, SHEAF, SHEAF6, TAP, family_of
from preloading import PYTHON, run_exec, run_python

CASES = [PYTHON, Path(__file__).with_name("option_cases.py"), BACK, BACK6]
PRELUDE = f"""
import sys
sys.path.insert(0, "{Path(__file__).parent}")
from option_cases import *
"""


def test_the_cases_pass_on_the_kernel(world):
    namespace = world.lab.namespace()
    namespace.ip(f"address add {BACK}/24 dev lo")
    namespace.ip(f"address add {BACK6}/64 dev lo nodad")
    assert "cases" in namespace.run(CASES, timeout=TIMEOUT).stdout


@pytest.mark.parametrize("mode", [[], ["shared"]], ids=["alone", "shared"])
def test_the_cases_pass_on_a_link(world, mode):
    assert "cases" in run_exec(world, CASES + mode, world.back()).finish()


def test_shared_socket_refuses_what_it_cannot_do(world):
    source = f"""
        early = new("{BACK}", SOCK_STREAM, (SOL_SOCKET, SO_ZEROCOPY, 1))
        kept = share_the_links("{BACK}")
        client, server = pair("{BACK}")
        with fails(errno.ENOPROTOOPT):
            client.setsockopt(SOL_SOCKET, SO_ZEROCOPY, 1)
        assert client.send(b"a", MSG_ZEROCOPY) == 1
        listener = bound("{BACK}", SOCK_STREAM)
        early.connect(listener.getsockname())
        with fails(errno.ENOBUFS):
            early.send(b"a", MSG_ZEROCOPY)
        """
    program = run_python(world, PRELUDE + textwrap.dedent(source), world.back())
    program.finish(0, line("SO_ZEROCOPY is not") + line("MSG_ZEROCOPY is not"))


def run_on_tap(world, source):
    return run_python(world, PRELUDE + textwrap.dedent(source), TAP)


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


@pytest.mark.parametrize("address", [HOST, HOST6])
def test_urgent_data_goes_both_ways_even_through_a_full_window(world, linux, address):
    listener = linux.listen(address)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8192)
    program = run_on_tap(
        world,
        f"""
        made = socket.create_connection(("{address}", {PORT}))
        made.sendall(bytes(100000))
        made.send(b"!", MSG_OOB)
        made.send(b"end")
        assert events(made, select.POLLPRI) and made.recv(1, MSG_OOB) == b"?"
        assert len(made.recv(99999, MSG_WAITALL)) == 50000 and number(made, SIOCATMARK)
        made.send(b".")
        assert made.recv(9) == b"rest"
        """,
    )
    with linux.accept(listener) as connection:
        received = 0
        while received < 100000:
            received += len(connection.recv(100000 - received))
        assert select.select([], [], [connection], TIMEOUT)[2]
        connection.settimeout(None)
        assert connection.recv(1, socket.MSG_OOB) == b"!"
        assert connection.recv(3, socket.MSG_WAITALL) == b"end"
        connection.sendall(bytes(50000))
        connection.send(b"?", socket.MSG_OOB)
        assert connection.recv(1) == b"."
        connection.send(b"rest")
    program.finish()


@pytest.mark.parametrize("far, router", [(FAR, HOST), (FAR6, HOST6)])
def test_icmp_errors_and_path_mtu_discovery(world, linux, far, router):
    linux.add_far_host(narrowest=1300)
    receiver = linux.open(family_of(router), socket.SOCK_DGRAM)
    receiver.bind((router, PORT))
    program = run_on_tap(
        world,
        f"""
        far, router = "{far}", "{router}"
        discover = by_family(far, IP_MTU_DISCOVER, 23)
        hops = by_family(far, socket.IP_TTL, socket.IPV6_UNICAST_HOPS)
        quiet = new(far, SOCK_DGRAM, (*hops, 1))
        quiet.connect((far, 9))
        quiet.send(b"a")
        made = new(far, SOCK_DGRAM, (*by_family(far, IP_RECVERR, IPV6_RECVERR), 1))
        made.connect((far, 9))

        def next_error():
            assert events(made, 0) == select.POLLERR
            found = controls(made, MSG_ERRQUEUE)[1]
            offender = socket.inet_pton(made.family, router) in [*found.values()][-1]
            return report(found)[0], report(found)[4], offender

        with fails(errno.EMSGSIZE):
            made.send(bytes(65530))
        assert next_error() == (errno.EMSGSIZE, 1500, False)
        made.setsockopt(*hops, 1)
        made.send(b"hello")
        assert next_error() == (errno.EHOSTUNREACH, 0, True)
        assert not events(quiet, 0, 0)
        made.setsockopt(*hops, 9)
        made.setsockopt(*discover, 2)  # DO
        made.send(bytes(1400))
        assert next_error() == (errno.EMSGSIZE, 1300, True)
        assert made.getsockopt(*by_family(far, 14, 24)) == 1300
        with fails(errno.EMSGSIZE):
            made.send(bytes(1400))
        assert next_error() == (errno.EMSGSIZE, 1300, False)
        made.setsockopt(*discover, 3)  # PROBE
        made.send(bytes(1400))
        assert next_error() == (errno.EMSGSIZE, 1300, True)
        made.setsockopt(*discover, 0)  # DONT
        made.send(bytes(1400))
        assert next_error() == (errno.ECONNREFUSED, 0, False)

        direct = new(far, SOCK_DGRAM, (SOL_SOCKET, socket.SO_DONTROUTE, 1))
        with fails(errno.ENETUNREACH):
            direct.sendto(b"a", (far, 9))
        direct.setsockopt(IPPROTO_UDP, UDP_SEGMENT, 1200)
        direct.sendto(bytes(3000), (router, {PORT}))
        """,
    )
    assert [len(receiver.recv(9999)) for _ in range(3)] == [1200, 1200, 600]
    program.finish()


def test_ipv6_mtu_is_kept_from_before_the_socket_has_an_address(world, linux):
    receiver = linux.open(socket.AF_INET6, socket.SOCK_DGRAM)
    receiver.bind((HOST6, PORT))
    program = run_on_tap(
        world,
        f"""
        made = bound("::", SOCK_DGRAM, (IPPROTO_IPV6, 24, 1280))
        made.sendto(bytes(1400), ("{HOST6}", {PORT}))
        """,
    )
    assert len(receiver.recv(9999)) == 1400
    program.finish()
    assert program.stats()["counters"]["fragments_sent"] == 2


def test_checksum_can_be_left_out(world, linux):
    raw = linux.open(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_UDP)
    source = f"""
        made = new("{HOST}", SOCK_DGRAM, (SOL_SOCKET, 11, 1))  # SO_NO_CHECK
        made.sendto(b"plain", ("{HOST}", {PORT}))
        """
    program = run_on_tap(world, source)
    assert raw.recv(99)[26:] == b"\0\0plain"
    program.finish()


@pytest.mark.parametrize("address", [SHEAF, SHEAF6])
def test_listener_takes_only_clients_that_are_near_and_have_spoken(
    world, linux, address
):
    program = run_on_tap(
        world,
        f"""
        near = *by_family("{address}", 21, 73), 255
        deferred = IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, 100
        listener = bound("{address}", SOCK_STREAM, near, deferred, port={PORT})
        print("listening")
        server = listener.accept()[0]
        server.send(server.recv(9, MSG_DONTWAIT))
        assert not events(listener, select.POLLIN, 0)
        """,
    )
    program.wait_for("listening")
    distant, silent, talking = (linux.open(family_of(address)) for _ in range(3))
    distant.setblocking(False)
    distant.connect_ex((address, PORT))
    for client in silent, talking:
        client.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, 255)
        if ":" in address:
            client.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_UNICAST_HOPS, 255)
        client.connect((address, PORT))
    talking.send(b"hello")
    assert talking.recv(9) == b"hello"
    program.finish()
    assert program.stats()["counters"]["drop.hop_limit"] > 0
