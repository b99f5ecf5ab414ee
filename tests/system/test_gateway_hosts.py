"""The gateway on hosts whose networks overlap the guests', or change while it runs."""

import ipaddress
import json
import re
import socket
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from drop_ins import TCP, UDP, Container, exchange, listen, reach, refusal, start
from gateways import GATEWAY, GUEST, GUEST6, RESOLVER, call_api
from harness import line
from lab import wait_until
from lab.site import HOST, SERVER, SERVER6
from nameserver import NameServer, code_of, lookup, query, serial_of, zone

NEIGHBOUR, NEIGHBOUR6 = "10.0.2.50", "fd00::50"
NEW, NEW6 = "192.168.77.2", "2001:db8:77::2"
HOST_ALIAS = "169.254.1.2"
NAMES = zone({"www.test": [SERVER]})


def join_usual_network(site):
    site.host.ip("address add 10.0.2.15/24 dev eth0")
    site.host.ip("address add fd00::15/64 dev eth0 nodad")
    site.outside.ip(f"address add {NEIGHBOUR}/24 dev host")
    site.outside.ip(f"address add {NEIGHBOUR6}/64 dev host nodad")


def addresses_of(inside):
    return inside.ip("-brief address show scope global up").split()[2:]


def gateways_of(inside):
    return [inside.ip(f"{f} route show default").split()[2] for f in ("-4", "-6")]


def move_host(site):
    """To another network, through an interface with the same name and a new index."""
    site.host.ip("link del eth0")
    site.outside.ip(f"link add host type veth peer name eth0 netns {site.host.pid}")
    site.outside.configure("host", "192.168.77.1/24", "2001:db8:77::1/64")
    site.host.configure("eth0", f"{NEW}/24", f"{NEW6}/64")
    site.host.ip("route add default via 192.168.77.1")
    site.host.ip("route add default via 2001:db8:77::1")
    for end, device in ((site.outside, "host"), (site.host, "eth0")):
        end.ip(f"link show {device}")  # makes the kernel act on the carrier


def serve(site, tool, flags):
    container = Container(site)
    target = f"{container.pid} tap0" if tool == "slirp4netns" else f"-f {container.pid}"
    return container, start(site, tool, f"{flags} {target}").wait_until_asleep()


# ---- Overlap ----


@pytest.mark.peers
def test_the_guests_subnet_avoids_the_hosts_lan(site):
    join_usual_network(site)
    guest = site.guest(f"-p 8080:{GUEST}:80 --log log --api-socket api")
    own, own6 = (text.split("/")[0] for text in addresses_of(guest.inside))
    assert (own, own6) == ("10.207.207.100", "fd5e:af07::100")
    # Addresses that mean something else in the usual network are neighbours too.
    site.outside.configure("host", GATEWAY, GUEST)
    for address in (NEIGHBOUR, NEIGHBOUR6, GATEWAY, GUEST):
        assert reach(guest.inside, address, site.outside) in ("10.0.2.15", "fd00::15")
    with NameServer(site.outside, NAMES, NEIGHBOUR):
        site.host.path("/etc/resolv.conf").write_text(f"nameserver {NEIGHBOUR}\n")
        assert lookup(guest, "@10.207.207.3 www.test") == [SERVER]
    assert exchange(site.host, "127.0.0.1", listen(guest.inside, own, 80), 8080)
    listed = json.loads(call_api(site.user, '{"execute":"list_hostfwd"}'))
    assert listed["return"]["entries"][0]["guest_addr"] == own
    guest.finish()
    assert {flow["guest"] for flow in site.flows()} == {own}


