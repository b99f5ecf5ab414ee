"""sheaf perf with both ends in one process, on the loopback link."""

import pytest
from harness import line


@pytest.mark.parametrize("address", ["127.0.0.1", "::1", "192.0.2.7"])
@pytest.mark.parametrize("arguments", ["", "-R -P 3"])
def test_one_copy(world, arguments, address):
    command = f"perf -J -c {address} -n 100M --verify {arguments}"
    end = world.sheaf(command, "loop,addr=192.0.2.7/24").report(0)["end"]
    assert end["sum_received"]["bytes"] == end["sheaf"]["verified_bytes"] == 100 << 20
    copies = end["sheaf"]["copies_per_byte"] + end["sheaf"]["remote_copies_per_byte"]
    assert 0.99 < copies < 1.02


@pytest.mark.parametrize("arguments", ["", "-R"])
def test_datagrams(world, arguments):
    command = f"perf -J -c 127.0.0.1 -u -b 50M -l 1000 -n 200000 {arguments}"
    end = world.sheaf(command, "loop").report(0)["end"]
    assert end["sum_received"]["bytes"] == 200_000


def test_a_signal_ends_both_ends(world):
    client = world.sheaf("perf -c 127.0.0.1 -t 0 -i 0.1 -R", "loop").wait_for("bits/s")
    client.stop(1, line("interrupted"))


@pytest.mark.parametrize("command", ["perf -s", "perf -c 192.0.2.1", "nc -l 7000"])
def test_nobody_else_is_on_a_loop(world, command):
    world.sheaf(command, "loop").finish(1, line("reaches only this process"))


def test_localhost_needs_a_loop_link(world):
    server = world.perf_server("", world.back())
    client = world.sheaf("perf -c 127.0.0.1", world.front())
    client.finish(1, line("needs --link loop"))
    server.stop(0, f"({line('is down')})?")


def test_a_loop_too_narrow_for_ipv6_is_explained(world):
    client = world.sheaf("perf -c ::1", "loop,mtu=576")
    client.finish(1, line("MTU of 1280 or more"))
