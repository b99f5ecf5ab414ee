"""Debian's servers that hand connections to other processes, in each mode.

With --link, only the link leads to host.address. Without it, lo's counters show what
Sheaf carried. They are checked for requests and replies, since how much of a bulk
transfer goes through the kernel depends on the scheduler.
"""

import fcntl
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import MIB, PORT, require
from lab import why_unavailable
from modes import NOTHING_FROM_SHEAF, only_local
from preloading import PYTHON
from serving import (
    ACCOUNT,
    PAGE_SIZE,
    SERVERS,
    SIZE,
    add_account,
    assert_same,
    make_page,
    make_source,
    script,
    workers_of,
)

pytestmark = pytest.mark.peers


@pytest.fixture(scope="module", autouse=True)
def programs_available():
    tools = ["pg_ctlcluster", "nginx", "wrk", "curl", "gunicorn", "node", "sshd"]
    tools += ["ssh", "openssl", "socat", "/usr/bin/cargo", "/usr/bin/go"]
    require(why_unavailable(tools=tools))


@pytest.fixture
def source(host):
    return make_source(host)


# ---- PostgreSQL ----

CERTIFICATE = """openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost
    -keyout data/server.key -out data/server.crt"""
BALANCES = """select count(*), sum(delta), (select sum(abalance) from pgbench_accounts),
    (select sum(bbalance) from pgbench_branches) from pgbench_history"""


def test_postgresql_with_pgbench(host):
    add_account(host)
    folder = max(Path("/usr/lib/postgresql").glob("*/bin/pgbench")).parent
    host.user.run([folder / "initdb", "--no-sync", "--no-locale", "data"], timeout=120)
    with (host.home / "data" / "pg_hba.conf").open("a") as rules:
        rules.write("host all all 10.0.0.0/24 trust\n")
    host.user.run(CERTIFICATE.split())
    settings = [
        "--ssl=on",
        "-D",
        "data",
        "-h",
        host.address,
        "-p",
        PORT,
        "-k",
        host.home,
        "-F",
    ]
    server = host.server([folder / "postgres", *settings])
    server.wait_for("ready to accept connections")
    target = {"PGHOST": host.address, "PGPORT": PORT, "PGDATABASE": "postgres"}

    def start(name, *words, tls="disable"):
        return host.client([folder / name, *words], env={**target, "PGSSLMODE": tls})

    start("pgbench", "-iq").finish(0, NOTHING_FROM_SHEAF)
    writers = start("pgbench", "-n", "-c", 4, "-j", 2, "-t", 100)
    reconnecting = start("pgbench", "-nSC", "-c", 2, "-t", 10)
    assert "processed: 400/400" in writers.finish()
    assert "processed: 20/20" in reconnecting.finish()
    count, *sums = start("psql", "-XAtc", BALANCES).finish().strip().split("|")
    assert count == "400" and len(set(sums)) == 1

    for tls in "disable", "require":
        with host.carried_by_sheaf(2000 * 200):
            reading = start("pgbench", "-nS", "-c", 2, "-t", 1000, tls=tls)
            assert "processed: 2000/2000" in reading.finish()
    query = "select aid, filler from pgbench_accounts order by aid"
    rows = start("psql", "-XAtc", query).finish()
    assert rows.splitlines() == [f"{n + 1}|{'':84}" for n in range(100000)]
    log = r"(.* (LOG|FATAL): .*\n)*"
    server.stop(0, log, signal.SIGINT)
    assert "crash" not in server.process.stderr


# ---- nginx ----

NGINX = """
daemon off; worker_processes 2; user {user} nogroup; pid pid; error_log stderr;
events {{ }}
http {{
    access_log off; sendfile on; keepalive_requests 1000000; client_max_body_size 0;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path f; uwsgi_temp_path u; scgi_temp_path s;
    server {{
        listen {port} {flags}; root .; dav_methods PUT;
        location = /version {{ return 200 "{version}"; }}
    }}
}}
"""

# wrk opens a new connection when a worker closes one, and counts that as an error.
CHECK_REPLIES = """
local expected = io.open("page"):read("*a")
function response(status, headers, body)
    if status ~= 200 or body ~= expected then io.stderr:write("wrong reply\\n") end
end
"""


