"""Further ways in which Debian's servers treat their sockets, in each mode."""

import hashlib
import os
import re
import signal
from pathlib import Path

import pytest
from harness import PORT, require
from lab import why_unavailable
from modes import NOTHING_FROM_SHEAF
from serving import (
    ACCOUNT,
    PAGE_SIZE,
    add_account,
    assert_same,
    make_page,
    make_source,
)

pytestmark = pytest.mark.peers


@pytest.fixture(scope="module", autouse=True)
def programs_available():
    tools = ["apache2", "curl", "xinetd", "socat", "vsftpd", "rsync", "haproxy"]
    require(why_unavailable(tools=[*tools, "redis-server", "redis-cli"]))


@pytest.fixture
def source(host):
    add_account(host)
    return make_source(host)


def configure(host, text):
    path = host.home / "server.conf"
    values = dict(home=host.home, port=PORT, user=ACCOUNT, address=host.address)
    path.write_text(text.format(**values))
    return path


def curl(host, *words):
    command = ["curl", "-qsSf", "--no-progress-meter", *words]
    return host.client(command, login=host.root).finish()


APACHE = """
LoadModule mpm_MPM_module /usr/lib/apache2/modules/mod_mpm_MPM.so
LoadModule authz_core_module /usr/lib/apache2/modules/mod_authz_core.so
LoadModule cgi_module /usr/lib/apache2/modules/mod_cgi.so
ServerName localhost
Listen {port}
User {user}
Group nogroup
PidFile {home}/pid
ErrorLog {home}/log
DocumentRoot {home}
<Files digest>
    SetHandler cgi-script
    Options ExecCGI
</Files>
"""


@pytest.mark.parametrize("mpm", ["prefork", "event"])
def test_apache_runs_scripts_and_restarts_gracefully(host, source, mpm):
    (host.home / "digest").write_text("#!/bin/sh\necho; exec md5sum\n")
    (host.home / "digest").chmod(0o755)
    digest = f"{hashlib.md5(source.read_bytes()).hexdigest()}  -\n"
    command = ["apache2", "-DFOREGROUND", "-f"]
    command.append(configure(host, APACHE.replace("MPM", mpm)))
    server = host.listening_server(command, login=host.root)
    url, log = f"http://{host.address}:{PORT}", host.home / "log"
    make_page(host)
    with host.carried_by_sheaf(100 * PAGE_SIZE):
        curl(host, "-o", "/dev/null", f"{url}/page?[1-100]")
    for starts in 2, 3:
        curl(host, "-o", "copy-#1", f"{url}/source?[1-2]")
        for name in "copy-1", "copy-2":
            assert_same(host.home / name, source)
        words = ["--data-binary", "@source", f"{url}/digest?[1-2]"]
        assert curl(host, *words) == 2 * digest
        server.send(signal.SIGUSR1)
        server.process.wait_for(
            lambda: log.read_text().count("resuming") == starts, "the restart"
        )
    server.stop()
    assert "exit signal" not in log.read_text()


XINETD = """
service tac
{{
    type = UNLISTED
    port = {port}
    socket_type = stream
    wait = no
    user = {user}
    server = /usr/bin/tac
}}
"""


def test_xinetd_starts_a_program_that_uses_stdio(host, source):
    lines = [f"{number}\n" for number in range(300000)]
    source.write_text("".join(lines))
    command = ["xinetd", "-dontfork", "-filelog", "log", "-f", configure(host, XINETD)]
    server = host.listening_server(command, login=host.root)
    for _ in range(2):
        with source.open() as stdin:
            command = ["socat", "-t", 60, "-", f"TCP:{host.address}:{PORT}"]
            client = host.client(command, login=host.root, stdin=stdin)
        assert client.finish().splitlines(True) == lines[::-1]
    server.stop()


VSFTPD = """
listen=YES
listen_port={port}
anonymous_enable=YES
ftp_username={user}
anon_root={home}/..
secure_chroot_dir=/run/empty
write_enable=YES
anon_upload_enable=YES
"""


