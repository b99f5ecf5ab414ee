"""The command as pasta: its addressing, its ports, and how it detaches and quits."""

import os
import subprocess

import pytest
from drop_ins import (
    TCP,
    UDP,
    Container,
    exchange,
    listen,
    loopback_refusal,
    move_bulk,
    reach,
    refusal,
    start,
    wait_for_no_helper,
)
from harness import line, require
from lab import why_unavailable
from lab.site import HOST, HOST6, REMOTE, REMOTE6, SERVER, SERVER6
from nameserver import NameServer, lookup, zone

ROUTER, ROUTER6 = "192.0.2.1", "2001:db8:1::1"
RESOLVER, HOST_ALIAS = "169.254.1.1", "169.254.1.2"
PODMAN = (
    f"--dns-forward {RESOLVER} -T none -U none --no-map-gw --quiet "
    f"--map-guest-addr {HOST_ALIAS}"
)
NAMES = zone({"example.test": [SERVER]})


@pytest.fixture
def container(site):
    return Container(site)


def detach(site, arguments, prefix=()):
    """Reads its output to the end, as Podman does. Returns the daemon's pid."""
    both = ["sh", "-c", 'exec "$@" 2>&1', "sh"]
    arguments = f"--pid pid {arguments}"
    parent = start(site, "pasta", arguments, [*prefix, *both], stdout=subprocess.PIPE)
    assert parent.process.popen.stdout.read() == b""
    parent.finish()
    pid = int((site.home / "pid").read_text())
    assert site.processes()[pid] == "pasta"
    return pid


def check_clean_end(site):
    wait_for_no_helper(site)
    assert (site.home / "log").read_text() == ""


def serve(site, container, flags):
    """In the foreground, so that its status can be checked."""
    return start(site, "pasta", f"-f {flags} {container.pid}").wait_until_asleep()


@pytest.mark.peers
def test_podmans_command_line_for_a_container(site, container):
    ports = "-t 8080-8081:80-81 -u 8053-8053:53-53 -t 127.0.0.1/9000-9000:90-90"
    arguments = f"--config-net -l log {ports} {PODMAN} --netns {container.path}"
    detach(site, arguments, container.engine)
    inside = container.inside
    assert container.addresses("eth0") == [f"{HOST}/24", f"{HOST6}/64"]
    assert move_bulk(inside, SERVER, site.outside) == HOST
    assert move_bulk(inside, SERVER6, site.outside) == HOST6
    assert reach(inside, HOST_ALIAS, site.host, HOST) == HOST
    assert loopback_refusal(site, container, HOST_ALIAS) == "ECONNREFUSED"
    inside.run(["ping", "-c1", HOST_ALIAS])
    with NameServer(site.host, NAMES):
        assert lookup(container, f"@{RESOLVER} example.test") == [SERVER]

    for origin, address, port, kind, inner, seen in (
        (site.remote, HOST, 8080, TCP, 80, REMOTE),
        (site.remote, HOST6, 8081, TCP, 81, REMOTE6),
        (site.remote, HOST, 8053, UDP, 53, REMOTE),
        (site.outside, HOST, 8080, TCP, 80, ROUTER),
        (site.host, HOST, 8080, TCP, 80, HOST_ALIAS),
        (site.host, HOST, 8053, UDP, 53, HOST_ALIAS),
        (site.host, HOST6, 8080, TCP, 80, ROUTER6),
        (site.host, "127.0.0.1", 9000, TCP, 90, ROUTER),
    ):
        server = listen(inside, HOST6 if ":" in address else HOST, inner, kind)
        assert exchange(origin, address, server, port) == seen
    assert refusal(site.remote, HOST, 9000) == "ECONNREFUSED"
    container.delete_path()
    check_clean_end(site)


@pytest.mark.peers
def test_the_namespace_looks_as_the_real_tool_leaves_it(site):
    require(why_unavailable(tools=["pasta"]))
    theirs, ours = Container(site, "theirs"), Container(site, "ours")
    flags = "--config-net -t none -u none -T none -U none"
    site.user.run(["pasta", *flags.split(), theirs.pid])
    helper = serve(site, ours, flags)
    assert ours.addresses("eth0") == theirs.addresses("eth0")
    assert ours.gateways() == theirs.gateways() == [ROUTER, ROUTER6]
    assert all(" mtu 65520 " in c.inside.ip("link show eth0") for c in (ours, theirs))
    helper.stop()


