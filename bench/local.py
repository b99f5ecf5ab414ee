"""Benchmarks of `sheaf exec` without a link, against the kernel's loopback device."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import conditions, workloads
from bench.machine import ANY_PLACEMENT, CpuMeter, ProgramMeter
from bench.model import (
    GIGABITS,
    PERCENT,
    PLAIN,
    TIMES,
    TOTAL_CPU,
    Bars,
    Benchmark,
    Column,
    Figures,
    Peer,
    Target,
    Trial,
    Unit,
    figure,
    ratio,
)
from bench.topics import Topic
from bench.workloads import Network
from lab import Lab, Process
from lab.process import Command

Workload = Callable[[Network, Trial], Figures]
Condition = Callable[[Lab], AbstractContextManager[Command]]

_MICROSECONDS = Unit(" µs", 1e-6)
_KIBIBYTES = Unit(" KiB", 2**10)
_REQUESTS = Column("rate", "Requests", Unit(" k/s", 1e3))
COST = Column("cost", "CPU a request", _MICROSECONDS, lower_is_better=True)

_TOLERANCE = 0.03
_IDLE_CONNECTIONS = 10_000
_IDLE_EXCHANGES = 160  # enough to have all of them accelerated
_IDLE_SETTLING = 4  # seconds, in which the rings give back their pages


@dataclass(frozen=True)
class _Case:
    name: str
    workload: Workload
    least: float = 1 - _TOLERANCE  # times the kernel's rate
    is_serial: bool = False  # one request at a time, for which placement matters
    placement: str = ""  # if both peers must have this one

    def choices(self, first: str) -> Mapping[str, Sequence[str]]:
        if self.placement:
            return {"placement": [self.placement]}
        placements = sorted(ANY_PLACEMENT["placement"], key=lambda each: each != first)
        return {"placement": placements} if self.is_serial else {}


def _exec(trial: Trial) -> Command:
    return [trial.build / "sheaf", "exec", "--"]


def _measure(
    workload: Workload, ends: Sequence[str], condition: Condition, trial: Trial
) -> Figures:
    """`ends` names those that run under `sheaf exec`."""
    with condition(trial.lab) as before:
        server, client = (
            [*before, *(_exec(trial) if end in ends else [])]
            for end in ("server", "client")
        )
        return workload(Network(server, client), trial)


def _duel(
    case: _Case,
    condition: Condition = conditions.quiet,
    ends: Sequence[str] = ("server", "client"),
) -> tuple[list[Peer], list[Target]]:
    ours = partial(_measure, case.workload, ends, condition)
    theirs = partial(_measure, case.workload, (), condition)
    sheaf = Peer(f"Sheaf, {case.name}", ours, case.choices("unpinned"))
    choices = case.choices("one core")
    linux = Peer(f"Loopback, {case.name}", theirs, choices, is_sheaf=False)
    cost = ratio(sheaf, linux, "cost")
    return [sheaf, linux], [
        Target(f"{case.name}: rate", ratio(sheaf, linux), TIMES, least=case.least),
        Target(f"{case.name}: CPU a request", cost, TIMES, most=1 + _TOLERANCE),
    ]


def _benchmark(
    name: str,
    title: str,
    method: str,
    duels: Sequence[tuple[list[Peer], list[Target]]],
    first: Column = _REQUESTS,
    seconds: int = 1,
    rounds: int = 5,
) -> Benchmark:
    return Benchmark(
        f"local-{name}",
        title,
        method,
        [peer for peers, _ in duels for peer in peers],
        [first, COST],
        [target for _, targets in duels for target in targets],
        seconds,
        rounds,
        topic=Topic.LOCAL,
        plots=[Bars([first, COST, TOTAL_CPU])],
    )


def _iperf3_writes(network: Network, trial: Trial) -> Figures:
    figures = workloads.iperf3(network, trial)
    return figures | {"rate": figures["writes"]}


def _postgres(clients: int, name: str, least: float) -> tuple[list[Peer], list[Target]]:
    over_tcp, over_unix = (
        partial(workloads.pgbench, clients, each) for each in (True, False)
    )
    (sheaf, linux), targets = _duel(_Case(name, over_tcp, least, clients == 1))
    measure = partial(over_unix, Network())
    unix = Peer(f"Unix socket, {name}", measure, linux.choices, is_sheaf=False)
    title = f"{name}: rate, against the Unix socket"
    targets.append(Target(title, ratio(sheaf, unix), TIMES, least=1))
    return [sheaf, linux, unix], targets


def _speed() -> list[Benchmark]:
    return [
        _benchmark(
            "iperf3",
            "iperf3",
            "One CUBIC stream. A request is one write of 128 KiB.",
            [_duel(_Case("iperf3", workloads.iperf3, 3, is_serial=True))],
            Column("rate", "Rate", GIGABITS),
        ),
        _benchmark(
            "redis",
            "Redis",
            "`redis-benchmark -t get`, without pipelining.",
            [
                _duel(_Case("1 client", partial(workloads.redis, 1), 7, True)),
                _duel(_Case("50 clients", partial(workloads.redis, 50), 10)),
            ],
        ),
        _benchmark(
            "round-trip",
            "A 1-byte round trip",
            "Two processes with blocking sockets.",
            [_duel(_Case("1 byte", workloads.round_trip, 15, is_serial=True))],
            Column("time", "Round trip", _MICROSECONDS, lower_is_better=True),
        ),
        _benchmark(
            "nginx",
            "nginx and wrk",
            "One worker sends a file of 615 bytes with `sendfile`, to one thread of "
            "wrk with 50 connections.",
            [
                _duel(_Case("kept alive", partial(workloads.nginx, True), 1.7)),
                _duel(_Case("not kept alive", partial(workloads.nginx, False), 1.5)),
            ],
        ),
        _benchmark(
            "pgbench",
            "PostgreSQL",
            "`pgbench -S` at scale 1, over TCP and over PostgreSQL's Unix socket.",
            [_postgres(1, "1 client", 1.4), _postgres(8, "8 clients", 1.25)],
        ),
    ]


def _never_slower() -> list[Benchmark]:
    stream = _Case("iperf3", _iperf3_writes)
    one = _Case("Redis, 1 client", partial(workloads.redis, 1))
    many = _Case("Redis, 50 clients", partial(workloads.redis, 50))
    web = _Case("nginx", partial(workloads.nginx, True))
    short = _Case("nginx, not kept alive", partial(workloads.nginx, False))
    database = _Case("pgbench, 8 clients", partial(workloads.pgbench, 8, True))
    pinned = [
        _Case(f"round trip, {placement}", workloads.round_trip, placement=placement)
        for placement in ANY_PLACEMENT["placement"]
        if placement != "unpinned"
    ]
    return [
        _benchmark(
            "one-core",
            "On one core",
            "Both ends may use only the same core.",
            [_duel(each, conditions.one_core) for each in (stream, one, many, web)],
            rounds=3,
        ),
        _benchmark(
            "busy",
            "On a busy machine",
            f"{conditions.BUSY_PROCESSES} other processes never sleep. A round trip "
            "then takes many times longer if its ends happen to be on two cores, so "
            "they are pinned both ways.",
            [_duel(each, conditions.busy) for each in (stream, web, *pinned)],
            rounds=3,
        ),
        _benchmark(
            "quota",
            "Under a CPU quota",
            "Both ends share a cgroup that gets 50 ms of CPU in every 100 ms.",
            [_duel(each, conditions.quota) for each in (stream, one, database)],
            rounds=3,
        ),
        _benchmark(
            "plain-peer",
            "With a peer that is not accelerated",
            "Only the server runs under `sheaf exec`. Both ends share a core, where "
            "the rates are steady enough to show a few percent.",
            [_duel(each, conditions.one_core, ["server"]) for each in (one, short)],
        ),
    ]


def _bytes_in(path: str, *keys: str) -> int:
    sizes = re.findall(r"^(\w+):\s*(\d+) kB", Path(path).read_text(), re.MULTILINE)
    return sum(int(size) * 1024 for key, size in sizes if key in keys)


def _usage(ends: Sequence[Process]) -> Mapping[str, int]:
    """Shared memory is the machine's, since a page counts even if nobody maps it."""
    own = sum(_bytes_in(f"/proc/{end.pid}/status", "RssAnon", "VmPTE") for end in ends)
    return {
        "memory": own + _bytes_in("/proc/meminfo", "Shmem"),
        "descriptors": sum(len(os.listdir(f"/proc/{end.pid}/fd")) for end in ends),
    }


