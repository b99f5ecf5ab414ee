"""Kept outcomes, and the page and plots that are made from them."""

import math
import re
from dataclasses import replace
from xml.etree import ElementTree

from bench import page, plots, summary
from bench.__main__ import BENCHMARKS
from bench.archive import Archive, Origin, Record
from bench.model import (
    GIGABITS,
    TIMES,
    Bars,
    Benchmark,
    Column,
    Peer,
    Sweep,
    Target,
    Timeline,
    points_of,
    ratio,
    series,
)
from bench.runner import Outcome
from bench.topics import Topic

RATE = Column("rate", "Rate", GIGABITS)
OURS, THEIRS = Peer("ours & <co>", dict), Peer("theirs", dict, is_sheaf=False)
TARGETS = [Target(f"{n} x", ratio(OURS, THEIRS), TIMES, least=n) for n in (2, 9)]
DUEL = Benchmark("duel", "A duel", "How.", [OURS, THEIRS], [RATE], TARGETS)
ORIGIN = Origin("python3 -m bench --write", "2001-02-03", "An abacus", "abc123")


def outcome(benchmark=DUEL, ours=(6e9, 1.234e9, 7e9)):
    course = series("rate", [(0.1, 1e9), (0.2, 2e9)])
    rounds = [
        {OURS.name: {"rate": rate} | course, THEIRS.name: {"rate": 0.125e10}}
        for rate in ours
    ]
    return Outcome(benchmark, 1, {OURS.name: {}, THEIRS.name: {}}, rounds)


def words(path):
    texts = ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")
    return {text.text for text in texts}


def test_an_outcome_comes_back_as_it_was_kept(tmp_path):
    record = Record(outcome(ours=[1, math.inf]), ORIGIN)
    assert Archive(tmp_path).load(DUEL) is None
    Archive(tmp_path).save(record)
    assert Archive(tmp_path).load(DUEL) == record


def test_an_outcome_of_another_definition_or_cut_short_is_not_used(tmp_path):
    archive = Archive(tmp_path)
    archive.save(Record(outcome(), ORIGIN))
    tuned = replace(THEIRS, choices={"size": ["1", "2"]})
    unmeasured = Target("", ratio(OURS, THEIRS, "delay"), TIMES)
    assert archive.load(replace(DUEL, peers=[OURS])) is None
    assert archive.load(replace(DUEL, peers=[OURS, tuned])) is None
    assert archive.load(replace(DUEL, targets=[unmeasured])) is None
    (tmp_path / "duel.json").write_text('{"origin": ')
    assert archive.load(DUEL) is None


def test_a_series_is_in_order_of_time():
    figures = series("rate", [(10, 1), (9, 2)]) | {"rate": 3, "rates@1": 4}
    assert points_of(figures, "rate") == [(9, 2), (10, 1)]


def test_every_kind_of_plot_is_labelled_small_and_repeatable(tmp_path):
    sweep = Sweep(RATE, "Size", {"Both": {"small": OURS, "large": THEIRS}})
    drawn = outcome(replace(DUEL, plots=[Bars([RATE]), sweep, Timeline(RATE)]))
    first, again = (plots.draw(drawn, tmp_path / name) for name in "ab")
    assert {OURS.name, "Rate (Gb/s)", "6", "1.25"} <= words(first[0].path)
    assert {"Both", "Size", "small", "large"} <= words(first[1].path)
    assert {OURS.name, "Rate (Gb/s)", "0.025"} <= words(first[2].path)
    for one, other in zip(first, again):
        assert one.path.read_bytes() == other.path.read_bytes()
        assert one.path.stat().st_size < 15_000


def test_a_figure_that_was_never_reached_has_no_bar(tmp_path):
    [drawing] = plots.draw(outcome(ours=[1e9, math.inf, math.inf]), tmp_path)
    assert "1.25" in words(drawing.path) and "never" not in words(drawing.path)


