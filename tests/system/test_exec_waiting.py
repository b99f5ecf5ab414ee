"""Waits, threads, signals and descriptors under `sheaf exec`: the scenes in frame/."""

import re
from pathlib import Path

import pytest
from poll_cases import SCENES
from harness import BACK, TIMEOUT
from preloading import PYTHON, run_exec

FOLDER = Path(__file__).parent
C_SCENES = re.findall(r" CASE\((\w+)\),", (FOLDER / "../preload/interruptions.c").read_text())


def play(world, command):
    world.namespace.run([*command, "127.0.0.1"], timeout=TIMEOUT)
    program = run_exec(world, [*command, BACK], f"loop,addr={BACK}/24")
    program.finish()
    assert program.stats()["counters"]["frames_sent"] > 0


@pytest.mark.parametrize("scene", SCENES)
def test_waiting(world, scene):
    play(world, [PYTHON, FOLDER / "poll_cases.py", scene])


@pytest.mark.parametrize("scene", C_SCENES)
def test_interruptions(world, scene):
    play(world, [world.binary.parent / "tests" / "interruptions", scene])
