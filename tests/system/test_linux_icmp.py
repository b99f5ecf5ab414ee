"""Redirects from a Linux router, and the IPv4 options of Linux's ping."""

import re

import pytest
from kernel import FAR, FAR6, HOST, SHEAF, SHEAF6, TAP

ROUTER6 = "fe80::1"


def add_second_router(linux):
    """Puts a router that owns FAR and FAR6 on Sheaf's link, and routes to it."""
    host, second = linux.host, linux.host.lab.namespace()
    second.sysctl("net.ipv6.conf.default.accept_dad", 0)
    second.sysctl("net.ipv6.conf.all.forwarding", 1)
    host.add_veth("eth0", "203.0.113.1/24", second, "192.0.2.3/24")
    second.configure("eth0", "fe80::3/64", "2001:db8::3/64")
    second.configure("lo", f"{FAR}/32", f"{FAR6}/128", mtu=65536)
    host.ip("link add br0 type bridge mcast_snooping 0")
    host.ip("link set br0 addrgenmode none")
    for port in ("tap0", "eth0"):
        host.ip(f"address flush dev {port}")
        host.ip(f"link set {port} master br0")
    host.configure("br0", f"{HOST}/24", f"{ROUTER6}/64", "2001:db8::1/64")
    host.ip(f"route add {FAR} via 192.0.2.3")
    host.ip(f"route add {FAR6} via fe80::3 dev br0")
    for device in ("all", "br0"):
        host.sysctl(f"net.ipv4.conf.{device}.send_redirects", 1)
    linux.forward()
    return second


@pytest.mark.parametrize("ours, far", [(SHEAF, FAR), (SHEAF6, FAR6)])
def test_redirect_takes_the_first_router_out_of_the_path(world, linux, ours, far):
    second = add_second_router(linux)
    link = f"tap:tap0,addr={SHEAF}/24,addr={SHEAF6}/64,gw={HOST},gw={ROUTER6}"
    sheaf = world.perf_server("", link)
    ping = ["ping", "-c", 3, "-i", 0.2, "-w", 20, "-I", far, ours]
    second.run(ping)
    linux.host.ip(f"route replace blackhole {far}")
    assert " 3 received" in second.run(ping).stdout
    sheaf.stop()


def test_ping_records_its_route_and_times(world, linux):
    sheaf = world.perf_server("", TAP)
    round_trip = [HOST, SHEAF, SHEAF, HOST]
    for options, label, expected in [
        (["-R"], "RR:", round_trip),
        (["-R", "-s", 1432], "RR:", round_trip),
        (["-R", "-s", 9000], "RR:", round_trip),
        (["-T", "tsandaddr"], "TS:", round_trip),
        (["-T", "tsprespec", SHEAF, HOST], "TS:", [SHEAF, HOST]),
    ]:
        answer = linux.host.run(["ping", "-nc1", "-W", 20, *options, SHEAF]).stdout
        assert "wrong data" not in answer and label in answer
        records = answer.split(label)[1].split("---")[0]
        assert re.findall(r"192\.0\.2\.\d+", records) == expected
    sheaf.stop()