def test_the_gateway_and_its_neighbours_are_real_unless_mapped(site, container):
    neighbours = ["192.0.2.77", "2001:db8:1::77"]
    site.outside.configure("host", *neighbours)
    helper = serve(site, container, "--config-net --no-map-gw")
    for address in (ROUTER, ROUTER6, *neighbours):
        assert reach(container.inside, address, site.outside) in (HOST, HOST6)
    assert loopback_refusal(site, container, ROUTER) == "ECONNREFUSED"
    helper.stop()

    helper = serve(site, container, "--config-net")
    assert reach(container.inside, ROUTER, site.host, "127.0.0.1") == "127.0.0.1"
    assert reach(container.inside, ROUTER6, site.host, "::1") == "::1"
    helper.stop()

    flags = "--config-net --map-host-loopback 169.254.1.3 -t 8080:80"
    helper = serve(site, container, flags)
    assert reach(container.inside, "169.254.1.3", site.host, "127.0.0.1")
    assert reach(container.inside, ROUTER, site.outside) == HOST
    server = listen(container.inside, HOST, 80)
    assert exchange(site.host, "127.0.0.1", server, 8080) == "169.254.1.3"
    helper.stop()


@pytest.mark.peers
def test_names_resolve_when_the_router_is_the_resolver(site, container):
    site.host.path("/etc/resolv.conf").write_text(f"nameserver {ROUTER}\n")
    for flags in ("", "--no-map-gw"):
        helper = serve(site, container, f"--config-net {flags}")
        with NameServer(site.outside, NAMES, ROUTER):
            assert lookup(container, f"@{ROUTER} example.test") == [SERVER]
        helper.stop()


def test_no_address_leads_to_a_loopback_that_is_not_mapped(site, container):
    flags = f"--config-net {PODMAN} --map-guest-addr fd00::1:2"
    helper = serve(site, container, flags)
    for address in (ROUTER, ROUTER6, HOST_ALIAS, "fd00::1:2"):
        assert loopback_refusal(site, container, address) == "ECONNREFUSED"
    container.inside.sysctl("net.ipv4.conf.all.route_localnet", 1)
    container.inside.ip("address del 127.0.0.1/8 dev lo")
    assert " dev eth0 " in container.inside.ip("route get 127.0.0.1")
    with listen(site.host, "127.0.0.1") as server, container.inside.socket() as client:
        client.settimeout(0.5)
        assert client.connect_ex(server.getsockname()) != 0
    helper.stop()


def test_a_later_none_takes_an_alias_back(site, container):
    flags = f"--map-guest-addr {HOST_ALIAS} --map-guest-addr none"
    helper = serve(
        site, container, f"--config-net {flags} --map-host-loopback NONE -m 0"
    )
    assert " mtu 1500 " in container.inside.ip("link show eth0")
    assert reach(container.inside, ROUTER, site.outside) == HOST
    site.outside.ip(f"address add {HOST_ALIAS} dev lo")
    assert reach(container.inside, HOST_ALIAS, site.outside) == HOST
    helper.stop()


@pytest.mark.peers
def test_an_addressing_like_that_of_slirp4netns(site, container):
    flags = """--config-net --ipv4-only -a 10.0.2.0 -n 255.255.255.0 -g 10.0.2.2 -m 1500
        --dns-forward 10.0.2.3 --no-ndp --no-dhcpv6 --no-dhcp -I tap7 -t 8080:80
        -M 02:00:00:00:00:aa --ns-mac-addr 02:00:00:00:00:bb --pcap frames"""
    helper = serve(site, container, flags)
    assert container.addresses("tap7") == ["10.0.2.0/24"]
    assert container.gateways() == ["10.0.2.2"]
    assert move_bulk(container.inside, SERVER, site.outside) == HOST
    with NameServer(site.host, NAMES):
        assert lookup(container, "@10.0.2.3 example.test") == [SERVER]
    link = container.inside.ip("link show tap7")
    assert " mtu 1500 " in link and "02:00:00:00:00:bb" in link
    assert "02:00:00:00:00:aa" in container.inside.ip("neighbour show 10.0.2.2")
    assert refusal(site.remote, HOST6, 8080) == "ECONNREFUSED"
    helper.stop()
    assert (site.home / "frames").stat().st_size > 1 << 20


