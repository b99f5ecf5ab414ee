"""Benchmarks of unmodified programs under `sheaf exec --link`, against loopback."""

from functools import partial

from bench import workloads
from bench.connections import CACHE_DISTANCE, ONE_CORE, ROUND_TRIP, round_trip_targets
from bench.machine import ANY_PLACEMENT, CpuMeter, cpus_for
from bench.model import (
    GIGABITS,
    PERCENT,
    TIMES,
    TOTAL_CPU,
    Bars,
    Benchmark,
    Column,
    Figures,
    Peer,
    Target,
    Trial,
    Unit,
    figure,
    ratio,
)
from bench.tools import ANY_LENGTH
from bench.workloads import Network
from lab.process import Command

_SERVER, _CLIENT = "192.0.2.1", "192.0.2.2"
_ECHO_PORT = 7000
_REQUESTS = Column("rate", "Requests", Unit(" k/s", 1e3))

_CALLS = {
    "pipe": "write and read, pipe",
    "socket": "send and recv, Unix socket",
    "poll": "poll",
    "select": "select",
    "epoll": "epoll_wait",
    "dup": "dup and close",
}


def _exec(trial: Trial, link: str) -> Command:
    return [trial.build / "sheaf", "exec", "--link", link, "--"]


def _network(on_sheaf: bool, trial: Trial) -> Network:
    if not on_sheaf:
        return Network()
    ring = f"ring:{trial.lab.folder / 'ring'}"
    server = _exec(trial, f"{ring},listen,addr={_SERVER}/24")
    return Network(server, _exec(trial, f"{ring},addr={_CLIENT}/24"), _SERVER)


def _iperf3(on_sheaf: bool, trial: Trial) -> Figures:
    return workloads.iperf3(_network(on_sheaf, trial), trial)


def _redis(on_sheaf: bool, clients: int, trial: Trial) -> Figures:
    return workloads.redis(clients, _network(on_sheaf, trial), trial)


def _echo(on_sheaf: bool, trial: Trial) -> Figures:
    network, host = _network(on_sheaf, trial), trial.lab.namespace()
    serving, asking = cpus_for(trial.setting)
    program: Command = [trial.build / "bench" / "echo_end", network.address, _ECHO_PORT]
    server = host.spawn([*network.server, *program, "serve"], cpus=serving)
    server.wait_for_output("listening")
    meter = CpuMeter()
    client = host.spawn([*network.client, *program, trial.seconds], cpus=asking)
    name, value = client.wait(trial.timeout).stdout.split()
    return {name: float(value), "cpu": meter.load()}


def _pass_through(trial: Trial) -> Figures:
    program: Command = [trial.build / "bench" / "pass_through", trial.seconds, _SERVER]
    meter = CpuMeter()
    command = [*_exec(trial, f"loop,addr={_SERVER}/24"), *program]
    lines = (
        trial.lab.namespace().run(command, timeout=trial.timeout).stdout.splitlines()
    )
    figures = {name: float(value) for name, value in map(str.split, lines)}
    return figures | {"worst": max(figures.values()), "cpu": meter.load()}


def _stream() -> Benchmark:
    choices = ANY_PLACEMENT | ANY_LENGTH
    sheaf = Peer("Under sheaf exec", partial(_iperf3, True), ANY_PLACEMENT)
    linux = Peer("On loopback", partial(_iperf3, False), choices, is_sheaf=False)
    rate = Column("rate", "Rate", GIGABITS)
    return Benchmark(
        "exec-iperf3",
        "Stock iperf3 under `sheaf exec`",
        "Debian's iperf3 at both ends, with one CUBIC stream, over the ring link and "
        "over the kernel's loopback device.",
        [sheaf, linux],
        [rate],
        [Target("Sheaf against loopback", ratio(sheaf, linux), TIMES, least=1.5)],
        seconds=1,
        plots=[Bars([rate, TOTAL_CPU])],
    )


def _requests() -> Benchmark:
    peers, targets = [], []
    for clients, name in (1, "1 client"), (50, "50 clients"):
        sheaf = Peer(f"Sheaf, {name}", partial(_redis, True, clients))
        measure = partial(_redis, False, clients)
        linux = Peer(f"Loopback, {name}", measure, ANY_PLACEMENT, is_sheaf=False)
        peers += [sheaf, linux]
        title = f"{sheaf.name}, against loopback"
        targets.append(Target(title, ratio(sheaf, linux), TIMES, least=2))
    return Benchmark(
        "exec-redis",
        "Stock Redis under `sheaf exec`",
        "Debian's redis-server and `redis-benchmark -t get`, without pipelining, over "
        "the ring link and over the kernel's loopback device.",
        peers,
        [_REQUESTS],
        targets,
        seconds=1,
        plots=[Bars([_REQUESTS, TOTAL_CPU])],
    )


def _round_trip() -> Benchmark:
    peers = []
    for case, choices in ("best placement", ANY_PLACEMENT), ("one core", ONE_CORE):
        peers += [
            Peer(f"Sheaf, {case}", partial(_echo, True), choices),
            Peer(f"Loopback, {case}", partial(_echo, False), choices, is_sheaf=False),
        ]
    return Benchmark(
        "exec-round-trip",
        "Round trip of one byte under `sheaf exec`",
        "The mean over one connection between two programs with blocking sockets, "
        "over the ring link and over the kernel's loopback device.",
        peers,
        [ROUND_TRIP],
        round_trip_targets(12, *peers),
        seconds=1,
        remarks=f"{CACHE_DISTANCE} On one core, a sleep costs a second system call, "
        "because threads share the loop's epoll set.",
    )


def _other_descriptors() -> Benchmark:
    peer = Peer("Slower by", _pass_through)
    return Benchmark(
        "exec-others",
        "Calls on descriptors that are not Sheaf's",
        "One program under `sheaf exec`, with a socket open on Sheaf, makes each call "
        "through the preload library and straight to libc, in alternating batches of "
        "200. Reads and writes move one byte, and waits find one descriptor ready.",
        [peer],
        [Column(name, heading, PERCENT, True) for name, heading in _CALLS.items()],
        [Target("The worst, slower by", figure(peer, "worst"), PERCENT, most=0.05)],
        seconds=1,
        plots=[],
    )


BENCHMARKS = [_stream(), _requests(), _round_trip(), _other_descriptors()]
