"""What a program wrote under `sheaf exec` arrives, even if it crashes or is killed."""

import fcntl
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import PORT
from lab.process import wait_until
from lingering import CONNECT, FILL, on, read_by, standby_of, written_by
from preloading import environment, run_exec, stop_while_asleep

WAIT = "sys.stdin.read()"
# This call faults while it holds the lock.
DIE_INSIDE = """
import ctypes
ctypes.CDLL(None).send(others[0].fileno(), 8, 100, 0)
"""


def crashing(network, *how, under=()):
    program = network.world.binary.parent / "tests/crash_while_writing"
    limit = ["prlimit", "--core=0"]
    options = "detect_leaks=0:handle_segv=0:handle_abort=0:disable_coredump=1"
    return run_exec(
        network.world,
        [program, *how, network.peer, PORT],
        network.ours,
        under=[*limit, *under],
        env={"ASAN_OPTIONS": options},
    )


@pytest.mark.parametrize(
    "network, how, number",
    [
        ("ring", "abort", signal.SIGABRT),
        ("tap", "abort", signal.SIGABRT),
        ("ring", "abort-handler", signal.SIGABRT),
        ("ring", "fault", signal.SIGSEGV),
        ("ring", "overflow", signal.SIGSEGV),
        ("ring", "thread-overflow", signal.SIGSEGV),
        ("ring", "handler", signal.SIGSEGV),
        ("ring", "one-shot", signal.SIGSEGV),
        ("ring", "trap", signal.SIGTRAP),
        ("ring", "real-time", signal.SIGRTMAX),
        ("tap", "kill", signal.SIGKILL),
    ],
    indirect=["network"],
)
def test_a_crash_before_the_reader_starts(network, how, number):
    reader = network.reader()
    written = written_by(crashing(network, how), -number)
    assert read_by(reader) == written
    network.wait_until_none_lingers()


@pytest.mark.parametrize("how", ["abort", "small-stack"])
def test_the_first_process_of_a_namespace_crashes(network, how):
    """It can have no standby. Linux turns its abort() into a fault."""
    reader = network.reader()
    writer = crashing(network, how, under=["unshare", "--pid", "--kill-child"])
    writer.wait_for("written")
    assert read_by(reader) == written_by(writer, -signal.SIGSEGV)


@pytest.mark.peers
def test_a_core_dump_shows_the_fault(network):
    """The machine decides where core dumps go, so gdb watches the end instead."""
    reader = network.reader()
    show = ["-ex", "bt 1", "-ex", "p $_siginfo._sifields._sigfault.si_addr"]
    steps = ["-ex", "run", *show, "-ex", "continue", *show, "-ex", "kill"]
    debugger = ["gdb", "-q", "-nx", "-batch", "-iex", "set debuginfod enabled off"]
    preload = environment(network.world.binary).get("LD_PRELOAD", "")
    steps = ["-ex", f"set environment LD_PRELOAD={preload}", *steps]
    plain = ["env", "-u", "LD_PRELOAD"]
    writer = crashing(network, "fault", under=[*plain, *debugger, *steps, "--args"])
    text = writer.finish(0, "(?s:.*)")
    first, last = re.findall(r"#0 (.* write_through .*)\n.* 0x123\n", text)
    assert first == last
    assert read_by(reader) == re.findall(r"(\d+) written", text)


@on("ring", "backend", "stream", "tap", "tun")
def test_it_is_killed_with_its_process_group(network):
    reader = network.reader()
    writer = network.program(FILL, WAIT, stdin=subprocess.PIPE)
    writer.wait_for("written")
    stop_while_asleep(writer.process.pid)
    os.killpg(writer.process.pid, signal.SIGKILL)
    written = written_by(writer, -signal.SIGKILL)
    assert read_by(reader) == written
    network.wait_until_none_lingers()
    assert writer.stats()["bytes_sent"] == int(written[0])


@on("ring", "tap", "tun")
def test_a_death_inside_the_stack_resets_an_idle_peer(network):
    reader = network.reader()
    source = """
        import resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        others = [socket.create_connection((PEER, PORT)) for _ in range(99)]
    """
    env = {"ASAN_OPTIONS": "detect_leaks=0:handle_segv=0"}
    network.program(FILL, source, DIE_INSIDE, env=env).finish(-signal.SIGSEGV)
    assert read_by(reader, 100) == ["reset"] * 100


