"""A Linux guest under QEMU, with network cards on Sheaf's sockets."""

import copy
import socket

from harness import PORT, TIMEOUT
from lab.machine import GUEST_TIMEOUT, LINUX_OPTIONS, Machine
from payload import background, digest_of, send_and_end

_LEASE = """#!/bin/sh
[ "$1" = bound ] || exit 0
ip address add $ip/$mask dev $interface
ip link set $interface mtu ${mtu:-1500}
ip route add default via $router
echo nameserver $dns >/etc/resolv.conf
"""


def vhost_card(number, path, device="", queues=1, chardev="reconnect=1"):
    """Without KVM, QEMU 7.2 crashes on a vhost-user card that has MSI-X vectors."""
    return [
        *("-chardev", f"socket,id=c{number},path={path},{chardev}"),
        *("-netdev", f"vhost-user,id=n{number},chardev=c{number},queues={queues}"),
        *("-device", f"virtio-net-pci,netdev=n{number},romfile=,vectors=0,{device}"),
    ]


def stream_card(number, path):
    address = f"addr.type=unix,addr.path={path}"
    return [
        *("-netdev", f"stream,id=n{number},server=off,{address}"),
        *("-device", f"virtio-net-pci,netdev=n{number},romfile="),
    ]


class Boot:
    def __init__(self, kernel, initramfs):
        initramfs.add_modules(kernel, "virtio_pci", "virtio_net")
        initramfs.add_program("ethtool")
        initramfs.add_script("/etc/lease", _LEASE)
        self.files = (kernel.image, initramfs.pack())

    def installed_on(self, site):
        """The same, for the user of a throw-away host."""
        installed = copy.copy(self)
        installed.files = tuple(map(site.install, self.files))
        return installed

    def start(self, host, name, cards, cpus=1):
        memory = ["-m", "320M,slots=2,maxmem=1G", "-machine", "memory-backend=ram"]
        memory += ["-object", "memory-backend-memfd,id=ram,size=320M,share=on"]
        return self.start_with(host, name, [*memory, "-smp", cpus, *cards])

    def start_with(self, host, name, options):
        """`options` give the machine its memory and its cards."""
        linux = ["-kernel", self.files[0], "-initrd", self.files[1]]
        linux += ["-append", f"console=ttyS0 {LINUX_OPTIONS}"]
        return Guest(host, name, [*linux, *options])


class Guest(Machine):
    def load_driver(self):
        self.wait_for_boot()
        self.run("modprobe -a virtio_pci virtio_net")
        return self

    def reset(self):
        """As by the button. The machine needs `-action reboot=reset`."""
        boots = self.process.stdout.count("booted")
        self.monitor("system_reset")
        self.process.wait_for(
            lambda: self.process.stdout.count("booted") > boots, "a boot", GUEST_TIMEOUT
        )
        return self

    def take_lease(self):
        self.run("ip link set eth0 up && udhcpc -qn -T 1 -t 30 -O mtu -s /etc/lease")
        ready = "ip -6 address | grep 'scope global' | grep -qv tentative"
        self.run(f"until {ready}; do sleep .2; done")

    def digest(self):
        """Of /tmp/data, like Payload.digest."""
        size, digest, _ = self.run(
            "wc -c </tmp/data; sha256sum /tmp/data"
        ).stdout.split()
        return int(size), digest

    def start_download(self, address):
        return self.start(f"nc {address} {PORT} -e dd of=/tmp/data bs=1M")

    def start_upload(self, address):
        return self.start(f"nc {address} {PORT} -e dd if=/tmp/data bs=1M")

    def exchange(self, listener, address, payload, meanwhile=lambda: None):
        """Downloads the payload and uploads it again. `meanwhile` runs in the midst."""
        data = payload.path.read_bytes()
        half = len(data) // 2
        download = self.start_download(address)
        with accept(listener) as connection:
            connection.sendall(data[:half])
            sent = background(send_and_end, connection, data[half:])
            meanwhile()
            sent()
            self.finish(download)
        assert self.digest() == payload.digest
        upload = self.start_upload(address)
        with accept(listener) as connection:
            connection.recv(1, socket.MSG_PEEK)
            received = background(digest_of, connection.recv)
            meanwhile()
            assert received() == payload.digest
        self.finish(upload)


def listen_on(namespace):
    """On PORT, for both families."""
    listener = namespace.socket(socket.AF_INET6)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind(("::", PORT))
    listener.listen()
    listener.settimeout(TIMEOUT)
    return listener


def accept(listener):
    connection, _ = listener.accept()
    connection.settimeout(TIMEOUT)
    return connection
