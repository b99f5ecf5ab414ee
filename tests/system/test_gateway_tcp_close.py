"""However a gateway or its guest ends, what was acknowledged reaches a late reader."""

import fcntl
import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, suppress

import pytest
from drop_ins import EXIT_3_READY_4, Container, is_confined, listen, start
from gateways import GATEWAY, GUEST
from harness import MIB, PORT, line
from lab import children_of, wait_until
from lab.site import HOST, SERVER, SERVER6
from payload import background, random_bytes, receive_all
from relaying import fill, receive_until_reset, reset, unacknowledged

DATA = random_bytes(32 * MIB)
PYTHON = "/usr/bin/python3"
CLOCK_SPEEDUP = 20  # of hurry.c

# Fills each connection, prints how much that took, and exits at the end of its input.
SENDER = """
import random, socket, sys, time
address, count, manner = sys.argv[1], int(sys.argv[2]), sys.argv[3]
data = memoryview(random.Random(0).randbytes(8 << 20))
sent = {socket.create_connection((address, 7000)): 0 for _ in range(count)}
for client in sent:
    client.setblocking(False)
    if manner == "deep":
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 1 << 30)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 30)
moved = time.monotonic()
while time.monotonic() < moved + 0.2:
    for client in sent:
        try:
            if more := client.send(data[sent[client] :]):
                sent[client] += more
                moved = time.monotonic()
        except BlockingIOError:
            pass
    time.sleep(0.005)
for client in sent:
    if manner == "shutdown":
        client.shutdown(socket.SHUT_WR)
    if manner == "close":
        client.close()
print(*sent.values(), flush=True)
sys.stdin.read()
"""


def sender(count=1, manner="exit", address=SERVER):
    return [PYTHON, "-c", SENDER, address, count, manner]


def sizes_sent(process):
    process.wait_for_output("\n")
    return [int(word) for word in process.stdout.split()]


@pytest.fixture
def keep():
    with ExitStack() as stack:
        yield stack.enter_context


def late_server(where, address=SERVER):
    """Its kernel holds little, so that the rest has to wait before it."""
    server = listen(where, address, PORT)
    server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 15)
    server.listen(1024)
    return server


def accept(listener):
    server = listener.accept()[0]
    server.settimeout(listener.gettimeout())
    return server


def check_streams(listener, sizes):
    for size in sizes:
        with accept(listener) as server:
            data = receive_all(server)
        assert (len(data), DATA.startswith(data)) == (size, True)


def wait_for_nothing(site):
    wait_until(lambda: not site.processes(), "every process to end")


def hurried(site, binary):
    hurry = site.install(binary.parent / "tests" / "libhurry.so")
    return f"env LD_PRELOAD={hurry} ASAN_OPTIONS=verify_asan_link_order=0"


def orphans(where):
    """Sockets with bytes to send that no process holds. Linux gives them up."""
    rows = [row.split() for row in where.run(["ss", "-Htne"]).stdout.splitlines()]
    return [row for row in rows if int(row[2]) > 1 and "ino:0" in row]


def fill_acknowledged(connection):
    """Fills it, and returns how much was acknowledged."""
    return fill(connection, DATA) - unacknowledged(connection)


def check_prefix(data, size):
    assert (len(data) >= size, DATA.startswith(data)) == (True, True)


# ---- The end of a run ----


@pytest.mark.parametrize(
    "count, manner, address",
    [
        (1, "exit", SERVER),
        (1, "close", SERVER6),
        (1, "shutdown", SERVER),
        (3, "deep", SERVER),
        (200, "exit", SERVER),
    ],
)
def test_a_run_ends_before_its_reader_starts(site, keep, count, manner, address):
    listener = keep(late_server(site.outside, address))
    run = site.run("--log log", sender(count, manner, address))
    sizes = sizes_sent(run.process)
    run.finish()
    assert sorted(flow["bytes_out"] for flow in site.flows()) == sorted(sizes)
    assert {flow["reason"] for flow in site.flows()} == {None}
    assert orphans(site.host) == []
    check_streams(listener, sizes)
    wait_for_nothing(site)