def _idle(on_sheaf: bool, exchanges: int, size: int, trial: Trial) -> Figures:
    host, ends = trial.lab.namespace(), []
    program: Command = [sys.executable, Path(__file__).with_name("idle_end.py")]
    for role in "server", "client":
        command = [*program, role, _IDLE_CONNECTIONS, exchanges, size]
        under = _exec(trial) if on_sheaf else []
        ends.append(host.spawn([*under, *command], stdin=subprocess.PIPE))
        ends[-1].wait_for_output("ready")
    before = _usage(ends)
    for end in ends:
        assert end.popen.stdin
        os.write(end.popen.stdin.fileno(), b"\n")
    for end in ends:
        end.wait_for_output("idle", trial.timeout)
    time.sleep(_IDLE_SETTLING)
    programs, machine = ProgramMeter(*ends), CpuMeter()
    time.sleep(trial.seconds)
    figures = {"load": programs.seconds() / trial.seconds, "cpu": machine.load()}
    grown = {name: value - before[name] for name, value in _usage(ends).items()}
    if on_sheaf:
        stat: Command = [trial.build / "sheaf", "stat", ends[0].pid, "-Jc1"]
        count = json.loads(host.run(stat).stdout)["accelerated_count"]
        figures["accelerated"] = count / _IDLE_CONNECTIONS
    return figures | {
        "memory": grown["memory"] / _IDLE_CONNECTIONS,
        "descriptors": grown["descriptors"] / _IDLE_CONNECTIONS / len(ends),
    }


