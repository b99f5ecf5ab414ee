"""What spares copies and calls on TAP: placement, and joined writes."""

import platform
import re
import socket
import time

import pytest
from harness import MIB, PORT
from kernel import FAR, HOST, HOST6, SHEAF, TAP
from payload import random_bytes, receive_all
from preloading import run_python

TOTAL = 64 * MIB
LINUX = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
JOINS = LINUX >= (6, 8)


def download(world, host, address, link=TAP):
    """Sheaf's own figures for a stream from `host`."""
    server = host.spawn(["iperf3", "-s", "-1"])
    host.wait_for_listener(5201, server)
    report = world.sheaf(f"perf -J -R -n {TOTAL} -c {address}", link).report()
    server.wait()
    return report["end"]["sheaf"]


@pytest.mark.parametrize("address", [HOST, HOST6])
@pytest.mark.parametrize("options", ["", ",tso=off", ",csum=off"])
@pytest.mark.peers
def test_a_posted_read_costs_no_copy(world, linux, address, options):
    linux.host.ip("link set tap0 txqueuelen 16384")
    figures = download(world, linux.host, address, TAP + options)
    assert figures["copies_per_byte"] < 0.02
    assert figures["counters"]["bytes_landed"] > 0.98 * TOTAL


@pytest.mark.peers
def test_direct_placement_resumes_after_each_loss(world, linux):
    far = linux.add_far_host()
    linux.filter("forward", "oif tap0 meta l4proto tcp numgen inc mod 300 150 drop")
    counters = download(world, far, FAR)["counters"]
    assert counters["aim_misses"] >= 2
    assert counters["bytes_landed"] > 10 * counters["copy.rescue"]


def upload(world, linux, address, where):
    listener = linux.listen(address, where=where)
    data, path = random_bytes(16 * MIB, 1), world.lab.folder / "data"
    path.write_bytes(data)
    with path.open("rb") as source:
        sheaf = world.sheaf(f"nc {address} {PORT}", TAP, stdin=source)
    connection = linux.accept(listener)
    assert (receive_all(connection) == data) is True
    connection.close()
    sheaf.finish()


@pytest.mark.parametrize("address", [HOST, HOST6, FAR])
@pytest.mark.peers
def test_writes_are_joined_only_for_the_kernel_itself(world, linux, address):
    far = linux.add_far_host()
    linux.filter("prerouting", "iif tap0 meta length > 65575 counter")
    upload(world, linux, address, far if address == FAR else None)
    joins = {HOST: JOINS, HOST6: LINUX >= (7, 1), FAR: False}
    assert (linux.counts()[0] > 0) == joins[address]


@pytest.mark.peers
def test_linux_cuts_joined_writes_that_it_has_to_forward(world, linux):
    """The far host answers with a TTL that makes it look like the kernel itself."""
    far = linux.add_far_host()
    far.sysctl("net.ipv4.ip_default_ttl", 65)
    linux.host.ip("link set eth0 gso_max_segs 1")  # so Linux cuts in software
    linux.filter("postrouting", "oif eth0 meta length > 65575 counter")
    upload(world, linux, FAR, far)
    assert (linux.counts()[0] > 0) == JOINS


def test_recv_leaves_the_rest_of_its_buffer_alone(world, linux):
    """Datagrams for nobody and another connection's data land there first."""
    source = f"""
        import socket
        first, second = (socket.create_connection(("{HOST}", {PORT})) for _ in "12")
        pattern = bytes(range(1, 251)) * 400
        for _ in range(20):
            buffer = bytearray(pattern)
            first.send(b"?")
            assert first.recv_into(buffer) == 5
            assert buffer == b"hello" + pattern[5:]
    """
    listener = linux.listen(HOST)
    program = run_python(world, source, TAP)
    first, second = linux.accept(listener), linux.accept(listener)
    stray = linux.open(socket.AF_INET, socket.SOCK_DGRAM)
    for number in range(20):
        assert first.recv(1) == b"?"
        time.sleep(0.01)
        if number % 2:
            stray.sendto(b"x" * 300, (SHEAF, 9))
        else:
            second.send(b"y" * 4)
        first.send(b"hello")
    program.finish()
    assert program.stats()["counters"]["aim_misses"] > 0