def test_the_linger_process_is_confined_and_holds_nothing_of_the_callers(site, keep):
    listener = keep(late_server(site.outside))
    both = ["sh", "-c", 'exec "$@" 2>&1 7>&1', "sh"]
    options = "-p 8080:80 --api-socket api --log log --pcap frames"
    run = site.run(options, sender(), prefix=both, stdout=subprocess.PIPE)
    size = int(background(run.process.popen.stdout.read)())
    run.finish()
    ((pid, name),) = site.processes().items()
    process = site.host.path(f"/proc/{pid}")
    assert name == "sheaf-linger" and os.readlink(process / "cwd") == "/"
    assert process.joinpath("stat").read_text().split()[5:7] == [str(pid), "0"]
    held = [os.readlink(fd).partition(":")[0] for fd in (process / "fd").iterdir()]
    assert set(held) == {"/", "socket", "anon_inode"}
    assert is_confined(f"{site.host.pid}/root/proc/{pid}")
    assert sorted(os.listdir(site.home)) == ["frames", "log"]
    assert (site.home / "frames").stat().st_size > size
    site.run(options, "true").finish()
    site.user.run(["sh", "-c", f"kill -TERM {pid}; kill -HUP {pid}"])
    check_streams(listener, [size])
    wait_for_nothing(site)


def test_the_linger_process_ends_when_the_reader_goes(site, keep):
    listener = keep(late_server(site.outside))
    site.run("", sender()).finish()
    assert list(site.processes().values()) == ["sheaf-linger"]
    listener.close()
    wait_for_nothing(site)


def test_a_late_server_may_speak_first(site, keep):
    listener = keep(late_server(site.outside))
    size = int(site.run("", sender()).finish())
    with accept(listener) as server:
        server.sendall(DATA)
        assert receive_all(server) == DATA[:size]
    wait_for_nothing(site)


# Makes SO_SNDBUF do nothing, as on a host whose net.core.wmem_max is small.
NO_SNDBUF = """
import ctypes, os, socket, struct, sys
seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(seccomp.seccomp_init(0x7FFF0000))
call = seccomp.seccomp_syscall_resolve_name(b"setsockopt")
equal = [(1, socket.SOL_SOCKET), (2, socket.SO_SNDBUF)]
tests = b"".join(struct.pack("IIQQ", index, 4, value, 0) for index, value in equal)
assert seccomp.seccomp_rule_add_array(rules, 0x50000, call, 2, tests) == 0
seccomp.seccomp_load(rules)
os.execv(sys.argv[1], sys.argv[1:])
"""


def run_with_small_buffers(site):
    """Returns the sizes of streams of which the host's kernel could not take all."""
    site.host.sysctl("net.ipv4.tcp_wmem", "4096 16384 16384")
    run = site.run("", sender(3, "deep"), prefix=[PYTHON, "-c", NO_SNDBUF])
    sizes = [int(word) for word in run.finish().split()]
    assert site.host.run(["ss", "-Htn"]).stdout.count("ESTAB") == 3
    return sizes


def test_what_the_hosts_kernel_cannot_hold_arrives_too(site, keep):
    listener = keep(late_server(site.outside))
    check_streams(listener, run_with_small_buffers(site))
    wait_for_nothing(site)


def kill_all(site):
    site.user.run(["sh", "-c", f"kill -KILL {' '.join(map(str, site.processes()))}"])
    wait_for_nothing(site)


def test_what_the_hosts_kernel_holds_survives_sigkill(site, keep):
    listener = keep(late_server(site.outside))
    script = f"head -c 150000 /dev/zero >/dev/tcp/{SERVER}/{PORT}"
    site.run("", ["bash", "-c", script]).finish()
    kill_all(site)
    assert receive_all(keep(accept(listener))) == bytes(150000)


