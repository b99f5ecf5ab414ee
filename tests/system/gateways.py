"""Runs `sheaf run` and `sheaf gateway` as the user of a throw-away host (lab/site.py).

    output = site.run("--mtu 1500", ["curl", "-s", f"http://{SERVER}/"]).finish()

    guest = site.guest("-p 8080:80")      # stays until it is finished
    guest.inside.run(["ping", "-c1", SERVER])
    with guest.inside.socket() as inner, site.outside.socket() as outer: ...
    guest.finish()
"""

import json
import os
import shlex
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from harness import Sheaf, check_all_ended
from lab import Login, Site, children_of, wait_until

GUEST, GUEST6 = "10.0.2.100", "fd00::100"
GATEWAY, GATEWAY6 = "10.0.2.2", "fd00::2"
RESOLVER, RESOLVER6 = "10.0.2.3", "fd00::3"


# Sends its argument to the socket "api", and prints the reply.
API_CLIENT = [
    "/usr/bin/python3",
    "-Sc",
    """
import contextlib, socket, sys
api = socket.socket(socket.AF_UNIX)
api.connect("api")
with contextlib.suppress(BrokenPipeError):
    api.sendall(sys.argv[1].encode())
    api.shutdown(socket.SHUT_WR)
print(api.makefile().readline(), end="")
""",
]


def call_api(login, request):
    return login.run([*API_CLIENT, request]).stdout


def lease_of(number):
    return f"10.0.2.{100 + number}", f"fd00::{100 + number}"


def words(arguments):
    return shlex.split(arguments) if isinstance(arguments, str) else list(arguments)


class Run(Sheaf):
    """One `sheaf run`. The pids are the lab's, and exist once COMMAND has started."""

    def child(self, name):
        (pid,) = [
            pid
            for pid in children_of(self.process.pid)
            if Path(f"/proc/{pid}/comm").read_text() == f"{name}\n"
        ]
        return pid

    @property
    def gateway_pid(self):
        return self.child("sheaf-gateway")

    @property
    def subreaper_pid(self):
        return self.child("run-keeper")

    @property
    def command_pid(self):
        return children_of(self.subreaper_pid)[0]

    def descriptors(self):
        """How many the gateway has open."""
        return len(list(Path(f"/proc/{self.gateway_pid}/fd").iterdir()))


class Guest(Run):
    """A run whose command only waits. `inside` is the user in its network."""

    def __init__(self, process, site):
        super().__init__(process)
        self.wait_for("ready\n")
        self.inside = Login(site, self.command_pid, site.user.user_id)

    def finish(self, status=0, stderr=""):
        self.end_input()
        return super().finish(status, stderr)


class GatewaySite(Site):
    """Arguments are lists, or text that is split as by a shell. `prefix` is a command
    to start sheaf with, such as "prlimit --nofile=1024"; `login` is `user` by default.
    """

    def __init__(self, lab, binary):
        super().__init__(lab)
        self.binary = self.install(binary)
        self._runs = []

    def _spawn(self, arguments, prefix="", login=None, **streams):
        command = [*words(prefix), self.binary, *arguments]
        return (login or self.user).spawn(command, **streams)

    def keep(self, run):
        """Its end must then be checked."""
        self._runs.append(run)
        return run

    def sheaf(self, arguments, **how):
        return self.keep(Sheaf(self._spawn(words(arguments), **how)))

    def gateway(self, options, **how):
        """`sheaf gateway`, once it serves. End it with stop()."""
        options = words(options)
        if "SHEAF_TEST_THREADS" in os.environ and "--threads" not in options:
            options += ["--threads", os.environ["SHEAF_TEST_THREADS"]]
        return self.sheaf(["gateway", *options], **how).wait_until_asleep()

    def taps(self, count, mtu=1500):
        """Makes devices for the user, and returns the options that serve them."""
        for number in range(count):
            self.host.ip(f"tuntap add tap{number} mode tap user {self.user.user_id}")
            self.host.ip(f"link set tap{number} mtu {mtu} up")
        return " ".join(f"--link tap:tap{number}" for number in range(count))

    def tap_guest(self, number, mtu=1500):
        """Linux behind a device that a gateway has opened, with that guest's lease."""
        guest = self.lab.namespace()
        address, address6 = lease_of(number)
        self.host.move(f"tap{number}", guest)
        guest.configure(f"tap{number}", f"{address}/24", f"{address6}/64", mtu=mtu)
        guest.ip(f"route add default via {GATEWAY}")
        guest.ip(f"route add default via {GATEWAY6} metric 1")
        return guest

    def flows(self, name="log"):
        lines = (self.home / name).read_text().splitlines()
        return [json.loads(line) for line in lines]

    def run(self, options, command, **how):
        arguments = ["run", *words(options), "--", *words(command)]
        return self.keep(Run(self._spawn(arguments, **how)))

    def guest(self, options="", **how):
        arguments = ["run", *words(options), "--", "sh", "-c", "echo ready; exec cat"]
        process = self._spawn(arguments, stdin=subprocess.PIPE, **how)
        return self.keep(Guest(process, self))

    def check_all_ended(self):
        check_all_ended(self._runs)


def flows(site):
    """What a gateway with `--log log` wrote."""
    return [json.loads(text) for text in (site.home / "log").read_text().splitlines()]


def hold(gateway):
    """Stops it. After SIGCONT it meets all that was prepared at once."""
    gateway.send(signal.SIGSTOP)
    for state in Path(f"/proc/{gateway.process.pid}/task").glob("*/stat"):
        with suppress(FileNotFoundError, ProcessLookupError):  # a worker has ended
            wait_until(lambda: ") T " in state.read_text(), "it to stop")
