"""Waits, threads, signals and descriptors under `sheaf exec`, against the kernel."""

import re
from pathlib import Path

import pytest
from poll_cases import CASES
from harness import BACK, TIMEOUT
from preloading import PYTHON, run_exec

FOLDER = Path(__file__).parent
C_CASES = re.findall(
    r" CASE\((\w+)\),", (FOLDER / "../preload/interruptions.c").read_text()
)


def run_on_both(world, command):
    world.namespace.run([*command, "127.0.0.1"], timeout=TIMEOUT)
    program = run_exec(world, [*command, BACK], f"loop,addr={BACK}/24")
    program.finish()
    assert program.stats()["counters"]["frames_sent"] > 0


@pytest.mark.parametrize("case", CASES)
def test_waiting(world, case):
    run_on_both(world, [PYTHON, FOLDER / "poll_cases.py", case])


@pytest.mark.parametrize("case", C_CASES)
def test_interruptions(world, case):
    run_on_both(world, [world.binary.parent / "tests" / "interruptions", case])
