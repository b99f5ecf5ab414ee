"""Published ports, from the command line and through the API socket."""

import errno
import json
import os
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest
from gateways import GATEWAY, GATEWAY6, GUEST, call_api
from harness import line
from kernel import family_of
from lab import wait_until
from lab.site import HOST, HOST6, REMOTE, REMOTE6

TCP, UDP = socket.SOCK_STREAM, socket.SOCK_DGRAM


@pytest.fixture
def keep():
    with ExitStack() as stack:
        yield stack.enter_context


def serve(guest, port, kind=TCP, address="::"):
    server = guest.inside.socket(family_of(address), kind)
    server.bind((address, port))
    if kind == TCP:
        server.listen(256)
    return server


def visit(origin, address, port, server):
    """Exchanges a word, and returns who the guest thinks called."""
    with origin.socket(family_of(address), server.type) as client:
        client.connect((address, port))
        client.send(b"ping")
        if server.type == UDP:
            word, peer = server.recvfrom(10)
            server.sendto(word.upper(), peer)
        else:
            accepted, peer = server.accept()
            with accepted:
                accepted.send(accepted.recv(10).upper())
        assert client.recv(10) == b"PING"
    return peer[0].removeprefix("::ffff:")


def is_closed(origin, address, port):
    with origin.socket(family_of(address)) as client:
        return client.connect_ex((address, port)) == errno.ECONNREFUSED


def ask(site, verb, **arguments):
    request = json.dumps({"execute": verb, "arguments": arguments})
    return json.loads(call_api(site.user, request))


def listed(site):
    return ask(site, "list_hostfwd")["return"]["entries"]


def test_without_an_address_only_the_loopback_is_bound(site, keep):
    guest = site.guest("-p 8080:80 -p 8080:53/udp")
    server = keep(serve(guest, 80, address="0.0.0.0"))
    assert visit(site.host, "127.0.0.1", 8080, server) == GATEWAY
    assert visit(site.host, "::1", 8080, server) == GATEWAY
    server = keep(serve(guest, 53, UDP))
    assert visit(site.host, "127.0.0.1", 8080, server) == GATEWAY
    assert visit(site.host, "::1", 8080, server) == GATEWAY6
    assert is_closed(site.remote, HOST, 8080) and is_closed(site.remote, HOST6, 8080)
    guest.finish()


@pytest.mark.parametrize("protocol, kind", [("tcp", TCP), ("udp", UDP)])
@pytest.mark.parametrize("addresses", [(HOST, HOST6), ("0.0.0.0", "::")])
def test_both_families_show_a_remote_client(site, keep, addresses, protocol, kind):
    ports = f"8080:80/{protocol}"
    guest = site.guest(["-p", f"{addresses[0]}:{ports}", f"-p[{addresses[1]}]:{ports}"])
    server = keep(serve(guest, 80, kind))
    assert visit(site.remote, HOST, 8080, server) == REMOTE
    assert visit(site.remote, HOST6, 8080, server) == REMOTE6
    guest.finish()


def test_a_range_maps_port_by_port(site, keep):
    guest = site.guest("-p 8000-8999:1-1000", prefix="prlimit --nofile=64:4096")
    for port in (1, 500, 1000):
        visit(site.host, "127.0.0.1", 7999 + port, keep(serve(guest, port)))
    assert is_closed(site.host, "127.0.0.1", 9000)
    guest.finish()


def test_a_host_without_ipv6_publishes_on_ipv4(site, keep):
    site.host.sysctl("net.ipv6.conf.all.disable_ipv6", 1)
    guest = site.guest("-p 8080:80")
    visit(site.host, "127.0.0.1", 8080, keep(serve(guest, 80)))
    guest.finish()


@pytest.mark.parametrize("protocol", ["TCP", "UDP"])
def test_a_port_in_use(site, protocol):
    first = site.guest(f"-p [::1]:8081:80/{protocol}")
    second = site.run(f"-p 8080-8081:80-81/{protocol}", "touch ran")
    second.finish(1, line(f"{protocol} port 8081 of ::1: it is in use; stop"))
    assert not (site.home / "ran").exists()
    first.finish()


def test_a_port_is_free_for_the_next_run_at_once(site):
    for _ in range(2):
        guest = site.guest("-p 8080:80")
        with serve(guest, 80) as server:
            visit(site.host, "127.0.0.1", 8080, server)
        guest.finish()


