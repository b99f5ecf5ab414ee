"""Drives the processes of tests/preload/agent, which make one call at a time."""

import errno
import itertools
import os
import select
import signal
import socket
import struct
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness import PORT
from lab import LabError, wait_until
from preloading import stop_while_asleep

TIMEOUT = 30
BLOCK = 16001
WARM_UP_ROUNDS = 200
STATIC_NOTICE = r"(sheaf: .* is statically linked.* started all the same.*\n)*"


class Agent:
    """One process. `run` is set if the test itself started it."""

    def __init__(self, agents, control):
        self.agents = agents
        self.control = control
        self.run = None
        control.settimeout(TIMEOUT)
        credentials = control.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        self.pid = struct.unpack("iII", credentials)[0]
        self._pidfd = os.pidfd_open(self.pid)
        self._command = None

    def begin(self, *words):
        self._command = " ".join(map(str, words))
        self.control.send(self._command.encode())

    def result(self):
        """Of the command that was begun. A failed call raises OSError."""
        try:
            reply = self.control.recv(32)
        except TimeoutError:
            raise self.agents.error(f"`{self._command}` hangs") from None
        if not reply:
            raise self.agents.error(f"the process ended in `{self._command}`")
        command, self._command, result = self._command, None, int(reply)
        if result == -errno.EBADMSG:
            raise self.agents.error(f"`{command}` got other bytes than were sent")
        if result < 0:
            raise OSError(-result, os.strerror(-result), command)
        return result

    def call(self, *words):
        self.begin(*words)
        return self.result()

    def child(self, *words):
        """Runs a command that starts another agent, and returns that."""
        self.call(*words)
        return self.agents.next()

    def become(self, *words):
        """The same for a command that does not return."""
        self.begin(*words)
        successor = self.agents.next()
        if successor.pid == self.pid:
            successor.run = self.run
        return successor

    def give(self, fd, receiver):
        """Sends a descriptor in SCM_RIGHTS. Returns the call that receives it."""
        path = self.agents.new_path()
        mailbox = receiver.call("mailbox", path)
        self.call("give", fd, path)
        return lambda: receiver.call("take", mailbox)

    def _wait_for_state(self, state):
        stat = Path(f"/proc/{self.pid}/stat")
        wait_until(lambda: f") {state} " in stat.read_text(), f"state {state}")

    def wait_until_asleep(self):
        self._wait_for_state("S")

    def stop(self):
        os.kill(self.pid, signal.SIGSTOP)
        self._wait_for_state("T")

    def resume(self):
        os.kill(self.pid, signal.SIGCONT)

    def end(self, how="exit"):
        """With "exit", "abort" or "kill". Returns once the process is gone."""
        if how == "kill":
            if self.agents.host.mode == "link" and not self._command:
                stop_while_asleep(self.pid)
            os.kill(self.pid, signal.SIGKILL)
        else:
            self.begin(how)
        if not select.select([self._pidfd], [], [], TIMEOUT)[0]:
            raise self.agents.error(f"the process outlives `{how}`")
        if self.run:
            statuses = {"exit": 0, "abort": -signal.SIGABRT, "kill": -signal.SIGKILL}
            self.run.finish(statuses[how], STATIC_NOTICE)

    def finish(self):
        """Ends it if it still runs, by force if it is in the middle of a command."""
        if not select.select([self._pidfd], [], [], 0)[0]:
            self.resume()
            self.end("kill" if self._command else "exit")

    def close(self):
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._pidfd, signal.SIGKILL)
        os.close(self._pidfd)
        self.control.close()


@dataclass
class Stream:
    """One direction of a connection, as the offsets of its next bytes."""

    sent: int
    received: int