@pytest.mark.parametrize(
    "changes, expected",
    [
        (["ip route add 0.0.0.0/1 dev eth0", "ip route add blackhole 10/8"], GUEST),
        (["ip route add 10.0.2.77 dev eth0 table 52"], "10.207.207.100"),
        (["echo nameserver 10.0.2.3 >/etc/resolv.conf"], "10.207.207.100"),
        (["ip route add 10.0.0.0/8 dev eth0"], "172.29.207.100"),
        (
            ["ip address add 10.0.2.9/32 dev lo", "ip route add 10.207.207/24 dev lo"],
            "10.207.208.100",
        ),
    ],
)
def test_each_kind_of_overlap_moves_only_its_family(site, changes, expected):
    site.host.run(["sh", "-ec", "\n".join(changes)])
    script = "ip -brief address show tap0 scope global; cat /etc/resolv.conf"
    shown = site.run("", ["sh", "-c", script]).finish().split()
    resolver = expected.replace(".100", ".3")
    assert shown[2:] == [f"{expected}/24", f"{GUEST6}/64", "nameserver", resolver]


def test_a_run_within_a_run_reaches_the_outer_ones_gateway(site):
    with NameServer(site.host, NAMES), listen(site.host, "127.0.0.1", 5432) as server:
        script = f"getent ahostsv4 www.test; echo hello >/dev/tcp/{GATEWAY}/5432"
        inner = [site.binary, "run", "--", "bash", "-c", script]
        assert SERVER in site.run("--host-port 5432", inner).finish()
        with server.accept()[0] as client:
            assert client.recv(10) == b"hello\n"


def test_rules_and_host_ports_follow_the_move(site):
    join_usual_network(site)
    guest = site.guest(f"--allow {NEIGHBOUR} --host-port 5432")
    assert reach(guest.inside, NEIGHBOUR, site.outside) == "10.0.2.15"
    assert refusal(guest.inside, "10.0.2.15", 80) == "ECONNREFUSED"
    for gateway, loopback in zip(gateways_of(guest.inside), ("127.0.0.1", "::1")):
        assert exchange(guest.inside, gateway, listen(site.host, loopback, 5432))
    guest.finish(
        stderr=line("10.0.2.0/24.* 10.207.207.0/24, with the gateway at 10.207.207.2;")
        + line("fd00::/64.* fd5e:af07::/64")
        + line("add --allow 10.0.2.15:80")
    )


@pytest.mark.parametrize(
    "network, first", [("172.20.0.0/16", "172.20.0.100"), ("10.9.0.8/29", "10.9.0.12")]
)
@pytest.mark.peers
def test_cidr_sets_the_network(site, network, first):
    guest = site.guest(f"-p 8080:{first}:80 --cidr {network} --cidr ' FD00:9::/64 '")
    length, start_of = network.split("/")[1], ipaddress.ip_network(network)
    assert addresses_of(guest.inside) == [f"{first}/{length}", "fd00:9::100/64"]
    assert gateways_of(guest.inside) == [str(start_of[2]), "fd00:9::2"]
    for address in (SERVER, SERVER6):
        reach(guest.inside, address, site.outside)
    with NameServer(site.host, NAMES):
        assert lookup(guest, "www.test @fd00:9::3 www.test") == [SERVER] * 2
    server = listen(guest.inside, first, 80)
    assert exchange(site.host, "127.0.0.1", server, 8080) == str(start_of[2])
    guest.finish()


@pytest.mark.peers
def test_leases_and_advertisements_name_the_network(site):
    join_usual_network(site)
    gateway = site.gateway(f"{site.taps(2)} --cidr 10.9.0.0/28")
    guest = site.lab.namespace()
    site.host.move("tap1", guest)
    guest.sysctl("net.ipv6.conf.tap1.accept_dad", 0)
    guest.ip("link set tap1 up")
    lease = guest.run("udhcpc -f -n -q -t 20 -T 1 -s /bin/true -i tap1".split())
    assert "lease of 10.9.0.5 obtained from 10.9.0.2" in lease.stdout + lease.stderr
    advertised = guest.run("rdisc6 -1 -r 20 -w 300 tap1".split()).stdout
    assert "fd5e:af07::/64" in advertised and "fd5e:af07::3" in advertised
    gateway.stop(stderr=line("the guest's network is fd5e:af07::/64"))


