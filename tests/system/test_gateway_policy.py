"""Rules and the flow log, as curl, dig and ping meet them."""

import fcntl
import json
import os
import re
import shlex
import signal
import socket
from contextlib import ExitStack
from datetime import datetime, timedelta, timezone

import pytest

from gateways import GATEWAY, GATEWAY6, RESOLVER, RESOLVER6
from harness import line
from kernel import family_of
from lab import wait_until
from lab.site import SECOND_SERVER, SERVER, SERVER6
from nameserver import (
    NXDOMAIN,
    NameServer,
    address,
    alias,
    code_of,
    dig,
    lookup,
    query,
    zone,
)

PRIVATE = ["10.77.0.1", "169.254.77.1", "fd77::1"]
ZONE = zone(
    {
        "example.test": [SERVER],
        "www.example.test": [SERVER, SERVER6],
        "other.test": [SECOND_SERVER],
        "inner.example.test": PRIVATE,
    }
)
REFUSALS = f"({line('refused')})+"


@pytest.fixture
def names(site):
    with NameServer(site.host, ZONE) as server:
        yield server


@pytest.fixture
def web(site):
    """Answers HTTP on port 80 of every address outside."""
    (site.home / "index.html").write_text("hello\n")
    # http.server itself would look up its own name.
    script = """if True:
        import http.server, os, socket, socketserver, sys
        os.chdir(sys.argv[1])
        socketserver.TCPServer.address_family = socket.AF_INET6
        handler = http.server.SimpleHTTPRequestHandler
        socketserver.TCPServer(("::", 80), handler).serve_forever()"""
    server = site.outside.spawn(["/usr/bin/python3", "-c", script, site.home])
    site.outside.wait_for_listener(80, server)


def curl(guest, arguments):
    """Its status: 0, 6 if the name was not resolved, or 7 if it could not connect."""
    command = ["curl", "-sfg", "-m10", *arguments.split()]
    return guest.inside.run(command, check=False).status


def pings(guest, target):
    return guest.inside.run(["ping", "-nc1", "-W5", target], check=False).status == 0


def connects(guest, target, port):
    with guest.inside.socket(family_of(target)) as client:
        try:
            client.connect((target, port))
        except ConnectionRefusedError:
            return False
    return True


def listen(namespace, port, backlog=16):
    """On every address of both families."""
    listener = namespace.socket(socket.AF_INET6)
    listener.bind(("::", port))
    listener.listen(backlog)
    return listener


def read_log(site):
    text = (site.home / "flows.jsonl").read_text()
    return [json.loads(entry) for entry in text.splitlines()]


def pick(entries, *keys):
    return {tuple(entry[key] for key in keys) for entry in entries}


@pytest.mark.peers
def test_a_name_rule_admits_what_was_answered_on_its_ports(site, names, web):
    guest = site.guest("--allow '*.Example.test.:80'")
    with listen(site.outside, 81):
        assert curl(guest, SERVER) == 7
        assert curl(guest, "-4 www.example.test") == 0
        assert curl(guest, "-6 www.example.test") == 0
        assert curl(guest, "www.example.test:81") == 7
        assert curl(guest, SERVER) == 0, "the answer's TTL was 0"
        assert curl(guest, SECOND_SERVER) == 7
        assert curl(guest, "example.test") == 6
        assert not pings(guest, SERVER)
    rules = [f"{SERVER}:80", "www.example.test:81", f"{SECOND_SERVER}:80"]
    rules += ["example.test", "www.example.test/ping"]
    guest.finish(stderr="".join(line(f"add --allow {rule}") for rule in rules))


@pytest.mark.peers
def test_a_hint_can_be_pasted_into_a_shell(site, names, web):
    script = f"""curl -sf other.test; curl -sfg [{SERVER6}]
        ping -nqc1 -W5 {SERVER} >/dev/null && echo pong; true"""
    run = site.run("--allow example.test", ["sh", "-c", script])
    assert run.finish(stderr=REFUSALS) == ""
    advice = " ".join(re.findall("--allow .*", run.process.stderr))
    run = site.run(shlex.split(advice), ["sh", "-c", script])
    assert run.finish() == "hello\nhello\npong\n"


@pytest.mark.peers
def test_other_names_never_go_upstream_and_stay_text(site, names):
    guest = site.guest("--allow example.test --log flows.jsonl")
    for arguments in ("", "TXT", "ANY", "HTTPS", "+tcp", "-c CH -t TXT"):
        output = dig(guest, f"-q other.test {arguments}")
        assert "status: NXDOMAIN" in output and "(Blocked)" in output
    with guest.inside.socket(kind=socket.SOCK_DGRAM) as client:
        for labels in ([b'$(id)"\n\x1b[2J\xff'], [b"example.test"]):
            client.sendto(query(labels), (RESOLVER, 53))
            assert code_of(client.recv(512)) == NXDOMAIN
    assert lookup(guest, "+ednsopt=65001:736563726574 eXample.test") == [SERVER]
    guest.finish(stderr=line("add --allow other.test") + line("no rule can name") * 2)
    (question,) = names.questions
    assert question.name == "example.test" and b"secret" not in question.message
    odd = r"\036\040id\041\034\010\027\0912j\255"
    assert pick(read_log(site), "protocol", "name", "verdict") == {
        ("dns", name, "refused") for name in ("other.test", odd, r"example\046test")
    }


