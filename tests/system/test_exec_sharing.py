"""Several processes on one run's links: when the stack moves into a sheaf-stack
process, what that process allows, and when it ends. test_exec_handover.py has the ways
in which a socket changes hands."""

import json
import os
import signal
import subprocess
import textwrap
from pathlib import Path

import pytest
from harness import BACK, FRONT, MIB, PORT, line
from preloading import PYTHON, environment, run_exec, run_python

from lab.process import wait_until
from lab.site import USER_ID

LOOP = f"loop,addr={BACK}/24"
PRELUDE = f"""
import errno, os, select, signal, socket, subprocess, sys, threading, time
ADDRESS = ("{BACK}", {PORT})
def connect(listener):
    return socket.create_connection(ADDRESS), listener.accept()[0]
def is_shared(end):
    "The kernel's own name for the socket behind a descriptor tells."
    return os.getxattr(end.fileno(), "system.sockprotoname").startswith(b"UNIX")
def in_child(function):
    if not (child := os.fork()):
        try:
            function()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    return child
def succeeds(child):
    return os.waitpid(child, 0)[1] == 0
def share():
    "A second process uses the links."
    other = socket.socket(type=socket.SOCK_DGRAM)
    assert succeeds(in_child(lambda: other.connect(ADDRESS)))
def error_of(function, *arguments):
    try:
        function(*arguments)
    except OSError as error:
        return error.errno
def is_asleep(thread):
    stat = open(f"/proc/self/task/{{thread.native_id}}/stat").read()
    return stat.rpartition(")")[2].split()[0] == "S"
"""
PAIR = """
listener = socket.create_server(ADDRESS)
near, far = connect(listener)
"""
# A socket that survives exec() has the command run with shared sockets from the start.
SHARED = ["bash", "-c", f'exec 200<>/dev/udp/{BACK}/9; exec "$@"', "bash"]


def start(world, *parts, link=LOOP, **options):
    source = "".join(map(textwrap.dedent, (PRELUDE, *parts)))
    return run_python(world, source, link, **options)


def stack_process(program):
    """The ID of the sheaf-stack process that came from it, or None."""
    title = f"sheaf-stack {program.process.pid}\0".encode()
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if path.read_bytes().startswith(title):
                return int(path.parent.name)
        except OSError:
            pass


# ---- While one process alone uses the links ----


def test_children_that_use_no_socket_leave_the_stack_in_place(world):
    source = f"""
        wildcard = socket.create_server(("", {PORT} + 1))
        for end in listener, wildcard, near:
            end.set_inheritable(True)
        assert succeeds(in_child(near.close))
        assert os.system("true") == 0
        subprocess.run(["/sbin/ldconfig", "-V"], check=True, capture_output=True)
        threading.Thread(target=near.sendall, args=[bytes({8 * MIB})]).start()
        assert len(far.recv({8 * MIB}, socket.MSG_WAITALL)) == {8 * MIB}
        for host in "{BACK}", "127.0.0.1":
            with socket.create_connection((host, {PORT} + 1)):
                assert wildcard.accept()[1][0] == host
        assert not is_shared(near)
    """
    program = start(world, PAIR, source)
    program.finish()
    assert program.stats()["bytes_placed"] > 0


@pytest.mark.parametrize("moves", [False, True])
@pytest.mark.parametrize("host", [BACK, ""])
def test_an_idle_child_holds_its_sockets_until_it_ends(world, host, moves):
    source = f"""
        listener = socket.create_server(("{host}", {PORT}))
        near, far = connect(listener)
        child = in_child(signal.pause)
        if {moves}:
            share()
        listener.close(), far.close()
        assert not select.select([near], [], [], 0.05)[0]
        assert error_of(socket.create_server, ("{host}", {PORT})) == errno.EADDRINUSE
        os.kill(child, signal.SIGKILL), os.wait()
        socket.create_server(("{host}", {PORT}))
        assert near.recv(1) == b"" and is_shared(near) == {moves}
    """
    start(world, source).finish()


# ---- The move ----


