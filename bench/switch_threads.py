"""Two busy pairs of ports on a switch, with one thread and with the default."""

import time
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
    circuits.teach()
    time.sleep(_WARM_UP_SECONDS)
    circuits.start(_FRAMES)
    time.sleep(_WARM_UP_SECONDS)
    before, start, meter = sum(circuits.counts()), time.monotonic(), CpuMeter()
    time.sleep(trial.seconds)
    frames = sum(circuits.counts()) - before
    return {"rate": frames / (time.monotonic() - start), "cpu": meter.load()}


def _switch_threads() -> Benchmark:
    default = Peer("Sheaf", partial(_circulate, options=[]))
    one = Peer("Sheaf, one thread", partial(_circulate, options=["--threads=1"]))
    return Benchmark(
        "switch-threads",
        "A switch on more than one core",
        "`sheaf switch` bridges two pairs of TAP devices, and nothing is pinned. A "
        "Linux bridge returns each 64-byte frame to the device that it came from, "
        "inside the switch's own write. So no generator takes a CPU from the switch.",
        [default, one],
        [Column("rate", "Forwarded", MEGAPACKETS)],
        [Target("Against one thread", ratio(default, one), TIMES, least=1.7)],
        needs_tap=True,
        topic=Topic.GUESTS,
    )


BENCHMARKS = [_switch_threads()]
