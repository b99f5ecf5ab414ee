"""The checks in scripts/ are run on copies of the tree, each harmed in one way."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def root():
    return ROOT


@pytest.fixture
def run_check():
    """Runs a script, and returns its message, or None if it has none."""

    def run(script, *arguments):
        command = [sys.executable, ROOT / "scripts" / script, *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.stderr == ""
        return done.stdout if done.returncode else None

    return run
