"""The gateway's DNS with resolvers that ignore names, are slow, silent or old."""

import socket
import struct
import time
from contextlib import ExitStack

import pytest

from gateways import RESOLVER
from harness import line
from lab import wait_until
from lab.site import SERVER
from nameserver import (
    SERVFAIL,
    A,
    NameServer,
    code_of,
    framed,
    query,
    read_framed,
    serial_of,
)

GOOD, SLOW = 60001, 60002
RECORD = b"\xc0\x0c" + struct.pack("!HHIH", A, 1, 0, 4) + socket.inet_aton(SERVER)
# Its share of this much memory holds about 2,000 queries.
LITTLE_MEMORY = f"prlimit --rss={64 << 20}"


def only_good(question):
    return question.reply([RECORD]) if question.name == "good.example" else None


def use_resolvers(site, count=1, options=""):
    addresses = [f"127.0.0.{number + 1}" for number in range(count)]
    text = "".join(f"nameserver {address}\n" for address in addresses)
    site.host.path("/etc/resolv.conf").write_text(f"{text}options {options}\n")
    return addresses


class Client:
    """Asks the gateway over one socket."""

    def __init__(self, where, over_tcp=False):
        self.over_tcp = over_tcp
        kind = socket.SOCK_STREAM if over_tcp else socket.SOCK_DGRAM
        self.socket = where.socket(kind=kind)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
        self.socket.connect((RESOLVER, 53))
        self.stream = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stream.close()
        self.socket.close()

    def ask(self, name, serial=1):
        message = query(name, serial=serial)
        self.socket.sendall(framed(message) if self.over_tcp else message)

    def read(self):
        return read_framed(self.stream) if self.over_tcp else self.socket.recv(512)

    def expect_address(self, serial):
        """Returns how many other replies came first."""
        others = 0
        while serial_of(reply := self.read()) != serial:
            others += 1
        assert code_of(reply) == 0 and reply.endswith(RECORD)
        return others

    def ask_dead_names(self, count):
        """A good name after every hundred paces them. Returns how many failed."""
        failed = 0
        for serial in range(count):
            self.ask(f"n{serial}.dead.example", serial)
            if serial % 100 == 99:
                self.ask("good.example", GOOD)
                failed += self.expect_address(GOOD)
        return failed


def ask_slow_name(client, server):
    """Returns a function that lets the resolver answer."""
    client.ask("slow.example", SLOW)
    wait_until(lambda: "slow.example" in server.names, "the slow name")
    question = next(q for q in server.questions if q.name == "slow.example")
    return lambda: question.send(question.reply([RECORD]))


@pytest.mark.parametrize("over_tcp, options", [(0, ""), (1, ""), (1, "use-vc")])
def test_dead_names_block_neither_good_nor_slow_ones(site, over_tcp, options):
    use_resolvers(site, options=f"timeout:30 {options}")
    with NameServer(site.host, only_good) as server:
        guest = site.guest(prefix="prlimit --nofile=1024")
        idle = guest.descriptors()
        with Client(guest.inside, over_tcp) as client:
            answer_slow_name = ask_slow_name(client, server)
            assert client.ask_dead_names(3000) == 0
            assert guest.descriptors() <= idle + 32
            answer_slow_name()
            client.expect_address(SLOW)
        guest.finish()


def test_past_the_limit_the_oldest_dead_names_fail_and_that_is_reported(site):
    use_resolvers(site, options="timeout:30")
    with NameServer(site.host, only_good) as server:
        guest = site.guest(prefix=LITTLE_MEMORY)
        with Client(guest.inside) as client:
            answer_slow_name = ask_slow_name(client, server)
            assert client.ask_dead_names(5000) > 2000
            answer_slow_name()
            client.expect_address(SLOW)
        guest.finish(stderr=line(r"oldest fail early.* n0\.dead\.example"))


def test_a_flood_evicts_no_query_of_another_guest(site):
    use_resolvers(site, options="timeout:30")
    with NameServer(site.host, only_good) as server:
        gateway = site.gateway(site.taps(2), prefix=LITTLE_MEMORY)
        with Client(site.tap_guest(0)) as greedy, Client(site.tap_guest(1)) as modest:
            modest.ask("late.dead.example", SLOW)
            wait_until(lambda: server.questions, "the first query")
            assert greedy.ask_dead_names(5000) > 2000
            server.questions[0].send(server.questions[0].reply([RECORD]))
            assert modest.expect_address(SLOW) == 0
        gateway.stop(stderr=line("oldest fail early"))


