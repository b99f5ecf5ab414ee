"""Runs sheaf in a lab. Every process's status and stderr must be checked, so that a
sanitizer's report, of a leak too, fails the test."""

import json
import os
import re
import shlex
import signal
from contextlib import suppress
from pathlib import Path

import pytest

MIB = 1 << 20
TIMEOUT = 120
PORT = 7000
BACK, BACK6 = "10.0.0.1", "fd00::1"
FRONT, FRONT6 = "10.0.0.2", "fd00::2"

# Lines that depend on who is quicker: a peer that is slow to start, or quick to leave.
SLOW_PEER = r"(sheaf: waiting up to \S+ s .*\n)?"
PEER_LEFT = r"(sheaf: link \S+ is down: .*\n)?"
PROGRESS = r"(sheaf: (listening on port|connected to) .*\n)*"


def require(reason):
    if reason and os.environ.get("CI") == "true":
        pytest.fail(reason)
    if reason:
        pytest.skip(reason)


def line(pattern):
    """A regular expression for one line of stderr that contains `pattern`."""
    return f"sheaf: .*{pattern}.*\n"


class Sheaf:
    """One run of the command."""

    def __init__(self, process):
        self.process = process
        self.checked = False

    def finish(self, status=0, stderr=""):
        """Waits for the end, and returns stdout. `stderr` is a regular expression."""
        self.checked = True
        result = self.process.wait(TIMEOUT, check=False)
        matches = re.fullmatch(SLOW_PEER + PROGRESS + stderr, result.stderr)
        assert (
            matches and result.status == status
        ), f"{self.process.name} ended with {result.status}:\n{result.stderr}"
        return result.stdout

    def report(self, status=0, stderr=""):
        return json.loads(self.finish(status, stderr))

    def send(self, number):
        self.process.popen.send_signal(number)

    def stop(self, status=0, stderr="", how=signal.SIGTERM):
        self.send(how)
        return self.finish(status, stderr)

    def kill(self, stderr=""):
        self.stop(-signal.SIGKILL, stderr, signal.SIGKILL)

    def wait_for(self, text, times=1):
        process = self.process
        process.wait_for(
            lambda: (process.stdout + process.stderr).count(text) >= times, repr(text)
        )
        return self

    def wait_until_asleep(self):
        """For a server that prints nothing: it first sleeps in its loop once ready."""
        threads = Path(f"/proc/{self.process.pid}/task")

        def is_asleep():
            with suppress(FileNotFoundError, ProcessLookupError):
                places = [wchan.read_text() for wchan in threads.glob("*/wchan")]
                return re.search("ep_poll|epoll", " ".join(places))

        self.process.wait_for(is_asleep, "its loop")
        return self

    def write(self, data):
        self.process.popen.stdin.write(data)
        self.process.popen.stdin.flush()

    def end_input(self):
        self.process.popen.stdin.close()

    def status_of(self, key):
        text = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"^{key}:\s*(\d+)", text, re.MULTILINE)[1])


def check_all_ended(runs):
    unchecked = [run.process for run in runs if not run.checked]
    assert not unchecked, "\n".join(
        f"not checked: {process.name}\n{process.stderr}" for process in unchecked
    )


class NoNamespace:
    """Starts processes as they are, for a world of ring and loop links alone."""

    def __init__(self, lab):
        self.lab = lab

    def spawn(self, command, stdin=None, stdout=None):
        return self.lab.start([], command, stdin, stdout)


class World:
    """A lab with one namespace, and the sheaf processes in it."""

    def __init__(self, lab, binary, isolated=True):
        self.lab = lab
        self.binary = binary
        self.namespace = lab.namespace() if isolated else NoNamespace(lab)
        self.ring = lab.folder / "ring"
        self.runs = []

    def back(self, options=""):
        spec = f"ring:{self.ring},listen,addr={BACK}/24,addr={BACK6}/64,{options}"
        return spec.rstrip(",")

    def front(self, options=""):
        spec = f"ring:{self.ring},addr={FRONT}/24,addr={FRONT6}/64,{options}"
        return spec.rstrip(",")

    def sheaf(self, arguments, *links, under=(), **streams):
        command = [*under, self.binary, *shlex.split(arguments)]
        for link in links:
            command += ["--link", link]
        self.runs.append(Sheaf(self.namespace.spawn(command, **streams)))
        return self.runs[-1]

    def example(self, name, *arguments):
        program = self.binary.parent / "examples" / name
        if not program.exists():
            require(f"{program} is missing: run make test-peers")
        self.runs.append(Sheaf(self.namespace.spawn([program, *arguments])))
        return self.runs[-1]

    def perf_server(self, arguments, *links):
        server = self.sheaf(f"perf -s {arguments}", *links)
        if "-J" in arguments:
            return server.wait_until_asleep()
        return server.wait_for("Server listening")

    def nc_listener(self, link, arguments="", **streams):
        listener = self.sheaf(f"nc -v -l {arguments} {PORT}", link, **streams)
        return listener.wait_for("listening on port")

    def check_all_ended(self):
        check_all_ended(self.runs)