def test_the_page_has_chapters_plots_and_remarks(tmp_path):
    (tmp_path / "plots").mkdir()
    (tmp_path / "plots" / "old.svg").touch()
    finding = replace(DUEL, name="finding", topic=Topic.HEADROOM, remarks="Because.")
    records = [Record(outcome(each), ORIGIN) for each in (finding, DUEL)]
    text = page.write(records, tmp_path).read_text()
    headings = re.findall(r"^## (.*)", text, re.MULTILINE)
    assert headings == ["The main job", "Writable headroom", "Method"]
    shown = re.findall(r"!\[.+\]\(plots/(.+)\)", text)
    assert shown == sorted(path.name for path in (tmp_path / "plots").iterdir())
    for expected in ("1 of 2", "An abacus", "125,000", "\nBecause.\n", ORIGIN.command):
        assert expected in text
    assert "parts" not in text


def test_the_page_tells_of_a_run_in_parts(tmp_path):
    later = Origin("python3 -m bench --only other", "2001-02-04", "A slide rule", "")
    other = outcome(replace(DUEL, name="other"))
    records = [Record(outcome(), ORIGIN), Record(other, later)]
    text = page.write(records, tmp_path).read_text()
    assert "in 2 parts" in text and "several machines" in text
    assert re.search(r"\| duel .*2001-02-03, at commit abc123 .*An abacus", text)
    assert re.search(r"\| other .*2001-02-04 .*--only other.*A slide rule", text)


def test_the_summary_shows_the_advantage_over_the_best_rival():
    third = Peer("third", dict, is_sheaf=False)
    rounds = [
        {
            peer.name: {"rate": rate, "cpu": cpu}
            for peer, rate, cpu in [
                (OURS, ours, 1.5),
                (THEIRS, 2e9, 1),
                (third, 4e9, 2),
            ]
        }
        for ours in (8e9, 2e9, 12e9)
    ]
    row = summary.Row("It", "duel", OURS.name, [THEIRS.name, "", third.name])

    def cells(column):
        benchmark = replace(DUEL, peers=[OURS, THEIRS, third], columns=[column])
        return summary.cells(row, Outcome(benchmark, 1, {}, rounds))

    rates, loads = ["8 Gb/s", "2 Gb/s", "", "4 Gb/s"], "150%, 100%, 200%"
    assert cells(RATE) == ["It", *rates, "2 x (0.5 to 3)", loads]
    assert cells(replace(RATE, lower_is_better=True))[-2] == "0.25 x (0.167 to 1)"


def records_of(names, value=1, origin=ORIGIN):
    def record(benchmark):
        figures = {column.figure: value for column in benchmark.columns} | {"cpu": 1}
        rounds = [{peer.name: figures for peer in benchmark.peers}]
        return Record(Outcome(benchmark, 1, {}, rounds), origin)

    return [record(BENCHMARKS[name]) for name in names]


def test_a_group_that_is_measured_again_replaces_only_its_section():
    def sections(text):
        return dict(part.split("\n", 1) for part in text.split("\n## "))

    old = summary.text_of(records_of(summary.NEEDED))
    names = [name for name in BENCHMARKS if name.startswith("local-")]
    again = records_of(names, 7000, replace(ORIGIN, hardware="A slide rule"))
    new = summary.merged(old, again)
    before, after = sections(old), sections(new)
    assert list(before) == list(after)
    assert [title for title in after if after[title] != before[title]] == [
        "Local services"
    ]
    assert "7 k/s" in after["Local services"] and "slide" in after["Local services"]
    without = old.replace(f"\n## Local services\n{before['Local services']}", "")
    assert summary.merged(without, again) == summary.merged(new, again) == new
    assert summary.merged(old, again[1:]) == ""


def test_the_summary_names_only_peers_and_figures_that_exist():
    text = summary.text_of(records_of(summary.NEEDED))
    assert text.count("**In Sheaf**") == 5 and "An abacus" in text
    assert "target" not in text.lower() and "{" not in text
