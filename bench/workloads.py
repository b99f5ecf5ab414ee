"""Unmodified clients and servers at work, behind whatever starts them."""

import csv
import functools
import os
import re
import signal
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bench.machine import CpuMeter, ProgramMeter, cpus_for
from bench.model import Figures, Trial
from bench.tools import IPERF_PORT, Stream, start_server
from lab import Lab, LabError, Namespace, Process
from lab.process import Command

_IPERF_WRITE = 2**17  # what counts as one of its requests
_PROBE_REQUESTS = 5000
_WEB_PORT = 8080
_PAGE_SIZE = 615  # that of nginx's welcome page
_POSTGRES_PORT = 5432

# PostgreSQL refuses to run as root, and nginx's workers would leave it.
_ORDINARY_USER = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]

_NGINX = """
daemon off; worker_processes 1; pid nginx.pid; events {{}}
http {{
    sendfile on; tcp_nopush on; access_log off;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t;
    uwsgi_temp_path t; scgi_temp_path t;
    server {{ listen {port}; root .; }}
}}
"""


@dataclass(frozen=True)
class Network:
    """What goes before each end's words, and the server's address."""

    server: Command = ()
    client: Command = ()
    address: str = "127.0.0.1"


class _Meter:
    """The machine's load, and the CPU time of a server and of clients that end."""

    def __init__(self, *servers: Process) -> None:
        self._programs = ProgramMeter(*servers)
        self._machine = CpuMeter()

    def figures(self, requests: float, rate: float) -> Figures:
        load = self._machine.load()
        return {"rate": rate, "cost": self._programs.seconds() / requests, "cpu": load}


def _number(pattern: str, report: str) -> float:
    match = re.search(pattern, report)
    if not match:
        raise LabError(f"the report lacks {pattern!r}:\n{report}")
    return float(match[1])


def iperf3(network: Network, trial: Trial) -> Figures:
    """`rate` is in bits a second, and `writes` in writes of 128 KiB a second."""
    host = trial.lab.namespace()
    server = start_server(trial, host, [*network.server, "iperf3"])
    host.wait_for_listener(IPERF_PORT, server)
    client = [*network.client, "iperf3", "-c", network.address, "-C", "cubic"]
    meter = ProgramMeter(server)
    result = Stream(trial, server, host, client).finish()
    writes = result.client["end"]["sum_received"]["bytes"] / _IPERF_WRITE
    rate = result.figures["rate"] / 8 / _IPERF_WRITE
    return result.figures | {"writes": rate, "cost": meter.seconds() / writes}


def redis(clients: int, network: Network, trial: Trial) -> Figures:
    host = trial.lab.namespace()
    server_cpus, client_cpus = cpus_for(trial.setting)
    options = ["--protected-mode", "no", "--save", ""]
    server = host.spawn([*network.server, "redis-server", *options], cpus=server_cpus)
    server.wait_for_output("Ready to accept connections")
    client = [*network.client, "redis-benchmark", "-h", network.address, "--csv"]

    def rate_of(test: str, count: int) -> float:
        command = [*client, "-t", test, "-n", count, "-c", clients]
        report = host.spawn(command, cpus=client_cpus).wait(trial.timeout).stdout
        return float(next(csv.DictReader(report.splitlines()))["rps"])

    # It counts requests, not seconds. These runs set the key, and tell how many.
    count = round(rate_of("set", _PROBE_REQUESTS) / 5)
    count = round(rate_of("set", max(count, clients)) * trial.seconds)
    meter = _Meter(server)
    return meter.figures(count, rate_of("get", count))


def round_trip(network: Network, trial: Trial) -> Figures:
    """One program forks both ends, so what goes before the client starts both."""
    host = trial.lab.namespace()
    cpus = [str(cpu[0]) if cpu else "any" for cpu in cpus_for(trial.setting)]
    program = trial.build / "bench" / "kernel_tcp"
    command: Command = [
        *network.client,
        program,
        trial.seconds,
        *cpus,
        "round-trip",
        1,
        "cubic",
    ]
    meter = _Meter()
    report = host.run(command, timeout=trial.timeout).stdout
    seconds = _number(r"round_trip (\S+)", report) / 1e9
    return meter.figures(trial.seconds / seconds, 1 / seconds) | {"time": seconds}


