"""The soak test's hosts: one outside, and a guest for each way into a gateway."""

import functools
import json
import os
import signal
import subprocess
from pathlib import Path

from gateways import GATEWAY, GATEWAY6, lease_of
from harness import PORT
from lab import children_of
from preloading import PYTHON, environment

# In this order, which gives the first three their leases.
LINKS = "--link stream:vm --link ring:dialled --link ring:ring,listen"
PUBLISHED = {"tap": 8000, "stream": 8001, "dialled": 8002}


def family(pid):
    """The process and its descendants."""
    try:
        return [pid, *(found for child in children_of(pid) for found in family(child))]
    except OSError:
        return []


class Peer:
    """Runs endpoint.py. `login` starts it, behind the words of `prefix`."""

    def __init__(self, site, name, login, prefix=(), env=None):
        self.name = name
        self.published = PUBLISHED.get(name)
        self.helpers = []  # processes that stop and die with it
        self._unread = b""
        script = site.install(Path(__file__).with_name("endpoint.py"))
        self.process = login.spawn(
            [*prefix, PYTHON, script, PORT],
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        os.set_blocking(self.process.popen.stdout.fileno(), False)
        self.process.wait_for(self.reports, f"the {name} peer to start")

    def __repr__(self):
        return self.name

    def order(self, **fields):
        self.process.popen.stdin.write(json.dumps(fields).encode() + b"\n")
        self.process.popen.stdin.flush()

    def reports(self):
        self._unread += self.process.popen.stdout.read() or b""
        *lines, self._unread = self._unread.split(b"\n")
        return [json.loads(line) for line in lines]

    def send_signal(self, number):
        for process in (self.process, *self.helpers):
            for pid in family(process.pid):
                try:
                    os.kill(pid, number)
                except ProcessLookupError:
                    pass

    def kill(self):
        self.send_signal(signal.SIGKILL)
        for process in (self.process, *self.helpers):
            process.wait(check=False)
            process.close()


class Guests:
    """Starts a guest of each kind, and later its successors."""

    KINDS = ["tap", "stream", "dialled", "ring", "standard ring", "run"]

    def __init__(self, site, built_command):
        self.site = site
        self._built_command = built_command  # the preload library lies beside it
        self._network = functools.cache(lambda kind: site.lab.namespace())
        self._runs = 0
        self._tap = site.tap_guest(0)

    def start(self, kind):
        if kind == "tap":
            return Peer(self.site, kind, self._tap)
        if kind == "stream":
            return self._start_machine()
        if kind == "run":
            return self._start_run()
        link = {
            "dialled": "dialled,listen",
            "ring": "ring",
            "standard ring": "ring,standard",
        }[kind]
        return self._start_exec(kind, link)

    def _start_exec(self, kind, link):
        address, address6 = lease_of(2)
        spec = f"ring:{self.site.home}/{link},addr={address}/24,addr={address6}/64"
        binary = self._built_command
        prefix = [binary, "exec", "--link", f"{spec},gw={GATEWAY},gw={GATEWAY6}", "--"]
        # Its wildcard listener is the kernel's too, so it needs a network of its own.
        return Peer(self.site, kind, self._network(kind), prefix, environment(binary))

    def _start_machine(self):
        """Linux behind `sheaf switch`, which takes the place of a machine's monitor."""
        site, (address, address6) = self.site, lease_of(1)
        machine = self._network("stream")
        machine.run(["ip", "link", "delete", "tap0"], check=False)
        machine.add_tap("tap0", f"{address}/24", f"{address6}/64")
        machine.ip(f"route add default via {GATEWAY}")
        machine.ip(f"route add default via {GATEWAY6} metric 1")
        links = ["--link", "tap:tap0", "--link", f"stream:{site.home}/vm,connect"]
        monitor = machine.spawn([site.binary, "switch", *links])
        peer = Peer(site, "stream", machine)
        peer.helpers.append(monitor)
        return peer

    def _start_run(self):
        self._runs += 1
        port = 10000 + self._runs % 10000
        prefix = [self.site.binary, "run", "-p", f"0.0.0.0:{port}:{PORT}", "--"]
        peer = Peer(self.site, "run", self.site.user, prefix)
        peer.published = port
        return peer
