"""A guest on a vhost link that misbehaves, pauses or goes, beside one on a TAP."""

import os
import signal
import socket
import struct
from contextlib import ExitStack

import pytest
from frontend import (
    BUFFERS,
    FROM_GUEST,
    INDIRECT,
    NEXT,
    QUEUE_SIZE,
    SECOND,
    TO_GUEST,
    WRITE,
    Frontend,
    arp_request,
    ipv4_frame,
)
from gateways import GATEWAY, hold, lease_of
from harness import MIB, PORT, line
from lab.site import SERVER
from payload import background, random_bytes, receive_all, send_and_end
from relaying import receive_until_reset

pytestmark = pytest.mark.threads

MACHINE = lease_of(1)[0]
SYN, RST, ACK = 0x02, 0x04, 0x10


def segment(sequence, acknowledged, flags, data=b""):
    fields = (5000, PORT, sequence, acknowledged, 5 << 4, flags, 65535)
    header = struct.pack("!HHIIBBH4x", *fields)
    return ipv4_frame(MACHINE, SERVER, socket.IPPROTO_TCP, header + data)


class Scene(ExitStack):
    def __init__(self, site):
        super().__init__()
        self.site = site
        self.gateway = site.gateway(f"{site.taps(1)} --link vhost:vm")
        self.listener = self.enter_context(site.outside.socket())
        self.listener.bind((SERVER, PORT))
        self.listener.listen()

    def accept(self):
        server = self.enter_context(self.listener.accept()[0])
        server.settimeout(self.listener.gettimeout())
        return server

    def boot(self):
        """A new frontend, and the server's end of a connection of its guest's."""
        connection = self.site.host.socket(socket.AF_UNIX)
        connection.connect(str(self.site.home / "vm"))
        machine = Frontend(connection)
        machine.send(arp_request(MACHINE, GATEWAY))
        machine.send(segment(0, 0, SYN))
        sequence, flags = struct.unpack("!4xI5xB6x", machine.receive_tcp())
        assert flags == SYN | ACK
        self.acknowledged = (sequence + 1) % 2**32
        machine.send(segment(1, self.acknowledged, ACK, b"hello"))
        server = self.accept()
        assert server.recv(9) == b"hello"
        assert struct.unpack("!8xI8x", machine.receive_tcp()) == (6,)
        return machine, server


@pytest.fixture
def scene(site):
    with Scene(site) as scene:
        yield scene


def loop(machine, _):
    machine.describe(FROM_GUEST, 0, BUFFERS, 1, NEXT, 1)
    machine.describe(FROM_GUEST, 1, BUFFERS, 1, NEXT, 0)
    machine.offer(FROM_GUEST, 0)


def describing(*fields):
    def misdeed(machine, _):
        machine.describe(FROM_GUEST, 0, *fields)
        machine.offer(FROM_GUEST, 0)

    return misdeed


def nest(machine, scene):
    machine.write(BUFFERS, struct.pack("<QIHH", BUFFERS, 16, INDIRECT, 0))
    describing(BUFFERS, 16, INDIRECT)(machine, scene)


def overfill(machine, _):
    machine.offer(FROM_GUEST, *[0] * (QUEUE_SIZE + 1))


def post_outside(machine, _):
    machine.describe(TO_GUEST, 0, 2 * MIB, 2048, WRITE)
    machine.offer(TO_GUEST, 0)
    request = arp_request(MACHINE, GATEWAY)
    machine.write(BUFFERS, request)
    describing(BUFFERS, len(request))(machine, _)


def shrink_rings(machine, _):
    os.ftruncate(machine.files[0], 0)


def shrink_under_borrowed_frames(machine, scene):
    """The segment's payload is gone, and is still held when the next frame faults."""
    frame = segment(6, scene.acknowledged, ACK, bytes(1000))
    machine.write(BUFFERS, frame[:-1000])
    machine.describe(FROM_GUEST, 0, BUFFERS, len(frame) - 1000, NEXT, 1)
    machine.describe(FROM_GUEST, 1, SECOND, 1000)
    machine.describe(FROM_GUEST, 2, SECOND, 100)
    machine.offer(FROM_GUEST, 0, 2)
    os.ftruncate(machine.files[1], 0)


MISDEEDS = [
    (loop, "form a loop"),
    (describing(2 * MIB, 100), "a buffer outside its memory"),
    (describing(2 * MIB - 50, 100), "a buffer outside its memory"),
    (describing(2**64 - 50, 100), "a buffer outside its memory"),
    (describing(BUFFERS, 100, NEXT, QUEUE_SIZE), "a descriptor outside its table"),
    (describing(BUFFERS, 100, WRITE), "wrong direction"),
    (describing(MIB - 16, 32, INDIRECT), "an indirect table outside its memory"),
    (nest, "nested indirect"),
    (overfill, "more buffers than its queue holds"),
    (post_outside, "a buffer outside its memory"),
    (shrink_rings, "memory shrank"),
    (shrink_under_borrowed_frames, "memory shrank"),
]


def test_a_protocol_error_closes_one_guests_link_while_anothers_transfer_goes_on(
    site, scene
):
    client = scene.enter_context(site.tap_guest(0).socket())
    client.connect((SERVER, PORT))
    ends = (client, scene.accept())
    parts = [random_bytes(2 * MIB, seed) for seed in range(len(MISDEEDS))]
    received = [background(receive_all, end) for end in ends]
    for (misdeed, _), part in zip(MISDEEDS, parts):
        machine, server = scene.boot()
        with machine:
            hold(scene.gateway)
            sent = [background(end.sendall, part) for end in ends]
            misdeed(machine, scene)
            machine.kick()
            scene.gateway.send(signal.SIGCONT)
            assert machine.connection.recv(1) == b""
            assert not any(receive_until_reset(server))
        for ended in sent:
            ended()
    for end in ends:
        send_and_end(end, b"")
    assert all(result() == b"".join(parts) for result in received)
    reasons = [line(f"link vhost:vm is down: .*{reason}") for _, reason in MISDEEDS]
    scene.gateway.stop(0, "".join(reasons))


def test_connections_outlast_a_pause_but_not_the_machine(scene):
    machine, server = scene.boot()
    with machine:
        machine.pause()
        machine.resume()
        machine.send(segment(6, scene.acknowledged, ACK, b"again"))
        assert server.recv(9) == b"again"
        machine.pause()
    assert receive_until_reset(server) == b""
    scene.gateway.stop(0, line("is down: the frontend closed"))


def test_idle_connections_are_probed_after_a_vm_restarts(scene):
    machine, server = scene.boot()
    with machine:
        machine.pause()
        machine.resume()
        machine.send(arp_request(MACHINE, GATEWAY))
        (expected,) = struct.unpack("!8xI8x", machine.receive_tcp())
        machine.send(segment(expected, 0, RST))
        assert receive_until_reset(server) == b""
        scene.gateway.stop()