def test_sleeping_threads_go_on(world):
    source = f"""
        data = os.urandom({16 * MIB})
        pairs = [connect(listener) for _ in range(5)]
        poller = select.epoll()
        poller.register(pairs[0][0], select.EPOLLIN)
        pairs[2][1].send(b"a")
        calls = [
            lambda: poller.poll() == [(pairs[0][0].fileno(), select.EPOLLIN)],
            lambda: select.select([pairs[1][0]], [], [])[0],
            lambda: pairs[2][0].recv(2, socket.MSG_WAITALL) == b"ab",
            lambda: pairs[3][0].recv(9) == b"b",
            lambda: pairs[4][0].send(data) == len(data),
            lambda: listener.accept()[1][0] == "{BACK}",
        ]
        results = []
        threads = [
            threading.Thread(target=lambda call=call: results.append(bool(call())))
            for call in calls
        ]
        for thread in threads:
            thread.start()
        while not all(map(is_asleep, threads)):
            time.sleep(0.01)
        share()
        assert is_shared(near) and not results
        for _, other in pairs[:4]:
            other.send(b"b")
        assert pairs[4][1].recv(len(data), socket.MSG_WAITALL) == data
        socket.create_connection(ADDRESS)
        for thread in threads:
            thread.join()
        assert results == [True] * len(calls)
    """
    start(world, PAIR, source).finish()


def test_pending_aio_requests_go_on(world):
    source = """
        import ctypes, struct
        libc = ctypes.CDLL(None)
        def begin(call, end, room):
            block = ctypes.create_string_buffer(168)
            head = end.fileno(), 0, 0, ctypes.addressof(room), len(room)
            struct.pack_into("iiiPN", block, 0, *head)
            assert call(block) == 0
            return block
        def finish(block):
            blocks = (ctypes.c_void_p * 1)(ctypes.addressof(block))
            assert libc.aio_suspend(blocks, 1, None) == 0
            return libc.aio_return(block)
        datagrams = socket.socket(type=socket.SOCK_DGRAM)
        datagrams.bind(ADDRESS)
        rooms = [ctypes.create_string_buffer(2) for _ in range(4)]
        ends = near, near, datagrams
        reads = [begin(libc.aio_read, *each) for each in zip(ends, rooms)]
        data = ctypes.create_string_buffer(os.urandom(8 << 20))
        write = begin(libc.aio_write, near, data)
        share()
        reads.append(begin(libc.aio_read, datagrams, rooms[3]))
        far.send(b"abcd")
        for text in b"ef", b"gh":
            socket.socket(type=socket.SOCK_DGRAM).sendto(text, ADDRESS)
        assert list(map(finish, reads)) == [2] * 4
        assert b"".join(room.raw for room in rooms) == b"abcdefgh"
        assert far.recv(len(data), socket.MSG_WAITALL) == data.raw
        assert finish(write) == len(data)
    """
    start(world, PAIR, source).finish()


def test_many_processes_begin_at_once(world):
    source = f"""
        def talk(port):
            listener = socket.create_server(("{BACK}", port))
            near = socket.create_connection(("{BACK}", port))
            near.send(b"a")
            assert listener.accept()[0].recv(9) == b"a"
        children = [in_child(lambda: talk({PORT} + i)) for i in range(40)]
        assert all(map(succeeds, children))
    """
    start(world, source).finish()


def test_each_child_listens_on_the_socket_that_its_parent_bound(world):
    source = f"""
        listener = socket.socket()
        listener.bind(("", {PORT}))
        ready, tell = os.pipe()
        def serve():
            listener.listen()
            os.write(tell, b"x")
            while True:
                listener.accept()[0].send(b"%d" % os.getpid())
        children = []
        for _ in range(2):
            children.append(in_child(serve))
            os.read(ready, 1)
        for _ in range(2):
            child = int(socket.create_connection(ADDRESS).recv(9))
            os.kill(child, signal.SIGKILL), os.waitpid(child, 0)
    """
    start(world, source).finish()


# ---- Shared sockets ----


def test_the_socket_cases_hold(world):
    """But for those that look at buffering, refusals or the order of accepts."""
    left_out = [
        "unanswered_connect_stays_in_progress",
        "sizes_that_were_set_before_connecting_hold",
        "cork_and_more_hold_a_short_write_for_a_while",
        "bad_arguments_get_linuxs_errors",
        "what_cannot_work_is_refused",
        "neither_stack_starves_the_other",
    ]
    cases = world.binary.parent / "tests" / "socket_cases"
    link = world.back("addr=10.0.0.3/24,addr=fe80::1/64")
    run = run_exec(world, [*SHARED, cases, *left_out], link)
    run.finish(0, r"(sheaf: .*\n)*\[  PASSED  \] \d\d test.*\n")


