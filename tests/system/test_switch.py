"""sheaf switch between Linux hosts and ring frontends.

Host N is a namespace behind tapN. On a bridge it is 10.0.0.N and fd00::N. Behind a
router it is 10.0.N.2 and fd00:N::2, and the router is at 1.
"""

import json
import signal

import pytest
from harness import Sheaf, line

STATUS_LINES = (
    r"(sheaf: (bridging:|routing:|link \S+ is (up|down)|.* carries an MTU).*\n)*"
)
NO_OFFLOADS = ",csum=off"


def start(world, arguments, *links):
    return world.sheaf(f"switch {arguments}", *links).wait_for("ing: ")


def add_host(world, device, *addresses, mtu=1500, gateways=()):
    host = world.lab.namespace()
    host.sysctl("net.ipv6.conf.default.accept_dad", 0)
    world.namespace.move(device, host)
    host.configure(device, *addresses, mtu=mtu)
    for gateway in gateways:
        host.ip(f"route add default via {gateway}")
    return host


def bridge(world, *options):
    numbers = range(1, len(options) + 1)
    for n in numbers:
        world.namespace.add_tap(f"tap{n}")
    switch = start(world, "", *(f"tap:tap{n}{options[n - 1]}" for n in numbers))
    return switch, *(
        add_host(world, f"tap{n}", f"10.0.0.{n}/24", f"fd00::{n}/64") for n in numbers
    )


def network(n):
    return f"addr=10.0.{n}.1/24,addr=fd00:{n}::1/64"


def routed_host(world, kind, n):
    addresses = f"10.0.{n}.2/24", f"fd00:{n}::2/64"
    gateways = f"10.0.{n}.1", f"fd00:{n}::1"
    return add_host(world, f"{kind}{n}", *addresses, gateways=gateways)


def router(world, options="", kind="tap", arguments=""):
    world.namespace.add_tap("tap1")
    (world.namespace.add_tap if kind == "tap" else world.namespace.add_tun)(f"{kind}2")
    links = f"tap:tap1,{network(1)}", f"{kind}:{kind}2,{network(2)}{options}"
    switch = start(world, f"--route {arguments}", *links)
    return switch, routed_host(world, "tap", 1), routed_host(world, kind, 2)


def ping(host, address, options=""):
    command = ["ping", "-n", "-c", 1, "-W", 20, *options.split(), address]
    return host.run(command, check=False).stdout


def iperf(client, server, address, *options):
    """Moves 8 MB, and returns the mean length of the frames that the server got."""
    listener = server.spawn(["iperf3", "-s", "-1"])
    server.wait_for_listener(5201, listener)
    client.run(["iperf3", "-c", address, "-n", "8M", *options])
    listener.wait()
    counts = json.loads(server.ip("-j -s link show up"))[-1]["stats64"]["rx"]
    assert counts["bytes"] > 1 << 20
    return counts["bytes"] / counts["packets"]


@pytest.fixture(autouse=True)
def needs_linux(linux_available):
    pass


@pytest.mark.parametrize("family", ["10.0.0.{}", "fd00::{}"])
@pytest.mark.peers
def test_bridge_segments_gso_frames_only_for_the_port_that_needs_it(world, family):
    switch, one, two, three = bridge(world, "", ",addr=10.0.0.9/24", NO_OFFLOADS)
    assert iperf(one, two, family.format(2)) > 3000
    seen = json.loads(three.ip("-j -s link show tap3"))[0]["stats64"]["rx"]
    assert seen["bytes"] < 20_000
    assert iperf(one, three, family.format(3)) <= 1514
    assert "bytes from 10.0.0.9" in ping(three, "10.0.0.9")
    switch.stop(stderr=STATUS_LINES)


