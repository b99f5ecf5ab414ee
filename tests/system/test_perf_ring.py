"""sheaf perf between two processes on a ring link."""

import re
import signal

import pytest
from harness import BACK, BACK6, MIB, PEER_LEFT, line


def measure(world, arguments, back="", front="", address=BACK):
    """The client's and the server's reports."""
    server = world.perf_server("-1 -J", world.back(back))
    client = world.sheaf(f"perf -J -c {address} {arguments}", world.front(front))
    return client.report(), server.report()


@pytest.mark.parametrize("address", [BACK, BACK6])
@pytest.mark.parametrize("arguments", ["-l 1M", "-l 1M -R", "--verify", "--verify -R"])
def test_one_copy_for_both_ends_together(world, arguments, address):
    client, server = measure(world, f"-n 1G {arguments}", address=address)
    copies = [report["end"]["sheaf"]["copies_per_byte"] for report in (client, server)]
    assert min(copies) < 0.001
    assert 0.999 < sum(copies) < 1.02
    assert client["end"]["sheaf"]["remote_copies_per_byte"] == copies[1]


@pytest.mark.parametrize("address", [BACK, BACK6])
@pytest.mark.parametrize("back, is_big", [("", True), ("standard", False)])
def test_frames_exceed_64_kib_only_by_agreement(world, address, back, is_big):
    _, server = measure(world, "-n 256M -l 1M --verify", back, address=address)
    end = server["end"]["sheaf"]
    assert end["verified_bytes"] == 256 * MIB
    assert (256 * MIB / end["counters"]["frames_received"] > 2**16) == is_big


@pytest.mark.parametrize(
    "arguments, size",
    [
        ("", 1),
        ("-l 1 -N", 3000),
        ("-l 999 -P 3 -R", 10_000_001),
        ("-l 1M -P 128", 300_000_007),
        ("-C ' BBR\r' -w 256K -M 1000", 20_000_003),
        ("-u -b 20M -l 1000 -P 2", 100_500),
        ("-u -b 20M -l 9000 -R", 100_000),
    ],
)
def test_byte_count_is_exact(world, arguments, size):
    for report in measure(world, f"-n {size} --verify {arguments}"):
        end = report["end"]
        assert end["sum_sent"]["bytes"] == end["sum_received"]["bytes"] == size
        assert sum(each["sum"]["bytes"] for each in report["intervals"]) == size
        headers = 12 * end["sum_received"].get("packets", 0)
        assert end["sheaf"]["verified_bytes"] == size - headers


@pytest.mark.parametrize("arguments", ["-P 128 -l 1M --verify", "-P 128 -R", "-l 1M"])
def test_memory_stays_under_64_mib(world, arguments):
    server = world.perf_server("-1", world.back())
    client = world.sheaf(f"perf -c {BACK} -t 0 -i 0.5 {arguments}", world.front())
    client.wait_for("copies/byte", 3)
    peaks = [end.status_of("VmHWM") * 1024 for end in (client, server)]
    client.stop(1, line("interrupted"))
    server.finish(1, line("client ended the test early"))
    # AddressSanitizer's own memory is not the command's.
    limit = 256 if b"__asan_init" in world.binary.read_bytes() else 64
    assert max(peaks) < limit * MIB


def test_text_has_a_line_for_each_interval(world):
    server = world.perf_server("-1", world.back())
    text = world.sheaf(f"perf -c {BACK} -t 1 -O 1 -i 0.5", world.front()).finish()
    rows = re.findall(r"sec .*bits/sec .*% CPU  \d\.\d\d copies/byte *(.*)", text)
    assert rows == ["(omitted)", "(omitted)", "", "", "sender", "receiver"]
    assert "1.00 copies/byte  receiver" in server.finish()


@pytest.mark.parametrize("arguments", ["-l 8K", "-u", "-u -R"])
def test_rate_is_a_ceiling_for_each_stream(world, arguments):
    client, _ = measure(world, f"-b 4M -P 2 -n 500000 {arguments}")
    assert client["end"]["sum_sent"]["bits_per_second"] < 8.8e6


def test_unlimited_datagrams_are_all_accounted_for(world):
    client, _ = measure(world, "-u -b 0 -t 0.5 --verify")
    sent, received = client["end"]["sum_sent"], client["end"]["sum_received"]
    arrived = received["packets"] - received["lost_packets"]
    assert 1000 < received["packets"] <= sent["packets"]
    assert received["bytes"] == arrived * client["start"]["test_start"]["blksize"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_server_tells_its_client(world, how):
    server = world.perf_server("-i 0.1", world.back())
    client = world.sheaf(f"perf -J -c {BACK} -t 0", world.front())
    server.wait_for("copies/byte").stop(1, line("interrupted"), how)
    report = client.report(1, line("server ended the test early"))
    assert "early" in report["error"] and report["end"]["sum_sent"]["bytes"] > 0


def test_server_can_insist_on_verification(world):
    server = world.perf_server("-1 --verify", world.back())
    world.sheaf(f"perf -c {BACK}", world.front()).finish(1, line("add --verify"))
    server.finish(1, PEER_LEFT + line("did not ask for --verify"))


def test_server_on_two_links(world):
    other = f"ring:{world.ring}2"
    server = world.perf_server("", world.back(), f"{other},listen,addr=10.0.1.1/24")
    world.sheaf(f"perf -c {BACK} -n 9M -R --verify", world.front()).finish()
    world.sheaf("perf -c 10.0.1.1 -n 9M -R", f"{other},addr=10.0.1.2/24").finish()
    server.wait_for("Server listening", 3).stop(0, PEER_LEFT)


def test_delay_and_rate(world):
    client, _ = measure(world, "-n 4M --verify", "delay=10ms", "delay=10ms,rate=40M")
    assert client["end"]["streams"][0]["sender"]["min_rtt"] >= 20_000
    assert client["end"]["sum_sent"]["bits_per_second"] < 40e6


def test_writes_cover_a_long_fat_path(world):
    client, _ = measure(world, "-n 64M -i 0.1", "delay=40ms", "delay=40ms")
    assert client["end"]["streams"][0]["sender"]["max_snd_cwnd"] > 2 * MIB


@pytest.mark.parametrize("congestion", ["cubic", "bbr"])
@pytest.mark.parametrize(
    "impairment, counter",
    [
        ("loss=1%,seed=3", "drop.impair_loss"),
        ("rate=400M,queue=16K,delay=1ms", "drop.impair_queue"),
    ],
)
def test_stream_survives_drops(world, impairment, counter, congestion):
    client, _ = measure(world, f"-n 16M --verify -C {congestion}", "", impairment)
    end = client["end"]
    assert 0 < end["sheaf"]["counters"][counter] <= 1.1 * end["sum_sent"]["retransmits"]
    assert end["sheaf"]["verified_bytes"] == 16 * MIB


def test_datagrams_show_loss_and_reordering(world):
    impairment = "loss=5%,reorder=5%,delay=2ms,seed=1"
    _, server = measure(world, "-u -b 50M -l 1000 -n 2000000", "", impairment)
    udp = server["end"]["streams"][0]["udp"]
    assert udp["packets"] == 2000
    assert 50 < udp["lost_packets"] and udp["out_of_order"] > 10
