"""Debian's own programs under `sheaf exec`, against each other and against Linux."""

import json
import signal
import subprocess

import pytest
from client_server import NO_PRIVILEGE, ClientServer, finish, stop
from harness import MIB, PORT, require
from payload import random_bytes
from preloading import PYTHON, run_exec

from lab import why_unavailable

pytestmark = pytest.mark.peers

SIZE = 16 * MIB + 1
ANYTHING = r"(?s:.*)"


@pytest.fixture(scope="module", autouse=True)
def programs_available():
    tools = ["iperf3", "curl", "redis-server", "redis-benchmark", "socat", "nginx"]
    require(why_unavailable(tools=tools))


@pytest.fixture(params=["ring", "tap-server", "tap-client"])
def pair(request, world):
    if request.param != "ring":
        request.getfixturevalue("linux")
    return ClientServer(world, request.param)


@pytest.fixture
def source(world):
    path = world.lab.folder / "source"
    path.write_bytes(random_bytes(SIZE, 1))
    return path


def assert_same(path, source):
    assert subprocess.run(["cmp", path, source]).returncode == 0


# ---- iperf3 ----


def iperf3(pair, address, arguments):
    server = pair.server(["iperf3", "-s", "-1", "-p", PORT])
    words = ["iperf3", "-J", "-c", address, "-p", PORT, *arguments.split()]
    client = pair.client(words)
    least = (1, MIB) if "-R" in arguments else (MIB, 1)
    report = json.loads(finish(client, *least))
    finish(server, *reversed(least))
    assert "error" not in report
    return report["end"]


@pytest.mark.parametrize("arguments", ["-Z", "-R -P 4", "-6"])
def test_iperf3_tcp(pair, arguments):
    address = pair.address6 if "-6" in arguments else pair.address
    end = iperf3(pair, address, f"-n 128M {arguments}")
    assert end["sum_sent"]["bytes"] >= 32 * MIB
    assert end["sum_received"]["bytes"] >= 16 * MIB


@pytest.mark.parametrize("arguments", ["-P 2", "-6 -R"])
def test_iperf3_udp(pair, arguments):
    address = pair.address6 if "-6" in arguments else pair.address
    end = iperf3(pair, address, f"-u -b 50M -t 1 {arguments}")
    assert end["sum_received"]["bytes"] > MIB


# ---- redis ----


def test_the_two_lines_of_the_manual(world):
    """The whole benchmark is long, so this ends it after its first four parts."""
    under = [*NO_PRIVILEGE, "env", "-C", world.lab.folder]
    server = run_exec(
        world,
        ["redis-server", "--protected-mode", "no"],
        "ring:r.sock,listen,addr=192.0.2.1/24",
        under=under,
    ).wait_for("Ready to accept")
    command = ["redis-benchmark", "-h", "192.0.2.1"]
    client = run_exec(world, command, "ring:r.sock,addr=192.0.2.2/24", under=under)
    client.process.wait_for_output("====== GET ======", timeout=120)
    client.kill()
    unsent = "(.*may not have arrived: the link is down.*\n)?"
    stop(server, sent=400000 * len("+OK\r\n"), stderr=unsent)


def test_redis_saves_in_a_child_under_load(pair, source):
    def cli(*words, **streams):
        command = ["redis-cli", "-h", pair.address, "-p", PORT, *words]
        return finish(pair.client(command, **streams))

    words = ["--protected-mode", "no", "--port", PORT, "--dir", pair.folder]
    server = pair.server(["redis-server", *words, "--rdbcompression", "no"])
    with source.open("rb") as value:
        assert cli("-x", "set", "large", stdin=value) == "OK\n"

    words = ["-h", pair.address, "-p", PORT, "-c", 50, "-P", 4, "-q"]
    load = pair.client(["redis-benchmark", *words, "-n", 100000, "incr", "count"])

    def local(*words):
        """The links carry one client at a time, but the wildcard has loopback too."""
        return pair.world.namespace.run(["redis-cli", "-p", PORT, *words]).stdout

    load.process.wait_for(lambda: local("get", "count").strip(), "the load")
    assert "started" in local("bgsave")
    server.wait_for("Background saving terminated with success")
    assert "requests per second" in finish(load, sent=2 * MIB)
    assert cli("get", "count") == "100000\n"

    with (pair.folder / "copy").open("wb") as copy:
        cli("--raw", "-D", "", "get", "large", stdout=copy)
    assert_same(copy.name, source)
    stop(server, sent=SIZE, received=SIZE)
    assert (pair.folder / "dump.rdb").stat().st_size > SIZE


# ---- socat ----


def test_socat_answers_after_a_half_close(pair, source):
    server = pair.server(["socat", "-t", 60, f"TCP6-LISTEN:{PORT}", "SYSTEM:tac | tac"])
    source.write_bytes(source.read_bytes() + b"\n")
    with source.open("rb") as ours, (pair.folder / "copy").open("wb") as copy:
        command = ["socat", "-t", 60, "-", f"TCP:{pair.address}:{PORT}"]
        client = pair.client(command, stdin=ours, stdout=copy)
    finish(client, SIZE, SIZE)
    finish(server, SIZE, SIZE)
    assert_same(copy.name, source)


