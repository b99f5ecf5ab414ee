"""Sheaf's TCP against Linux's, through sheaf nc."""

import socket
import struct
import time
from collections import Counter
from subprocess import PIPE

import pytest
from harness import MIB, PORT, TIMEOUT, line
from kernel import ADDRESSES, FAR, FAR6, HOST, HOST6, SHEAF, SHEAF6, TAP
from payload import (
    background,
    digest_of,
    output_digest,
    random_bytes,
    receive_all,
    receive_exactly,
    send_and_end,
)


def call(world, linux, address, link=TAP, where=None):
    """A sheaf nc with piped stdin and stdout, and Linux's end of its connection."""
    listener = linux.listen(address, where=where)
    sheaf = world.sheaf(f"nc {address} {PORT}", link, stdin=PIPE, stdout=PIPE)
    return sheaf, linux.accept(listener)


def exchange(sheaf, connection, size):
    up, down = random_bytes(size, 1), random_bytes(size, 2)
    arrived = background(receive_all, connection)
    output = background(sheaf.process.popen.stdout.read)
    sent = background(send_and_end, connection, down)
    background(sheaf.write, up)()
    sheaf.end_input()
    sheaf.finish()
    sent()
    assert (arrived() == up, output() == down) == (True, True)


@pytest.mark.parametrize("address, options", [(SHEAF, ""), (SHEAF6, ",tso=off")])
@pytest.mark.peers
def test_256_mib_each_way_with_2_percent_loss(world, linux, payloads, address, options):
    far = linux.add_far_host()
    lose = "meta l4proto tcp numgen random mod 50 0 counter drop"
    linux.filter("forward", f"iif tap0 {lose}", f"oif tap0 {lose}")
    with payloads[0].path.open("rb") as source:
        sheaf = world.nc_listener(TAP + options, stdin=source, stdout=PIPE)
    connection = linux.connect(address, where=far)
    down, up = output_digest(sheaf), background(digest_of, connection.recv)
    send_and_end(connection, payloads[1].path.read_bytes())
    sheaf.finish()
    assert (up(), down()) == (payloads[0].digest, payloads[1].digest)
    assert min(linux.counts()) > 40