def test_a_stream_that_sigkill_cuts_short_ends_in_a_reset(site, keep):
    listener = keep(late_server(site.outside))
    sizes = run_with_small_buffers(site)
    kill_all(site)
    for _ in sizes:
        assert DATA.startswith(receive_until_reset(keep(accept(listener))))


def test_a_run_that_cannot_deliver_says_so_and_fails(site, keep):
    listener = keep(late_server(site.outside))
    guest = site.guest()
    client = keep(guest.inside.socket())
    client.connect((SERVER, PORT))
    fill_acknowledged(client)
    os.kill(children_of(guest.gateway_pid)[0], signal.SIGKILL)
    guest.finish(1, line("did not take the last") + line("failed to deliver"))
    receive_until_reset(keep(accept(listener)))


AS_FIRST_PROCESS = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
WAITS = "waiting for a peer to take its last bytes"


def test_the_first_process_of_a_container_waits_for_its_reader(site, keep):
    listener = keep(late_server(site.outside))
    run = site.run("", sender(2, "deep"), prefix=AS_FIRST_PROCESS).wait_for(WAITS)
    check_streams(listener, sizes_sent(run.process))
    run.finish(0, line(WAITS))


def test_a_signal_makes_the_first_process_give_up_and_fail(site, keep):
    site.host.sysctl("net.ipv4.tcp_wmem", "4096 16384 16384")
    listener = keep(late_server(site.outside))
    prefix = [*AS_FIRST_PROCESS, PYTHON, "-c", NO_SNDBUF]
    run = site.run("", sender(1, "deep"), prefix=prefix).wait_for(WAITS)
    os.kill(children_of(run.process.pid)[0], signal.SIGTERM)
    run.finish(1, line(WAITS) + line("did not take") + line("failed to deliver"))
    assert DATA.startswith(receive_until_reset(keep(accept(listener))))


def test_a_run_inside_a_run_waits_for_what_the_kernel_cannot_hold(site, keep):
    listener = keep(late_server(site.outside))
    small = 'echo 4096 16384 16384 >/proc/sys/net/ipv4/tcp_wmem; exec "$@"'
    inner = ["sh", "-ec", small, "sh", site.binary, "run"]
    prefix = ["unshare", "--map-root-user", PYTHON, "-c", NO_SNDBUF]
    site.host.sysctl("net.ipv4.tcp_wmem", "4096 16384 16384")
    run = site.run("", [*inner, "--", *sender(2, "deep")], prefix=prefix)
    check_streams(listener, sizes_sent(run.wait_for(WAITS).process))
    run.finish(0, line(WAITS))
    wait_for_nothing(site)


def test_a_run_inside_a_run_does_not_wait_for_what_the_kernel_holds(site, keep):
    listener = keep(late_server(site.outside))
    script = f"head -c 150000 /dev/zero >/dev/tcp/{SERVER}/{PORT}"
    site.run("", [site.binary, "run", "bash", "-c", script]).finish()
    assert receive_all(keep(accept(listener))) == bytes(150000)


def test_a_closed_socket_outlives_the_guests_orphan_timeout(site):
    """Linux ends an orphan when its back-off, capped by the first, hits the second."""
    names = [f"/proc/sys/net/ipv4/tcp_{n}" for n in ("retries2", "orphan_retries")]
    limit, fatal = map(int, site.run("", ["cat", *names]).finish().split())
    assert 100 < limit < fatal