@pytest.mark.peers
def test_ipv6_alone_with_a_link_local_gateway(site, container):
    site.outside.ip("address add fe80::1/64 dev host nodad")
    site.host.ip("route add default via fe80::1 dev eth0 metric 5")
    flags = f"--config-net -6 {PODMAN} --dns-forward fd00::53 -t 8080:80 -u 8080:80"
    helper = serve(site, container, flags)
    assert container.addresses("eth0") == [f"{HOST6}/64"]
    assert container.gateways() == ["fe80::1"]
    assert reach(container.inside, SERVER6, site.outside) == HOST6
    with NameServer(site.host, NAMES):
        assert lookup(container, "@fd00::53 example.test") == [SERVER]
    for kind in (TCP, UDP):
        server = listen(container.inside, HOST6, 80, kind)
        assert exchange(site.host, "::1", server, 8080) == "fe80::1"
    assert refusal(site.remote, HOST, 8080) == "ECONNREFUSED"
    helper.stop()


def test_hosts_with_odd_routes(site, container):
    def check(flags, device, address, gateway):
        helper = serve(site, container, f"--config-net {flags}")
        assert container.addresses(device) == [address]
        assert container.gateways() == [gateway]
        assert reach(container.inside, SERVER, site.outside) == HOST
        helper.stop()

    check("-m 1200", "eth0", f"{HOST}/24", ROUTER)
    site.host.ip("-6 route del default")
    check(f"--userns /proc/{container.pid}/ns/user -n 26", "eth0", f"{HOST}/26", ROUTER)
    site.host.ip(f"route add {SERVER} via {ROUTER}")
    check("-a 172.20.0.5", "eth0", "172.20.0.5/16", ROUTER)
    site.host.add_tun("tunnel", "10.8.0.2/32")
    check("-i tunnel", "tunnel", "10.8.0.2/32", "169.254.2.2")
    hops = f"nexthop via {ROUTER} nexthop via 192.0.2.5"
    site.host.ip("address add 192.0.2.9/25 dev eth0")
    site.host.ip(f"route replace default src 192.0.2.9 {hops}")
    site.host.ip(f"route replace {SERVER} via {ROUTER} src {HOST}")
    check("", "eth0", "192.0.2.9/25", ROUTER)
    site.host.ip("route del default")
    check("", "tap0", "169.254.2.1/16", "169.254.2.2")


def test_outbound_addresses_and_interfaces(site, container):
    site.host.ip("address add 192.0.2.9/24 dev eth0")
    helper = serve(site, container, "--config-net -o 192.0.2.9")
    assert reach(container.inside, SERVER, site.outside) == "192.0.2.9"
    helper.stop()

    site.host.add_tun("elsewhere")
    for server in (SERVER, SERVER6):
        site.host.ip(f"route add {server} dev elsewhere")
    flags = "--config-net --outbound-if4 eth0 --outbound-if6 eth0"
    helper = serve(site, container, flags)
    assert reach(container.inside, SERVER, site.outside) == HOST
    assert reach(container.inside, SERVER6, site.outside) == HOST6
    assert reach(container.inside, ROUTER, site.host, "127.0.0.1") == "127.0.0.1"
    helper.stop()


@pytest.mark.parametrize("silenced", [False, True])
@pytest.mark.peers
def test_a_guest_that_configures_itself(site, container, silenced):
    helper = serve(site, container, "--no-dhcp --no-ra" if silenced else "")
    inside = container.inside
    assert "DOWN" in inside.ip("link show eth0") and container.addresses("eth0") == []
    inside.sysctl("net.ipv6.conf.eth0.accept_dad", 0)
    inside.ip("link set eth0 up")
    tries = 1 if silenced else 20
    ask = f"udhcpc -f -n -q -t {tries} -T 1 -s /bin/true -i eth0"
    lease = inside.run(ask.split(), check=False)
    assert (f"lease of {HOST} obtained" in lease.stdout + lease.stderr) != silenced
    ask = f"rdisc6 -1 -r {tries} -w 300 eth0"
    assert (
        "2001:db8:1::/64" in inside.run(ask.split(), check=False).stdout
    ) != silenced
    helper.stop()


def test_lists_exclusions_and_interfaces_in_port_specs(site, container):
    specs = f"-t ~7001-7002,7000-7003,7005:80 -t [{HOST6}]/7100 -t 0.0.0.0%lo/7200"
    helper = serve(site, container, f"--config-net {specs}")
    ports = [port for port in range(6999, 7007) if site.host.is_listening(port)]
    assert ports == [7000, 7003, 7005]
    for origin, address, port, guest, inner in (
        (site.remote, HOST, 7003, HOST, 7003),
        (site.remote, HOST, 7005, HOST, 80),
        (site.remote, HOST6, 7100, HOST6, 7100),
        (site.host, "127.0.0.1", 7200, HOST, 7200),
    ):
        exchange(origin, address, listen(container.inside, guest, inner), port)
    for port in (7100, 7200):
        assert refusal(site.remote, HOST, port) == "ECONNREFUSED"
    helper.stop()


