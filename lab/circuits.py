"""Pairs of TAP devices whose frames keep a bridge busy with no generator running.

A Linux bridge that learns nothing joins the two devices of each pair. A frame that the
bridge under test sends to one of them therefore comes back through the other, for ever.
"""

import json
import sys

from lab.namespace import Namespace
from lab.process import wait_until

# Takes a device, a frame in hex and a count, any number of times.
_SEND = """
import socket, sys
with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as sender:
    for device, frame, count in zip(*[iter(sys.argv[1:])] * 3):
        for _ in range(int(count)):
            sender.sendto(bytes.fromhex(frame), (device, 0))
"""
_EXPERIMENTAL_TYPE = "88b5"


class Circuits:
    """The pairs are tap0 and tap1, tap2 and tap3, and so on."""

    def __init__(self, host: Namespace, pairs: int) -> None:
        self.host = host
        self.devices = [f"tap{number}" for number in range(2 * pairs)]
        self.links = [f"--link=tap:{device}" for device in self.devices]
        # A broadcast would multiply, so Linux must send nothing of its own.
        host.sysctl("net.ipv6.conf.default.disable_ipv6", 1)
        for device in self.devices:
            host.ip(f"tuntap add {device} mode tap")

    def connect(self) -> None:
        """Call it once the devices are open, or Linux would drop frames for a while."""
        for number, device in enumerate(self.devices):
            bridge = f"br{number // 2}"
            if number % 2 == 0:
                self.host.ip(f"link add {bridge} up type bridge mcast_snooping 0")
            self.host.ip(f"link set {device} up master {bridge}")
            self.host.ip(f"link set {device} type bridge_slave learning off")

        def all_forward() -> bool:
            ports = self.host.ip("-d link show type bridge_slave")
            return ports.count("state forwarding") == len(self.devices)

        wait_until(all_forward, "Linux's bridges")

    def send(self, *frames: tuple[int, int, int], size: int = 64) -> None:
        """Each is the port that sends, the port that it sends to, and a count."""
        words: list[str | int] = []
        for source, to, count in frames:
            header = f"0600000000{to:02x}0600000000{source:02x}{_EXPERIMENTAL_TYPE}"
            words += [self.devices[source], header.ljust(2 * size, "0"), count]
        self.host.run([sys.executable, "-c", _SEND, *words])

    def counts(self) -> list[int]:
        """How many frames each device has got from the bridge under test."""
        links = json.loads(self.host.ip("-j -s link show type tun"))
        counts = {link["ifname"]: link["stats64"]["rx"]["packets"] for link in links}
        return [counts[device] for device in self.devices]

    def teach(self) -> None:
        """A bridge learns from a frame that an address sends to itself, and drops it.

        It must have taken all of these before start(), or it would flood.
        """
        self.send(*((port, port, 1) for port in range(len(self.devices))))

    def start(self, frames: int, size: int = 64) -> None:
        """Sends that many from each device to its partner."""
        ports = range(len(self.devices))
        self.send(*((port, port ^ 1, frames) for port in ports), size=size)
