"""Benchmarks of what single connections and segments cost."""

from dataclasses import replace
from functools import partial

from bench.machine import ANY_PLACEMENT
from bench.model import (
    GIGABITS,
    MEBIBYTES,
    PERCENT,
    PLAIN,
    TIMES,
    Benchmark,
    Column,
    Figures,
    Peer,
    Round,
    Sweep,
    Target,
    Trial,
    Unit,
    figure,
    ratio,
)
from bench.tools import ANY_CONGESTION, run_pair, run_program
from bench.topics import Topic
from lab import LabError

_CROWD = 100_000
_HOLES = 1000
_WINDOWS = {"64 KiB": 2**16, "512 KiB": 2**19, "4 MiB": 2**22, "32 MiB": 2**25}
_WINDOWS_WITH_HOLES = ["4 MiB", "32 MiB"]
_BYTES = Unit(" bytes")
_NANOSECONDS = Unit(" ns")
ROUND_TRIP = Column("round_trip", "Round trip", Unit(" µs", 1000), lower_is_better=True)
ONE_CORE = {"placement": ["one core"]}
CACHE_DISTANCE = (
    "Each frame moves three cache lines between the cores, one after the other. Where "
    "the cores share no cache, as a virtual machine's at times do not, a round trip "
    "takes about 0.6 µs longer. Loopback is fastest on one core, and is not affected."
)


def round_trip_targets(
    least: float, sheaf: Peer, linux: Peer, sheaf_shared: Peer, linux_shared: Peer
) -> list[Target]:
    """The last two peers have both ends on one core."""
    speed = ratio(linux, sheaf, "round_trip")
    shared = ratio(linux_shared, sheaf_shared, "round_trip")
    return [
        Target("Sheaf against loopback", speed, TIMES, least=least),
        Target("The same on one core", shared, TIMES, least=1.5),
    ]


def _on_ring(program: str, argument: str | int, trial: Trial) -> Figures:
    return run_pair(trial, program, [trial.lab.folder / "ring", argument])


def _on_loopback(mode: str, trial: Trial) -> Figures:
    host = trial.lab.namespace()
    # Without these, Linux would spend its time looking for a port out of TIME-WAIT.
    host.sysctl("net.ipv4.ip_local_port_range", "1024 65535")
    if host.has_sysctl("net.ipv4.tcp_tw_reuse_delay"):
        host.sysctl("net.ipv4.tcp_tw_reuse_delay", 1)
    return run_pair(trial, "kernel_tcp", [mode, 1, trial.setting["congestion"]], host)


def _sheaf_and_linux(mode: str) -> tuple[Peer, Peer]:
    choices = ANY_PLACEMENT | ANY_CONGESTION
    return (
        Peer("Sheaf ring", partial(_on_ring, "ring_exchange", mode), ANY_PLACEMENT),
        Peer("Linux loopback", partial(_on_loopback, mode), choices, is_sheaf=False),
    )


def _segment_cost(window: int, holes: int, trial: Trial) -> Figures:
    figures = run_program(trial, "segment_cost", [window, holes])
    if figures["flight"] < 0.75 * window or figures["holes"] < 0.95 * holes:
        raise LabError(f"a window of {window} with {holes} holes gave only {figures}")
    return figures


def _round_trip() -> Benchmark:
    sheaf, linux = _sheaf_and_linux("round-trip")
    sheaf_shared = replace(sheaf, name="Sheaf ring, one core", choices=ONE_CORE)
    linux_shared = replace(
        linux, name="Linux loopback, one core", choices=ONE_CORE | ANY_CONGESTION
    )
    return Benchmark(
        "round-trip",
        "Round trip of one byte",
        "The mean over one connection between two processes. Sheaf uses plain send and "
        "receive calls in its default loop, Linux blocking sockets.",
        [sheaf, linux, sheaf_shared, linux_shared],
        [ROUND_TRIP],
        round_trip_targets(15, sheaf, linux, sheaf_shared, linux_shared),
        seconds=1,
        topic=Topic.CONNECTIONS,
        remarks=CACHE_DISTANCE,
    )


def _idle() -> Benchmark:
    sheaf = Peer("Sheaf ring", partial(_on_ring, "ring_exchange", "idle"))
    return Benchmark(
        "idle",
        "CPU while idle",
        "The CPU clocks of both processes, from the last of 1,000 round trips on, with "
        "the connection still open.",
        [sheaf],
        [Column("idle_cpu", "Both processes", PERCENT)],
        [Target("CPU of both ends", figure(sheaf, "idle_cpu"), PERCENT, most=0.001)],
        seconds=3,
        rounds=1,
        topic=Topic.CONNECTIONS,
    )


