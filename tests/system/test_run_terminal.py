"""`sheaf run` as a job of an interactive shell, on a pseudo-terminal."""

import os
import select
import signal
import termios

import pytest
from lab import children_of, wait_until
from lab.site import SERVER

# It takes its signals one by one, so that a second copy of one would show.
LISTENER = """
import os, signal, subprocess, sys
if sys.argv[1] == "leader":
    os.setpgid(0, 0)  # as timeout(1) does
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
wanted = {signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH, signal.SIGHUP}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("listening", flush=True)
while True:
    got = signal.sigwaitinfo(wanted)
    if got.si_signo == signal.SIGHUP:
        open("hung-up", "w")
        break
    ping = subprocess.run(["ping", "-c1", sys.argv[2]], capture_output=True)
    print(f"[{signal.Signals(got.si_signo).name} {ping.returncode}]", flush=True)
    if got.si_signo == signal.SIGQUIT:
        sys.exit(7)
"""


class Terminal:
    def __init__(self, site, command):
        self.master, slave = os.openpty()
        modes = termios.tcgetattr(slave)
        modes[3] = modes[3] & ~termios.ECHO | termios.TOSTOP
        termios.tcsetattr(slave, termios.TCSANOW, modes)
        # The lab makes a session leader, which takes the first terminal that it opens.
        os.fchown(slave, site.user.user_id, -1)
        script = f'exec "$@" <>{os.ttyname(slave)} >&0 2>&0'
        env = {"PS1": "prompt>", "PATH": f"{site.binary.parent}:/usr/bin:/bin"}
        self.process = site.user.spawn(["sh", "-c", script, "sh", *command], env=env)
        self.slave = slave
        self.unread = ""

    def type(self, text):
        os.write(self.master, text.encode())

    def expect(self, text):
        """Returns what came before it."""
        while text not in self.unread:
            assert select.select([self.master], [], [], 6)[0], (text, self.unread)
            self.unread += os.read(self.master, 4096).decode()
        before, _, self.unread = self.unread.partition(text)
        return before

    def hang_up(self):
        os.close(self.slave)
        os.close(self.master)


@pytest.fixture
def shell(site):
    (site.home / "listener.py").write_text(LISTENER)
    shell = Terminal(site, ["bash", "--norc", "--noediting", "-i"])
    shell.expect("prompt>")
    yield shell
    shell.hang_up()
    wait_until(lambda: not site.processes(), "every process to end")


@pytest.mark.parametrize("role", ["member", "leader"])
def test_keys_reach_the_command_once_and_spare_the_gateway(shell, role):
    shell.type(f"sheaf run /usr/bin/python3 listener.py {role} {SERVER}\n")
    shell.expect("listening")
    shell.type("\x03")
    shell.expect("[SIGINT 0]")
    shell.type("\x1a")
    assert "Stopped" in shell.expect("prompt>")
    shell.type("echo status $?; fg\n")
    assert "[SIG" not in shell.expect(f"status {128 + signal.SIGTSTP}")
    shell.expect("listener.py")
    wait_until(lambda: os.tcgetpgrp(shell.master) != shell.process.pid, "the job")
    termios.tcsetwinsize(shell.master, (30, 100))
    assert "[SIG" not in shell.expect("[SIGWINCH 0]")
    shell.type("\x1c")
    assert "[SIG" not in shell.expect("[SIGQUIT 0]")
    shell.type("echo status $?\n")
    assert "sheaf:" not in shell.expect("status 7")


def test_ctrl_c_ends_a_loop_of_runs(shell):
    shell.type("while :; do sheaf run sh -c 'echo running; exec sleep 100'; done\n")
    shell.expect("running")
    shell.type("\x03")
    assert "running" not in shell.expect("prompt>")


def test_reading_in_the_background_stops_the_job(shell):
    shell.type("set -b; sheaf run sh -c 'read word; echo \"<$word>\"' &\n")
    shell.expect("Stopped")
    shell.type("fg\nhello\n")
    shell.expect("<hello>")


def test_the_job_follows_a_command_that_another_stops_and_ends(shell):
    shell.type("set -b; stty -tostop; sheaf run sh -c 'echo $0; exec sleep 99' up &\n")
    shell.expect("up")
    (sheaf,) = children_of(shell.process.pid)
    (command,) = children_of(children_of(sheaf)[0])
    os.kill(command, signal.SIGSTOP)
    shell.expect("Stopped")
    os.kill(command, signal.SIGKILL)
    shell.expect("Killed")


@pytest.mark.peers
def test_a_shell_inside_has_job_control(shell):
    shell.type("PS1='inner>' sheaf run --allow 192.0.2.0/24 bash --norc -i\n")
    assert "job control" not in shell.expect("inner>")
    shell.type("sh -c 'echo running; exec sleep 100'\n")
    shell.expect("running")
    shell.type("\x1a")
    assert "Stopped" in shell.expect("inner>")
    shell.type(f"curl -s {SERVER}; kill -9 %1; wait %1; exit 4\nexit 4\n")
    shell.expect("--allow")
    shell.expect("prompt>")


def test_a_hang_up_reaches_the_command_of_a_session_leader(site):
    (site.home / "listener.py").write_text(LISTENER)
    command = ["sheaf", "run", "/usr/bin/python3", "listener.py", "member", SERVER]
    terminal = Terminal(site, command)
    terminal.expect("listening\r\n")  # all of it, or the hang-up fails that write
    terminal.hang_up()
    terminal.process.wait()
    assert (site.home / "hung-up").exists()
