"""Writes the full report: a chapter for each topic, with its targets and plots."""

import statistics
import textwrap
from collections.abc import Sequence
from pathlib import Path

from bench import plots
from bench.archive import Origin, Record
from bench.report import peers_table, table, targets_table
from bench.runner import Outcome
from bench.topics import Topic

_PLOTS = "plots"
_METHOD = """\
Every run has fresh network namespaces. Where a peer has a choice (both ends pinned to
two cores, to one core or not at all; the size of its writes; Linux's congestion
control), each combination first runs for a second, the leaders run again, and the
winner is used: the tables name it. The peers then take turns, round after round, in
alternating order. A ratio is taken within each round. A figure is the median of the
rounds, with their range in brackets, and the median decides whether a target is met.
Bars show the same median and range, Sheaf's in blue and the others' in orange.
Total CPU is the whole machine's, from `/proc/stat`; 100% is one core. Stream rates are
the receiver's. Absolute figures move from run to run, so compare the ratios."""


def paragraph(text: str) -> str:
    return textwrap.fill(text, 100, break_on_hyphens=False, break_long_words=False)


def _when(origin: Origin) -> str:
    return origin.date + (f", at commit {origin.revision}" if origin.revision else "")


def how_made(records: Sequence[Record]) -> list[str]:
    parts: dict[Origin, list[str]] = {}
    for record in records:
        parts.setdefault(record.origin, []).append(record.outcome.benchmark.name)
    if len(parts) == 1:
        origin = records[0].origin
        said = f"{origin.hardware}. Measured on {_when(origin)}, by:"
        return [paragraph(said), f"    {origin.command}"]
    one_machine = len({origin.hardware for origin in parts}) == 1
    where = records[0].origin.hardware if one_machine else "On several machines"
    rows = [["Benchmarks", "Measured on", "Command", "Machine"]]
    for origin, names in parts.items():
        hardware = "" if one_machine else origin.hardware
        rows.append([", ".join(names), _when(origin), f"`{origin.command}`", hardware])
    return [
        paragraph(f"{where}. The figures were measured in {len(parts)} parts:"),
        table(rows),
    ]


def _score(outcomes: Sequence[Outcome]) -> str:
    verdicts = [
        target.is_met(statistics.median(map(target.value, outcome.rounds)))
        for outcome in outcomes
        for target in outcome.benchmark.targets
    ]
    return f"{sum(verdicts)} of {len(verdicts)}" if verdicts else ""


def _contents(chapters: dict[Topic, list[Outcome]]) -> str:
    rows = [["Chapter", "A finding of", "Benchmarks", "Targets met"]]
    for topic, outcomes in chapters.items():
        title = topic.value.title
        link = f"[{title}](#{title.lower().replace(' ', '-')})"
        names = ", ".join(outcome.benchmark.name for outcome in outcomes)
        rows.append([link, topic.value.origin, names, _score(outcomes)])
    return table(rows)


def _section(outcome: Outcome, folder: Path) -> list[str]:
    benchmark = outcome.benchmark
    runs = f"Rounds: {len(outcome.rounds)}, of {outcome.seconds} s."
    if benchmark.side_by_side > 1:
        runs += f" Total CPU covers the {benchmark.side_by_side} that run side by side."
    drawings = plots.draw(outcome, folder / _PLOTS)
    return [
        f"### {benchmark.title} (`{benchmark.name}`)",
        paragraph(f"{benchmark.method} {runs}"),
        *(f"![{each.description}]({_PLOTS}/{each.path.name})" for each in drawings),
        peers_table(outcome),
        *map(paragraph, benchmark.remarks.split("\n\n")),
    ]


def _chapter(topic: Topic, outcomes: Sequence[Outcome], folder: Path) -> list[str]:
    chapter = topic.value
    parts = [f"## {chapter.title}", paragraph(chapter.claim)]
    if chapter.origin:
        parts.append(paragraph(f"**Then** ({chapter.origin}): {chapter.figures}"))
    parts.append(targets_table(outcomes))
    return parts + [part for each in outcomes for part in _section(each, folder)]


def write(records: Sequence[Record], folder: Path) -> Path:
    """Replaces the page and its plots, and returns the page."""
    outcomes = [record.outcome for record in records]
    chapters = {
        topic: own
        for topic in Topic
        if (own := [each for each in outcomes if each.benchmark.topic == topic])
    }
    for old in (folder / _PLOTS).glob("*.svg"):
        old.unlink()
    parts = [
        "# Benchmarks",
        "Sheaf beside the kernel and other stacks, and five findings of the BSD and "
        "Xen stacks measured again.",
        _contents(chapters),
    ]
    for topic, own in chapters.items():
        parts += _chapter(topic, own, folder)
    parts += ["## Method", _METHOD, *how_made(records)]
    path = folder / "benchmarks.md"
    path.write_text("\n\n".join(filter(None, parts)) + "\n", encoding="utf-8")
    return path
