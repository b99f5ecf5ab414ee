"""`sheaf nc` and the examples lose nothing to a late reader, a pause or a signal."""

import fcntl
import signal
import struct
import termios
import time
from subprocess import PIPE

import pytest
from harness import BACK, MIB, PEER_LEFT, PORT, Sheaf, line
from kernel import HOST, TAP
from lingering import HASTE, hurried
from payload import random_bytes, receive_all


def acknowledged_of(connection, data):
    """Sends until Linux takes no more. Returns what Sheaf has acknowledged."""
    connection.settimeout(0.3)
    sent = 0
    with pytest.raises(TimeoutError):
        while True:
            sent += connection.send(data[sent : sent + MIB])
    queued = fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4))
    return data[: sent - struct.unpack("i", queued)[0]]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_what_was_acknowledged_reaches_stdout_after_a_signal(world, linux, how):
    listener = linux.listen(HOST)
    nc = world.sheaf(f"nc {HOST} {PORT}", TAP, stdin=PIPE, stdout=PIPE)
    connection, data = linux.accept(listener), random_bytes(32 * MIB)
    acknowledged = acknowledged_of(connection, memoryview(data))
    nc.stop(1, line("interrupted"), how)
    with pytest.raises(ConnectionResetError):
        connection.recv(1)
    output = nc.process.popen.stdout.read()
    assert len(output) >= len(acknowledged) > MIB and data.startswith(output)


def test_a_blocked_stdout_is_not_idle(world, linux):
    listener = linux.listen(HOST)
    nc = world.sheaf(f"nc -w 1 {HOST} {PORT}", TAP, stdin=PIPE, stdout=PIPE)
    connection, data = linux.accept(listener), random_bytes(MIB)
    connection.sendall(data)
    connection.close()
    time.sleep(1.3)
    nc.end_input()
    assert nc.process.popen.stdout.read() == data
    nc.finish()


def test_a_peer_that_is_killed_after_its_own_end_is_known(world):
    server = world.nc_listener(world.back())
    client = world.sheaf(f"nc {BACK} {PORT}", world.front(), stdin=PIPE, stdout=PIPE)
    assert client.process.popen.stdout.read() == b""
    server.kill()
    client.finish(1, PEER_LEFT + line("reset"))


def test_transfer_waits_for_a_late_reader(world, linux):
    source, data = world.lab.folder / "source", random_bytes(16 * MIB)
    source.write_bytes(data)
    listener = linux.listen(HOST)
    example = world.binary.parent / "examples/transfer"
    command = [example, "send", TAP, f"{HOST}:{PORT}", source]
    world.runs.append(Sheaf(world.namespace.spawn(command, env=hurried(world))))
    with linux.accept(listener) as connection:
        time.sleep(70 / HASTE)
        assert receive_all(connection) == data
    world.runs[-1].finish()
