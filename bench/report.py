"""Outcomes as Markdown tables, which also read well in a terminal."""

import statistics
from collections.abc import Sequence

from bench.model import TOTAL_CPU, Unit
from bench.runner import Outcome


def spread(values: Sequence[float], unit: Unit) -> str:
    """The median, and the range unless that says nothing more."""
    median = unit.text(statistics.median(values))
    least, most = unit.number(min(values)), unit.number(max(values))
    return median if least == most else f"{median} ({least} to {most})"


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the heading. Columns with nothing under it are left out."""
    columns = [column for column in zip(*rows) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    heading, *body = (list(map(str.ljust, row, widths)) for row in zip(*columns))
    rule = ["-" * width for width in widths]
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, rule, *body])


def targets_table(outcomes: Sequence[Outcome]) -> str:
    rows = [["Benchmark", "What", "Target", "Measured", "Met"]]
    for outcome in outcomes:
        for target in outcome.benchmark.targets:
            values = [target.value(figures) for figures in outcome.rounds]
            verdict = "yes" if target.is_met(statistics.median(values)) else "**no**"
            row = [target.title, target.wording(), spread(values, target.unit), verdict]
            rows.append([outcome.benchmark.name, *row])
    return table(rows)


def peers_table(outcome: Outcome) -> str:
    benchmark = outcome.benchmark
    columns = [*benchmark.columns, TOTAL_CPU]
    rows = [["Peer", "Setting", *(column.heading for column in columns)]]
    for peer in benchmark.peers:
        row = [peer.name, ", ".join(outcome.settings[peer.name].values())]
        for column in columns:
            values = outcome.values(peer.name, column.figure)
            row.append(spread(values, column.unit) if values else "")
        rows.append(row)
    return table(rows)
