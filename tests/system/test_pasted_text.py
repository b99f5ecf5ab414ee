"""Rules, routes and options as Windows saves them and as web pages give them."""

import pytest
from drop_ins import exchange, listen, refusal
from gateways import GUEST
from harness import line
from lab.site import SERVER

ROUTES = "# lab\r\n10.1.0.0/16\xa0via\u202f10.0.0.2\r\n\u200b10.2.0.0/16=10.0.0.2"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_routes(world, encoding):
    routes = world.lab.folder / "routes"
    routes.write_bytes(ROUTES.encode(encoding))
    arguments = f"--route --routes {routes} --to 10.3.0.0/16\xa0=10.0.0.2\u200b"
    switch = world.sheaf(f"switch {arguments}", world.back())
    switch.wait_for("3 added routes")
    switch.stop(stderr=line("3 added routes"))


def test_a_route_in_a_windows_code_page_is_blamed_on_that(world):
    routes = world.lab.folder / "routes"
    routes.write_bytes(ROUTES.encode("cp1252", "replace"))
    switch = world.sheaf(f"switch --route --routes {routes}", world.back())
    switch.finish(2, line("line 2: the byte 0xA0 is not UTF-8"))


def test_rules_and_options(site):
    rules = f"\x1b[32m# ours\x1b[0m\r\n{SERVER}:80,\xa081\xa0\r\n"
    (site.home / "rules").write_bytes(rules.encode("utf-16"))
    options = ["--allow-file", "rules", "--allow", f"\u200b{SERVER}:82\xa0"]
    options += ["-p", "8080:80\xa0", "--mtu", "\u202f1500", "--host-port", "\ufeff5432"]
    guest = site.guest(options)
    for port in (80, 81, 82):
        exchange(guest.inside, SERVER, listen(site.outside, SERVER, port))
    exchange(site.host, "127.0.0.1", listen(guest.inside, GUEST, 80), 8080)
    assert " mtu 1500 " in guest.inside.ip("link show tap0")
    assert refusal(guest.inside, SERVER, 83) == "ECONNREFUSED"
    guest.finish(stderr=line(f"--allow {SERVER}:83"))
