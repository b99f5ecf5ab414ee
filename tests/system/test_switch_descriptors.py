"""A listener that runs out of descriptors says so once, waits, and recovers."""

import os
import resource
import time
from pathlib import Path

import pytest
from harness import BACK, FRONT


def cpu_ticks(run):
    fields = Path(f"/proc/{run.process.pid}/stat").read_text().rpartition(")")[2]
    return sum(map(int, fields.split()[11:13]))


@pytest.mark.parametrize("spare", [0, 1, 3, 6])
def test_a_switch_without_descriptors(world, spare):
    """Each number of spare ones fails at another step of the handshake."""
    switch = world.sheaf("switch", f"ring:{world.ring},listen").wait_for("bridging")
    pid = switch.wait_until_asleep().process.pid
    taken = {int(name) for name in os.listdir(f"/proc/{pid}/fd")}
    free = [number for number in range(len(taken) + 10) if number not in taken]
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (free[spare], limits[1]))
    frontends = [
        world.sheaf("switch --route", f"ring:{world.ring},addr={address}/24")
        for address in (BACK, FRONT)
    ]
    switch.wait_for("Too many open files")
    before = cpu_ticks(switch)
    time.sleep(0.7)
    assert cpu_ticks(switch) - before < 0.3 * os.sysconf("SC_CLK_TCK")
    assert len(switch.process.stderr.splitlines()) == 2, switch.process.stderr
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    switch.wait_for(" is up", times=2)
    for run in (*frontends, switch):
        run.stop(0, "(sheaf: .*\n){1,9}")
