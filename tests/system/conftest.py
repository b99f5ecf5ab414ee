"""Fixtures of the system tests. SHEAF_BUILD names the build folder to test."""

import os
import sys
from contextlib import closing
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))
pytest.register_assert_rewrite(
    "agents", "crowds", "drop_ins", "gateways", "harness", "kernel", "payload"
)

from agents import Agents  # noqa: E402
from crowds import Crowd  # noqa: E402
from gateways import GatewaySite  # noqa: E402
from harness import World, require  # noqa: E402
from kernel import HOST, Linux  # noqa: E402
from lab import Lab, why_no_site, why_unavailable  # noqa: E402
from lingering import DrainNetwork  # noqa: E402
from modes import MODES, Host  # noqa: E402
from payload import Payload  # noqa: E402
from preloading import sanitizer_runtime  # noqa: E402


# These never touch the kernel's network, so they run without namespaces too.
SHARED_MEMORY_ONLY = {
    "test_nc_ring",
    "test_perf_loop",
    "test_perf_ring",
    "test_ring_peers",
}


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "peers: needs a program that only `make test-peers` installs"
    )
    config.addinivalue_line("markers", "unsanitized: too slow for `make test-asan`")
    config.addinivalue_line("markers", "threads: `make test-tsan` runs it on threads")


def command_path():
    return Path(os.environ.get("SHEAF_BUILD", ROOT / "build")).resolve() / "sheaf"


def pytest_collection_modifyitems(items):
    if command_path().exists() and sanitizer_runtime(command_path()):
        items[:] = [
            item for item in items if not item.get_closest_marker("unsanitized")
        ]


@pytest.fixture(scope="session")
def why_no_namespaces():
    return why_unavailable()


@pytest.fixture(scope="session")
def built_command():
    path = command_path()
    assert path.exists(), f"{path} is missing: run make, or set SHEAF_BUILD"
    return path


@pytest.fixture(scope="session")
def binary(why_no_namespaces, built_command):
    require(why_no_namespaces)
    return built_command


@pytest.fixture(scope="session")
def linux_available():
    require(why_unavailable(tap=True, tools=["ping"]))


@pytest.fixture
def world(request, why_no_namespaces, built_command):
    if request.module.__name__ not in SHARED_MEMORY_ONLY:
        require(why_no_namespaces)
    with Lab() as lab:
        world = World(lab, built_command, isolated=not why_no_namespaces)
        yield world
        world.check_all_ended()


@pytest.fixture
def linux(linux_available, world):
    linux = Linux(world.namespace)
    yield linux
    linux.close()


@pytest.fixture
def site(binary):
    """A throw-away host for `sheaf run` and `sheaf gateway`: see gateways.py."""
    require(why_no_site())
    with Lab() as lab:
        site = GatewaySite(lab, binary)
        yield site
        site.check_all_ended()


@pytest.fixture
def crowd(site):
    with Crowd(site) as crowd:
        yield crowd
        if not crowd.gateway.checked:
            crowd.gateway.stop(0, crowd.stderr)


@pytest.fixture(params=MODES)
def host(request, site, built_command):
    """A site for each mode of `sheaf exec`: see modes.py."""
    return Host(site, built_command, request.param)


@pytest.fixture
def agents(host):
    """Processes on `host` that make the calls they are told to: see agents.py."""
    with closing(Agents(host)) as agents:
        yield agents
        agents.finish()


@pytest.fixture(scope="session")
def payloads(tmp_path_factory):
    """Two different files of 256 MiB, one for each direction."""
    folder = tmp_path_factory.mktemp("payloads")
    made = [Payload(folder / str(seed), 256, seed) for seed in (1, 2)]
    yield made
    for payload in made:
        payload.path.unlink()


@pytest.fixture
def network(request, world):
    """A ring, or the kind of link that lingering.on() names."""
    kind = getattr(request, "param", "ring")
    if kind == "tap":
        request.getfixturevalue("linux_available")
        Linux(world.namespace)
    if kind == "tun":
        request.getfixturevalue("linux_available")
        world.namespace.ip("tuntap add tun0 mode tun")
        world.namespace.configure("tun0", f"{HOST}/24")
    network = DrainNetwork(world, kind)
    yield network
    network.close()