@pytest.mark.parametrize(
    "kind, options, address",
    [
        ("tap", "", "10.0.2.2"),
        ("tun", "", "fd00:2::2"),
        ("tap", NO_OFFLOADS, "fd00:2::2"),
        ("tun", NO_OFFLOADS, "10.0.2.2"),
    ],
)
@pytest.mark.peers
def test_router_carries_streams_both_ways(world, kind, options, address):
    switch, one, two = router(world, options, kind)
    assert (iperf(one, two, address) > 1514) == (options == "")
    iperf(one, two, address, "-R")
    switch.stop(stderr=STATUS_LINES)


@pytest.mark.parametrize("address", ["10.0.2.2", "fd00:2::2"])
@pytest.mark.peers
def test_linux_discovers_the_path_mtu(world, address):
    switch, one, two = router(world, ",mtu=1300")
    iperf(one, two, address)
    assert "mtu 1300" in one.ip(f"route get {address}")
    switch.stop(stderr=STATUS_LINES)


@pytest.mark.peers
def test_linux_and_wireshark_understand_the_errors(world):
    capture = world.lab.folder / "icmp.pcap"
    world.namespace.add_tap("tap1")
    world.namespace.add_tap("tap2")
    links = f"tap:tap1,{network(1)},pcap={capture}", f"tap:tap2,{network(2)},mtu=1280"
    switch = start(world, "--route", *links)
    one, _ = (routed_host(world, "tap", n) for n in (1, 2))
    silent = [
        one.spawn(["ping", "-c1", "-W20", to]) for to in ("10.0.2.9", "fd00:2::9")
    ]
    for address, options, answer in [
        ("10.0.2.2", "-t 2", "ttl=63"),
        ("fd00:2::2", "-t 2", "ttl=63"),
        ("10.0.2.2", "-t 1", "From 10.0.1.1 icmp_seq=1 Time to live exceeded"),
        ("fd00:2::2", "-t 1", "From fd00:1::1 icmp_seq=1 Time exceeded"),
        ("10.9.9.9", "", "Destination Net Unreachable"),
        ("fd00:9::9", "", "No route"),
        ("10.0.2.2", "-R", "10.0.1.2\n\t10.0.2.1\n\t10.0.2.2\n\t10.0.2.2\n\t10.0.1.1"),
        ("10.0.2.2", "-M dont -s 4000", "4008 bytes from"),
        ("10.0.2.2", "-M do -s 1400", "(mtu = 1280)"),
        ("fd00:2::2", "-M do -s 1400", "Packet too big: mtu=1280"),
    ]:
        assert answer in ping(one, address, options)
    assert "Destination Host Unreachable" in silent[0].wait(check=False).stdout
    assert "Address unreachable" in silent[1].wait(check=False).stdout
    assert " router " in one.ip("neighbour show fd00:1::1")
    switch.stop(stderr=STATUS_LINES)

    wanted = "icmp.type in {3,11} || icmpv6.type < 128"
    command = ["tshark", "-r", capture, "-Y", wanted, "-Tfields", "-Eoccurrence=f"]
    for protocol in ("icmp", "icmpv6"):
        command += [f"-e{protocol}.{f}" for f in ("type", "code", "checksum.status")]
    rows = {" ".join(row.split()) for row in one.run(command).stdout.splitlines()}
    assert rows == {
        f"{kind} 1" for kind in "11 0,3 0,3 1,3 4,1 0,1 3,2 0".split(",")
    }  # 3 0 is in both families


