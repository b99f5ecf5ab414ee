"""Benchmarks of `sheaf run`'s UDP, beside pasta and slirp4netns."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.machine import CpuMeter
from bench.model import (
    GIGABITS,
    MEGAPACKETS,
    PERCENT,
    PLAIN,
    TIMES,
    Benchmark,
    Column,
    Figures,
    Peer,
    Target,
    Trial,
    ratio,
)
from bench.rootless import (
    LARGE_MTU,
    PASTA,
    SERVER,
    SHEAF,
    USUAL_MTU,
    Guest,
    against_better,
    peers_for,
    start_guest,
)
from bench.tools import Stream, start_iperf_server
from bench.topics import Topic
from lab import inner_pid

_LENGTH = 1400
_AGAINST_PASTA = 2.5
_SERVER6 = "2001:db8:9::9"
_PORT, _DNS_PORT = 5000, 53
_SHARE = Column("share", "Of sent", PERCENT)
_LARGE, _DEFAULT = "large socket buffers", "default socket buffers"


def _largest_buffer() -> int:
    limits = (Path(f"/proc/sys/net/core/{kind}mem_max").read_text() for kind in "rw")
    return min(4 * 2**20, *map(int, limits))


def _flood(options: list[str], guest: Guest, trial: Trial) -> Figures:
    server = start_iperf_server(trial, guest.host)
    client = ["iperf3", "-c", SERVER, "-u", "-b", "0", "-l", str(_LENGTH), *options]
    if trial.setting.get("buffers") == _LARGE:
        client += ["-w", str(_largest_buffer())]
    result = Stream(trial, server, guest.inside, client).finish()
    sent = result.client["end"]["sum_sent"]
    # iperf3's totals count what was sent less the gaps seen; its intervals, what came.
    came = sum(part["sum"]["bytes"] for part in result.receiver["intervals"])
    return {
        "rate": came * 8 / sent["seconds"],
        "share": came / sent["bytes"],
        "cpu": result.figures["cpu"],
    }


def _delivered(outward: bool) -> Benchmark:
    measure = partial(_flood, [] if outward else ["-R"])
    peers = peers_for(measure, USUAL_MTU, {"buffers": [_LARGE, _DEFAULT]})
    return Benchmark(
        f"gateway-udp-{'out' if outward else 'in'}",
        f"UDP delivered {'from' if outward else 'to'} the guest",
        f"`iperf3 -u -b 0 -l {_LENGTH}` at MTU {USUAL_MTU}, the client in the guest "
        "and the server on the gateway's host. Only what the receiver reads counts. "
        "Large buffers are 4 MiB, if the machine allows that. Nothing is pinned.",
        peers,
        [Column("rate", "Delivered", GIGABITS), _SHARE],
        [
            Target("Against pasta", ratio(peers[0], peers[1]), TIMES, _AGAINST_PASTA),
            Target("Against the better peer", against_better("rate"), TIMES, least=1.5),
        ],
        seconds=1,
        needs_tap=True,
        topic=Topic.GATEWAY,
        remarks="iperf3 makes two system calls for each datagram, at both ends. Behind "
        "Sheaf its sender fills one core, and its receiver shares the other with the "
        "gateway, nine tenths of whose time is in the kernel. With large buffers pasta "
        "delivers about half of what that sender can send, which bounds the ratio.",
    )


@dataclass(frozen=True)
class _Case:
    """What bench/programs/kernel_udp is asked to do."""

    mode: str
    length: int = 1200
    segments: int = 1
    flows: int = 1
    has_large_buffers: bool = False
    address: str = SERVER
    port: int = _PORT
    mtu: int = LARGE_MTU


def _run(case: _Case, network: str, trial: Trial) -> Figures:
    guest = start_guest(trial, network, case.mtu)
    guest.host.ip(f"address add {_SERVER6} dev lo")
    address = case.address
    if case.port == _DNS_PORT and network == SHEAF:
        settings = guest.inside.path("/etc/resolv.conf").read_text().split()
        address = settings[settings.index("nameserver") + 1]
    if ":" in address:  # pasta's guest has to wait for its address
        guest.inside.run(["ping", "-c", "1", "-i", "0.2", "-w", "10", address])
    buffer = _largest_buffer() if case.has_large_buffers else 0
    networks = ["/proc/self/ns/net", f"/proc/{inner_pid(guest.inside.pid)}/ns/net"]
    arguments = [trial.seconds, "any", "any", case.mode, case.length, case.segments]
    arguments += [case.flows, buffer, address, case.port, *networks]
    program = guest.site.install(trial.build / "bench" / "kernel_udp")
    meter = CpuMeter()
    output = guest.host.run([program, *map(str, arguments)], timeout=trial.timeout)
    lines = map(str.split, output.stdout.splitlines())
    return {name: float(value) for name, value in lines} | {"cpu": meter.load()}


def _beside_pasta(
    cases: Mapping[str, _Case], column: Column, least: float
) -> tuple[list[Peer], list[Column], list[Target]]:
    peers, targets = [], []
    for title, case in cases.items():
        sheaf, pasta = (
            Peer(f"{name}, {title}", partial(_run, case, name), is_sheaf=name == SHEAF)
            for name in (SHEAF, PASTA)
        )
        peers += [sheaf, pasta]
        speed = ratio(sheaf, pasta, column.figure)
        targets.append(Target(f"Against pasta, {title}", speed, TIMES, least))
    return peers, [column, _SHARE], targets


_benchmark = partial(
    Benchmark, seconds=1, rounds=3, needs_tap=True, topic=Topic.GATEWAY
)


def _shapes(outward: bool) -> Benchmark:
    case = partial(_Case, "send" if outward else "receive")
    cases = {
        "64 bytes": case(length=64),
        "1,200 bytes": case(),
        "large buffers": case(has_large_buffers=True),
        f"IPv6 at MTU {USUAL_MTU}": case(address=_SERVER6, mtu=USUAL_MTU),
        "64 flows": case(flows=64),
        "16 datagrams a call": case(segments=16),
    }
    if outward:
        cases["16 a call, with a window"] = _Case("window", segments=16)
    delivered = Column("datagrams", "Delivered", MEGAPACKETS)
    return _benchmark(
        f"gateway-udp-shapes-{'out' if outward else 'in'}",
        f"Small and QUIC-sized datagrams {'from' if outward else 'to'} the guest",
        "A plain loop sends as fast as it can, and only what the receiver reads "
        "counts. Unless a case says otherwise, it has one IPv4 flow of 1,200-byte "
        f"datagrams, one a call, with default socket buffers at MTU {LARGE_MTU}. For "
        "several a call, the programs use `UDP_SEGMENT` and `UDP_GRO`. Nothing is "
        "pinned. A window is 64 datagrams, and every 16th is acknowledged.",
        *_beside_pasta(cases, delivered, _AGAINST_PASTA),
        remarks="Where nearly all that is sent arrives, the sender's own core sets the "
        "rate, and no gateway could raise it.",
    )


def _exchanges() -> Benchmark:
    cases = {
        "one socket": _Case("round-trip", length=64),
        "a new socket each": _Case("query", length=64),
        "DNS": _Case("query", length=1, port=_DNS_PORT),
    }
    return _benchmark(
        "gateway-udp-exchanges",
        "UDP requests from the guest, and their answers",
        "One at a time, with blocking sockets. Each DNS query has a new socket and a "
        "new name. Sheaf's resolver checks it and asks the server on the host; pasta "
        "passes it on as any datagram. Nothing is pinned.",
        *_beside_pasta(
            cases, Column("exchanges", "Exchanges a second", PLAIN), least=1
        ),
    )


BENCHMARKS = [
    *(make(outward) for make in (_delivered, _shapes) for outward in (True, False)),
    _exchanges(),
]
