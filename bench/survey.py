"""Every link kind, subcommand and call, small and large, each beside its peer.

These look for gaps, so the only target of a row is to be level with the other tool.
"""

import resource
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from bench.machine import CpuMeter
from bench.model import (
    GIGABITS,
    TIMES,
    Benchmark,
    Column,
    Figures,
    Peer,
    Target,
    Trial,
    Unit,
    ratio,
)
from bench.rootless import NO_PASTA_PORTS, SERVER, new_site
from bench.tools import (
    Stream,
    run_program,
    sheaf_perf,
    start_iperf_server,
    start_server,
)
from bench.topics import Topic

Measure = Callable[[Trial], Figures]

_RATE = Column("rate", "Rate", GIGABITS)
_TIME = Column("time", "Time", Unit(" ms", 1e-3), lower_is_better=True)
_ADDRESSES = {4: ("192.0.2.1", "192.0.2.2", 24), 6: ("fd01::1", "fd01::2", 64)}
_CROWD = 4000
_CALLS = """bind listen connect send_1 send_16k send_1m peek_1 post_1 post_16k post_1m
datagram_64 datagram_60k datagrams_1200 option tcp_info timer watch idle_run wakeup
buffer_4k buffer_64m address_text""".split()
_OWN_CALLS = ["stats", "link", "stack"]


@dataclass(frozen=True)
class _Row:
    title: str
    sheaf: Measure
    other_name: str
    other: Measure


def _survey(
    name: str, title: str, method: str, remarks: str, column: Column, *rows: _Row
) -> Benchmark:
    peers: list[Peer] = []
    targets = []
    for row in rows:
        sheaf = Peer(f"{row.title}: Sheaf", row.sheaf)
        other = Peer(f"{row.title}: {row.other_name}", row.other, is_sheaf=False)
        peers += [sheaf, other]
        first, second = (other, sheaf) if column.lower_is_better else (sheaf, other)
        advantage = ratio(first, second, column.figure)
        targets.append(Target(f"{row.title}, {row.other_name}", advantage, TIMES, 1))
    return Benchmark(
        f"survey-{name}",
        title,
        method,
        peers,
        [column],
        targets,
        seconds=1,
        rounds=3,
        needs_tap=True,
        topic=Topic.SURVEY,
        plots=[],
        remarks=remarks,
    )


# ---- Links ----


def _over_link(kind: str, family: int, options: str, trial: Trial) -> Figures:
    host, path = trial.lab.namespace(), trial.lab.folder / "link"
    far, near, length = _ADDRESSES[family]
    if kind in ("tap", "tun"):
        (host.add_tap if kind == "tap" else host.add_tun)("link0", f"{far}/{length}")
        server, link = start_iperf_server(trial, host), f"{kind}:link0"
    else:
        listens, connects = {"ring": (",listen", ""), "stream": ("", ",connect")}[kind]
        backend = sheaf_perf(trial, f"{kind}:{path}{listens},addr={far}/{length}")
        server, link = start_server(trial, host, backend), f"{kind}:{path}{connects}"
        server.wait_for(path.exists, "the link's socket")
    client = [*sheaf_perf(trial, f"{link},addr={near}/{length}"), "-c", far]
    return Stream(trial, server, host, [*client, *options.split()]).finish().figures


def _over_veth(family: int, options: str, trial: Trial) -> Figures:
    here, there = trial.lab.namespace(), trial.lab.namespace()
    far, near, length = _ADDRESSES[family]
    here.add_veth("eth0", f"{near}/{length}", there, f"{far}/{length}")
    server = start_iperf_server(trial, there)
    client = ["iperf3", "-c", far, *options.split()]
    return Stream(trial, server, here, client).finish().figures


def _shared(options: str, trial: Trial) -> Figures:
    """A socket that is open across exec() moves the stack into its own process."""
    host, path = trial.lab.namespace(), trial.lab.folder / "link"
    far, near, length = _ADDRESSES[4]
    backend = sheaf_perf(trial, f"ring:{path},listen,addr={far}/{length}")
    server = start_server(trial, host, backend)
    server.wait_for(path.exists, "the link's socket")
    link = f"ring:{path},addr={near}/{length}"
    shares = ["bash", "-c", f'exec 9<>/dev/udp/{far}/9; exec "$@"', "bash"]
    client = [str(trial.build / "sheaf"), "exec", "--link", link, *shares, "iperf3"]
    client += ["-c", far, *options.split()]
    return Stream(trial, server, host, client).finish().figures