def cpu_ticks(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return int(fields[11]) + int(fields[12])


def test_out_of_descriptors_clients_are_reset_and_nothing_spins(site, keep):
    options = "-p 8080:80 --log log --api-socket api"
    guest = site.guest(options, prefix="prlimit --nofile=40")
    server = keep(serve(guest, 80))
    pairs = []
    for _ in range(40 - guest.descriptors()):
        client = keep(site.host.socket())
        client.connect(("127.0.0.1", 8080))
        pairs.append((client, keep(server.accept()[0])))
    with pytest.raises(ConnectionResetError), site.host.socket() as refused:
        refused.connect(("127.0.0.1", 8080))
        refused.recv(1)

    with site.host.socket(socket.AF_UNIX) as waiting:
        waiting.connect(str(site.home / "api"))
        before = cpu_ticks(guest.gateway_pid)
        site.host.run(["sleep", 0.5])
        assert cpu_ticks(guest.gateway_pid) - before <= os.sysconf("SC_CLK_TCK") / 20
        for client, accepted in pairs:
            client.send(b"x")
            assert accepted.recv(1) == b"x"
            client.close()
            accepted.close()
        assert b"error" in waiting.recv(1000)
    visit(site.host, "127.0.0.1", 8080, server)
    guest.finish(stderr=line("port 8080: out of descriptors") + line("has to wait"))
    reasons = [json.loads(entry)["reason"] for entry in (site.home / "log").open()]
    assert sum("descriptors" in (reason or "") for reason in reasons) == 1


@pytest.mark.parametrize("protocol, kind", [("tcp", TCP), ("udp", UDP)])
def test_add_list_and_remove(site, keep, protocol, kind):
    guest = site.guest("-p 7000:70 --api-socket api")
    server = keep(serve(guest, 80, kind))
    port = {"proto": protocol, "host_addr": HOST6, "host_port": 8080, "guest_port": 80}
    assert ask(site, "add_hostfwd", **port, guest_addr="") == {"return": {"id": 2}}
    assert visit(site.remote, HOST6, 8080, server) == REMOTE6
    assert "in use" in ask(site, "add_hostfwd", **port)["error"]["desc"]
    first, second = listed(site)
    assert first["host_addr"] == "localhost"
    assert second == {"id": 2, "guest_addr": GUEST, **port}

    assert ask(site, "remove_hostfwd", id=2) == {"return": {}}
    assert not site.host.is_listening(8080, udp=kind == UDP)
    assert "no port" in ask(site, "remove_hostfwd", id=2)["error"]["desc"]
    assert ask(site, "add_hostfwd", **port) == {"return": {"id": 3}}
    guest.finish()


def test_a_connection_outlives_its_port(site, keep):
    guest = site.guest("-p 8080:80 --api-socket api")
    server, client = keep(serve(guest, 80)), keep(site.host.socket())
    client.connect(("127.0.0.1", 8080))
    accepted = keep(server.accept()[0])
    ask(site, "remove_hostfwd", id=1)
    client.send(b"x")
    assert accepted.recv(1) == b"x"
    guest.finish()


def test_a_long_list_arrives_whole(site):
    guest = site.guest("-p 127.0.0.1:10000-13999:1-4000 --api-socket api")
    assert [entry["guest_port"] for entry in listed(site)] == list(range(1, 4001))
    guest.finish()


def test_bad_requests_are_answered_and_change_nothing(site):
    guest = site.guest("--api-socket api")
    for request in ["", "{", "[]", "no\n", '{"execute":"\\u001b"}', " " * 4097]:
        assert ";" in json.loads(call_api(site.user, request))["error"]["desc"]
    assert listed(site) == []
    guest.finish()


def test_silent_clients_are_bounded_and_lock_nobody_out(site):
    guest = site.guest("--api-socket api")
    idle = guest.descriptors()
    script = """
import socket, time
clients = [socket.socket(socket.AF_UNIX) for _ in range(100)]
for client in clients:
    client.connect("api")
print("closed", [client.recv(1) for client in clients[:36]], flush=True)
time.sleep(100)
"""
    crowd = site.user.spawn(["/usr/bin/python3", "-c", script])
    crowd.wait_for_output("closed")
    assert guest.descriptors() <= idle + 64
    assert listed(site) == []
    crowd.stop()
    wait_until(lambda: guest.descriptors() == idle, "the clients to be dropped")
    guest.finish()


def test_a_stale_socket_is_replaced_and_a_live_one_is_not(site):
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(site.home / "api"))
    os.chown(site.home / "api", site.user.user_id, -1)
    guest = site.guest("--api-socket api")
    site.run("--api-socket api", "true").finish(1, line("api is in use.*; stop"))
    assert listed(site) == []
    guest.finish()
