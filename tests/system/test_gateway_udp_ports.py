"""Which port and address of the host's a guest's datagrams leave from."""

import errno
import json
import signal
import socket
import subprocess

import datagrams
import drop_ins
import pytest
from datagrams import PORT, exchange, is_quiet, name_of, next_error, want_errors
from families import IPV4, IPV6, both_families
from gateways import GATEWAY, GUEST, call_api, flows
from lab import wait_until

udp = datagrams.udp
OWN = 5000


def anywhere(family):
    return "0.0.0.0" if family is IPV4 else "::"


def test_a_free_port_is_kept_in_both_families_and_after_its_flow(site, udp):
    guest = site.guest()
    idle = guest.descriptors()
    servers = {family.host: udp(site.outside, family.server) for family in (IPV4, IPV6)}
    for _ in range(2):
        clients = [udp(guest.inside, family.guest, OWN) for family in (IPV4, IPV6)]
        for client, (host, server) in zip(clients, servers.items()):
            assert exchange(client, server) == (host, OWN)
        for client, (host, server) in zip(clients, servers.items()):
            client.close()
            server.sendto(b"its refusal ends the flow", (host, OWN))
        wait_until(lambda: guest.descriptors() == idle, "the flows to end")
    guest.finish()


@both_families
@pytest.mark.parametrize("published", [False, True])
def test_a_host_service_keeps_its_port(site, udp, family, published):
    service = drop_ins.listen(site.host, family.host, OWN, drop_ins.UDP)  # reusable
    guest = site.guest(f"-p {OWN}:{OWN}/udp" if published else "")
    client, server = udp(guest.inside, family.guest, OWN), udp(
        site.outside, family.server
    )
    assert exchange(client, server)[1] != OWN
    with service:
        exchange(server, service)
    assert is_quiet(client)
    guest.finish()


@both_families
@pytest.mark.parametrize("bound", ["loopback", "host", "any"])
def test_a_guest_sends_first_from_a_published_port(site, udp, family, bound):
    address = anywhere(family) if bound == "any" else getattr(family, bound)
    guest = site.guest(f"-p {family.spell(address)}:{OWN}:{OWN}/udp --log log")
    inner = want_errors(udp(guest.inside, family.guest, OWN))
    for peer in (udp(site.outside, family.server), udp(site.remote, family.remote)):
        assert exchange(inner, peer) == (family.host, OWN)
        assert exchange(peer, inner, target=(family.host, OWN)) == name_of(peer)
    inner.sendto(b"?", (family.server, PORT))
    assert next_error(inner)[0] == errno.ECONNREFUSED

    stranger = udp(site.outside, family.second)
    if bound == "loopback":
        stranger.sendto(b"not published here", (family.host, OWN))
        exchange(udp(site.host, address), inner, target=(address, OWN))
    else:
        exchange(stranger, inner, target=(family.host, OWN))
    with site.host.socket(family.number, socket.SOCK_DGRAM) as rival:
        rival.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        with pytest.raises(OSError, match="in use"):
            rival.bind((family.host, OWN))
    guest.finish()
    assert sorted(flow["direction"] for flow in flows(site)) == ["in"] + ["out"] * 3


def test_another_published_port_serves_if_the_guests_number_is_taken(site, udp):
    guest = site.guest(f"-p 0.0.0.0:{PORT}:{OWN}/udp -p 0.0.0.0:{PORT + 1}:53/udp")
    server = udp(site.outside, IPV4.server)
    assert exchange(udp(guest.inside, GUEST, OWN), server)[1] == OWN
    assert exchange(udp(guest.inside, GUEST, 53), server)[1] == PORT + 1
    guest.finish()


def test_a_port_that_a_flow_holds_can_be_published(site, udp):
    guest = site.guest("--api-socket api")
    client, server = udp(guest.inside, GUEST, OWN), udp(site.outside, IPV4.server)
    seen = exchange(client, server)
    port = {"proto": "udp", "host_addr": "0.0.0.0", "host_port": OWN, "guest_port": OWN}
    for verb, arguments in [("add_hostfwd", port), ("remove_hostfwd", {"id": 1})]:
        request = json.dumps({"execute": verb, "arguments": arguments})
        assert "return" in json.loads(call_api(site.user, request))
        assert exchange(client, server) == seen == (IPV4.host, OWN)
    guest.finish()


