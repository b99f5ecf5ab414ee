"""Guests on worker threads. `make test-tsan` also runs the other guest tests so."""

import json
import signal
import socket
import threading
from pathlib import Path

import pytest
from crowds import UDP, cross
from gateways import GATEWAY, RESOLVER, call_api, lease_of
from harness import MIB, PORT, line
from lab import inner_pid, wait_until
from lab.site import HOST, SERVER
from nameserver import NameServer, query, zone
from payload import background, random_bytes, receive_all, receive_exactly, send_and_end
from relaying import receive_until_reset

pytestmark = pytest.mark.threads

FIN_WAIT2 = 5


def tcp_state(connection):
    return connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0]


def workers_of(gateway):
    tasks = Path(f"/proc/{gateway.process.pid}/task").iterdir()
    return [task for task in tasks if (task / "comm").read_text() == "sheaf-worker\n"]


def field(task, name):
    return (task / "status").read_text().partition(f"\n{name}:")[2].split()[0]


def sleeps(tasks):
    return [field(task, "voluntary_ctxt_switches") for task in tasks]


def start(crowd, options="", guests=2):
    made = crowd.start(f"--threads 2 {options}", (1500,) * guests, ("",) * guests)
    wait_until(lambda: len(workers_of(crowd.gateway)) == 2, "its workers")
    return made


def until_done(done, step):
    def repeat():
        step()
        while not done.is_set():
            step()

    return background(repeat)


def echoing(client, server, size):
    data = random_bytes(size)

    def step():
        for sender, receiver in ((client, server), (server, client)):
            sent = background(sender.sendall, data)
            assert receive_exactly(receiver, size) == data
            sent()

    return step


def test_an_idle_gateway_has_no_worker(site):
    gateway = site.sheaf(f"gateway {site.taps(2)}").wait_until_asleep()
    assert not workers_of(gateway)
    gateway.stop()


def test_workers_are_confined_and_sleep_when_idle(site):
    gateway = site.gateway("--threads 2 --link ring:ring,listen --link stream:vm")
    wait_until(lambda: len(workers_of(gateway)) == 2, "its workers")
    tasks = [*workers_of(gateway), Path(f"/proc/{gateway.process.pid}")]
    for task in tasks:
        assert (field(task, "Seccomp"), field(task, "NoNewPrivs")) == ("2", "1")
        assert int(field(task, "CapEff"), 16) == 0
    history = []

    def have_slept_through():
        history.append(sleeps(tasks))
        return history[-30:] == [history[-1]] * 30

    wait_until(have_slept_through, "a spell without a wake-up")
    gateway.stop()


def test_every_service_works_at_once(site, crowd):
    """Each guest streams, connects, resolves and is called, while its ports change."""
    ports = " ".join(f"-p {HOST}:{1100 + n}:{lease_of(n)[0]}:{PORT}" for n in range(3))
    rules = f"--allow www.test --allow {SERVER}"
    options = f"{ports} {rules} --log log --pcap frames --api-socket api"
    guests = start(crowd, options, guests=3)
    done = threading.Event()
    connections = [0] * len(guests)

    def visiting(number, guest):
        outer = crowd.serve(site.outside, port=PORT + 10 + number)
        inner = crowd.serve(guest, lease_of(number)[0])
        echo = crowd.serve(site.outside, kind=UDP, port=PORT + 10 + number)
        ways = (guest, outer, outer.getsockname()), (site.remote, inner, None)

        def step():
            for where, listener, to in ways:
                with where.socket() as client:
                    client.connect(to or (HOST, 1100 + number))
                    with listener.accept()[0] as server:
                        cross(client, server, 1000)
                connections[number] += 1
            with guest.socket(socket.AF_INET, UDP) as client:
                client.sendto(b"ask", echo.getsockname())
                echo.sendto(*echo.recvfrom(9))
                assert client.recv(9) == b"ask"
                client.sendto(query("www.test"), (RESOLVER, 53))
                assert socket.inet_aton(SERVER) in client.recv(512)

        return step

    with NameServer(site.host, zone({"www.test": [SERVER]})):
        listener = crowd.serve(site.outside)
        steps = [echoing(*crowd.connect(each, listener), 100_000) for each in guests]
        steps += [visiting(*each) for each in enumerate(guests)]
        running = [until_done(done, step) for step in steps]
        try:
            for number in range(3):
                port = {"proto": "udp", "host_port": 1200 + number, "guest_port": PORT}
                request = {"execute": "add_hostfwd", "arguments": port}
                assert "return" in call_api(site.user, json.dumps(request))
                pid = inner_pid(crowd.gateway.process.pid)
                assert (
                    len(site.sheaf(f"stat -Jl -c1 -i0.05 {pid}").report()["links"]) == 3
                )
        finally:
            done.set()
            for finish in running:
                finish()
    crowd.close()
    crowd.gateway.stop()
    for number, count in enumerate(connections):
        own = [flow for flow in site.flows() if flow["guest"] == lease_of(number)[0]]
        assert sum(flow["protocol"] == "tcp" for flow in own) == count + 1
    assert (site.home / "frames").stat().st_size > 600_000


