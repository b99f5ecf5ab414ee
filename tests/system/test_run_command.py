"""To its caller and to itself, a command under `sheaf run` is as it is without."""

import os
import re
import signal
import subprocess

import pytest
from harness import line
from lab import inner_pid, wait_until
from lab.site import SERVER

DESCRIBE = """
id -u; id -g; pwd; umask; env | sort; cat /proc/self/limits
ls /proc/self/fd; cat <&7
grep -E '^(Cap...|NoNewPrivs|Seccomp):' /proc/self/status
"""

# Each of these escapes a careless cleaning up in its own way.
DAEMONS = """
(setsid sh -c 'trap "" TERM HUP; sleep 100 & exec sleep 100' &)
(unshare -Urn sleep 100 &)
sleep 100 & kill -STOP $!
"""


def wait_for_nothing(site):
    wait_until(lambda: not site.processes(), "every process to end", 10)


@pytest.mark.parametrize("status", [0, 1, 2, 77, 255])
def test_the_exit_status_is_passed_on(site, status):
    site.run("", f"sh -c 'exit {status}'").finish(status)


@pytest.mark.parametrize("name", ["TERM", "KILL", "SEGV", "INT", "PIPE"])
def test_death_by_a_signal_is_passed_on(site, name):
    number = signal.Signals[f"SIG{name}"]
    site.run("", f"sh -c 'kill -{name} $$'").finish(-number)


def test_a_command_that_cannot_run(site):
    (site.home / "text").touch()
    closed = {"PATH": "/proc/1/root:/usr/bin:/bin"}
    site.run("", "absent", env=closed).finish(
        127, line("'absent': No such file.*; check")
    )
    site.run("", "./text").finish(126, line("'./text': Permission denied; check"))


def test_its_options_are_its_own(site):
    assert site.sheaf("run echo -p --help").finish() == "-p --help\n"


def test_it_inherits_what_the_caller_has_and_gains_no_capability(site):
    (site.home / "seventh").write_text("descriptor 7\n")
    caller = ["sh", "-c", 'umask 27; ulimit -Sn 99; exec "$@" 7<seventh <&-', "sh"]
    command = ["sh", "-c", DESCRIBE]
    plain = site.user.run(caller + command).stdout
    assert "descriptor 7" in plain and re.search(r"CapEff:\s0+\n", plain)
    assert site.run("", command, prefix=caller).finish() == plain


def test_it_inherits_ignored_and_blocked_signals(site):
    caller = ["env", "--ignore-signal=HUP,CHLD,PIPE", "--block-signal=USR1,TERM"]
    command = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
    plain = site.user.run(caller + command).stdout
    assert site.run("", command, prefix=caller).finish() == plain


def test_it_alone_holds_its_output(site):
    script = "exec >&- 2>/dev/null; exec cat"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    run = site.run("", ["sh", "-c", script + " >/dev/null"], **pipes)
    os.set_blocking(run.process.popen.stdout.fileno(), False)
    run.process.wait_for(lambda: run.process.popen.stdout.read() == b"", "the end")
    assert run.process.running
    run.end_input()
    run.finish()


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "QUIT", "USR1", "WINCH"])
def test_signals_reach_it(site, name):
    script = f"trap 'exit 9' {name}; sleep 100 & echo ready; wait"
    run = site.run("", ["sh", "-c", script]).wait_for("ready")
    run.stop(9, how=signal.Signals[f"SIG{name}"])


def test_its_daemons_end_with_it(site):
    site.run("--api-socket api", ["sh", "-c", DAEMONS]).finish()
    assert site.processes() == {}
    assert list(site.home.iterdir()) == []


VICTIMS = {
    "sheaf": (-9, ""),
    "job": (-9, ""),
    "every sheaf": (-9, ""),
    "command": (-9, ""),
    "gateway": (1, line("the gateway died, so the command was ended")),
    "subreaper": (1, line("run-keeper, was killed")),
}