def test_socat_forks_for_each_client(pair):
    server = pair.server(["socat", f"TCP-LISTEN:{PORT},fork", "SYSTEM:echo hello"])
    for _ in range(3):
        client = pair.client(["socat", "-u", f"TCP:{pair.address}:{PORT}", "-"])
        assert client.finish() == "hello\n"
    server.stop(128 + signal.SIGTERM)


# ---- HTTP ----

NGINX = """
daemon off; master_process off; user root; pid {folder}/pid; error_log stderr;
events {{ worker_connections 512; }}
http {{
    access_log off; sendfile on; tcp_nopush on; client_max_body_size 0;
    client_body_temp_path {folder}/body; proxy_temp_path {folder}/proxy;
    fastcgi_temp_path {folder}/f; uwsgi_temp_path {folder}/u; scgi_temp_path {folder}/s;
    server {{
        listen {port}; listen [::]:{port};
        root {folder}; dav_methods PUT;
        location /proxy/ {{ proxy_pass http://{upstream}/; }}
    }}
}}
"""


def nginx(pair, upstream=f"127.0.0.1:{PORT}"):
    path = pair.folder / "nginx.conf"
    path.write_text(NGINX.format(folder=pair.folder, port=PORT, upstream=upstream))
    return ["nginx", "-e", "stderr", "-c", path]


def curl(pair, *words, received=1, sent=1):
    command = ["curl", "-q", "--noproxy", "*", "-sSf", "--no-progress-meter", *words]
    return finish(pair.client(command), sent, received)


def test_nginx_serves_curl(pair, source):
    server = pair.server(nginx(pair))
    url, copy = f"http://{pair.address}:{PORT}", pair.folder / "copy"
    (pair.folder / "small").write_text("small\n")

    curl(pair, "-T", source, f"{url}/uploaded", sent=SIZE)
    assert_same(pair.folder / "uploaded", source)
    for where in f"http://[{pair.address6}]:{PORT}", f"{url}/proxy":
        curl(pair, "-o", copy, f"{where}/source", received=SIZE)
        assert_same(copy, source)
        copy.unlink()
    kept = curl(pair, "-w", "%{num_connects}\n", f"{url}/small?[1-200]")
    assert kept == "small\n1\n" + "small\n0\n" * 199
    assert curl(pair, "-Z", f"{url}/small?[1-500]") == "small\n" * 500
    stop(server, sent=2 * SIZE, received=SIZE)


def http_server(pair):
    return [PYTHON, "-m", "http.server", "-d", pair.folder, PORT]


def test_nginx_finds_its_upstream_on_a_link(world, source):
    pair = ClientServer(world, "ring")
    upstream = pair.server(http_server(pair))
    command = nginx(pair, f"{pair.address}:{PORT}")
    front = world.lab.namespace()
    proxy = run_exec(world, command, world.front(), namespace=front)
    front.wait_for_listener(PORT, proxy.process)
    copy, url = pair.folder / "copy", f"http://127.0.0.1:{PORT}/proxy/source"
    front.run(["curl", "-q", "--noproxy", "*", "-sSf", "-o", copy, url])
    assert_same(copy, source)
    stop(proxy, received=SIZE)
    finish(upstream, SIZE, 1, r'.*"GET /source HTTP/1.0" 200 -\n', signal.SIGINT)


def test_pythons_threads_serve_curl(pair, source):
    server = pair.server(http_server(pair))
    url = f"http://{pair.address}:{PORT}/source?[1-8]"
    words = ["-Z", "--parallel-immediate", "-o", pair.folder / "copy-#1", url]
    curl(pair, *words, received=8 * SIZE)
    for number in range(1, 9):
        assert_same(pair.folder / f"copy-{number}", source)
    log = r'(.*"GET /source\?\d HTTP/1.1" 200 -\n){8}'
    finish(server, 8 * SIZE, 1, log, signal.SIGINT)


# ---- asyncio ----

ECHO_SERVER = """
import asyncio, signal, sys

async def echo(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
        await writer.drain()
    writer.close()
    await writer.wait_closed()

async def main():
    stopped = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
    async with await asyncio.start_server(echo, port=int(sys.argv[1])):
        print("serving", flush=True)
        await stopped.wait()

asyncio.run(main())
"""

ECHO_CLIENT = """
import asyncio, random, sys

async def exchange(host, seed):
    data = random.Random(seed).randbytes(seed * 10007)
    reader, writer = await asyncio.open_connection(host, int(sys.argv[1]))
    writer.write(data)
    writer.write_eof()
    echoed = await reader.read()
    writer.close()
    await writer.wait_closed()
    return len(data) if echoed == data else -1 << 40

async def main():
    exchanges = [exchange(sys.argv[2 + seed % 2], seed) for seed in range(64)]
    print(sum(await asyncio.gather(*exchanges)))

asyncio.run(main())
"""


def test_asyncio_echoes_many_streams(pair):
    total = sum(range(64)) * 10007
    server = pair.server([PYTHON, "-c", ECHO_SERVER, PORT]).wait_for("serving")
    command = [PYTHON, "-c", ECHO_CLIENT, PORT, pair.address, pair.address6]
    assert finish(pair.client(command), total, total) == f"{total}\n"
    stop(server, total, total)