def test_the_address_of_a_links_own_device_is_no_overlap(site):
    links = site.taps(1)
    site.host.configure("tap0", f"{GUEST}/24")
    gateway = site.gateway(links)
    site.host.run(["ping", "-c1", GATEWAY])
    site.host.run(["ping", "-c1", "-W.3", NEIGHBOUR], check=False)
    assert "lladdr" not in site.host.ip(f"neighbour show {NEIGHBOUR}")
    gateway.stop()


def test_a_wrong_cidr_is_explained(site):
    for options, cause in [
        ("--cidr 10.9.0.0", "prefix length"),
        ("--cidr lan/24", "prefix length"),
        ("--cidr 10.9.0.0/30", "/8 to /29"),
        ("--cidr 10.9.0.1/24", "write 10.9.0.0/24"),
        ("--cidr fd00:9::/48", "/64"),
        ("--cidr 127.0.0.0/24", "loopback"),
        ("--cidr fe80::/64", "link-local"),
        ("--cidr 10.9.0.0/24 --cidr 10.8.0.0/24", "two IPv4"),
        ("--allow 10.9.0.7 --cidr 10.9.0.0/24", "guest's own network"),
        (f"--cidr 10.9.0.0/24 -p 80:{GUEST}:80", "like 8080:10.9.0.100:80"),
        ("--cidr 10.9.0.0/29 -p 80:10.9.0.7:80", "no guest"),
    ]:
        site.run(options, "true").finish(2, line(re.escape(cause)))
    links = " ".join(f"--link ring:{number}" for number in range(4))
    site.sheaf(f"gateway --cidr 10.9.0.0/29 {links}").finish(2, line("room for 3"))


def test_slirp4netns_keeps_its_network_and_reaches_neighbours_in_it(site):
    join_usual_network(site)
    container, helper = serve(site, "slirp4netns", "-c -6")
    assert container.addresses("tap0") == [f"{GUEST}/24", f"{GUEST6}/64"]
    assert reach(container.inside, NEIGHBOUR, site.outside) == "10.0.2.15"
    assert reach(container.inside, NEIGHBOUR6, site.outside) == "fd00::15"
    assert reach(container.inside, "10.0.2.15", site.host) == "10.0.2.15"
    assert reach(container.inside, GATEWAY, site.host, "127.0.0.1") == "127.0.0.1"
    helper.stop()


def test_a_neighbour_in_the_guests_network_is_a_client_like_any_other(site):
    join_usual_network(site)
    container, helper = serve(site, "slirp4netns", "-c -a api")
    for protocol, kind in (("tcp", TCP), ("udp", UDP)):
        ports = {"proto": protocol, "host_port": 8080, "guest_port": 80}
        call_api(site.user, json.dumps({"execute": "add_hostfwd", "arguments": ports}))
        server = listen(container.inside, GUEST, 80, kind)
        assert exchange(site.outside, "10.0.2.15", server, 8080) == NEIGHBOUR
    helper.stop()


def test_an_overlap_that_comes_later_is_served_within_the_rules(site):
    free, ruled = site.guest(), site.guest("--allow 10.0.0.0/16:80")
    join_usual_network(site)
    for address in (NEIGHBOUR, NEIGHBOUR6):
        reach(free.inside, address, site.outside)
    assert exchange(ruled.inside, NEIGHBOUR, listen(site.outside, NEIGHBOUR, 80))
    with listen(site.outside, NEIGHBOUR, 81):
        assert refusal(ruled.inside, NEIGHBOUR, 81) == "ECONNREFUSED"
        site.host.ip("address del 10.0.2.15/24 dev eth0")
        assert refusal(free.inside, NEIGHBOUR, 81) == "EHOSTUNREACH"
    free.finish()
    ruled.finish(stderr=line(f"add --allow {NEIGHBOUR}:81"))


