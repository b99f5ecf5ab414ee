"""What a program wrote under `sheaf exec` arrives, however late the reader is."""

import fcntl
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import PORT, line
from lab.process import wait_until
from lingering import CONNECT, FILL, HASTE, hurried, on, read_by, vanish, written_by
from preloading import run_exec, sanitizer_runtime

KINDS = ["ring", "backend", "stream", "tap", "tun"]


@pytest.mark.parametrize(
    "ending, status",
    [
        ("sys.exit(3)", 3),
        ("end.close()", 0),
        ("os._exit(0)", 0),
        ("os.execlp('sh', 'sh', '-c', 'exit 5')", 5),
        ("os.kill(os.getpid(), signal.SIGTERM)", -signal.SIGTERM),
        ("os.kill(os.getpid(), signal.SIGUSR1)", -signal.SIGUSR1),
    ],
    ids=["exit", "close", "_exit", "exec", "SIGTERM", "SIGUSR1"],
)
def test_the_writer_ends_before_the_reader_starts(network, ending, status):
    reader = network.reader()
    written = written_by(network.program(FILL, ending), status)
    assert len(network.linger_pids()) == 1
    assert read_by(reader) == written
    network.wait_until_none_lingers()


@pytest.mark.parametrize(
    "how", ["aio", "aio-close", "last-thread", "threads", "handler"]
)
def test_requests_threads_and_handlers(network, how):
    reader = network.reader()
    command = [
        network.world.binary.parent / "tests/exit_while_writing",
        how,
        network.peer,
        PORT,
    ]
    written = written_by(run_exec(network.world, command, network.ours))
    assert read_by(reader) == written


@on("tap")
def test_a_reader_that_is_later_than_every_old_time_out(network):
    reader = network.reader()
    writer = network.program(FILL, "end.close()", env=hurried(network.world))
    written = written_by(writer)
    time.sleep(40 / HASTE)
    assert read_by(reader) == written


@pytest.mark.parametrize("ending", ["os._exit(0)", "os.execlp('true', 'true')"])
def test_a_linger_time_of_zero_resets(network, ending):
    reader = network.reader()
    source = """
        end.send(DATA[:9])
        end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, b"\\1" + bytes(7))
    """
    network.program(CONNECT, source, ending).finish()
    assert read_by(reader) == ["reset"]


def test_a_peer_that_writes_before_it_reads(network):
    source = """
        listener = socket.create_server((PEER, PORT))
        print("listening")
        end = listener.accept()[0]
        input()
        for _ in range(100):
            end.sendall(DATA)
        print("read", drain(end))
    """
    peer = network.other_end(source).wait_for("listening")
    assert written_by(network.program(FILL, "os._exit(0)")) == read_by(peer)


@on("tap")
def test_many_connections(network):
    reader = network.reader()
    source = """
        ends = [socket.create_connection((PEER, PORT)) for _ in range(200)]
        for end in ends:
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 200000)
            print(end.send(DATA), "written")
    """
    written = written_by(network.program(source))
    assert read_by(reader, 200) == written
    network.wait_until_none_lingers()


def test_nothing_is_left_when_the_reader_keeps_up(network):
    reader = network.reader()
    reader.write(b"\n")
    network.program(
        CONNECT, "end.sendall(DATA[:251]); end.shutdown(1); end.recv(1)"
    ).finish()
    assert network.linger_pids() == [] and read_by(reader, 0) == ["251"]