@dataclass
class End:
    """A descriptor of a connection, in one process."""

    agent: Agent
    fd: int
    outgoing: Stream
    incoming: Stream

    def held_by(self, agent, fd=None):
        return End(agent, self.fd if fd is None else fd, self.outgoing, self.incoming)

    def call(self, name, *words):
        return self.agent.call(name, self.fd, *words)

    def begin_send(self, size, how="write"):
        self.agent.begin("send", self.fd, self.outgoing.sent, size, how)
        self.outgoing.sent += size

    def begin_receive(self, size, how="read"):
        self.agent.begin("receive", self.fd, self.incoming.received, size, how)
        self.incoming.received += size

    def send(self, size, how="write"):
        self.begin_send(size, how)
        assert self.agent.result() == size

    def receive(self, size, how="read"):
        self.begin_receive(size, how)
        assert self.agent.result() == size

    def receive_rest(self):
        self.receive(self.incoming.sent - self.incoming.received)

    def wait_for_rest(self):
        """Until all that the peer has sent is there to be read."""
        size = self.incoming.sent - self.incoming.received
        wait_until(lambda: self.call("unread") == size, f"{size} bytes", TIMEOUT)

    def receive_end(self, how="read"):
        assert self.call("receive", self.incoming.received, 1, how) == 0


def transfer(sender, receiver, size, send="write", receive="read"):
    """The receiver also gets what was still unread."""
    sender.begin_send(size, send)
    receiver.receive(receiver.incoming.sent - receiver.incoming.received, receive)
    assert sender.agent.result() == size


def exchange(one, other, size=BLOCK, **how):
    transfer(one, other, size, **how)
    transfer(other, one, size, **how)


class Agents:
    """All agents of a test. `program` loads Sheaf's library, and `static` cannot."""

    def __init__(self, host):
        self.host = host
        self.program = host.site.install(host.build / "tests" / "agent")
        self.static = host.site.install(host.build / "tests" / "static_agent")
        self._numbers = itertools.count()
        self._agents = []
        self._runs = []
        self._path = self.new_path()
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(str(self._path))
        self._listener.listen()
        self._listener.settimeout(TIMEOUT)
        self._path.chmod(0o666)

    def new_path(self):
        return self.host.home / f"agent-{next(self._numbers)}"

    def error(self, what):
        return LabError("\n".join([what, *(run.process.stderr for run in self._runs)]))

    def next(self):
        try:
            self._agents.append(Agent(self, self._listener.accept()[0]))
        except TimeoutError:
            raise self.error("no new process has reported") from None
        return self._agents[-1]

    def _start(self, start, program=None, **options):
        self._runs.append(start([program or self.program, self._path], **options))
        self._runs[-1].process.wait_for(
            lambda: select.select([self._listener], [], [], 1)[0], "its report"
        )
        agent = self.next()
        agent.run = self._runs[-1]
        return agent

    def server(self, **options):
        return self._start(self.host.server, **options)

    def client(self, **options):
        return self._start(self.host.client, **options)

    def plain(self, **options):
        return self._start(self.host.plain, **options)

    def join(self, server, server_fd, client, client_fd):
        """The two ends of a connection. No two directions have the same bytes."""
        down, up = (next(self._numbers) << 32 for _ in range(2))
        down, up = Stream(down, down), Stream(up, up)
        return End(server, server_fd, down, up), End(client, client_fd, up, down)

    def connect(self, server, listener, client, address=None):
        server.begin("accept", listener)
        fd = client.call("connect", address or self.host.address, PORT)
        return self.join(server, server.result(), client, fd)

    def warm_up(self, one, other):
        """Exchanges data until Sheaf carries it in both directions."""
        for _ in range(WARM_UP_ROUNDS):
            since = self.host.loopback_bytes()
            for sender, receiver in (one, other), (other, one):
                sender.send(BLOCK)
                receiver.receive_rest()
            if self.host.loopback_carried_less(BLOCK, since):
                return
        raise self.error("the connection stays with the kernel")

    def busy_connection(self, server=None, client=None):
        """The server's end and the client's, in full flow. The listener is closed."""
        server = server or self.server()
        listener = server.call("listen", self.host.address, PORT)
        ends = self.connect(server, listener, client or self.client())
        server.call("close", listener)
        self.warm_up(*ends)
        return ends

    def finish(self):
        """Ends the agents, the youngest first, and checks that Sheaf said nothing."""
        for agent in reversed(self._agents):
            agent.finish()
        for run in self._runs:
            if not run.checked:
                run.finish(0, STATIC_NOTICE)
        self.host.check_nothing_is_left()

    def close(self):
        for run in self._runs:
            run.checked = True
        for agent in self._agents:
            agent.close()
        self._listener.close()