def test_a_guests_own_address_meets_no_conflict_in_an_overlap(site):
    gateway = site.gateway(site.taps(1))
    guest = site.tap_guest(0)
    join_usual_network(site)
    own = socket.inet_aton("10.0.2.77")
    with guest.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as link:
        link.bind(("tap0", 0x806))
        start = bytes.fromhex("0001 0800 06 04 0001") + link.getsockname()[4]
        neighbour = socket.inet_aton(NEIGHBOUR)
        # A probe, an announcement, and a question.
        for sender, target in [(bytes(4), own), (own, own), (own, neighbour)]:
            request = start + sender + bytes(6) + target
            link.sendto(request, ("tap0", 0x806, 0, 0, b"\xff" * 6))
        assert link.recv(100)[14:18] == neighbour
    gateway.stop()


def test_guests_that_reach_each_other_reach_the_hosts_neighbours_too(site):
    gateway = site.gateway(f"{site.taps(2)} --guest-to-guest")
    first, second = site.tap_guest(0), site.tap_guest(1)
    join_usual_network(site)
    assert reach(first, NEIGHBOUR, site.outside) == "10.0.2.15"
    assert reach(first, "10.0.2.101", second) == GUEST
    gateway.stop()


# ---- Change ----


@pytest.mark.parametrize(
    "tool, flags",
    [
        ("slirp4netns", "-c -6"),
        ("slirp4netns", "-c -6 --outbound-addr eth0 --outbound-addr6 eth0"),
        ("pasta", "--config-net"),
        ("pasta", "--config-net --outbound-if4 eth0 --outbound-if6 eth0"),
    ],
)
def test_flows_follow_the_host_to_another_network(site, tool, flags):
    container, helper = serve(site, tool, flags)
    with listen(site.outside, SERVER, 7, UDP) as server:
        with container.inside.socket(kind=UDP) as lasting:
            lasting.sendto(b"before", (SERVER, 7))
            assert server.recvfrom(10)[1][0] == HOST
            move_host(site)
            assert reach(container.inside, SERVER, site.outside) == NEW
            assert reach(container.inside, SERVER6, site.outside) == NEW6
            lasting.sendto(b"after", (SERVER, 7))
            assert server.recvfrom(10)[1][0] == NEW
    helper.stop()


def test_nothing_takes_another_route_while_the_outbound_interface_is_gone(site):
    site.host.add_tun("tunnel", "10.8.0.2/32")
    container, helper = serve(site, "slirp4netns", "-c --outbound-addr tunnel")
    site.host.ip("link del tunnel")
    with listen(site.outside, SERVER, 80):
        assert refusal(container.inside, SERVER, 80) == "ENETUNREACH"
    helper.stop()


def test_pastas_alias_follows_the_hosts_address(site):
    flags = f"--config-net --map-guest-addr {HOST_ALIAS} -t 8080:80"
    container, helper = serve(site, "pasta", flags)
    move_host(site)
    assert reach(container.inside, HOST_ALIAS, site.host, NEW) == NEW
    server = listen(container.inside, HOST, 80)
    assert exchange(site.host, NEW, server, 8080) == HOST_ALIAS
    helper.stop()


def test_a_port_of_one_interface_outlives_that_interface(site):
    flags = "--config-net -t 0.0.0.0%eth0/8080:80 -u 0.0.0.0%eth0/8080:80"
    container, helper = serve(site, "pasta", flags)
    move_host(site)
    reach(container.inside, SERVER, site.outside)
    for kind in (TCP, UDP):
        server = listen(container.inside, HOST, 80, kind)
        assert exchange(site.outside, NEW, server, 8080) == "192.168.77.1"
    assert refusal(site.host, "127.0.0.1", 8080) == "ECONNREFUSED"
    helper.stop()


def wait_for_sleep(guest):
    """Until the subreaper has slept for longer than its polling interval."""

    def count_wakeups():
        status = Path(f"/proc/{guest.subreaper_pid}/status").read_text()
        return re.search(r"voluntary_ctxt_switches:.*", status)[0]

    def sleeps():
        before = count_wakeups()
        time.sleep(1.1)
        return count_wakeups() == before

    wait_until(sleeps, "the subreaper to sleep")