def test_it_holds_nothing_of_the_programs(network):
    reader = network.reader()
    folder = network.world.lab.folder
    source = f"""
        import ctypes, fcntl, mmap
        ctypes.CDLL(None).register_printf_modifier("Q")  # as libquadmath does
        os.chdir("{folder}")
        lock = open("lock", "w+b")
        lock.truncate(4096)
        fcntl.flock(lock, fcntl.LOCK_EX)
        mapped, large = mmap.mmap(lock.fileno(), 4096), b"x" * (200 << 20)
        listener = socket.create_server(("0.0.0.0", 7001))
    """
    writer = network.program(FILL, source, "os._exit(0)", stdout=subprocess.PIPE)
    written = writer.process.popen.stdout.read().decode().split()[:1]
    writer.finish()
    (pid,) = network.linger_pids()
    process = Path(f"/proc/{pid}")
    assert os.readlink(process / "cwd") == "/" and os.getsid(pid) == pid
    assert (process / "cmdline").read_text().rstrip("\0") == (
        f"sheaf-linger {writer.process.pid}"
    )
    assert ":1B59 " not in (process / "net/tcp").read_text()
    report = network.world.sheaf(f"stat {pid} -J -t -i 0.01 -c 1").report()
    assert [each["state"] for each in report["connections"]] == ["FIN-WAIT-1"]
    assert writer.stats()["bytes_sent"] == int(written[0])
    # A sanitizer has state of its own in the program's memory.
    if not sanitizer_runtime(network.world.binary):
        assert int((process / "statm").read_text().split()[1]) * 4096 < 50 << 20
        with (folder / "lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)

    frames = writer.stats()["counters"]["frames_sent"]
    assert read_by(reader) == written
    network.wait_until_none_lingers()
    assert writer.stats()["counters"]["frames_sent"] > frames


def test_a_program_after_exec_has_no_strange_child(network):
    reader = network.reader()
    source = """
        import ctypes
        ctypes.CDLL(None).prctl(36, 1)  # PR_SET_CHILD_SUBREAPER
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        os.execv(sys.executable, [sys.executable, "-S", "-c", '''if True:
            import os, signal
            assert not signal.sigpending()
            assert not open(f"/proc/self/task/{os.getpid()}/children").read()
        '''])
    """
    assert written_by(network.program(FILL, source)) == read_by(reader)


def test_a_failed_exec_keeps_the_stack(network):
    reader = network.reader()
    garbage = network.world.lab.folder / "garbage"
    garbage.write_bytes(b"\0")
    garbage.chmod(0o755)
    source = f"""
        try:
            os.execv("{garbage}", ["garbage"])
        except OSError:
            {CONNECT}
            print(end.send(DATA[:9]), "written")
    """
    assert written_by(network.program(FILL, source)) == read_by(reader, 2)


@pytest.mark.parametrize("ending", ["", "os.execlp('true', 'true')"])
def test_the_first_process_of_a_namespace_waits_itself(network, ending):
    reader = network.reader()
    writer = network.program(FILL, ending, under=["unshare", "--pid", "--kill-child"])
    writer.wait_for("written")
    time.sleep(0.7)
    assert read_by(reader) == written_by(writer)


@on("ring", "tap")
def test_ending_it_resets_the_reader(network):
    reader = network.reader()
    written_by(network.program(FILL))
    os.kill(*network.linger_pids(), signal.SIGTERM)
    network.wait_until_none_lingers()
    assert read_by(reader) == ["reset"]


@on("ring", "tap")
def test_it_ends_with_a_killed_reader(network):
    reader = network.reader()
    written_by(network.program(FILL))
    reader.kill()
    network.wait_until_none_lingers()


def test_a_program_that_is_still_there_tells_of_a_loss(network):
    reader = network.reader()
    writer = network.program(FILL, "sys.stdin.read()", stdin=subprocess.PIPE)
    writer.wait_for("written")
    vanish(reader)
    writer.end_input()
    writer.finish(1, line(r"\d+ bytes that were written may not have arrived: .*;"))


# ---- After the last byte ----

ACCEPT = """
import select
listener = socket.create_server((PEER, PORT))
listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 100000)
print("listening")
first = listener.accept()[0]
"""

# OpenBSD's nc leaves what it has not read at POLLERR, and a mail server greets first.
READ_FIRST = """
poller = select.poll()
poller.register(first, select.POLLIN)
assert poller.poll() == [(first.fileno(), select.POLLIN)]
first.send(b"220 ready")
print("read", drain(first))
"""


@on("ring", "stream", "tap")
@pytest.mark.parametrize("ending", ["end.close()", "os._exit(0)"])
def test_a_whole_stream_is_not_followed_by_a_reset(network, ending):
    reader = network.other_end(ACCEPT, "input()", READ_FIRST).wait_for("listening")
    network.program(CONNECT, "end.sendall(DATA[:5000])", ending).finish()
    network.wait_until_none_lingers()
    time.sleep(0.1)
    assert read_by(reader) == ["5000"]


@on("tap")
def test_a_peer_that_wrote_last_is_reset(network):
    source = """
        first.send(first.recv(1))
        poller = select.poll()
        poller.register(first, select.POLLERR)
        assert poller.poll(30000)
    """
    server = network.other_end(ACCEPT, source).wait_for("listening")
    network.program(CONNECT, "end.send(b'?'); end.recv(1)").finish()
    server.finish()


# ---- The next program ----


@on(*KINDS)
def test_one_client_after_another(network):
    reader = network.reader()
    written = [written_by(network.program(FILL))[0] for _ in range(3)]
    assert len(network.linger_pids()) == 3
    assert read_by(reader, 3) == written
    network.wait_until_none_lingers()


def test_the_next_client_has_another_address_or_is_nc(network):
    reader = network.reader()
    written = written_by(network.program(FILL))
    other = network.ours.replace(f"{network.own}/", "10.0.0.3/").replace("::2/", "::3/")
    written += written_by(network.program(FILL, link=other))
    nc = network.world.sheaf(f"nc -v {network.peer} {PORT}", network.ours)
    nc.wait_for("connected")
    assert read_by(reader, 3) == [*written, "0"]
    nc.finish()


@on("backend", "tap")
def test_a_restarted_server(network):
    serve = """
        listener = socket.create_server(("0.0.0.0", PORT + 1))
        print("listening", file=sys.stderr)
        end = listener.accept()[0]
    """
    client = network.other_end(
        """
        input()
        late = socket.create_connection((OWN, PORT + 1))
        input()
        with socket.create_connection((OWN, PORT + 1)) as end:
            for _ in range(100):
                end.sendall(DATA[: 251 * 1000])
            end.shutdown(socket.SHUT_WR)
            assert end.recv(99) == b"25100000"
        print("read", drain(late))
        """
    )
    first = network.program(serve, "print(fill(end))").wait_for("listening")
    client.write(b"\n")
    written = first.finish(0, "listening\n").split()
    second = network.program(serve, "end.send(b'%d' % drain(end))").wait_for(
        "listening"
    )
    assert read_by(client) == written
    second.finish(0, "listening\n")
    network.wait_until_none_lingers()


@on("backend")
def test_a_restarted_server_outlives_the_late_reader(network):
    serve = """
        listener = socket.create_server((OWN, PORT))
        print("listening")
    """
    call = """
        end = socket.create_connection((OWN, PORT))
        input()
        print("read", drain(end))
    """
    first = network.program(serve, "print(fill(listener.accept()[0]))")
    first.wait_for("listening")
    client = network.other_end(call)
    written = first.finish().split()[1:]
    second = network.program(serve, "listener.accept()[0].send(DATA[:9])")
    second.wait_for("listening")
    assert read_by(client) == written
    assert read_by(network.other_end(call)) == ["9"]
    second.finish()
    network.wait_until_none_lingers()


def test_the_next_program_hears_of_a_stopped_and_a_killed_peer(network):
    reader = network.reader(env=hurried(network.world))
    written_by(network.program(FILL, env=hurried(network.world)))
    source = """
        end.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option in socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT:
            end.setsockopt(socket.IPPROTO_TCP, option, 4)
        print("connected")
        print(drain(end))
    """
    second = network.program(CONNECT, source, env=hurried(network.world))
    second.wait_for("connected")
    reader.send(signal.SIGSTOP)
    time.sleep(30 / HASTE)
    assert second.process.running
    reader.kill()
    assert second.finish() == "connected\nreset\n"
    network.wait_until_none_lingers()


def test_the_next_program_is_told_if_it_is_killed(network):
    reader = network.reader()
    written_by(network.program(FILL))
    second = network.program(CONNECT, "print('up')\nprint(drain(end))").wait_for("up")
    os.kill(*network.linger_pids(), signal.SIGKILL)
    assert second.finish(0, line("sheaf-linger.*was ended;")) == "up\nreset\n"
    assert read_by(reader, 2) == ["reset", "reset"]


def test_behind_a_switch(network):
    """The second client has the first one's address, and its reader is killed."""
    switch = network.world.sheaf("switch", f"ring:{network.world.ring},listen")
    network.theirs = network.theirs.replace(",listen", "")
    reader = network.reader()
    written = written_by(network.program(FILL))
    written += written_by(network.program(FILL))
    reader.write(b"\n")
    reader.wait_for("read ").kill()
    assert reader.process.stdout.split()[-1] == written[0]
    network.wait_until_none_lingers()
    switch.stop(0, "(sheaf: .*\n)*")


@pytest.mark.parametrize("has_switch", [False, True])
def test_the_next_program_is_stopped_and_then_killed(network, has_switch):
    """Its frames pass through a sheaf-linger, so the peer's link stays up."""
    if has_switch:
        switch = network.world.sheaf("switch", f"ring:{network.world.ring},listen")
        network.theirs = network.theirs.replace(",listen", "")
    source = """
        second = listener.accept()[0]
        input()
        second.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option in socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT:
            second.setsockopt(socket.IPPROTO_TCP, option, 4)
        print(second.recv(99).decode())
        second.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 0)
        print("idle")
        print("read", drain(second))
        print("read", drain(first))
    """
    haste = hurried(network.world)
    reader = network.other_end(ACCEPT, source, env=haste).wait_for("listening")
    written = written_by(network.program(FILL, env=haste))
    source = "print('up'); input(); end.send(b'awake'); input()"
    second = network.program(
        CONNECT, source, stdin=subprocess.PIPE, env=haste
    ).wait_for("up")
    second.send(signal.SIGSTOP)
    reader.write(b"\n")
    time.sleep(30 / HASTE)
    second.send(signal.SIGCONT)
    second.write(b"\n")
    reader.wait_for("awake\nidle")
    vanish(second)
    assert read_by(reader, 0) == ["reset", *written]
    network.wait_until_none_lingers()
    if has_switch:
        switch.stop(0, "(sheaf: .*\n)*")


# ---- Pauses and memory ----


@pytest.mark.parametrize(
    "network, stopped", [("ring", "reader"), ("tap", "writer")], indirect=["network"]
)
def test_a_stopped_end_keeps_its_connection(network, stopped):
    reader = network.reader(env=hurried(network.world))
    source = """
        print("0 written")
        for _ in range(100):
            end.sendall(DATA[: 251 * 1000])
        end.shutdown(socket.SHUT_WR)
        assert end.recv(1) == b""
    """
    writer = network.program(CONNECT, source, env=hurried(network.world))
    writer.wait_for("written")
    sleeper = {"writer": writer, "reader": reader}[stopped]
    sleeper.send(signal.SIGSTOP)
    reader.write(b"\n")
    time.sleep(35 / HASTE)
    sleeper.send(signal.SIGCONT)
    written_by(writer)
    assert read_by(reader, 0) == ["25100000"]


def test_a_replaced_peer_resets_at_once(network):
    reader = network.reader()
    waiter = network.program(CONNECT, "print('up')\nprint(drain(end))", FILL)
    waiter.wait_for("up")
    vanish(reader)
    reader = network.reader()
    assert waiter.finish().split()[1:3] == ["reset", *read_by(reader)]


def test_datagrams_do_not_wait_for_a_peer_that_is_gone(network):
    reader = network.reader()
    source = """
        end = socket.socket(type=socket.SOCK_DGRAM)
        end.sendto(b".", (PEER, 9))
        print("up")
        input()
        for _ in range(20000):
            end.sendto(DATA[:1400], (PEER, 9))
    """
    sender = network.program(CONNECT, source, stdin=subprocess.PIPE).wait_for("up")
    reader.send(signal.SIGSTOP)
    sender.write(b"\n")
    time.sleep(0.3)
    assert sender.process.running
    reader.kill()
    sender.finish()


@on("tap")
def test_a_read_leaves_the_rest_of_its_buffer_alone(network):
    source = """
        end = socket.create_server((PEER, PORT))
        print("listening")
        end = end.accept()[0]
        end.sendall(DATA)
        for _ in range(20):
            end.recv(1)
            time.sleep(0.005)
            socket.socket(type=socket.SOCK_DGRAM).sendto(DATA[:1400], (OWN, 9))
            end.send(b"hello")
    """
    other = network.other_end(source).wait_for("listening")
    source = """
        end.recv(len(DATA), socket.MSG_WAITALL)
        for _ in range(20):
            room = bytearray(b"\\xaa" * 100000)
            end.send(b".")
            assert end.recv_into(room) == 5 and room[5:] == b"\\xaa" * 99995
    """
    network.program(CONNECT, source).finish()
    other.finish()


def test_memory_goes_back_while_the_program_is_away(network):
    reader = network.reader(env=hurried(network.world))
    source = """
        ends = [socket.create_connection((PEER, PORT)) for _ in range(300)]
        for end in ends:
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 200000)
            end.sendall(DATA)
            end.close()
        print("written")
        sys.stdin.read()
    """
    writer = network.program(source, stdin=subprocess.PIPE, env=hurried(network.world))
    writer.wait_for("written")
    peak = writer.status_of("VmRSS")
    reader.write(b"\n" * 300)
    reader.wait_for("read ", 300)

    # A sanitizer keeps what is freed.
    if not sanitizer_runtime(network.world.binary):
        wait_until(lambda: writer.status_of("VmRSS") < peak - 25000, "less memory")
    writer.end_input()
    writer.finish()
    assert read_by(reader, 0) == ["276100"] * 300