@both_families
def test_a_guest_does_not_answer_itself(site, udp, family):
    guest = site.guest(f"--host-port {OWN}/udp")
    client = want_errors(udp(guest.inside, family.guest, OWN))
    for address in (family.gateway, family.host):
        client.sendto(b"?", (address, OWN))
        assert next_error(client)[0] == errno.ECONNREFUSED
    udp(site.host, anywhere(family), OWN)  # it is free for a service
    guest.finish()


@both_families
def test_flows_follow_the_hosts_address(site, udp, family):
    guest = site.guest(f"-p {family.spell(anywhere(family))}:{PORT}:{PORT}/udp")
    own, called, calling = (udp(site.outside, family.server) for _ in range(3))
    client, published = (udp(guest.inside, family.guest, port) for port in (OWN, PORT))
    exchange(client, own)
    exchange(published, called)
    exchange(calling, published, target=(family.host, PORT))
    new, length = family.host[:-1] + "7", 24 if family is IPV4 else 64
    site.host.sysctl("net.ipv4.conf.eth0.promote_secondaries", 1)
    site.host.ip(f"address add {new}/{length} dev eth0")
    site.host.ip(f"address del {family.host}/{length} dev eth0")
    assert exchange(client, own) == (new, OWN)
    assert exchange(published, called) == exchange(published, calling) == (new, PORT)
    guest.finish()


@both_families
def test_a_chosen_source_holds_for_published_ports_too(site, udp, family):
    source = family.host[:-1] + "7"
    site.host.ip(f"address add {source} dev eth0 preferred_lft 0")
    container = drop_ins.Container(site)
    options = f"-f --config-net -o {source} -u {PORT} {container.pid}"
    pasta = drop_ins.start(site, "pasta", options).wait_until_asleep()
    server = udp(site.outside, family.server)
    for port in (OWN, PORT):
        client = udp(container.inside, anywhere(family), port)
        assert exchange(client, server) == (source, port)
    pasta.stop()


@pytest.mark.parametrize("kind", [drop_ins.UDP, drop_ins.TCP], ids=["udp", "tcp"])
def test_pasta_publishes_9001_ports_with_a_descriptor_each(site, kind):
    container = drop_ins.Container(site)
    flag = "-u" if kind == drop_ins.UDP else "-t"
    options = f"-f --config-net {flag} 10000-19000 {container.pid}"
    pasta = drop_ins.start(site, "pasta", options, ["prlimit", "--nofile=1024:10000"])
    pasta.wait_until_asleep()
    for port in [*range(10000, 19000, 500), 19000]:
        for family in (IPV4, IPV6):
            server = drop_ins.listen(container.inside, family.host, port, kind)
            assert drop_ins.exchange(site.remote, family.host, server) == family.remote
    pasta.stop()


def test_many_ports_leave_guests_the_descriptors_that_are_free(site, udp):
    options = f"{site.taps(2)} -p 10000-10899:10000-10899/udp"
    gateway = site.gateway(options, prefix="prlimit --nofile=2000")
    guest, server = site.tap_guest(0), udp(site.outside, IPV4.server)
    for _ in range(20):
        exchange(udp(guest, GUEST), server)
    gateway.stop()


def test_what_waited_for_one_guest_does_not_reach_the_next(site, udp):
    gateway = site.gateway(f"--link ring:ring,listen -p {PORT}:{PORT}/udp")
    link = f"ring:ring,addr={GUEST}/24,gw={GATEWAY}"
    client = udp(site.host, "127.0.0.1")

    def serve(word):
        guest = site.sheaf(f"nc -u -l {PORT} --link {link}", stdin=subprocess.PIPE)

        def has_heard():
            client.sendto(word.encode(), ("127.0.0.1", PORT))
            return word in guest.process.stdout

        wait_until(has_heard, "the guest to be served")
        return guest

    first = serve("first")
    first.send(signal.SIGSTOP)
    for _ in range(3000):
        client.sendto(b"secret" * 200, ("127.0.0.1", PORT))
    first.kill()
    assert "secret" not in serve("second").stop()
    gateway.stop(stderr=r"(sheaf: .*\n)*")
