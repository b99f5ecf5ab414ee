"""The echo, transfer and libuv examples, against Linux and against themselves."""

import re
import signal
import socket
import time

import pytest
from harness import BACK, MIB, PORT
from kernel import HOST, SHEAF, SHEAF6, TAP
from payload import (
    Payload,
    background,
    digest_of,
    random_bytes,
    receive_all,
    receive_exactly,
    send_and_end,
)
from relaying import reset

FIGURES = r"sent (\d+), received (\d+), copied (\d+) bytes\n"


def figures(run):
    return tuple(map(int, re.fullmatch(FIGURES, run.finish()).groups()))


@pytest.mark.parametrize("name", ["echo", "libuv", "transfer", "tun2socks"])
@pytest.mark.peers
def test_an_example_explains_its_usage(world, name):
    world.example(name, "x", "nonsense").finish(2, f"usage: {name} .*\n")


@pytest.mark.peers
def test_a_wrong_link_is_explained(world):
    for name in ("echo", "libuv"):
        world.example(name, "tap:none", PORT).finish(1, f"{name}: .*none.*\n")
    run = world.example("transfer", "send", "tap:none", PORT, "/dev/null")
    run.finish(1, "transfer: .*none.*\n")


def test_echo_holds_back_a_client_that_does_not_read(world, linux):
    server = world.example("echo", TAP, f":{PORT}").wait_for("listening on [::]:7000")
    stalled = linux.connect(SHEAF)
    stalled.settimeout(1)
    data, sent = memoryview(random_bytes(MIB) * 200), 0
    with pytest.raises(TimeoutError):
        while sent < len(data):
            sent += stalled.send(data[sent : sent + MIB])

    other = linux.connect(SHEAF6)
    done = background(send_and_end, other, data[: 4 * MIB])
    assert receive_all(other) == data[: 4 * MIB]
    done()
    reset(linux.connect(SHEAF))

    stalled.settimeout(other.gettimeout())
    stalled.shutdown(socket.SHUT_WR)
    assert (receive_all(stalled) == data[:sent]) is True
    server.stop(how=signal.SIGINT)


def test_echo_answers_a_datagram_from_the_address_that_it_came_to(world, linux):
    second = "192.0.2.3"
    server = world.example("echo", f"{TAP},addr={second}/24", ":0").wait_for("\n")
    port = int(server.process.stdout.rpartition(":")[2])
    for address, size in ((SHEAF, 0), (second, 100), (SHEAF6, 20000)):
        client = linux.connect(address, port, socket.SOCK_DGRAM)
        client.send(random_bytes(size))
        assert client.recv(65536) == random_bytes(size)
    server.stop()


@pytest.mark.parametrize("size", [0, 2 * MIB, 48 * MIB + 1])
def test_a_file_crosses_a_ring_with_one_copy(world, size):
    original, copy = world.lab.folder / "original", world.lab.folder / "copy"
    original.write_bytes(random_bytes(size))
    sender = world.example("transfer", "send", world.front(), f"{BACK}:7", original)
    receiver = world.example("transfer", "receive", world.back(), ":7", copy)
    assert figures(sender) == (size, 0, 0)
    assert figures(receiver) == (0, size, size)
    assert (copy.read_bytes() == original.read_bytes()) is True


def test_a_file_goes_to_linux_with_no_copy(world, linux):
    file, listener = Payload(world.lab.folder / "original", 32, 1), linux.listen(HOST)
    sender = world.example("transfer", "send", TAP, f"{HOST}:{PORT}", file.path)
    with linux.accept(listener) as connection:
        assert digest_of(connection.recv) == file.digest
    assert figures(sender) == (32 * MIB, 0, 0)


def test_a_file_comes_from_linux(world, linux):
    data, copy = random_bytes(32 * MIB), world.lab.folder / "copy"
    receiver = world.example("transfer", "receive", TAP, PORT, copy).wait_until_asleep()
    connection = linux.connect(SHEAF6)
    send_and_end(connection, data)
    assert receive_all(connection) == b""
    assert (copy.read_bytes() == data) is True
    _, received, copied = figures(receiver)
    assert received == len(data) and copied < len(data)


def test_a_full_disk_fails_both_ends(world):
    original = world.lab.folder / "original"
    original.write_bytes(b"short enough to be acknowledged first")
    sender = world.example("transfer", "send", world.front(), f"{BACK}:7", original)
    receiver = world.example("transfer", "receive", world.back(), ":7", "/dev/full")
    receiver.finish(1, "transfer: cannot write the file: No space left on device\n")
    sender.finish(1, "transfer: cannot send: Connection reset by peer\n")


def test_a_refusal_and_a_cut_stream_are_failures(world, linux):
    sender = world.example("transfer", "send", TAP, f"{HOST}:{PORT}", "/dev/null")
    sender.finish(1, "transfer: cannot connect: Connection refused\n")
    receiver = world.example("transfer", "receive", TAP, PORT, "/dev/null")
    receiver.wait_until_asleep()
    reset(linux.connect(SHEAF))
    receiver.finish(1, "transfer: cannot receive: Connection reset by peer\n")


@pytest.mark.peers
def test_libuv_drives_sheafs_descriptors_and_timers(world, linux):
    """Every frame leaves its delay line on one of Sheaf's timers."""
    server = world.example("libuv", f"{TAP},delay=20ms", PORT).wait_for("listening")
    clients = [linux.connect(address) for address in (SHEAF, SHEAF6, SHEAF)]
    reset(clients.pop())
    assert [receive_all(client) for client in clients] == [b"3\n2\n1\n0\n"] * 2

    before = server.status_of("voluntary_ctxt_switches")
    time.sleep(0.5)
    server.wait_until_asleep()
    assert server.status_of("voluntary_ctxt_switches") - before < 100

    assert receive_exactly(linux.connect(SHEAF), 2) == b"3\n"
    server.stop()


@pytest.mark.peers
def test_libuv_is_woken_by_a_ring(world):
    server = world.example("libuv", world.back(), PORT).wait_for("listening")
    assert world.sheaf(f"nc {BACK} {PORT}", world.front()).finish() == "3\n2\n1\n0\n"
    server.stop()
