"""The command line of the benchmarks."""

import argparse
import os
import shlex
import signal
import sys
from collections.abc import Iterable
from pathlib import Path

from bench import (
    archive,
    compare,
    connections,
    gateway,
    gateway_threads,
    gateway_udp,
    layouts,
    local,
    page,
    paths,
    pingpong,
    placement,
    plots,
    preloaded,
    report,
    routing,
    streams,
    summary,
    survey,
    switch_threads,
    vhost,
)
from bench.model import Benchmark
from bench.runner import Outcome, Runner
from lab import LabError, why_unavailable

BENCHMARKS = {
    benchmark.name: benchmark
    for module in (
        streams,
        local,
        preloaded,
        layouts,
        routing,
        vhost,
        switch_threads,
        gateway,
        gateway_udp,
        gateway_threads,
        placement,
        pingpong,
        connections,
        paths,
        survey,
    )
    for benchmark in module.BENCHMARKS
}
_SUMMARY = Path(__file__).resolve().parent.parent / "docs" / "benchmarks.md"
_COUNT_MAX = 3600


def _names(text: str) -> list[Benchmark]:
    """A name that is no benchmark's stands for all those that start with it and "-"."""
    names = []
    for word in text.lower().replace(",", " ").split() or [text]:
        group = [name for name in BENCHMARKS if name.startswith(f"{word}-")]
        if word not in BENCHMARKS and not group:
            known = ", ".join(BENCHMARKS)
            raise argparse.ArgumentTypeError(
                f"no benchmark {word!r}: there are {known}"
            )
        names += [word] if word in BENCHMARKS else group
    return [BENCHMARKS[name] for name in dict.fromkeys(names)]


def _count(text: str) -> int:
    if not text.strip().isdecimal() or not 1 <= int(text) <= _COUNT_MAX:
        raise argparse.ArgumentTypeError(f"give a whole number from 1 to {_COUNT_MAX}")
    return int(text)


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python3 -m bench",
        description="Measures Sheaf beside its peers, in throw-away namespaces. "
        "The status is 1 if a benchmark could not run; a missed target is only shown.",
    )
    add = parser.add_argument
    add("--build", type=Path, required=True, metavar="DIR", help="the build folder")
    add("--only", type=_names, metavar="NAME,...", help=", ".join(BENCHMARKS))
    add("--rounds", type=_count, metavar="N", help="in place of each one's own number")
    add("--seconds", type=_count, metavar="S", help="the length of a run, likewise")
    add("--no-calibration", action="store_true", help="use each peer's first setting")
    add("--resume", action="store_true", help="skip those whose outcome is kept")
    add("--write", action="store_true", help="rewrite the pages from the kept outcomes")
    add("--against", type=Path, metavar="DIR", help="compare with another build")
    options = parser.parse_args()
    if options.against and (options.write or options.resume):
        parser.error("--against keeps no outcome: drop --write and --resume")
    if options.write and options.no_calibration:
        parser.error("--write needs every peer at its best: drop --no-calibration")
    for build in (options.build, options.against or options.build):
        if not (build / "bench" / "relay").exists():
            parser.error(f"{build} has no benchmark programs: run `make bench`")
    return options


def _run(runner: Runner, benchmark: Benchmark) -> Outcome | None:
    try:
        obstacle = why_unavailable(benchmark.needs_tap, ["iperf3"])
        if obstacle:
            raise LabError(obstacle)
        outcome = runner.run(benchmark)
    except LabError as error:
        print(f"bench: {benchmark.name} failed: {error}", file=sys.stderr)
        return None
    print(f"\n{benchmark.title}\n\n{report.peers_table(outcome)}\n", flush=True)
    return outcome


def _write_pages(kept: archive.Archive, report_folder: Path) -> bool:
    records = [record for each in BENCHMARKS.values() if (record := kept.load(each))]
    missing = summary.NEEDED - {record.outcome.benchmark.name for record in records}
    if not missing:
        text = summary.text_of(records)
    elif not (text := summary.merged(_SUMMARY.read_text(encoding="utf-8"), records)):
        names, cure = ", ".join(sorted(missing)), "add --resume to run just those"
        print(f"bench: the page still needs {names}; {cure}", file=sys.stderr)
        return False
    _SUMMARY.write_text(text, encoding="utf-8")
    print(f"\nWrote {_SUMMARY} and {page.write(records, report_folder)}")
    return True


def _compare(runner: Runner, benchmarks: Iterable[Benchmark], other: Path) -> int:
    pairs = [compare.against(benchmark, other) for benchmark in benchmarks]
    outcomes = [_run(runner, pair) for pair in pairs if pair.peers]
    print(compare.ratios_table([outcome for outcome in outcomes if outcome]))
    return 0 if all(outcomes) else 1


def main() -> int:
    options = _parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    build = Path(os.path.abspath(options.build))
    runner = Runner(build, options.seconds, options.rounds, not options.no_calibration)
    benchmarks = options.only or BENCHMARKS.values()
    if options.against:
        return _compare(runner, benchmarks, options.against.absolute())
    kept = archive.Archive(build / "bench" / "outcomes")
    origin = archive.origin_of(shlex.join(["python3", "-m", "bench", *sys.argv[1:]]))
    outcomes, failed = [], []
    for benchmark in benchmarks:
        if options.resume and kept.load(benchmark):
            continue
        outcome = _run(runner, benchmark)
        if not outcome:
            failed.append(benchmark.name)
            continue
        outcomes.append(outcome)
        if runner.calibrate:
            kept.save(archive.Record(outcome, origin))
        plots.draw(outcome, build / "bench" / "plots")
    if outcomes:
        print(report.targets_table(outcomes))
    if failed:
        unwritten = ", so the page is unchanged" if options.write else ""
        print(f"bench: {', '.join(failed)} could not run{unwritten}", file=sys.stderr)
        return 1
    return int(options.write and not _write_pages(kept, build / "bench" / "report"))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
