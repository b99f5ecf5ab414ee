"""Runs a benchmark: finds each peer's best setting, then interleaves the peers."""

import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench.model import Benchmark, Figures, Peer, Round, Setting, Trial
from lab import Lab

_CALIBRATION_SECONDS = 1


@dataclass(frozen=True)
class Outcome:
    benchmark: Benchmark
    seconds: int
    settings: Mapping[str, Setting]  # by the peer's name
    rounds: list[Round]

    def values(self, peer: str, figure: str) -> list[float]:
        """One for each round, or none if the named peer does not report that figure."""
        runs = (figures[peer] for figures in self.rounds)
        return [run[figure] for run in runs if figure in run]


@dataclass(frozen=True)
class Runner:
    build: Path
    seconds: int | None = None  # like the next, None leaves it to the benchmark
    rounds: int | None = None
    calibrate: bool = True

    def run(self, benchmark: Benchmark) -> Outcome:
        settings = {peer.name: self._best(benchmark, peer) for peer in benchmark.peers}
        outcome = Outcome(benchmark, self.seconds or benchmark.seconds, settings, [])
        for _ in range(self.rounds or benchmark.rounds):
            outcome.rounds.append(self._next_round(outcome))
        return outcome

    def _next_round(self, outcome: Outcome) -> Round:
        benchmark, number = outcome.benchmark, len(outcome.rounds) + 1

        def measure(peer: Peer) -> tuple[str, Figures]:
            setting = outcome.settings[peer.name]
            figures = self._measure(peer, setting, outcome.seconds, number)
            _show(benchmark, f"round {number}", peer, setting, figures)
            return peer.name, figures

        peers = benchmark.peers if number % 2 else benchmark.peers[::-1]
        if benchmark.side_by_side == 1:
            return dict(map(measure, peers))
        figures: dict[str, Figures] = {}
        with ThreadPoolExecutor(benchmark.side_by_side) as threads:
            for first in range(0, len(peers), benchmark.side_by_side):
                group = peers[first : first + benchmark.side_by_side]
                figures.update(threads.map(measure, group))
        return figures

    def _best(self, benchmark: Benchmark, peer: Peer) -> Setting:
        settings = peer.settings()
        if len(settings) == 1 or not self.calibrate:
            return settings[0]
        column = benchmark.columns[0]

        def score(index: int) -> float:
            figures = self._measure(peer, settings[index], _CALIBRATION_SECONDS, 0)
            _show(benchmark, "calibration", peer, settings[index], figures)
            return figures[column.figure] * (-1 if column.lower_is_better else 1)

        scores = {index: score(index) for index in range(len(settings))}
        # One short run can be lucky, so the leaders run again.
        finalists = sorted(scores, key=scores.__getitem__)[-max(2, len(scores) // 3) :]
        return settings[max(finalists, key=lambda index: scores[index] + score(index))]

    def _measure(
        self, peer: Peer, setting: Setting, seconds: int, seed: int
    ) -> Figures:
        with Lab() as lab:
            return peer.measure(Trial(lab, self.build, seconds, seed, setting))


def _show(
    benchmark: Benchmark, phase: str, peer: Peer, setting: Setting, figures: Figures
) -> None:
    column = next(column for column in benchmark.columns if column.figure in figures)
    who = ", ".join([peer.name, *setting.values()])
    value = column.unit.text(figures[column.figure])
    sys.stderr.write(f"{benchmark.name}, {phase}: {who}: {value}\n")