def nginx(keeps_alive: bool, network: Network, trial: Trial) -> Figures:
    host, folder = trial.lab.namespace(), trial.lab.folder
    server_cpus, client_cpus = cpus_for(trial.setting)
    (folder / "index.html").write_text("x" * _PAGE_SIZE)
    (folder / "nginx.conf").write_text(_NGINX.format(port=_WEB_PORT))
    command = [*network.server, *_ORDINARY_USER, "nginx", "-p", folder]
    server = host.spawn(
        [*command, "-e", "stderr", "-c", "nginx.conf"], cpus=server_cpus
    )
    host.wait_for_listener(_WEB_PORT, server)
    client = [*network.client, "wrk", "-t", 1, "-c", 50, "-d", trial.seconds]
    client += ["--timeout", round(trial.timeout)]
    client += [] if keeps_alive else ["-H", "Connection: close"]
    client += [f"http://{network.address}:{_WEB_PORT}/index.html"]
    meter = _Meter(server)
    report = host.run(client, cpus=client_cpus, timeout=trial.timeout).stdout
    if "Socket errors" in report or "Non-2xx" in report:
        raise LabError(f"requests failed:\n{report}")
    requests = _number(r"(\d+) requests in", report)
    return meter.figures(requests, _number(r"Requests/sec: *(\S+)", report))


def _postgres_program(name: str) -> Path:
    """Debian keeps them off the PATH, in a folder for each version."""
    found = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return found[-1] if found else Path(name)


def _start_postgres(
    host: Namespace, under: Command, data: str, cpus: list[int]
) -> Process:
    command = [*under, *_ORDINARY_USER, _postgres_program("postgres")]
    command += ["-D", data, "-k", host.lab.folder, "-p", _POSTGRES_PORT, "-F"]
    server = host.spawn(command, cpus=cpus)
    server.wait_for_output("ready to accept connections")
    return server


def _pgbench(address: str | Path, *options: str | int) -> Command:
    where: Command = ["-h", address, "-p", _POSTGRES_PORT, "-U", "bench"]
    return [_postgres_program("pgbench"), *where, *options, "postgres"]


@functools.cache
def _database() -> "tempfile.TemporaryDirectory[str]":
    """pgbench's tables, for all trials. The cache keeps the folder until we exit."""
    folder = tempfile.TemporaryDirectory(prefix="sheaf-bench-")
    with Lab() as lab:
        host = lab.namespace()
        initdb: Command = [*_ORDINARY_USER, _postgres_program("initdb"), "-U", "bench"]
        host.run([*initdb, "--no-sync", "--no-locale", "-A", "trust", folder.name])
        server = _start_postgres(host, [], folder.name, [])
        host.run(_pgbench(lab.folder, "-i"))
        server.stop(signal.SIGINT)
    return folder


def pgbench(clients: int, over_tcp: bool, network: Network, trial: Trial) -> Figures:
    server_cpus, client_cpus = cpus_for(trial.setting)
    host = trial.lab.namespace()
    server = _start_postgres(host, network.server, _database().name, server_cpus)
    threads = min(clients, len(client_cpus or os.sched_getaffinity(0)))
    address: str | Path = network.address if over_tcp else trial.lab.folder
    client = _pgbench(address, "-Sn", "-c", clients, "-j", threads, "-T", trial.seconds)
    try:
        meter = _Meter(server)
        command = [*network.client, *client]
        report = host.run(command, cpus=client_cpus, timeout=trial.timeout).stdout
        requests = _number(r"actually processed: (\d+)", report)
        return meter.figures(requests, _number(r"tps = (\S+)", report))
    finally:
        server.stop(signal.SIGINT)