@pytest.mark.peers
def test_aliases_are_followed_and_nothing_beside_them(site, web):
    def respond(question):
        chain = [alias("example.test", "a.cdn"), alias("a.cdn", "b.cdn")]
        chain += [address("b.cdn", SERVER), address("stray.cdn", SECOND_SERVER)]
        return question.reply(chain, [address("b.cdn", SERVER6)])

    with NameServer(site.host, respond):
        guest = site.guest("--allow example.test")
        assert curl(guest, "-4 example.test") == 0
        assert curl(guest, SECOND_SERVER) == 7
        assert curl(guest, f"[{SERVER6}]") == 7
        assert curl(guest, "b.cdn") == 6
        guest.finish(stderr=REFUSALS)


@pytest.mark.peers
def test_only_an_address_rule_opens_a_private_address(site, names):
    for private in PRIVATE:
        site.host.ip(f"address add {private} dev lo")
    networks = "--allow 10.77.0.0/16 --allow 169.254.77.1:80 --allow [fd77::/64]:80"
    with listen(site.host, 80):
        for rules in ("", networks):
            guest = site.guest(f"--allow '*.example.test' {rules}")
            assert (
                lookup(guest, "inner.example.test inner.example.test AAAA") == PRIVATE
            )
            for private in PRIVATE:
                assert connects(guest, private, 80) == bool(rules)
            guest.finish(stderr="" if rules else line("private address") * 3)


@pytest.mark.parametrize("rules", ["", "--allow 0.0.0.0/0 --allow ::/0"])
def test_the_hosts_loopback_is_closed_but_for_a_host_port(site, rules):
    translated = ["64:ff9b::7f00:1", "2002:7f00:1::"]
    for spelling in translated:
        site.host.ip(f"address add {spelling} dev lo")
    guest = site.guest(f"--host-port 5432 {rules}")
    with listen(site.host, 5432), listen(site.host, 5433):
        for gateway in (GATEWAY, GATEWAY6):
            assert connects(guest, gateway, 5432)
            assert not connects(guest, gateway, 5433)
        for spelling in (RESOLVER, RESOLVER6, *translated):
            assert not connects(guest, spelling, 5432)
    guest.finish(stderr=line("add --host-port 5433") * 2 + line("is closed") * 4)


def test_a_udp_rule_opens_udp_alone(site):
    guest = site.guest(f"--allow {SERVER}:7/udp")
    with ExitStack() as stack:
        stack.enter_context(listen(site.outside, 7))
        far = stack.enter_context(site.outside.socket(kind=socket.SOCK_DGRAM))
        near = stack.enter_context(guest.inside.socket(kind=socket.SOCK_DGRAM))
        far.bind(("", 7))
        near.connect((SECOND_SERVER, 7))
        near.send(b"refused")
        with pytest.raises(ConnectionRefusedError):
            near.recv(16)
        near.sendto(b"allowed", (SERVER, 7))
        assert far.recv(16) == b"allowed"
        assert not connects(guest, SERVER, 7)
    guest.finish(stderr=line(f"--allow {SECOND_SERVER}:7/udp") + line(f"{SERVER}:7"))


@pytest.mark.peers
def test_a_rules_file_is_read_or_rejected_before_the_command_starts(site, names, web):
    rules = site.home / "rules"
    rules.write_bytes(b"\xef\xbb\xbfEXAMPLE.test:80 # ours\r\n\r\n# other.test\r\n")
    command = "curl -s other.test example.test"
    run = site.run("--allow-file rules", command)
    assert run.finish(stderr=line("add --allow other.test")) == "hello\n"
    rules.write_text("example.test\nhttps://other.test/\n")
    run = site.run("--allow-file rules", command)
    assert run.finish(2, line("rules:2: .*write other.test:443")) == ""