def test_a_query_that_a_flood_made_the_resolver_drop_is_repeated_first(site):
    def drops_the_first(question):
        is_first = all(other.name != question.name for other in server.questions[:-1])
        return None if is_first else only_good(question)

    use_resolvers(site, options="timeout:30")
    with NameServer(site.host, drops_the_first) as server:
        guest = site.guest()
        with Client(guest.inside, over_tcp=True) as client:
            names = [f"n{number}.dead.example" for number in range(100)]
            messages = [*map(query, names), query("good.example", serial=GOOD)]
            client.socket.sendall(b"".join(map(framed, messages)))
            client.expect_address(GOOD)
        asked = [question.name for question in server.questions]
        repeated = [name for at, name in enumerate(asked) if name in asked[:at]]
        assert repeated[0] == "good.example"
        guest.finish()


def test_a_connection_that_waits_outlasts_hundreds_of_others(site):
    use_resolvers(site, options="timeout:30")
    with NameServer(site.host, only_good) as server, ExitStack() as stack:
        guest = site.guest()
        client = stack.enter_context(Client(guest.inside, over_tcp=True))
        answer_slow_name = ask_slow_name(client, server)
        for number in range(300):
            other = stack.enter_context(Client(guest.inside, over_tcp=True))
            other.ask(f"n{number}.dead.example")
        wait_until(lambda: len(server.names) == 301, "the queries")
        answer_slow_name()
        client.expect_address(SLOW)
        guest.finish()


@pytest.mark.parametrize(
    "count, options", [(1, "timeout:2"), (3, "timeout:1 attempts:4 use-vc")]
)
def test_silence_fails_after_timeout_times_attempts(site, count, options):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(NameServer(site.host, only_good, address))
            for address in use_resolvers(site, count, options)
        ]
        guest = site.guest()
        idle = guest.descriptors()
        client = stack.enter_context(Client(guest.inside))
        started = time.monotonic()
        client.ask("dead.example")
        assert code_of(client.read()) == SERVFAIL
        assert 3.9 < time.monotonic() - started < 6.5
        assert all(server.names == {"dead.example"} for server in servers)
        wait_until(lambda: guest.descriptors() == idle, "the sockets to close")
        guest.finish()


def test_names_may_hold_any_byte(site):
    labels = [bytes(range(first, first + 32)) for first in range(0, 256, 32)]
    with NameServer(site.host, lambda question: question.reply([RECORD])) as server:
        guest = site.guest()
        with Client(guest.inside) as client:
            for serial, label in enumerate(labels):
                client.ask([label, b"test"], serial)
                client.expect_address(serial)
                assert label.lower() in server.questions[-1].message
        guest.finish()


def test_a_resolver_without_edns_is_asked_without(site):
    def respond(question):
        if question.message[11]:
            return question.message[:2] + struct.pack("!5H", 0x8181, 0, 0, 0, 0)
        header = struct.pack("!5H", 0x8180, 1, 1, 0, 0)
        return question.message[:2] + header + question.message[12:] + RECORD

    with NameServer(site.host, respond):
        guest = site.guest()
        with Client(guest.inside) as client:
            client.ask("good.example", GOOD)
            client.expect_address(GOOD)
        guest.finish()


def test_an_answer_with_another_id_or_question_is_ignored(site):
    def respond(question):
        wrong = question.reply(code=SERVFAIL)
        question.send(bytes([wrong[0] ^ 1]) + wrong[1:])
        question.send(wrong.replace(b"good", b"evil"))
        question.send(wrong[:5])
        return question.reply([RECORD])

    with NameServer(site.host, respond):
        guest = site.guest()
        with Client(guest.inside) as client:
            client.ask("good.example", GOOD)
            client.expect_address(GOOD)
        guest.finish()


def test_queries_outlive_a_shared_connection_that_the_resolver_closes(site):
    use_resolvers(site, options="timeout:30 use-vc")
    with site.host.socket() as listener:
        listener.bind(("127.0.0.1", 53))
        listener.listen()
        guest = site.guest()
        with Client(guest.inside, over_tcp=True) as client:
            queries = (framed(query("good.example", serial=n)) for n in range(24))
            client.socket.sendall(b"".join(queries))
            for _ in range(24):
                with listener.accept()[0] as peer, peer.makefile("rb") as stream:
                    asked = read_framed(stream)
                    peer.sendall(framed(asked[:2] + b"\x81\x80" + asked[4:]))
                    peer.shutdown(socket.SHUT_WR)
                    stream.read()
            replies = [client.read() for _ in range(24)]
        assert sorted(map(serial_of, replies)) == list(range(24))
        assert {code_of(reply) for reply in replies} == {0}
        guest.finish()


def test_a_waiting_query_follows_resolv_conf_by_itself(site):
    use_resolvers(site, options="timeout:30")
    with NameServer(site.host, lambda question: None) as old:
        with NameServer(site.outside, only_good, SERVER):
            guest = site.guest()
            with Client(guest.inside) as client:
                client.ask("good.example", GOOD)
                wait_until(lambda: old.questions, "the query")
                site.host.path("/etc/resolv.conf").write_text(f"nameserver {SERVER}\n")
                client.expect_address(GOOD)
            guest.finish()