def test_all_last_datagrams_arrive_although_the_gateway_was_stopped(site, keep):
    server = keep(listen(site.outside, SERVER, PORT, socket.SOCK_DGRAM))
    server.setsockopt(socket.SOL_SOCKET, 33, 16 * MIB)  # SO_RCVBUFFORCE
    script = f"""
import socket, sys
client = socket.socket(type=socket.SOCK_DGRAM)
client.connect(("{SERVER}", {PORT}))
print("ready", flush=True)
sys.stdin.read()
for number in range(3000):
    client.send(b"%d" % number)
"""
    run = site.run("", [PYTHON, "-c", script], stdin=subprocess.PIPE).wait_for("ready")
    os.kill(run.gateway_pid, signal.SIGSTOP)
    run.end_input()
    run.finish()
    assert sorted(int(server.recv(10)) for _ in range(3000)) == list(range(3000))


def test_a_run_that_is_stopped_at_its_end_loses_nothing(site, keep, binary):
    listener = keep(late_server(site.outside))
    prefix = hurried(site, binary)
    command = ["env", "-u", "LD_PRELOAD", *sender(5, "deep")]
    run = site.run("", command, prefix=prefix, stdin=subprocess.PIPE)
    sizes, gateway = sizes_sent(run.process), run.gateway_pid
    run.end_input()
    wait_until(lambda: "run-keeper" not in site.processes().values(), "its end")
    for number in (signal.SIGSTOP, signal.SIGCONT):
        with suppress(ProcessLookupError):
            os.kill(gateway, number)
        time.sleep(10 / CLOCK_SPEEDUP)
    run.finish()
    check_streams(listener, sizes)


# ---- A gateway that is told to end ----


class Scene:
    """`sheaf gateway`, with Linux on a TAP device."""

    OPTIONS = f"--link tap:tap0 --log log -p {HOST}:{PORT}:{PORT}"

    def __init__(self, site, keep, prefix=""):
        self.site, self.keep = site, keep
        site.taps(1)
        self.gateway = site.gateway(self.OPTIONS, prefix=prefix)
        self.guest = site.tap_guest(0)

    def connect(self, inbound):
        """The guest's end and the peer's. Neither kernel holds much for its reader."""
        where, address = (self.guest, GUEST) if inbound else (self.site.outside, SERVER)
        with late_server(where, address) as listener:
            client = self.keep((self.site.remote if inbound else self.guest).socket())
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 15)
            client.connect((HOST if inbound else SERVER, PORT))
            server = self.keep(accept(listener))
        return (server, client) if inbound else (client, server)


def send_acknowledged(connection, size=150_000):
    """More than a late reader's kernel takes, and the end."""
    connection.sendall(DATA[:size])
    connection.shutdown(socket.SHUT_WR)
    wait_until(lambda: unacknowledged(connection) == 0, "the acknowledgement")
    return DATA[:size]


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP"])
def test_a_signalled_gateway_leaves_at_once_and_delivers(site, keep, name):
    scene = Scene(site, keep)
    pairs = [scene.connect(inbound) for inbound in (False, True) * 2]
    whole = [send_acknowledged(inner) for inner, _ in pairs[:2]]
    cut = [fill_acknowledged(inner) for inner, _ in pairs[2:]]
    scene.gateway.stop(how=signal.Signals[f"SIG{name}"])
    assert orphans(site.host) == []
    site.gateway(f"--link ring:ring,listen -p {HOST}:{PORT}:{PORT}").stop()
    assert [receive_all(outer) for _, outer in pairs[:2]] == whole
    for (inner, outer), size in zip(pairs[2:], cut):
        check_prefix(receive_until_reset(outer), size)
        assert receive_until_reset(inner) == b""
    wait_for_nothing(site)


def test_no_process_lingers_for_idle_connections(site, keep):
    scene = Scene(site, keep)
    inner, outer = scene.connect(False)
    scene.gateway.stop()
    assert site.processes() == {}
    assert receive_until_reset(inner) == receive_until_reset(outer) == b""