@pytest.mark.parametrize("target", ["{}", "--netns /proc/{}/ns/net"])
def test_it_ends_with_the_process(site, container, target):
    detach(site, f"--config-net -l log {target.format(container.pid)}")
    assert reach(container.inside, SERVER, site.outside) == HOST
    container.process.kill()
    check_clean_end(site)


def test_it_ends_with_the_path_even_without_inotify(site, container):
    limit = "echo 0 >/proc/sys/user/max_inotify_instances"
    site.user.run([*container.engine, "sh", "-c", limit])
    detach(site, "--config-net -l log --netns ./netns", container.engine)
    assert reach(container.inside, SERVER, site.outside) == HOST
    container.delete_path()
    check_clean_end(site)


def test_it_outlasts_other_files_and_if_asked_its_own(site, container):
    for flag, remove in (
        ("", lambda: os.remove(site.home / "pid")),
        ("--no-netns-quit", container.delete_path),
    ):
        arguments = f"--config-net {flag} --netns {container.path}"
        pid = detach(site, arguments, container.engine)
        remove()
        assert move_bulk(container.inside, SERVER, site.outside) == HOST
        site.user.run(["sh", "-c", f"kill {pid}"])
        wait_for_no_helper(site)


def test_a_descriptor_of_its_own_cannot_tell_it_when_to_quit(site, container):
    opened = [*container.engine, "sh", "-c", f'exec "$@" 7<{container.path}', "sh"]
    helper = start(site, "pasta", "--netns /proc/self/fd/7", opened)
    helper.finish(1, line("add --no-netns-quit"))
    wait_for_no_helper(site)


def test_what_cannot_be_honoured_is_refused_in_one_line(site, container):
    for flags, status, cause in (
        ("-t auto", 2, "cannot honour -t auto"),
        ("-u all", 2, "cannot honour -u all"),
        ("-T 5432", 2, "cannot honour -T 5432"),
        ("--udp-ns auto", 2, "cannot honour -U auto"),
        ("--trace", 2, "cannot honour --debug or --trace"),
        ("-D 192.0.2.53", 2, "cannot honour --dns"),
        ("--no-tcp", 2, "cannot honour --no-tcp"),
        ("--runas 1", 2, "cannot honour --runas"),
        ("--no-ndp", 2, "cannot honour --no-ndp"),
        ("--frobnicate", 2, "unknown option"),
        ("-t 8080 -t none", 2, "-t none cannot go with"),
        ("-u none -t none -u 8080", 2, "-u none cannot go with"),
        ("-t ~80", 2, "only the ports that are named"),
        ("-t 80-90:80", 2, "differ in length"),
        ("-t 80,", 2, "1 to 65535"),
        ("-t 65536", 2, "1 to 65535"),
        ("-t 8080,8080:80", 2, "twice"),
        ("-t example.test/80", 2, "not numeric"),
        ("-t %none/80", 2, "no interface 'none'"),
        ("-4 -6", 2, "-6 cannot go with"),
        ("-4 -a fd00::1", 2, "IPv6, which is turned off"),
        ("-6 -i lo", 2, "no IPv6 address to copy"),
        ("-a 127.0.0.1", 2, "address of a host"),
        ("-a fe80::5", 2, "link-local"),
        ("-n 255.0.255.0", 2, "1 to 32"),
        (f"-g {HOST}", 2, "another use"),
        ("--netns other", 2, "name one namespace"),
        ("sleep", 2, "sheaf run"),
        ("--netns-only --userns x", 2, "contradict"),
        ("--netns-only", 1, "cannot enter"),
        ("-t 80", 1, "low ports"),
        ("-4 -t ::1/8080", 1, "the guest has no IPv6"),
        ("-P missing/pid", 1, "cannot write to missing/pid"),
        ("-l missing/log", 1, "cannot write to missing/log"),
    ):
        helper = start(site, "pasta", f"{flags} {container.pid}")
        assert helper.finish(status, line(cause)) == ""
    start(site, "pasta", "--netns gone").finish(1, line("/run/netns/gone"))
    wait_for_no_helper(site)