def test_errors_are_those_of_tcp(world):
    source = """
        share()
        far.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, bytes([1] + [0] * 7))
        near.sendall(bytes(100000)), far.recv(100000, socket.MSG_WAITALL)
        far.close()
        assert error_of(near.recv, 1) == errno.ECONNRESET
        assert error_of(near.send, b"a") == errno.EPIPE
        assert error_of(near.getpeername) == errno.ENOTCONN
        listener.close()
        again, bound, eager = socket.socket(), socket.socket(), socket.socket()
        bound.bind((ADDRESS[0], 99))
        assert again.connect_ex(ADDRESS) == errno.ECONNREFUSED
        assert bound.connect_ex(ADDRESS) == errno.ECONNREFUSED
        eager.setblocking(False)
        assert eager.connect_ex(ADDRESS) == errno.EINPROGRESS
        select.select([], [eager], [])
        error = eager.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        assert error == errno.ECONNREFUSED
        listener = socket.create_server(ADDRESS)
        bound.connect(ADDRESS), again.connect(ADDRESS)
        assert listener.accept()[1] == (ADDRESS[0], 99)
        assert again.connect_ex(ADDRESS) == errno.EISCONN
        listener.shutdown(socket.SHUT_RD), listener.listen()
        connect(listener)
    """
    start(world, PAIR, source).finish()


@pytest.mark.parametrize("shuts_down", [False, True])
def test_a_reset_is_no_end_of_stream_with_a_small_send_buffer(world, shuts_down):
    source = f"""
        share()
        for linger in 0, 1:
            near, far = connect(listener)
            near.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)
            near.sendall(bytes(3000)), far.recv(3000, socket.MSG_WAITALL)
            if {shuts_down}:
                near.shutdown(socket.SHUT_WR), far.recv(1)
            value = bytes([linger] + [0] * 7)
            far.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, value)
            far.send(b"part")
            assert near.recv(9) == b"part"
            far.close()
            assert error_of(near.recv, 9) == (errno.ECONNRESET if linger else None)
            assert near.recv(9) == b""
    """
    start(world, PAIR, source).finish()


def test_a_write_reports_a_reset_that_is_behind_unread_data(world):
    source = f"""
        share()
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        far.settimeout(0.2)
        error_of(far.sendall, bytes({64 * MIB}))
        far.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, bytes([1] + [0] * 7))
        far.close(), share()
        assert error_of(near.send, b"a") == errno.ECONNRESET
        assert error_of(near.send, b"a", socket.MSG_NOSIGNAL) == errno.EPIPE
    """
    start(world, PAIR, source).finish()


def test_a_peek_waits_for_all(world):
    source = """
        share()
        def peek(length):
            return far.recv(length, socket.MSG_PEEK | socket.MSG_WAITALL)
        near.send(b"ab"), threading.Timer(0.05, near.send, [b"cd"]).start()
        assert peek(4) == b"abcd"
        threading.Timer(0.05, near.close).start()
        assert peek(5) == b"abcd"
    """
    start(world, PAIR, source).finish()


def test_no_write_is_lost_on_a_socket_without_a_peer(world):
    source = """
        share()
        assert error_of(listener.send, b"a") == errno.EPIPE
        bound = socket.socket()
        bound.bind((ADDRESS[0], 0))
        assert bound.sendto(b"early", socket.MSG_FASTOPEN, ADDRESS) == 5
        assert listener.accept()[0].recv(9) == b"early"
    """
    start(world, PAIR, source).finish()


def test_a_small_send_buffer_keeps_moving(world):
    source = f"""
        share()
        near.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        near.settimeout(60)
        data = os.urandom({2 * MIB})
        threading.Thread(target=near.sendall, args=[data]).start()
        assert far.recv(len(data), socket.MSG_WAITALL) == data
    """
    start(world, PAIR, source).finish()


def test_writes_and_their_end_race_with_a_full_window(world):
    """The relay hears of further writes, and of the last, while it is sending."""
    source = """
        share()
        def write(end, count):
            for _ in range(count):
                end.sendall(bytes(30011))
            end.shutdown(socket.SHUT_WR)
        for count in range(1, 120):
            near, far = connect(listener)
            far.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 20000)
            near.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, count * 2000)
            child = in_child(lambda: write(near, count % 20))
            assert len(far.makefile("rb").read()) == count % 20 * 30011
            assert succeeds(child)
    """
    start(world, PAIR, source).finish()


