"""Ways to make the CPU scarce. Each yields what goes before the programs' words."""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lab import Lab, LabError, wait_until
from lab.process import Command

BUSY_PROCESSES = 64
_PERIOD, _QUOTA = 100_000, 50_000  # microseconds
_CGROUPS = Path("/sys/fs/cgroup")


@contextmanager
def quiet(_: Lab) -> Iterator[Command]:
    yield []


@contextmanager
def one_core(_: Lab) -> Iterator[Command]:
    yield ["taskset", "--cpu-list", min(os.sched_getaffinity(0))]


@contextmanager
def busy(lab: Lab) -> Iterator[Command]:
    """Each has a session of its own, so the scheduler cannot group them as one."""
    loop = ["sh", "-c", "read go; while :; do :; done"]
    loops = [lab.start([], loop, subprocess.PIPE, None) for _ in range(BUSY_PROCESSES)]
    for process in loops:
        assert process.popen.stdin
        process.popen.stdin.close()
    try:
        yield []
    finally:
        for process in loops:
            process.popen.kill()


def _cgroup_parent() -> Path:
    """The nearest cgroup of ours whose children can have a quota."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if "cpu" in controllers.split(","):
            return _CGROUPS / controllers / path[1:]
        for folder in [] if controllers else [Path(path[1:]), *Path(path[1:]).parents]:
            enabled = _CGROUPS / folder / "cgroup.subtree_control"
            if enabled.exists() and "cpu" in enabled.read_text().split():
                return enabled.parent
    raise LabError("no cgroup has the cpu controller: enable it")


def _is_emptied(group: Path) -> bool:
    """Its only processes are those that quota() put there, and their children."""
    pids = (group / "cgroup.procs").read_text().split()
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)
    return not pids


@contextmanager
def quota(lab: Lab) -> Iterator[Command]:
    """Half a core for all the programs together, in a cgroup that is made for them."""
    group = _cgroup_parent() / lab.folder.name
    try:
        group.mkdir()
    except OSError as error:
        raise LabError(f"cannot make {group}: {error.strerror}: run as root") from None
    try:
        if (group / "cpu.max").exists():
            (group / "cpu.max").write_text(f"{_QUOTA} {_PERIOD}")
        else:
            (group / "cpu.cfs_period_us").write_text(str(_PERIOD))
            (group / "cpu.cfs_quota_us").write_text(str(_QUOTA))
        yield ["sh", "-c", 'echo $$ >"$0" && exec "$@"', group / "cgroup.procs"]
    finally:
        wait_until(lambda: _is_emptied(group), f"{group} to empty")
        group.rmdir()
