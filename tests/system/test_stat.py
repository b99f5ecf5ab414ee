"""sheaf stat: its figures, how it finds a process, and who may read."""

import json
import os
import re
import shutil
import signal
import socket
import struct
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from subprocess import PIPE

import pytest
from conftest import require
from harness import BACK, BACK6, FRONT6, PEER_LEFT, PORT, TIMEOUT, line
from kernel import HOST, SHEAF, TAP
from lab import inner_pid
from preloading import PYTHON, environment

INTERRUPTED = line("interrupted by a signal")
READERS_MAX = 16
TOTALS = struct.pack("3I", 0, 0, 0)
SOMEONE, NOBODY = 4321, 65534

_AS_OTHER_USER = f"""
import os, socket, sys
os.setuid({SOMEONE})
made = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
"""
_CALL = "made.connect('\\0' + sys.argv[1]); print(made.recv(99))"
_SQUAT = "made.bind('\\0' + sys.argv[1]); made.listen(); print(1, flush=True); input()"


def stat(world, watched, options=""):
    return world.sheaf(f"stat {watched.process.pid} {options}")


def report(world, watched, options=""):
    return stat(world, watched, f"-J -c 1 -i 0.01 {options}").report()


def socket_names(pid):
    return re.findall(r"@(sheaf-stat/\S+)", Path(f"/proc/{pid}/net/unix").read_text())


@contextmanager
def idle(world, link=None):
    listener = world.nc_listener(link or world.back())
    yield listener
    listener.stop(1, INTERRUPTED)


