"""A writer under `sheaf exec`, a reader that is late, and the process in between."""

import os
import signal
import subprocess
import textwrap
from contextlib import suppress
from pathlib import Path

import pytest
from harness import BACK, FRONT, PORT, Sheaf
from kernel import ADDRESSES, HOST, SHEAF, TAP
from lab.process import wait_until
from preloading import PYTHON, run_exec, sanitizer_runtime

HASTE = 20  # of hurry.c

# Byte N of every stream is N % 251.
PRELUDE = """
import os, signal, socket, sys, time
DATA = bytes(range(251)) * 1100
def fill(end):
    "Writes until the peer's window has closed, and returns how much."
    end.settimeout(0.05)
    total = 0
    try:
        while True:
            total += end.send(memoryview(DATA)[total % 251 :])
    except TimeoutError:
        end.settimeout(None)
        return total
def drain(end):
    "The length of a stream that is intact and ends cleanly, or else 'reset'."
    total = 0
    try:
        while block := end.recv(1 << 18):
            assert block == DATA[total % 251 :][: len(block)], total
            total += len(block)
    except ConnectionResetError:
        return "reset"
    return total
"""

CONNECT = "end = socket.create_connection((PEER, PORT))"
FILL = CONNECT + "\nprint(fill(end), 'written')"

# A line on stdin has it read the oldest connection that it has not read yet.
READER = """
listener = socket.create_server(("0.0.0.0", PORT), backlog=500)
listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 100000)
print("listening")
for _ in sys.stdin:
    with listener.accept()[0] as end:
        print("read", drain(end))
"""


def hurried(world):
    """An environment in which Sheaf's clock runs HASTE times as fast."""
    hurry = str(world.binary.parent / "tests" / "libhurry.so")
    runtime = sanitizer_runtime(world.binary)
    return {"LD_PRELOAD": f"{runtime}:{hurry}" if runtime else hurry}


class DrainNetwork:
    """`ours` is Sheaf's link. The other end is Linux, or also runs under exec."""

    def __init__(self, world, kind):
        self.world = world
        path = world.ring
        self.ours, self.theirs = {
            "ring": (world.front(), world.back()),
            "backend": (
                f"ring:{path},listen,addr={FRONT}/24",
                f"ring:{path},addr={BACK}/24",
            ),
            "stream": (
                f"stream:{path},connect,addr={FRONT}/24",
                f"stream:{path},addr={BACK}/24",
            ),
            "tap": (TAP, None),
            "tun": (f"tun:tun0,{ADDRESSES}", None),
        }[kind]
        self.own, self.peer = (FRONT, BACK) if self.theirs else (SHEAF, HOST)

    def _python(self, *parts):
        names = f"PEER, OWN, PORT = '{self.peer}', '{self.own}', {PORT}\n"
        source = PRELUDE + names + "\n".join(map(textwrap.dedent, parts))
        return [PYTHON, "-S", "-u", "-c", source]

    def program(self, *parts, link=None, **options):
        command = self._python(*parts)
        return run_exec(self.world, command, link or self.ours, **options)

    def other_end(self, *parts, **options):
        if self.theirs:
            return self.program(
                *parts, link=self.theirs, stdin=subprocess.PIPE, **options
            )
        process = self.world.namespace.spawn(
            self._python(*parts), stdin=subprocess.PIPE
        )
        self.world.runs.append(Sheaf(process))
        return self.world.runs[-1]

    def reader(self, **options):
        return self.other_end(READER, **options).wait_for("listening")

    def linger_pids(self):
        network = os.readlink(f"/proc/{self.world.namespace.pid}/ns/net")
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                is_named = (process / "comm").read_text() == "sheaf-linger\n"
                if is_named and os.readlink(process / "ns/net") == network:
                    found.append(int(process.name))
        return found

    def wait_until_none_lingers(self):
        wait_until(lambda: not self.linger_pids(), "the end of sheaf-linger")

    def close(self):
        for pid in self.linger_pids():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def on(*kinds):
    return pytest.mark.parametrize("network", kinds, indirect=True)


def standby_of(program):
    lists = Path(f"/proc/{program.process.pid}/task").glob("*/children")
    (child,) = (word for each in lists for word in each.read_text().split())
    return int(child)


def vanish(program):
    """Kills it together with its standby, as the end of a container would."""
    os.kill(standby_of(program), signal.SIGKILL)
    program.kill()


def written_by(writer, status=0):
    """Waits for its end. Returns the lengths that it printed."""
    rows = writer.finish(status).splitlines()
    assert all(row.endswith(" written") for row in rows), rows
    return [row.split()[0] for row in rows]


def read_by(reader, count=1):
    """Has it read `count` more connections and end. Returns all that it found."""
    reader.write(b"\n" * count)
    reader.end_input()
    rows = reader.finish().splitlines()
    return [row.split()[1] for row in rows if row.startswith("read ")]
