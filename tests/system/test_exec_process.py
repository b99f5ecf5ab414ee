"""A program's life under `sheaf exec`: its start, pauses, children and end."""

import os
import signal
import subprocess
import textwrap
import time
from pathlib import Path

import pytest
from harness import BACK, FRONT, PORT, line
from preloading import PYTHON, environment, run_exec, run_python, sanitizer_runtime

LOOP = f"loop,addr={BACK}/24"
CONNECT = f"""
import os, socket, sys, time
end = socket.create_connection(("{BACK}", {PORT}))
"""
PAIR = f"""
import errno, os, select, socket, subprocess, sys
listener = socket.create_server(("{BACK}", {PORT}))
near, far = socket.create_connection(("{BACK}", {PORT})), listener.accept()[0]
def refuses(number, function, *arguments):
    try:
        function(*arguments)
    except OSError as error:
        return error.errno == number
"""
STILL_WORKS = """
near.send(b"w")
assert far.recv(9) == b"w"
"""


def joined(*parts):
    return "".join(map(textwrap.dedent, parts))


def start_counter(world, connections=1):
    """Prints how much each connection brings, once stdin has ended."""
    source = f"""
        import socket, sys
        listener = socket.create_server(("{BACK}", {PORT}))
        print("listening")
        sys.stdin.read()
        for _ in range({connections}):
            print(len(listener.accept()[0].makefile("rb").read()))
    """
    server = run_python(world, source, world.back(), stdin=subprocess.PIPE)
    return server.wait_for("listening")


def counts_of(server):
    server.end_input()
    return [int(word) for word in server.finish().split()[1:]]


@pytest.mark.parametrize(
    "arguments, words",
    [
        (f"--link {LOOP}", "no command given;"),
        (f"--link {LOOP} --fast true", "unknown option '--fast'"),
        ("--link wire:x echo ran", "wire.*;"),
        ("--link loop echo ran", "no address.*; add one"),
        ("--link tap:t,addr=10.0.0.1/8,gw=192.0.2.1 echo ran", "gateway.*;"),
        (f"--link {LOOP},pcap=x echo ran", "no pcap=;"),
        (f"--link {LOOP} --stats /absent/x echo ran", "cannot write.*;"),
    ],
)
def test_wrong_usage(world, arguments, words):
    assert world.sheaf(f"exec {arguments}").finish(2, line(words)) == ""


def test_the_status_is_the_commands(world):
    run_exec(world, ["sh", "-c", "exit 7"], LOOP).finish(7)
    run_exec(world, ["sh", "-c", "kill $$"], LOOP).finish(-signal.SIGTERM)
    run_exec(world, ["absent"], LOOP).finish(127, line("cannot run 'absent'.*;"))


def test_an_existing_preload_is_kept(world):
    theirs = ":".join(filter(None, [sanitizer_runtime(world.binary), "libm.so.6"]))
    program = run_exec(
        world, ["printenv", "LD_PRELOAD"], LOOP, env={"LD_PRELOAD": theirs}
    )
    first, _, ours = program.finish().strip().rpartition(":")
    assert (first, Path(ours).name) == (theirs, "libsheaf-preload.so")


def test_the_library_exports_only_names_of_libc(binary):
    def names(path):
        table = subprocess.check_output(["nm", "-D", "--defined-only", path], text=True)
        return {row.split()[-1].partition("@")[0] for row in table.splitlines()}

    maps = Path("/proc/self/maps").read_text().split()
    libc = next(word for word in maps if "/libc.so" in word)
    ours = names(binary.parent / "libsheaf-preload.so")
    assert "close" in ours and ours - names(libc) == {"__asan_default_options"}