@pytest.mark.peers
def test_the_log_names_flows_without_rules_and_has_those_open_at_exit(site, names):
    start = datetime.now(timezone.utc) - timedelta(seconds=1)
    guest = site.guest("--log flows.jsonl")
    assert lookup(guest, "example.test") == [SERVER]
    assert not connects(guest, SECOND_SERVER, 81)
    assert pings(guest, SERVER)
    wait_until(lambda: read_log(site), "a line, while the gateway runs")
    with listen(site.outside, 80) as listener, guest.inside.socket() as near:
        near.connect((SERVER, 80))
        port = near.getsockname()[1]
        with listener.accept()[0] as far:
            near.sendall(b"ask")
            assert far.recv(16) == b"ask"
            far.sendall(b"reply")
            assert near.recv(16) == b"reply"
            guest.finish()
    entries = {entry["port"]: entry for entry in read_log(site)}
    assert pick(entries.values(), "protocol", "name", "address", "verdict") == {
        ("tcp", None, SECOND_SERVER, "allowed"),
        ("ping", "example.test", SERVER, "allowed"),
        ("tcp", "example.test", SERVER, "allowed"),
    }
    assert entries[81]["reason"] == "connection refused"
    flow = entries[80]
    assert (flow["bytes_out"], flow["bytes_in"], flow["guest_port"]) == (3, 5, port)
    began = datetime.fromisoformat(flow["time"].replace("Z", "+00:00"))
    ended = began + timedelta(seconds=flow["duration"])
    assert start < began < ended < datetime.now(timezone.utc)


@pytest.mark.peers
def test_a_flow_refused_for_lack_of_descriptors_is_logged(site, names):
    guest = site.guest("--log flows.jsonl", prefix="prlimit --nofile=64")
    with listen(site.outside, 80, 64), ExitStack() as stack:
        with pytest.raises(OSError):
            for _ in range(64):
                stack.enter_context(guest.inside.socket()).connect((SERVER, 80))
        assert "status: SERVFAIL" in dig(guest, "example.test")
    wait_until(lambda: lookup(guest, "example.test") == [SERVER], "a free descriptor")
    guest.finish(stderr=f"({line('descriptors')})?")
    assert ("refused", "out of descriptors") in pick(
        read_log(site), "verdict", "reason"
    )


def test_the_log_and_the_capture_overwrite_no_other_options_file(site):
    site.user.run(["sh", "-c", "echo example.test >rules; ln -s rules link"])
    for options in [
        "--allow-file rules --log link",
        "--allow-file rules --pcap ./rules",
        "--pcap new --log ./new",
    ]:
        site.run(options, "echo ran").finish(1, line("two options name .*; give"))
    assert (site.home / "rules").read_text() == "example.test\n"
    site.run("--log /dev/null --pcap /dev/null", "true").finish()


@pytest.mark.peers
def test_the_log_can_share_a_file_with_the_commands_output(site):
    prefix = ["sh", "-c", 'exec "$@" >output', "sh"]
    script = f"curl -s {GATEWAY}; until [ -s output ]; do sleep .01; done; echo after"
    run = site.run("--log /dev/stdout", ["sh", "-c", script], prefix=prefix)
    run.finish(stderr=REFUSALS)
    flow, after = (site.home / "output").read_text().splitlines()
    assert json.loads(flow)["address"] == GATEWAY and after == "after"


@pytest.mark.peers
def test_a_full_disk_is_reported_once_and_flows_go_on(site, web):
    run = site.run(
        "--log /dev/full", ["curl", "-s", SERVER, SERVER, SERVER6.join("[]")]
    )
    assert run.finish(stderr=line("log: No space left")) == "hello\n" * 3


@pytest.mark.parametrize("reader", ["stalled", "late", "gone"])
@pytest.mark.peers
def test_a_stderr_that_nobody_reads_does_not_stop_the_gateway(site, reader):
    read_end, write_end = os.pipe()
    fcntl.fcntl(write_end, fcntl.F_SETPIPE_SZ, 4096)
    with open(read_end, "rb") as unread, open(write_end, "wb") as pipe:
        if reader == "gone":
            unread.close()
        # The pipe comes in as stdin, and becomes stderr.
        prefix = ["sh", "-c", 'exec "$@" 2>&0 </dev/null', "sh"]
        script = f"curl -s '{SERVER}:[1-200]'; echo done; exec sleep 60"
        command = ["sh", "-c", script]
        run = site.run("--allow example.test", command, prefix=prefix, stdin=pipe)
        run.wait_for("done")
        if reader == "late":
            for port in range(1, 201):
                assert unread.readline().endswith(f"{SERVER}:{port}\n".encode())
        run.stop(-signal.SIGTERM)


@pytest.mark.peers
def test_a_full_stderr_and_a_failing_capture_do_not_stop_the_gateway(site, web):
    read_end, write_end = os.pipe()
    os.write(write_end, bytes(fcntl.fcntl(write_end, fcntl.F_GETPIPE_SZ)))
    with open(read_end, "rb"), open(write_end, "wb") as pipe:
        prefix = ["sh", "-c", 'exec prlimit --fsize=200 "$@" 2>&0 </dev/null', "sh"]
        run = site.run("--pcap frames", f"curl -s {SERVER}", prefix=prefix, stdin=pipe)
        run.wait_for("hello")
        run.finish(1)