@pytest.mark.parametrize("victim", VICTIMS)
def test_nothing_is_left_after_sigkill(site, victim):
    options = "-p 8080:80 --api-socket api"
    mounts = site.host.path("/proc/1/mountinfo").read_text()
    script = DAEMONS + "echo ready; exec sleep 100"
    run = site.run(options, ["sh", "-c", script]).wait_for("ready")
    if victim == "every sheaf":
        pids = [run.process.pid, run.gateway_pid]
        os.kill(pids[0], signal.SIGSTOP)
    else:
        own = {"sheaf": run.process.pid, "job": -run.process.pid}
        pids = [own.get(victim) or getattr(run, f"{victim}_pid")]
    for pid in reversed(pids):
        os.kill(pid, signal.SIGKILL)
    run.finish(*VICTIMS[victim])
    wait_for_nothing(site)
    assert list(site.home.iterdir()) == []
    assert site.host.path("/proc/1/mountinfo").read_text() == mounts
    site.run(options, "true").finish()


def test_a_command_that_ignores_the_gateways_death_is_killed(site):
    script = "trap '' TERM; echo ready; exec sleep 100"
    run = site.run("", ["sh", "-c", script]).wait_for("ready")
    os.kill(run.gateway_pid, signal.SIGKILL)
    run.finish(*VICTIMS["gateway"])
    assert site.processes() == {}


def test_the_callers_other_children_are_spared(site):
    guest = site.guest(prefix=["sh", "-c", 'sleep 100 & exec "$@"', "sh"])
    os.kill(guest.subreaper_pid, signal.SIGKILL)
    guest.finish(*VICTIMS["subreaper"])
    assert list(site.processes().values()) == ["sleep"]


def test_the_gateway_outlasts_a_signal_to_all(site):
    guest = site.guest()
    site.user.run(["sh", "-c", f"kill -TERM {inner_pid(guest.gateway_pid)}"])
    guest.inside.run(["ping", "-c1", "10.0.2.2"])
    guest.finish()


def test_a_stopped_gateway_does_not_keep_the_run(site):
    guest = site.guest()
    os.kill(guest.gateway_pid, signal.SIGSTOP)
    guest.finish()


def test_root_stays_root(site):
    script = "touch file; chown 7:8 file; stat -c %u:%g file .; ping -qc1 10.0.2.2"
    output = site.run("", ["sh", "-ec", script], login=site.host).finish()
    assert output.startswith("7:8\n4242:4242\n")


def test_runs_nest(site):
    script = f"id -u; ping -c1 {SERVER} && exit 5"
    inner = [site.binary, "run", "--", "sh", "-c", script]
    output = site.run("", inner).finish(5)
    assert output.startswith("4242\n")


def test_no_user_namespaces(site):
    forbid = 'echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"'
    run = site.run("", "touch ran", prefix=["unshare", "-Ur", "sh", "-c", forbid, "sh"])
    run.finish(1, line("cannot make user namespaces: .*; raise .*max_user_namespaces"))
    assert not (site.home / "ran").exists()


@pytest.mark.parametrize(
    "change, cure", [("chmod 600", "chmod 666"), ("rm", "modprobe tun")]
)
def test_no_tun_device(site, change, cure):
    site.host.run([*change.split(), "/dev/net/tun"])
    run = site.run("--api-socket api", "touch ran")
    run.finish(1, line(f"cannot open /dev/net/tun: .*; run {cure}"))
    assert list(site.home.iterdir()) == [] and site.processes() == {}


def test_mistakes_get_one_line_before_it_starts(site):
    for options, status, words in [
        ("--allow 'a b'", 2, "a b.*;"),
        ("--allow-file absent", 1, "absent.*;"),
        ("--host-port x", 2, ";"),
        ("--mtu 100", 2, "--mtu cannot be '100'; give 1280"),
        ("-p 80", 2, "cannot publish '80'.*; write"),
        ("-p 80:80", 1, "port 80 of 127.0.0.1: low ports.*; choose"),
        ("-p 192.0.2.77:8080:80", 1, "no such address; give"),
        ("--log absent/log", 1, "cannot open the log absent/log.*; choose"),
        ("--log a --log b", 2, "--log takes one path"),
        ("--log -", 1, "the log goes to a file; give"),
        ("--pcap absent/pcap", 1, "absent/pcap.*;"),
        ("--api-socket .", 1, "not a socket; remove"),
        ("--link tap:t", 2, "unknown option '--link'"),
    ]:
        site.run(options, "touch ran").finish(status, line(words))
    site.sheaf("run").finish(2, line("no command given; add"))
    assert list(site.home.iterdir()) == [] and site.processes() == {}


def test_help(site):
    assert "--allow-file" in site.sheaf("run --help").finish()
    assert "ring:PATH" in site.sheaf("gateway -h").finish()
