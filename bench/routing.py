"""Small packets through a router that has one core, beside Linux and DPDK."""

import json
import random
from collections.abc import Callable, Mapping
from functools import cache, partial
from ipaddress import ip_address
from pathlib import Path

from bench.machine import CpuMeter, two_cores
from bench.model import (
    MEGAPACKETS,
    PERCENT,
    TIMES,
    Benchmark,
    Column,
    Figures,
    Peer,
    Target,
    Trial,
    ratio,
)
from bench.topics import Topic
from bench.vhost import DPDK_CHOICES, through_macswap
from lab import Namespace
from lab.process import Command

_ROUTES = 100_000
_DESTINATIONS = 1 << 18
_GATEWAYS = [f"198.51.100.{host}" for host in range(2, 18)]
_GATEWAYS6 = [f"2001:db8:2::{host}" for host in range(2, 18)]
_IDLE_PORTS = 200
_PORTS_A_RING = 250
_ROUTER_MAC = "02:00:00:00:00:01"
# How often each length occurs, with the emphasis on /24 that a backbone's table has.
_LENGTHS = {8: 0.01, 12: 0.04, 14: 0.15, 16: 1.5, 17: 1, 18: 1.5, 19: 3, 20: 4.5}
_LENGTHS |= {21: 5.5, 22: 11.5, 23: 10, 24: 58, 25: 1, 27: 1, 29: 0.5, 32: 0.8}
_FIRST_BYTES = [byte for byte in range(1, 224) if byte not in (127, 169, 192, 198)]
_LENGTHS6: dict[int, float] = {
    29: 2,
    32: 12,
    36: 4,
    40: 10,
    44: 10,
    46: 4,
    47: 4,
    48: 54,
}
_FIRST_WORDS6 = [top + n for top in (0x2400, 0x2600, 0x2800, 0x2A00) for n in range(16)]