def test_programs_that_would_use_the_kernel_are_refused(world):
    static, folder = "/sbin/ldconfig", world.lab.folder
    foreign = bytearray(Path("/bin/true").read_bytes())
    foreign[18] ^= 0xFF  # e_machine
    (folder / "foreign").write_bytes(foreign)
    (folder / "script").write_text(f"#! {static} -V\n")
    for name in "foreign", "script":
        (folder / name).chmod(0o755)
    for command, words in [
        ([static, "-V"], "ldconfig is statically linked"),
        ([folder / "foreign"], "another kind of machine"),
        ([folder / "script"], "interpreter /sbin/ldconfig is statically linked"),
    ]:
        assert run_exec(world, command, LOOP).finish(126, line(f"{words}.*;")) == ""
    later = run_exec(world, ["env", static, "-V"], LOOP)
    assert later.finish(0, line("statically linked.*;.*kernel's network"))
    assert run_exec(world, ["env", "SHEAF_EXEC=", static, "-V"], LOOP).finish()


def test_a_program_that_gains_rights_is_refused(world):
    # In the lab, its group is not ours.
    assert Path("/usr/bin/chage").stat().st_mode & 0o2000
    run_exec(world, ["/usr/bin/chage", "-h"], LOOP).finish(126, line("set-group-ID.*;"))


def test_wrappers_and_one_process_after_another(world):
    server = start_counter(world, 2)
    kept = [f"{name}={value}" for name, value in environment(world.binary).items()]
    script = 'timeout 100 env -i "$@" && cd / && exec "$@"'
    client = [PYTHON, "-c", joined(CONNECT, "end.send(b'abc')")]
    relative = os.path.relpath(world.ring, world.lab.folder)
    link = f"ring:{relative},addr={FRONT}/24"
    inner = [world.binary, "exec", "--link", link, "sh", "-c", script, "sh"]
    command = ["env", "-C", world.lab.folder, *kept, *inner, "env", *kept, *client]
    assert world.namespace.run(command, timeout=100).stderr == ""
    assert counts_of(server) == [3, 3]


def test_a_client_waits_for_its_ring(world):
    client = run_python(world, joined(CONNECT, "end.send(b'abc')"), world.front())
    tasks = Path(f"/proc/{client.process.pid}/task")
    client.process.wait_for(lambda: len(list(tasks.iterdir())) > 1, "its stack")
    server = start_counter(world)
    client.finish()
    assert counts_of(server) == [3]


def test_a_daemon_forks_before_its_first_socket(world):
    source = joined(
        "import os\nif os.fork(): os._exit(os.wait()[1])", PAIR, STILL_WORKS
    )
    run_python(world, source, LOOP).finish()


def test_a_child_takes_the_links_over_and_reaches_itself(world):
    source = """
        import time
        parent = os.getpid()
        if os.fork():
            sys.exit()
        listener.close(), near.close(), far.close()
        while os.getppid() == parent:
            time.sleep(0.01)
    """
    text = joined(PAIR, source, PAIR, STILL_WORKS, "print('works')")
    # The pipe stays open until the child has ended.
    command = ["sh", "-c", '"$@" | cat', "sh", PYTHON, "-c", text]
    assert run_exec(world, command, world.back()).finish() == "works\n"


def test_a_link_that_cannot_be_opened(world):
    source = f"""
        import errno, socket
        assert socket.socket().connect_ex(("{BACK}", 1)) == errno.ENETDOWN
        assert socket.socket().connect_ex(("127.0.0.1", 1)) == errno.ECONNREFUSED
    """
    run_python(world, source, f"tap:absent0,addr={FRONT}/24").finish(0, line("absent0"))


@pytest.mark.parametrize(
    "ending",
    ["", "end.close()", "os._exit(0)", "os.execlp('true', 'true')"],
    ids=["exit", "close", "_exit", "exec"],
)
def test_what_was_written_is_delivered(world, ending):
    """The reader starts only when the writer has filled every buffer, and is ending."""
    server = start_counter(world)
    source = """
        end.settimeout(0.1)
        total = 0
        try:
            while True:
                total += end.send(bytes(1 << 16))
        except TimeoutError:
            print(total, "written")
    """
    client = run_python(world, joined(CONNECT, source, ending), world.front())
    client.wait_for("written")
    assert counts_of(server) == [int(client.finish().split()[0])]


@pytest.mark.parametrize("ending", ["end.recv(1)", "time.sleep(1000)"])
def test_a_fatal_signal_ends_the_streams_first(world, ending):
    server = start_counter(world)
    source = """
        import signal
        assert signal.signal(signal.SIGTERM, signal.SIG_DFL) == signal.SIG_DFL
        end.send(b"abc", socket.MSG_MORE)
        print("written")
    """
    client = run_python(world, joined(CONNECT, source, ending), world.front())
    client.wait_for("written").stop(-signal.SIGTERM)
    assert counts_of(server) == [3]