def reader_of(linux, watched):
    reader = linux.open(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    reader.connect("\0" + socket_names(watched.process.pid)[0])
    assert reader.recv(99)[4:] == bytes(4)
    return reader


@pytest.fixture
def shared_binary(world):
    """A copy of the command that other users can run."""
    require(None if os.geteuid() == 0 else "other users are needed: run as root")
    world.lab.folder.chmod(0o1777)
    return shutil.copy(world.binary, world.lab.folder)


def as_user(user):
    ids = [f"--reuid={user}", f"--regid={user}", "--clear-groups"]
    return ["setpriv", *ids, "--pdeathsig=KILL"]


def listen_as(world, binary, *wrappers):
    link = f"ring:{world.lab.folder}/{len(os.listdir(world.lab.folder))},listen"
    command = [*wrappers, binary, "nc", "-v", "-l", PORT, "--link", link]
    process = world.namespace.spawn(command)
    process.wait_for_output("listening")
    return process


def stat_as(world, binary, user, pid):
    command = [*as_user(user), binary, "stat", pid, "-c", 1, "-i", 0.01]
    return world.namespace.run(command, check=False)


def test_packets_and_bytes_are_those_that_the_kernel_counts(world, linux):
    world.namespace.sysctl("net.ipv6.conf.tap0.disable_ipv6", 1)
    with idle(world, f"tap:tap0,addr={SHEAF}/24") as watched:
        world.namespace.run(["ping", "-c", 1, SHEAF])
        following = stat(world, watched, "-J -i 0.02").wait_for("\n")
        world.namespace.run(["ping", "-c", 5, "-i", 0.01, "-s", 1000, SHEAF])
        following.wait_for("\n", following.process.stdout.count("\n") + 2)
        [link] = report(world, watched, "-l")["links"]
        kernel = json.loads(world.namespace.ip("-j -s link show tap0"))[0]["stats64"]
    lines = list(map(json.loads, following.finish().splitlines()))
    for way, kernels_way in (("in", "tx"), ("out", "rx")):
        assert sum(each[way]["packets"] for each in lines) == 5
        assert sum(each[way]["bytes"] for each in lines) == 5 * 1042
        counted = {key: kernel[kernels_way][key] for key in ("packets", "bytes")}
        assert link[f"total_{way}"] == counted
    assert (link["name"], link["ring"], link["grants"]) == ("tap:tap0", None, None)


def test_drops_come_by_reason(world, linux):
    with idle(world, TAP) as watched:
        following = stat(world, watched, "-J -d -k -i 0.02").wait_for("\n")
        sender = linux.open(socket.AF_INET, socket.SOCK_DGRAM)
        for _ in range(3):
            sender.sendto(b"x", (SHEAF, 9))
        following.wait_for('"total":3}')
        text = stat(world, watched, "-d -k -c 1 -i 0.01").finish()
    lines = list(map(json.loads, following.finish().splitlines()))
    drops = [drop for each in lines for drop in each["drops"]]
    assert sum(drop["packets"] for drop in drops if drop["reason"] == "no_socket") == 3
    assert sum(drop["packets"] for drop in drops) == sum(e["errors"] for e in lines)
    assert re.search(r"\n  no_socket +0 +3\n", text)
    assert re.search(r"\n  drop.no_socket +3\n", text)
    assert lines[-1]["counters"]["drop.no_socket"] == 3


def test_a_stream_on_a_ring_is_copied_once_and_placed(world):
    server = world.perf_server("-1", world.back())
    client = world.sheaf(f"perf -c {BACK} -t 600 -i 0.1", world.front())
    client.wait_for("bits/sec")
    receiving, sending = (
        stat(world, end, "-J -c 1 -i 0.5 -l").report() for end in (server, client)
    )
    client.stop(1, INTERRUPTED)
    server.finish(1, PEER_LEFT + line("") + PEER_LEFT)
    assert receiving["copies_per_byte"] == pytest.approx(1.2, abs=0.4)
    assert 0.5 < receiving["placed_share"] <= 1
    assert sending["copies_per_byte"] < 0.01 and sending["placed_share"] is None
    assert sending["out"]["bytes"] > 1000 * sending["out"]["packets"] > 0
    assert sending["connection_count"] == 2 and sending["seconds"] >= 0.5
    assert sending["links"][0]["name"] == f"ring:{world.ring}"


def test_a_stopped_peer_shows_as_slots_and_grants_in_use(world):
    """Only Xen's standard slots take a grant each."""
    server = world.nc_listener(world.back("standard"))
    client = world.sheaf(f"nc -v {BACK} {PORT}", world.front("standard"), stdin=PIPE)
    server.wait_for("connected")
    server.send(signal.SIGSTOP)
    threads = list(Path(f"/proc/{server.process.pid}/task").glob("*/stat"))
    server.process.wait_for(
        lambda: all(") T " in each.read_text() for each in threads), "its stop"
    )
    before = report(world, client, "-l")["links"][0]["grants"]["used"]
    client.write(bytes(20_000))

    def is_held_up():
        [link] = report(world, client, "-l")["links"]
        return 3 <= link["ring"]["out"] < 256 and link["grants"]["used"] >= before + 3

    client.process.wait_for(is_held_up, "slots in use")
    assert re.search(
        r" \d+/256 +\d+/\d{5} ", stat(world, client, "-lc1 -i.01").finish()
    )
    server.send(signal.SIGCONT)
    client.end_input()
    client.finish()
    server.finish()


def test_a_connection_shows_its_windows_and_round_trip(world):
    server = world.nc_listener(world.back("delay=50ms"), stdin=PIPE)
    client = world.sheaf(f"nc -v {BACK6} {PORT}", world.front(), stdin=PIPE)
    client.write(b"hello")
    server.wait_for("hello")
    [calling], [called] = (
        report(world, end, "-t")["connections"] for end in (client, server)
    )
    text = stat(world, server, "-t -c 1 -i 0.01").finish()
    for end in (client, server):
        end.end_input()
    for end in (client, server):
        end.finish()
    assert calling["remote"] == called["local"] == {"address": BACK6, "port": PORT}
    assert calling["state"] == "ESTABLISHED" and called["bytes_received"] == 5
    assert 50 <= calling["rtt_ms"] < 10_000
    assert 0 < called["send_window"] <= calling["receive_window"]
    assert re.search(rf"ESTABLISHED .* \[{BACK6}\]:{PORT} +\[{FRONT6}\]:\d+\n", text)


def test_text_has_a_heading_and_a_line_for_each_interval(world):
    with idle(world) as watched:
        lines = stat(world, watched, "--count 22 -i 0.01").finish().splitlines()
    assert [i for i, text in enumerate(lines) if "packets in" in text] == [0, 21]
    assert len(lines) == 24 and lines[1].split() == [*"000000", "-", "-"]


def test_it_ends_with_the_process_and_nothing_is_left(world):
    watched = world.nc_listener(world.back())
    following = stat(world, watched, "-i 0.01").wait_for("\n", 2)
    watched.kill()
    following.finish()
    assert not socket_names(world.namespace.pid)
    stat(world, watched).finish(1, line("there is no process"))


def test_it_reads_from_outside_the_network_namespace(world):
    with idle(world) as watched:
        command = [world.binary, "stat", watched.process.pid, "-Jlc1", "-i0.01"]
        result = world.lab.namespace().run(command)
    assert json.loads(result.stdout)["links"][0]["name"] == f"ring:{world.ring}"


def test_without_a_pid_it_takes_the_only_one_or_lists_them(world):
    script = """
        start() {
            "$0" nc -v -l "$1" --link "ring:$2.ring,listen" 2>"$2" &
            until grep -qs listening "$2"; do sleep 0.01; done
        }
        "$0" stat; echo "status $?"
        start 1 "$1/1"; "$0" stat -c 1 -i 0.01; echo "status $?"
        start 2 "$1/2"; "$0" stat; echo "status $?"
    """
    alone = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    command = [*alone, "sh", "-c", script, world.binary, world.lab.folder]
    result = world.namespace.run(command)
    assert re.findall(r"status (\d)", result.stdout) == ["1", "0", "2"]
    listed = r" +\d+  \S+ nc -v -l [12] --link \S+\n" * 2
    expected = line("no Sheaf of yours") + line("2 Sheafs .* PID") + listed
    assert re.fullmatch(expected, result.stderr)


def test_it_reads_into_a_pid_namespace(world):
    inside = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    outer = listen_as(world, world.binary, *inside)
    pid = Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text()
    assert "placed" in world.sheaf(f"stat {pid} -c 1 -i 0.01").finish()


def test_readers_are_limited_and_bad_ones_are_dropped(world, linux):
    with idle(world, TAP) as watched, ExitStack() as readers:
        crowd = [
            readers.enter_context(reader_of(linux, watched)) for _ in range(READERS_MAX)
        ]
        stat(world, watched).finish(1, line(f"limit of {READERS_MAX} readers"))
        wrong = [b"?", TOTALS + b"?", bytes(60_000), struct.pack("3I", 99, 0, 0)]
        for reader, request in zip(crowd, wrong):
            reader.send(request)
            assert reader.recv(99) == b""
        with pytest.raises((BrokenPipeError, ConnectionResetError)):
            for _ in range(100_000):
                crowd[-1].send(TOTALS)
        crowd[-2].send(struct.pack("3I", 2, 1, 0xFFFFFFFF))
        assert len(crowd[-2].recv(99)) == 8
        world.namespace.run(["ping", "-c", 1, "-W", TIMEOUT, "-I", HOST, SHEAF])
        assert report(world, watched)["connection_count"] == 0


def test_another_user_is_sent_nothing(world, shared_binary):
    with idle(world) as watched:
        pid = watched.process.pid
        command = [sys.executable, "-c", _AS_OTHER_USER + _CALL, socket_names(pid)[0]]
        assert world.namespace.run(command).stdout == "b''\n"
        refused = stat_as(world, shared_binary, SOMEONE, pid)
    assert re.fullmatch(line("belongs to user 0; run"), refused.stderr)


def test_a_squatter_is_not_believed(world, shared_binary):
    bystander = world.namespace.spawn(["cat"], stdin=PIPE)
    with idle(world) as watched:
        for pid in (watched.process.pid, bystander.pid):
            for key in (0, 2**64 - 1):
                name = f"sheaf-stat/{pid}/{key:016x}"
                command = [sys.executable, "-c", _AS_OTHER_USER + _SQUAT, name]
                world.namespace.spawn(command, stdin=PIPE).wait_for_output("1")
        assert report(world, watched)["errors"] == 0
    world.sheaf(f"stat {bystander.pid}").finish(1, line("not a running Sheaf"))


def test_an_ordinary_user_reads_into_namespaces_of_their_own(world, shared_binary):
    inside = ["unshare", "--map-root-user", "--net"]
    watched = listen_as(world, shared_binary, *as_user(SOMEONE), *inside)
    assert "placed" in stat_as(world, shared_binary, SOMEONE, watched.pid).stdout
    world.sheaf(f"stat {watched.pid}").finish(1, line(f"belongs to user {SOMEONE}"))


def test_a_network_namespace_that_is_closed_is_explained(world, shared_binary):
    watched = listen_as(world, shared_binary, "unshare", "--net", *as_user(SOMEONE))
    result = stat_as(world, shared_binary, SOMEONE, watched.pid)
    assert re.fullmatch(line("may not enter; run 'sheaf stat' in there"), result.stderr)


def test_nobody_may_read_where_users_look_alike(world, shared_binary):
    mapped = listen_as(world, shared_binary, *as_user(NOBODY))
    assert stat_as(world, shared_binary, NOBODY, mapped.pid).status == 0
    unmapped = listen_as(world, shared_binary, "unshare", "--user")
    world.sheaf(f"stat {unmapped.pid}").finish(1, line("cannot tell you from other"))


@pytest.mark.parametrize(
    "arguments, words",
    [
        ("1 2", "one PID at most; an interval is"),
        ("perf", "the PID cannot be 'perf'"),
        ("-i 0", "-i cannot be '0'; give 0.01"),
        ("-c 0", "-c cannot be '0'"),
        ("-x", "unknown option '-x'; see 'sheaf stat --help'"),
    ],
)
def test_wrong_usage(world, arguments, words):
    assert world.sheaf(f"stat {arguments}").finish(2, line(words)) == ""


def test_a_program_on_links_is_found_also_after_its_stack_has_moved(site, binary):
    site.install(binary.parent / "libsheaf-preload.so")
    source = f"""if True:
        import os, socket
        listener = socket.create_server(("{BACK}", {PORT}))
        input("alone")
        if os.fork():
            os._exit(os.wait()[1])
        socket.create_connection(("{BACK}", {PORT})), listener.accept()
        input(f"shared by {{os.getpid()}} ")
    """
    words = ["exec", "--link", f"loop,addr={BACK}/24", PYTHON, "-u", "-c", source]
    program = site.sheaf(words, stdin=PIPE, env=environment(binary)).wait_for("alone")

    def link_of(pid=""):
        return site.sheaf(f"stat {pid} -Jlc1 -i.01").report()["links"][0]["name"]

    assert link_of() == "loop"
    program.write(b"\n")
    child = program.wait_for("shared by").process.stdout.split()[-1]
    assert link_of() == link_of(inner_pid(program.process.pid)) == "loop"
    assert link_of(child) == "loop"
    program.write(b"\n")
    program.finish()


def test_the_gateway_of_a_run_is_read_from_outside_and_not_by_its_guest(site):
    guest = site.guest()
    pid = inner_pid(guest.process.pid)
    [link] = site.sheaf(f"stat {pid} -Jl -c 1 -i 0.01").report()["links"]
    assert link["name"].startswith("tap:")
    inside = site.run("", [site.binary, "stat", inner_pid(guest.gateway_pid), "-c", 1])
    inside.finish(1, line("network namespace that you may not enter"))
    guest.finish()
