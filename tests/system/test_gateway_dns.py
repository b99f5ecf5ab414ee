"""The gateway's DNS, between dig or plain sockets and dnsmasq or a scripted server."""

import socket
from contextlib import ExitStack

import pytest

from gateways import RESOLVER, RESOLVER6
from harness import line
from lab import wait_until
from lab.site import SECOND_SERVER, SERVER, SERVER6
from nameserver import (
    REFUSED,
    SERVFAIL,
    TXT,
    NameServer,
    address,
    code_of,
    dig,
    framed,
    lookup,
    query,
    read_framed,
    record,
    serial_of,
    zone,
)

WWW = zone({"www.test": [SERVER, SERVER6]})


def always(text):
    return lambda question: question.reply([address(question.name, text)])


def failing(code):
    return lambda question: question.reply(code=code)


def silent(question):
    return None


def configure(site, script):
    site.host.run(["sh", "-ec", script])


def use_resolvers(site, *resolvers, options=""):
    text = "".join(f"nameserver {resolver}\n" for resolver in resolvers)
    text += f"options {options}\n" if options else ""
    site.host.path("/etc/resolv.conf").write_text(text)


def datagram_client(guest):
    client = guest.inside.socket(kind=socket.SOCK_DGRAM)
    client.connect((RESOLVER, 53))
    return client


def stream_client(guest):
    client = guest.inside.socket()
    client.connect((RESOLVER, 53))
    return client


@pytest.mark.peers
def test_dnsmasq_on_the_hosts_loopback_answers_every_way(site):
    options = "--no-daemon --conf-file=/dev/null --no-resolv --no-hosts --local=/test/"
    records = [f"--host-record=www.test,{SERVER},{SERVER6}", "--cname=w.test,www.test"]
    dnsmasq = site.host.spawn(["dnsmasq", *options.split(), *records])
    site.host.wait_for_listener(53, dnsmasq)
    guest = site.guest()
    for way in ("", "+tcp", "+noedns", f"@{RESOLVER6}", f"@{RESOLVER6} +tcp"):
        assert lookup(guest, f"{way} w.test") == ["www.test.", SERVER]
    assert lookup(guest, "www.test AAAA") == [SERVER6]
    assert lookup(guest, f"-x {SERVER}") == ["www.test."]
    assert "status: NXDOMAIN" in dig(guest, "none.test")
    assert "status: BADVERS" in dig(guest, "+edns=1 +noednsnegotiation www.test")
    assert ";wWw.TesT." in dig(guest, "wWw.TesT")
    assert SERVER in guest.inside.run(["getent", "ahostsv4", "w.test"]).stdout
    guest.finish()


@pytest.mark.parametrize("code, status", [(SERVFAIL, "SERVFAIL"), (REFUSED, "REFUSED")])
@pytest.mark.peers
def test_a_failure_arrives_as_it_is_unless_a_second_resolver_answers(
    site, code, status
):
    with NameServer(site.host, failing(code)), NameServer(site.outside, WWW, SERVER6):
        guest = site.guest()
        assert f"status: {status}" in dig(guest, "www.test")
        use_resolvers(site, "127.0.0.1", SERVER6)
        assert lookup(guest, "www.test") == [SERVER]
        guest.finish()


@pytest.mark.peers
def test_a_long_answer_is_truncated_to_the_clients_size_and_whole_over_tcp(site):
    def respond(question):
        count = int(question.name.split(".")[0])
        texts = [f"198.51.{100 + n // 250}.{n % 250}" for n in range(count)]
        return question.reply([address(question.name, text) for text in texts])

    with NameServer(site.host, respond):
        guest = site.guest("--mtu 1500")
        for arguments, fits in [
            ("+noedns 15.test", True),
            ("+noedns 40.test", False),
            ("+bufsize=1232 40.test", True),
            ("+bufsize=1232 150.test", False),
            ("+bufsize=4096 150.test", True),
        ]:
            assert (" tc " not in dig(guest, f"+ignore {arguments}")) == fits
        assert len(set(lookup(guest, "2500.test"))) == 2500
        guest.finish()


