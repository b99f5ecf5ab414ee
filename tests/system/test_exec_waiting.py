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
LOOP = f"loop,addr={BACK}/24"

# On a shared socket the kernel makes the edges and signals, for a Unix socket.
UNSHARED_ONLY = {
    "a_first_address_is_no_edge_and_arms_no_oneshot",
    "a_chosen_signal_names_the_descriptor_and_the_event",
}


def run_on_both(world, command):
    world.namespace.run([*command, "127.0.0.1"], timeout=TIMEOUT)
    program = run_exec(world, [*command, BACK], LOOP)
    program.finish()
    assert program.stats()["counters"]["frames_sent"] > 0


def run_case(world, script, case):
    command = [PYTHON, FOLDER / script, case]
    run_on_both(world, command)
    if case not in UNSHARED_ONLY:
        run_exec(world, [*command, BACK, "shared"], LOOP).finish()


@pytest.mark.parametrize("case", CASES)
def test_waiting(world, case):
    run_case(world, "poll_cases.py", case)


@pytest.mark.parametrize("case", C_CASES)
def test_interruptions(world, case):
    run_on_both(world, [world.binary.parent / "tests" / "interruptions", case])