@pytest.mark.parametrize("flags", ["", "reuseport"])
def test_nginx_reloads_under_load(host, source, flags):
    """As it is installed, its master is root and its workers are not."""
    add_account(host)
    configuration, url = host.home / "nginx.conf", f"http://{host.address}:{PORT}"

    def configure(version):
        values = dict(user=ACCOUNT, port=PORT, flags=flags, version=version)
        configuration.write_text(NGINX.format(**values))

    def curl(*words):
        command = ["curl", "-qsSf", "--no-progress-meter", *words]
        return host.client(command, login=host.root)

    configure(1)
    make_page(host)
    (host.home / "check.lua").write_text(CHECK_REPLIES)
    command = ["nginx", "-e", "stderr", "-p", host.home, "-c", configuration]
    server = host.listening_server(command, login=host.root)
    with host.carried_by_sheaf(200 * PAGE_SIZE):
        curl("-o", "/dev/null", f"{url}/page?[1-200]").finish()
    curl("-T", source, f"{url}/uploaded").finish()
    curl("-o", "copy-#1", f"{url}/source?[1-2]").finish()
    for name in "uploaded", "copy-1", "copy-2":
        assert_same(host.home / name, source)

    command = ["wrk", "-t2", "-c8", "-d100", "--timeout=100", "-s", "check.lua"]
    load = host.client([*command, f"{url}/page"], login=host.root)
    for version in "2", "3":
        assert curl(f"{url}/page?[1-200]", "-o", "/dev/null").finish() == ""
        slow = curl("--limit-rate", "50M", "-o", "slow", f"{url}/source")
        slow.process.wait_for((host.home / "slow").exists, "the download")
        old = set(workers_of(server))
        configure(version)
        server.send(signal.SIGHUP)
        server.process.wait_for(lambda: not old & workers_of(server), "new workers")
        assert curl(f"{url}/version").finish() == version
        slow.finish()
        assert_same(host.home / "slow", source)
    report = load.stop(how=signal.SIGINT)
    requests = int(re.search(r"(\d+) requests in", report)[1])
    assert requests > 0 and not re.search("(connect|timeout) [1-9]", report)
    assert len(workers_of(server)) == 2
    server.stop(how=signal.SIGQUIT)


# ---- gunicorn and Node ----


def post(host, connections, requests, size):
    """Returns the workers that answered."""
    command = [PYTHON, script(host, "http_echo_client.py"), host.address, PORT]
    return set(host.client([*command, connections, requests, size]).finish().split())


@pytest.mark.parametrize("kind", ["sync", "gthread"])
def test_gunicorn(host, kind):
    """A sync worker closes each connection after one request."""
    folder = script(host, "wsgi_echo.py").parent
    command = ["gunicorn", "-w", 2, "-k", kind, "-b", f":{PORT}", "--pythonpath"]
    server = host.listening_server([*command, folder, "wsgi_echo"])
    server.wait_for("Booting worker", 2)
    first = post(host, 4, 10, 1000)
    for worker in workers_of(server):
        os.kill(worker, signal.SIGKILL)
    server.wait_for("Booting worker", 4)
    assert not first & post(host, 2, 1, SIZE // 2)
    if kind == "gthread":
        with host.carried_by_sheaf(2 * 2 * 60 * 3000):
            post(host, 2, 60, 3000)
    server.stop(0, r"(.* \[(INFO|WARNING)\] .*\n)*")


@pytest.mark.parametrize("policy", ["rr", "none"])
def test_nodes_cluster(host, policy):
    """The primary sends its workers each connection with "rr", or else the listener."""
    command = ["node", script(host, "cluster.js"), PORT]
    server = host.server(command, env={"NODE_CLUSTER_SCHED_POLICY": policy})
    server.wait_for("ready")
    with host.carried_by_sheaf(2 * 4 * 100 * 3000):
        workers = post(host, 4, 100, 3000)
    post(host, 2, 2, SIZE // 4)
    assert workers == {"1", "2"} or policy == "none"
    server.stop()


# ---- sshd ----


def test_sshd_pipes_a_file(host, source):
    """Its child runs sshd anew, and forks one that has a chroot and a filter."""
    add_account(host)
    for key in "host_key", "key":
        host.user.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key])
    os.chown(host.home / "host_key", 0, 0)
    host.root.path("/run/sshd").mkdir()
    command = ["/usr/sbin/sshd", "-De", "-f", "/dev/null"]
    command += ["-p", PORT, "-h", host.home / "host_key", "-oStrictModes=no"]
    server = host.server([*command, "-oAuthorizedKeysFile=key.pub"], login=host.root)
    server.wait_for("Server listening", 2)
    if host.mode == "link":
        host.ring.chmod(0o666)

    command = ["ssh", "-F", "/dev/null", "-i", "key", "-p", PORT, "-oLogLevel=error"]
    command += ["-oStrictHostKeyChecking=no", "-oKexAlgorithms=curve25519-sha256"]
    copy = host.home / "copy"
    with source.open("rb") as stdin, copy.open("wb") as stdout:
        words = [*command, host.address, "tee received"]
        piping = host.client(words, stdin=stdin, stdout=stdout)
    other = host.client([*command, host.address, "id -un; exit 3"])
    assert other.finish(3) == f"{ACCOUNT}\n"
    piping.finish()
    assert_same(copy, source)
    assert_same(host.home / "received", source)
    server.stop(0, NOTHING_FROM_SHEAF)


