"""Outcomes as SVG. With no background and grey text, they suit light and dark pages."""

import math
import re
import statistics
from collections.abc import Sequence
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib  # type: ignore
from matplotlib.figure import Figure  # type: ignore

from bench.model import Bars, Column, Peer, Plot, Sweep, Timeline, points_of
from bench.runner import Outcome

Axes = Any  # Debian's matplotlib has no type annotations

_INK = "#787f88"
_SHEAF, _OTHER = "#3b8bdb", "#d9822b"
_LINE_COLOURS = [_SHEAF, "#2a9d6f", "#a070d0", "#d05a7a"]
_OTHER_LINE_COLOURS = [_OTHER, _INK, "#b09a20"]
_MARKERS = "osD^v"
_WIDTH = 8  # inches, like the next three
_LINES_HEIGHT = 3
_BAR_HEIGHT = 0.32
_AXIS_HEIGHT = 0.6
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "sheaf",  # or the names of elements are random
    "font.size": 9,
    "text.color": _INK,
    "axes.labelcolor": _INK,
    "axes.edgecolor": _INK,
    "xtick.color": _INK,
    "ytick.color": _INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": _INK,
    "grid.alpha": 0.25,
    "legend.frameon": False,
}


class Drawing(NamedTuple):
    path: Path
    description: str


class _Spread(NamedTuple):
    least: float
    median: float
    most: float


def _spread(outcome: Outcome, peer: Peer, column: Column) -> _Spread | None:
    """In the column's unit. None if there is no finite median to draw."""
    values = [
        each / column.unit.scale for each in outcome.values(peer.name, column.figure)
    ]
    if not values or math.isinf(statistics.median(values)):
        return None
    finite = [value for value in values if math.isfinite(value)]
    return _Spread(min(finite), statistics.median(values), max(finite))


def _label(column: Column) -> str:
    unit = column.unit.suffix.strip()
    label = f"{column.heading} ({unit})" if unit else column.heading
    return label + (", lower is better" if column.lower_is_better else "")


def _line_colours(are_sheaf: Sequence[bool]) -> list[str]:
    colours = []
    for index, is_sheaf in enumerate(are_sheaf):
        palette = _LINE_COLOURS if is_sheaf else _OTHER_LINE_COLOURS
        colours.append(palette[are_sheaf[:index].count(is_sheaf) % len(palette)])
    return colours


def _panel(axes: Axes, outcome: Outcome, peers: Sequence[Peer], column: Column) -> None:
    for row, peer in enumerate(peers):
        spread = _spread(outcome, peer, column)
        if not spread:
            continue
        axes.barh(row, spread.median, 0.62, color=_SHEAF if peer.is_sheaf else _OTHER)
        if spread.least < spread.most:
            ends = [spread.least, spread.most]
            axes.plot(ends, [row, row], color="#555b63", marker="|", linewidth=1)
        text = column.unit.number(spread.median * column.unit.scale)
        beside = {"xytext": (5, 0), "textcoords": "offset points", "va": "center"}
        axes.annotate(text, (spread.most, row), **beside)
    axes.margins(x=0.18)
    axes.set_xlim(left=0)
    axes.locator_params(axis="x", nbins=5)
    axes.set_xlabel(_label(column))
    axes.grid(axis="x")
    axes.tick_params(axis="y", length=0)


def _bars(figure: Figure, outcome: Outcome, plot: Bars) -> str:
    peers = plot.peers or outcome.benchmark.peers
    figure.set_size_inches(_WIDTH, _AXIS_HEIGHT + _BAR_HEIGHT * len(peers))
    panels = figure.subplots(1, len(plot.columns), sharey=True, squeeze=False)[0]
    for axes, column in zip(panels, plot.columns):
        _panel(axes, outcome, peers, column)
    panels[0].set_yticks(range(len(peers)), [peer.name for peer in peers])
    panels[0].set_ylim(len(peers) - 0.5, -0.5)
    return f"{', '.join(column.heading for column in plot.columns)} of each peer"