def _shared_socket(options: str) -> _Row:
    title = f"iperf3 on a shared socket {options}"
    return _Row(
        title, partial(_shared, options), "veth", partial(_over_veth, 4, options)
    )


def _link(kind: str, family: int, options: str = "") -> _Row:
    title = f"{kind}, IPv{family} {options}".strip()
    options += "" if "-u" in options.split() else " -C cubic"
    sheaf = partial(_over_link, kind, family, options)
    return _Row(title, sheaf, "veth", partial(_over_veth, family, options))


# ---- Commands ----

_GIB = "head -c 1G /dev/zero"
_LOOP = "--link loop,addr=192.0.2.1/24"
_RING = "--link ring:ring,addr=192.0.2.2/24"
_RING_SERVER = "--link ring:ring,listen,addr=192.0.2.1/24"
_PASTA = "pasta -q --config-net"
_PLAIN_PASTA = f"{_PASTA} {' '.join(NO_PASTA_PORTS)}"
_AWAIT_PORT = "until ss -Hltn sport :9000 | grep -q .; do sleep 0.01; done"
_AWAIT_RING = "until [ -S ring ]; do sleep 0.01; done"
_SINK = f"socat -u -b 1048576 TCP-LISTEN:9000 OPEN:/dev/null & {_AWAIT_PORT}"
_SEND = f"sh -c '{_GIB} | socat -u -b 1048576 - TCP:{SERVER}:9000'"
_HOLD = """python3 -c '
import socket, sys, time
listener = socket.create_server((sys.argv[1], 9000))
held = [(socket.create_connection((sys.argv[1], 9000)), listener.accept())
        for _ in range(9000)]
open("held", "w")
time.sleep(60)'"""
_AWAIT_HELD = "until [ -e held ]; do sleep 0.01; done"


def _shell(before: str, timed: str, times: int, trial: Trial) -> Figures:
    """Both are scripts of an ordinary user, and `before` may leave a server running."""
    site = new_site(trial)
    for name in "sheaf", "libsheaf-local.so", "libsheaf-preload.so":
        folder = site.install(trial.build / name).parent
    path = {"PATH": f"{folder}:/usr/bin:/bin"}
    site.user.run(["bash", "-ec", before], env=path)
    script = f"set -o pipefail; for _ in $(seq {times}); do {timed}; done > /dev/null"
    meter, start = CpuMeter(), time.monotonic()
    process = site.user.spawn(["bash", "-ec", script], env=path)
    process.popen.wait()  # with a time-out it would poll
    figures = {"time": (time.monotonic() - start) / times, "cpu": meter.load()}
    process.wait()
    return figures


def _command(
    title: str, sheaf: Sequence[str], name: str, other: Sequence[str], times: int = 1
) -> _Row:
    """Each tool has a script that prepares, and one that is timed."""
    ours, theirs = (partial(_shell, each[0], each[1], times) for each in (sheaf, other))
    return _Row(title, ours, name, theirs)


def _netcat(title: str, source: str, prepare: str = "") -> _Row:
    ours = f"{prepare}sheaf nc -l 9000 {_RING_SERVER} > /dev/null & {_AWAIT_RING}"
    theirs = f"socat -u -b 1048576 TCP-LISTEN:9000 OPEN:/dev/null & {_AWAIT_PORT}"
    return _command(
        title,
        (ours, f"{source} sheaf nc 192.0.2.1 9000 {_RING}"),
        "socat",
        (prepare + theirs, f"{source} socat -u -b 1048576 - TCP:127.0.0.1:9000"),
    )


def _sandbox(title: str, before: str, ours: str, theirs: str, times: int = 1) -> _Row:
    return _command(
        title, (before, f"sheaf run {ours}"), "pasta", (before, theirs), times
    )


