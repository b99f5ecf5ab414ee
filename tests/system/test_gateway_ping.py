"""Ping through the gateway."""

from families import IPV4, IPV6, both_families
from gateways import flows
from harness import line


def ping(guest, *arguments):
    command = ["ping", "-n", "-c1", "-W5", *map(str, arguments)]
    return guest.inside.run(command, check=False)


@both_families
def test_only_an_address_that_exists_answers(site, family):
    guest = site.guest("--mtu 1500 --log log")
    for size in (0, 56, 3000, 65507):
        result = ping(guest, "-s", size, "-p", "a5c3", family.remote)
        assert f"{size + 8} bytes from {family.remote}: icmp_seq=1" in result.stdout
        assert result.status == 0 and "wrong" not in result.stdout
    assert ping(guest, family.gateway).status == 0
    assert ping(guest, "-W0.3", family.absent).status == 1
    assert "Unreachable" in ping(guest, family.unrouted).stdout.title()
    guest.finish()
    sizes = {(f["bytes_out"], f["bytes_in"]) for f in flows(site)}
    assert sizes == {(0, 0), (56, 56), (3000, 3000), (65507, 65507), (56, 0)}


@both_families
def test_a_trace_names_every_hop(site, family):
    guest = site.guest()
    assert ping(guest, family.remote).status == 0
    for hops, reporter in enumerate([family.gateway, family.host[:-1] + "1"], 1):
        output = ping(guest, "-t", hops, family.remote).stdout
        assert f"From {reporter} icmp_seq=1 Time" in output
    assert ping(guest, "-t", 3, family.remote).status == 0
    guest.finish()


def test_ping_needs_a_rule(site):
    guest = site.guest(f"--allow {IPV4.server}")
    assert ping(guest, IPV4.server).status == 0
    assert "filtered" in ping(guest, IPV4.second).stdout
    guest.finish(stderr=line(f"--allow .*{IPV4.second}"))


def test_a_host_without_ping_sockets_is_reported_once(site):
    site.host.sysctl("net.ipv4.ping_group_range", "1 0")
    guest = site.guest()
    for family in (IPV4, IPV6):
        assert "+1 errors" in ping(guest, family.server).stdout
    guest.finish(stderr=line("ping_group_range"))
