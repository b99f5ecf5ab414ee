"""Debian's RootlessKit and Podman, without privileges, with Sheaf as their helper."""

import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from drop_ins import (
    TCP,
    UDP,
    WAIT,
    exchange,
    is_confined,
    link_to,
    listen,
    loopback_refusal,
    make_engine_account,
    move_bulk,
    refusal,
    wait_for_no_helper,
)
from gateways import GATEWAY, GUEST
from harness import MIB, TIMEOUT, require
from lab import Login, wait_until, why_unavailable
from lab.site import HOST, HOST6, REMOTE, SERVER, SERVER6
from nameserver import NameServer, lookup, zone
from payload import receive_all
from relaying import fill

pytestmark = pytest.mark.peers

PODMAN = """podman --root root --runroot run --tmpdir tmp --storage-driver vfs
    --cgroup-manager cgroupfs --events-backend none"""


@pytest.fixture
def launch(site):
    """Runs an engine whose command only waits. `inside` is root beside that command."""
    require(why_unavailable(tools=["podman", "rootlesskit", "newuidmap"]))
    folders = make_engine_account(site)

    def launch(command):
        process = site.user.spawn([*command, *WAIT], env=folders, stdin=subprocess.PIPE)
        process.wait_for(lambda: "ready" in process.stdout, "its command", TIMEOUT)
        wait_until(lambda: find(site, "cat"), "its command")
        inside = Login(site, find(site, "cat"), 0)
        return SimpleNamespace(process=process, inside=inside)

    return launch


def find(site, name):
    """The lab's pid for the host's process of that name, which is not its init."""
    namespace = os.readlink(f"/proc/{site.host.pid}/ns/pid")
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            is_there = os.readlink(entry / "ns/pid") == namespace
            if is_there and (entry / "comm").read_text() == f"{name}\n":
                if int(entry.name) != site.host.pid:
                    return int(entry.name)
        except OSError:
            continue
    return None


def check_network(site, engine):
    helper = find(site, "slirp4netns")
    assert os.readlink(f"/proc/{helper}/exe") == str(site.binary)
    assert is_confined(helper)
    assert move_bulk(engine.inside, SERVER, site.outside) == HOST
    wait_until(lambda: engine.inside.ip("-6 route show default"), "a route for IPv6")
    usable = "-6 address show scope global -tentative"
    wait_until(lambda: engine.inside.ip(usable), "an IPv6 address")
    assert move_bulk(engine.inside, SERVER6, site.outside) == HOST6
    assert loopback_refusal(site, engine, GATEWAY) == "EHOSTUNREACH"
    with NameServer(site.host, zone({"example.test": [SERVER]})):
        assert lookup(engine, "example.test") == [SERVER]


def finish(engine):
    engine.process.popen.stdin.close()
    assert "sheaf" not in engine.process.wait().stderr


def test_rootlesskit_with_its_port_driver(site, launch):
    flags = f"""--net slirp4netns --slirp4netns-binary {link_to(site, "slirp4netns")}
        --port-driver slirp4netns --disable-host-loopback --ipv6 --mtu 65520
        --slirp4netns-sandbox true --slirp4netns-seccomp true --copy-up /etc
        --state-dir {site.home}/state -p 0.0.0.0:8080:80/tcp"""
    engine = launch(["rootlesskit", *flags.split()])
    check_network(site, engine)
    wait_until(lambda: site.host.is_listening(8080), "the port")
    server = listen(engine.inside, GUEST, 80, TCP)
    assert exchange(site.remote, HOST, server, 8080, 8 * MIB) == REMOTE

    control = ["rootlessctl", "--socket", "state/api.sock"]
    site.user.run([*control, "add-ports", "0.0.0.0:8053:53/udp"])
    server = listen(engine.inside, GUEST, 53, UDP)
    assert exchange(site.remote, HOST, server, 8053) == REMOTE
    site.user.run([*control, "remove-ports", 1])
    assert refusal(site.remote, HOST, 8080) == "ECONNREFUSED"
    finish(engine)
    wait_for_no_helper(site)


def test_what_was_written_survives_rootlesskits_sigkill(site, launch):
    flags = f"--net slirp4netns --slirp4netns-binary {link_to(site, 'slirp4netns')}"
    engine = launch(["rootlesskit", *flags.split(), "--state-dir", site.home / "state"])
    with listen(site.outside, SERVER) as listener:
        with engine.inside.socket() as client:
            client.connect(listener.getsockname())
            size = fill(client, bytes(32 * MIB))
        finish(engine)
        wait_for_no_helper(site)
        with listener.accept()[0] as server:
            server.settimeout(TIMEOUT)
            assert len(receive_all(server)) == size
    wait_until(lambda: not site.processes(), "the end of sheaf-linger")


def test_podmans_shared_namespace(site, launch):
    command = [*PODMAN.split(), "--network-cmd-path", link_to(site, "slirp4netns")]
    engine = launch([*command, "unshare", "--rootless-netns"])
    check_network(site, engine)
    finish(engine)
    # Podman leaves both for its next command.
    pids = [path.read_text() for path in site.home.glob("tmp/**/*.pid")]
    site.user.run(["sh", "-c", 'kill -KILL "$@"', "sh", *pids])
    wait_until(lambda: not site.processes(), "the end of the pause process and helper")