@pytest.mark.peers
def test_resolv_conf_is_followed_through_every_kind_of_change(site):
    with ExitStack() as stack:
        for last in range(1, 7):
            server = NameServer(site.host, always(f"192.0.2.{last}"), f"127.0.0.{last}")
            stack.enter_context(server)
        configure(
            site,
            """mkdir /run/a /run/b
            echo nameserver 127.0.0.2 >/run/a/stub.conf
            ln -s a/stub.conf /run/current.conf
            ln -sf ../run/current.conf /etc/resolv.conf""",
        )
        guest = site.guest()
        for last, change in [
            (2, ":"),
            (3, "echo nameserver 127.0.0.3 >/run/a/stub.conf"),
            (4, "echo nameserver 127.0.0.4 >/run/a/n; mv /run/a/n /run/a/stub.conf"),
            (5, "echo nameserver 127.0.0.5 >/run/b/c; ln -sf b/c /run/current.conf"),
            (6, "echo nameserver 127.0.0.6 >/etc/n; mv /etc/n /etc/resolv.conf"),
            (1, "rm /etc/resolv.conf"),
        ]:
            configure(site, change)
            assert lookup(guest, f"@{RESOLVER} www.test") == [f"192.0.2.{last}"], change
        guest.finish()


@pytest.mark.peers
def test_resolv_conf_may_appear_after_the_start(site):
    configure(site, "rm /etc/resolv.conf")
    with NameServer(site.host, WWW, "127.0.0.53"):
        guest = site.guest()
        assert "status: SERVFAIL" in dig(guest, f"@{RESOLVER} www.test")
        use_resolvers(site, "127.0.0.53")
        assert lookup(guest, f"@{RESOLVER} www.test") == [SERVER]
        guest.finish(stderr=line("no /etc/resolv.conf"))


def test_a_waiting_query_moves_to_the_new_resolver(site):
    with NameServer(site.host, silent) as old, NameServer(site.outside, WWW, SERVER):
        guest = site.guest()
        with datagram_client(guest) as client:
            client.send(query("www.test", serial=1))
            wait_until(lambda: old.questions, "the first query")
            use_resolvers(site, SERVER)
            client.send(query("www.test", serial=2))
            replies = [client.recv(512) for _ in range(2)]
        assert {(serial_of(r), code_of(r)) for r in replies} == {(1, 0), (2, 0)}
        guest.finish()


@pytest.mark.peers
def test_the_second_resolver_answers_for_a_silent_first(site):
    use_resolvers(site, SECOND_SERVER, SERVER)
    with NameServer(site.outside, silent, SECOND_SERVER) as first:
        with NameServer(site.outside, WWW, SERVER):
            guest = site.guest()
            assert lookup(guest, "www.test") == [SERVER]
            assert first.names == {"www.test"}
            guest.finish()


def test_a_guest_with_a_short_timeout_still_gets_the_second_resolvers_answer(site):
    use_resolvers(site, SECOND_SERVER, SERVER, options="timeout:1 attempts:1")
    with NameServer(site.outside, silent, SECOND_SERVER):
        with NameServer(site.outside, WWW, SERVER):
            assert SERVER in site.run("", "getent ahostsv4 www.test").finish()


@pytest.mark.peers
def test_it_gives_up_when_the_hosts_programs_would(site):
    use_resolvers(site, SERVER, options="timeout:1 attempts:1")
    with NameServer(site.outside, silent, SERVER) as server:
        guest = site.guest()
        # Left alone, dig would take that time-out from the guest's resolv.conf.
        assert "status: SERVFAIL" in dig(guest, "+timeout=20 www.test")
        assert len(server.questions) == 1
        guest.finish()


@pytest.mark.peers
def test_use_vc_keeps_queries_off_udp(site):
    use_resolvers(site, SERVER, options="edns0 use-vc")
    with NameServer(site.outside, WWW, SERVER) as server:
        guest = site.guest()
        for _ in range(2):
            assert lookup(guest, "www.test") == [SERVER]
        assert [question.port for question in server.questions] == [0, 0]
        guest.finish()


@pytest.mark.peers
def test_rotate_spreads_the_queries(site):
    use_resolvers(site, SERVER, SECOND_SERVER, options="rotate")
    with NameServer(site.outside, always(SERVER), SERVER):
        with NameServer(site.outside, always(SECOND_SERVER), SECOND_SERVER):
            guest = site.guest()
            assert set(lookup(guest, "www.test " * 4)) == {SERVER, SECOND_SERVER}
            guest.finish()