@on("ring", "tap")
@pytest.mark.parametrize(
    "how, number, found",
    [("in-copy", signal.SIGKILL, "20000"), ("bad-copy", signal.SIGSEGV, "reset")],
)
def test_a_write_is_finished_after_its_threads_death(network, how, number, found):
    reader = network.reader()
    crashing(network, how).finish(-number)
    assert read_by(reader) == [found]


@on("ring", "tap")
def test_a_busy_writer_never_ends_cleanly_with_bytes_missing(network):
    reader = network.reader()
    count = network.world.lab.folder / "count"
    for turn in range(1, 6):
        count.write_bytes(bytes(8))
        reader.write(b"\n")
        writer = crashing(network, "stream", count)
        wait_until(lambda: any(count.read_bytes()), "the first write")
        time.sleep(0.003 * turn)
        writer.kill()
        found = reader.wait_for("read ", turn).process.stdout.split()[-1]
        assert found == "reset" or int(found) >= int.from_bytes(
            count.read_bytes(), "little"
        )
    read_by(reader, 0)


@on("backend", "tap")
def test_a_killed_server_is_restarted_at_once(network):
    """Its port and its lock are free at its death, however slow the standby is."""
    lock = network.world.lab.folder / "lock"
    serve = f"""
        import fcntl
        listener = socket.create_server(("0.0.0.0", PORT + 1))
        lock = open("{lock}", "w")
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        print("listening", file=sys.stderr)
        end = listener.accept()[0]
    """
    call = """
        input()
        late = socket.create_connection((OWN, PORT + 1))
        input()
        print("read", drain(socket.create_connection((OWN, PORT + 1))))
        print("read", drain(late))
    """
    client = network.other_end(call)
    first = network.program(
        serve, "print(fill(end), 'written')", WAIT, stdin=subprocess.PIPE
    )
    first.wait_for("listening")
    client.write(b"\n")
    first.wait_for("written")
    standby = standby_of(first)
    stop_while_asleep(first.process.pid)
    os.kill(standby, signal.SIGSTOP)
    try:
        first.kill("listening\n")
        with lock.open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert not network.world.namespace.is_listening(PORT + 1)
        second = network.program(serve, "end.send(DATA[:9])")
        time.sleep(0.2)
    finally:
        os.kill(standby, signal.SIGCONT)
    second.wait_for("listening")
    assert read_by(client) == ["9", first.process.stdout.split()[0]]
    second.finish(0, "listening\n")


@pytest.mark.parametrize(
    "ending", ["", "os.execlp('cat', 'cat')"], ids=["exit", "exec"]
)
def test_the_standby_is_unobtrusive(network, ending):
    reader = network.reader()
    source = """
        try:
            os.wait()
        except ChildProcessError:
            print("no child")
        input()
    """
    writer = network.program(CONNECT, source, ending, stdin=subprocess.PIPE)
    standby = standby_of(writer.wait_for("no child"))
    process = Path(f"/proc/{standby}")
    assert (process / "comm").read_text() == "sheaf-standby\n"
    assert (process / "cmdline").read_text() == ""
    writer.write(b"\n")
    wait_until(lambda: not process.exists(), "the standby's end")
    writer.end_input()
    writer.finish()
    assert read_by(reader) == ["0"]


@on("backend")
def test_a_program_outlives_its_standby(network):
    source = """
        listener = socket.create_server((OWN, PORT))
        print("listening")
        listener.accept()[0].send(DATA[:9])
    """
    server = network.program(source).wait_for("listening")
    os.kill(standby_of(server), signal.SIGKILL)
    call = "print('read', drain(socket.create_connection((OWN, PORT))))"
    assert read_by(network.other_end(call), 0) == ["9"]
    server.finish()


@on("ring", "tap")
def test_close_waits_for_its_linger_time(network):
    """The first close() times out, and the second lasts until the reader reads."""
    reader = network.reader()
    source = """
        import struct
        for seconds in 1, 1000:
            end = socket.create_connection((PEER, PORT))
            option = struct.pack("ii", 1, seconds)
            end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, option)
            print(fill(end), "written")
            end.setblocking(False)
            start = time.monotonic()
            end.close()
            assert time.monotonic() - start >= (seconds == 1)
        print("closed", file=sys.stderr)
    """
    writer = network.program(source).wait_for("written", 2)
    time.sleep(0.2)
    assert not writer.process.stderr
    assert read_by(reader, 2) == writer.finish(0, "closed\n").split()[::2]
