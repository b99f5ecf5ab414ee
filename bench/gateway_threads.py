"""Two busy guests of one gateway, on one thread and on as many as it chooses."""

import os
import socket
import struct
import threading
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from bench.machine import CpuMeter
from bench.model import (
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


def _flood(options: list[str], hogs: int, trial: Trial) -> Figures:
    site = new_site(trial)
    sheaf = site.install(trial.build / "sheaf")
    for _ in range(hogs):
        site.user.spawn(_HOG)
    links = [f"--link=stream:guest{number}" for number in range(_GUESTS)]
    gateway = site.user.spawn([sheaf, "gateway", *links, *options])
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
        return {"rate": rate, "threads": max(tasks - 1, 1), "cpu": meter.load()}


def _threads() -> Benchmark:
    def pair(suffix: str, hogs: int) -> tuple[Peer, Peer]:
        return (
            Peer(f"By default{suffix}", partial(_flood, [], hogs)),
            Peer(f"One thread{suffix}", partial(_flood, ["--threads", "1"], hogs)),
        )

    idle, busy = pair("", 0), pair(", busy machine", os.cpu_count() or 1)
    return Benchmark(
        "gateway-threads",
        "Two busy guests",
        f"Two guests on stream links flood `sheaf gateway` with {_LENGTH}-byte "
        f"datagrams, each from {_FLOWS} ports in turn. They write prepared frames and "
        "block, and nobody reads the host's sockets, so the gateway has nearly all of "
        "the CPU. The rate is what reaches those sockets. One thread is `--threads 1`. "
        "On the busy machine each CPU also has a program that never sleeps. Nothing is "
        "pinned.",
        [*idle, *busy],
        [Column("rate", "Forwarded", MEGAPACKETS), Column("threads", "Threads", PLAIN)],
        [
            Target("Against one thread", ratio(*idle), TIMES, least=1.7),
            Target("The same on a busy machine", ratio(*busy), TIMES, least=0.95),
        ],
        seconds=1,
        topic=Topic.GATEWAY,
    )


BENCHMARKS = [_threads()]
