"""Memory goes back to the system after a burst, while some connections stay."""

import subprocess
from pathlib import Path

import pytest
from harness import BACK, FRONT, PEER_LEFT
from lab import wait_until
from preloading import PYTHON, run_exec, sanitizer_runtime

PROGRAM = Path(__file__).with_name("late_readers.py")
COUNT, SIZE = 200, 500_000
KIB_IN_A_MIB = 1024


def resident(run):
    """In MiB. It includes all that has been touched of a ring, on either side."""
    return run.status_of("VmRSS") // KIB_IN_A_MIB


def start(world, role, link):
    command = [PYTHON, PROGRAM, role, BACK, COUNT, SIZE]
    return run_exec(world, command, link, stdin=subprocess.PIPE).wait_for("ready")


@pytest.mark.parametrize("switched", [False, True])
def test_late_readers_leave_no_memory_behind(world, switched):
    others, links = [], [world.back(), world.front()]
    if switched:
        others = [
            world.sheaf("switch", f"ring:{world.ring},listen").wait_until_asleep()
        ]
        links = [f"ring:{world.ring},addr={address}/24" for address in (BACK, FRONT)]
    receiver = start(world, "receive", links[0])
    sender = start(world, "send", links[1])
    before = {run: resident(run) for run in (receiver, sender, *others)}
    for step in ("stalled", "healthy"):
        sender.write(b"\n")
        sender.wait_for(step)
    assert min(resident(run) - before[run] for run in (receiver, sender)) > 30
    for run in (sender, receiver):
        run.write(b"\n")
    for run in (sender, receiver):
        run.wait_for("finished")

    # A sanitizer keeps what was freed, so there only the rings are judged.
    def kept(run):
        if sanitizer_runtime(world.binary):
            return run.status_of("RssShmem") // KIB_IN_A_MIB
        return resident(run) - before[run]

    wait_until(lambda: max(map(kept, before)) < 6, "memory to go back", 20)
    for run in (sender, receiver):
        run.end_input()
    for run in (sender, receiver):
        run.finish(0, PEER_LEFT)
    for run in others:
        run.stop(0, "(sheaf: .*\n)*")