def test_workers_answer_datagrams_on_one_socket(world):
    source = f"""
        server = socket.socket(type=socket.SOCK_DGRAM)
        server.bind(("", {PORT}))
        children = [in_child(lambda: server.sendto(*server.recvfrom(9))) for _ in "abc"]
        server.close()
        for host, text in ("{BACK}", b"a"), ("127.0.0.1", b"b"), ("{BACK}", b""):
            client = socket.socket(type=socket.SOCK_DGRAM)
            client.sendto(text, (host, {PORT}))
            assert client.recvfrom(9) == (text, (host, {PORT}))
        assert all(map(succeeds, children))
        client.connect(ADDRESS), client.send(b"nobody")
        assert error_of(client.recv, 9) == errno.ECONNREFUSED
    """
    start(world, source).finish()


def test_a_busy_senders_datagrams_precede_its_connect_and_its_close(world):
    source = """
        inboxes = [socket.socket(type=socket.SOCK_DGRAM) for _ in "ab"]
        texts = [b"%03d" % number for number in range(150)]
        for inbox in inboxes:
            inbox.bind((ADDRESS[0], 0))
        share()
        for _ in range(10):
            with socket.socket(type=socket.SOCK_DGRAM) as sender:
                for inbox in inboxes:
                    sender.connect(inbox.getsockname())
                    assert is_shared(sender)
                    assert all(sender.send(text) == len(text) for text in texts)
            for inbox in inboxes:
                assert [inbox.recv(9) for _ in texts] == texts
    """
    start(world, source).finish()


def test_a_busy_sender_still_gets_its_errors(world):
    source = """
        sender = socket.socket(type=socket.SOCK_DGRAM)
        sender.bind((ADDRESS[0], 0))
        share()
        for size, to, error in [
            (65508, ADDRESS, errno.EMSGSIZE),
            (1, (ADDRESS[0], 0), errno.EINVAL),
        ]:
            assert all(sender.sendto(b"xx", ADDRESS) == 2 for _ in range(100))
            assert error_of(sender.sendto, bytes(size), to) == error
        with socket.socket(type=socket.SOCK_DGRAM) as inbox:
            inbox.bind((ADDRESS[0], 0))
            sender.connect(inbox.getsockname())
            assert all(sender.send(b"x") for _ in range(100))
        while not (error := error_of(sender.send, b"x")):
            continue
        assert error == errno.ECONNREFUSED and is_shared(sender)
    """
    start(world, source).finish()


def test_a_connected_udp_socket_works_without_the_library(world):
    source = """
        server, client = (socket.socket(type=socket.SOCK_DGRAM) for _ in "ab")
        server.bind(ADDRESS), client.connect(ADDRESS)
        server.connect(client.getsockname())
        plain = {"SHEAF_EXEC": ""}
        echo = subprocess.Popen(["/bin/cat"], stdin=server, stdout=server, env=plain)
        for text in b"one", b"two":
            client.send(text)
            assert client.recv(9) == text
        echo.kill()
    """
    start(world, source).finish()


def test_a_program_without_the_library_gets_the_kernels_side_of_a_listener(world):
    source = f"""
        listener = socket.create_server(("", {PORT}))
        serve = "import socket; socket.socket(fileno=0).accept()[0].send(b'a')"
        plain = {{"SHEAF_EXEC": ""}}
        for _ in range(2):
            client = socket.create_connection(("127.0.0.1", {PORT}))
            subprocess.run([sys.executable, "-c", serve], stdin=listener, env=plain)
            assert client.recv(9) == b"a"
        for _ in range(2):
            client = socket.create_connection(("127.0.0.1", {PORT}))
            assert listener.accept()[1] == client.getsockname()
    """
    start(world, source).finish()