def _finish_lines(axes: Axes, across: str, column: Column) -> None:
    axes.set_xlabel(across)
    axes.set_ylabel(_label(column))
    axes.set_ylim(0, axes.get_ylim()[1] * 1.05)
    axes.grid(axis="y")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _sweep(figure: Figure, outcome: Outcome, plot: Sweep) -> str:
    axes, lines = figure.subplots(), plot.lines.values()
    ticks = list(dict.fromkeys(tick for line in lines for tick in line))
    colours = _line_colours([all(p.is_sheaf for p in line.values()) for line in lines])
    for index, (name, line) in enumerate(plot.lines.items()):
        found = {tick: _spread(outcome, line[tick], plot.column) for tick in line}
        spreads = {ticks.index(tick): each for tick, each in found.items() if each}
        least, median, most = ([s[i] for s in spreads.values()] for i in range(3))
        colour, marker = colours[index], _MARKERS[index % len(_MARKERS)]
        axes.plot(list(spreads), median, color=colour, marker=marker, label=name)
        axes.vlines(list(spreads), least, most, color=colour, linewidth=1)
    axes.set_xticks(range(len(ticks)), ticks)
    _finish_lines(axes, plot.parameter, plot.column)
    return f"{plot.column.heading} by {plot.parameter}"


def _timeline(figure: Figure, outcome: Outcome, plot: Timeline) -> str:
    """Every round is drawn: a median would hide the dips."""
    axes, peers, column = figure.subplots(), outcome.benchmark.peers, plot.column
    for peer, colour in zip(peers, _line_colours([peer.is_sheaf for peer in peers])):
        for number, figures in enumerate(outcome.rounds):
            points = points_of(figures[peer.name], column.figure)
            axes.plot(
                [time for time, _ in points if time <= plot.until],
                [y / column.unit.scale for time, y in points if time <= plot.until],
                color=colour,
                linestyle="-" if peer.is_sheaf else "--",
                linewidth=1.2,
                label=None if number else peer.name,
            )
    axes.set_xlim(left=0)
    _finish_lines(axes, "Time (s), with a line for each round", column)
    return f"{column.heading} over time"


def _render(outcome: Outcome, plot: Plot) -> tuple[str, str]:
    """The SVG, and what it shows in words."""
    text = StringIO()
    with matplotlib.rc_context(_STYLE):
        figure = Figure((_WIDTH, _LINES_HEIGHT), layout="constrained")
        if isinstance(plot, Bars):
            description = _bars(figure, outcome, plot)
        elif isinstance(plot, Sweep):
            description = _sweep(figure, outcome, plot)
        else:
            description = _timeline(figure, outcome, plot)
        blank = dict.fromkeys(["Date", "Creator", "Format", "Type"])
        figure.savefig(text, format="svg", transparent=True, metadata=blank)
    # Readers have other fonts than this machine, and no use for a millionth of a point.
    svg = re.sub(r"'DejaVu Sans'[^;\"]*", "sans-serif", text.getvalue())
    svg = re.sub(r"(\.\d\d)\d+(?=[^<>]*>)", r"\1", svg)
    return re.sub(r"(?m)^ +| +$", "", svg), description


def draw(outcome: Outcome, folder: Path) -> list[Drawing]:
    """Writes NAME.svg, then NAME-2.svg and so on."""
    benchmark = outcome.benchmark
    plots = benchmark.plots
    if plots is None:
        plots = [Bars(benchmark.columns[:1])] if len(benchmark.peers) > 1 else []
    folder.mkdir(parents=True, exist_ok=True)
    drawings = []
    for number, plot in enumerate(plots, 1):
        path = folder / f"{benchmark.name}{f'-{number}' if number > 1 else ''}.svg"
        svg, description = _render(outcome, plot)
        path.write_text(svg, encoding="utf-8")
        drawings.append(Drawing(path, description))
    return drawings
