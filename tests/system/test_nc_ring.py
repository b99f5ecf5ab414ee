"""sheaf nc between two processes on a ring link."""

import fcntl
import os
import pty
import resource
import signal
import socket
import time
from pathlib import Path
from subprocess import PIPE

import pytest
from harness import BACK, BACK6, MIB, PEER_LEFT, PORT, line
from payload import output_digest, random_bytes, receive_all, send_and_end

FEATURES = ["sg=off", "tso=off", "csum=off", "rx-copy"]
CALL = f"nc {BACK} {PORT}"


def start_exchange(world, payloads, back="", front="", address=BACK):
    with payloads[0].path.open("rb") as down, payloads[1].path.open("rb") as up:
        server = world.nc_listener(world.back(back), stdin=down, stdout=PIPE)
        call = f"nc {address} {PORT}"
        return server, world.sheaf(call, world.front(front), stdin=up, stdout=PIPE)


@pytest.mark.parametrize(
    "back, front",
    [(feature, "") for feature in FEATURES]
    + [("", feature) for feature in FEATURES]
    + [(f"mtu={mtu}",) * 2 for mtu in (1500, 20000, 48000, 65521)],
)
def test_256_mib_each_way(world, payloads, back, front):
    address = BACK6 if front in ("csum=off", "mtu=48000") else BACK
    server, client = start_exchange(world, payloads, back, front, address)
    down, up = output_digest(client), output_digest(server)
    client.finish()
    server.finish()
    assert (down(), up()) == (payloads[0].digest, payloads[1].digest)


def test_stalled_output_leaves_the_other_direction_running(world, payloads):
    server, client = start_exchange(world, payloads)
    assert output_digest(server)() == payloads[1].digest
    assert output_digest(client)() == payloads[0].digest
    client.finish()
    server.finish()


def test_link_down_is_not_reported_once_all_is_delivered(world):
    """The client has only its output left to write, while backends come and go."""
    data = random_bytes(100_000)
    server = world.nc_listener(world.back(), stdin=PIPE)
    client = world.sheaf(CALL, world.front(), stdout=PIPE)
    server.write(data)
    server.end_input()
    server.finish()
    successor = world.nc_listener(world.back())
    maps = Path(f"/proc/{successor.process.pid}/maps")
    successor.process.wait_for(
        lambda: maps.read_text().count("sheaf-data") == 2, "the client's memory"
    )
    successor.kill()
    time.sleep(0.2)
    assert client.process.popen.stdout.read() == data
    client.finish()


def test_files_and_an_empty_side(world):
    source, target = world.lab.folder / "source", world.lab.folder / "target"
    source.write_bytes(random_bytes(3 * MIB + 1))
    with source.open("rb") as reader, target.open("wb") as writer:
        server = world.nc_listener(world.back(), BACK, stdout=writer)
        assert world.sheaf(CALL, world.front(), stdin=reader).finish() == ""
    server.finish()
    assert target.read_bytes() == source.read_bytes()


def test_both_sides_empty(world):
    server = world.nc_listener(world.back())
    assert world.sheaf(CALL, world.front()).finish() + server.finish() == ""


def test_reply_follows_a_half_close_on_a_socket(world):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.settimeout(60)
        fd = theirs.fileno()
        server = world.nc_listener(world.back(), stdin=fd, stdout=fd)
        client = world.sheaf(CALL, world.front(), stdin=PIPE)
        client.write(b"request")
        client.end_input()
        assert receive_all(ours) == b"request"
        send_and_end(ours, b"r" * MIB)
        assert client.finish() == "r" * MIB
        server.finish()


def test_terminal_is_never_left_non_blocking(world):
    keyboard, terminal = pty.openpty()
    server = world.nc_listener(world.back(), stdin=PIPE)
    client = world.sheaf(CALL, world.front(), stdin=terminal, stdout=terminal)
    os.write(keyboard, b"typed\n")
    server.wait_for("typed\n")
    assert not fcntl.fcntl(terminal, fcntl.F_GETFL) & os.O_NONBLOCK
    os.write(keyboard, b"\x04")
    server.write(b"shown")
    server.end_input()
    client.finish()
    server.finish()
    with open(keyboard, "rb") as screen:
        assert screen.read(12) == b"typed\r\nshown"
        os.close(terminal)