@pytest.mark.parametrize("by_action", [False, True])
def test_posix_spawn_passes_the_kernels_side_too(world, by_action):
    source = f"""
        listener = socket.create_server(("", {PORT}))
        listener.set_inheritable(not {by_action})
        fd = 0 if {by_action} else listener.fileno()
        actions = [(os.POSIX_SPAWN_DUP2, listener.fileno(), 0)] if {by_action} else None
        serve = "import signal, socket; mask = signal.pthread_sigmask(0, []); "
        serve += f"socket.socket(fileno={{fd}}).accept()[0].send(bytes(mask))"
        words = [sys.executable, "-c", serve]
        signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGUSR1])
        client = socket.create_connection(("127.0.0.1", {PORT}))
        plain = {{"SHEAF_EXEC": ""}}
        assert succeeds(os.posix_spawn(words[0], words, plain, file_actions=actions))
        assert client.recv(99) == bytes([signal.SIGUSR1])
        assert is_shared(listener) and listener.get_inheritable() != {by_action}
        for host in "{BACK}", "127.0.0.1":
            client = socket.create_connection((host, {PORT}))
            assert listener.accept()[1] == client.getsockname()
    """
    start(world, source).finish()


@pytest.mark.parametrize(
    "setting, name",
    [
        ("near.setsockopt(socket.SOL_TCP, 36, 1)", "TCP_INQ"),
        ("near.setsockopt(socket.SOL_SOCKET, 29, 1)", "timestamp"),
        ("udp.setsockopt(socket.SOL_SOCKET, 42, 0)", "SO_PEEK_OFF"),
    ],
)
def test_an_option_that_ends_with_the_move_is_reported(world, setting, name):
    udp = "udp = socket.socket(type=socket.SOCK_DGRAM)\nudp.bind(ADDRESS)\n"
    program = start(world, PAIR, udp, setting, "\nshare()")
    program.finish(0, line(f"{name} has no more effect.*;"))


@pytest.mark.parametrize(
    "source",
    [
        "subprocess.run(['/sbin/ldconfig', '-V'], stdin=listener, check=True)",
        "listener.set_inheritable(True)\n"
        "assert succeeds(os.posix_spawn('/sbin/ldconfig', ['ldconfig', '-V'], {}))",
        "actions = [(os.POSIX_SPAWN_DUP2, listener.fileno(), 0)]\n"
        "words = ['/sbin/ldconfig', '-V']\n"
        "assert succeeds(os.posix_spawn(words[0], words, {}, file_actions=actions))",
    ],
    ids=["exec", "posix_spawn", "file_action"],
)
def test_a_listener_that_such_a_program_cannot_use_is_reported(world, source):
    start(world, PAIR, source).finish(0, line("inherits a listener on a link.*;"))


# ---- The stack's process ----

WAIT = "\nshare()\nprint('shared')\nsys.stdin.read()\n"

OUTSIDER = """
import re, socket, sys
name = re.search(r" 00010000 .* @(sheaf-exec/\\w+)", open("/proc/net/unix").read())[1]
name = ("\\0" + name).ljust(108, "\\0")
"""


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_process_outside_the_run_is_turned_away(world, is_shared):
    wait = f"if {is_shared}: share()\nprint('ready')\nsys.stdin.read()\n"
    check = f"assert is_shared(near) == {is_shared}"
    program = start(world, PAIR, wait, check, stdin=subprocess.PIPE).wait_for("ready")
    knock = """
        end = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        end.connect(name)
        end.send(end.recv(8))
        assert end.recv(8) == b""
    """
    world.namespace.run([PYTHON, "-c", OUTSIDER + textwrap.dedent(knock)])
    program.end_input()
    program.finish()


def test_a_process_that_takes_the_runs_name_learns_nothing(world):
    source = """
        def hold():
            listener = socket.create_server(ADDRESS)
            print("ready"), sys.stdin.readline()
        assert succeeds(in_child(hold))
        print("free"), sys.stdin.read()
        assert error_of(socket.create_server, ADDRESS) == errno.ENETDOWN
    """
    program = start(world, source, stdin=subprocess.PIPE).wait_for("ready")
    pretend = """
        print("found", flush=True), sys.stdin.read()
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        listener.bind(name), listener.listen()
        print("listening", flush=True)
        end = listener.accept()[0]
        end.send(bytes(8))
        assert end.recv(999) == b""
    """
    command = [PYTHON, "-c", OUTSIDER + textwrap.dedent(pretend)]
    impostor = world.namespace.spawn(command, stdin=subprocess.PIPE)
    impostor.wait_for_output("found")
    program.write(b"\n")
    program.wait_for("free")
    impostor.popen.stdin.close()
    impostor.wait_for_output("listening")
    program.end_input()
    program.finish(0, line("cannot reach the process.*Permission denied"))
    impostor.wait()