def test_streams_survive_the_moves_of_guests_that_talk_to_each_other(site, crowd):
    """A pair that talks shares a thread, so each new pair makes one of three move."""
    guests = start(crowd, "--guest-to-guest", guests=3)
    listener = crowd.serve(site.outside)
    done = threading.Event()
    pairs = [crowd.connect(guest, listener) for guest in guests]
    running = [until_done(done, echoing(*pair, 200_000)) for pair in pairs]
    try:
        for number in range(4):
            target = (number + 1) % 3
            inner = crowd.serve(guests[target], lease_of(target)[0], port=PORT + number)
            step = echoing(*crowd.connect(guests[number % 3], inner), 20_000)
            for _ in range(30):
                step()
    finally:
        done.set()
        for finish in running:
            finish()


def test_guests_come_and_are_killed_beside_one_that_streams(site, crowd):
    """Each is sending to the outside or the other guest, and its ports are used."""
    address, options = lease_of(1)[0], "--threads 2 --guest-to-guest --log log"
    ports = f"-p {HOST}:1100:{address}:80 -p {HOST}:1100:{address}:80/udp"
    links = f"{site.taps(1)} --link ring:ring,listen"
    crowd.gateway = site.gateway(f"{options} {ports} {links}")
    guest = site.tap_guest(0)
    outer, inner = crowd.serve(site.outside), crowd.serve(guest, lease_of(0)[0])
    link = f"--link ring:ring,addr={address}/24,gw={GATEWAY}"
    done = threading.Event()
    finish = until_done(done, echoing(*crowd.connect(guest, outer), 100_000))
    try:
        for number, listener in enumerate((outer, inner) * 2):
            peer = listener.getsockname()[0]
            with open("/dev/zero") as zeros:
                nc = site.sheaf(f"nc {peer} {PORT} {link}", stdin=zeros)
            server = crowd.enter_context(listener.accept()[0])
            server.settimeout(listener.gettimeout())
            assert receive_exactly(server, MIB) == bytes(MIB)
            crowd.open(site.remote, kind=UDP).sendto(b"ask", (HOST, 1100))
            crowd.open(site.remote).connect_ex((HOST, 1100))
            nc.kill()
            crowd.gateway.wait_for("is down", number + 1)
            if listener is outer:
                assert not any(receive_until_reset(server))
    finally:
        done.set()
        finish()
    crowd.stderr = line("is down") * 4


def test_what_a_worker_has_acknowledged_arrives_after_the_exit(site, crowd):
    guests = start(crowd)
    listener = crowd.serve(site.outside)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    pairs = [crowd.connect(guest, listener) for guest in guests]
    data = random_bytes(MIB // 32)
    for client, _ in pairs:
        send_and_end(client, data)
        wait_until(lambda: tcp_state(client) == FIN_WAIT2, "the acknowledgement")
    crowd.gateway.stop(how=signal.SIGINT)
    for _, server in pairs:
        assert receive_all(server) == data
