"""TCP through a gateway under load: its copies, its device's queue, and a long path."""

import json
import subprocess
import time
from pathlib import Path

import pytest
from gateways import GATEWAY, GUEST
from harness import MIB, PEER_LEFT, PORT, line
from lab import Namespace, inner_pid
from lab.site import SERVER
from payload import background, random_bytes, receive_all, send_and_end
from relaying import SERVERS, Ends

FAR_HOST, FAR_SERVER = "203.0.113.129", "203.0.113.130"


def start_iperf(site, inside, options):
    server = site.outside.spawn(["iperf3", "-s", "-1"])
    site.outside.wait_for_listener(5201, server)
    return inside.spawn(["iperf3", "-J", "-c", SERVER, *options.split()])


def assert_all_moved(client):
    streams = json.loads(client.wait().stdout)["end"]["streams"]
    assert all(stream["receiver"]["bytes"] for stream in streams)


def add_tap(site, device):
    site.host.ip(f"tuntap add {device} mode tap user {site.user.user_id}")
    site.host.configure(device)


def move(site, device, to, address):
    """The host's own processes cannot see the lab's, so the lab does it."""
    Namespace(site.lab, site.host.pid).move(device, to)
    to.configure(device, address)


def device_counts(inside):
    """Eight of what the guest received, then eight of what it sent."""
    devices = Path(f"/proc/{inside.pid}/net/dev").read_text()
    return list(map(int, devices.partition("tap0:")[2].split()[:16]))


def frames_dropped(inside):
    """By the guest's own device, since its queue was full."""
    return device_counts(inside)[11]


@pytest.mark.parametrize("family", SERVERS, ids=["ipv4", "ipv6"])
@pytest.mark.parametrize("outward", [True, False], ids=["out", "in"])
def test_large_frames_cross_a_runs_device_at_mtu_1500(site, outward, family):
    guest, data = site.guest("--mtu 1500"), random_bytes(16 * MIB)
    with Ends(site, guest) as ends:
        sender, reader = ends.connect(family=family)[:: 1 if outward else -1]
        sent = background(send_and_end, sender, data)
        assert receive_all(reader) == data
        sent()
    size, frames, *_ = device_counts(guest.inside)[8 if outward else 0 :]
    assert size > len(data) and size / frames > 2 * 1500
    guest.finish()


@pytest.mark.parametrize("streams", [1, 128])
@pytest.mark.parametrize("tso", ["on", "off"])
@pytest.mark.peers
def test_uploads_never_overrun_a_queue_of_the_default_length(site, tso, streams):
    add_tap(site, "tap0")
    gateway, inside = site.gateway("--link tap:tap0"), site.lab.namespace()
    move(site, "tap0", inside, f"{GUEST}/24")
    inside.ip(f"route add default via {GATEWAY}")
    inside.run(["ethtool", "-K", "tap0", "tso", tso])
    assert "qlen 1000" in inside.ip("link show tap0")
    before = frames_dropped(inside)
    assert_all_moved(start_iperf(site, inside, f"-t 1 -P {streams} -C cubic"))
    assert frames_dropped(inside) == before
    gateway.stop()


@pytest.mark.peers
def test_many_downloads_share_the_buffers(site):
    guest = site.guest()
    assert_all_moved(start_iperf(site, guest.inside, "-t 1 -P 128 -R"))
    guest.finish()


@pytest.mark.parametrize("mtu", [1500, 65520])
@pytest.mark.parametrize("direction", ["", "-R"], ids=["out", "in"])
@pytest.mark.peers
def test_payload_is_not_copied(site, direction, mtu):
    guest = site.guest(f"--mtu {mtu}")
    stat = site.sheaf(f"stat {inner_pid(guest.gateway_pid)} -J -i 0.05").wait_for("\n")
    assert_all_moved(start_iperf(site, guest.inside, f"-n 256M {direction}"))
    guest.finish()
    reports = [json.loads(text) for text in stat.finish().splitlines()]
    moved = [report["in"]["bytes"] + report["out"]["bytes"] for report in reports]
    shares = [report["copies_per_byte"] or 0 for report in reports]
    copied = sum(size * share for size, share in zip(moved, shares))
    assert sum(moved) > 128 * MIB
    # What has to wait for a busy server is packed, if its buffer is mostly empty.
    assert copied == 0 if direction else copied < sum(moved) / 10


def test_a_guest_on_a_ring_is_carried_both_ways(site):
    ring, data = site.home / "ring", random_bytes(32 * MIB)
    (site.home / "data").write_bytes(data)
    gateway = site.gateway(f"--link ring:{ring},listen")
    with site.outside.socket() as listener, (site.home / "data").open("rb") as source:
        listener.bind((SERVER, PORT))
        listener.listen()
        link = f"ring:{ring},addr={GUEST}/24,gw={GATEWAY}"
        arguments = f"nc {SERVER} {PORT} --link {link}"
        client = site.sheaf(arguments, stdin=source, stdout=subprocess.PIPE)
        output = background(client.process.popen.stdout.read)
        with listener.accept()[0] as server:
            sent = background(send_and_end, server, data[::-1])
            assert receive_all(server) == data
            sent()
    assert output() == data[::-1]
    client.finish()
    gateway.stop(stderr=PEER_LEFT)


def test_a_download_over_200_ms_keeps_up_with_a_direct_socket(site):
    """Both run at once and wait on the path, so the machine's load hardly matters."""
    far, data = site.lab.namespace(), random_bytes(8 * MIB)
    for device in ("near", "far"):
        add_tap(site, device)
    links = "--link tap:near,delay=100ms --link tap:far,delay=100ms"
    switch = site.sheaf(f"switch {links}").wait_until_asleep()
    site.host.configure("near", f"{FAR_HOST}/30")
    move(site, "far", far, f"{FAR_SERVER}/30")
    guest = site.guest()

    def download(client):
        start = time.monotonic()
        with client:
            client.connect((FAR_SERVER, PORT))
            assert receive_all(client) == data
        return time.monotonic() - start

    with far.socket() as listener:
        listener.bind((FAR_SERVER, PORT))
        listener.listen()
        times = [background(download, at.socket()) for at in (site.host, guest.inside)]
        with listener.accept()[0] as one, listener.accept()[0] as other:
            for sent in [background(send_and_end, end, data) for end in (one, other)]:
                sent()
            direct, relayed = (result() for result in times)
    assert relayed < 1.5 * direct
    guest.finish()
    switch.stop(stderr=line("bridging") + line("MTU"))
