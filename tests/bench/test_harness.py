"""The benchmarks' arithmetic, and how peers are chosen and take turns."""

import math
from pathlib import Path

from pytest import approx

from bench.compare import against, ratios_table
from bench.intervals import intervals_of, lowest_second, mean_rate, time_to_reach
from bench.machine import idle_seconds
from bench.model import PLAIN, TIMES, Benchmark, Column, Peer, Target, Unit, ratio
from bench.report import spread, targets_table
from bench.runner import Runner


def report(ends_and_bytes):
    sums = [{"end": end, "bytes": count} for end, count in ends_and_bytes]
    return {"intervals": [{"sum": total} for total in sums]}


def tenths(rates):
    pairs = [((index + 1) / 10, rate / 80) for index, rate in enumerate(rates)]
    return intervals_of(report(pairs), len(rates) / 10)


def benchmark(peers, targets=(), lower_is_better=False):
    column = Column("rate", "Rate", PLAIN, lower_is_better)
    return Benchmark("test", "", "", peers, [column], targets, rounds=3)


def test_a_sliver_cannot_pass_for_full_speed():
    intervals = intervals_of(report([(0.199, 10), (0.2, 10), (0.3, 10)]), 1)
    assert intervals == [(0, 0.199, 80), (0.199, 0.3, 160)]


def test_the_closing_exchange_is_left_out():
    intervals = intervals_of(report([(0.5, 100), (1.001, 100), (1.4, 0)]), 1)
    assert mean_rate(intervals) == approx(1600 / 1.001)


def test_ramp_up_ends_with_the_first_full_interval():
    intervals = tenths([10, 50, 95, 80, 95])
    assert time_to_reach(intervals, 90) == approx(0.3)
    assert time_to_reach(intervals, 96) == math.inf


def test_the_lowest_second_slides_and_ignores_the_ramp():
    intervals = tenths([0] * 5 + [100] * 8 + [50] * 4 + [100] * 13)
    assert lowest_second(intervals, 0.5) == approx(80)
    assert lowest_second(intervals, math.inf) == 0


def test_idle_time_includes_iowait_and_skips_the_total():
    stat = "cpu  9 9 9 900 90 9\ncpu0 1 2 3 400 50 6\ncpu1 1 2 3 500 40 6\nintr 1\n"
    assert idle_seconds(stat, 100) == [4.5, 5.4]


def test_a_spread_is_median_and_range():
    assert spread([4, 1234, 2.345], TIMES) == "4 x (2.35 to 1,234)"
    assert spread([0.3, math.inf, math.inf], Unit(" s")) == "never (0.3 to never)"
    assert spread([2, 2], TIMES) == "2 x"


def test_each_peer_runs_at_its_best_whichever_way_that_is():
    sizes = {"size": ["2", "3", "1"]}
    peer = Peer("a", lambda trial: {"rate": int(trial.setting["size"])}, sizes)
    for lower_is_better, best in [(False, 3), (True, 1)]:
        outcome = Runner(Path()).run(benchmark([peer], [], lower_is_better))
        assert outcome.rounds == [{"a": {"rate": best}}] * 3


def test_peers_take_turns_and_ratios_stay_within_a_round():
    order = []

    def peer(name, rates):
        def measure(trial):
            order.append(name)
            return {"rate": rates[trial.seed - 1]}

        return Peer(name, measure)

    a, b = peer("a", [2, 30, 40]), peer("b", [1, 30, 10])
    targets = [Target("", ratio(a, b), TIMES, least=least) for least in (2, 3)]
    rows = targets_table([Runner(Path()).run(benchmark([a, b], targets))]).splitlines()
    assert "".join(order) == "abbaab"
    assert "2 x (1 to 4) | yes" in rows[2]
    assert "2 x (1 to 4) | **no**" in rows[3]


def test_a_comparison_sets_each_of_sheafs_peers_beside_its_other_build():
    def measure(trial):
        return {"rate": {"new": 3, "old": 2}[trial.build.name], "cpu": 1}

    peers = [Peer("Sheaf", measure), Peer("Linux", None, is_sheaf=False)]
    outcome = Runner(Path("new")).run(against(benchmark(peers), Path("old")))
    (row,) = ratios_table([outcome]).splitlines()[2:]
    assert [cell.strip() for cell in row.split("|")[2:-1]] == [
        "Sheaf",
        "Rate",
        "1.5 x",
        "1 x",
    ]
