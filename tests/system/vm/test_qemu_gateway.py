"""A Linux guest behind `sheaf gateway`, over vhost-user and over a stream socket.

Each boots once, and the tests follow each other on it. QEMU and the gateway are started
with the commands of docs/virtual-machines.md, plus a kernel, more ports and a log.
"""

import json
import re
import signal
import socket
from contextlib import contextmanager

import pytest

from gateways import GATEWAY, GUEST, RESOLVER, RESOLVER6, GatewaySite
from harness import MIB, PORT, line, require
from kernel import family_of
from lab import Lab, inner_pid, wait_until, why_no_site
from lab.site import HOST, HOST6, REMOTE, REMOTE6, SERVER, SERVER6
from manual import recipes
from nameserver import NameServer, zone
from payload import Payload
from qemu import accept, listen_on
from relaying import PUBLISHED, receive_until_reset

GONE = "is down: the (frontend|peer) closed the socket"
NAMES = zone({"www.test": [SERVER, SERVER6]})
RECIPES = dict(
    zip(["vhost", "stream"], recipes("docs/virtual-machines.md"), strict=True)
)


class Scene:
    def __init__(self, site, boot, kind, listener):
        self.site = site
        self.kind = kind
        self.listener = listener
        self._boot = boot
        self.start_gateway()
        self.start_guest()

    def _options_of(self, program):
        commands = RECIPES[self.kind].commands
        (command,) = [text for text in commands if text.startswith(program)]
        return command.removeprefix(program).replace("\\\n", "").rstrip("&\n")

    def start_gateway(self):
        options = self._options_of("sheaf gateway")
        self.gateway = self.site.gateway(f"{options} {PUBLISHED} --log log")

    def start_guest(self):
        options = self._options_of("qemu-system-x86_64").split()
        options += ["-action", "reboot=reset"]
        self.guest = self._boot.start_with(self.site.user, self.kind, options)
        self.guest.load_driver()
        self.guest.take_lease()

    def open_idle_connection(self, speaks=False):
        """The server's end. The guest's echoes, and notes in /tmp/end how that ended.
        It `speaks` unasked once there is a /tmp/speak.
        """
        word = "(until [ -e /tmp/speak ]; do sleep .1; done; echo) & " if speaks else ""
        echo = f"sh -c '{word}cat 2>/tmp/why; mv /tmp/why /tmp/end'"
        self.guest.run(f"rm -f /tmp/end /tmp/speak; nc {SERVER} {PORT} -e {echo} &")
        server = accept(self.listener)
        server.send(b"!")
        assert server.recv(1) == b"!"
        return server

    @contextmanager
    def counting_copies(self):
        """Fills a list: for each interval, bytes in and out, and copies a byte."""
        pid = inner_pid(self.gateway.process.pid)
        stat = self.site.sheaf(f"stat -J -i0.1 {pid}").wait_for("\n")
        intervals = []
        yield intervals
        stat.wait_for("\n", stat.process.stdout.count("\n") + 2)
        for report in map(json.loads, stat.stop(-signal.SIGTERM).splitlines()):
            moved = (report["in"]["bytes"], report["out"]["bytes"])
            intervals.append((*moved, report["copies_per_byte"] or 0))


@pytest.fixture(scope="module", params=["vhost", "stream"])
def scene(request, binary, boot):
    require(why_no_site())
    with Lab() as lab:
        site = GatewaySite(lab, binary)
        with NameServer(site.host, NAMES), listen_on(site.outside) as listener:
            scene = Scene(site, boot.installed_on(site), request.param, listener)
            yield scene
        scene.gateway.stop(0, f"({line(GONE)})*")
        site.check_all_ended()


@pytest.fixture(scope="module")
def small_payload(tmp_path_factory):
    return Payload(tmp_path_factory.mktemp("payload") / "data", 8, seed=5)


def test_it_is_configured_by_dhcp_and_router_advertisements(scene):
    text = scene.guest.run("ip address show eth0; ip route; ip -6 route").stdout
    for part in ("mtu 1500", f"inet {GUEST}/24", f"via {GATEWAY}", "via fe80::2"):
        assert part in text
    assert re.search("inet6 fd00:.*/64", text)
    assert scene.guest.run("cat /etc/resolv.conf").stdout == f"nameserver {RESOLVER}\n"


def test_names_are_resolved(scene):
    for resolver in ("", RESOLVER6):
        words = scene.guest.run(f"nslookup www.test {resolver}").stdout.split()
        assert SERVER in words and SERVER6 in words