@pytest.mark.parametrize(
    "layout, change",
    [
        (":", "echo search vpn.test >/etc/resolv.conf"),
        (
            "echo search a.long.one.test >/run/c; ln -sf ../run/c /etc/resolv.conf",
            "echo search vpn.test >/run/n; mv /run/n /run/c",
        ),
        (
            "mkdir /run/a /run/b; touch /run/a/c; ln -s a /run/d;"
            "ln -sf /run/d/c /etc/resolv.conf",
            "echo search vpn.test >/run/b/c; ln -sfn b /run/d",
        ),
    ],
)
def test_the_command_gets_the_hosts_new_search_domains(site, layout, change):
    site.host.run(["sh", "-ec", layout])
    guest = site.guest()
    wait_for_sleep(guest)
    site.host.run(["sh", "-ec", change])
    wanted = f"nameserver {RESOLVER}\nsearch vpn.test\n"
    seen = guest.inside.path("/etc/resolv.conf")
    wait_until(lambda: seen.read_text() == wanted, "the new domain")
    guest.finish()


def test_a_name_daemon_that_starts_late_is_covered(site):
    path = "/run/systemd/resolve/io.systemd.Resolve"
    guest = site.guest()
    wait_for_sleep(guest)
    site.host.path(path).parent.mkdir(parents=True)
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.bind(str(site.host.path(path)))
        wait_until(guest.inside.path(path).is_char_device, "the cover")
    guest.finish()


@pytest.mark.parametrize("lost", ["-4", "-6", "-4 -6"])
def test_pasta_serves_a_family_that_the_host_gains(site, lost):
    for family in lost.split():
        site.host.ip(f"{family} route del default")
    container, helper = serve(site, "pasta", "--config-net -I tap0")
    move_host(site)
    wait_until(lambda: len(container.addresses("tap0")) == 2, "both addresses")
    wait_until(lambda: len(container.gateways()) == 2, "both routes")
    assert reach(container.inside, SERVER, site.outside) == NEW
    assert reach(container.inside, SERVER6, site.outside) == NEW6
    helper.stop()


def test_a_run_that_starts_without_a_network_works_once_there_is_one(site):
    site.host.ip("link set eth0 down")
    guest = site.guest()
    assert refusal(guest.inside, SERVER, 80) == "ENETUNREACH"
    move_host(site)
    assert reach(guest.inside, SERVER, site.outside) == NEW
    assert reach(guest.inside, SERVER6, site.outside) == NEW6
    guest.finish()


@pytest.mark.parametrize("resolver, options", [(SERVER6, ""), (SERVER, "use-vc")])
def test_waiting_queries_move_to_the_hosts_new_address(site, resolver, options):
    text = f"nameserver {resolver}\noptions timeout:30 {options}\n"
    site.host.path("/etc/resolv.conf").write_text(text)
    with ExitStack() as stack:
        server = stack.enter_context(NameServer(site.outside, lambda q: None, resolver))
        guest = site.guest()
        client = stack.enter_context(guest.inside.socket(kind=socket.SOCK_DGRAM))
        for serial in range(40):
            client.sendto(query("www.test", serial=serial), (RESOLVER, 53))
        wait_until(lambda: len(server.questions) >= 40, "the queries")
        site.outside.configure("host", "192.168.77.1/24", "2001:db8:77::1/64")
        site.host.configure("eth0", f"{NEW}/24", f"{NEW6}/64")
        for old in ("192.0.2.1/24", "2001:db8:1::1/64"):
            site.outside.ip(f"address del {old} dev host")
        server.respond = NAMES
        site.host.ip(f"route replace default via 192.168.77.1 src {NEW}")
        site.host.ip(f"route replace default via 2001:db8:77::1 src {NEW6}")
        replies = [client.recv(512) for _ in range(40)]
        assert {(serial_of(r), code_of(r)) for r in replies} == {
            (serial, 0) for serial in range(40)
        }
        guest.finish()
