"""Benchmarks of streams within one machine: over the ring link, and over TAP."""

from functools import partial

from bench.machine import ANY_PLACEMENT
from bench.model import (
    GIGABITS,
    MEBIBYTES,
    PERCENT,
    PLAIN,
    TIMES,
    TOTAL_CPU,
    Bars,
    Benchmark,
    Column,
    Figures,
    Peer,
    Target,
    Trial,
    figure,
    ratio,
)
from bench.tools import (
    ANY_CONGESTION,
    ANY_LENGTH,
    LENGTHS,
    Stream,
    run_pair,
    sheaf_perf,
    start_iperf_server,
    start_server,
)

_SERVER, _CLIENT = "192.0.2.1", "192.0.2.2"
_ANY_WAY = ANY_PLACEMENT | ANY_LENGTH | ANY_CONGESTION
_PIECES = {"1 MiB a memcpy": 2**20, "64 KiB a memcpy": 2**16}
_WAITS = {"spinning": "spin", "sleeping": "sleep"}
_MANY_STREAMS = 128
_PLAIN_CASES = {
    "1 KiB": ("tcp", 2**10),
    "16 KiB": ("tcp", 2**14),
    "4 MiB": ("tcp", 2**22),
    "128 KiB over IPv6": ("tcp6", 2**17),
    "UDP of 1,400 bytes": ("udp", 1400),
}
_RATE = Column("rate", "Rate", GIGABITS)
_COPIES = Column("copies", "Copies a byte in Sheaf", PLAIN)


def _start_ring(trial: Trial, options: str) -> Stream:
    host, path = trial.lab.namespace(), trial.lab.folder / "ring"
    backend = sheaf_perf(trial, f"ring:{path},listen,addr={_SERVER}/24")
    server = start_server(trial, host, backend)
    server.wait_for(path.exists, "the ring's socket")
    frontend = sheaf_perf(trial, f"ring:{path},addr={_CLIENT}/24")
    return Stream(trial, server, host, [*frontend, "-c", _SERVER, *options.split()])


def _over_ring(options: str, trial: Trial) -> Figures:
    return _start_ring(trial, options).finish().figures


def _over_loopback(trial: Trial) -> Figures:
    host = trial.lab.namespace()
    server = start_iperf_server(trial, host)
    client = ["iperf3", "-c", "127.0.0.1"]
    return Stream(trial, server, host, client).finish().figures


def _over_bare_pipe(trial: Trial) -> Figures:
    return run_pair(trial, "bare_pipe", [_PIECES[trial.setting["piece"]]])


def _verified_over_loopback(trial: Trial) -> Figures:
    length, congestion = LENGTHS[trial.setting["length"]], trial.setting["congestion"]
    return run_pair(trial, "kernel_tcp", ["verified", length, congestion])


def _over_tap(options: str, trial: Trial) -> Figures:
    host = trial.lab.namespace()
    host.add_tap("tap0", f"{_SERVER}/24")
    server = start_iperf_server(trial, host)
    sheaf = sheaf_perf(trial, f"tap:tap0,addr={_CLIENT}/24")
    client = [*sheaf, "-c", _SERVER, *options.split()]
    return Stream(trial, server, host, client).finish().figures


def _lwip_over_tap(direction: str, trial: Trial) -> Figures:
    host = trial.lab.namespace()
    host.add_tap("tap0", f"{_SERVER}/24")
    # BBR is slower against a window as small as lwIP's.
    host.ip(f"route add {_CLIENT} dev tap0 congctl cubic")
    wait = _WAITS[trial.setting["wait"]]
    return run_pair(trial, "lwip_tap", [direction, wait], host)


def _over_veth(trial: Trial) -> Figures:
    near, far = trial.lab.namespace(), trial.lab.namespace()
    near.add_veth("eth0", f"{_CLIENT}/24", far, f"{_SERVER}/24")
    server = start_iperf_server(trial, far)
    return Stream(trial, server, near, ["iperf3", "-c", _SERVER]).finish().figures


