"""A server and its clients, of which one side or both run under `sheaf exec`."""

import signal

from harness import BACK, BACK6, PORT, Sheaf
from kernel import HOST, HOST6, SHEAF, SHEAF6, TAP
from preloading import Program, run_exec, sanitizer_runtime

NO_PRIVILEGE = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]


class ClientServer:
    """Sheaf at both ends of a "ring", or as "tap-server" or "tap-client" of Linux."""

    def __init__(self, world, layout):
        self.world = world
        self.folder = world.lab.folder
        self._links = {
            "ring": (world.back(), world.front()),
            "tap-server": (TAP, None),
            "tap-client": (None, TAP),
        }[layout]
        self._under = NO_PRIVILEGE if layout == "ring" else []
        self.address, self.address6 = {
            "ring": (BACK, BACK6),
            "tap-server": (SHEAF, SHEAF6),
            "tap-client": (HOST, HOST6),
        }[layout]

    def _start(self, command, link, **streams):
        runtime = sanitizer_runtime(self.world.binary)
        if link and runtime and command[0] == "curl":
            early = self.world.binary.parent / "tests" / "libearly_malloc.so"
            streams["env"] = {"LD_PRELOAD": f"{runtime}:{early}"}
        if link:
            return run_exec(self.world, command, link, under=self._under, **streams)
        self.world.runs.append(Sheaf(self.world.namespace.spawn(command, **streams)))
        return self.world.runs[-1]

    def server(self, command, port=PORT, **streams):
        """It must listen on the wildcard address, which the kernel then shows too."""
        server = self._start(command, self._links[0], **streams)
        self.world.namespace.wait_for_listener(port, server.process)
        return server

    def client(self, command, **streams):
        return self._start(command, self._links[1], **streams)


def finish(run, sent=1, received=1, stderr="", how=None):
    """Returns stdout. If Sheaf was there, it must have carried so many bytes."""
    output = run.stop(0, stderr, how) if how else run.finish(0, stderr)
    if isinstance(run, Program):
        stats = run.stats()
        assert stats["bytes_sent"] >= sent and stats["bytes_received"] >= received
    return output


def stop(run, sent=1, received=1, stderr=""):
    return finish(run, sent, received, stderr, signal.SIGTERM)
