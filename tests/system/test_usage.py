"""Help, and mistakes: each gets one line that names cause and cure."""

import re

import pytest
from harness import BACK, PORT, line
from kernel import HOST, TAP


def test_version_and_help(world):
    assert re.fullmatch(r"sheaf \d+\.\d+\.\d+\n", world.sheaf("--version").finish())
    assert "perf" in world.sheaf("--help").finish()
    assert "--verify" in world.sheaf("perf --help").finish()
    assert "ring:PATH" in world.sheaf("nc -h").finish()
    assert "--drops" in world.sheaf("stat -h ignored").finish()


@pytest.mark.parametrize(
    "arguments, words",
    [
        ("", "no command given; see 'sheaf --help'"),
        ("'fly\x1b[2J\n'", r"unknown command 'fly\?\[2J\?'"),
        ("café\u202e", r"unknown command 'café\?\?\?'"),
        ("perf -s", "no link given; add one"),
        ("perf -c localhost --link tap:t", "not a numeric address.*; give one"),
        ("perf -s --link wire:x", "wire.*;"),
        ("nc -l 1 --link tap:t,mtu=9", "mtu=.*;"),
        ("nc -l 1 --link tap:t,addr=192.0.2.2", "prefix length.*;"),
        ("nc -l 1 --link 'tap:t,a\nb=1'", "option.*;"),
    ],
)
def test_wrong_usage(world, arguments, words):
    assert world.sheaf(arguments).finish(2, line(words)) == ""


def test_missing_device(world, linux):
    world.sheaf("perf -s", "tap:absent0").finish(1, line("absent0.*;.*ip tuntap add"))


def test_busy_device(world, linux):
    first = world.perf_server("", TAP)
    world.sheaf("perf -s", TAP).finish(1, line("tap0.*;"))
    first.stop()


def test_busy_socket_path(world):
    first = world.perf_server("-1", world.back())
    world.sheaf("perf -s", world.back()).finish(1, line(f"{world.ring}.*;"))
    world.sheaf(f"perf -c {BACK} -n 1M", world.front()).finish()
    first.finish()


def test_socket_path_that_is_a_file_is_left_alone(world):
    world.ring.write_text("precious")
    world.sheaf("perf -s", world.back()).finish(1, line(f"{world.ring}.*;"))
    assert world.ring.read_text() == "precious"


def test_no_route_and_no_server(world, linux):
    world.sheaf(f"nc {HOST} {PORT}", TAP).finish(
        1, line("cannot connect.*refused; start a server")
    )
    lonely = "tap:tap0,addr=10.0.0.2/24"
    report = world.sheaf(f"perf -J -c {HOST}", lonely).report(1, line("check addr="))
    assert "unreachable" in report["error"] and report["end"] == {}


def test_full_output(world):
    with open("/dev/full", "wb") as full:
        world.sheaf("--help", stdout=full).finish(1, line("cannot write"))


@pytest.mark.parametrize("command", ["nc -l 1", "switch --link xen-front:1"])
def test_a_xen_link_needs_xen(world, command):
    """Where Xen does run, its folders are hidden."""
    hide = "for d in /dev /sys; do mount -t tmpfs none $d; done"
    script = f'{hide}; exec "$0" {command} --link xen-back:1'
    result = world.namespace.run(
        ["unshare", "--mount", "sh", "-c", script, world.binary], check=False
    )
    assert result.status == 1
    assert re.fullmatch(line("does not run on Xen; use"), result.stderr)
    assert "libxen" not in world.namespace.run(["ldd", world.binary]).stdout
