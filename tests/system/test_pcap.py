"""pcap= on links, as tshark reads it."""

import os
import resource
import signal
import subprocess
import time
from pathlib import Path
from subprocess import PIPE

import pytest
from harness import BACK, FRONT, MIB, PEER_LEFT, PORT, TIMEOUT, line
from kernel import HOST, SHEAF, TAP
from payload import random_bytes

pytestmark = pytest.mark.usefixtures("linux_available")

INTERRUPTED = line("interrupted by a signal")
REQUESTS = "icmp.type == 8"


def tshark(path, *options):
    """It fails on a file that is cut short."""
    command = ["tshark", "-n", "-r", path, *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode == 0, done.stderr
    return done.stdout


def fields(path, wanted, *names):
    options = [word for name in names for word in ("-e", name)]
    text = tshark(path, "-Y", wanted, "-T", "fields", *options)
    return [row.split("\t") for row in text.splitlines()]


def ping(world, count=1, address=SHEAF):
    world.namespace.run(["ping", "-c", count, "-i", 0.01, address])


def send(world, data, back="", front="", status=0, stderr=""):
    """The sender's status and stderr are as given, and the data arrives regardless."""
    source, sink = world.lab.folder / "source", world.lab.folder / "sink"
    source.write_bytes(data)
    with source.open("rb") as reading, sink.open("wb") as writing:
        server = world.nc_listener(world.back(back), stdout=writing)
        client = world.sheaf(f"nc {BACK} {PORT}", world.front(front), stdin=reading)
    client.finish(status, stderr)
    server.finish()
    assert sink.read_bytes() == data


@pytest.fixture
def path(world):
    return world.lab.folder / "link.pcap"


@pytest.mark.parametrize("options", ["", "tso=off,csum=off", "rx-copy"])
@pytest.mark.peers
def test_both_ends_of_a_ring_hold_the_stream(world, path, options):
    data, other = random_bytes(MIB, 1), path.with_suffix(".other")
    path.write_bytes(bytes(4 * MIB))
    send(world, data, f"pcap={other},{options}", f"pcap={path},{options}")
    names = ["tcp.seq", "tcp.payload"]
    sent, received = (
        fields(each, f"ip.src == {FRONT} && tcp.len > 0", *names)
        for each in (path, other)
    )
    assert sent == received
    pieces = {int(start): bytes.fromhex(payload) for start, payload in sent}
    assert all(data.startswith(piece, start - 1) for start, piece in pieces.items())
    assert sum(map(len, pieces.values())) >= len(data)
    assert (max(map(len, pieces.values())) > 1500) == ("tso=off" not in options)
    assert other.stat().st_mode & 0o777 == 0o600


@pytest.mark.peers
def test_checksums_are_right_where_the_link_does_not_offload_them(world, path):
    send(world, bytes(100_000), "csum=off", f"csum=off,pcap={path}")
    options = ["-o", "tcp.check_checksum:TRUE", "-Y", "tcp", "-T", "fields"]
    assert set(tshark(path, *options, "-e", "tcp.checksum.status").split()) == {"1"}


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.peers
def test_the_file_is_whole_while_it_grows_and_after_a_signal(world, linux, path, how):
    sheaf = world.nc_listener(f"{TAP},pcap={path}")
    ping(world, 2)
    assert len(fields(path, REQUESTS, "icmp.seq")) == 2
    ping(world)
    sheaf.stop(*((1, INTERRUPTED) if how == signal.SIGINT else (-how, "")), how)
    assert len(fields(path, REQUESTS, "icmp.seq")) == 3


@pytest.mark.parametrize("options", ["", ",delay=5ms"])
@pytest.mark.peers
def test_a_switch_writes_its_batch_before_it_sleeps(world, linux, path, options):
    switch = world.sheaf("switch --route", f"{TAP},pcap={path}{options}")
    switch.wait_for("routing: ")
    ping(world, 2)
    switch.wait_until_asleep()
    switch.kill(r"(sheaf: (routing:|link \S+ is up).*\n)+")
    assert len(fields(path, "icmp.type == 0", "icmp.seq")) == 2


@pytest.mark.peers
def test_times_are_those_of_the_wire_and_lost_frames_are_absent(world, linux, path):
    start = time.time()
    sheaf = world.nc_listener(f"{TAP},pcap={path},delay=100ms")
    ping(world)
    sheaf.stop(1, INTERRUPTED)
    [asked], [answered] = fields(path, "icmp", "frame.time_epoch")
    assert start < float(asked) < float(answered) - 0.099 < time.time()

    sheaf = world.nc_listener(f"{TAP},pcap={path},loss=100%")
    world.namespace.run(["ping", "-c", 1, "-W", 0.2, SHEAF], check=False)
    sheaf.stop(1, INTERRUPTED)
    assert len({mac for mac, in fields(path, "eth", "eth.src")}) == 1


@pytest.mark.peers
def test_bare_ip_links_share_a_file_under_any_name(world, path):
    links = []
    (world.lab.folder / "alias").symlink_to(path)
    for number, name in enumerate([path, path, world.lab.folder / "alias"]):
        world.namespace.add_tun(f"tun{number}", f"10.1.{number}.1/24")
        links.append(f"tun:tun{number},addr=10.1.{number}.2/24,pcap={name}")
    sheaf = world.sheaf(f"nc -v -l {PORT}", *links).wait_for("listening")
    for number in range(3):
        ping(world, address=f"10.1.{number}.2")
    sheaf.stop(1, INTERRUPTED)
    seen = fields(path, REQUESTS, "frame.protocols", "ip.dst")
    assert seen == [["raw:ip:icmp:data", f"10.1.{number}.2"] for number in range(3)]


@pytest.mark.peers
def test_the_loopback_link_shows_each_frame_once(world, path):
    world.sheaf("perf -c 127.0.0.1 -n 100K", f"loop,pcap={path}").finish(0)
    assert len(fields(path, "tcp.flags.syn == 1", "tcp.port")) == 4


@pytest.mark.peers
def test_a_fifo_waits_for_its_reader_and_outlives_it(world, linux, path):
    os.mkfifo(path)
    sheaf = world.sheaf(f"nc -l {PORT}", f"{TAP},pcap={path}").wait_for("waiting")
    live = world.namespace.spawn(["tshark", "-n", "-l", "-i", path, "-Y", "icmp"])
    ping(world)
    live.wait_for_output(f"{SHEAF} ", TIMEOUT)
    live.stop()
    ping(world, 2)
    sheaf.stop(1, line("waiting for a reader") + line("has left") + INTERRUPTED)
    assert HOST in live.stdout


def test_a_signal_ends_the_wait_for_a_reader(world, path):
    os.mkfifo(path)
    sheaf = world.sheaf(f"nc -l {PORT}", world.back(f"pcap={path}")).wait_for("waiting")
    wchan = Path(f"/proc/{sheaf.process.pid}/wchan")
    sheaf.process.wait_for(lambda: wchan.read_text() != "0", "its sleep")
    sheaf.stop(1, line("waiting for a reader") + INTERRUPTED)


@pytest.mark.peers
def test_a_stalled_reader_misses_whole_frames_and_stops_nothing(world, path):
    os.mkfifo(path)
    server = world.perf_server("-1", world.back())
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as fifo:
        client = world.sheaf(f"perf -c {BACK} -n 40M", world.front(f"pcap={path}"))
        client.wait_for("receiver")
        os.set_blocking(fifo.fileno(), True)
        copy = path.with_suffix(".copy")
        copy.write_bytes(fifo.read())
    client.finish(1, line("too slow") + line(r"lacks \d+ frames"))
    server.finish()
    assert 15 * MIB < sum(int(n) for n, in fields(copy, "tcp", "tcp.len")) < 17 * MIB


def test_a_full_disk_is_reported_and_the_stream_goes_on(world, path):
    world.sheaf("nc -l 1", world.back("pcap=/dev/full")).finish(
        1, line("No space left.*;")
    )
    disk = world.lab.folder / "disk"
    disk.mkdir()
    world.namespace.run(["mount", "-n", "-t", "tmpfs", "-o", "size=64k", "none", disk])
    message = line("capture .* ends here: No space left.*;")
    send(world, bytes(MIB), "", f"pcap={disk}/x", 1, message)


def test_a_limit_on_the_size_of_files_is_reported(world, linux, path):
    sheaf = world.nc_listener(f"{TAP},pcap={path}", stdout=PIPE)
    resource.prlimit(sheaf.process.pid, resource.RLIMIT_FSIZE, (1000, 1000))
    ping(world, 10)
    sheaf.stop(1, line("ends here: File too large") + INTERRUPTED)


def test_another_process_cannot_take_the_file(world, path):
    first = world.nc_listener(world.back(f"pcap={path}"))
    size = path.stat().st_size
    world.sheaf("nc -l 1", world.front(f"pcap={path}")).finish(
        1, line("another process.*;")
    )
    assert path.stat().st_size == size > 0
    first.stop(1, PEER_LEFT + INTERRUPTED)


def test_mistakes(world, path):
    for name, status, words in [
        ("-", 2, "not to standard output"),
        ("~/x", 2, "expands no ~"),
        ("", 2, "needs a value"),
        (path / "x", 1, "cannot write the capture .*No such file"),
        (path.parent, 1, "cannot write the capture .*Is a directory"),
    ]:
        world.sheaf("nc -l 1", world.back(f"pcap={name}")).finish(status, line(words))
    mixed = world.sheaf("nc -l 1", f"loop,pcap={path}", world.back(f"pcap={path}"))
    mixed.finish(2, line("both Ethernet frames and the bare IP.*;"))


def test_libpcap_is_not_loaded_without_a_capture(world, path):
    for options in ("", f"pcap={path}"):
        sheaf = world.nc_listener(world.back(options))
        loaded = "libpcap" in Path(f"/proc/{sheaf.process.pid}/maps").read_text()
        sheaf.stop(1, INTERRUPTED)
        assert loaded == bool(options)