# ---- bash ----

PIPELINES = """
set -e -o pipefail
exec 3<>/dev/tcp/$0/$1
for number in {1..50}; do
    echo $number >&3
    read -r reply <&3
    test "$reply" = $number
done
printf 'one\\ntwo\\nthree\\n' >&3
read -r reply <&3
echo "$reply $(head -c 4 <&3 | tr a-z A-Z) $(read -r reply <&3; echo $reply)"
cat source | cat >&3 &
head -c $2 <&3 | cat >copy
wait $!
echo last >&3
read -r reply <&3
echo $reply
"""


def test_bash_pipelines_on_dev_tcp(host, source):
    """socat forks for each client, and then runs cat on the socket itself."""
    command = ["socat", f"TCP-LISTEN:{PORT},fork", "EXEC:cat,nofork"]
    server = host.listening_server(command)
    client = host.client(["bash", "-c", PIPELINES, host.address, PORT, SIZE])
    assert client.finish() == "one TWO three\nlast\n"
    assert_same(host.home / "copy", source)
    server.stop(128 + signal.SIGTERM)


def test_bash_redirects_a_program_to_dev_tcp(host, source):
    command = ["socat", f"TCP-LISTEN:{PORT},fork", "EXEC:cat source,nofork"]
    server = host.listening_server(command)
    download = f"cat </dev/tcp/{host.address}/{PORT} | cat >copy"
    host.client(["bash", "-c", download]).finish()
    assert_same(host.home / "copy", source)
    server.stop(128 + signal.SIGTERM)


# ---- A server that forks as netperf's does ----


def test_netserver(host):
    program = [PYTHON, script(host, "netserver.py")]
    server = host.server([*program, PORT])
    server.finish()
    with host.carried_by_sheaf(2 * (4 + 2 * 8) * MIB):
        clients = [host.client([*program, host.address, PORT]) for _ in range(2)]
        for client in clients:
            assert client.finish() == f"TCP_STREAM {4 * MIB}\nTCP_RR {8 * MIB}\n"
    host.root.run(["sh", "-c", f"kill {server.process.stdout}"])
    host.check_nothing_is_left()
    assert server.process.stderr == ""


# ---- tokio and Go ----


def build(command, folder, **variables):
    environment = {"PATH": "/usr/bin:/bin", "HOME": str(folder), **variables}
    subprocess.run(command, cwd=folder, env=environment, check=True, timeout=600)


@pytest.fixture
def tokio_echo(host):
    """From Debian's crates. Later runs find it in the build folder."""
    folder = host.build / "tests" / "tokio"
    command = ["cargo", "build", "--quiet", "--offline"]
    command += ["--config", 'source.crates-io.replace-with="debian"']
    command += ["--config", 'source.debian.directory="/usr/share/cargo/registry"']
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.copytree(SERVERS / "tokio", folder, dirs_exist_ok=True)
        (folder / "Cargo.lock").unlink(missing_ok=True)
        build(command, folder)
        return host.site.install(folder / "target" / "debug" / "echo")


def go_echo(host, cgo):
    """With cgo it is linked to libc, but still makes its own system calls."""
    program, cache = host.home / "go-echo", host.build / "tests" / "go-cache"
    command = ["go", "build", "-o", program, SERVERS / "echo.go"]
    build(command, host.home, GOCACHE=cache, GOPROXY="off", CGO_ENABLED=cgo)
    return program


def test_tokio(host, tokio_echo):
    server = host.listening_server([tokio_echo, PORT])
    command = [tokio_echo, f"{host.address}:{PORT}", 8]
    with host.carried_by_sheaf(2 * 8 * 500000):
        assert host.client([*command, 500000]).finish() == f"{8 * 500000}\n"
    assert host.client([*command, 2 * MIB]).finish() == f"{16 * MIB}\n"
    server.stop(-signal.SIGTERM)


@only_local
@pytest.mark.parametrize("cgo", ["0", "1"], ids=["static", "dynamic"])
def test_go_runs_on_the_kernels_network(host, cgo):
    program = go_echo(host, cgo)
    server = host.listening_server([program, PORT])
    target = [f"127.0.0.1:{PORT}", 4, MIB]
    assert host.client([program, *target]).finish() == f"{4 * MIB}\n"
    server.stop(-signal.SIGTERM)


def test_go_is_given_a_socket_inetd_style(host, source):
    program = go_echo(host, "1")
    command = ["socat", f"TCP-LISTEN:{PORT},fork", f"EXEC:{program},nofork"]
    server = host.listening_server(command)
    client = host.client(["bash", "-c", PIPELINES, host.address, PORT, SIZE])
    assert client.finish() == "one TWO three\nlast\n"
    assert_same(host.home / "copy", source)
    server.stop(128 + signal.SIGTERM)
