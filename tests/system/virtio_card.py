"""A vhost-user frontend with several pairs of queues, for Linux in a namespace.

A thread moves frames between a TAP device and the queues. Like a real guest, it picks
the queue for a frame without regard to where the gateway would like it.
"""

import fcntl
import mmap
import os
import select
import socket
import struct
import threading
from collections import deque

from frontend import (
    FROM_GUEST,
    GET_VRING_BASE,
    SET_FEATURES,
    SET_MEM_TABLE,
    SET_VRING_ADDR,
    SET_VRING_KICK,
    SET_VRING_NUM,
    TO_GUEST,
    WRITE,
)
from lab import wait_until
from lab.enter import entered
from payload import background

GET_FEATURES, SET_VRING_CALL, SET_VRING_ENABLE = 1, 13, 18
# Checksums and TSO both ways, queues that must be enabled, and virtio 1.
FEATURES = sum(1 << bit for bit in (0, 1, 7, 8, 11, 12, 30, 32))
NO_NOTIFY = 1

TUNSETIFF, TUNSETOFFLOAD, TUNSETVNETHDRSZ = 0x400454CA, 0x400454D0, 0x400454D8
TAP_WITH_HEADER, CHECKSUM_AND_TSO, HEADER_SIZE = 0x5002, 0x7, 12

RINGS_SIZE, AVAILABLE, USED = 0x3000, 0x1000, 0x2000
BUFFER_SIZE = 0x11000