def _idleness() -> Benchmark:
    peers, targets = [], []
    for name, exchanges, size in [
        ("unused", 0, 0),
        ("after small requests", _IDLE_EXCHANGES, 0),
        ("after 256 KiB each way", _IDLE_EXCHANGES, 2**18),
    ]:
        sheaf = Peer(f"Sheaf, {name}", partial(_idle, True, exchanges, size))
        peers.append(sheaf)
        targets += [
            Target(
                f"{name}: memory", figure(sheaf, "memory"), _KIBIBYTES, most=2**16
            ),
            Target(
                f"{name}: descriptors", figure(sheaf, "descriptors"), PLAIN, most=1.01
            ),
            Target(f"{name}: CPU", figure(sheaf, "load"), PERCENT, most=0.001),
        ]
    return Benchmark(
        "local-idle",
        f"{_IDLE_CONNECTIONS:,} idle connections",
        f"Two processes wait in epoll. Small requests are {_IDLE_EXCHANGES} round "
        "trips of one byte, and precede the 256 KiB too. Memory is that of both ends "
        "together: their own, their page tables and shared memory, but not the "
        "kernel's sockets.",
        [*peers, Peer("Loopback", partial(_idle, False, 0, 0), is_sheaf=False)],
        [
            Column("memory", "Memory a connection", _KIBIBYTES, True),
            Column("descriptors", "Descriptors at each end", PLAIN, True),
            Column("load", "CPU of both ends", PERCENT, True),
            Column("accelerated", "Accelerated", PERCENT),
        ],
        targets,
        seconds=1,
        rounds=1,
        topic=Topic.LOCAL,
    )


BENCHMARKS = [*_speed(), *_never_slower(), _idleness()]
