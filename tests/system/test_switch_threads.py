"""sheaf switch on several threads. `make test-tsan` runs these too."""

import signal
from contextlib import suppress
from pathlib import Path

import pytest
from harness import TIMEOUT
from lab import wait_until
from lab.circuits import Circuits

pytestmark = [pytest.mark.threads, pytest.mark.usefixtures("linux_available")]

NEWS = r"(sheaf: (bridging:|routing:|link \S+ is (up|down)|.* carries an MTU).*\n)*"
FRAMES = 50


def counter(world, switch, name):
    stat = world.sheaf(f"stat {switch.process.pid} -J -c 1 -i 0.01 --counters")
    return stat.report()["counters"].get(name, 0)


def workers_of(switch):
    names = []
    for task in Path(f"/proc/{switch.process.pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            names.append((task / "comm").read_text())
    return names.count("sheaf-worker\n")


def wait_for_parallel_frames(world, switch):
    before = counter(world, switch, "frames_parallel")
    wait_until(
        lambda: counter(world, switch, "frames_parallel") > before + 10 * FRAMES,
        "frames that threads have forwarded",
        TIMEOUT,
    )


def busy_bridge(world, *links, options="--threads 2"):
    circuits = Circuits(world.namespace, pairs=2)
    switch = world.sheaf(f"switch {options} {' '.join(circuits.links)}", *links)
    switch.wait_for("bridging: ")
    circuits.connect()
    circuits.teach()
    wait_until(lambda: counter(world, switch, "drop.no_port") == 4, "four addresses")
    circuits.start(FRAMES)
    return switch, circuits


def test_busy_pairs_get_threads_and_the_threads_end_with_the_load(world):
    switch, circuits = busy_bridge(world)
    wait_for_parallel_frames(world, switch)
    wait_until(lambda: workers_of(switch) == 1, "a second thread", TIMEOUT)
    assert counter(world, switch, "frames_flooded") == 0
    for pair in (0, 1):
        world.namespace.ip(f"link delete br{pair}")

    def all_are_counted():
        sent = counter(world, switch, "frames_sent")
        received = counter(world, switch, "frames_received")
        return sent == received - 4 == sum(circuits.counts())

    wait_until(all_are_counted, "the last frames", TIMEOUT)
    wait_until(lambda: not workers_of(switch), "the end of the workers", TIMEOUT)
    switch.stop(stderr=NEWS)


def test_one_thread_is_all_that_the_option_allows(world):
    switch, circuits = busy_bridge(world, options="--threads 1")
    wait_until(lambda: min(circuits.counts()) > 400 * FRAMES, "many rounds", TIMEOUT)
    assert counter(world, switch, "frames_parallel") == 0
    switch.stop(stderr=NEWS)


def test_a_deleted_device_is_noticed_while_it_is_lent(world):
    switch, _ = busy_bridge(world)
    wait_for_parallel_frames(world, switch)
    world.namespace.ip("link delete tap3")
    switch.wait_for("link tap:tap3 is down")
    switch.stop(stderr=NEWS)


@pytest.mark.parametrize("capture", ["", ",pcap=/dev/null"])
def test_streams_cross_a_router_whole_while_other_hosts_come_and_go(world, capture):
    """Streams 1 and 2 go from one network to another, and 3 stays inside one."""
    rings = [f"ring:{world.lab.folder}/ring{n}" for n in range(5)]
    links = [f"{ring},listen,addr=10.0.{n}.1/24" for n, ring in enumerate(rings)]
    links[1] += capture
    switch = world.sheaf("switch --route --threads 3", *links).wait_for("routing: ")

    def host(network, number, options=""):
        address = f"addr=10.0.{network}.{number}/24,gw=10.0.{network}.1"
        return f"{rings[network]},{address}{options}"

    ways = [(0, 1, ""), (2, 3, ",tso=off"), (4, 4, "")]
    servers = [world.perf_server("", host(to, 2, options)) for _, to, options in ways]
    stopped = world.perf_server("", host(4, 9))
    switch.wait_for(" is up", times=len(servers) + 1)
    stopped.send(signal.SIGSTOP)
    rounds = 0

    def have_used_threads():
        nonlocal rounds
        rounds += 1
        clients = [
            world.sheaf(f"perf -c 10.0.{to}.2 -t 0.5 --verify", host(at, 10 + rounds))
            for at, to, _ in ways
        ]
        for client in clients:
            client.finish()
        for server in servers:
            server.wait_for("Server listening", times=rounds + 1)
        return counter(world, switch, "frames_parallel") > 0

    wait_until(have_used_threads, "frames that threads have forwarded", TIMEOUT)
    stopped.kill()
    for server in servers:
        server.stop()
    switch.stop(stderr=NEWS)
