"""sheaf stat for programs under `sheaf exec` without --link."""

import json
import re
import signal
import textwrap
from subprocess import PIPE

import pytest
from harness import PORT, line
from lab import children_of, inner_pid, wait_until
from lab.site import HOST, SERVER, USER_ID
from manual import ROOT
from preloading import PYTHON, environment

PAIRS = f"""
import ctypes, os, resource, socket, sys
listener = socket.create_server(("::", {PORT}), family=socket.AF_INET6,
                                dualstack_ipv6=True)
def pair(host="127.0.0.1"):
    return socket.create_connection((host, {PORT})), listener.accept()[0]
"""
WAIT = """
print("ready", flush=True)
sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def library(site, binary):
    site.install(binary.parent / "libsheaf-local.so")
    site.variables = environment(binary)


def start(site, source, login=None, under=()):
    """Returns the process, and its pid on the host."""
    text = PAIRS + textwrap.dedent(source) + WAIT
    command = [*under, site.binary, "exec", PYTHON, "-c", text]
    process = (login or site.user).spawn(command, stdin=PIPE, env=site.variables)
    process.wait_for_output("ready")
    return process, inner_pid(process.pid)


def report(site, options="", **how):
    return site.sheaf(f"stat -Jtc1 {options}", **how).report()


def reasons(report):
    return [each["reason"] for each in report["connections"]]


def test_each_end_is_listed_with_its_addresses_and_reason(site):
    with site.outside.socket() as remote:
        remote.bind((SERVER, PORT))
        remote.listen()
        source = f"""
            four, six, ending = pair(), pair("::1"), pair()
            ending[0].shutdown(socket.SHUT_WR)
            ending[1].recv(1)
            far = socket.create_connection(("{SERVER}", {PORT}))
            others = socket.socketpair(), socket.socket(type=socket.SOCK_DGRAM)
        """
        process, pid = start(site, source)
        process.popen.send_signal(signal.SIGSTOP)
        shown, text = report(site, pid), site.sheaf(f"stat {pid} -c1").finish()
    assert reasons(shown) == [*["new"] * 4, "closing", "closing", "remote"]
    assert shown["reasons"] == {"new": 4, "closing": 2, "remote": 1}
    assert (shown["connection_count"], shown["accelerated_count"]) == (7, 0)
    calling, called, _, six, _, ended, far = shown["connections"]
    assert calling["remote"] == called["local"] == dict(address="127.0.0.1", port=PORT)
    assert six["local"] == dict(address="::1", port=PORT)
    assert (far["pid"], far["program"], far["accelerated"]) == (pid, "python3", False)
    assert ended["state"] == "CLOSE-WAIT"
    row = rf"{pid} python3 +ESTABLISHED +{HOST}:\d+ +{SERVER}:{PORT} +no: remote\n"
    assert re.search(row, text) and re.search(r"\n +4  new: it has carried", text)


def test_a_busy_connection_is_accelerated_unless_its_peer_is_plain(site):
    echo = """
        import threading
        def serve(end):
            while data := end.recv(9):
                end.send(data)
        print("ready", flush=True)
        while True:
            threading.Thread(target=serve, args=listener.accept()[:1]).start()
    """
    _, pid = start(site, echo)
    ask = f"""if True:
        import socket, time
        end = socket.create_connection(("127.0.0.1", {PORT}))
        while end.send(b"x") and end.recv(1):
            time.sleep(0.001)
    """
    site.user.spawn([PYTHON, "-c", ask])
    wait_until(lambda: reasons(report(site)) == ["peer"], "the plain client")
    site.user.spawn([site.binary, "exec", PYTHON, "-c", ask], env=site.variables)
    wait_until(lambda: report(site)["accelerated_count"] == 2, "both ends")
    shown = report(site, pid)
    assert {(each["accelerated"], each["reason"]) for each in shown["connections"]} == {
        (False, "peer"),
        (True, None),
    }
    assert (shown["accelerated_count"], shown["reasons"]) == (1, {"peer": 1})
    assert site.sheaf("stat -c1").finish().count(" yes\n") == 2


def test_descendants_count_and_a_shared_socket_appears_once(site):
    source = """
        shared = pair()
        if os.fork():
            os.wait()
        own = pair()
    """
    process, pid = start(site, source)
    child = inner_pid(children_of(process.pid)[0])
    shown = report(site, pid)
    assert [each["pid"] for each in shown["connections"]] == [pid, pid, child, child]
    assert shown["process_count"] == 2
    assert [each["pid"] for each in report(site, child)["connections"]] == [child] * 4


def test_a_program_that_ignores_the_library_is_explained(site):
    source = """
        ends = pair()
        ends[0].set_inheritable(True)
        print("ready", flush=True)
        os.execv("/sbin/ldconfig", ["ldconfig", "-NX", "-f", "/dev/stdin"])
    """
    process, pid = start(site, source)
    process.wait_for(lambda: site.processes()[pid] == "ldconfig", "the exec")
    explained = "no: program is statically linked\n"
    process.wait_for(lambda: explained in site.sheaf("stat -c1").finish(), explained)


def test_a_confined_program_is_explained(site):
    source = """
        import struct
        allow = struct.pack("HBBI", 6, 0, 0, 0x7FFF0000)
        program = ctypes.create_string_buffer(allow)
        prctl = ctypes.CDLL(None).prctl
        assert prctl(38, 1, 0, 0, 0) == 0  # PR_SET_NO_NEW_PRIVS
        before = pair()
        assert prctl(22, 2, struct.pack("HP", 1, ctypes.addressof(program))) == 0
        after = pair()
    """
    start(site, source)
    assert reasons(report(site)) == ["confined"] * 4


def test_a_name_stays_text(site):
    start(site, r"ends = pair(); ctypes.CDLL(None).prctl(15, b'a\x1b[2J\n\xc2\x9b')")
    assert report(site)["connections"][0]["program"] == "a?[2J???"


def test_root_sees_every_user_and_namespace_and_a_user_only_their_own(site):
    inside = ["unshare", "--net", "sh", "-c", 'ip link set lo up; exec "$@"', "sh"]
    _, roots = start(site, "ends = pair()", site.host, inside)
    site.sheaf("stat").finish(1, line("no Sheaf of yours.*be root"))
    site.sheaf(f"stat {roots}").finish(1, line("belongs to user 0;"))
    _, users = start(site, "ends = pair()")
    for login, pids in (site.user, {users}), (site.host, {roots, users}):
        shown = report(site, login=login)
        assert {each["pid"] for each in shown["connections"]} == pids
        assert reasons(shown) == ["new"] * 2 * len(pids)


def test_a_process_that_changed_its_user_needs_root(site):
    _, pid = start(site, f"ends = pair(); os.setuid({USER_ID})", site.host)
    site.sheaf(f"stat {pid}").finish(1, line("may not inspect.*; run .* as root"))
    assert report(site, pid, login=site.host)["connection_count"] == 2


def test_a_stack_comes_first_unless_local_is_given(site):
    _, pid = start(site, "ends = pair()")
    stack = site.sheaf("nc -v -l 1 --link ring:r,listen").wait_for("listening")
    assert "placed" in site.sheaf("stat -c1 -i.01").finish(0, line("--local shows"))
    assert report(site, "--local")["connection_count"] == 2
    site.sheaf(f"stat {pid} -l").finish(2, line("no drops, counters or links;"))
    other = inner_pid(stack.process.pid)
    site.sheaf(f"stat -L {other}").finish(1, line("does not run under 'sheaf exec';"))
    stack.stop(1, line("interrupted"))


@pytest.mark.parametrize("gives_pid", [True, False])
def test_it_follows_until_the_programs_have_ended(site, gives_pid):
    process, pid = start(site, "")
    following = site.sheaf(f"stat -J -i0.01 {pid if gives_pid else ''}")
    following.wait_for("\n", 3)
    process.popen.stdin.close()
    first = json.loads(following.finish().splitlines()[0])
    assert first["process_count"] == 1 and "connections" not in first


def test_thousands_of_connections(site):
    source = """
        resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
        ends = [pair() for _ in range(2000)]
    """
    start(site, source)
    assert reasons(report(site)) == ["new"] * 4000
    text = site.sheaf("stat -c1").finish()
    assert text.count("no: new") == 20 and "and 3980 more, which -t lists" in text


def test_every_state_has_a_reason_that_the_manual_explains():
    header = (ROOT / "src/preload/launch/connection_state.h").read_text()
    source = (ROOT / "src/cli/stat/local_report.c").read_text()
    names = dict(re.findall(r'\[(\w+)\] =\s+\{"(\w+)"', source))
    assert set(re.findall(r"^    (CONNECTION_\w+),", header, re.M)) < set(names)
    manual = (ROOT / "docs/monitoring.md").read_text()
    listed = re.findall(r"^\| `(\w+)` \|.*\| (?:Yes|No) \|$", manual, re.M)
    assert ["accelerated", *listed] == sorted(names.values(), key="accelerated".__ne__)
