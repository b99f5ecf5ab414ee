"""The gateway's guards, each tried on our own gateway. The seccomp filter and file
access are tried from the inside by tests/sandbox/test_confine.c."""

import json
import os
import re
import signal
import socket
import struct
import subprocess
from pathlib import Path

import pytest
from drop_ins import listen
from gateways import API_CLIENT, call_api
from harness import line
from lab import children_of, inner_pid
from lab.site import SERVER
from nameserver import NameServer, lookup, zone

PYTHON = "/usr/bin/python3"
ADD = '{"execute":"add_hostfwd","arguments":{"host_port":8080,"guest_port":80}}'
NESTINGS = {"directly": [], "nested": ["unshare", "-Urnm"]}

# Prints the ways that are open into each process that it is given on stdin.
PROBE = """
import ctypes, os, sys
PTRACE_SEIZE = 0x4206
print("ready", flush=True)
for pid in sys.stdin.read().split():
    ways = [] if ctypes.CDLL(None).ptrace(PTRACE_SEIZE, int(pid), 0, 0) else ["ptrace"]
    for name in ("mem", "environ", "ns/net", "root", "cwd", "fd/2"):
        try:
            os.close(os.open(f"/proc/{pid}/{name}", os.O_RDONLY))
            ways.append(name)
        except (PermissionError, FileNotFoundError):
            pass
    print(ways)
"""


def status_of(pid):
    text = Path(f"/proc/{pid}/status").read_text()
    return dict(re.findall(r"^(\w+):\s*(.*)$", text, re.MULTILINE))


@pytest.mark.parametrize("who", ["user", "host"])
@pytest.mark.parametrize("command", ["run", "gateway"])
def test_the_gateway_has_no_privileges(site, who, command):
    login = getattr(site, who)
    if command == "run":
        sheaf = site.guest(login=login)
        pid = sheaf.gateway_pid
    else:
        sheaf = site.gateway("--link ring:ring,listen", login=login)
        pid = sheaf.process.pid
    status = status_of(pid)
    assert {int(status[f"Cap{kind}"], 16) for kind in ("Eff", "Prm", "Inh")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    assert Path(f"/proc/{pid}/mem").stat().st_uid == 0  # as it is not dumpable
    sheaf.finish() if command == "run" else sheaf.stop()


@pytest.mark.parametrize("nesting", NESTINGS)
@pytest.mark.parametrize("who", ["user", "host"])
def test_a_guest_cannot_get_into_sheafs_processes(site, who, nesting):
    command = [*NESTINGS[nesting], PYTHON, "-c", PROBE]
    run = site.run(
        "", command, login=getattr(site, who), stdin=subprocess.PIPE
    ).wait_for("ready")
    ours = [run.process.pid, run.gateway_pid, *children_of(run.gateway_pid)]
    pids = [*ours, run.subreaper_pid, run.command_pid]
    run.write(" ".join(str(inner_pid(pid)) for pid in pids).encode())
    run.end_input()
    *others, itself = run.finish().splitlines()[1:]
    assert others == ["[]"] * 4
    assert "mem" in itself


@pytest.mark.parametrize("nesting", NESTINGS)
def test_a_guest_cannot_use_the_api(site, nesting):
    command = [*NESTINGS[nesting], *API_CLIENT, ADD]
    reply = json.loads(site.run("--api-socket api", command).finish())
    assert reply["error"]["desc"].startswith("not allowed")


def test_the_api_is_for_its_own_user(site):
    guest = site.guest("--api-socket api")
    assert (site.home / "api").stat().st_mode & 0o777 == 0o600
    assert "not allowed" in call_api(site.host, ADD)
    assert not site.host.is_listening(8080)
    assert "return" in call_api(site.user, ADD)
    guest.finish()


@pytest.mark.parametrize("nesting", NESTINGS)
def test_a_guest_cannot_change_the_gateways_files(site, nesting):
    site.user.run(["sh", "-c", "echo a.test >rules; ln -s log link; touch plain"])
    script = """
    for file in log frames rules api plain; do
        for change in "umount $file" "truncate -s 1 $file" "ln $file other" \\
            "chmod 666 $file" "mount -o remount,bind,rw $file" "mv $file moved"; do
            $change 2>/dev/null && echo $change
        done
    done
    """
    options = "--log link --pcap frames --allow-file rules --api-socket api"
    changes = site.run(options, [*NESTINGS[nesting], "sh", "-c", script]).finish()
    assert len(changes.splitlines()) == changes.count("plain") == 4


def test_a_forbidden_call_is_named(site):
    # The filter's signal is the one way to stand in for a call that nothing makes.
    guest = site.guest()
    os.kill(guest.gateway_pid, signal.SIGSYS)
    guest.process.wait(check=False)
    guest.finish(1, line("confinement forbids the system call") + line("gateway died"))


def lacking(call, error, arguments=()):
    """A prefix that makes a system call fail, as on a kernel without it.

    `arguments` are pairs of an index and a value, which the call must have to fail.
    """
    equal = b"".join(struct.pack("IIQQ", at, 4, value, 0) for at, value in arguments)
    script = f"""
import ctypes, errno, os, sys
seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(seccomp.seccomp_init(0x7FFF0000))
call = seccomp.seccomp_syscall_resolve_name(b"{call}")
action = 0x50000 | errno.{error}
seccomp.seccomp_rule_add_array(rules, action, call, {len(arguments)}, {equal!r})
seccomp.seccomp_load(rules)
os.execv(sys.argv[1], sys.argv[1:])
"""
    return [PYTHON, "-c", script]


@pytest.mark.parametrize("error", ["ENOSYS", "EOPNOTSUPP", "EPERM"])
@pytest.mark.peers
def test_it_needs_no_landlock(site, error):
    with NameServer(site.host, zone({"www.test": [SERVER]})):
        guest = site.guest(prefix=lacking("landlock_create_ruleset", error))
        assert lookup(guest, "www.test") == [SERVER]
        guest.finish()


def test_it_needs_no_sock_diag(site):
    sock_diag = [(0, socket.AF_NETLINK), (2, 4)]
    prefix = lacking("socket", "EPROTONOSUPPORT", sock_diag)
    guest = site.guest(prefix=prefix)
    with listen(site.outside, SERVER) as server, guest.inside.socket() as client:
        client.connect(server.getsockname())
        guest.finish()


def test_a_lack_of_descriptors_is_named(site):
    for limit in range(8, 14):
        run = site.run("", "true", prefix=["prlimit", f"--nofile={limit}"])
        run.finish(1, line("Too many open files"))


def test_it_does_not_run_half_confined(site):
    run = site.run("", "touch ran", prefix=lacking("landlock_restrict_self", "E2BIG"))
    run.finish(1, line("cannot give up its access to files: .*; check"))
    assert not (site.home / "ran").exists()


def test_it_does_not_go_on_without_its_file_helper(site):
    guest = site.guest()
    os.kill(children_of(guest.gateway_pid)[0], signal.SIGKILL)
    asking = guest.inside.spawn(["getent", "hosts", "a.test"])
    guest.process.wait(check=False)
    asking.kill()
    guest.finish(1, line("gateway died.*sheaf-valet was killed"))