@pytest.mark.parametrize("address, sheaf_address", [(HOST, SHEAF), (HOST6, SHEAF6)])
@pytest.mark.peers
def test_tshark_finds_nothing_wrong(world, linux, address, sheaf_address):
    capture = world.lab.folder / "capture"
    with capture.open("wb") as file:
        command = ["dumpcap", "-q", "-i", "tap0", "-B", 32, "-c", 3000, "-w", "-"]
        dumpcap = linux.host.spawn(command, stdout=file)
    dumpcap.wait_for_output("File:")
    sheaf, connection = call(world, linux, address, f"{TAP},tso=off,csum=off,sg=off")
    linux.host.run(["ping", "-c", 1, "-s", 4001, sheaf_address])
    datagrams = linux.connect(sheaf_address, kind=socket.SOCK_DGRAM)
    datagrams.send(b"odd")
    with pytest.raises(ConnectionRefusedError):
        datagrams.recv(1)
    # Both directions together just fill the capture, so neither can be missing from it.
    exchange(sheaf, connection, 9 * MIB // 4 + 1)
    dumpcap.wait()

    command = ["tshark", "-n", "-r", capture, "-d", f"tcp.port=={PORT},data"]
    command += ["-d", f"udp.port=={PORT},data"]
    for protocol in ("ip", "tcp", "udp"):
        command += ["-o", f"{protocol}.check_checksum:TRUE"]
    checked = ["ip", "tcp", "udp", "icmp", "icmpv6"]
    fields = [f"{protocol}.checksum.status" for protocol in checked]
    for field in ["frame.len", "_ws.malformed", "tcp.srcport", *fields]:
        command += ["-e", field]
    good = Counter()
    for row in linux.host.run([*command, "-T", "fields"]).stdout.splitlines():
        length, malformed, port, *verdicts = row.split("\t")
        assert int(length) <= 1514 and not malformed and "0" not in "".join(verdicts)
        good[port == str(PORT)] += verdicts[1] == "1"
    assert min(good[True], good[False]) > 200 and good.total() > 2900


@pytest.mark.parametrize("address", [HOST, HOST6])
def test_tun(world, linux, address):
    linux.host.ip("link delete tap0")
    linux.host.add_tun("tun0", f"{HOST}/24", f"{HOST6}/64")
    exchange(*call(world, linux, address, f"tun:tun0,{ADDRESSES}"), 8 * MIB)


@pytest.mark.parametrize("address", [FAR, FAR6])
@pytest.mark.parametrize("verdict", ["accept", "drop"])
@pytest.mark.peers
def test_path_mtu_with_and_without_a_black_hole(world, linux, address, verdict):
    far = linux.add_far_host(narrowest=1280)
    linux.filter(
        "output",
        f"icmp type destination-unreachable counter {verdict}",
        f"icmpv6 type packet-too-big counter {verdict}",
    )
    sheaf, connection = call(world, linux, address, where=far)
    connection.shutdown(socket.SHUT_WR)
    arrived = background(receive_all, connection)
    data = random_bytes(4 * MIB)
    background(sheaf.write, data)()
    sheaf.end_input()
    sheaf.finish()
    assert arrived() == data
    assert 0 < sum(linux.counts()) < 100


def exchange_with_ecn(world, linux, address, *rules):
    linux.host.sysctl("net.ipv4.tcp_ecn", 1)
    linux.filter("input", *rules)
    sheaf = world.nc_listener(TAP, stdin=PIPE, stdout=PIPE)
    exchange(sheaf, linux.connect(address), 4 * MIB)
    return linux.counts()


@pytest.mark.parametrize("address, ip", [(SHEAF, "ip"), (SHEAF6, "ip6")])
@pytest.mark.peers
def test_ecn_is_negotiated(world, linux, address, ip):
    assert exchange_with_ecn(world, linux, address, f"{ip} ecn ect0 counter")[0] > 20


@pytest.mark.peers
def test_congestion_marks_are_obeyed(world, linux):
    mark = "ip ecn ect0 numgen inc mod 10 0 ip ecn set ce"
    reduced = "tcp flags & (syn | cwr) == cwr counter"
    assert exchange_with_ecn(world, linux, SHEAF, mark, reduced)[0] > 0


@pytest.mark.peers
def test_urgent_data_stays_inline(world, linux):
    linux.filter("output", "tcp flags & urg == urg counter")
    sheaf = world.nc_listener(TAP)
    connection = linux.connect(SHEAF)
    connection.sendall(b"before")
    connection.sendall(b"!", socket.MSG_OOB)
    send_and_end(connection, b"after")
    assert sheaf.finish() == "before!after"
    assert linux.counts()[0] > 0


def test_reset_fails_after_the_data_before_it(world, linux):
    sheaf = world.nc_listener(TAP, stdin=PIPE)
    connection = linux.connect(SHEAF)
    connection.sendall(b"kept")
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()
    assert sheaf.finish(1, line("reset by peer")) == "kept"


@pytest.mark.parametrize("mtu", [1500, 65520])
def test_slow_reader_with_a_small_window_gets_everything(world, linux, mtu):
    linux.host.ip(f"link set tap0 mtu {mtu}")
    listener = linux.listen(HOST)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
    source = world.lab.folder / "source"
    source.write_bytes(random_bytes(8 * MIB))
    with source.open("rb") as file:
        sheaf = world.sheaf(f"nc {HOST} {PORT}", f"{TAP},mtu={mtu}", stdin=file)
    connection = linux.accept(listener)
    time.sleep(0.5)
    assert background(receive_all, connection)() == source.read_bytes()
    connection.close()
    sheaf.finish()


def test_deleted_device_ends_the_connection(world, linux):
    sheaf, connection = call(world, linux, HOST)
    sheaf.write(b"hello")
    assert receive_exactly(connection, 5) == b"hello"
    linux.host.run(["ip", "link", "delete", "tap0"], timeout=TIMEOUT)
    sheaf.finish(1, line("link tap:tap0 is down: .*deleted") + line("reset"))
