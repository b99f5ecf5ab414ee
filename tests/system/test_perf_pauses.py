"""`sheaf perf` waits for a program that is stopped behind Linux's TCP."""

import signal
import time

import pytest
from harness import Sheaf, line
from kernel import HOST, TAP
from lingering import HASTE, hurried


def start_client(world, linux, arguments):
    server = linux.iperf3_server()
    command = [world.binary, "perf", "-c", HOST, *arguments, "--link", TAP]
    world.runs.append(Sheaf(world.namespace.spawn(command, env=hurried(world))))
    return server, world.runs[-1].wait_for("copies/byte")


@pytest.mark.parametrize("arguments", [["-b", "10M"], ["-b", "10M", "-R"]])
@pytest.mark.peers
def test_a_stopped_server_is_waited_for(world, linux, arguments):
    server, client = start_client(world, linux, [*arguments, "-t", 20])
    server.popen.send_signal(signal.SIGSTOP)
    time.sleep(45 / HASTE)
    server.popen.send_signal(signal.SIGCONT)
    client.finish()


@pytest.mark.peers
def test_a_path_that_loses_everything_still_fails(world, linux):
    _, client = start_client(world, linux, ["-b", "10M", "-t", 1000])
    linux.filter("input", "ip protocol tcp drop")
    client.finish(1, line("no data moved for 15 s"))
