"""Real processes that are stopped, killed and replaced. Where a pause must outlast a
time-out, hurry.c speeds the survivor's clock up twenty times."""

import mmap
import os
import signal
import time
from pathlib import Path
from subprocess import PIPE

import pytest
from gateways import GATEWAY, lease_of
from harness import BACK, BACK6, FRONT, FRONT6, MIB, PEER_LEFT, PORT, line
from kernel import family_of
from lab import wait_until
from lab.site import SERVER, SERVER6
from payload import (
    background,
    digest_of,
    output_digest,
    random_bytes,
    receive_exactly,
    send_and_end,
)
from test_gateway_links import links_up
from test_switch import STATUS_LINES, add_host

LEAVING = f"({PEER_LEFT})*"
RESET = line("reset")


def hurried(library):
    return ["env", f"LD_PRELOAD={library}", "ASAN_OPTIONS=verify_asan_link_order=0"]


@pytest.fixture
def hurry(built_command):
    return built_command.parent / "tests" / "libhurry.so"


def pause(process, seconds):
    process.send(signal.SIGSTOP)
    time.sleep(seconds)
    process.send(signal.SIGCONT)


def digest(data):
    blocks = iter([data, b""])
    return digest_of(lambda _: next(blocks))


@pytest.mark.parametrize("options", ["", "standard"])
def test_a_stream_outlasts_a_long_stop_of_its_receiver(world, hurry, options):
    data = random_bytes(16 * MIB)
    sender = world.nc_listener(world.back(options), stdin=PIPE, under=hurried(hurry))
    receiver = world.sheaf(f"nc {BACK} {PORT}", world.front(), stdout=PIPE)
    received = output_digest(receiver)
    sender.write(data[:MIB])
    receiver.send(signal.SIGSTOP)
    rest = background(sender.write, data[MIB:])
    pause(receiver, 1)
    rest()
    sender.end_input()
    sender.finish(0, PEER_LEFT)
    receiver.finish(0, PEER_LEFT)
    assert received() == digest(data)


def test_a_client_waits_for_a_backend_that_is_stopped(world, hurry):
    server = world.nc_listener(world.back())
    server.send(signal.SIGSTOP)
    client = world.sheaf(
        f"nc {BACK} {PORT}", world.front(), stdin=PIPE, under=hurried(hurry)
    )
    client.write(b"at last")
    client.end_input()
    pause(server, 1)
    assert server.finish(0, PEER_LEFT) == "at last"
    client.finish(0, PEER_LEFT)


@pytest.mark.parametrize("direction", ["", "-R"])
def test_perf_outlasts_a_stop_longer_than_its_default_time_out(world, hurry, direction):
    server = world.sheaf("perf -s -1", world.back(), under=hurried(hurry))
    server.wait_for("Server listening")
    client = world.sheaf(f"perf -c {BACK} -n 1G -i 0.1 {direction}", world.front())
    client.wait_for("Interval")
    pause(client, 1.5)
    client.finish(0, PEER_LEFT)
    server.finish(0, PEER_LEFT)


def test_a_time_out_that_the_user_gave_holds(world):
    server = world.nc_listener(world.back())
    server.send(signal.SIGSTOP)
    client = world.sheaf(f"nc -w 1 {BACK} {PORT}", world.front())
    client.finish(1, line("found no peer in 1 s"))
    server.kill()


def test_a_host_behind_a_switch_is_waited_for_until_it_is_killed(world):
    def port(address):
        return f"ring:{world.ring},addr={address}/24"

    switch = world.sheaf("switch", f"ring:{world.ring},listen").wait_for("ing: ")
    server = world.nc_listener(port(BACK), stdin=PIPE)
    switch.wait_for("is up")
    client = world.sheaf(f"nc {BACK} {PORT}", port(FRONT), stdin=PIPE)
    client.write(b"first")
    server.wait_for("first").send(signal.SIGSTOP)
    client.write(b"second")
    pause(server, 0.5)
    server.wait_for("second").kill()
    client.finish(1, RESET)
    switch.stop(0, STATUS_LINES)