def test_a_shell_redirects_to_a_socket(world):
    server = start_counter(world)
    script = f"exec 3<>/dev/tcp/{BACK}/{PORT}; echo abc >&3; echo up; seq 3 >&3; exit"
    client = run_exec(world, ["bash", "-c", script], world.front())
    assert client.finish() == "up\n"
    assert counts_of(server) == [10]


def test_io_uring_is_hidden(world):
    source = """
        import ctypes, errno
        libc, io_uring_setup = ctypes.CDLL(None, use_errno=True), 425
        assert libc.syscall(io_uring_setup, 1, ctypes.create_string_buffer(120)) == -1
        assert ctypes.get_errno() == errno.ENOSYS
    """
    run_python(world, source, LOOP).finish()


def test_a_reader_does_not_wait_for_ever_for_a_killed_peer(world):
    server = start_counter(world)
    source = """
        print("up")
        try:
            end.recv(1)
        except ConnectionResetError:
            sys.exit(3)
    """
    client = run_python(world, joined(CONNECT, source), world.front()).wait_for("up")
    server.kill()
    client.finish(3)


def test_a_late_reader_sees_the_end_of_the_stream(world):
    server = start_counter(world)
    run_python(world, joined(CONNECT, "end.send(b'abc')"), world.front()).finish()
    assert counts_of(server) == [3]


def test_a_last_datagram_leaves(world):
    """At the exit it still waits for the answer to ARP."""
    receive = f"""
        import socket
        end = socket.socket(type=socket.SOCK_DGRAM)
        end.bind(("{BACK}", {PORT}))
        print("bound")
        assert end.recv(9) == b"abc"
    """
    send = f"""
        import os, socket
        socket.socket(type=socket.SOCK_DGRAM).sendto(b"abc", ("{BACK}", {PORT}))
        os._exit(0)
    """
    server = run_python(world, receive, world.back("delay=20ms")).wait_for("bound")
    run_python(world, send, world.front()).finish()
    server.finish()


def switches_of(pid):
    texts = (path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/status"))
    return [row for text in texts for row in text.splitlines() if "ctxt" in row]


def test_the_stack_runs_while_the_program_is_away_and_sleeps_when_idle(world):
    """Neither program is in a socket call: both wait for their stdin."""
    server = start_counter(world)
    source = "end.sendall(bytes(100000))\nprint('written')\nsys.stdin.read()"
    client = run_python(
        world, joined(CONNECT, source), world.front("delay=5ms"), stdin=subprocess.PIPE
    )
    client.wait_for("written")

    def has_arrived():
        report = world.sheaf(f"stat {server.process.pid} -J -t -i 0.1 -c 1").report()
        return report["connections"][0]["bytes_received"] == 100000

    def is_asleep():
        before = switches_of(client.process.pid)
        time.sleep(0.2)
        return switches_of(client.process.pid) == before

    server.process.wait_for(has_arrived, "the data")
    client.process.wait_for(is_asleep, "it to sleep")
    client.end_input()
    client.finish()
    assert counts_of(server) == [100000] and client.stats()["bytes_sent"] == 100000


@pytest.mark.parametrize("order", ["3, 1024", "1023, 2, -1"])
def test_the_stacks_descriptors_make_way(world, order):
    source = f"""
        import threading, time
        sleeper = threading.Thread(target=lambda: print(near.recv(9)))
        sleeper.start()
        time.sleep(0.05)
        spared = (listener.fileno(), near.fileno(), far.fileno())
        numbers = [fd for fd in range({order}) if fd not in spared]
        for fd in numbers:
            os.dup2(1, fd)
        far.send(b"awake")
        sleeper.join()
        assert all(os.path.sameopenfile(1, fd) for fd in numbers)
    """
    program = run_python(world, joined(PAIR, source, STILL_WORKS), LOOP)
    assert program.finish() == "b'awake'\n"
