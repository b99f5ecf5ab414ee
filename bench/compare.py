"""Sheaf's own figures in one build, as a multiple of those in another."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from bench.model import TIMES, Benchmark, Figures, Peer, Trial, ratio
from bench.report import spread, table
from bench.runner import Outcome


def _in_build(peer: Peer, build: Path) -> Peer:
    def measure(trial: Trial) -> Figures:
        return peer.measure(dataclasses.replace(trial, build=build))

    return dataclasses.replace(peer, name=f"{peer.name}, other build", measure=measure)


def against(benchmark: Benchmark, build: Path) -> Benchmark:
    """Has each of Sheaf's peers take turns with itself in `build`, and no other."""
    ours = (peer for peer in benchmark.peers if peer.is_sheaf)
    peers = [twin for peer in ours for twin in (peer, _in_build(peer, build))]
    return dataclasses.replace(benchmark, peers=peers, targets=[], side_by_side=1)


def ratios_table(outcomes: Sequence[Outcome]) -> str:
    """For the outcomes of what against() returned."""
    rows = [["Benchmark", "Peer", "Figure", "Of the other build's", "Total CPU"]]
    for outcome in outcomes:
        benchmark = outcome.benchmark
        for peer, twin in zip(benchmark.peers[::2], benchmark.peers[1::2]):
            column = next(
                c for c in benchmark.columns if outcome.values(peer.name, c.figure)
            )
            row = [benchmark.name, peer.name, column.heading]
            for figure in (column.figure, "cpu"):
                known = outcome.values(twin.name, figure)
                values = map(ratio(peer, twin, figure), outcome.rounds)
                row.append(spread(list(values), TIMES) if known and all(known) else "")
            rows.append(row)
    return table(rows)
