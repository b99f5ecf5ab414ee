"""What the tests of real servers on a modes.Host have in common."""

import subprocess
from pathlib import Path

from harness import MIB
from lab import children_of
from lab.site import USER_ID
from payload import random_bytes

SERVERS = Path(__file__).parent / "servers"
SIZE = 16 * MIB + 1
PAGE_SIZE = 12000
ACCOUNT = "tester"


def make_source(host):
    path = host.home / "source"
    path.write_bytes(random_bytes(SIZE, 1))
    return path


def make_page(host):
    (host.home / "page").write_bytes(random_bytes(PAGE_SIZE, 2))


def add_account(host):
    """Some programs insist that their user has a name."""
    with host.root.path("/etc/passwd").open("a") as passwd:
        passwd.write(f"{ACCOUNT}:*:{USER_ID}:{USER_ID}::{host.home}:/bin/sh\n")
    with host.root.path("/etc/group").open("a") as groups:
        groups.write(f"{ACCOUNT}:*:{USER_ID}:\n")


def script(host, name):
    return host.site.install(SERVERS / name)


def assert_same(path, source):
    """Removes the copy, so that its name can be used again."""
    assert subprocess.run(["cmp", path, source]).returncode == 0
    path.unlink()


def workers_of(server):
    return set(children_of(server.process.pid))
