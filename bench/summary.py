"""Writes docs/benchmarks.md: each use beside its peers, and the five findings."""

import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bench.archive import Record
from bench.local import COST
from bench.model import TIMES, TOTAL_CPU
from bench.page import how_made, paragraph
from bench.report import spread, table
from bench.runner import Outcome
from bench.topics import Topic

Outcomes = Mapping[str, Outcome]  # by the benchmark's name


@dataclass(frozen=True)
class Row:
    """A benchmark's first column, for one of Sheaf's peers and for its rivals."""

    title: str
    benchmark: str
    sheaf: str
    rivals: Sequence[str]  # one for each of the use's; "" where it has no figure


@dataclass(frozen=True)
class Use:
    title: str
    method: str
    rivals: Sequence[str]
    rows: Sequence[Row]
    shows_cost: bool = False  # the CPU time of a request
    remark: str = ""  # like a Finding's sentence and figures
    figures: Sequence[tuple[str, str, str]] = ()

    def needed(self) -> set[str]:
        names = {row.benchmark for row in self.rows}
        return names | {name for name, _, _ in self.figures}


@dataclass(frozen=True)
class Finding:
    """`now` is a sentence with a {} for each figure: a benchmark, a peer, a column."""

    topic: Topic
    now: str
    figures: Sequence[tuple[str, str, str]]


def _gateway(title: str, name: str) -> Row:
    return Row(title, f"gateway-{name}", "Sheaf", ["pasta", "slirp4netns"])


def _paired(title: str, benchmark: str, rival: str, case: str) -> Row:
    return Row(title, benchmark, f"Sheaf, {case}", [f"{rival}, {case}"])


def _local(title: str, name: str, case: str, rival: str = "Loopback") -> Row:
    return _paired(title, f"local-{name}", rival, case)


def _cases(title: str, name: str, *cases: str) -> list[Row]:
    return [_local(f"{title}{case}", name, case) for case in cases]


