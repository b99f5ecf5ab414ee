"""`sheaf exec` without --link: channels behave as the kernel does, and trust nobody."""

import json
import textwrap
from pathlib import Path
from subprocess import PIPE

import local_cases
import pytest
from harness import PORT
from modes import Host
from preloading import PYTHON

WAYS = "blocking edge-workers one-shot select poll level edge".split()


@pytest.fixture
def host(site, built_command):
    return Host(site, built_command, "local")


@pytest.mark.parametrize("case", local_cases.CASES)
def test_behaviour_is_the_kernels(host, case):
    command = [PYTHON, host.site.install(Path(local_cases.__file__)), case]
    for start in host.plain, host.server:  # in turn, since a case may look at /proc
        start(command).finish()
    host.check_nothing_is_left()


@pytest.mark.parametrize("way", range(len(WAYS)), ids=WAYS)
@pytest.mark.parametrize("weather", ["calm", "disturbed"])
def test_random_traffic_arrives_whole(host, way, weather):
    program = host.site.install(host.build / "tests" / "local_traffic")
    other = WAYS[way - (1 if weather == "calm" else 3)]
    size = int(host.server([program, way, WAYS[way], other, weather]).finish())
    assert weather == "disturbed" or host.loopback_bytes() < size * 0.9
    host.check_nothing_is_left()


def python(start, host, source, **options):
    host.site.install(Path(local_cases.__file__))
    folder = host.site.binary.parent
    text = f"import sys; sys.path.insert(0, {str(folder)!r}); from local_cases import *"
    return start([PYTHON, "-uBc", text + textwrap.dedent(source)], **options)


@pytest.mark.parametrize("waits", ["recv", "poll", "epoll"])
def test_a_peer_that_scribbles_on_the_channel_crashes_nobody(host, waits):
    victim = f"""
        listener = socket.create_server(("127.0.0.1", {PORT}))
        while (end := listener.accept()[0]).recv(1) != b"q":
            events = select.epoll() if "{waits}" == "epoll" else select.poll()
            events.register(end, IN)
            with end, suppress(ConnectionError):
                while "{waits}" == "recv" or events.poll():
                    if not (data := end.recv(99999)):
                        break
                    end.sendall(data)
    """
    scribbler = f"""
        import random
        random.seed(1)
        for _ in range(20):
            end = socket.create_connection(("127.0.0.1", {PORT}))
            end.send(b"s")
            for count in range(9999):
                end.send(b"x"), end.recv(1)
                if count > 10 and is_accelerated(end):
                    break
            line = next(row for row in open("/proc/self/maps") if "memfd:" in row)
            start = int(line.split("-")[0], 16)
            for _ in range(3000):
                value = random.getrandbits(random.choice([2, 12, 19, 32]))
                word = ctypes.c_uint32.from_address(start + 4 * random.randrange(260))
                word.value = value & ~4 | 3 * random.getrandbits(1)
            end.close()
        socket.create_connection(("127.0.0.1", {PORT})).send(b"q")
    """
    server = python(host.server, host, victim)
    host.root.wait_for_listener(PORT, server.process)
    python(host.client, host, scribbler).finish()
    server.finish()


# The client lacks the library, but shows what one with it would.
ECHO = f"""
    end = socket.create_server(("127.0.0.1", {PORT})).accept()[0]
    while data := end.recv(99):
        end.send(data)
"""
PRETENDER = f"""
    import mmap
    def connect(is_lower, mark=None):
        end = socket.socket()
        port = socket.ntohs(socket.htons({PORT}) + (-1 if is_lower else 1))
        end.bind(("127.0.0.1", port))
        end.connect(("127.0.0.1", {PORT}))
        end.setsockopt(socket.IPPROTO_IP, 24, 1)
        if mark:
            end.setsockopt(socket.SOL_SOCKET, 47, struct.pack("Q", mark))
        return end
    def talk(end):
        for _ in range(300):
            end.send(b"secret")
            assert receive(end, 6) == b"secret"
    stranger = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    stranger.bind("\\0sheaf-local/baaaaaaaab")
    stranger.settimeout(10)
    STRANGER = (1 << 36 | 1) << 18
    CHANNEL_SIZE, ACCEPTED = 4096 + (1 << 20), 1024
"""


def start_echo(host):
    server = python(host.server, host, ECHO)
    host.root.wait_for_listener(PORT, server.process)
    return server


def test_a_stranger_cannot_offer_a_channel(host):
    source = """
    end = connect(is_lower=True)
    talk(end)
    names = [line.split()[-1] for line in open("/proc/net/unix") if "@sheaf-" in line]
    (mailbox,) = set(names) - {"@sheaf-local/baaaaaaaab"}
    memory = os.memfd_create("x", os.MFD_ALLOW_SEALING)
    os.ftruncate(memory, CHANNEL_SIZE)
    fcntl.fcntl(memory, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
    stranger.connect("\\0" + mailbox[1:])
    for fd in range(3, 8):
        for syn_count in 0, 1:
            socket.send_fds(stranger, [struct.pack("16xii", fd, syn_count)], [memory])
    talk(end), talk(end)
    assert os.pread(memory, CHANNEL_SIZE, 0) == bytes(CHANNEL_SIZE)
    """
    server = start_echo(host)
    python(host.plain, host, PRETENDER + source).finish()
    server.finish()


def test_a_stranger_that_receives_an_offer_gets_no_byte(host):
    source = """
    end = connect(is_lower=False, mark=0xE1 << 56 | STRANGER)
    talk(end)
    channel = mmap.mmap(socket.recv_fds(stranger, 99, 1)[1][0], CHANNEL_SIZE)
    channel[ACCEPTED] = 1
    for ring in 0, 512:
        channel[ring] = 3
    talk(end), talk(end)
    assert channel[0] & 4 and channel.find(b"secret") < 0
    """
    server = start_echo(host)
    python(host.plain, host, PRETENDER + source).finish()
    server.finish()


def test_another_version_stays_with_the_kernel(host):
    source = """
    end = connect(is_lower=False, mark=0xE2 << 56 | STRANGER)
    talk(end)
    print("ready")
    sys.stdin.read()
    """
    server = start_echo(host)
    client = python(host.plain, host, PRETENDER + source, stdin=PIPE)
    client.process.wait_for_output("ready")
    report = json.loads(host.site.sheaf("stat -Jtc1").finish())
    assert report["reasons"] == {"peer_version": 1}
    client.process.popen.stdin.close()
    client.finish()
    server.finish()