def test_inherited_non_blocking_input(world):
    reader, writer = os.pipe2(os.O_NONBLOCK)
    server = world.nc_listener(world.back())
    client = world.sheaf(f"{CALL} -v", world.front(), stdin=reader)
    client.wait_for("connected").wait_until_asleep()
    os.write(writer, b"late")
    os.close(writer)
    os.close(reader)
    client.finish()
    assert server.finish() == "late"


def test_write_error_fails_both_ends(world):
    with open("/dev/full", "wb") as full:
        server = world.nc_listener(world.back(), stdin=PIPE, stdout=full)
    client = world.sheaf(CALL, world.front(), stdin=PIPE)
    client.write(b"lost")
    server.finish(1, line("cannot write to standard output: No space"))
    client.finish(1, PEER_LEFT + line("reset"))


def test_reader_that_leaves_after_both_sides_ended_is_a_failure(world):
    server = world.nc_listener(world.back(), stdin=PIPE)
    client = world.sheaf(CALL, world.front(), stdout=PIPE)
    server.write(random_bytes(100_000))
    server.end_input()
    server.finish()
    client.process.popen.stdout.close()
    client.finish(1, line("cannot write to standard output: Broken pipe"))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_resets_the_peer_even_with_stalled_output(world, how):
    with open("/dev/zero", "rb") as zeros:
        server = world.nc_listener(world.back(), stdin=zeros)
    client = world.sheaf(CALL, world.front(), stdin=PIPE, stdout=PIPE)
    assert client.process.popen.stdout.read(1) == b"\0"
    client.stop(1, line("interrupted"), how)
    server.finish(1, PEER_LEFT + line("reset"))


def test_hang_up_stays_ignored_under_nohup(world):
    server = world.nc_listener(world.back(), under=["nohup"])
    server.send(signal.SIGHUP)
    world.sheaf(CALL, world.front()).finish()
    server.finish()


def test_file_size_limit_fails_both_ends(world):
    with (world.lab.folder / "target").open("wb") as target:
        server = world.nc_listener(world.back(), stdin=PIPE, stdout=target)
    client = world.sheaf(f"{CALL} -v", world.front(), stdin=PIPE).wait_for("connected")
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (4096, 4096))
    client.write(bytes(5000))
    server.finish(1, line("cannot write to standard output: File too large"))
    client.finish(1, PEER_LEFT + line("reset"))


def test_idle_limit_fails_a_silent_stream(world):
    server = world.nc_listener(world.back(), "-w 0.3", stdin=PIPE)
    client = world.sheaf(CALL, world.front(), stdin=PIPE)
    server.finish(1, line("no data moved for 0.3 s"))
    client.finish(1, PEER_LEFT + line("reset"))


def test_idle_connection_sleeps(world):
    server = world.nc_listener(world.back(), stdin=PIPE)
    client = world.sheaf(CALL, world.front(), stdin=PIPE)
    client.write(b"hello")
    server.wait_for("hello").wait_until_asleep()
    before = server.status_of("voluntary_ctxt_switches")
    time.sleep(1)
    assert server.status_of("voluntary_ctxt_switches") - before < 20
    server.wait_until_asleep()
    client.end_input()
    server.end_input()
    client.finish()
    server.finish()


def test_datagrams_end_when_idle(world):
    server = world.nc_listener(world.back(), "-u", stdin=PIPE)
    server.write(b"pong")
    client = world.sheaf(f"nc -u -w 2 {BACK6} {PORT}", world.front(), stdin=PIPE)
    client.write(b"ping")
    assert client.finish() == "pong"
    assert server.stop(0, PEER_LEFT) == "ping"
