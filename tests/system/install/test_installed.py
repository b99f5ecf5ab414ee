"""The package, installed by dpkg on a throw-away host, in the hands of its user."""

import json
import shutil

import pytest
from consumers import CONSUMER, MOVED
from harness import BACK, FRONT, PORT, TIMEOUT, require
from lab import Lab, Site, why_no_site, why_unavailable
from lab.site import HOST, SERVER

# The machine's own folders stay as they are.
OVERLAY = """
for top in usr var; do
    mkdir /run/$top /run/$top-work
    layers=lowerdir=/$top,upperdir=/run/$top,workdir=/run/$top-work
    mount -n -t overlay -o $layers overlay /$top
done
"""
SHEAF = "/usr/bin/sheaf"
LISTENING = f"--link=ring:ring,listen,addr={BACK}/24"
CONNECTING = f"--link=ring:ring,addr={FRONT}/24"


@pytest.fixture(scope="module")
def host(deb):
    require(why_unavailable() or why_no_site())
    with Lab() as lab:
        site = Site(lab)
        site.host.run(["sh", "-ec", OVERLAY])
        site.host.run(["dpkg", "--no-triggers", "--install", deb], timeout=TIMEOUT)
        yield site


def python(code):
    return ["/usr/bin/python3", "-Sc", f"import socket\n{code}"]


def test_a_consumer_needs_no_paths(host):
    shutil.copy(CONSUMER, host.home / "app.c")
    script = "cc -o app app.c $(pkg-config --cflags --libs sheaf) && ./app"
    assert host.user.run(["sh", "-c", script], timeout=TIMEOUT).stdout == MOVED


def test_perf_moves_a_stream_and_finds_libpcap(host):
    server = host.user.spawn([SHEAF, "perf", "-s", "-1", LISTENING])
    server.wait_for_output("Server listening")
    client = [SHEAF, "perf", "-c", BACK, "-n", "4M", "--verify", "-J"]
    report = host.user.run([*client, f"{CONNECTING},pcap=frames"], timeout=TIMEOUT)
    server.wait(TIMEOUT)
    assert json.loads(report.stdout)["end"]["sum_received"]["bytes"] == 4 << 20
    assert (host.home / "frames").stat().st_size > 0


def test_run_reaches_a_server(host):
    dial = f"print(socket.create_connection(('{SERVER}', {PORT})).makefile().read())"
    with host.outside.socket() as listener:
        listener.bind((SERVER, PORT))
        listener.listen()
        guest = host.user.spawn([SHEAF, "run", "--", *python(dial)])
        connection, (address, _) = listener.accept()
        with connection:
            connection.sendall(b"hello")
    assert (address, guest.wait(TIMEOUT).stdout) == (HOST, "hello\n")


@pytest.mark.parametrize("moved", [False, True], ids=["installed", "moved"])
def test_exec_finds_its_library(host, prefix, moved):
    sheaf = SHEAF
    if moved:
        sheaf = shutil.copytree(prefix, host.home / "tree", symlinks=True) / "bin/sheaf"
    listener = host.user.spawn([SHEAF, "nc", "-v", "-l", PORT, LISTENING])
    listener.wait_for(lambda: "listening" in listener.stderr, "nc to listen")
    dial = f"end = socket.create_connection(('{BACK}', {PORT}))\n"
    dial += "end.sendall(b'hello'); end.recv(1)\n"
    dial += "print(open('/proc/self/maps').read())"
    done = host.user.run([sheaf, "exec", CONNECTING, "--", *python(dial)])
    assert listener.wait(TIMEOUT).stdout == "hello"
    assert (f"{host.home}/tree/lib/" in done.stdout) == moved
    maps = host.user.run([sheaf, "exec", "cat", "/proc/self/maps"]).stdout
    assert "/sheaf/libsheaf-local.so" in maps
    assert (f"{host.home}/tree/lib/" in maps) == moved
