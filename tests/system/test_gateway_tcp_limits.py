"""Where the gateway's memory ends. Its clock is sped up, by hurry.c."""

import contextlib
import json

import pytest
from harness import MIB, PORT
from payload import random_bytes, receive_all
from relaying import PUBLISHED, Ends

HASTE = 20
DATA = random_bytes(32 * MIB)


@pytest.fixture
def ends(site, binary):
    hurry = site.install(binary.parent / "tests" / "libhurry.so")
    prefix = f"env LD_PRELOAD={hurry} ASAN_OPTIONS=verify_asan_link_order=0"
    guest = site.guest(f"{PUBLISHED} --log flows.jsonl", prefix=prefix)
    with Ends(site, guest) as ends:
        yield ends


def logged_flows(site):
    return list(map(json.loads, (site.home / "flows.jsonl").read_text().splitlines()))


def stall(client):
    """Sends until the gateway takes it for silent, and has a window for the next."""
    sent = 0
    client.settimeout(0.5 / HASTE)
    with contextlib.suppress(TimeoutError):
        while sent < len(DATA):
            sent += client.send(memoryview(DATA)[sent:])
    return sent


def test_out_of_memory_new_flows_are_refused_and_old_ones_go_on(ends, site):
    quiet, stalled = ends.connect(), []
    with pytest.raises(ConnectionRefusedError):
        while len(stalled) < 400:
            client, server = ends.connect()
            stalled.append((client, server, stall(client)))
    for sender, reader in (quiet, quiet[::-1]):
        sender.send(b"!")
        assert reader.recv(1) == b"!"
    for client, server, sent in stalled:
        client.close()
        assert receive_all(server) == DATA[:sent]
    ends.connect()
    ends.guest.finish()
    (refusal,) = [flow for flow in logged_flows(site) if flow["verdict"] != "allowed"]
    assert (refusal["reason"], refusal["port"]) == ("out of memory", PORT)