@pytest.mark.parametrize("server", [SERVER, SERVER6])
def test_a_download_and_an_upload_are_whole(scene, payload, server):
    scene.guest.run(f"ping -c 1 -w 60 {server}")
    scene.guest.exchange(scene.listener, server, payload)


def copies_of_exchange(scene, payload):
    """For each byte of the upload, and of the download."""
    with scene.counting_copies() as intervals:
        scene.guest.exchange(scene.listener, SERVER, payload)
    uploading = [(up, copies) for up, down, copies in intervals if up > 4 * down]
    downloading = [(down, copies) for up, down, copies in intervals if down > 4 * up]
    for part in uploading, downloading:
        moved = sum(length for length, _ in part)
        assert moved > payload.digest[0] - MIB
        yield sum(length * copies for length, copies in part) / moved


def test_an_upload_costs_no_copy_and_a_download_at_most_one(scene, small_payload):
    # The server's kernel takes it all, however late the test gets to read.
    scene.listener.setsockopt(socket.SOL_SOCKET, 33, 16 * MIB)  # SO_RCVBUFFORCE
    # Bytes that a busy machine keeps waiting for over 1 ms are copied once more.
    runs = [list(copies_of_exchange(scene, small_payload)) for _ in range(5)]
    fewest = [min(direction) for direction in zip(*runs)]
    assert fewest == pytest.approx([0, int(scene.kind == "vhost")], abs=0.05)


@pytest.mark.parametrize("host, client", [(HOST, REMOTE), (HOST6, REMOTE6)])
def test_a_published_port_leads_to_it(scene, host, client):
    scene.guest.run(f"nc -l -p {PORT} -e cat &")
    scene.guest.run(f"until netstat -ltn | grep -q :{PORT}; do sleep .1; done")
    with scene.site.remote.socket(family_of(host)) as visitor:
        visitor.connect((host, PORT))
        visitor.send(b"!")
        assert visitor.recv(1) == b"!"
        assert f"{client}:" in scene.guest.run("netstat -tn").stdout


def test_the_manuals_port_2222_leads_to_its_ssh_port(scene):
    scene.guest.run("nc -l -p 22 -e cat &")
    scene.guest.run("until netstat -ltn | grep -q :22; do sleep .1; done")
    with scene.site.host.socket() as client:
        client.connect(("127.0.0.1", 2222))
        client.send(b"!")
        assert client.recv(1) == b"!"


def test_a_transfer_survives_a_pause(scene, small_payload):
    def pause():
        scene.guest.monitor("stop")
        assert "paused" in scene.guest.monitor("info status")
        scene.guest.monitor("cont")

    scene.guest.exchange(scene.listener, SERVER, small_payload, pause)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_the_gateway_restarts_under_it(scene, small_payload, how):
    """One that is killed cannot tell the guest; its successor does when spoken to."""

    def neighbours():
        text = scene.guest.run("ip neigh; ip -6 route | grep default").stdout
        return set(re.findall(r"lladdr \S+|via \S+", text))

    before = neighbours()
    with scene.open_idle_connection(speaks=how == signal.SIGKILL) as server:
        scene.gateway.stop(0 if how == signal.SIGTERM else -how, how=how)
        assert receive_until_reset(server) == b""
    wait_until(lambda: "sheaf-valet" not in scene.site.processes().values(), "its end")
    scene.start_gateway()
    scene.guest.run("touch /tmp/speak")
    said = scene.guest.run("until cat /tmp/end 2>&-; do sleep .1; done").stdout
    assert "reset by peer" in said
    for server in (SERVER, SERVER6):
        scene.guest.exchange(scene.listener, server, small_payload)
    assert neighbours() == before == {"lladdr 02:53:0a:00:02:02", "via fe80::2"}


def test_a_guest_that_reboots_loses_its_idle_connections(scene):
    with scene.open_idle_connection() as server:
        scene.guest.reset().load_driver()
        scene.guest.take_lease()
        assert receive_until_reset(server) == b""


def test_a_machine_that_ends_leaves_no_flow_and_another_takes_its_place(scene):
    with scene.open_idle_connection() as server:
        scene.guest.process.kill()
        assert receive_until_reset(server) == b""
    scene.gateway.wait_for("is down")
    scene.start_guest()
    scene.open_idle_connection().close()
    assert {flow["guest"] for flow in scene.site.flows()} == {GUEST}