@pytest.mark.parametrize("address", [BACK, BACK6])
def test_linux_is_reset_when_it_writes_to_a_killed_host_behind_a_switch(
    world, linux_available, address
):
    world.namespace.add_tap("tap1")
    links = f"ring:{world.ring},listen", "tap:tap1"
    switch = world.sheaf("switch", *links).wait_for("ing: ")
    host = add_host(world, "tap1", f"{FRONT}/24", f"{FRONT6}/64")
    link = f"ring:{world.ring},addr={BACK}/24,addr={BACK6}/64"
    server = world.nc_listener(link, stdin=PIPE)
    with host.socket(family_of(address)) as client:
        client.connect((address, PORT))
        server.wait_for("connected").kill()
        switch.wait_for("is down")
        client.send(b"anybody?")
        with pytest.raises(ConnectionResetError):
            client.recv(1)
    switch.stop(0, STATUS_LINES)


def guest_link(number=0, options=""):
    return f"ring:ring,addr={lease_of(number)[0]}/24,gw={GATEWAY}{options}"


def keep_gateways_memory(pid):
    """Maps what a guest may read of its peer, as a child that outlives it would."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    (place,) = [text.split()[0] for text in lines if "r--s" in text and "-data" in text]
    descriptor = os.open(f"/proc/{pid}/map_files/{place}", os.O_RDONLY)
    try:
        return mmap.mmap(descriptor, 32 * MIB, prot=mmap.PROT_READ)
    finally:
        os.close(descriptor)


@pytest.mark.parametrize("gateway_dials", [True, False])
def test_a_guest_that_keeps_its_mappings_sees_nothing_of_the_next(site, gateway_dials):
    ours, theirs = ("", ",listen") if gateway_dials else (",listen", "")
    gateway = site.gateway(f"--link ring:ring{ours}")
    marks, kept = [b"<first guest's>", b"<second guest's>"], []
    with site.outside.socket() as server:
        server.bind((SERVER, PORT))
        server.listen()
        for mark in marks:
            link = guest_link(options=theirs)
            guest = site.sheaf(f"nc {SERVER} {PORT} --link {link}", stdout=PIPE)
            received = output_digest(guest)
            with server.accept()[0] as connection:
                kept.append(keep_gateways_memory(guest.process.pid))
                send_and_end(connection, mark * 200_000)
                assert received() == digest(mark * 200_000)
            guest.finish()
            gateway.wait_for("is down", len(kept))
    seen = [[memory.find(mark) >= 0 for mark in marks] for memory in kept]
    assert seen == [[True, False], [False, True]]
    gateway.stop(0, LEAVING)


def test_a_stopped_guest_keeps_its_connection_and_a_killed_one_does_not(site, hurry):
    gateway = site.gateway(
        "--link ring:ring,listen", prefix=hurried(site.install(hurry))
    )
    with site.outside.socket() as server:
        server.bind((SERVER, PORT))
        server.listen()
        guest = site.sheaf(f"nc {SERVER} {PORT} --link {guest_link()}", stdin=PIPE)
        with server.accept()[0] as connection:
            connection.settimeout(server.gettimeout())
            guest.send(signal.SIGSTOP)
            connection.sendall(b"while you slept")
            pause(guest, 1)
            guest.wait_for("while you slept").write(b"last words")
            assert receive_exactly(connection, 10) == b"last words"
            guest.kill()
            with pytest.raises(ConnectionResetError):
                connection.recv(1)
    gateway.stop(0, LEAVING)


def test_a_guest_learns_at_once_that_another_was_killed(site):
    gateway = site.gateway("--guest-to-guest --link ring:ring,listen")
    server = site.sheaf(f"nc -v -l {PORT} --link {guest_link()}", stdin=PIPE)
    server.wait_for("listening")
    wait_until(lambda: links_up(site, gateway) == 1, "its link")
    call = f"nc {lease_of(0)[0]} {PORT} --link {guest_link(1)}"
    client = site.sheaf(call, stdin=PIPE)
    server.wait_for("connected").kill()
    client.finish(1, RESET)
    gateway.stop(0, LEAVING)


@pytest.mark.parametrize("address", [SERVER, SERVER6])
def test_a_connect_outwaits_a_stopped_gateway(site, address):
    """For longer than Linux asks for a neighbour."""
    run = site.guest()
    family = family_of(address)
    with site.outside.socket(family) as server, run.inside.socket(family) as client:
        server.bind((address, PORT))
        server.listen()
        os.kill(run.gateway_pid, signal.SIGSTOP)
        connected = background(client.connect, (address, PORT))
        time.sleep(3.5)
        os.kill(run.gateway_pid, signal.SIGCONT)
        connected()
        client.send(b"at last")
        with server.accept()[0] as connection:
            assert receive_exactly(connection, 7) == b"at last"
    run.finish()
