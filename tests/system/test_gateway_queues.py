"""One guest on a multi-queue TAP device, with a stack for each queue."""

import os
import socket

import pytest
from crowds import UDP, cross
from gateways import GUEST, GUEST6, RESOLVER, RESOLVER6
from harness import PORT, line
from lab import inner_pid, wait_until
from lab.site import HOST, HOST6, SERVER, SERVER6
from nameserver import NameServer, query, zone
from payload import random_bytes
from relaying import receive_until_reset

pytestmark = pytest.mark.threads

QUEUES = 3
PORTS = range(5000, 5008)  # each queue serves some of them
FAMILIES = [(GUEST, SERVER), (GUEST6, SERVER6)]


def make_device(site):
    site.host.ip(f"tuntap add tap0 mode tap multi_queue user {site.user.user_id}")
    site.host.ip("link set tap0 up")


def start(site, crowd, options="", threads=QUEUES):
    make_device(site)
    crowd.gateway = site.gateway(f"--link tap:tap0 --threads {threads} {options}")
    return site.tap_guest(0)


def links_of(site, crowd):
    pid = inner_pid(crowd.gateway.process.pid)
    return site.sheaf(f"stat -Jl -c1 -i0.05 {pid}").report()["links"]


@pytest.mark.parametrize("threads", [1, QUEUES])
def test_connections_cross_on_every_queue(site, crowd, threads):
    guest = start(site, crowd, "--log log", threads)
    for own, address in FAMILIES:
        listener = crowd.serve(site.outside, address)
        for port in PORTS:
            client = crowd.open(guest, own)
            client.bind((own, port))
            client.connect((address, PORT))
            cross(client, crowd.enter_context(listener.accept()[0]), 200_000)
    assert len(links_of(site, crowd)) == threads
    crowd.gateway.stop()
    assert [flow["bytes_out"] for flow in site.flows()] == [200_000] * 2 * len(PORTS)


@pytest.mark.parametrize(
    "files, cpus",
    [
        ({"a/cpu.max": "199000 100000", "a/b/cpu.max": "max 100000"}, 1),
        ({"a/b/cpu.max": "100000 50000"}, 2),
        ({"cpu/a/cpu.cfs_quota_us": "5000", "cpu/a/cpu.cfs_period_us": "10000"}, 1),
        ({"cpu/a/cpu.cfs_quota_us": "-1", "cpu/a/cpu.cfs_period_us": "10000"}, 8),
        ({}, 1),
    ],
)
def test_there_is_a_queue_for_each_cpu_of_the_quota_and_affinity(site, files, cpus):
    """The machine's cgroups are left alone: the host has files that stand for them."""
    allowed = os.sched_getaffinity(0)
    is_version_1 = any(name.startswith("cpu/") for name in files)
    groups = "3:cpu,cpuacct:/a/b\n0::/\n" if is_version_1 else "0::/a/b\n"
    (site.home / "groups").write_text(groups)
    site.host.run(["mount", "-n", "-t", "tmpfs", "tmpfs", "/sys/fs/cgroup"])
    for name, text in files.items():
        path = site.host.path(f"/sys/fs/cgroup/{name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    prefix = "" if files else f"taskset -c {min(allowed)} "
    prefix += "sh -c 'mount -n -B groups /proc/$$/cgroup && exec \"$@\"' sh"
    make_device(site)
    gateway = site.sheaf("gateway --link tap:tap0", prefix=prefix, login=site.host)
    gateway.wait_until_asleep()
    device = site.host.run(["ip", "-d", "link", "show", "tap0"]).stdout
    assert f" numqueues {min(cpus, len(allowed))} " in device
    gateway.stop()


def test_a_udp_port_has_one_host_port_whatever_its_peers(site, crowd):
    """Linux spreads these flows over the queues, and their fragments differently."""
    guest = start(site, crowd)
    for own, address in FAMILIES:
        servers = [crowd.serve(site.outside, address, UDP, PORT + n) for n in range(4)]
        for port in PORTS:
            client = crowd.serve(guest, own, UDP, port)
            for server, size in zip(servers, (1, 5000, 1200, 20000)):
                client.sendto(random_bytes(size), server.getsockname())
                data, sender = server.recvfrom(30000)
                assert (data, sender[1]) == (random_bytes(size), port)
                server.sendto(data, sender)
                assert client.recv(30000) == data


def test_published_ports_reach_the_guest_on_every_queue(site, crowd):
    ports = f"{PORTS[0]}-{PORTS[-1]}"
    options = " ".join(
        f"-p {host}:{ports}:{ports}{kind}"
        for host in (HOST, f"[{HOST6}]")
        for kind in ("", "/udp")
    )
    guest = start(site, crowd, options)
    for own, host in ((GUEST, HOST), (GUEST6, HOST6)):
        for port in PORTS:
            listener = crowd.serve(guest, own, port=port)
            cross(*crowd.connect(site.remote, listener, (host, port)), size=1000)
            server = crowd.serve(guest, own, UDP, port)
            client = crowd.open(site.remote, host, UDP)
            client.sendto(b"ask", (host, port))
            server.sendto(*server.recvfrom(9))
            assert client.recv(9) == b"ask"


def test_a_name_opens_its_address_for_every_queue(site, crowd):
    with NameServer(site.host, zone({"www.test": [SERVER]})):
        guest = start(site, crowd, "--allow www.test")
        for port, resolver in zip(PORTS, (RESOLVER, RESOLVER6) * len(PORTS)):
            client = crowd.open(guest, resolver, UDP)
            client.bind(("", port))
            client.sendto(query("www.test"), (resolver, 53))
            assert socket.inet_aton(SERVER) in client.recv(512)
    listener = crowd.serve(site.outside)
    for _ in PORTS:
        crowd.connect(guest, listener)


def test_every_queue_learns_a_new_mac_address(site, crowd):
    guest = start(site, crowd)
    pairs = []
    for own, address in FAMILIES:
        server = crowd.serve(site.outside, address, UDP)
        pairs += [(crowd.serve(guest, own, UDP, port), server) for port in PORTS]
    for mac in ("02:00:00:00:00:01", "02:00:00:00:00:02"):
        guest.ip(f"link set tap0 address {mac}")
        for client, server in pairs:
            client.sendto(b"ask", server.getsockname())
            server.sendto(*server.recvfrom(9))
            assert client.recv(9) == b"ask"


def test_deleting_the_device_resets_the_connections_of_every_queue(site, crowd):
    guest = start(site, crowd)
    listener = crowd.serve(site.outside)
    pairs = [crowd.connect(guest, listener) for _ in PORTS]
    guest.ip("link del tap0")
    for _, server in pairs:
        assert receive_until_reset(server) == b""
    wait_until(lambda: "is down" in crowd.gateway.process.stderr, "the report")
    crowd.stderr = line("link tap:tap0 is down")


def test_stopping_resets_the_connections_of_every_queue(site, crowd):
    guest = start(site, crowd)
    listener = crowd.serve(site.outside)
    pairs = [crowd.connect(guest, listener) for _ in PORTS]
    for client, server in pairs:
        server.send(b"last")
        assert client.recv(4, socket.MSG_PEEK) == b"last"
    crowd.gateway.stop()
    for client, _ in pairs:
        receive_until_reset(client)


def test_a_device_that_is_in_use_is_refused(site):
    make_device(site)
    first = site.gateway("--link tap:tap0")
    site.sheaf("gateway --link tap:tap0").finish(1, line("tap0 is in use"))
    first.stop()
    site.gateway("--link tap:tap0").stop()
