"""The docs page: how it was made, the targets, then a chapter for each topic."""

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
_RUNNING = """\
`make bench` runs every benchmark and writes this page. Those that use TAP need access
to `/dev/net/tun`. `BENCH_FLAGS` replaces its `--write` with other options:

| Option | Effect |
| --- | --- |
| `--only NAME,...` | Runs just those. Outcomes and plots stay in `build/bench`. |
| `--resume` | Skips those whose outcome is already there. |
| `--write` | Then writes this page, if every outcome is there. |
| `--rounds N`, `--seconds S` | Replace each benchmark's own numbers. |
| `--no-calibration` | Uses each peer's first setting, and keeps no outcome. |
| `--against DIR` | Compares Sheaf with another build of it, in interleaved runs. |"""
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


def _paragraph(text: str) -> str:
    return textwrap.fill(text, 100, break_on_hyphens=False, break_long_words=False)


def _when(origin: Origin) -> str:
    return origin.date + (f", at commit {origin.revision}" if origin.revision else "")


def _making(records: Sequence[Record]) -> list[str]:
    parts: dict[Origin, list[str]] = {}
    for record in records:
        parts.setdefault(record.origin, []).append(record.outcome.benchmark.name)
    if len(parts) == 1:
        origin = records[0].origin
        return [f"Measured on {_when(origin)}, by:", f"    {origin.command}"]
    one_machine = len({origin.hardware for origin in parts}) == 1
    rows = [["Benchmarks", "Measured on", "Command", "Machine"]]
    for origin, names in parts.items():
        hardware = "" if one_machine else origin.hardware
        rows.append([", ".join(names), _when(origin), f"`{origin.command}`", hardware])
    return [
        f"The figures on this page were measured in {len(parts)} parts:",
        table(rows),
    ]


def _hardware(records: Sequence[Record]) -> str:
    machines = {record.origin.hardware for record in records}
    where = machines.pop() if len(machines) == 1 else "Measured on several machines"
    return _paragraph(f"{where}. [Method](#method) has the commands.")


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


def _section(outcome: Outcome, docs: Path) -> list[str]:
    benchmark = outcome.benchmark
    runs = f"Rounds: {len(outcome.rounds)}, of {outcome.seconds} s."
    if benchmark.side_by_side > 1:
        runs += f" Total CPU covers the {benchmark.side_by_side} that run side by side."
    drawings = plots.draw(outcome, docs / _PLOTS)
    return [
        f"### {benchmark.title} (`{benchmark.name}`)",
        _paragraph(f"{benchmark.method} {runs}"),
        *(f"![{each.description}]({_PLOTS}/{each.path.name})" for each in drawings),
        peers_table(outcome),
        *map(_paragraph, benchmark.remarks.split("\n\n")),
    ]


def _chapter(topic: Topic, outcomes: Sequence[Outcome], docs: Path) -> list[str]:
    chapter = topic.value
    parts = [f"## {chapter.title}", _paragraph(chapter.claim)]
    if chapter.origin:
        parts.append(_paragraph(f"**Then** ({chapter.origin}): {chapter.figures}"))
    parts.append(targets_table(outcomes))
    return parts + [part for each in outcomes for part in _section(each, docs)]


def write(records: Sequence[Record], docs: Path) -> Path:
    """Replaces the page and its plots, and returns the page."""
    outcomes = [record.outcome for record in records]
    chapters = {
        topic: own
        for topic in Topic
        if (own := [each for each in outcomes if each.benchmark.topic == topic])
    }
    for old in (docs / _PLOTS).glob("*.svg"):
        old.unlink()
    parts = [
        "# Benchmarks",
        "Sheaf beside the kernel and other stacks, and five findings of the BSD and "
        "Xen stacks measured again.",
        _hardware(records),
        _contents(chapters),
    ]
    for topic, own in chapters.items():
        parts += _chapter(topic, own, docs)
    parts += ["## Method", _METHOD, *_making(records), _RUNNING]
    path = docs / "benchmarks.md"
    path.write_text("\n\n".join(filter(None, parts)) + "\n", encoding="utf-8")
    return path
