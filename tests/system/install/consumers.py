"""Builds and runs consumer.c outside the checkout."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from harness import TIMEOUT
from manual import code

ROOT = Path(__file__).resolve().parents[3]
CONSUMER = Path(__file__).with_name("consumer.c")
MOVED = "moved 16777216 bytes\n"


def output_of(*command, folder=None, **env):
    done = subprocess.run(
        command,
        cwd=folder,
        env={**os.environ, **env},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=10 * TIMEOUT,
    )
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


def moves_a_stream(program, **env):
    return output_of(program, folder=program.parent, **env) == MOVED


def needed_by(program):
    return set(re.findall(r"NEEDED +(\S+)", output_of("objdump", "-p", program)))


def names_in(archive):
    """Those that a linker sees."""
    names = output_of("nm", "-g", "--defined-only", "-j", archive).split()
    return {name for name in names if not name.endswith(":")}


def has_lto_code(archive):
    return (
        "lto" in output_of("readelf", "--sections", "--wide", archive).partition("[")[2]
    )


def recipe(word):
    """The block of CMake in docs/install.md that has this word."""
    (block,) = [text for text in code("docs/install.md", "cmake") if word in text]
    return block


def build_project(folder, lines, *options):
    """A project whose program `app` is consumer.c. Returns its build folder."""
    shutil.copy(CONSUMER, folder / "app.c")
    start = "cmake_minimum_required(VERSION 3.18)\nproject(app C)\n"
    (folder / "CMakeLists.txt").write_text(start + lines)
    output_of("cmake", "-B", "build", *options, folder=folder)
    output_of("cmake", "--build", "build", f"-j{os.cpu_count()}", folder=folder)
    return folder / "build"
