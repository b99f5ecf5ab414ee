"""DPDK's virtio-user driver on both ports of a bridge."""

import shutil

import pytest
from harness import require

from lab import wait_until
from lab.testpmd import Testpmd, virtio_ports

pytestmark = pytest.mark.peers

NEWS = r"(sheaf: (bridging:|the bridge carries|link \S+ is (up|down)).*\n)*"


@pytest.mark.parametrize(
    "options, queues, pieces",
    [
        ("in_order=1,mrg_rxbuf=0,vectorized=1", 1, [64]),
        ("in_order=0,mrg_rxbuf=0", 1, [1514]),
        ("in_order=1,mrg_rxbuf=1", 1, [60, 700, 754]),
        ("in_order=0,mrg_rxbuf=1,queue_size=1024", 4, [64, 100]),
    ],
)
def test_frames_circle_through_a_bridge_and_none_is_lost(
    world, options, queues, pieces
):
    require(None if shutil.which("dpdk-testpmd") else "dpdk-testpmd is missing")
    paths = [world.lab.folder / name for name in ("left", "right")]
    switch = world.sheaf("switch", *(f"vhost:{path}" for path in paths))
    switch.wait_for("bridging:")
    arguments = [f"--rxq={queues}", f"--txq={queues}"]
    arguments += [f"--txpkts={','.join(map(str, pieces))}", "--txonly-multi-flow"]
    arguments += ["--tx-offloads=0x8000"] if len(pieces) > 1 else []  # several pieces
    # Eight rings of 1,024 would take the whole of the usual pool, and some stay empty.
    arguments += ["--total-num-mbufs=32768"]
    ports = virtio_ports(paths, f"{options},queues={queues}")
    driver = Testpmd(world.namespace, ports, arguments)
    switch.wait_for("is up", times=2)

    # Each port sends a burst on each queue, and then whatever the other one receives.
    driver.ask("start tx_first", "packet forwarding")
    wait_until(lambda: min(p.received for p in driver.traffic()) > 2000, "many rounds")
    summary = driver.ask("stop", "Done.")
    driver.ask("set fwd rxonly", "Set rxonly")
    driver.ask("start", "packet forwarding")

    def all_have_arrived():
        left, right = driver.traffic()
        return (left.received, right.received) == (right.sent, left.sent)

    wait_until(all_have_arrived, "the last frames")
    for port in driver.traffic():
        assert port.received_bytes == port.received * sum(pieces)
    if queues > 1:
        assert all(f"RX Port= 1/Queue= {n}" in summary for n in range(queues))
    driver.process.kill()
    switch.stop(stderr=NEWS)
