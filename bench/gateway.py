"""Benchmarks of `sheaf run`'s TCP, start and memory, beside pasta and slirp4netns."""

import re
import socket
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from bench.machine import CpuMeter
from bench.model import (
    GIGABITS,
    MEBIBYTES,
    PERCENT,
    PLAIN,
    TIMES,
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
from bench.rootless import (
    LARGE_MTU,
    NO_PASTA_PORTS,
    PASTA,
    SERVER,
    SHEAF,
    USUAL_MTU,
    Guest,
    against_better,
    new_site,
    peers_for,
    start_sheaf,
)
from bench.tools import ANY_CONGESTION, Stream, start_iperf_server
from bench.topics import Topic
from lab import inner_pid

_WINDOWS: dict[str, list[str]] = {
    "automatic window": [],
    "256 KiB window": ["-w", "256K"],
}
_ANY_WINDOW = {"window": list(_WINDOWS)}
_ANY_UPLOAD = _ANY_WINDOW | ANY_CONGESTION
_UPLOAD_CHOICES = "Each may have BBR or a capped window, since pasta can stall."
_DOWNLOAD_CHOICES = "The server uses CUBIC, and each may have a capped window."
_MANY_STREAMS = 128
_CROWD = 5000
_CROWD_TIMEOUT = 3  # seconds, for any one connection
_RULES = 1000
_STARTS = 10
_RATE = Column("rate", "Rate", GIGABITS)
_COST = Column("cost", "CPU a byte", Unit(" ns", 1e-9), lower_is_better=True)
_CONNECTIONS = Column("connections", "Connections a second", PLAIN)
_SETTING = (
    "The server is on the gateway's own host, at an address that is not a loopback "
    "one, so that pasta uses its TAP device too. Nothing is pinned."
)


def _stream(options: list[str], guest: Guest, trial: Trial) -> Figures:
    server = start_iperf_server(trial, guest.host)
    window = _WINDOWS[trial.setting["window"]]
    congestion = [] if "congestion" in trial.setting else ["-C", "cubic"]
    client = ["iperf3", "-c", SERVER, *options, *window, *congestion]
    result = Stream(trial, server, guest.inside, client).finish()
    sizes = [stream["receiver"]["bytes"] for stream in result.client["end"]["streams"]]
    return result.figures | {
        "cost": result.figures["cpu"] * 8 / result.figures["rate"],
        "slowest": min(sizes) * len(sizes) / sum(sizes),
    }


def _exchange(mode: str, guest: Guest, trial: Trial) -> Figures:
    # Else Linux would spend its time looking for a port out of TIME-WAIT.
    for host in (guest.host, guest.inside):
        host.sysctl("net.ipv4.ip_local_port_range", "1024 65535")
    network = f"/proc/{inner_pid(guest.inside.pid)}/ns/net"
    program = guest.site.install(trial.build / "bench" / "kernel_tcp")
    meter = CpuMeter()
    arguments = [trial.seconds, "any", "any", mode, 1, "cubic", SERVER, network]
    output = guest.host.run([program, *map(str, arguments)], timeout=trial.timeout)
    name, value = output.stdout.split()
    return {name: float(value), "cpu": meter.load()}


def _connect_under_rules(count: int, trial: Trial) -> Figures:
    site = new_site(trial)
    if not count:
        return _exchange("connect", start_sheaf(trial, site, LARGE_MTU), trial)
    rules = [
        f"*.site{i}.example:443" if i % 2 else f"100.64.{i // 256}.{i % 256}/32:443"
        for i in range(count - 1)
    ]
    path = site.home / "rules"
    path.write_text("\n".join([*rules, SERVER]))
    guest = start_sheaf(trial, site, LARGE_MTU, "--allow-file", path)
    return _exchange("connect", guest, trial)


def _time_starts(network: str, trial: Trial) -> Figures:
    site = new_site(trial)
    command: list[str | Path] = [PASTA, "-q", "--config-net", *NO_PASTA_PORTS, "true"]
    if network == SHEAF:
        command = [site.install(trial.build / "sheaf"), "run", "--", "true"]
    once = 'start=${EPOCHREALTIME/[.,]}; "$@"; echo $((${EPOCHREALTIME/[.,]} - start))'
    script = f"for _ in {{1..{_STARTS}}}; do {once}; done"
    meter = CpuMeter()
    output = site.user.run(["bash", "-ec", script, "bash", *command]).stdout
    times = sorted(map(int, output.split()))
    return {"start": times[len(times) // 2] / 1e6, "cpu": meter.load()}


def _rollups(guest: Guest) -> Iterator[str]:
    """A process that only helped with the start may have ended meanwhile."""
    for pid in guest.pids:
        with suppress(FileNotFoundError, ProcessLookupError):
            yield Path(f"/proc/{pid}/smaps_rollup").read_text()


def _memory_of(guest: Guest) -> int:
    return 1024 * sum(map(int, re.findall(r"\nPss:\s*(\d+)", "".join(_rollups(guest)))))


def _descriptors_of(guest: Guest) -> int:
    folders = (Path(f"/proc/{pid}/fd") for pid in guest.pids)
    return sum(len(list(folder.glob("*"))) for folder in folders)


def _open_crowd(guest: Guest, sockets: ExitStack) -> int:
    """Returns how many it could open."""
    listener = sockets.enter_context(guest.host.socket())
    listener.bind((SERVER, 0))
    listener.listen()
    listener.settimeout(_CROWD_TIMEOUT)
    for count in range(_CROWD):
        client = sockets.enter_context(guest.inside.socket())
        client.settimeout(_CROWD_TIMEOUT)
        try:
            client.connect(listener.getsockname())
            client.send(b"?")
            server: socket.socket = sockets.enter_context(listener.accept()[0])
            server.settimeout(_CROWD_TIMEOUT)
            server.send(server.recv(1))
            client.recv(1)
        except OSError:
            return count
    return _CROWD


def _crowd(guest: Guest, _: Trial) -> Figures:
    meter = CpuMeter()
    idle, descriptors = _memory_of(guest), _descriptors_of(guest)
    with ExitStack() as sockets:
        opened = _open_crowd(guest, sockets)
        crowded, added = _memory_of(guest), _descriptors_of(guest) - descriptors
    return {
        "idle": idle,
        "crowded": crowded,
        "processes": len(guest.pids),
        "opened": opened,
        "descriptors": added / opened,
        "cpu": meter.load(),
    }


_benchmark = partial(Benchmark, seconds=1, needs_tap=True, topic=Topic.GATEWAY)


def _one_stream(outward: bool, mtu: int, least: float) -> Benchmark:
    direction = "out" if outward else "in"
    measure = partial(_stream, [] if outward else ["-R"])
    method = f"iperf3, with the client in the guest. {_SETTING} "
    if outward:
        method += _UPLOAD_CHOICES
    else:
        method += _DOWNLOAD_CHOICES
    cost = against_better("cost", lower_is_better=True)
    most_cost = 0.5 if mtu == LARGE_MTU else 0.7
    return _benchmark(
        f"gateway-{direction}-{mtu}",
        f"One stream {'from' if outward else 'to'} the guest, MTU {mtu}",
        method,
        peers_for(measure, mtu, _ANY_UPLOAD if outward else _ANY_WINDOW),
        [_RATE, _COST],
        [
            Target("Against the better peer", against_better("rate"), TIMES, least),
            Target("CPU a byte, against the better peer", cost, TIMES, most=most_cost),
        ],
    )


def _many_streams(outward: bool) -> Benchmark:
    measure = partial(_stream, ["-P", str(_MANY_STREAMS), *([] if outward else ["-R"])])
    peers = peers_for(measure, LARGE_MTU, _ANY_UPLOAD if outward else _ANY_WINDOW)
    slowest = figure(peers[0], "slowest")
    if outward:
        remarks = (
            "The gateway fills a core, three quarters of it with the kernel's work for "
            "each frame, since the streams reach it mixed, two frames at a time. pasta "
            "gains from a capped window, and reaches its total by starving some."
        )
    else:
        remarks = (
            "The server is faster than any gateway, so hundreds of megabytes wait in "
            "its sockets and every copy misses the cache. On a host whose default is "
            "BBR, its kernel also sets a hardware timer for every second frame."
        )
    return _benchmark(
        "gateway-streams" if outward else "gateway-streams-in",
        f"{_MANY_STREAMS} streams {'from' if outward else 'to'} the guest",
        f"`iperf3 -P` at MTU {LARGE_MTU}. {_SETTING} "
        + (_UPLOAD_CHOICES if outward else _DOWNLOAD_CHOICES),
        peers,
        [_RATE, Column("slowest", "Slowest, of the mean", PERCENT), _COST],
        [
            Target("Against the better peer", against_better("rate"), TIMES, least=1.5),
            Target("The slowest, of the mean", slowest, PERCENT, least=0.5),
        ],
        rounds=3,
        remarks=remarks,
    )


def _round_trip() -> Benchmark:
    share = against_better("round_trip", lower_is_better=True)
    return _benchmark(
        "gateway-round-trip",
        "Round trip of one byte from the guest",
        f"The mean over one connection, with blocking sockets. {_SETTING}",
        peers_for(partial(_exchange, "round-trip")),
        [Column("round_trip", "Round trip", Unit(" µs", 1000), lower_is_better=True)],
        [Target("Against the better peer", share, TIMES, most=1 / 1.7)],
        rounds=3,
    )


def _connect() -> Benchmark:
    speed = against_better("connections")
    return _benchmark(
        "gateway-connect",
        "Short connections from the guest",
        "Connect, one byte each way and close, one at a time; the client closes first. "
        f"Guest and host have 64,512 ports each. {_SETTING}",
        peers_for(partial(_exchange, "connect")),
        [_CONNECTIONS],
        [Target("Against the better peer", speed, TIMES, least=1.6)],
        rounds=3,
        remarks="Nine tenths of the gateway's time is outside its own code, mostly in "
        "the kernel's two handshakes and closes, which every gateway pays alike. "
        "Client, gateway and server wait for each other, so their work hardly "
        "overlaps: a connection wakes a program on an idle core three times, and "
        "about six times behind pasta.",
    )


def _rules() -> Benchmark:
    free = Peer("No rule", partial(_connect_under_rules, 0))
    ruled = Peer(f"{_RULES:,} rules", partial(_connect_under_rules, _RULES))
    speed = ratio(ruled, free, "connections")
    return _benchmark(
        "gateway-rules",
        f"{_RULES:,} rules",
        "Short connections, since a flow meets the rules only when it starts. Half are "
        "names and half addresses, and the one that allows the server comes last.",
        [free, ruled],
        [_CONNECTIONS],
        [Target("Speed, of that without rules", speed, PERCENT, least=0.95)],
    )


def _start() -> Benchmark:
    sheaf = Peer(SHEAF, partial(_time_starts, SHEAF))
    pasta = Peer(PASTA, partial(_time_starts, PASTA), is_sheaf=False)
    return _benchmark(
        "gateway-start",
        "Running `true` behind the gateway",
        f"From start to exit as an ordinary user, the median of {_STARTS}. pasta "
        "forwards no ports, which is its quickest way. slirp4netns starts no command.",
        [sheaf, pasta],
        [Column("start", "Time", Unit(" ms", 1e-3), lower_is_better=True)],
        [Target("Against pasta", ratio(sheaf, pasta, "start"), TIMES, most=1 / 3)],
        rounds=3,
    )


def _memory() -> Benchmark:
    peers = peers_for(_crowd)
    own = partial(figure, peers[0])
    return _benchmark(
        "gateway-memory",
        f"Memory, idle and with {_CROWD:,} connections",
        "The proportional set size (PSS), summed over all of a network's processes but "
        "the guest's command. The kernel's memory for sockets is left out. Each "
        "connection has carried a byte both ways. Opening stops at the first that "
        f"fails or takes {_CROWD_TIMEOUT} s.",
        peers,
        [
            Column("crowded", "With connections", MEBIBYTES, lower_is_better=True),
            Column("idle", "Idle", MEBIBYTES, lower_is_better=True),
            Column("processes", "Processes", PLAIN),
            Column("opened", "Opened", PLAIN),
            Column("descriptors", "Descriptors each", PLAIN),
        ],
        [
            Target("Idle", own("idle"), MEBIBYTES, most=8 * 2**20),
            Target("With connections", own("crowded"), MEBIBYTES, most=24 * 2**20),
            Target("Connections opened", own("opened"), PLAIN, least=_CROWD),
            Target("Descriptors each", own("descriptors"), PLAIN, most=1),
        ],
        rounds=1,
    )


BENCHMARKS = [
    _one_stream(True, LARGE_MTU, 1.5),
    _one_stream(False, LARGE_MTU, 2.5),
    *(_one_stream(outward, USUAL_MTU, 3) for outward in (True, False)),
    *(_many_streams(outward) for outward in (True, False)),
    _round_trip(),
    _connect(),
    _rules(),
    _start(),
    _memory(),
]
