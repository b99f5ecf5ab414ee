"""One guest on a vhost link with several pairs of queues, and a stack for each."""

import os
import signal

import pytest
from crowds import UDP, cross
from frontend import SET_VRING_KICK
from gateways import GUEST, GUEST6, hold
from harness import MIB, PORT, line
from lab import inner_pid, wait_until
from lab.site import HOST, SERVER, SERVER6
from payload import background, random_bytes, receive_all, send_and_end
from relaying import receive_until_reset
from virtio_card import Card

pytestmark = pytest.mark.threads

PORTS = range(5000, 5008)  # each stack serves some, which come on several queues
FAMILIES = [(GUEST, SERVER), (GUEST6, SERVER6)]
GONE = line("link vhost:vm is down: the frontend closed")


def start(site, crowd, options="--threads 3"):
    crowd.gateway = site.gateway(f"--link vhost:vm {options}")
    crowd.stderr = f"({GONE})*"


def plug(site, crowd, pairs, size=16):
    return crowd.enter_context(Card(site, pairs, size)), site.tap_guest(0)


def link_names(site, crowd):
    pid = inner_pid(crowd.gateway.process.pid)
    report = site.sheaf(f"stat -Jl -c1 -i0.05 {pid}").report()
    return sorted(link["name"] for link in report["links"])


def connect_each_port(site, crowd, guest, own=GUEST, address=SERVER):
    listener = crowd.serve(site.outside, address)
    pairs = []
    for port in PORTS:
        client = crowd.open(guest, own)
        client.bind((own, port))
        client.connect((address, PORT))
        server = crowd.enter_context(listener.accept()[0])
        server.settimeout(listener.gettimeout())
        client.send(b"!")
        assert server.recv(1) == b"!"
        pairs.append((client, server))
    return pairs


@pytest.mark.parametrize(
    "pairs, options, stacks",
    [
        (1, "--threads 3", 1),
        (2, "--threads 3", 2),
        (5, "--threads 3", 3),
        (3, "--threads 1", 1),
        (3, "--threads 3 --guest-to-guest", 1),
    ],
)
def test_connections_cross_on_every_queue(site, crowd, pairs, options, stacks):
    start(site, crowd, options)
    card, guest = plug(site, crowd, pairs)
    for family in FAMILIES:
        for client, server in connect_each_port(site, crowd, guest, *family):
            cross(client, server, 200_000)
    numbered = [f"vhost:vm#{number + 1}" for number in range(stacks)]
    assert link_names(site, crowd) == (numbered if stacks > 1 else ["vhost:vm"])
    assert all(queue.taken for queue in card.sending)
    assert sum(queue.taken > 0 for queue in card.receiving) >= stacks


class CardThatFindsFewDescriptors(Card):
    """While it starts its first queue, the gateway can open only `spare` of them."""

    def __init__(self, site, pid, spare):
        self._user, self._pid, self._spare = site.user, pid, spare
        super().__init__(site, 3, 16)

    def _limit_files(self, limit):
        command = ["prlimit", f"--pid={inner_pid(self._pid)}", f"--nofile={limit}:"]
        self._user.run(command)

    def resume(self):
        self._wait_for_gateway()
        used = {int(name) for name in os.listdir(f"/proc/{self._pid}/fd")}
        free = [number for number in range(1000) if number not in used]
        self._limit_files(free[self._spare])
        self._request(SET_VRING_KICK, "Q", 0, descriptors=[self.queues[0].kick])
        self._wait_for_gateway()
        self._limit_files(1000)
        super().resume()


@pytest.mark.parametrize("spare", [1, 2, 3])  # each fails at another stack
def test_the_queues_share_one_stack_if_another_cannot_be_added(site, crowd, spare):
    start(site, crowd)
    pid = crowd.gateway.process.pid
    card = crowd.enter_context(CardThatFindsFewDescriptors(site, pid, spare))
    for client, server in connect_each_port(site, crowd, site.tap_guest(0)):
        cross(client, server, 1000)
    assert link_names(site, crowd) == ["vhost:vm"]
    assert all(queue.taken for queue in card.sending)
    crowd.stderr = line("share one stack: .*Too many open files") + crowd.stderr


