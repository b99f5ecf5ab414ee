"""Stalled connections cost the gateway next to nothing, and hold up no other."""

import resource
import socket
import struct
from contextlib import ExitStack
from pathlib import Path

import pytest
from harness import MIB, PORT, line
from lab import wait_until
from lab.site import HOST, SERVER
from payload import receive_all
from relaying import PUBLISHED, Ends, unacknowledged
from stalling import DATA, Stream, finish, memory_of, stall

KIB = 1024
SEGMENT = 1448
TCP_INFO_SND_WND = 228


@pytest.fixture(autouse=True)
def many_descriptors():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def limit_buffers(ends, size):
    """Of the test's own sockets, which would take gigabytes of the machine's."""
    for where in (ends.site.outside, ends.site.remote):
        where.sysctl("net.ipv4.tcp_wmem", f"4096 16384 {size}")
        where.sysctl("net.ipv4.tcp_rmem", f"4096 {min(size, 128 * KIB)} {size}")
    listener = ends.listener(ends.guest.inside)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, size)


def assert_memory(pid, most, figure="VmHWM"):
    if "libasan" not in Path(f"/proc/{pid}/maps").read_text():
        wait_until(lambda: memory_of(pid, figure) < most, f"{figure} under {most}")


def offered_window(sender):
    info = sender.getsockopt(socket.SOL_TCP, socket.TCP_INFO, TCP_INFO_SND_WND + 4)
    return struct.unpack_from("I", info, TCP_INFO_SND_WND)[0]


def assert_healthy(client, server):
    streams = [Stream(client, server), Stream(server, client)]
    for stream in streams:
        stream.carry(8 * MIB)
    finish(streams)


@pytest.mark.parametrize("mtu, inbound", [(1500, False), (65520, True)])
def test_200_connections_stall_both_ways(site, mtu, inbound):
    with Ends(site, site.guest(f"--mtu {mtu} {PUBLISHED}")) as ends:
        limit_buffers(ends, 128 * KIB)
        pairs = [ends.connect(inbound) for _ in range(200)]
        streams = [Stream(*pair[::way]) for pair in pairs for way in (1, -1)]
        stall(streams)
        assert_healthy(*ends.connect(inbound))
        assert_memory(ends.guest.gateway_pid, 64 * MIB)
        if inbound:
            assert_memory(ends.guest.gateway_pid, 12 * MIB, "VmRSS")
        finish(streams)
        ends.guest.finish()


def test_uploads_stall_after_running_at_full_speed(site):
    with Ends(site, site.guest()) as ends:
        limit_buffers(ends, 256 * KIB)
        streams = [Stream(*ends.connect()) for _ in range(60)]
        for stream in streams:
            stream.carry(3 * MIB)
        stall(streams)
        assert_healthy(*ends.connect())
        assert_memory(ends.guest.gateway_pid, 64 * MIB)
        finish(streams)
        ends.guest.finish()


def test_a_download_from_nearby_has_a_wide_window(site):
    with Ends(site, site.guest()) as ends:
        limit_buffers(ends, 128 * KIB)
        client, server = ends.connect()
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, MIB)
        stream = Stream(server, client)
        stream.carry(32 * MIB)
        assert offered_window(server) > 256 * KIB
        finish([stream])
        ends.guest.finish()


def test_a_program_may_write_all_before_its_server_reads(site):
    """As much as the host's own sockets take on its loopback."""
    with Ends(site, site.guest()) as ends, site.host.socket() as listener:
        listener.bind((HOST, PORT))
        listener.listen()
        client = ends.open(ends.guest.inside)
        client.connect((HOST, PORT))
        client.sendall(DATA[: 2 * MIB])
        wait_until(lambda: unacknowledged(client) == 0, "all to be acknowledged")
        client.close()
        assert receive_all(ends.accept(listener)) == DATA[: 2 * MIB]
        ends.guest.finish()


def test_downloads_that_the_guest_drops_pin_no_buffers_that_others_need(site):
    """A reader that shrinks its buffer has offered more than it takes."""
    with Ends(site, site.guest()) as ends:
        limit_buffers(ends, 128 * KIB)
        streams = [Stream(*ends.connect()[::-1]) for _ in range(400)]
        for stream in streams:
            stream.reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * KIB)
        stall(streams)
        assert_healthy(*ends.connect())
        assert_memory(ends.guest.gateway_pid, 64 * MIB)
        for stream in streams:
            stream.reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 128 * KIB)
        finish(streams)
        ends.guest.finish()


