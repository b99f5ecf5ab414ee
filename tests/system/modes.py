"""Runs the same programs in each mode of `sheaf exec`, on a throw-away host.

    local    without --link
    link     the server listens on a ring, and each client has an address of its own
    tap      the server is on a TAP device, and its clients are Linux's
    kernel   without Sheaf, to check a test against Linux

SHEAF_MODES chooses among them. The default is the first two.
"""

import itertools
import os
from contextlib import contextmanager

import pytest
from harness import BACK, BACK6, FRONT, FRONT6, PORT, Sheaf
from lab import wait_until
from preloading import environment

MODES = os.environ.get("SHEAF_MODES", "local link").split()
LINKED = ("link", "tap")
NOTHING_FROM_SHEAF = r"((?!.*(sheaf:|Sanitizer|runtime error)).*\n)*"

only_local = pytest.mark.parametrize(
    "host", [mode for mode in MODES if mode not in LINKED], indirect=True
)


class Host:
    """Programs run as the site's user, or as root with `login=host.root`."""

    def __init__(self, site, built_command, mode):
        self.site = site
        self.mode = mode
        self.home = site.home
        self.user, self.root = site.user, site.host
        self.build = built_command.parent
        self.ring = self.home / "ring"
        linked = mode in LINKED
        self.address, self.address6 = (BACK, BACK6) if linked else ("127.0.0.1", "::1")
        self._environment = environment(built_command)
        if self._environment:
            early = site.install(self.build / "tests" / "libearly_malloc.so")
            self._environment["LD_PRELOAD"] += f":{early}"
        self._client_numbers = itertools.count(2)
        for library in self.build.glob("libsheaf-*.so"):
            site.install(library)
        if mode == "tap":
            self.root.ip(f"tuntap add tap0 mode tap user {self.user.user_id}")
            self.root.configure("tap0", f"{FRONT}/24", f"{FRONT6}/64")

    def plain(self, command, login=None, **options):
        """Starts a command without Sheaf. Its end must be checked."""
        return self.site.keep(Sheaf((login or self.user).spawn(command, **options)))

    def server(self, command, **options):
        link = "tap:tap0" if self.mode == "tap" else f"ring:{self.ring},listen"
        return self._exec(f"{link},addr={BACK}/24,addr={BACK6}/64", command, **options)

    def listening_server(self, command, **options):
        """For one on the wildcard address, which the kernel shows in every mode."""
        server = self.server(command, **options)
        self.root.wait_for_listener(PORT, server.process)
        return server

    def client(self, command, **options):
        number = next(self._client_numbers)
        link = f"ring:{self.ring},addr=10.0.0.{number}/24,addr=fd00::{number}/64"
        return self._exec(None if self.mode == "tap" else link, command, **options)

    def _exec(self, link, command, under=(), env=None, **options):
        if self.mode == "kernel" or not link:
            return self.plain([*under, *command], env=env, **options)
        links = ["--link", link] if self.mode in LINKED else []
        words = [*under, self.site.binary, "exec", *links, "--", *command]
        return self.plain(words, env={**self._environment, **(env or {})}, **options)

    def loopback_bytes(self):
        with open(f"/proc/{self.root.pid}/net/dev") as devices:
            counts = next(line for line in devices if line.split()[0] == "lo:")
        return int(counts.split()[1])

    def loopback_carried_less(self, limit, since):
        """`since` is from loopback_bytes(). Without Sheaf, nothing is expected."""
        return self.mode == "kernel" or self.loopback_bytes() - since < limit

    @contextmanager
    def carried_by_sheaf(self, size):
        """The block moves at least `size` bytes, of which Sheaf must carry a part.

        How large that is depends on the load: a reader that waits long uses the kernel.
        """
        since = self.loopback_bytes()
        yield
        is_less = self.loopback_carried_less(0.9 * size, since)
        assert is_less, f"lo carried {self.loopback_bytes() - since} bytes for {size}"

    def check_nothing_is_left(self):
        wait_until(lambda: not self.site.processes(), "every process to end")
