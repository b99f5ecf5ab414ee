"""sheaf perf with peers and paths that misbehave."""

import json
import socket
import struct
from contextlib import suppress

import pytest
from harness import line
from kernel import HOST, SHEAF, TAP
from payload import background, receive_all, receive_exactly

COOKIE = b"a" * 36 + b"\0"


def framed(text):
    return struct.pack(">I", len(text)) + text


def parameters(**values):
    return framed(json.dumps(values).encode())


def open_control(linux):
    control = linux.connect(SHEAF, 5201)
    control.sendall(COOKIE)
    assert control.recv(1) == b"\x09"
    return control


@pytest.mark.peers
def test_server_survives_bad_clients(world, linux):
    cases = [
        (b"", "did not answer for 1 s"),
        (b"\x00\xff\xff\xff", "limit is 65536"),
        (framed(b"{nonsense"), "not a JSON object"),
        (b"GET / HTTP/1.0\r\n", "byte 71 out of turn"),
        (parameters(parallel=129), '"parallel" is not a number from 1 to 128'),
        (parameters(reverse=True, congestion="\x1b[2J\n"), r"'\?\[2J\?'"),
        (parameters(tcp=True), "opened only 0 of its streams"),
        (parameters(udp=True), "opened only 0 of its streams"),
    ]
    server = world.perf_server("--rcv-timeout 1000", TAP)
    linux.connect(SHEAF, 5201)  # says nothing, and holds up nobody
    other = linux.connect(SHEAF, 5201)
    other.sendall(b"\xff" * 37)
    with pytest.raises(ConnectionResetError):
        other.recv(1)
    for number, (words, _) in enumerate(cases):
        control = open_control(linux)
        control.sendall(words)
        assert receive_all(control)
        server.wait_for("Server listening", number + 2)
    linux.host.run(["iperf3", "-c", SHEAF, "-n", "1M"])
    server.wait_for("Server listening", len(cases) + 2)
    server.stop(0, "".join(line(f"test from {HOST}.*{said}") for _, said in cases))


def test_a_sending_server_ends_its_streams_with_the_test(world, linux):
    """iperf3 may wait in a read of the stream before it looks at anything else."""
    server = world.perf_server("", TAP)
    control = open_control(linux)
    control.sendall(parameters(tcp=True, reverse=True, time=10))
    assert control.recv(1) == b"\x0a"  # CREATE_STREAMS
    stream = linux.connect(SHEAF, 5201)
    stream.sendall(COOKIE)
    assert receive_exactly(control, 2) == b"\x01\x02"  # TEST_START, TEST_RUNNING
    control.sendall(b"\x04")  # TEST_END
    assert receive_all(stream)
    assert control.recv(1) == b"\x0d"  # EXCHANGE_RESULTS
    control.close()
    server.wait_for("Server listening", 2).stop(0, line(f"test from {HOST}"))


@pytest.mark.parametrize("direction", [[], ["-R"]])
@pytest.mark.peers
def test_server_survives_a_vanishing_client(world, linux, direction):
    server = world.perf_server("--rcv-timeout 1500 -i 0.1", TAP)
    client = linux.host.spawn(["iperf3", "-c", SHEAF, "-t", "100", *direction])
    server.wait_for("copies/byte")
    linux.filter("output", "drop")
    client.kill()
    server.wait_for("failed")
    linux.host.run(["nft", "flush", "ruleset"])
    linux.host.run(["iperf3", "-c", SHEAF, "-n", "1M"])
    server.wait_for("Server listening", 3).stop(0, line("no data moved for 1.5 s"))


@pytest.mark.parametrize(
    "answer, said",
    [
        (b"", "did not answer"),
        (b"\xff", "busy"),
        (b"SSH-2.0\r\n", "byte 83 out of turn; is it iperf3"),
        (b"\x09\xfe" + struct.pack(">II", 27, 0), "iperf3 error 27"),
    ],
)
def test_client_explains_a_bad_server(world, linux, answer, said):
    listener = linux.listen(HOST, 5201)
    timeout = 15000 if answer else 1500
    client = world.sheaf(f"perf -c {HOST} --rcv-timeout {timeout}", TAP)
    control = linux.accept(listener)
    receive_exactly(control, len(COOKIE))
    control.sendall(answer)
    client.finish(1, line(said))


def copy(source, target, flip_at=None):
    """Relays one direction, and flips a bit of the byte at `flip_at`."""
    offset = 0
    with suppress(OSError):
        while block := bytearray(source.recv(65536)):
            if flip_at is not None and 0 <= flip_at - offset < len(block):
                block[flip_at - offset] ^= 0x10
            offset += len(block)
            target.sendall(block)
        target.shutdown(socket.SHUT_WR)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("wrong", [1_234_567, 4_999_999])
def test_verify_catches_one_wrong_bit(world, linux, reverse, wrong):
    linux.host.add_tap("tap1", "203.0.113.1/24")
    server = world.perf_server("-1", TAP)
    listener = linux.listen("203.0.113.1", 5201)
    arguments = f"perf -c 203.0.113.1 -n 5000000 --verify {'-R' * reverse}"
    client = world.sheaf(arguments, "tap:tap1,addr=203.0.113.2/24")
    for is_data in (False, True):
        near, far = linux.accept(listener), linux.connect(SHEAF, 5201)
        up = len(COOKIE) + wrong if is_data and not reverse else None
        background(copy, near, far, up)
        background(copy, far, near, wrong if is_data and reverse else None)
    receiver, sender = (client, server) if reverse else (server, client)
    found = line(f"verification failed: byte {wrong} of stream 1 is wrong")
    told = line("client ended the test early" if reverse else "verification failed")
    assert "Verified" not in receiver.finish(1, found) + sender.finish(1, told)
