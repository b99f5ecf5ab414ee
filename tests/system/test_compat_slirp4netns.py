"""The command as slirp4netns: each flag, the descriptors and the API."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from drop_ins import (
    EXIT_3_READY_4,
    READY_3,
    TCP,
    UDP,
    Container,
    exchange,
    is_confined,
    listen,
    loopback_refusal,
    move_bulk,
    reach,
    refusal,
    start,
    wait_for_no_helper,
)
from gateways import GATEWAY, GATEWAY6, GUEST, GUEST6, RESOLVER, RESOLVER6, call_api
from harness import line, require
from lab import why_unavailable
from lab.process import inner_pid
from lab.site import HOST, HOST6, REMOTE, SERVER, SERVER6
from nameserver import NameServer, lookup, zone

PODMAN = (
    "--disable-host-loopback --mtu=65520 --enable-sandbox --enable-seccomp "
    "--enable-ipv6 -c -e 3 -r 4"
)
NAMES = zone({"example.test": [SERVER]})


@pytest.fixture
def container(site):
    return Container(site)


def serve(site, container, flags):
    arguments = f"{flags} -r 3 {container.pid} tap0"
    return start(site, "slirp4netns", arguments, READY_3).wait_for("1")


def ask(site, verb, **arguments):
    request = json.dumps({"execute": verb, "arguments": arguments})
    return json.loads(call_api(site.user, request + "\n"))


def test_the_build_has_links_that_answer_their_callers_probes(binary, world):
    def output(tool, flag):
        return world.namespace.run([binary.parent / "compat" / tool, flag]).stdout

    sought = """--disable-host-loopback --mtu --enable-sandbox --enable-seccomp --cidr
        --outbound-addr --enable-ipv6 --netns-type --api-socket"""
    usage = output("slirp4netns", "--help")
    assert [flag for flag in sought.split() if flag not in usage] == []
    assert world.sheaf("slirp4netns -h").finish() == usage
    assert output("slirp4netns", "--version").startswith("slirp4netns version 1.2.0+")
    assert "--map-guest-addr" in output("pasta", "--help")
    assert output("pasta", "--version").startswith("pasta sheaf-")
    for tool in ("pasta", "slirp4netns"):
        version = world.sheaf(f"{tool} --version --unknown --help").finish()
        assert version == output(tool, "--version")


@pytest.mark.parametrize("by_path", [False, True])
@pytest.mark.peers
def test_podmans_command_line_for_a_container(site, container, by_path):
    target = f"--netns-type=path {container.path}" if by_path else container.pid
    prefix = [*container.engine, "unshare", "--mount", *EXIT_3_READY_4]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    arguments = f"{PODMAN} --api-socket api {target} tap0"
    helper = start(site, "slirp4netns", arguments, prefix, **pipes)
    assert helper.process.popen.stdout.read() == b"1"
    assert is_confined(helper.process.pid)
    assert container.addresses("tap0") == [f"{GUEST}/24", f"{GUEST6}/64"]
    assert " mtu 65520 " in container.inside.ip("link show tap0")
    assert move_bulk(container.inside, SERVER, site.outside) == HOST
    assert reach(container.inside, SERVER6, site.outside) == HOST6
    assert reach(container.inside, "127.0.0.1", container.inside) == "127.0.0.1"
    for gateway in (GATEWAY, GATEWAY6):
        assert loopback_refusal(site, container, gateway) == "EHOSTUNREACH"
    with NameServer(site.host, NAMES):
        for resolver in (RESOLVER, RESOLVER6):
            assert lookup(container, f"@{resolver} example.test") == [SERVER]

    helper.write(b"data is no hang-up")
    port = {"proto": "tcp", "host_addr": "0.0.0.0", "guest_addr": ""}
    reply = ask(site, "add_hostfwd", host_port=8080, guest_port=80, **port)
    assert reply == {"return": {"id": 1}}
    server = listen(container.inside, GUEST, 80)
    assert exchange(site.remote, HOST, server, 8080) == REMOTE
    helper.end_input()
    helper.finish()
    assert not (site.home / "api").exists()
    assert "tap0" not in container.inside.ip("link")


def test_buildahs_command_line(site, container):
    helper = serve(site, container, "--mtu 65520 -c -a api")
    assert move_bulk(container.inside, SERVER, site.outside) == HOST
    stat = site.sheaf(f"stat -Jl -c1 -i0.05 {inner_pid(helper.process.pid)}")
    assert stat.report()["links"][0]["mtu"] == 65520
    helper.kill()
    wait_for_no_helper(site)
    assert not (site.home / "api").exists()


@pytest.mark.peers
def test_by_default_the_loopback_is_open_and_there_is_no_ipv6(site, container):
    helper = serve(site, container, "-c")
    assert " mtu 1500 " in container.inside.ip("link show tap0")
    assert reach(container.inside, GATEWAY, site.host, "127.0.0.1") == "127.0.0.1"
    assert container.addresses("tap0") == [f"{GUEST}/24"]
    solicit = ["rdisc6", "-r1", "-w300", "tap0"]
    assert "No response" in container.inside.run(solicit, check=False).stdout
    helper.stop()


def test_an_existing_device_is_left_to_its_owner(site, container):
    container.inside.ip("tuntap add tap0 mode tap")
    helper = serve(site, container, "--mtu 9000 -6")
    assert re.search("mtu 1500 .* DOWN", container.inside.ip("link show tap0"))
    container.inside.sysctl("net.ipv6.conf.tap0.accept_dad", 0)
    container.inside.configure("tap0", f"{GUEST}/24", mtu=9000)
    container.inside.ip(f"route add default via {GATEWAY}")
    assert move_bulk(container.inside, SERVER, site.outside) == HOST
    helper.process.wait_for(lambda: len(container.addresses("tap0")) == 2, "SLAAC")
    assert reach(container.inside, GATEWAY6, site.host, "::1") == "::1"
    helper.stop(how=signal.SIGINT)
    assert "tap0" in container.inside.ip("link")


@pytest.mark.peers
def test_another_network_and_link_address(site, container):
    flags = "-c -a api --cidr 10.89.7.128/25 --macaddress 02:AB:00:00:00:07"
    helper = serve(site, container, flags)
    assert container.addresses("tap0") == ["10.89.7.228/25"]
    assert container.gateways() == ["10.89.7.130"]
    assert "02:ab:00:00:00:07" in container.inside.ip("link show tap0")
    assert reach(container.inside, "10.89.7.130", site.host, "127.0.0.1")
    with NameServer(site.host, NAMES):
        assert lookup(container, "@10.89.7.131 example.test") == [SERVER]
    ask(site, "add_hostfwd", host_port=8080, guest_port=80)
    server = listen(container.inside, "10.89.7.228", 80)
    assert exchange(site.host, "127.0.0.1", server, 8080) == "10.89.7.130"
    helper.stop()


@pytest.mark.peers
def test_without_dns_nobody_has_the_resolvers_address(site, container):
    helper = serve(site, container, "-c -6 --disable-dns")
    for family, resolver in (("ipv4", RESOLVER), ("ipv6", RESOLVER6)):
        container.inside.sysctl(f"net.{family}.neigh.tap0.retrans_time_ms", 50)
        assert refusal(container.inside, resolver, 53) == "EHOSTUNREACH"
    advertisement = container.inside.run(["rdisc6", "-1", "tap0"]).stdout
    assert "fd00::/64" in advertisement and "DNS" not in advertisement
    assert reach(container.inside, SERVER, site.outside) == HOST
    helper.stop()


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.peers
def test_outbound_addresses(site, container, by_name):
    source, source6 = "192.0.2.9", "2001:db8:1::9"
    site.host.add_tap("second", f"{source}/32", f"{source6}/128")
    site.outside.ip(f"route add {source6} via {HOST6}")
    site.host.path("/etc/resolv.conf").write_text(f"nameserver {SERVER}\n")
    given, given6 = ("second", "second") if by_name else (source, source6)
    flags = f"-c -6 --outbound-addr={given} --outbound-addr6={given6}"
    helper = serve(site, container, flags)
    assert reach(container.inside, SERVER, site.outside) == source
    assert reach(container.inside, SERVER6, site.outside) == source6
    assert reach(container.inside, GATEWAY, site.host, "127.0.0.1") == "127.0.0.1"
    container.inside.run(["ping", "-c1", SERVER])
    with listen(site.outside, SERVER, 53, UDP) as resolver:
        container.inside.spawn(["dig", f"@{RESOLVER}", "example.test"])
        assert resolver.recvfrom(512)[1][0] == source
    helper.stop()


def test_a_user_namespace_by_path(site, container):
    proc = f"/proc/{container.pid}/ns"
    flags = f"-c -r 3 --netns-type path {proc}/net tap0 --userns-path"
    stranger = Container(site, "other")
    wrong = start(site, "slirp4netns", f"{flags} /proc/{stranger.pid}/ns/user", READY_3)
    assert wrong.finish(1, line("cannot (enter|open)")) == ""
    helper = start(site, "slirp4netns", f"{flags} {proc}/user", READY_3).wait_for("1")
    assert reach(container.inside, SERVER, site.outside) == HOST
    helper.stop()


def converse(site, container):
    replies = [
        ask(site, "add_hostfwd", proto="tcp", host_port=8080, guest_port=80),
        ask(site, "add_hostfwd", proto="udp", host_addr="", host_port=53, guest_port=0),
        ask(site, "add_hostfwd", proto="udp", host_port=8053, guest_port=53),
        ask(site, "list_hostfwd"),
    ]
    for kind, port, inner in ((TCP, 8080, 80), (UDP, 8053, 53)):
        server = listen(container.inside, GUEST, inner, kind)
        assert exchange(site.remote, HOST, server, port) == REMOTE
    replies += [ask(site, "remove_hostfwd", id=1) for _ in range(2)]
    replies += [ask(site, "list_hostfwd"), ask(site, "dance")]
    assert refusal(site.remote, HOST, 8080) == "ECONNREFUSED"
    return [list(r["error"]) if "error" in r else r for r in replies]


@pytest.mark.peers
def test_the_api_answers_as_the_real_tool_does(site, container):
    require(why_unavailable(tools=["slirp4netns"]))
    flags = ["-c", "-a", "api", "-r", 3, container.pid, "tap0"]
    real = site.user.spawn([*READY_3, "slirp4netns", *flags])
    real.wait_for(lambda: real.stdout, "readiness")
    expected = converse(site, container)
    real.stop()
    helper = serve(site, container, "-c -a api")
    assert converse(site, container) == expected
    for wrong, cause in (
        ({"host_addr": "::"}, "the guest has no IPv6"),
        ({"guest_addr": "10.0.2.7"}, f"give one like {GUEST}"),
    ):
        reply = ask(site, "add_hostfwd", host_port=8081, guest_port=80, **wrong)
        assert cause in reply["error"]["desc"]
    helper.stop()


def test_bad_input_gets_one_line(site, container):
    pid = container.pid
    container.inside.ip("tuntap add many mode tap multi_queue")
    os.mkfifo(site.home / "fifo")
    for arguments, status, cause in (
        (f"{pid}", 2, "operand is missing"),
        (f"{pid} tap0 tap1", 2, "too many operands"),
        (f"{container.path} tap0", 2, "the PID cannot be"),
        (f"{pid} tap%d", 2, "no device can be named"),
        (f"--frobnicate {pid} tap0", 2, "unknown option '--frobnicate'"),
        (f"{pid} tap0 --mtu", 2, "no value for"),
        (f"--mtu 65522 {pid} tap0", 2, "576 to 65521"),
        (f"--mtu 1200 -6 {pid} tap0", 2, "IPv6 needs an MTU of 1280"),
        (f"--cidr 10.0.2.100/24 {pid} tap0", 2, "host bits"),
        (f"--cidr 10.0.2.0/26 {pid} tap0", 2, "/1 to /25"),
        (f"--cidr 10.0.2.0 {pid} tap0", 2, "/1 to /25"),
        (f"--cidr fd00::/8 {pid} tap0", 2, "IPv4 network"),
        (f"--macaddress 02:00:00:00:00:01 {pid} tap0", 2, "add -c"),
        (f"-c --macaddress 01:00:00:00:00:01 {pid} tap0", 2, "multicast"),
        (f"--netns-type name {pid} tap0", 2, "pid or path"),
        ("--target-type=bess socket", 2, "cannot honour --target-type=bess"),
        (f"--outbound-addr {HOST6} {pid} tap0", 2, "give an IPv4 address"),
        (f"--outbound-addr6 lo {pid} tap0", 2, "an interface that has one"),
        (f"-r 99 {pid} tap0", 2, "not open"),
        (f"-e 1 {pid} tap0", 1, "never hangs up"),
        (f"-r 0 {pid} tap0", 1, "ready descriptor"),
        (f"--outbound-addr {REMOTE} {pid} tap0", 1, "cannot send IPv4 from"),
        ("4000000 tap0", 1, "No such file"),
        ("--netns-type path fifo tap0", 1, "is no network namespace"),
        ("--netns-type path /proc/self/ns/net tap0", 1, "gateway's own network"),
        (f"--userns-path /proc/{pid}/ns/net {pid} tap0", 1, "is no user namespace"),
        (f"-a missing/api {pid} tap0", 1, "missing"),
        (f"{pid} many", 1, "not a TAP device with one queue"),
    ):
        with Path(os.devnull).open("rb") as nothing:
            helper = start(site, "slirp4netns", arguments, stdin=nothing)
        assert helper.finish(status, line(cause)) == ""
    first = serve(site, container, "-c")
    start(site, "slirp4netns", f"{pid} tap0").finish(1, line("that holds it"))
    start(site, "slirp4netns", f"-c {pid} tap1").finish(
        1, line("default route already")
    )
    first.stop()