def _prefixes(
    chance: random.Random,
    count: int,
    width: int,
    lengths: Mapping[int, float],
    tops: list[int],
) -> list[tuple[int, int]]:
    """Different ones, each as its first address, of `width` bytes, and its length."""
    bits = 8 * width
    rest = bits - 8 * ((max(tops).bit_length() + 7) // 8)
    prefixes: dict[tuple[int, int], None] = {}
    while len(prefixes) < count:
        wanted = count - len(prefixes)
        for length in chance.choices(list(lengths), list(lengths.values()), k=wanted):
            address = chance.choice(tops) << rest | chance.getrandbits(rest)
            prefixes[address >> bits - length << bits - length, length] = None
    return list(prefixes)


@cache
def _table(count: int, ipv6: bool) -> tuple[str, bytes]:
    """A file of routes, and destinations that are spread over all of them.

    Of an IPv6 destination it gives the upper half.
    """
    chance = random.Random(1)
    width, size = (8, 16) if ipv6 else (4, 4)
    lengths, tops = (_LENGTHS6, _FIRST_WORDS6) if ipv6 else (_LENGTHS, _FIRST_BYTES)
    prefixes = _prefixes(chance, count, width, lengths, tops)
    routes = "".join(
        f"{ip_address(start.to_bytes(width, 'big').ljust(size, bytes(1)))}/{length} "
        f"{chance.choice(_GATEWAYS6 if ipv6 else _GATEWAYS)}\n"
        for start, length in prefixes
    )
    destinations = b"".join(
        (start | chance.getrandbits(8 * width - length)).to_bytes(width, "big")
        for start, length in chance.choices(prefixes, k=_DESTINATIONS)
    )
    return routes, destinations


def _load(trial: Trial, host: Namespace, name: str, arguments: Command) -> Figures:
    meter = CpuMeter()
    command: Command = [trial.build / "bench" / name, trial.seconds, *arguments]
    lines = host.run(command, cpus=[two_cores().load], timeout=trial.timeout).stdout
    figures = {key: float(value) for key, value in map(str.split, lines.splitlines())}
    return figures | {"cpu": meter.load()}


def _sheaf(
    trial: Trial,
    shared: bool = False,
    routes: int = 0,
    ipv6: bool = False,
    sinks: int = 1,
    idlers: int = 0,
    options: str = "",
) -> Figures:
    host, folder = trial.lab.namespace(), trial.lab.folder
    table, destinations = _table(routes or _ROUTES, ipv6)
    gateways, length = (_GATEWAYS6, 64) if ipv6 else (_GATEWAYS, 24)
    (folder / "routes").write_text(table if routes else f"default {gateways[0]}\n")
    (folder / "destinations").write_bytes(destinations)
    left, right = (f"ring:{folder / name}" for name in ("in", "out"))
    idle = [f"ring:{folder}/idle{n}" for n in range(idlers // _PORTS_A_RING + 1)]
    links = [
        f"{left},listen,addr=192.0.2.1/24,addr=2001:db8:1::1/64,mac={_ROUTER_MAC}",
        f"{right},listen,addr=198.51.100.1/24,addr=2001:db8:2::1/64{options}",
        *(f"{ring},listen,addr=198.18.{n}.1/24" for n, ring in enumerate(idle)),
    ]
    command: list[str | Path] = [trial.build / "sheaf", "switch", "--route"]
    command += ["--routes", folder / "routes", *(f"--link={link}" for link in links)]
    if shared:
        command = [trial.build / "bench" / "shared_router", folder / "routes", *links]
    host.spawn(command, cpus=[two_cores().forwarder]).wait_for_output("routing:")
    specs = " ".join(
        ",".join([right, *(f"addr={each}/{length}" for each in gateways[n::sinks])])
        for n in range(sinks)
    )
    idle_specs = " ".join(idle[n // _PORTS_A_RING] for n in range(idlers))
    arguments: Command = [left, specs, folder / "destinations", idle_specs]
    return _load(trial, host, "route_load", arguments)


def _bridge(trial: Trial, addresses: int) -> Figures:
    host, folder = trial.lab.namespace(), trial.lab.folder
    macs = [(0x06 << 40 | number).to_bytes(6, "big") for number in range(addresses)]
    chosen = random.Random(1).choices(macs, k=_DESTINATIONS)
    (folder / "destinations").write_bytes(b"".join(chosen))
    ring = f"ring:{folder / 'lan'}"
    command: Command = [trial.build / "sheaf", "switch", f"--link={ring},listen"]
    host.spawn(command, cpus=[two_cores().forwarder]).wait_for_output("bridging:")
    arguments: Command = [ring, ring, folder / "destinations", ""]
    return _load(trial, host, "route_load", arguments)


def _steer(host: Namespace, device: str, core: int) -> None:
    """Has one core deal with what the device receives."""
    sysfs = host.lab.folder / f"sys-{host.pid}"
    sysfs.mkdir()
    mask = f"{1 << core % 32:x}" + ",0" * (core // 32)
    script = 'mount -t sysfs sysfs "$1" && echo "$2" >"$1/class/net/$3"; s=$?; '
    script += 'umount "$1"; exit $s'
    host.run(["sh", "-c", script, "sh", sysfs, mask, f"{device}/queues/rx-0/rps_cpus"])


def _kernel(trial: Trial) -> Figures:
    generator, router, sink = (trial.lab.namespace() for _ in range(3))
    router.add_veth("in", "192.0.2.1/24", generator, "192.0.2.2/24")
    router.add_veth("out", "198.51.100.1/24", sink, "198.51.100.3/24")
    router.ip(f"link set in address {_ROUTER_MAC}")
    router.sysctl("net.ipv4.ip_forward", 1)
    # Nobody has this address, so the sink counts a frame and drops it at once.
    router.ip("neighbour add 198.51.100.2 lladdr 02:00:00:00:00:99 dev out")
    _steer(router, "in", two_cores().forwarder)
    _steer(sink, "out", two_cores().load)
    figures = _load(trial, generator, "kernel_blast", ["in"])
    received = json.loads(sink.ip("-j -s link show out"))[0]["stats64"]["rx"]
    return figures | {"rate": received["packets"] / figures["seconds"]}


def _routing() -> Benchmark:
    writable = Peer("Sheaf, writable buffers", _sheaf)
    shared = Peer("Sheaf, buffers forced shared", partial(_sheaf, shared=True))
    many = Peer(f"Sheaf, {_ROUTES:,} routes", partial(_sheaf, routes=_ROUTES))
    idle = Peer(f"Sheaf, {_IDLE_PORTS} idle ports", partial(_sheaf, idlers=_IDLE_PORTS))
    kernel = Peer("Linux forwarding", _kernel, is_sheaf=False)
    macswap = partial(through_macswap, size=64)
    dpdk = Peer("DPDK macswap", macswap, DPDK_CHOICES, is_sheaf=False)
    return Benchmark(
        "routing",
        "64-byte routing, ring to ring",
        "`sheaf switch --route` has one core. One thread on another is the generator "
        "and the sink, each a frontend of a listening ring. It writes every frame anew "
        "with a random destination, and counts those that arrive with a lower TTL and "
        f"a right checksum. The {_ROUTES:,} routes, /8 to /32 and mostly /24, lead to "
        f"{len(_GATEWAYS)} gateways; the other runs have a default route. Forced "
        "shared, every buffer has a second owner when its header is written, so each "
        "packet takes two slots. Linux forwards one flow between two veths, steered to "
        "its own core by RPS, from a packet socket that bypasses the queue. DPDK's "
        "testpmd swaps addresses between two vhost ports, and routes nothing; a second "
        "testpmd (flowgen) feeds and drains both through virtio-user. Neither has huge "
        "pages. All frames have 64 bytes without the CRC.",
        [writable, shared, many, idle, kernel, dpdk],
        [
            Column("rate", "Delivered", MEGAPACKETS),
            Column("offered", "Offered", MEGAPACKETS),
        ],
        [
            Target("Against Linux", ratio(writable, kernel), TIMES, least=30),
            Target("Against DPDK's macswap", ratio(writable, dpdk), TIMES, least=3),
            Target(
                f"With {_ROUTES:,} routes", ratio(many, writable), PERCENT, least=0.9
            ),
        ],
        seconds=1,
        topic=Topic.HEADROOM,
        remarks="Forced shared loses more than the finding's second descriptor: a "
        "packet of two buffers also leaves the switch's fast path, which needs no "
        "packet structure at all. The router's core is the limit. Every packet's bytes "
        "and slots cross between two cores twice, so the rates of Sheaf and DPDK "
        "follow the time that a cache line takes, which on a virtual machine changes "
        "from run to run. Linux spends far more on each packet, and feels that less. "
        "With random destinations the large table does not fit a core's own cache. "
        "A burst's lookups overlap, and most read one line beyond the top array. That "
        "adds about 4 ns to a packet, which otherwise takes 19 ns between cores that "
        "share a cache and 31 ns between others. The target allows 2 and 3 ns.",
    )


def _other_cases() -> Benchmark:
    cases: dict[str, Callable[[Trial], Figures]] = {
        "IPv4": _sheaf,
        f"IPv4, {10 * _ROUTES:,} routes": partial(_sheaf, routes=10 * _ROUTES),
        f"IPv4, {len(_GATEWAYS)} output ports": partial(
            _sheaf, routes=_ROUTES, sinks=len(_GATEWAYS)
        ),
        "IPv4, 1,000 idle ports": partial(_sheaf, idlers=1000),
        "IPv4, with a capture": partial(_sheaf, options=",pcap=/dev/null"),
        "IPv6": partial(_sheaf, ipv6=True),
        f"IPv6, {_ROUTES:,} routes": partial(_sheaf, ipv6=True, routes=_ROUTES),
        "Bridge": partial(_bridge, addresses=1),
        "Bridge, 10,000 addresses": partial(_bridge, addresses=10_000),
    }
    return Benchmark(
        "routing-cases",
        "64-byte routing and bridging: larger tables, IPv6, more ports and a capture",
        "The set-up is that of the routing benchmark. Each frame has a random "
        f"destination. With several output ports there are {_ROUTES:,} routes, and "
        "each gateway is a frontend of its own, all in the generator's thread.",
        [Peer(name, measure) for name, measure in cases.items()],
        [Column("rate", "Delivered", MEGAPACKETS)],
        [],
        seconds=1,
        rounds=3,
        topic=Topic.HEADROOM,
    )


BENCHMARKS = [_routing(), _other_cases()]