def test_routes_as_people_write_them(world):
    routes = world.lab.folder / "routes"
    text = (
        "\ufeff# ours\r\n\r\n 172.16.0.0/12 = 10.0.2.99\r\n172.16.5.5\tVIA 10.0.2.2 # é"
    )
    text += "\n172.16.5.5/32,10.0.2.2\nDefault via FE80::2 dev tap2"
    routes.write_bytes(text.encode())
    arguments = f"--routes {routes} --to 172.20.0.0/16=10.0.2.2"
    switch, one, two = router(world, arguments=arguments)
    two.configure("tap2", "fe80::2/64")
    for address in ("172.16.5.5", "172.20.1.1", "2001:db8::7"):
        two.ip(f"address add {address} dev lo")
        assert "ttl=63" in ping(one, address)
    switch.stop(stderr="sheaf: routing: 2 links, 4 added routes\n")


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("--to 10.1.0.0/16=10.0.0.2", "add --route"),
        ("--link tun:tun0", "carries no Ethernet"),
        ("--link loop", "leads nowhere"),
        ("--route --link tap:tap0", "tap:tap0 has no address"),
        ("--route --to 10.1.0.0/16", "no gateway"),
        ("--route --to 10.1.2.3/16=10.0.0.2", "write 10.1.0.0/16"),
        ("--route --to 10.1.0.0/33=10.0.0.2", "0 to 32"),
        ("--route --to ::/0=10.0.0.2", "different families"),
        ("--route --to default=10.9.0.2", "in no network of any link"),
        ("--route --to default=10.0.0.1", "not another host"),
        ("--route --to default=fe80::1", "%NAME"),
        ("--route --to default=fe80::1%eth9", "no link is called"),
        ("--route --to default=10.0.0.2 --to 0.0.0.0/0=10.0.0.3", "another route"),
        ("--route --routes /dev/zero", "line 1: this is not plain text"),
    ],
)
def test_wrong_usage(world, arguments, message):
    world.sheaf(f"switch {arguments}", world.back()).finish(2, line(message))


def frontend(world, n, options=""):
    return f"ring:{world.ring},addr=10.0.0.{n}/24,gw=10.0.0.1{options}"


def test_bridge_reports_its_mtu_as_frontends_come_and_go(world):
    switch = start(world, "", f"ring:{world.ring},listen")
    wide = world.perf_server("", frontend(world, 2, ",mtu=9000"))
    switch.wait_for("the bridge carries an MTU of 9000")
    world.sheaf("perf -c 10.0.0.2 -n 8M", frontend(world, 3, ",mtu=1400")).finish()
    switch.wait_for(f"MTU of 1400, its smallest port's (ring:{world.ring}#2)")
    switch.wait_for("the bridge carries an MTU of 9000", times=2)
    wide.stop()
    switch.stop(stderr=STATUS_LINES)


@pytest.mark.peers
def test_frontends_share_a_routers_network_and_a_stopped_one_harms_nobody(world):
    world.namespace.add_tap("tap1")
    switch = start(world, "--route", world.back(), f"tap:tap1,{network(1)}")
    linux = routed_host(world, "tap", 1)
    stopped, server = (world.perf_server("", frontend(world, n)) for n in (2, 3))
    assert "ttl=63" in ping(linux, "10.0.0.2")
    stopped.send(signal.SIGSTOP)
    flood = "import socket\ns = socket.socket(type=socket.SOCK_DGRAM)\n"
    flood += "for _ in range(20000): s.sendto(bytes(1400), ('10.0.0.2', 9))"
    linux.run(["/usr/bin/python3", "-c", flood])
    linux.run(["iperf3", "-c", "10.0.0.3", "-n", "8M"])
    server.wait_for("Server listening", times=2)
    world.sheaf("perf -c 10.0.0.3 -n 8M", frontend(world, 4)).finish()
    stopped.kill()
    server.stop()
    switch.stop(stderr=STATUS_LINES)


def test_many_frontends_pass_the_soft_limit_on_descriptors_and_are_served_after_idling(
    world,
):
    command = [world.binary, "switch", "--link", f"ring:{world.ring},listen"]
    switch = Sheaf(world.namespace.spawn(["prlimit", "--nofile=24:", *command]))
    switch.wait_for("bridging: ")
    servers = [world.perf_server("", frontend(world, n)) for n in range(2, 14)]
    switch.wait_for(" is up", times=len(servers))
    for n in (2, 13):
        world.sheaf(f"perf -c 10.0.0.{n} -n 32M", frontend(world, 100 + n)).finish()
    for server in servers:
        server.stop()
    switch.stop(stderr=STATUS_LINES)
