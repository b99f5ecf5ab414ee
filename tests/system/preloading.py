"""Starts programs under `sheaf exec`, in the plain build and in the sanitized one."""

import functools
import json
import os
import re
import signal
import subprocess
import textwrap
import time
from pathlib import Path

from harness import Sheaf
from lab import wait_until

PYTHON = "/usr/bin/python3"


@functools.cache
def sanitizer_runtime(binary):
    """The library that must be preloaded ahead of a sanitized one, or None."""
    # It fails for a program of another C library.
    linked = subprocess.run(["ldd", binary], text=True, capture_output=True).stdout
    found = re.search(r"libasan\S* => (\S+)", linked)
    return found and found[1]


def environment(binary):
    """What `sheaf exec` needs in order to load its library into a foreign program."""
    runtime = sanitizer_runtime(binary)
    if not runtime:
        return {}
    return {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"}


class Program(Sheaf):
    """A run of `sheaf exec`. It must be checked with finish() or stop()."""

    def __init__(self, process, stats_path):
        super().__init__(process)
        self._stats_path = stats_path

    def stats(self):
        """After its end: bytes_sent, _received, _copied and _placed, and `counters`."""
        return json.loads(Path(self._stats_path).read_text())


def run_exec(world, command, *links, env=None, namespace=None, under=(), **streams):
    """Starts `command` on `links`, such as world.back() or world.front()."""
    stats_path = world.lab.folder / f"stats-{len(world.runs)}.json"
    words = [*under, world.binary, "exec", "--stats", stats_path]
    for link in links:
        words += ["--link", link]
    process = (namespace or world.namespace).spawn(
        [*words, "--", *command],
        env={**environment(world.binary), **(env or {})},
        **streams,
    )
    world.runs.append(Program(process, stats_path))
    return world.runs[-1]


def run_python(world, source, *links, **options):
    """The same for a Python program, whose text may be indented."""
    command = [PYTHON, "-u", "-c", textwrap.dedent(source)]
    return run_exec(world, command, *links, **options)


def stop_while_asleep(pid):
    """Stops a waiting process at a moment when no thread is at work in its stack.

    SIGKILL at such a moment would reset its connections: see docs/exec-crashes.md.
    """

    def threads():
        tasks = sorted(Path(f"/proc/{pid}/task").iterdir())
        states = {(task / "stat").read_text().split(") ")[-1][0] for task in tasks}
        return states, [(task / "syscall").read_text().split()[-2:] for task in tasks]

    def has_stopped_asleep():
        os.kill(pid, signal.SIGCONT)
        time.sleep(0.001)
        states, places = threads()
        if states != {"S"}:
            return False
        os.kill(pid, signal.SIGSTOP)
        wait_until(lambda: threads()[0] == {"T"}, "it to stop")
        return threads()[1] == places

    wait_until(has_stopped_asleep, "all of its threads to sleep")