@pytest.mark.unsanitized  # it limits its address space
def test_vsftpd(host, source):
    """Its children have a chroot, a seccomp filter and namespaces of their own. They
    get each data connection in SCM_RIGHTS."""
    host.root.path("/run/empty").mkdir()
    server = host.listening_server(["vsftpd", configure(host, VSFTPD)], login=host.root)
    url = f"ftp://{host.address}:{PORT}/home"
    for how in ["--ftp-pasv"], ["--ftp-port", "-"]:
        curl(host, *how, "-o", "copy", f"{url}/source")
        curl(host, *how, "-T", source, f"{url}/uploaded")
        for name in "copy", "uploaded":
            assert_same(host.home / name, source)
    server.stop(-signal.SIGTERM)


RSYNCD = """
port = {port}
log file = {home}/log
reverse lookup = no
[home]
path = {home}
uid = {user}
use chroot = yes
read only = no
"""


def test_rsyncd(host, source):
    """At the receiving end, one process reads the socket while another writes it."""
    command = ["rsync", "--daemon", "--no-detach", "--config", configure(host, RSYNCD)]
    server = host.listening_server(command, login=host.root)
    url = f"rsync://{host.address}:{PORT}/home"
    for words in [f"{url}/source", "copy"], [source, f"{url}/uploaded"]:
        host.client(["rsync", *words], login=host.root).finish()
    for name in "copy", "uploaded":
        assert_same(host.home / name, source)
    server.stop()


HAPROXY = """
global
    maxconn 100
    stats socket {home}/control expose-fd listeners
listen relay
    bind :{port}
    option splice-request
    option splice-response
    timeout connect 60s
    timeout client 60s
    timeout server 60s
    server echo {address}:7001
"""


def wait_for_master(server, loads):
    """It reports success before it is ready for the next SIGUSR2."""
    server.wait_for("Loading success", loads)
    status = Path(f"/proc/{server.process.pid}/status")

    def has_handler():
        caught = re.search(r"SigCgt:\s*(\w+)", status.read_text())[1]
        return int(caught, 16) >> (signal.SIGUSR2 - 1) & 1

    server.process.wait_for(has_handler, "its signal handlers")


def test_haproxy_splices_and_reloads(host, source):
    """A reload runs the master anew, which gets the listener in SCM_RIGHTS."""
    both = 'socat TCP-LISTEN:7001,fork EXEC:cat,nofork & exec haproxy -W -f "$0"'
    server = host.listening_server(["sh", "-c", both, configure(host, HAPROXY)])
    host.root.wait_for_listener(7001, server.process)
    for loads in 1, 2:
        wait_for_master(server, loads)
        with source.open("rb") as stdin, (host.home / "copy").open("wb") as stdout:
            command = ["socat", "-t", 60, "-", f"TCP:{host.address}:{PORT}"]
            client = host.client(command, stdin=stdin, stdout=stdout)
        client.process.wait_for(lambda: os.path.getsize(stdout.name), "the echo")
        server.send(signal.SIGUSR2)
        client.finish()
        assert_same(host.home / "copy", source)
    wait_for_master(server, 3)
    server.kill(NOTHING_FROM_SHEAF)


def test_redis_forks_to_save_and_to_feed_a_replica(host):
    command = ["redis-server", "--protected-mode", "no", "--port", PORT]
    server = host.listening_server([*command, "--repl-diskless-sync-delay", 0])
    cli = ["redis-cli", "-h", host.address, "-p", PORT]
    load = host.client([*cli, "-r", 5000, "rpush", "list", "x" * 1000]).wait_for("\n")
    assert "started" in host.client([*cli, "bgsave"]).finish()
    server.wait_for("Background saving terminated with success")
    host.client([*cli, "--rdb", "copy.rdb"]).finish(0, NOTHING_FROM_SHEAF)
    assert load.finish().split() == [str(n + 1) for n in range(5000)]
    assert "RDB looks OK" in host.user.run(["redis-check-rdb", "copy.rdb"]).stdout
    server.stop()
