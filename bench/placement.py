"""Benchmarks of what a paced stream costs: copies against placement."""

from functools import partial

from bench.machine import ANY_PLACEMENT
from bench.model import (
    GIGABITS,
    PERCENT,
    Bars,
    Benchmark,
    Column,
    Figures,
    Peer,
    Target,
    Trial,
    figure,
    ratio,
)
from bench.tools import run_pair
from bench.topics import Topic

_RATE = 20 * 10**9
_SMALL, _LARGE = 2**16, 2**20
_READS = {"1 MiB reads": _LARGE, "128 KiB reads": 2**17}
_COST = Column("cost", "Total CPU for 20 Gb/s", PERCENT, lower_is_better=True)
_RECEIVER = Column("receiver", "Receiver's CPU", PERCENT, lower_is_better=True)
_PLACED = Column("placed", "Placed directly", PERCENT)


def _paced(path: str, send: str, receive: str, length: int, trial: Trial) -> Figures:
    host = trial.lab.namespace()
    if path == "tap":
        host.add_tap("tap0", "192.0.2.1/24")
    elif path == "loopback":
        host.ip("link set lo mtu 1500")
        length = _READS[trial.setting["reads"]]
    elif path != "bare":
        path = str(trial.lab.folder / "ring")
    figures = run_pair(trial, "paced", [_RATE, path, send, receive, length], host)
    return figures | {"cost": figures["cpu"] * _RATE / figures["rate"]}


def _peer(name: str, path: str, send: str, receive: str, length: int) -> Peer:
    return Peer(name, partial(_paced, path, send, receive, length), ANY_PLACEMENT)


def _placement() -> Benchmark:
    linux = Peer(
        "Linux on loopback",
        partial(_paced, "loopback", "copy", "copy", _LARGE),
        {**ANY_PLACEMENT, "reads": list(_READS)},
        is_sheaf=False,
    )
    bare = Peer(
        "Bare pipe into 2 x 1 MiB",
        partial(_paced, "bare", "copy", "copy", _LARGE),
        ANY_PLACEMENT,
        is_sheaf=False,
    )
    copying = [
        _peer("Ring: copying send, plain receive", "ring", "copy", "copy", _SMALL),
        _peer("Ring: zero-copy send, plain receive", "ring", "post", "copy", _SMALL),
    ]
    ring = [
        _peer("Ring: placed in 2 x 64 KiB", "ring", "post", "post", _SMALL),
        _peer("Ring: placed in 2 x 1 MiB", "ring", "post", "post", _LARGE),
    ]
    missing = _peer("Ring: 2 x 1 MiB, wired misses", "ring", "post", "rewire", _LARGE)
    plain_tap = _peer("TAP: plain receive", "tap", "copy", "copy", _SMALL)
    tap = [
        _peer("TAP: placed in 2 x 64 KiB", "tap", "copy", "post", _SMALL),
        _peer("TAP: placed in 2 x 1 MiB", "tap", "copy", "post", _LARGE),
    ]
    targets = [
        Target(
            f"{peer.name}, CPU against Linux's",
            ratio(peer, linux, "cost"),
            PERCENT,
            most=most,
        )
        for peer, most in zip(ring, (0.33, 0.25))
    ] + [
        Target(f"{peer.name}, share", figure(peer, "placed"), PERCENT, least=least)
        for peers, least in ((ring, 0.95), (tap, 0.9))
        for peer in peers
    ]
    return Benchmark(
        "placement",
        "Copies against placement, at 20 Gb/s",
        "The sender starts 1 MiB every 419 µs, at MTU 1500 with offloads and the "
        "loop's default spinning. Total CPU is scaled to 20 Gb/s, so a peer gains "
        "nothing by falling behind. On the ring, what is placed is copied once, from "
        "the sender's buffer, and every placing peer has a zero-copy sender. On TAP "
        "the sender is a Linux socket, and only bytes that Sheaf never copied count as "
        "placed. For misses, `sheaf_memory_changed()` precedes every read. The bare "
        "pipe is the limit: its sender sleeps and wakes the receiver, which copies "
        "from shared memory and never answers.",
        [linux, bare, *copying, *ring, missing, plain_tap, *tap],
        [
            _COST,
            _RECEIVER,
            Column("rate", "Rate", GIGABITS),
            _PLACED,
            Column("hits", "Wired hits", PERCENT),
        ],
        targets,
        seconds=1,
        needs_tap=True,
        topic=Topic.PLACEMENT,
        plots=[Bars([_COST, _RECEIVER])],
        remarks="A network card made the finding's one copy. Here the receiver makes "
        "it on the ring, and the kernel on TAP, so the receiver's load cannot fall "
        "below a copy's, and the size of the buffers hardly matters. On the ring the "
        "copy is about a third of the total. Another third is the sender's timer, "
        "which is slow in a virtual machine, so the bare pipe itself takes about a "
        "quarter of Linux's CPU. Sheaf adds the wake-up that completes the write, and "
        "about 4 µs of protocol for each MiB. Every peer is cheapest on one core, "
        "where its wake-ups cross no cores. A plain receive also copies only once "
        "while it keeps up. A wired miss costs little, because wiring is rationed and "
        "these pages are resident already.",
    )


BENCHMARKS = [_placement()]