@pytest.mark.peers
def test_a_link_local_resolver_is_reached_in_its_zone(site):
    site.outside.ip("address add fe80::53/64 dev host nodad")
    text = (
        "# nameserver 127.0.0.1\nnameserver x\nnameserver\tfe80::53%eth0 # router\r\n"
    )
    site.host.path("/etc/resolv.conf").write_text(text)
    with NameServer(site.outside, WWW, "fe80::53", device="host"):
        guest = site.guest()
        assert lookup(guest, "www.test") == [SERVER]
        guest.finish()


@pytest.mark.peers
def test_it_resolves_as_soon_as_the_host_has_a_route(site):
    use_resolvers(site, SERVER)
    site.host.ip("route del default")
    with NameServer(site.outside, WWW, SERVER):
        guest = site.guest()
        assert "status: SERVFAIL" in dig(guest, "www.test")
        site.host.ip("route add default via 192.0.2.1")
        assert lookup(guest, "www.test") == [SERVER]
        guest.finish()


def test_thousands_of_queries_from_new_ports_leave_other_flows_alone(site):
    with ExitStack() as stack:
        keep = stack.enter_context
        server = keep(NameServer(site.host, WWW))
        guest = site.guest(prefix="prlimit --nofile=1024")
        far = keep(site.outside.socket(kind=socket.SOCK_DGRAM))
        near = keep(guest.inside.socket(kind=socket.SOCK_DGRAM))
        far.bind((SERVER, 7))
        near.sendto(b"before", (SERVER, 7))
        source = far.recvfrom(16)[1]
        idle = guest.descriptors()

        for _ in range(30):
            clients = [datagram_client(guest) for _ in range(100)]
            for client in clients:
                client.send(query("www.test"))
            assert guest.descriptors() <= idle + 40
            for client in clients:
                with client:
                    assert client.recv(512).endswith(socket.inet_aton(SERVER))

        far.sendto(b"after", source)
        assert near.recv(16) == b"after"
        listener = keep(site.outside.socket())
        listener.bind((SERVER, 80))
        listener.listen()
        keep(guest.inside.socket()).connect((SERVER, 80))
        # The guest gave every query the same id.
        assert len({serial_of(q.message) for q in server.questions}) > 2800
        assert len({q.port for q in server.questions}) > 100
    guest.finish()


@pytest.mark.peers
def test_pipelined_queries_are_all_answered_to_a_late_reader(site):
    def respond(question):
        return question.reply([record(question.name, TXT, b"\xf9" * 250 * 20)])

    with NameServer(site.host, respond):
        guest = site.guest()
        with guest.inside.socket() as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            client.connect((RESOLVER, 53))
            queries = b"".join(framed(query("t.test", TXT, n)) for n in range(200))
            client.sendall(queries[:1])
            client.sendall(queries[1:])
            client.shutdown(socket.SHUT_WR)
            dig(guest, "meanwhile.test TXT")
            with client.makefile("rb") as stream:
                replies = list(iter(lambda: read_framed(stream), b""))
        assert sorted(map(serial_of, replies)) == list(range(200))
        assert all(reply.endswith(b"\xf9" * 5000) for reply in replies)
        guest.finish()


@pytest.mark.peers
def test_bad_messages_and_idle_connections_harm_nobody_else(site):
    with NameServer(site.host, WWW), ExitStack() as stack:
        guest = site.guest()
        with datagram_client(guest) as client:
            client.send(b"\0")
            client.send(query("www.test")[:-1])
            assert code_of(client.recv(512)) == 1
        with stream_client(guest) as client, pytest.raises(ConnectionResetError):
            client.sendall(b"GET / HTTP/1.0\r\n\r\n")
            client.recv(1)
        with stream_client(guest) as client:
            client.sendall(framed(query("www.test")))
        idle = [stack.enter_context(stream_client(guest)) for _ in range(257)]
        assert lookup(guest, "+tcp www.test") == [SERVER]
        with pytest.raises(ConnectionResetError):
            idle[0].recv(1)
        guest.finish()
