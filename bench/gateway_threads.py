"""The gateway on one thread, and on as many as it chooses."""

import os
import re
import socket
import struct
import threading
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from bench.machine import CpuMeter
from bench.model import (
    GIGABITS,
    MEGAPACKETS,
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
from bench.rootless import SERVER, new_site
from bench.tools import IPERF_PORT, Stream, start_iperf_server
from bench.topics import Topic
from lab import Process

_GUESTS = 2
_FLOWS = 16
_BATCHES = 256
_LENGTH = 64
_PORT = 9000
_ETHERNET = bytes.fromhex("02530a000202 020000000001 0800")
_WARM_UP_SECONDS = 0.3
_HOG = ["sh", "-c", "while :; do :; done"]


def _arrived(gateway: Process) -> int:
    """Datagrams that have reached a socket of the host, whether or not it had room."""
    lines = Path(f"/proc/{gateway.pid}/net/snmp").read_text().splitlines()
    names, values = (line.split() for line in lines if line.startswith("Udp:"))
    return sum(int(values[names.index(name)]) for name in ("InDatagrams", "InErrors"))


def _frame(guest: int, flow: int) -> bytes:
    """A datagram without a checksum, after its length as on a stream link."""
    payload = bytes(_LENGTH)
    udp = struct.pack("!HHH2x", 20000 + flow, _PORT + guest, 8 + len(payload)) + payload
    ends = socket.inet_aton(f"10.0.2.{100 + guest}") + socket.inet_aton(SERVER)
    ip = struct.pack("!BxH4xBB", 0x45, 20 + len(udp), 64, socket.IPPROTO_UDP)
    checksum = struct.pack("!H", -sum(struct.unpack("!9H", ip + ends)) % 0xFFFF)
    frame = _ETHERNET + ip + checksum + ends + udp
    return struct.pack("!I", len(frame)) + frame


def _send(link: socket.socket, guest: int) -> None:
    frames = b"".join(_frame(guest, flow) for flow in range(_FLOWS)) * _BATCHES
    with suppress(OSError):
        while True:
            link.sendall(frames)


def _flood(options: list[str], hogs: int, trial: Trial, apart: bool = False) -> Figures:
    site = new_site(trial)
    sheaf = site.install(trial.build / "sheaf")
    for _ in range(hogs):
        site.user.spawn(_HOG)
    links = [f"--link=stream:guest{number}" for number in range(_GUESTS)]
    for served in [[link] for link in links] if apart else [links]:
        gateway = site.user.spawn([sheaf, "gateway", *served, *options])
    with ExitStack() as held:
        for number in range(_GUESTS):
            sink = held.enter_context(
                site.host.socket(socket.AF_INET, socket.SOCK_DGRAM)
            )
            sink.bind((SERVER, _PORT + number))
            link = held.enter_context(site.host.socket(socket.AF_UNIX))
            path = str(site.home / f"guest{number}")
            gateway.wait_for(lambda: link.connect_ex(path) == 0, "its socket")
            sender = threading.Thread(target=_send, args=(link, number))
            sender.start()
            held.callback(sender.join)
            held.callback(link.shutdown, socket.SHUT_RDWR)
        gateway.wait_for(lambda: _arrived(gateway) > 0, "the first datagram")
        time.sleep(_WARM_UP_SECONDS)
        meter, start, before = CpuMeter(), time.monotonic(), _arrived(gateway)
        time.sleep(trial.seconds)
        rate = (_arrived(gateway) - before) / (time.monotonic() - start)
        tasks = len(list(Path(f"/proc/{gateway.pid}/task").iterdir()))
        cpu = meter.load()
    return {"rate": rate, "threads": max(tasks - 1, 1), "cpu": cpu}


def _threads() -> Benchmark:
    def pair(suffix: str, hogs: int) -> tuple[Peer, Peer]:
        return (
            Peer(f"By default{suffix}", partial(_flood, [], hogs)),
            Peer(f"One thread{suffix}", partial(_flood, ["--threads", "1"], hogs)),
        )

    idle, busy = pair("", 0), pair(", busy machine", os.cpu_count() or 1)
    apart = Peer("A gateway for each", partial(_flood, [], 0, apart=True))
    return Benchmark(
        "gateway-threads",
        "Two busy guests",
        f"Two guests on stream links flood `sheaf gateway` with {_LENGTH}-byte "
        f"datagrams, each from {_FLOWS} ports in turn. They write prepared frames and "
        "block, and nobody reads the host's sockets, so the gateway has nearly all of "
        "the CPU. The rate is what reaches those sockets. One thread is `--threads 1`. "
        "On the busy machine each CPU also has a program that never sleeps. Nothing is "
        "pinned.",
        [*idle, *busy, apart],
        [Column("rate", "Forwarded", MEGAPACKETS), Column("threads", "Threads", PLAIN)],
        [
            Target("Against one thread", ratio(*idle), TIMES, least=1.7),
            Target("The same on a busy machine", ratio(*busy), TIMES, least=0.95),
        ],
        seconds=1,
        topic=Topic.GATEWAY,
        remarks="A gateway for each guest shares nothing, and so shows what the "
        "machine allows. Two virtual CPUs are at times two threads of one core.",
    )


def _upload(kind: str, trial: Trial) -> Figures:
    site = new_site(trial)
    site.host.ip(f"tuntap add tap0 mode tap {kind} user {site.user.user_id}")
    site.host.ip("link set tap0 up")
    sheaf = site.install(trial.build / "sheaf")
    gateway = site.user.spawn([sheaf, "gateway", "--link", "tap:tap0"])
    wchan = Path(f"/proc/{gateway.pid}/wchan")
    gateway.wait_for(lambda: re.search("ep_poll|epoll", wchan.read_text()), "its loop")
    guest = trial.lab.namespace()
    site.host.move("tap0", guest)
    guest.configure("tap0", "10.0.2.100/24")
    guest.ip("route add default via 10.0.2.2")
    ports = range(IPERF_PORT, IPERF_PORT + 2)
    servers = [start_iperf_server(trial, site.host, port) for port in ports]
    client = ["iperf3", "-c", SERVER, "-P", "4", "-C", "cubic", "-p"]
    streams = [
        Stream(trial, server, guest, [*client, port])
        for server, port in zip(servers, ports)
    ]
    results = [stream.finish().figures for stream in streams]
    return {"rate": sum(each["rate"] for each in results), "cpu": results[0]["cpu"]}


def _queues() -> Benchmark:
    several = Peer("Multi-queue device", partial(_upload, "multi_queue"))
    one = Peer("One queue", partial(_upload, ""))
    return Benchmark(
        "gateway-queues",
        "One guest with several queues",
        "Linux behind a TAP device of `sheaf gateway` uploads with two iperf3 clients "
        "of four streams each, at MTU 1500. Nothing is pinned.",
        [several, one],
        [Column("rate", "Throughput", GIGABITS)],
        [Target("Against one queue", ratio(several, one), TIMES, least=1)],
        needs_tap=True,
        topic=Topic.GATEWAY,
        remarks="With two cores, the four iperf3 processes leave the gateway only a "
        "part of the second.",
    )


BENCHMARKS = [_threads(), _queues()]
