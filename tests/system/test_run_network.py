"""What a command finds when it starts: devices, addresses, rights and a resolver."""

import json
import socket
from socketserver import BaseRequestHandler, UnixStreamServer
from threading import Thread

import pytest
from gateways import GATEWAY, GATEWAY6, GUEST, GUEST6, RESOLVER
from harness import line
from lab import Namespace, inner_pid, wait_until
from lab.site import SECOND_SERVER, SERVER, SERVER6

PYTHON = "/usr/bin/python3"
OURS = f"nameserver {RESOLVER}\n"

LAYOUTS = {
    "file": "cp /run/conf /etc/resolv.conf",
    "chain": "ln -s /run/conf /run/link; ln -s ../run/link /etc/resolv.conf",
    "dangling": "ln -s /run/absent/conf /etc/resolv.conf",
    "mounted": "touch /etc/resolv.conf; mount -n -B /run/conf /etc/resolv.conf",
}
CHANGES = {
    "renamed": "echo search new.test >/etc/new; mv /etc/new /etc/resolv.conf",
    "linked": "echo search new.test >/run/new; ln -sf /run/new /etc/resolv.conf",
    "remade": "rm /etc/resolv.conf; sleep 0.1; echo search new.test >/run/new;"
    "ln -s /run/new /etc/resolv.conf",
}


@pytest.mark.parametrize("options, mtu", [("", 65520), ("--mtu 1280", 1280)])
def test_the_device_is_ready(site, options, mtu):
    loopback, tap = json.loads(site.run(options, "ip -j address").finish())
    assert "UP" in loopback["flags"]
    assert (tap["mtu"], tap["txqlen"], tap["qdisc"]) == (mtu, 16384, "noqueue")
    usable = [a["local"] for a in tap["addr_info"] if not a.get("tentative")]
    assert usable[:2] == [GUEST, GUEST6]


@pytest.mark.parametrize("address", [GATEWAY, GATEWAY6, SERVER, SERVER6])
def test_its_first_ping_is_answered(site, address):
    ping = site.install(site.host.path("/bin/ping"))  # without its file capability
    site.run("", [ping, "-c1", address]).finish()


def test_it_may_bind_low_ports(site):
    script = "import socket; socket.create_server(('', 80))"
    site.run("", [PYTHON, "-c", script]).finish()


def test_a_datagram_that_is_sent_just_before_the_exit_arrives(site):
    with site.outside.socket(kind=socket.SOCK_DGRAM) as server:
        server.bind((SERVER, 9000))
        site.run("", ["bash", "-c", f"echo last >/dev/udp/{SERVER}/9000"]).finish()
        assert server.recv(100) == b"last\n"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_resolv_conf_names_the_gateway_and_keeps_the_rest(site, layout):
    kept = "search a.test b.test\noptions ndots:2\n"
    site.host.path("/run/conf").write_text(f"# note\nnameserver 127.0.0.53\n{kept}")
    site.host.run(["sh", "-ec", "rm /etc/resolv.conf;" + LAYOUTS[layout]])
    seen = site.run("", "cat /etc/resolv.conf", prefix="sh -c 'umask 777; \"$@\"' sh")
    assert seen.finish() == OURS + ("" if layout == "dangling" else kept)
    assert "127.0.0.53" in site.host.path("/run/conf").read_text()


@pytest.mark.parametrize("change", CHANGES)
def test_resolv_conf_survives_the_hosts_changes(site, change):
    guest = site.guest()
    site.host.run(["sh", "-ec", CHANGES[change]])
    read = ["cat", "/etc/resolv.conf"]
    wait_until(
        lambda: guest.inside.run(read, check=False).stdout
        == OURS + "search new.test\n",
        "the new file",
    )
    guest.finish()


def test_a_resolv_conf_that_comes_late(site):
    site.host.run(["rm", "/etc/resolv.conf"])
    guest = site.guest()
    site.host.run(["touch", "/etc/resolv.conf"])
    wait_until(lambda: guest.inside.path("/etc/resolv.conf").read_text() == OURS, "it")
    guest.finish(0, line("there is no /etc/resolv.conf; make one"))


@pytest.mark.parametrize(
    "path", ["/run/nscd/socket", "/run/systemd/resolve/io.systemd.Resolve"]
)
def test_the_hosts_name_daemons_are_out_of_reach(site, path):
    place = site.host.path(path)
    place.parent.mkdir(parents=True)
    script = f"import socket; print(socket.socket(socket.AF_UNIX).connect_ex('{path}'))"
    # It hangs up on each caller. Silence would cost every lookup of a user 5 s.
    with UnixStreamServer(str(place), BaseRequestHandler) as daemon:
        Thread(target=daemon.serve_forever, args=[0.01], daemon=True).start()
        place.chmod(0o666)
        assert site.user.run([PYTHON, "-c", script]).stdout == "0\n"
        assert site.run("", [PYTHON, "-c", script]).finish() != "0\n"
        daemon.shutdown()


@pytest.mark.peers
def test_stat_and_pcap_see_the_gateway(site):
    guest = site.guest("--pcap frames")
    guest.inside.run(["ping", "-c1", SERVER])
    for pid in ("", inner_pid(guest.process.pid)):
        report = site.sheaf(f"stat -Jl -c1 -i0.05 {pid}").report()
        assert report["links"][0]["mtu"] == 65520
    guest.finish()
    read = ["tshark", "-r", site.home / "frames", "-Y", "icmp", "-T", "fields"]
    types = site.host.run([*read, "-e", "icmp.type"]).stdout
    assert types.split() == ["8", "0"]


MAKEFILE = f"""
test:
\tcurl -sS http://www.example.org:443/page
\t! curl -s http://{SECOND_SERVER}:443/page
\ttimeout 20 {PYTHON} -c "import socket; \\
\tsocket.create_server(('', 80)).accept()[0].sendall(b'from the guest')"
"""


@pytest.mark.peers
def test_the_example_of_the_manual(site):
    (site.home / "Makefile").write_text(MAKEFILE)
    (site.home / "page").write_text("from the server\n")
    dnsmasq = "dnsmasq -d -C /dev/null -R -h -z -a 127.0.0.1".split()
    resolver = site.host.spawn([*dnsmasq, f"--host-record=www.example.org,{SERVER}"])
    site.host.wait_for_listener(53, resolver, udp=True)
    server = site.outside.spawn([PYTHON, "-m", "http.server", 443, "-d", site.home])
    site.outside.wait_for_listener(443, server)
    options = "--allow '*.example.org:443' -p 8080:80 --log flows.jsonl"
    run = site.run(options, "make test")
    run.wait_for("create_server")
    wait_until(lambda: Namespace(site.lab, run.command_pid).is_listening(80), "it")
    with site.host.socket() as client:
        client.connect(("127.0.0.1", 8080))
        assert client.recv(100) == b"from the guest"
    assert "from the server" in run.finish(0, line(f"--allow.*{SECOND_SERVER}"))
    flows = [json.loads(entry) for entry in (site.home / "flows.jsonl").open()]
    assert {(f["name"], f["address"], f["verdict"]) for f in flows} >= {
        ("www.example.org", SERVER, "allowed"),
        (None, SECOND_SERVER, "refused"),
        (None, "127.0.0.1", "allowed"),
    }