_COMMANDS = [
    _netcat("nc, a line", "echo |"),
    _netcat("nc, 1 GiB from a pipe", f"{_GIB} |"),
    _netcat("nc, 1 GiB from a file", "< file", f"{_GIB} > file; "),
    _sandbox(
        "run, 1 GiB with a capture",
        _SINK,
        f"--pcap file {_SEND}",
        f"{_PLAIN_PASTA} -p file -- {_SEND}",
    ),
    _sandbox(
        "run, 5,000 published ports",
        "",
        "-p [::]:10000-14999:10000-14999 true",
        f"{_PLAIN_PASTA.replace('-t none', '-t 10000-14999')} true",
    ),
    _sandbox(
        "run, 100,000 rules and a log",
        "seq -f host%g.example:443 100000 > rules",
        "--allow-file rules --log log true",
        f"{_PLAIN_PASTA} true",
        times=3,
    ),
    _command(
        "stat, 18,000 connections",
        (
            f"sheaf exec {_LOOP} {_HOLD} 192.0.2.1 & {_AWAIT_HELD}",
            "sheaf stat -t -c 1 -i 0.01",
        ),
        "ss",
        (f"{_HOLD} 127.0.0.1 & {_AWAIT_HELD}", "ss -tni"),
    ),
    _command(
        "stat, 18,000 local connections",
        (f"sheaf exec {_HOLD} 127.0.0.1 & {_AWAIT_HELD}", "sheaf stat -L -c 1"),
        "ss",
        (f"{_HOLD} 127.0.0.1 & {_AWAIT_HELD}", "ss -tnp"),
    ),
    *(
        _command(
            f"exec{link and ' --link'}, 200 processes",
            ("", f"sheaf exec {link} xargs -a <(seq 200) -n 1 true"),
            "plain",
            ("", "xargs -a <(seq 200) -n 1 true"),
        )
        for link in ("", _LOOP)
    ),
]


# ---- Calls ----


def _time_calls(stack: str, count: int, trial: Trial) -> Figures:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return run_program(trial, "calls", [stack, count])


def _calls() -> Benchmark:
    few = Peer("Sheaf", partial(_time_calls, "sheaf", 1))
    many = Peer(f"Sheaf, {_CROWD:,} of each", partial(_time_calls, "sheaf", _CROWD))
    linux = Peer("Linux", partial(_time_calls, "linux", 1), is_sheaf=False)
    names = _CALLS + _OWN_CALLS
    growths = [ratio(many, few, name) for name in names]
    return Benchmark(
        "survey-calls",
        "The library's calls",
        "One thread on a loop link, beside the nearest calls of Linux on its loopback "
        "device. A transfer includes both ends, and a step that makes something also "
        f"frees it. Each is timed again with {_CROWD:,} connections, UDP sockets, "
        "routes and timers.",
        [few, many, linux],
        [Column(name, name, Unit(" ns"), lower_is_better=True) for name in names],
        [
            *(Target(name, ratio(linux, few, name), TIMES, least=1) for name in _CALLS),
            Target(
                f"The most that {_CROWD:,} of each slow a call",
                lambda runs: max(growth(runs) for growth in growths),
                TIMES,
                most=2,
            ),
        ],
        seconds=1,
        rounds=3,
        topic=Topic.SURVEY,
        plots=[],
        remarks="Watches, runs, wake-ups, large buffers and addresses as text are the "
        "same calls of Linux or libc underneath, so those are their limit.",
    )


BENCHMARKS = [
    _survey(
        "links",
        "Each kind of link",
        "`sheaf perf` with the given options, against another on a ring or stream link "
        "and against iperf3 on TAP and TUN. The peer is iperf3 at both ends of a veth "
        "pair. TCP uses CUBIC, nothing is pinned, and the MTU is each link's default.",
        "A stream link and a shared socket each pass through a Unix socket, and so "
        "pay the kernel's two copies beside Sheaf's own work.",
        _RATE,
        _link("ring", 6),
        _link("ring", 4, "-l 1K"),
        _link("ring", 4, "-u -b 0 -l 64"),
        _link("ring", 6, "-u -b 0 -l 1400"),
        _link("stream", 4),
        _link("stream", 6, "-u -b 0 -l 1400"),
        _link("tap", 6),
        _link("tap", 4, "-l 1K"),
        _link("tap", 4, "-P 128"),
        _link("tap", 4, "-u -b 0 -l 1400"),
        _link("tap", 6, "-u -b 0 -l 1400 -R"),
        _link("tun", 4),
        _link("tun", 6, "-R"),
        _shared_socket("-C cubic"),
        _shared_socket("-u -b 0 -l 1000"),
    ),
    _survey(
        "commands",
        "Each subcommand",
        "From start to exit, as an ordinary user. `sheaf nc` uses a ring link, and "
        "socat the loopback device with 1 MiB blocks. pasta has no rules.",
        "Rules have to be parsed, and a preload library has to be loaded into each "
        "process, so those rows show a cost that their peers do not have.",
        _TIME,
        *_COMMANDS,
    ),
    _calls(),
]
