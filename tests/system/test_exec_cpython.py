"""CPython's own tests of sockets, waiting and asyncio, in each mode of `sheaf exec`.

Each must end as it does on the kernel. They name loopback addresses, which no link can
hold, so we run a copy of them that names BACK and BACK6 instead. With --link only the
link has those addresses; otherwise `lo` has.
"""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import BACK, BACK6
from preloading import PYTHON

RUNNER = Path(__file__).with_name("cpython_suite.py")
MODULES = "socket select poll epoll selectors socketserver".split()
SLOW_ASYNCIO = "events ssl subprocess tasks taskgroups".split()
LINK = f"loop,addr={BACK}/24,addr={BACK6}/64"
LIBRARIES = {"kernel": "", "local": " local", "link": " preload"}
PATIENCE = 400
REPEATS = 2


def copy_suite(folder):
    """Makes the package `test` there, and returns a list of modules for each run."""
    where = "import test; print(test.__path__[0])"
    source = Path(subprocess.check_output([PYTHON, "-c", where], text=True).strip())
    copy = folder / "test"
    copy.mkdir()
    modules = [f"test_{name}" for name in MODULES]
    for path in source.iterdir():
        if path.name in ("support", "test_asyncio"):
            shutil.copytree(path, copy / path.name)
        elif path.stem in modules:
            shutil.copy(path, copy)
        elif path.is_file():
            (copy / path.name).symlink_to(path)
    for path in copy.rglob("*.py"):
        if not path.is_symlink():
            text = path.read_text().replace("127.0.0.1", BACK)
            if path.name != "test_socket.py":  # which tests how "::1" is written
                text = re.sub(r"""(?<=['"])::1(?=['"])""", BACK6, text)
            path.write_text(text)
    slow = [f"test_asyncio.test_{name}" for name in SLOW_ASYNCIO]
    found = (
        f"test_asyncio.{path.stem}" for path in copy.glob("test_asyncio/test_*.py")
    )
    rest = sorted(name for name in found if name not in slow and "windows" not in name)
    return [[name] for name in modules + slow] + [rest[::2], rest[1::2]]


class Run:
    """Some of the tests, in a namespace of their own."""

    def __init__(self, world, mode, names):
        lab = world.lab
        self.library = LIBRARIES[mode]
        self.namespace = lab.namespace()
        self.folder = lab.folder / f"run-{self.namespace.pid}"
        self.folder.mkdir()
        hosts = self.folder / "hosts"
        hosts.write_text(
            f"{BACK} localhost {Path('/proc/sys/kernel/hostname').read_text()}"
        )
        self.namespace.run(["mount", "--no-mtab", "-B", hosts, "/etc/hosts"])
        if mode != "link":
            self.namespace.ip(f"address add {BACK} dev lo")
            self.namespace.ip(f"address add {BACK6} dev lo")
        sheaf = {
            "kernel": [],
            "local": [world.binary, "exec", "--"],
            "link": [world.binary, "exec", "--stats", "stats", "--link", LINK, "--"],
        }
        command = ["env", "-C", self.folder, *sheaf[mode], PYTHON, RUNNER, "report"]
        environment = {"PYTHONPATH": lab.folder}
        self.process = self.namespace.spawn([*command, *names], env=environment)

    def outcomes(self):
        result = self.process.wait(PATIENCE)
        assert not re.search("^sheaf: ", result.stderr, re.MULTILINE), result.stderr
        assert result.stdout.endswith(f"loaded:{self.library}\n")
        return json.loads((self.folder / "report").read_text())

    def loopback_bytes(self):
        devices = Path(f"/proc/{self.namespace.pid}/net/dev").read_text()
        return int(re.search(r"lo: *(\d+)", devices)[1])

    def link_bytes(self):
        return json.loads((self.folder / "stats").read_text() or "{}").get(
            "bytes_sent", 0
        )


def differences(outcomes, reference):
    """A failure's text follows its first word."""
    return {
        name: outcome
        for name, outcome in outcomes.items()
        if outcome != "passed" and outcome.split()[0] != reference[name].split()[0]
    }


@pytest.mark.peers
@pytest.mark.unsanitized
@pytest.mark.parametrize("mode", ["local", "link"])
def test_cpython_ends_as_on_the_kernel(world, mode):
    runs = [Run(world, mode, names) for names in copy_suite(world.lab.folder)]
    outcomes = {name: end for run in runs for name, end in run.outcomes().items()}
    others = [name for name, outcome in outcomes.items() if outcome != "passed"]
    assert len(outcomes) - len(others) > 2500
    reference = Run(world, "kernel", others).outcomes()
    differing = differences(outcomes, reference)
    # Some of them measure time, so a fault is what differs every time.
    for _ in range(REPEATS):
        assert len(differing) < 10, differing
        if differing:
            differing = differences(Run(world, mode, differing).outcomes(), reference)
    assert not differing, "\n".join(map(" ".join, differing.items()))

    if mode == "link":
        assert sum(run.link_bytes() for run in runs) > 200e6
        assert sum(run.loopback_bytes() for run in runs) < 1e6