def test_it_outlasts_sigterm_and_ends_with_the_last_socket(world):
    source = "near.send(b'a')\nassert far.recv(9) == b'a'"
    program = start(world, PAIR, WAIT, source, stdin=subprocess.PIPE).wait_for("shared")
    process = stack_process(program)
    os.kill(process, signal.SIGTERM)
    report = world.sheaf(f"stat -t -c 1 -i 0.01 {program.process.pid}").finish()
    assert f"{BACK}:{PORT}" in report
    program.end_input()
    program.finish()
    assert program.stats()["bytes_received"] == 1
    cmdline = Path(f"/proc/{process}/cmdline")
    wait_until(lambda: not cmdline.exists() or not cmdline.read_bytes(), "its end")


def start_as_root(host, source, *options):
    """On a host that has other users. The home folder is one of theirs."""
    source = PRELUDE + textwrap.dedent(source)
    words = [host.site.binary, "exec", *options, "--", PYTHON, "-u", "-c", source]
    env = environment(host.build / "sheaf")
    return host.plain(words, login=host.root, env=env, stdin=subprocess.PIPE)


def stack_status(host):
    (pid,) = (p for p, name in host.site.processes().items() if name == "sheaf-stack")
    lines = host.root.path(f"/proc/{pid}/status").read_text().splitlines()
    return {words[0][:-1]: words[1:] for words in map(str.split, lines)}


on_links = pytest.mark.parametrize("host", ["link"], indirect=True)


@on_links
@pytest.mark.parametrize("ring_is_foreign", [False, True])
def test_it_keeps_no_capability_that_it_does_not_need(host, ring_is_foreign):
    source = f"""
        listener = socket.create_server(ADDRESS)
        near, far = connect(listener)
        share()
        for name, port in ("{BACK}", 80), ("", 81):
            low = socket.create_server((name, port))
            socket.create_connection(("{BACK}", port)).send(b"a")
            assert low.accept()[0].recv(9) == b"a"
            udp = socket.socket(type=socket.SOCK_DGRAM)
            udp.bind((name, port)), udp.sendto(b"a", ("{BACK}", port))
            assert udp.recv(9) == b"a"
        os.setuid({USER_ID})
        print("shared"), sys.stdin.read()
    """
    ring = host.ring if ring_is_foreign else "/run/ring"
    stats = host.home / "stats"
    stats.touch(0o600)
    os.chown(stats, USER_ID, USER_ID)
    link = f"ring:{ring},listen,addr={BACK}/24"
    program = start_as_root(host, source, "--link", link, "--stats", stats)
    program.wait_for("shared")
    status = stack_status(host)
    dac_override = 2 if ring_is_foreign else 0
    sets = [int(status[f"Cap{name}"][0], 16) for name in "Eff Prm Inh Bnd Amb".split()]
    assert sets == [dac_override, dac_override, 0, 0, 0]
    assert status["NoNewPrivs"] == ["1"]
    stat = [host.site.binary, "stat", "-t", "-c1", "-i0.01", status["Pid"][0]]
    assert f"{BACK}:{PORT}" in host.plain(stat, login=host.root).finish()
    assert host.root.path(str(ring)).exists()
    program.end_input()
    program.finish()
    host.check_nothing_is_left()
    assert not host.root.path(str(ring)).exists()
    assert json.loads(stats.read_text())["bytes_received"] >= 2


@on_links
def test_it_keeps_no_way_back_to_root(host):
    source = f"""
        listener = socket.create_server(ADDRESS)
        os.seteuid({USER_ID})
        share(), connect(listener)
        print("shared"), sys.stdin.read()
    """
    program = start_as_root(host, source, "--link", LOOP).wait_for("shared")
    status = stack_status(host)
    assert status["Uid"] == [str(USER_ID)] * 4 and int(status["CapPrm"][0], 16) == 0
    program.end_input()
    program.finish()


@on_links
def test_only_one_user_shares_a_port(host):
    source = f"""
        def join(kind, name="{BACK}"):
            end = socket.socket(type=kind)
            end.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            end.bind((name, {PORT}))
            return end
        def as_another_user():
            os.setuid({USER_ID})
            assert error_of(join, kind) == errno.EADDRINUSE
            join(kind, "10.0.0.3")
        for kind in socket.SOCK_STREAM, socket.SOCK_DGRAM:
            first = join(kind)
            assert succeeds(in_child(as_another_user))
            assert succeeds(in_child(lambda: join(kind)))
    """
    start_as_root(host, source, "--link", f"{LOOP},addr=10.0.0.3/24").finish()


