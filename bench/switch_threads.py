"""Two busy pairs of ports on a switch, with one thread and with the default."""

import time
from collections.abc import Callable
from functools import partial

from bench.machine import CpuMeter
from bench.model import (
    MEGAPACKETS,
    TIMES,
    Benchmark,
    Column,
    Figures,
    Peer,
    Target,
    Trial,
    ratio,
)
from bench.topics import Topic
from lab.circuits import Circuits

_FRAMES = 200  # from each port, which its queue of 1,000 holds
_WARM_UP_SECONDS = 0.4


def _circulate(trial: Trial, options: list[str]) -> Figures:
    host = trial.lab.namespace()
    circuits = Circuits(host, pairs=2)
    command = [str(trial.build / "sheaf"), "switch", *options, *circuits.links]
    host.spawn(command).wait_for_output("bridging:")
    circuits.connect()
    circuits.teach()
    time.sleep(_WARM_UP_SECONDS)
    circuits.start(_FRAMES)
    time.sleep(_WARM_UP_SECONDS)
    before, start, meter = sum(circuits.counts()), time.monotonic(), CpuMeter()
    time.sleep(trial.seconds)
    frames = sum(circuits.counts()) - before
    return {"rate": frames / (time.monotonic() - start), "cpu": meter.load()}


def _vhost(trial: Trial, options: list[str], size: int, microseconds: int) -> Figures:
    host, prefix = trial.lab.namespace(), trial.lab.folder / "guest"
    links = [f"--link=vhost:{prefix}{number}" for number in range(4)]
    command = [str(trial.build / "sheaf"), "switch", *options, *links]
    host.spawn(command).wait_for_output("bridging:")
    meter = CpuMeter()
    program = trial.build / "bench" / "vhost_load"
    load = host.run([program, trial.seconds, prefix, size, microseconds])
    return {"rate": float(load.stdout.split()[1]), "cpu": meter.load()}


def _switch_threads() -> Benchmark:
    cases: dict[str, Callable[..., Figures]] = {
        "TAP, 64 bytes": _circulate,
        "vhost-user, 64 bytes": partial(_vhost, size=64, microseconds=60),
        "vhost-user, 1500 bytes": partial(_vhost, size=1500, microseconds=300),
    }
    pairs = {
        name: (
            Peer(name, partial(measure, options=[])),
            Peer(f"{name}, one thread", partial(measure, options=["--threads=1"])),
        )
        for name, measure in cases.items()
    }
    return Benchmark(
        "switch-threads",
        "A switch on more than one core",
        "`sheaf switch` bridges two busy pairs of ports, by default and with "
        "`--threads 1`. Nothing is pinned, and the load leaves the CPUs to the switch. "
        "On TAP a Linux bridge returns each frame to the device that it came from, "
        "inside the switch's own write. The vhost-user guests have queues of 4,096 "
        "frames, which they neither write nor read: one real-time thread wakes now and "
        "then to advance their indices.",
        [peer for pair in pairs.values() for peer in pair],
        [Column("rate", "Forwarded", MEGAPACKETS)],
        [
            Target(f"{name}, against one thread", ratio(*pair), TIMES, least=1.7)
            for name, pair in pairs.items()
        ],
        seconds=1,
        needs_tap=True,
        topic=Topic.GUESTS,
        remarks="The threads share only tables that they read, and pause together 20 "
        "times a second, so the rate should grow with each busy pair that has a core "
        "until memory bandwidth limits it. Here the vhost-user guests' thread takes "
        "its time from one of the two, which can cost the target.",
    )


BENCHMARKS = [_switch_threads()]
