"""`sheaf gateway`: its links, and the guests that come and go on them."""

import os
import signal
import socket
import subprocess

import pytest
from gateways import GATEWAY, GUEST, lease_of
from harness import PEER_LEFT, line
from lab import inner_pid, wait_until
from lab.site import SERVER

pytestmark = pytest.mark.threads

FRONTEND = f"ring:ring,addr={GUEST}/24,gw={GATEWAY}"
LEAVING = f"({PEER_LEFT})*"


def links_up(site, gateway):
    report = site.sheaf(
        f"stat -Jl -c1 -i0.05 {inner_pid(gateway.process.pid)}"
    ).report()
    return sum(link["up"] for link in report["links"])


def test_frontends_take_the_lowest_lease_that_is_free(site):
    def arrive(number, present):
        link = f"ring:ring,addr={lease_of(number)[0]}/24,gw={GATEWAY}"
        nc = site.sheaf(f"nc -v -l 80 --link {link}", stdin=subprocess.PIPE)
        nc.wait_for("listening")
        wait_until(lambda: links_up(site, gateway) == present + 1, "its link")
        return nc

    def visit(frontend, port):
        left = gateway.process.stderr.count("is down")
        frontend.end_input()
        with site.host.socket() as client:
            client.connect(("127.0.0.1", port))
            client.send(b"%d" % port)
            assert client.recv(1) == b""
        assert frontend.finish() == str(port)
        gateway.wait_for("is down", left + 1)

    links = f"--link ring:ring,listen,pcap=frames {site.taps(1)}"
    gateway = site.gateway(f"{links} -p 8080:80 -p 8082:10.0.2.102:80")
    with pytest.raises(ConnectionResetError), site.host.socket() as early:
        early.connect(("127.0.0.1", 8080))
        early.recv(1)
    first, second = arrive(0, 1), arrive(2, 2)
    visit(first, 8080)
    third = arrive(0, 2)
    visit(second, 8082)
    visit(third, 8080)
    gateway.stop(0, LEAVING)
    assert (site.home / "frames").stat().st_size > 24


def test_a_gateway_declines_frames_over_64_kib(site):
    def perf(arguments, number):
        link = f"ring:ring,addr={lease_of(number)[0]}/24"
        return site.sheaf(f"perf {arguments} --link {link}")

    gateway = site.gateway("--guest-to-guest --link ring:ring,listen")
    server = perf("-s -1", 0).wait_for("Server listening")
    wait_until(lambda: links_up(site, gateway) == 1, "the server's link")
    end = perf(f"-J -c {GUEST} -n 64M -l 1M", 1).report()["end"]
    assert end["sheaf"]["counters"]["frames_sent"] > 1024
    server.finish(0, LEAVING)
    gateway.stop(0, LEAVING)


def test_a_confined_frontend_finds_its_backend_later(site):
    gateway = site.gateway("--link ring:ring")
    with site.outside.socket() as server:
        server.bind((SERVER, 80))
        server.listen()
        nc = site.sheaf(f"nc {SERVER} 80 --link {FRONTEND},listen")
        with server.accept()[0] as accepted:
            accepted.send(b"hello")
    assert nc.finish() == "hello"
    gateway.stop(0, LEAVING)


@pytest.mark.parametrize(
    "how, status", [(signal.SIGTERM, 0), (signal.SIGINT, 0), (signal.SIGKILL, -9)]
)
def test_its_unix_sockets_are_removed_at_exit(site, how, status):
    links = "--link ring:ring,listen --link vhost:vhost --link stream:stream"
    gateway = site.gateway(f"{links} --api-socket api")
    assert sorted(os.listdir(site.home)) == ["api", "ring", "stream", "vhost"]
    gateway.stop(status, how=how)
    wait_until(lambda: not site.processes(), "its helper to end")
    assert os.listdir(site.home) == []


@pytest.mark.parametrize("kind", ["vhost", "stream"])
def test_a_connecting_link_reports_why_it_cannot_reach_the_vm(site, kind):
    path = site.home / "vm"
    with site.host.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as wrong:
        wrong.bind(str(path))
        wrong.listen()
        path.chmod(0)
        gateway = site.gateway(f"--link {kind}:vm,connect")
        gateway.wait_for("Permission denied")
        path.chmod(0o777)
        gateway.wait_for("wrong type")
    gateway.wait_for("waiting for a virtual machine")
    causes = ["Permission denied; let", "wrong type for socket; give", "waiting for"]
    gateway.stop(0, "".join(map(line, causes)))


def test_mistakes(site):
    for options, status, words in [
        ("", 2, "no link given; add"),
        ("--link loop", 2, "loop link; give"),
        ("--link ring:r,listen,addr=10.0.0.1/24", 2, "leave addr= and gw= out"),
        ("--link ring:r,listen make", 2, "'make' is no option; .*sheaf run"),
        ("--link vhost:v -p 1:10.0.2.101:1", 1, "no guest 10.0.2.101; name"),
        ("--api-socket api --link ring:r,listen --link tap:absent", 1, "absent.*;"),
    ]:
        site.sheaf(f"gateway {options}").finish(status, line(words))
    assert os.listdir(site.home) == []
