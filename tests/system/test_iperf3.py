"""sheaf perf with stock iperf3 at the other end, over TAP."""

import json

import pytest
from harness import MIB, TIMEOUT, line
from kernel import HOST, HOST6, SHEAF, SHEAF6, TAP

pytestmark = pytest.mark.peers

MODES = [
    ("-t 1", 4),
    ("-t 1 -R", 6),
    ("-n 32M -P 4 -N -w 128K -M 1000", 6),
    ("-n 32M -P 4 -R", 4),
    ("-u -b 20M -n 1M -l 1K -P 3", 4),
    ("-u -t 1 -R -P 2", 6),
]


def keys_of(value, path=""):
    """Every path to a key, and the kind of value there."""
    if isinstance(value, dict):
        return {k for key in value for k in keys_of(value[key], f"{path}.{key}")}
    if isinstance(value, list):
        return {k for item in value for k in keys_of(item, f"{path}[]")}
    return {(path, "float" if type(value) is int else type(value).__name__)}


def check_agreement(ours, theirs, arguments):
    """Each end reports what the other measured."""
    for key in ("protocol", "num_streams", "blksize", "reverse", "bytes"):
        assert ours["start"]["test_start"][key] == theirs["start"]["test_start"][key]
    assert ours["start"]["cookie"] == theirs["start"]["cookie"]
    we_send = ours["intervals"][0]["sum"]["sender"]
    side = "sum_received" if we_send else "sum_sent"
    assert ours["end"][side]["bytes"] == theirs["end"][side]["bytes"] > 0
    if "-u" in arguments:
        received = ours["end"]["sum_received"]
        assert received["packets"] > 50 and received["lost_percent"] < 50


@pytest.mark.parametrize("arguments, family", MODES)
def test_against_a_stock_server(world, linux, arguments, family):
    server = linux.iperf3_server("-J")
    address = HOST if family == 4 else HOST6
    ours = world.sheaf(f"perf -J -c {address} {arguments}", TAP).report()
    check_agreement(ours, json.loads(server.wait().stdout), arguments)
    if "-n 32M" in arguments:
        side = "sum_received" if "-R" in arguments else "sum_sent"
        assert ours["end"][side]["bytes"] >= 32 * MIB


@pytest.mark.parametrize(
    "arguments, family",
    MODES + [("-u -k 99 --udp-counters-64bit -R", 4), ("-t 1 -O 1 -b 8M/2 -R", 4)],
)
def test_against_a_stock_client(world, linux, arguments, family):
    server = world.perf_server("-1 -J", TAP)
    command = ["iperf3", "-J", "-c", SHEAF if family == 4 else SHEAF6]
    theirs = json.loads(linux.host.run(command + arguments.split()).stdout)
    assert "error" not in theirs
    ours = server.report()
    check_agreement(ours, theirs, arguments)
    if "-n 32M" in arguments:
        assert ours["end"]["sum_received"]["bytes"] >= 32 * MIB


@pytest.mark.parametrize("arguments", ["", "-R", "-u", "-u -R"])
def test_json_has_every_key_of_iperf3(world, linux, arguments):
    arguments = f"-J -n 1M -b 50M -P 2 {arguments}"
    stock_server = linux.iperf3_server("-J")
    stock = linux.host.run(["iperf3", "-c", "127.0.0.1", *arguments.split()])
    stock_reports = [stock.stdout, stock_server.wait().stdout]
    server = world.perf_server("-1 -J", world.back())
    client = world.sheaf(f"perf -c 10.0.0.1 {arguments}", world.front())
    for ours, theirs in zip([client.report(), server.report()], stock_reports):
        assert keys_of(json.loads(theirs)) - keys_of(ours) == set()


@pytest.mark.parametrize("direction", ["", "-R"])
def test_tap_costs_no_copy_beyond_the_kernels(world, linux, direction):
    server = linux.iperf3_server()
    report = world.sheaf(f"perf -J -c {HOST} -n 512M {direction}", TAP).report()
    server.wait()
    assert report["end"]["sheaf"]["copies_per_byte"] < 0.01


@pytest.mark.parametrize("direction", ["", "-R"])
def test_stock_server_cannot_verify(world, linux, direction):
    server = linux.iperf3_server()
    client = world.sheaf(f"perf -c {HOST} --verify {direction}", TAP)
    assert client.finish(1, line("server cannot verify.*; run")) == ""
    assert "client has terminated" in server.wait(check=False).stderr


def test_unsupported_request_is_refused_and_the_next_served(world, linux):
    server = world.perf_server("", TAP)
    refused = linux.host.run(["iperf3", "-c", SHEAF, "--bidir"], check=False)
    assert refused.status == 1 and "not implemented" in refused.stderr
    server.wait_for("Server listening", 2)
    linux.host.run(["iperf3", "-c", SHEAF, "-n", "1M"])
    server.wait_for("Server listening", 3).stop(0, line("--bidir"))


def test_busy_server_denies_and_signals_reach_the_peer(world, linux):
    server = world.perf_server("-i 0.1", TAP)
    first = linux.host.spawn(["iperf3", "-c", SHEAF, "-t", TIMEOUT, "-b", "10M"])
    server.wait_for("copies/byte")
    second = linux.host.run(["iperf3", "-c", SHEAF], check=False)
    assert "server is busy" in second.stderr and first.running
    server.stop(1, line("interrupted"))
    assert "server has terminated" in first.wait(check=False).stderr


def test_busy_stock_server(world, linux):
    server = linux.iperf3_server("--forceflush")
    linux.host.spawn(["iperf3", "-c", "127.0.0.1", "-t", TIMEOUT, "-b", "1M"])
    server.wait_for_output("Interval")
    world.sheaf(f"perf -c {HOST}", TAP).finish(1, line("(busy|reset)"))
