"""A ring's peer that is late, absent, stopped, killed or restarted."""

import signal
import time
from subprocess import PIPE

import pytest
from harness import BACK, FRONT, MIB, PORT, line
from payload import background, output_digest

DOWN = line("link ring:.* is down: ")
UP = line("link ring:.* is up again")
ENDLESS = f"perf -c {BACK} -t 0 -i 0.1"


def test_client_may_start_first(world):
    client = world.sheaf(f"perf -c {BACK} -n 1M", world.front()).wait_for("waiting")
    world.perf_server("-1", world.back()).finish()
    client.finish()


def test_absent_peer_and_dead_peer_fail_in_bounded_time(world):
    absent = world.sheaf(f"nc {BACK} {PORT}", f"ring:{world.ring}2,addr={FRONT}/24")
    server = world.nc_listener(world.back(), stdin=PIPE)
    client = world.sheaf(f"nc {BACK} {PORT}", world.front(), stdin=PIPE)
    server.write(b"last words")
    client.wait_for("last words")
    server.kill()
    assert client.finish(1, DOWN + line("reset")) == "last words"
    absent.finish(1, line("found no peer in 10 s; start another.*listen"))


def test_wait_option_bounds_the_wait_for_a_peer(world):
    client = world.sheaf(f"nc -w 0.2 {BACK} {PORT}", world.front())
    client.finish(1, line("found no peer in 0.2 s"))


@pytest.mark.parametrize("direction", ["", "-R"])
@pytest.mark.parametrize("server_listens", [True, False])
def test_server_outlives_a_killed_client(world, direction, server_listens):
    ours, theirs, address = world.back(), world.front(), BACK
    if not server_listens:
        ours, theirs, address = theirs, ours, FRONT
    server = world.perf_server("", ours)
    call = f"perf -c {address} {direction} --verify"
    world.sheaf(f"{call} -t 0 -i 0.1", theirs).wait_for("copies/byte").kill()
    server.wait_for("failed")
    end = world.sheaf(f"{call} -n 128M -J", theirs).report()["end"]["sheaf"]
    assert end["verified_bytes"] == 128 * MIB
    assert end["copies_per_byte"] + end["remote_copies_per_byte"] < 1.05
    server.wait_for("Server listening", 3)
    server.stop(0, DOWN + line("failed: .*(reset|link went down)") + UP)


@pytest.mark.parametrize("direction", ["", "-R"])
def test_client_learns_of_a_restarted_server(world, direction):
    server = world.perf_server("", world.back())
    client = world.sheaf(f"{ENDLESS} {direction}", world.front())
    client.wait_for("copies/byte")
    server.kill()
    server = world.perf_server("", world.back())
    client.finish(1, DOWN + f"({UP})?" + line("reset"))
    server.stop(0, f"({DOWN})?")


def test_idle_nc_learns_of_a_restarted_peer(world):
    server = world.nc_listener(world.back(), stdin=PIPE)
    client = world.sheaf(f"nc {BACK} {PORT}", world.front(), stdin=PIPE)
    server.wait_for("connected").kill()
    server = world.nc_listener(world.back())
    client.finish(1, DOWN + f"({UP})?" + line("reset"))
    server.stop(1, f"({DOWN})?" + line("interrupted"))


@pytest.mark.parametrize("stopped", ["sender", "receiver"])
def test_peer_stopped_for_two_seconds(world, payloads, stopped):
    receiver = world.nc_listener(world.back(), stdout=PIPE)
    sender = world.sheaf(f"nc {BACK} {PORT}", world.front(), stdin=PIPE)
    received = output_digest(receiver)
    victim = sender if stopped == "sender" else receiver
    with payloads[0].path.open("rb") as source:
        sender.write(source.read(64 * MIB))
        victim.send(signal.SIGSTOP)
        rest = background(sender.write, source.read())
        time.sleep(2)
        victim.send(signal.SIGCONT)
    rest()
    sender.end_input()
    sender.finish()
    receiver.finish()
    assert received() == payloads[0].digest