def test_slow_senders_leave_a_fast_one_its_window(site):
    """They share a device's queue of 1,000 frames, and must not overrun it."""
    gateway, guest = site.gateway(site.taps(1)), site.tap_guest(0)
    with ExitStack() as sockets:
        listener = sockets.enter_context(site.outside.socket())
        listener.bind((SERVER, PORT))
        listener.listen()
        streams = []
        for _ in range(161):
            client = sockets.enter_context(guest.socket())
            client.connect((SERVER, PORT))
            streams.append(Stream(client, sockets.enter_context(listener.accept()[0])))
        fast, *slow = streams

        def is_wide_and_fits():
            for stream in slow:
                stream.carry(70 * KIB)
            fast.carry(2 * MIB)
            windows = [offered_window(stream.sender) for stream in streams]
            return windows[0] > 128 * KIB and sum(windows) < 800 * SEGMENT

        wait_until(is_wide_and_fits, "a wide window that fits the queue")
        finish(streams)
    gateway.stop()


def test_slow_clients_of_a_published_port_are_all_served(site):
    with Ends(site, site.guest(PUBLISHED)) as ends:
        streams = []
        for _ in range(30):
            streams.append(Stream(*ends.connect(inbound=True)[::-1]))
            stall(streams[-1:], quiet=0.01)
        for _ in range(15):
            for stream in streams:
                stream.receive(16000)
            stall(streams, quiet=0.05)
        assert_healthy(*ends.connect(inbound=True))
        assert_memory(ends.guest.gateway_pid, 64 * MIB)
        finish(streams)
        ends.guest.finish()


def test_1500_uploads_stall(site):
    with Ends(site, site.guest()) as ends:
        limit_buffers(ends, 8 * KIB)
        streams = [Stream(*ends.connect()) for _ in range(1500)]
        stall(streams)
        assert_healthy(*ends.connect())
        assert_memory(ends.guest.gateway_pid, 64 * MIB)
        finish(streams)
        ends.guest.finish()


def test_what_the_hosts_kernel_refuses_is_left_with_the_guest(site, binary):
    shim = site.install(binary.parent / "tests" / "libsmall_buffers.so")
    site.host.sysctl("net.ipv4.tcp_wmem", "4096 4096 4096")
    prefix = f"env LD_PRELOAD={shim} ASAN_OPTIONS=verify_asan_link_order=0"
    guest = site.guest(prefix=f"prlimit --rss={32 * MIB} {prefix}")
    with Ends(site, guest) as ends:
        limit_buffers(ends, 8 * KIB)
        streams = []
        for _ in range(4):
            streams += [Stream(*ends.connect()) for _ in range(100)]
            stall(streams, quiet=0.1)
        assert_memory(guest.gateway_pid, 16 * MIB)
        finish(streams)
        guest.finish()


def test_a_guest_that_acknowledges_nothing_starves_no_other(site):
    gateway = site.gateway(site.taps(2))
    deaf, other = site.tap_guest(0), site.tap_guest(1)
    deaf.sysctl("net.ipv4.tcp_rmem", f"4096 {MIB} {MIB}")
    site.outside.sysctl("net.ipv4.tcp_wmem", f"4096 16384 {128 * KIB}")
    with site.outside.socket() as listener:
        listener.bind((SERVER, PORT))
        listener.listen()

        def connect(guest):
            client = guest.socket()
            client.connect((SERVER, PORT))
            return listener.accept()[0], client

        streams = [Stream(*connect(deaf)) for _ in range(200)]
        for stream in streams:
            stream.carry(600 * KIB)
        deaf.ip(f"route add blackhole {SERVER}")
        stall(streams)
        healthy = connect(other)
        assert_healthy(*healthy)
        assert_memory(gateway.process.pid, 64 * MIB)
        deaf.ip(f"route del blackhole {SERVER}")
        finish(streams)
    for end in [*healthy, *(end for s in streams for end in (s.sender, s.reader))]:
        end.close()
    gateway.stop()


@pytest.mark.parametrize("file", ["memory.max", "memory/memory.limit_in_bytes"])
def test_a_cgroups_memory_limit_is_seen(site, file):
    """The machine's cgroups are left alone: the host has files that stand for them."""
    groups = "0::/a/b" if file == "memory.max" else "0::/\n4:memory:/a/b"
    (site.home / "groups").write_text(groups + "\n")
    script = f"""
        mount -n -t tmpfs tmpfs /sys/fs/cgroup
        limit=/sys/fs/cgroup/$(dirname {file})/a
        mkdir -p $limit/b
        echo max >$limit/b/$(basename {file})
        echo {8 * MIB} >$limit/$(basename {file})
    """
    site.host.run(["sh", "-ec", script])
    cover = "sh -c 'mount -n -B groups /proc/$$/cgroup && exec \"$@\"' sh"
    gateway = site.gateway(site.taps(1), prefix=cover, login=site.host)
    guest, clients = site.tap_guest(0), []
    with site.outside.socket() as listener:
        listener.bind((SERVER, PORT))
        listener.listen(socket.SOMAXCONN)
        with pytest.raises(ConnectionRefusedError):
            while len(clients) < 3000:
                clients.append(guest.socket())
                clients[-1].connect((SERVER, PORT))
    for client in clients:
        client.close()
    gateway.stop(stderr=line("out of memory"))