USES = [
    Use(
        "Sandboxes and containers",
        "`sheaf run` and the drop-ins share one gateway. The client runs in the guest "
        "and the server on the host, at an address that is not a loopback one. "
        "Throughput is measured with iperf3, and UDP counts the 1,400-byte datagrams "
        "that arrive. The MTU is 65520 unless a row says otherwise.",
        ["pasta", "slirp4netns"],
        [
            _gateway("Upload", "out-65520"),
            _gateway("Download", "in-65520"),
            _gateway("Upload, MTU 1500", "out-1500"),
            _gateway("Download, MTU 1500", "in-1500"),
            _gateway("128 uploads at once", "streams"),
            _gateway("128 downloads at once", "streams-in"),
            _gateway("UDP upload, MTU 1500", "udp-out"),
            _gateway("UDP download, MTU 1500", "udp-in"),
            _gateway("Latency, 1-byte round trip", "round-trip"),
            _gateway("New connections a second", "connect"),
            Row("Start-up, running `true`", "gateway-start", "Sheaf", ["pasta", ""]),
            _gateway("Memory, 5,000 connections", "memory"),
        ],
    ),
    Use(
        "Several guests",
        "Two guests flood one `sheaf gateway` with 64-byte datagrams. It starts "
        "threads by itself, and its rival is the same gateway with `--threads 1`.",
        ["One thread"],
        [Row("Two busy guests", "gateway-threads", "By default", ["One thread"])],
    ),
    Use(
        "Virtual machines",
        "`sheaf switch` or DPDK's testpmd forwards between two vhost-user ports on one "
        "core. A second testpmd drives both ports, because an emulated guest would say "
        "nothing about speed. Neither has huge pages.",
        ["DPDK"],
        [
            _paired("64-byte frames", "vhost", "DPDK", "64 bytes"),
            _paired("1,500-byte frames", "vhost", "DPDK", "1500 bytes"),
        ],
    ),
    Use(
        "Local services",
        "Debian's unmodified programs talk over 127.0.0.1, with `sheaf exec` in front "
        "of both and without it. Redis answers GET requests without pipelining, nginx "
        "sends a small file to wrk, and PostgreSQL serves `pgbench -S`. **CPU a "
        "request** is the time of both programs together; for iperf3, a request is a "
        "write of 128 KiB.",
        ["Linux"],
        [
            *_cases("", "iperf3", "iperf3"),
            _local("Latency, 1-byte round trip", "round-trip", "1 byte"),
            *_cases("Redis, ", "redis", "1 client", "50 clients"),
            *_cases("nginx, ", "nginx", "kept alive", "not kept alive"),
            *_cases("PostgreSQL, ", "pgbench", "1 client", "8 clients"),
            *(
                _local(f"Against its Unix socket, {n}", "pgbench", n, "Unix socket")
                for n in ("1 client", "8 clients")
            ),
            *_cases("One core: ", "one-core", "Redis, 1 client", "nginx"),
            *_cases("64 busy processes: ", "busy", "iperf3", "nginx"),
            *_cases("Half a core: ", "quota", "Redis, 1 client", "pgbench, 8 clients"),
            *_cases("Plain client: ", "plain-peer", "Redis, 1 client"),
        ],
        shows_cost=True,
        remark="Each of 10,000 idle connections takes {} of memory for both ends "
        "together if it was never used, {} after small requests, and {} after 256 KiB "
        "each way. All of them together then take {} of a core.",
        figures=[
            ("local-idle", "Sheaf, unused", "memory"),
            ("local-idle", "Sheaf, after small requests", "memory"),
            ("local-idle", "Sheaf, after 256 KiB each way", "memory"),
            ("local-idle", "Sheaf, after 256 KiB each way", "load"),
        ],
    ),
    Use(
        "Programs on a ring link",
        "Debian's unmodified programs run under `sheaf exec --link` at both ends of a "
        "ring link, and again on the kernel's loopback device. Redis answers GET "
        "requests without pipelining.",
        ["Linux loopback"],
        [
            Row("iperf3", "exec-iperf3", "Under sheaf exec", ["On loopback"]),
            _paired(
                "Latency, 1-byte round trip",
                "exec-round-trip",
                "Loopback",
                "best placement",
            ),
            _paired("The same on one core", "exec-round-trip", "Loopback", "one core"),
            _paired("Redis, 1 client", "exec-redis", "Loopback", "1 client"),
            _paired("Redis, 50 clients", "exec-redis", "Loopback", "50 clients"),
        ],
    ),
    Use(
        "The embedded library",
        "On a ring link both processes use the library, and Linux is its loopback "
        "device. On TAP, at MTU 1500, the other end is a Linux socket, and Linux is "
        "two namespaces joined by veth. lwIP is Debian's build, whose window is 64 "
        "KiB.",
        ["Linux", "lwIP"],
        [
            Row(
                "Ring: throughput",
                "ring",
                "Sheaf, front to back",
                ["iperf3 on loopback", ""],
            ),
            Row(
                "Ring: throughput on one core",
                "ring-one-core",
                "Sheaf",
                ["iperf3 on loopback", ""],
            ),
            Row(
                "Ring: plain calls of 16 KiB",
                "ring-plain",
                "Ring, 16 KiB",
                ["Loopback, 16 KiB", ""],
            ),
            Row(
                "Ring: latency, 1-byte round trip",
                "round-trip",
                "Sheaf ring",
                ["Linux loopback", ""],
            ),
            Row(
                "Ring: the same on one core",
                "round-trip",
                "Sheaf ring, one core",
                ["Linux loopback, one core", ""],
            ),
            Row(
                "Ring: new connections a second",
                "connect",
                "Sheaf ring",
                ["Linux loopback", ""],
            ),
            Row(
                "TAP: sending",
                "tap",
                "Sheaf to Linux",
                ["Linux to Linux over veth", "lwIP to Linux"],
            ),
            Row(
                "TAP: receiving",
                "tap",
                "Linux to Sheaf",
                ["Linux to Linux over veth", "Linux to lwIP"],
            ),
        ],
    ),
]