def _connect() -> Benchmark:
    sheaf, linux = _sheaf_and_linux("connect")
    speed = ratio(sheaf, linux, "connections")
    return Benchmark(
        "connect",
        "Short connections",
        "Connect, one byte each way and close with FIN, one at a time; the client "
        "closes first. Linux gets 64,512 ports and, where it has the setting, reuses "
        "TIME-WAIT after 1 ms.",
        [sheaf, linux],
        [Column("connections", "Connections a second", PLAIN)],
        [Target("Sheaf against loopback", speed, TIMES, least=15)],
        seconds=3,
        rounds=3,
        topic=Topic.CONNECTIONS,
        remarks=f"A connection takes two round trips. {CACHE_DISTANCE}",
    )


def _crowd() -> Benchmark:
    alone = Peer("Alone", partial(_on_ring, "ring_crowd", 0), ANY_PLACEMENT)
    measure = partial(_on_ring, "ring_crowd", _CROWD)
    crowded = Peer(f"Beside {_CROWD:,}", measure, ANY_PLACEMENT)
    sizes = [
        Column(f"{end}_{kind}", f"{end.title()}, {kind}", _BYTES)
        for end in ("client", "server")
        for kind in ("counted", "resident")
    ]

    def largest(runs: Round) -> float:
        return max(runs[crowded.name][size.figure] for size in sizes)

    return Benchmark(
        "crowd",
        f"{_CROWD:,} idle connections",
        "Each has carried a byte both ways over the ring link. Their size is the "
        "growth of `sheaf_stats.memory_used` (counted) and of the resident set, "
        "divided by their number. Then one stream runs beside them.",
        [alone, crowded],
        [Column("rate", "One stream", GIGABITS), *sizes],
        [
            Target("An idle connection", largest, _BYTES, most=1024),
            Target("A stream beside them", ratio(crowded, alone), PERCENT, least=0.9),
        ],
        seconds=1,
        topic=Topic.CONNECTIONS,
    )


def _segments() -> Benchmark:
    def peer(window: str, holes: int) -> Peer:
        noun = "hole" if holes == 1 else "holes"
        name = f"{window}, {holes:,} {noun}" if holes else window
        return Peer(name, partial(_segment_cost, _WINDOWS[window], holes))

    whole = {window: peer(window, 0) for window in _WINDOWS}
    holed = {window: peer(window, _HOLES) for window in _WINDOWS_WITH_HOLES}
    smallest, *others = [*whole.values(), *holed.values()]
    cost = Column("cost", "Both ends", _NANOSECONDS, lower_is_better=True)
    return Benchmark(
        "segment",
        "CPU per segment",
        "Two stacks in one process under a virtual clock, with 1,448-byte segments and "
        "checksum offload. Only their own calls are timed, acknowledgements included. "
        "The application keeps one window posted, and the delay grows with it. With "
        "holes, separate segments of one window are dropped, and the time runs until "
        "all are repaired; it includes copying what arrives out of order, aside and "
        "then into the reads. One hole costs those copies too, so it shows what the "
        "number of holes adds.",
        [smallest, *others, peer(_WINDOWS_WITH_HOLES[-1], 1)],
        [
            cost,
            Column("sender_cost", "Sender", _NANOSECONDS),
            Column("receiver_cost", "Receiver", _NANOSECONDS),
            Column("flight", "Peak flight", MEBIBYTES),
            Column("holes", "Holes open at once", PLAIN),
        ],
        [
            Target(
                f"{other.name}, against {smallest.name}",
                ratio(other, smallest, "cost"),
                TIMES,
                most=1.5,
            )
            for other in others
        ],
        seconds=1,
        rounds=3,
        topic=Topic.SEND_PATH,
        plots=[Sweep(cost, "Window", {"No loss": whole, f"{_HOLES:,} holes": holed})],
        remarks="Neither the window nor the number of holes makes anything walk a "
        "queue. At 32 MiB the excess is that of any one hole: a window's worth is "
        "copied aside and back, through memory that no cache holds, since the posted "
        "reads reach only 128 KiB. At 4 MiB, 1,000 holes are every second segment of "
        "most of the window. Each is then resent, reported and recorded alone, while "
        "without loss a batch of segments passes through TCP as one.",
    )


BENCHMARKS = [_round_trip(), _idle(), _connect(), _crowd(), _segments()]