@pytest.mark.parametrize("inbound", [False, True], ids=["out", "in"])
def test_a_guest_that_reads_gets_what_had_come_before_the_signal(site, keep, inbound):
    scene = Scene(site, keep)
    inner, outer = scene.connect(inbound)
    data = send_acknowledged(outer, 100_000)
    os.kill(scene.gateway.process.pid, signal.SIGSTOP)
    scene.gateway.send(signal.SIGTERM)
    received = background(receive_all, inner)
    scene.gateway.send(signal.SIGCONT)
    assert received() == data
    scene.gateway.finish()


def test_an_unread_open_stream_is_reset_and_the_gateway_fails(site, keep, binary):
    scene = Scene(site, keep, hurried(site, binary))
    inner, outer = scene.connect(True)
    fill_acknowledged(outer)
    scene.gateway.stop(1, line("a guest did not take the last"))
    assert DATA.startswith(receive_until_reset(inner))


@pytest.mark.parametrize("inbound", [False, True], ids=["out", "in"])
def test_a_whole_stream_waits_for_a_guest_that_reads_late(site, keep, binary, inbound):
    scene = Scene(site, keep, hurried(site, binary))
    inner, outer = scene.connect(inbound)
    data = send_acknowledged(outer, 100_000)
    scene.gateway.send(signal.SIGTERM)
    scene.gateway.wait_for("waiting for a guest")
    time.sleep(10 / CLOCK_SPEEDUP)
    assert receive_all(inner) == data
    scene.gateway.finish(0, line("waiting for a guest"))


def test_a_second_signal_gives_a_whole_stream_up(site, keep, binary):
    scene = Scene(site, keep, hurried(site, binary))
    inner, outer = scene.connect(True)
    data = send_acknowledged(outer, 100_000)
    scene.gateway.send(signal.SIGINT)
    scene.gateway.wait_for("waiting for a guest")
    scene.gateway.stop(1, line("waiting for a guest") + line("did not take the last"))
    assert data.startswith(receive_until_reset(inner))


def test_every_connection_is_reset_through_a_link_that_holds_few_frames(site, keep):
    """Behind a switch, Linux cannot see that the gateway has gone."""
    keep(late_server(site.outside))
    gateway = site.gateway("--link ring:ring,listen")
    switch = site.sheaf(f"switch {site.taps(1)} --link ring:ring").wait_until_asleep()
    guest = site.tap_guest(0)
    clients = [keep(guest.socket()) for _ in range(900)]
    for client in clients:
        client.connect((SERVER, PORT))
    gateway.stop()
    assert {receive_until_reset(client) for client in clients} == {b""}
    switch.stop(stderr=r"(sheaf: .*\n)*")


# ---- A gateway that goes on ----


def test_no_wait_for_a_late_reader_runs_out(site, keep, binary):
    scene = Scene(site, keep, hurried(site, binary))
    pairs = [scene.connect(inbound) for inbound in (False, True) * 2]
    pairs[2:] = [pair[::-1] for pair in pairs[2:]]
    sizes = [fill_acknowledged(writer) for writer, _ in pairs]
    for writer, _ in pairs:
        reset(writer)
    inner, outer = scene.connect(False)
    outer.shutdown(socket.SHUT_WR)
    data = send_acknowledged(inner)
    inner.close()
    time.sleep(70 / CLOCK_SPEEDUP)
    assert orphans(site.host) == []
    for (_, reader), size in zip(pairs, sizes):
        check_prefix(receive_until_reset(reader), size)
    assert receive_all(outer) == data
    scene.gateway.stop()
    assert site.processes() == {}


def test_a_guest_that_only_writes_learns_of_a_reset(site, keep):
    scene = Scene(site, keep)
    inner, outer = scene.connect(False)
    fill_acknowledged(outer)
    reset(outer)
    with pytest.raises((BrokenPipeError, ConnectionResetError)):
        inner.sendall(DATA)
    scene.gateway.stop()


