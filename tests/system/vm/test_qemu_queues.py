"""A Linux guest with two pairs of queues behind `sheaf gateway`, on two threads."""

import re

from harness import PORT, line
from lab import inner_pid
from lab.site import SERVER, SERVER6
from payload import Payload
from qemu import accept, listen_on, vhost_card
from relaying import receive_until_reset

QUEUES = "ls /sys/class/net/eth0/queues"


def test_flows_use_both_queues_and_outlast_changes(site, boot, tmp_path):
    payload = Payload(tmp_path / "data", 2, seed=5)
    gateway = site.gateway("--link vhost:vm --threads 2")
    card = vhost_card(0, "vm", "mq=on", queues=2)
    guest = boot.installed_on(site).start(site.user, "queues", card, cpus=2)
    guest.load_driver().take_lease()

    def pause():
        guest.monitor("stop")
        guest.monitor("cont")

    with listen_on(site.outside) as listener:
        servers = []
        for port in range(5000, 5004):  # each stack gets some from each CPU
            cpu = 1 + port // 2 % 2
            guest.run(f"taskset {cpu} nc -p {port} {SERVER} {PORT} -e cat &")
            servers.append(accept(listener))
        for pairs, address in ((1, SERVER6), (2, SERVER)):
            guest.run(f"ethtool -L eth0 combined {pairs}")
            assert f"tx-{pairs - 1}" in guest.run(QUEUES).stdout.split()[-1]
            guest.exchange(listener, address, payload, pause)
            for server in servers:
                server.send(b"!")
                assert server.recv(1) == b"!"

    text = guest.run("ethtool -S eth0").stdout
    counts = re.findall(r"[rt]x_queue_\d_packets: (\d+)", text)
    assert len(counts) == 4 and all(int(count) > 0 for count in counts)
    stat = site.sheaf(f"stat -Jl -c1 -i0.05 {inner_pid(gateway.process.pid)}")
    assert len(stat.report()["links"]) == 2
    guest.process.kill()
    for server in servers:
        with server:
            assert receive_until_reset(server) == b""
    gateway.stop(0, line("is down: the frontend closed"))