FINDINGS = [
    Finding(
        Topic.DEVICE_LIMITS,
        "A stream of 64 KiB buffers runs at {} when they are aligned and at {} when "
        "they cross pages, with no copy. With 4 KiB buffers the rates are {} and {}. "
        "One table of 32 pages keeps {} of 40 interfaces busy.",
        [
            ("pages", "64 KiB, aligned", "rate"),
            ("pages", "64 KiB, crossing", "rate"),
            ("pages", "4 KiB, aligned", "rate"),
            ("pages", "4 KiB, crossing", "rate"),
            ("grants", "32 pages", "busy"),
        ],
    ),
    Finding(
        Topic.SCATTER_GATHER,
        "The ring carries {} without scatter-gather. With it, it carries {} at MTU "
        "1500, {} at 16436, {} at 60040, and {} with TSO at MTU 1500. `memcpy` reaches "
        "{}.",
        [
            ("scatter-gather", peer, "rate")
            for peer in (
                "Ring, no scatter-gather",
                "Ring, MTU 1500",
                "Ring, MTU 16436",
                "Ring, MTU 60040",
                "Ring, TSO at MTU 1500",
                "memcpy",
            )
        ],
    ),
    Finding(
        Topic.HEADROOM,
        "One core routes 64-byte packets between rings at {} with writable buffers, "
        "and at {} with shared ones. DPDK's testpmd swaps their addresses at {}, and "
        "Linux routes them at {}.",
        [
            ("routing", "Sheaf, writable buffers", "rate"),
            ("routing", "Sheaf, buffers forced shared", "rate"),
            ("routing", "DPDK macswap", "rate"),
            ("routing", "Linux forwarding", "rate"),
        ],
    ),
    Finding(
        Topic.SEND_PATH,
        "A segment costs both ends together {} of CPU with a window of 64 KiB, and {} "
        "with one of 32 MiB. At 1 Gb/s and 22 ms, Sheaf reaches 90% of the link's rate "
        "in {}, and Linux in {}.",
        [
            ("segment", "64 KiB", "cost"),
            ("segment", "32 MiB", "cost"),
            ("ramp-22ms", "Sheaf sends", "reached"),
            ("ramp-22ms", "Linux to Linux", "reached"),
        ],
    ),
    Finding(
        Topic.PLACEMENT,
        "Moving 20 Gb/s over the ring takes {} of a core with a copying send and a "
        "plain receive, {} with placement into 2 x 64 KiB, and {} into 2 x 1 MiB. "
        "Linux's loopback device takes {}. On TAP the kernel makes the one copy: a "
        "plain receive takes {}, and placement into 2 x 1 MiB takes {}.",
        [
            ("placement", peer, "cost")
            for peer in (
                "Ring: copying send, plain receive",
                "Ring: placed in 2 x 64 KiB",
                "Ring: placed in 2 x 1 MiB",
                "Linux on loopback",
                "TAP: plain receive",
                "TAP: placed in 2 x 1 MiB",
            )
        ],
    ),
]

# The benchmarks that the page is made from.
NEEDED = {name for use in USES for name in use.needed()} | {
    name for finding in FINDINGS for name, _, _ in finding.figures
}

_INTRODUCTION = (
    "This page compares Sheaf's throughput, latency, CPU and memory with those of the "
    "tools that it can replace. **Advantage** says how many times better Sheaf is than "
    "the best other tool in its row, so under 1 x it is worse. **CPU** is the load of "
    "the whole machine, for each tool in turn; 100% is one core. Figures are medians, "
    "with the range in brackets. The machine is noisy, so trust the ratios more than "
    "the rates."
)
_METHOD = (
    "Every run has fresh network namespaces. Where a tool has a choice (pinning to "
    "cores, the size of writes, buffers, Linux's congestion control), each combination "
    "first runs for a second and the best one is used. The tools then take turns for "
    "up to five rounds, in alternating order, and each ratio is taken within a round. "
    "Rates are counted by the receiver, and CPU comes from `/proc/stat`. The host "
    "moves this machine's two CPUs between runs. While they share no cache, figures "
    "for shared memory between two cores are 2 to 4 times worse."
)
_RUNNING = (
    "`make bench` runs all the benchmarks, in about 45 minutes, and rewrites this "
    "page. It also writes a full report with plots, each tool's settings and more "
    "cases, such as packet loss and 100,000 connections. "
    "[bench/README.md](../bench/README.md) says how to run only some, and how to "
    "compare two builds."
)