def _memory_over_ring(options: str, trial: Trial) -> Figures:
    stream = _start_ring(trial, options)
    return stream.peak_memory() | stream.finish().figures


def _shares_over_ring(count: int, trial: Trial) -> Figures:
    result = _start_ring(trial, f"-P {count}").finish()
    sizes = [stream["receiver"]["bytes"] for stream in result.client["end"]["streams"]]
    return result.figures | {"slowest": min(sizes) * count / sum(sizes)}


def _ring() -> Benchmark:
    directions = [
        Peer("Sheaf, front to back", partial(_over_ring, "-l 1M"), ANY_PLACEMENT),
        Peer("Sheaf, back to front", partial(_over_ring, "-l 1M -R"), ANY_PLACEMENT),
    ]
    linux = Peer("iperf3 on loopback", _over_loopback, _ANY_WAY, is_sheaf=False)
    pieces = ANY_PLACEMENT | {"piece": list(_PIECES)}
    pipe = Peer("Bare pipe", _over_bare_pipe, pieces, is_sheaf=False)
    targets = []
    for sheaf in directions:
        name, copies = sheaf.name, figure(sheaf, "copies")
        of_pipe = ratio(sheaf, pipe)
        targets += [
            Target(f"{name}, against loopback", ratio(sheaf, linux), TIMES, least=4),
            Target(f"{name}, of the bare pipe", of_pipe, PERCENT, least=0.9),
            Target(f"{name}, copies a byte", copies, PLAIN, most=1.05),
        ]
    return Benchmark(
        "ring",
        "One stream over the ring link",
        "Two `sheaf perf` processes with 1 MiB buffers, whose copies are added up. "
        "The bare pipe is the physical limit: one process copies another's 1 MiB "
        "buffer out of shared memory, with no protocol. No sender changes its buffers.",
        [*directions, linux, pipe],
        [_RATE, _COPIES],
        targets,
        seconds=1,
        plots=[Bars([_RATE, TOTAL_CPU])],
        remarks="Sheaf's receiver fills two buffers by turns and the pipe's only one, "
        "which makes the copy itself up to 6% slower. The rest is a few cache misses "
        "for each frame, which cost more when the two cores share no cache.",
    )


def _one_core() -> Benchmark:
    one_core = {"placement": ["one core"]}
    sheaf = Peer("Sheaf", partial(_over_ring, ""), one_core | ANY_LENGTH)
    linux = Peer(
        "iperf3 on loopback", _over_loopback, _ANY_WAY | one_core, is_sheaf=False
    )
    return Benchmark(
        "ring-one-core",
        "One stream over the ring link, on one core",
        "Two `sheaf perf` processes, or two of iperf3, are pinned to the same core.",
        [sheaf, linux],
        [_RATE, _COPIES],
        [Target("Sheaf against loopback", ratio(sheaf, linux), TIMES, least=2)],
        seconds=1,
    )


def _plain_calls(on_ring: bool, protocol: str, length: int, trial: Trial) -> Figures:
    path = str(trial.lab.folder / "ring") if on_ring else "loopback"
    return run_pair(trial, "plain_stream", [path, protocol, length])


def _plain() -> Benchmark:
    peers, targets = [], []
    for name, case in _PLAIN_CASES.items():
        sheaf = Peer(f"Ring, {name}", partial(_plain_calls, True, *case), ANY_PLACEMENT)
        measure = partial(_plain_calls, False, *case)
        linux = Peer(f"Loopback, {name}", measure, ANY_PLACEMENT, is_sheaf=False)
        peers += [sheaf, linux]
        title = f"{sheaf.name}, against loopback"
        targets.append(Target(title, ratio(sheaf, linux), TIMES, least=2))
    return Benchmark(
        "ring-plain",
        "Plain calls that copy, over the ring link",
        "Each end calls `sheaf_send()` or `sheaf_recv()`, or the calls for datagrams, "
        "with one size, and runs its loop whenever the call cannot go on. On loopback "
        "the same program has blocking sockets. Copies are the receiver's.",
        peers,
        [_RATE, _COPIES],
        targets,
        seconds=1,
        rounds=3,
    )