def test_transfers_outlast_pauses_and_fewer_queues(site, crowd):
    start(site, crowd)
    card, guest = plug(site, crowd, 3)
    ends = [end for pair in connect_each_port(site, crowd, guest) for end in pair]
    received = [background(receive_all, end) for end in ends]
    parts = [random_bytes(MIB // 4, seed) for seed in range(6)]
    for part, pairs in zip(parts, (1, 3, 2, 1, 2, 3)):
        sent = [background(end.sendall, part) for end in ends]
        card.enable(pairs)
        card.pause()
        card.resume()
        for ended in sent:
            ended()
    for end in ends:
        send_and_end(end, b"")
    assert all(result() == b"".join(parts) for result in received)


def test_the_stacks_and_published_ports_follow_each_frontend(site, crowd):
    ports = f"{HOST}:{PORTS[0]}-{PORTS[-1]}:{PORTS[0]}-{PORTS[-1]}"
    start(site, crowd, f"--threads 3 -p {ports} -p {ports}/udp")
    for pairs in (3, 1, 2):
        card, guest = plug(site, crowd, pairs)
        clients = []
        for port in PORTS:
            server = crowd.serve(guest, GUEST, UDP, port)
            client = crowd.open(site.remote, HOST, UDP)
            client.sendto(b"ask", (HOST, port))
            server.sendto(*server.recvfrom(9))
            assert client.recv(9) == b"ask"
            listener = crowd.serve(guest, GUEST, port=port)
            clients.append(crowd.connect(site.remote, listener, (HOST, port))[0])
        assert len(link_names(site, crowd)) == pairs
        card.unplug()
        assert all(receive_until_reset(client) == b"" for client in clients)
        wait_until(lambda: link_names(site, crowd) == ["vhost:vm"], "one stack")


def test_what_a_guest_sent_last_arrives_from_every_queue(site, crowd):
    start(site, crowd)
    card, guest = plug(site, crowd, 3, size=256)  # with room for retransmissions
    pairs = connect_each_port(site, crowd, guest)
    hold(crowd.gateway)
    for client, _ in pairs:
        client.send(b"last")
    wait_until(lambda: card.count_waiting(b"last") == len(pairs), "the frames")
    card.unplug()
    crowd.gateway.send(signal.SIGCONT)
    assert all(receive_until_reset(server) == b"last" for _, server in pairs)


def test_a_protocol_error_on_one_queue_ends_the_flows_of_all(site, crowd):
    start(site, crowd)
    card, guest = plug(site, crowd, 3)
    pairs = connect_each_port(site, crowd, guest)
    card.offer_outside_memory(2)
    assert all(receive_until_reset(server) == b"" for _, server in pairs)
    crowd.stderr = line("link vhost:vm is down: .*a buffer outside its memory")


def test_memory_that_shrinks_ends_the_flows_of_all_queues(site, crowd):
    start(site, crowd)
    card, guest = plug(site, crowd, 3)
    pairs = connect_each_port(site, crowd, guest)
    card.shrink_memory()
    assert all(receive_until_reset(server) == b"" for _, server in pairs)
    wait_until(lambda: link_names(site, crowd) == ["vhost:vm"], "one stack")
    crowd.stderr = line("link vhost:vm is down: the guest's memory shrank")


def test_stopping_resets_the_connections_of_every_queue(site, crowd):
    start(site, crowd)
    card, guest = plug(site, crowd, 3)
    pairs = connect_each_port(site, crowd, guest)
    crowd.gateway.stop()
    assert all(receive_until_reset(client) == b"" for client, _ in pairs)