def _open_tap(namespace, name):
    with entered(namespace.pid, "net"):
        tap = os.open(namespace.path("/dev/net/tun"), os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", name.encode(), TAP_WITH_HEADER))
    fcntl.ioctl(tap, TUNSETVNETHDRSZ, struct.pack("i", HEADER_SIZE))
    fcntl.ioctl(tap, TUNSETOFFLOAD, CHECKSUM_AND_TSO)
    return tap


def _port_of(frame):
    """The source port, if it is TCP or UDP."""
    is_ipv6 = frame[HEADER_SIZE + 12] == 0x86
    return struct.unpack_from("!H", frame, HEADER_SIZE + (54 if is_ipv6 else 34))[0]


class Queue:
    def __init__(self, memory, start, size):
        self.start, self.size = start, size
        self.kick = os.eventfd(0)
        self.offered = deque()  # the buffers that the gateway has
        self.taken = 0
        self._rings = memory[start : start + RINGS_SIZE]
        self._available = self._rings[AVAILABLE:USED].cast("H")
        self._used = self._rings[USED:].cast("H")
        self._fence = threading.Lock()

    def offer(self, address, length, flags=0):
        position = self.taken + len(self.offered)
        slot = position % self.size
        struct.pack_into("<QIHH", self._rings, 16 * slot, address, length, flags, 0)
        self.offered.append((address, length))
        self._available[2 + slot] = slot
        with self._fence:
            self._available[1] = (position + 1) % 2**16
        if not self._used[0] & NO_NOTIFY:
            os.eventfd_write(self.kick, 1)

    def take(self):
        """The address and length of each buffer that has come back."""
        for _ in range((self._used[1] - self.taken) % 2**16):
            slot = self.taken % self.size
            head, length = struct.unpack_from("<II", self._rings, USED + 4 + 8 * slot)
            assert head == slot
            self.taken += 1
            yield self.offered.popleft()[0], length


class Card:
    """It makes `tap0` on the site's host, and connects to the socket `vm`."""

    def __init__(self, site, pairs, size):
        self._tap = _open_tap(site.host, "tap0")
        self._call = os.eventfd(0, os.EFD_NONBLOCK)
        self._file = os.memfd_create("guest")
        first_buffer = 2 * pairs * RINGS_SIZE
        end = first_buffer + (pairs + 1) * size * BUFFER_SIZE
        os.ftruncate(self._file, end)
        self._memory = memoryview(mmap.mmap(self._file, end))
        self.queues = [
            Queue(self._memory, number * RINGS_SIZE, size)
            for number in range(2 * pairs)
        ]
        self.receiving = self.queues[TO_GUEST::2]
        self.sending = self.queues[FROM_GUEST::2]
        self._free = list(range(first_buffer, end, BUFFER_SIZE))
        for queue in self.receiving * size:
            queue.offer(self._free.pop(), BUFFER_SIZE, WRITE)
        self._in_use = self.sending
        self._lock = threading.Lock()
        self._is_ending = False
        self.connection = site.host.socket(socket.AF_UNIX)
        self.connection.connect(str(site.home / "vm"))
        self._set_up(end)
        self._ended = background(self._run)

    def _request(self, kind, layout="", *fields, descriptors=()):
        payload = struct.pack(layout, *fields)
        message = struct.pack("III", kind, 1, len(payload)) + payload
        socket.send_fds(self.connection, [message], descriptors)

    def _wait_for_gateway(self):
        self._request(GET_FEATURES)
        assert len(self.connection.recv(20)) == 20

    def _set_up(self, size):
        """In QEMU's order: it names all queues before it starts the first."""
        for number in range(len(self.queues)):
            self._request(SET_VRING_CALL, "Q", number, descriptors=[self._call])
        self._request(SET_FEATURES, "Q", FEATURES)
        table = (1, 0, size, 0, 0)
        self._request(SET_MEM_TABLE, "I4x4Q", *table, descriptors=[self._file])
        for number, queue in enumerate(self.queues):
            rings = (queue.start, queue.start + USED, queue.start + AVAILABLE, 0)
            self._request(SET_VRING_NUM, "II", number, queue.size)
            self._request(SET_VRING_ADDR, "I4x4Q", number, *rings)
        self.resume()
        self.enable(len(self.sending))
        self._wait_for_gateway()  # by now each stack has seen its link come up

    def pause(self):
        for number in range(len(self.queues)):
            self._request(GET_VRING_BASE, "II", number, 0)
            assert len(self.connection.recv(20)) == 20

    def resume(self):
        for number, queue in enumerate(self.queues):
            self._request(SET_VRING_KICK, "Q", number, descriptors=[queue.kick])
        self._wait_for_gateway()

    def enable(self, pairs):
        """Like `ethtool -L`."""
        with self._lock:
            self._in_use = self._in_use[:pairs]
        others = self.sending[pairs:]
        wait_until(lambda: not any(q.offered for q in others), "the queues to empty")
        for number in range(len(self.queues)):
            self._request(SET_VRING_ENABLE, "II", number, number // 2 < pairs)
        self._wait_for_gateway()
        self._in_use = self.sending[:pairs]

    def count_waiting(self, ending):
        """For how many ports a frame that ends so waits for the gateway."""
        with self._lock:
            frames = [
                self._memory[address : address + length]
                for queue in self.sending
                for address, length in list(queue.offered)
            ]
        return len({_port_of(f) for f in frames if f[-len(ending) :] == ending})

    def offer_outside_memory(self, pair):
        with self._lock:
            self._in_use = self.sending[:pair]
        queue = self.sending[pair]
        wait_until(lambda: not queue.offered, "the queue to empty")
        with self._lock:
            queue.offer(len(self._memory), 100)

    def shrink_memory(self):
        """Takes all of it away. The card then moves no more frames."""
        self._stop_moving()
        os.ftruncate(self._file, 0)
        for queue in self.sending:
            os.eventfd_write(queue.kick, 1)

    def _send(self):
        while self._free:
            address = self._free[-1]
            frame = self._memory[address : address + BUFFER_SIZE]
            try:
                length = os.readv(self._tap, [frame])
            except BlockingIOError:
                return
            with self._lock:
                queue = self._in_use[_port_of(frame) % len(self._in_use)]
                queue.offer(self._free.pop(), length)

    def _receive(self):
        with self._lock:
            self._free += [address for q in self.sending for address, _ in q.take()]
        for queue in self.receiving:
            for address, length in queue.take():
                try:
                    os.write(self._tap, self._memory[address : address + length])
                except OSError:  # the device is not up yet
                    pass
                queue.offer(address, BUFFER_SIZE, WRITE)

    def _run(self):
        while not self._is_ending:
            poll = select.poll()
            poll.register(self._call, select.POLLIN)
            poll.register(self._tap, select.POLLIN if self._free else 0)
            if self._call in dict(poll.poll()):
                os.eventfd_read(self._call)
                self._receive()
            self._send()

    def _stop_moving(self):
        if not self._is_ending:
            self._is_ending = True
            os.eventfd_write(self._call, 1)
            self._ended()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.connection.fileno() < 0:
            return
        self._stop_moving()
        self.connection.close()
        for held in (self._tap, self._call, self._file, *(q.kick for q in self.queues)):
            os.close(held)

    unplug = __exit__