def _verified() -> Benchmark:
    measure = partial(_over_ring, "--verify")
    sheaf = Peer("Sheaf", measure, ANY_PLACEMENT | ANY_LENGTH)
    linux = Peer("Linux loopback", _verified_over_loopback, _ANY_WAY, is_sheaf=False)
    return Benchmark(
        "verified",
        "Every byte written and checked",
        "`sheaf perf --verify` over the ring link, against a program that calls the "
        "same functions to write and check a stream on kernel sockets.",
        [sheaf, linux],
        [_RATE, _COPIES],
        [Target("Sheaf against loopback", ratio(sheaf, linux), TIMES, least=1.5)],
        seconds=1,
    )


def _tap() -> Benchmark:
    directions = [
        Peer(
            "Sheaf to Linux", partial(_over_tap, "-C cubic"), ANY_PLACEMENT | ANY_LENGTH
        ),
        Peer("Linux to Sheaf", partial(_over_tap, "-R"), _ANY_WAY),
    ]
    veth = Peer("Linux to Linux over veth", _over_veth, _ANY_WAY, is_sheaf=False)
    choices = ANY_PLACEMENT | {"wait": list(_WAITS)}
    lwip = [
        Peer(name, partial(_lwip_over_tap, direction), choices, is_sheaf=False)
        for name, direction in [("lwIP to Linux", "send"), ("Linux to lwIP", "receive")]
    ]
    return Benchmark(
        "tap",
        "TAP against veth and lwIP",
        "MTU 1500, with offloads. Linux's end is stock iperf3, or against lwIP a plain "
        "loop of 1 MiB calls. lwIP is Debian's build, whose window is 64 KiB, driven "
        "through its raw calls on one thread. Its driver here also takes Linux's large "
        "frames uncut, which makes it receive several times faster than without; it "
        "cannot send any.",
        [*directions, veth, *lwip],
        [_RATE, _COPIES],
        [
            Target(f"{sheaf.name}, against veth", ratio(sheaf, veth), TIMES, least)
            for sheaf, least in zip(directions, (1.5, 1))
        ],
        seconds=1,
        needs_tap=True,
        plots=[Bars([_RATE, TOTAL_CPU])],
    )


def _memory() -> Benchmark:
    columns = [
        Column("client_memory", "Frontend", MEBIBYTES),
        Column("server_memory", "Backend", MEBIBYTES),
    ]
    peers = [
        Peer("Front to back", partial(_memory_over_ring, "-l 1M")),
        Peer("Back to front", partial(_memory_over_ring, "-l 1M -R")),
    ]
    largest = Target(
        "The larger `sheaf perf` process",
        lambda runs: max(run[end.figure] for run in runs.values() for end in columns),
        MEBIBYTES,
        most=64 * 2**20,
    )
    return Benchmark(
        "memory",
        "Memory of `sheaf perf`",
        "Peak resident size (`VmHWM`, shared pages included) over the ring link, with "
        "1 MiB buffers.",
        peers,
        columns,
        [largest],
        seconds=1,
        rounds=1,
        plots=[],
    )


def _many_streams() -> Benchmark:
    one = Peer("1 stream", partial(_shares_over_ring, 1), ANY_PLACEMENT)
    measure = partial(_shares_over_ring, _MANY_STREAMS)
    many = Peer(f"{_MANY_STREAMS} streams", measure, ANY_PLACEMENT)
    slowest = figure(many, "slowest")
    return Benchmark(
        "streams",
        "Many streams",
        "`sheaf perf -P` over the ring link, with its default buffers.",
        [one, many],
        [_RATE, Column("slowest", "Slowest, of the mean", PERCENT), _COPIES],
        [
            Target(f"{many.name}, of one's rate", ratio(many, one), PERCENT, least=0.8),
            Target("The slowest, of the mean", slowest, PERCENT, least=0.5),
        ],
        seconds=1,
    )


BENCHMARKS = [
    _ring(),
    _one_core(),
    _plain(),
    _verified(),
    _tap(),
    _memory(),
    _many_streams(),
]