def test_short_writes_that_it_finds_all_at_once_make_room(world):
    source = """
        share(), near.setblocking(False)
        near.getsockopt(socket.SOL_TCP, socket.TCP_NODELAY)  # waits for the move to end
        print("shared"), sys.stdin.read()
        count = 0
        while not error_of(near.send, b"a"):
            count += 1
        print("full", flush=True)
        assert len(far.recv(count, socket.MSG_WAITALL)) == count
        assert select.select([], [near], [], 10)[1]
    """
    program = start(world, PAIR, source, stdin=subprocess.PIPE).wait_for("shared")
    stack = stack_process(program)
    os.kill(stack, signal.SIGSTOP)
    try:
        program.end_input()
        program.wait_for("full")
    finally:
        os.kill(stack, signal.SIGCONT)
    program.finish()


def test_killing_it_resets_the_connections(world):
    source = """
        assert error_of(near.recv, 9) == errno.ECONNRESET
        assert error_of(listener.accept) == errno.EINVAL
    """
    program = start(world, PAIR, WAIT, source, stdin=subprocess.PIPE).wait_for("shared")
    os.kill(stack_process(program), signal.SIGKILL)
    program.end_input()
    program.finish()


def test_the_link_is_free_when_the_last_process_has_ended(world):
    for _ in range(5):
        start(world, PAIR, "share()", link=world.back()).finish()


@pytest.mark.parametrize("is_first", [False, True])
def test_a_late_reader_gets_what_the_last_process_wrote(world, is_first):
    """The first process of a PID namespace must wait, since all others end with it."""
    read = """
        listener = socket.create_server(ADDRESS)
        print("listening"), sys.stdin.read()
        print(len(listener.accept()[0].makefile("rb").read()))
    """
    reader = start(world, read, link=world.back(), stdin=subprocess.PIPE)
    write = f"""
        end = socket.create_connection(ADDRESS)
        share()
        assert end.getsockname()[0] == "{FRONT}"
        end.settimeout(0.1)
        total = 0
        try:
            while True:
                total += end.send(bytes(65536))
        except TimeoutError:
            print(total, "written")
    """
    reader.wait_for("listening")
    under = ["unshare", "--pid", "--fork"] if is_first else []
    writer = start(world, write, link=world.front(), under=under).wait_for("written")
    if is_first:
        with pytest.raises(subprocess.TimeoutExpired):
            writer.process.popen.wait(0.5)
    else:
        writer.finish()
    reader.end_input()
    assert reader.finish().split()[1] == writer.finish().split()[0]


def test_it_survives_requests_that_are_random(world):
    """A worker that was broken into must not harm the connections of the others."""
    source = """
        import random, struct
        from pathlib import Path
        share()
        source = random.Random(1)
        def scramble(seed):
            near.close(), far.close(), listener.close()
            source.seed(seed)
            ends = [socket.socket(type=socket.SOCK_DGRAM), socket.socket()]
            ends[0].connect(ADDRESS), ends[1].bind((ADDRESS[0], 0))
            ends += [socket.socket(), open("/dev/null")]
            paths = Path("/proc/self/fd").iterdir()
            sockets = [int(path.name) for path in paths if path.is_socket()]
            channel = socket.socket(fileno=max(sockets))
            assert channel.type == socket.SOCK_SEQPACKET
            def number():
                return source.choice([0, 1, 2, 6, 16, -1, source.randrange(80)])
            for _ in range(300):
                data = source.randbytes(source.choice([0, 4, 16, 3000]))
                kind = source.choice([k for k in range(18) if k != 11])
                head = [kind, 0, number(), number(), number(), len(data)]
                head += [source.choice([0, 16, 128]), source.choice([0, 0, 24, 256])]
                name = struct.pack("H", source.choice([0, 2, 10])) + bytes([0, 9, 10])
                rest = name + source.randbytes(128 + 256 - len(name))
                request = struct.pack("8i", *head) + rest + data
                socket.send_fds(channel, [request], [source.choice(ends).fileno()])
                assert channel.recv(70000)
            channel.send(request[:-1])
            assert channel.recv(9) == b""
            os._exit(0)
        assert all(succeeds(in_child(lambda: scramble(seed))) for seed in range(4))
        near.send(b"a")
        assert far.recv(9) == b"a"
    """
    start(world, PAIR, source).finish()
