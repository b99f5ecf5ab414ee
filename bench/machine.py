"""The machine: its description, its CPUs and their load, and a process's memory."""

import os
import platform
import re
import resource
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from bench.model import Setting
from lab import LabError, Process, children_of

_CPUS = sorted(os.sched_getaffinity(0))
_PLACEMENTS: dict[str, tuple[list[int], list[int]]] = {
    "two cores": (_CPUS[:1], _CPUS[1:2]),
    "one core": (_CPUS[:1], _CPUS[:1]),
    "unpinned": ([], []),
}
if len(_CPUS) < 2:
    del _PLACEMENTS["two cores"]
ANY_PLACEMENT = {"placement": list(_PLACEMENTS)}


def cpus_for(setting: Setting) -> tuple[list[int], list[int]]:
    """The server's and the client's. An empty list leaves it to the scheduler."""
    return _PLACEMENTS[setting.get("placement", "unpinned")]


def idle_seconds(stat: str, ticks_a_second: int) -> list[float]:
    """For each CPU in the text of /proc/stat, its idle and iowait time."""
    lines = [line.split() for line in stat.splitlines() if re.match(r"cpu\d", line)]
    return [(int(line[4]) + int(line[5])) / ticks_a_second for line in lines]


class CpuMeter:
    """The whole machine's load since this was made; 1.0 is one busy core.

    It counts what is not idle: the kernel times idling, but only samples the rest.
    """

    def __init__(self) -> None:
        self._start = time.monotonic()
        self._idle = self._read()

    @staticmethod
    def _read() -> list[float]:
        return idle_seconds(Path("/proc/stat").read_text(), os.sysconf("SC_CLK_TCK"))

    def load(self) -> float:
        idle = sum(self._read()) - sum(self._idle)
        return max(0, len(self._idle) - idle / (time.monotonic() - self._start))


def _seconds_of_tree(pid: int) -> float:
    """The CPU time of a process and all its descendants, living or not."""
    while True:
        children = children_of(pid)
        try:
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            ended = (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
            own = time.clock_gettime(~pid << 3 | 2)  # as clock_getcpuclockid() has it
            seconds = own + ended + sum(map(_seconds_of_tree, children))
        except OSError:
            continue
        if children == children_of(pid):  # or one was counted twice
            return seconds


class ProgramMeter:
    """The CPU time since this was made, of `servers` and of the processes that end.

    Unlike the machine's load, it leaves out whatever else is running.
    """

    def __init__(self, *servers: Process) -> None:
        self._servers = servers
        self._start = self._read()

    def _read(self) -> float:
        living = [_seconds_of_tree(each.pid) for each in self._servers if each.running]
        ended = resource.getrusage(resource.RUSAGE_CHILDREN)
        return sum(living) + ended.ru_utime + ended.ru_stime

    def seconds(self) -> float:
        return self._read() - self._start


def peak_memory(process: Process) -> int:
    """The most bytes that it has had resident so far, or 0 if it has ended."""
    if not process.running:
        return 0
    status = Path(f"/proc/{process.pid}/status").read_text()
    peak = re.search(r"^VmHWM:\s*(\d+) kB", status, re.MULTILINE)
    return int(peak[1]) * 1024 if peak else 0


def describe() -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text()
    model = re.search(r"^model name\s*: (.*)", cpuinfo, re.MULTILINE)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") / 2**30
    iperf = subprocess.check_output(["iperf3", "--version"], text=True).split()[1]
    return (
        f"{'A virtual machine with ' if ' hypervisor' in cpuinfo else ''}"
        f"{len(_CPUS)} CPUs ({model[1] if model else platform.machine()}), "
        f"{memory:.0f} GiB of memory, Linux {platform.release().split('-')[0]}, "
        f"iperf3 {iperf}"
    )


class Cores(NamedTuple):
    forwarder: int
    load: int  # of the generator and the sink


def two_cores() -> Cores:
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        raise LabError("forwarding is measured on two cores")
    return Cores(cpus[-1], cpus[0])