def _advantage(outcome: Outcome, row: Row) -> list[float]:
    column = outcome.benchmark.columns[0]
    ours = outcome.values(row.sheaf, column.figure)
    rivals = zip(*(outcome.values(each, column.figure) for each in row.rivals if each))
    if column.lower_is_better:
        return [min(theirs) / own for own, theirs in zip(ours, rivals)]
    return [own / max(theirs) for own, theirs in zip(ours, rivals)]


def cells(row: Row, outcome: Outcome, shows_cost: bool = False) -> list[str]:
    column = outcome.benchmark.columns[0]
    peers = [row.sheaf, *row.rivals]

    def median(peer: str, figure: str) -> float:
        return statistics.median(outcome.values(peer, figure))

    figures = [peer and column.unit.text(median(peer, column.figure)) for peer in peers]
    loads = [
        ", ".join(each.unit.text(median(peer, each.figure)) for peer in peers if peer)
        for each in [COST] * shows_cost + [TOTAL_CPU]
    ]
    advantage = spread(_advantage(outcome, row), TIMES)
    return [row.title, *figures, advantage, *loads]


def _filled(
    sentence: str, figures: Sequence[tuple[str, str, str]], outcomes: Outcomes
) -> str:
    def text(name: str, peer: str, figure: str) -> str:
        columns = {column.figure: column for column in outcomes[name].benchmark.columns}
        return spread(outcomes[name].values(peer, figure), columns[figure].unit)

    return sentence.format(*(text(*figure) for figure in figures))


def _use(use: Use, outcomes: Outcomes) -> Iterator[str]:
    costs = [COST.heading] * use.shows_cost
    heading = ["Measure", "Sheaf", *use.rivals, "Advantage", *costs, "CPU"]
    rows = [cells(row, outcomes[row.benchmark], use.shows_cost) for row in use.rows]
    yield f"## {use.title}"
    yield paragraph(use.method)
    yield table([heading, *rows])
    if use.remark:
        yield paragraph(_filled(use.remark, use.figures, outcomes))


def _finding(finding: Finding, outcomes: Outcomes) -> Iterator[str]:
    chapter = finding.topic.value
    now = _filled(finding.now, finding.figures, outcomes)
    yield f"### {chapter.title}"
    yield paragraph(chapter.claim)
    yield paragraph(f"**Then** ({chapter.origin}): {chapter.figures}")
    yield paragraph(f"**In Sheaf**: {now}")


def text_of(records: Sequence[Record]) -> str:
    """`records` holds at least those that are NEEDED."""
    shown = [each for each in records if each.outcome.benchmark.name in NEEDED]
    outcomes = {each.outcome.benchmark.name: each.outcome for each in shown}
    parts = ["# Benchmarks", paragraph(_INTRODUCTION)]
    parts += [part for use in USES for part in _use(use, outcomes)]
    parts += [
        "## The five findings",
        "Sheaf is built on five findings of the BSD and Xen network stacks, and "
        "measures each again.",
    ]
    parts += [part for finding in FINDINGS for part in _finding(finding, outcomes)]
    parts += ["## Method", paragraph(_METHOD), *how_made(shown), paragraph(_RUNNING)]
    return "\n\n".join(parts) + "\n"


def merged(page: str, records: Sequence[Record]) -> str:
    """`page` with new sections for the uses that `records` cover, or "" if none."""
    head, *rest = re.split(r"\n+(?=## )", page.strip())
    sections = {text.partition("\n")[0].removeprefix("## "): text for text in rest}
    outcomes = {each.outcome.benchmark.name: each.outcome for each in records}
    covered = [use for use in USES if use.needed() <= outcomes.keys()]
    for use in covered:
        own = [each for each in records if each.outcome.benchmark.name in use.needed()]
        sections[use.title] = "\n\n".join([*_use(use, outcomes), *how_made(own)])
    uses = [sections.pop(use.title) for use in USES if use.title in sections]
    return "\n\n".join([head, *uses, *sections.values()]) + "\n" if covered else ""