def test_a_peer_that_drops_a_closed_stream_is_reported(site, keep):
    scene = Scene(site, keep)
    inner, outer = scene.connect(False)
    send_acknowledged(inner)
    reset(inner)
    wait_until(site.flows, "the flow's end")
    reset(outer)
    scene.gateway.wait_for("did not take")
    scene.gateway.stop(1, line(f"{SERVER} port {PORT} did not take the last"))


@pytest.mark.parametrize("link", ["ring:ring,listen", "ring:ring"])
def test_a_guest_that_is_killed_leaves_its_bytes(site, keep, tmp_path, link):
    listener = keep(late_server(site.outside))
    gateway = site.gateway(f"--link {link} --log log")
    own = f"ring:ring,addr={GUEST}/24,gw={GATEWAY}"
    own += "" if "listen" in link else ",listen"
    (tmp_path / "data").write_bytes(DATA)
    with (tmp_path / "data").open("rb") as data:
        guest = site.sheaf(f"nc --link {own} {SERVER} {PORT}", stdin=data)
    server = keep(accept(listener))
    queued = ["ss", "-Htn", "dst", SERVER]
    wait_until(lambda: int(site.host.run(queued).stdout.split()[2]) > 1 << 16, "bytes")
    guest.kill()
    wait_until(site.flows, "the flow's end")
    gateway.stop(stderr=line("is down"))
    (flow,) = site.flows()
    assert receive_until_reset(server) == DATA[: flow["bytes_out"]]
    wait_for_nothing(site)


# ---- Drop-ins ----


@pytest.mark.parametrize("ending", ["exit pipe", "signal", "path"])
def test_a_drop_in_delivers_what_a_containers_program_wrote(site, keep, ending):
    listener, container = keep(late_server(site.outside)), Container(site)
    if ending == "path":
        arguments = f"-f --config-net --netns {container.path}"
        helper = start(site, "pasta", arguments, container.engine).wait_until_asleep()
    else:
        arguments = f"-c -e 3 -r 4 {container.pid} tap0"
        how = {"prefix": EXIT_3_READY_4, "stdin": subprocess.PIPE}
        helper = start(site, "slirp4netns", arguments, **how).wait_for("1")
    sizes = map(int, container.inside.run(sender(3)).stdout.split())
    if ending == "path":
        container.delete_path()
    elif ending == "signal":
        helper.send(signal.SIGTERM)
    else:
        helper.end_input()
    helper.finish()
    container.process.kill()
    check_streams(listener, sizes)
    wait_for_nothing(site)


# ---- Messages and the log at exit ----


@pytest.mark.peers
def test_lines_that_wait_for_a_full_pipe_outlive_the_run(site):
    read_end, write_end = os.pipe()
    fcntl.fcntl(write_end, fcntl.F_SETPIPE_SZ, 4096)
    with open(read_end, "rb") as unread:
        with open(write_end, "wb") as pipe:
            # The pipe comes in as stdin, and becomes stderr.
            prefix = ["sh", "-c", 'exec "$@" 2>&0 </dev/null', "sh"]
            command = ["curl", "-s", f"{SERVER}:[1-200]"]
            run = site.run("--allow example.test", command, prefix=prefix, stdin=pipe)
        run.finish(7)
        ports = [int(text.rpartition(b":")[2]) for text in unread]
    assert ports == list(range(1, 201))


def test_a_log_in_a_pipe_gets_all_flows_that_end_with_the_run(site):
    """Their lines are more than the gateway keeps for a reader."""
    script = f"""
import socket
client = socket.socket(type=socket.SOCK_DGRAM)
for port in range(1, 7001):
    client.sendto(b"", ("{SERVER}", port))
"""
    site.outside.ip(f"route add blackhole {HOST}")
    site.user.run(["mkfifo", "log"])
    slow = "while IFS= read -r line; do count=$((count + 1)); done <log; echo $count"
    reader = site.user.spawn(["sh", "-c", slow])
    site.run("--log log", [PYTHON, "-c", script]).finish()
    assert reader.wait().stdout == "7000\n"
