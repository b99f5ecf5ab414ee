"""A real gateway and real links under a seeded mix of stalled, slow, paused, killed and
replaced peers. SHEAF_SOAK=SEED:STEPS chooses another run; docs/testing.md has more."""

import os
import random
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path

from harness import MIB, PEER_LEFT, PORT
from lab import wait_until
from lab.site import HOST, SERVER, SERVER6
from peers import LINKS, PUBLISHED, Guests, Peer
from preloading import sanitizer_runtime

SEED, STEPS = map(int, os.environ.get("SHEAF_SOAK", "1:120").split(":"))
STEP_TIME = 0.1
PAUSE_STEPS = [2, 10, 30, min(STEPS, 300)]
HELD_MAX = 150  # flows whose readers are stalled or slow
RESIDENT_MAX = 64 * MIB
RESIDENT_AT_REST = 16 * MIB
TIMEOUT = 60


@dataclass
class Flow:
    description: dict
    guest: Peer
    ends: dict  # the peer of each role
    outcomes: dict = field(default_factory=dict)
    may_be_cut: bool = False

    def awaits(self, role):
        """Whether that end has yet to say how the flow ended."""
        outcome = self.outcomes.get(role)
        if self.may_be_cut and role == "server" and not outcome:
            return False
        return outcome in (None, "open") and self.ends[role].process.running


class Soak:
    def __init__(self, site, built_command):
        self.random = random.Random(SEED)
        self.checks_memory = not sanitizer_runtime(built_command)
        ports = [
            f"-p {HOST}:{port}:10.0.2.{100 + number}:{PORT}"
            for number, port in enumerate(PUBLISHED.values())
        ]
        options = f"{site.taps(1)} {LINKS} {' '.join(ports)}"
        self.gateway = site.gateway(options, login=site.host)
        self.outside = Peer(site, "outside", site.outside)
        self.starter = Guests(site, built_command)
        self.guests = {}
        self.paused = {}  # the step at which each kind goes on
        self.flows = {}  # those that have not ended
        self.flow_count = self.held_count = self.step = 0
        for kind in Guests.KINDS:
            self.replace(kind)
        self.idle_descriptors = self.descriptors()

    # ---- What is checked ----

    def descriptors(self):
        return len(list(Path(f"/proc/{self.gateway.process.pid}/fd").iterdir()))

    def resident(self):
        return self.gateway.status_of("VmRSS") * 1024

    def take_reports(self, peer):
        for report in peer.reports():
            flow = self.flows.get(report["id"])
            allowed = {"open", "whole"}
            if not flow or flow.may_be_cut:
                allowed.add("reset")
            assert report["outcome"] in allowed, f"{peer.name}: {report} of {flow}"
            if flow:
                flow.outcomes[report["role"]] = report["outcome"]

    def check(self):
        for peer in (self.outside, *self.guests.values()):
            self.take_reports(peer)
            assert peer.process.running, f"{peer.name}: {peer.process.stderr}"
        for number, flow in list(self.flows.items()):
            if not flow.awaits("client") and not flow.awaits("server"):
                del self.flows[number]
        assert self.gateway.process.running, self.gateway.process.stderr
        assert not self.checks_memory or self.resident() < RESIDENT_MAX

    def await_flows(self, numbers, what):
        def left():
            self.check()
            return {n: self.flows[n] for n in numbers if n in self.flows}

        deadline = time.monotonic() + TIMEOUT
        while flows := left():
            assert time.monotonic() < deadline, f"{what} did not end: {flows}"
            time.sleep(0.01)

    # ---- Flows ----

    def habit(self, reads, sends=None):
        size = self.random.choice([1, 100, 20_000, 500_000, 6 * MIB])
        return {
            "sends": self.random.randrange(size) if sends is None else sends,
            "reads": reads,
            "until": self.random.choice([0, 0, 100_000, 2 * MIB]),
        }

    def open_flow(self, guest, client, server, inbound=False, exits=False):
        number, self.flow_count = self.flow_count, self.flow_count + 1
        description = {"id": number, "client": client, "server": server}
        pair = (self.outside, guest) if inbound else (guest, self.outside)
        self.flows[number] = Flow(
            description, guest, dict(zip(("client", "server"), pair))
        )
        outward = (self.random.choice([SERVER, SERVER6]), PORT)
        address = (HOST, guest.published) if inbound else outward
        pair[0].order(flow=description, address=address, exit=exits)
        return number

    def is_inbound(self, guest):
        return bool(guest.published) and self.random.random() < 0.5

    def prove_healthy(self, guest, inbound):
        number = self.open_flow(guest, self.habit("fast"), self.habit("fast"), inbound)
        self.await_flows([number], f"a healthy flow of the {guest.name} guest")

    # ---- What a step may do to a guest that is running ----

    def hold_flows(self, kind):
        guest = self.guests[kind]
        for _ in range(self.random.choice([1, 3, 20])):
            if self.held_count == HELD_MAX:
                return self.release(kind)
            self.held_count += 1
            reads = [self.random.choice(["stalled", "stalled", "slow"])]
            reads.append(self.random.choice(["fast", "stalled"]))
            self.random.shuffle(reads)
            self.open_flow(guest, *map(self.habit, reads), self.is_inbound(guest))

    def release(self, _):
        self.held_count = 0
        for peer in (self.outside, *self.guests.values()):
            peer.order(release=self.flow_count)

    def pause(self, kind):
        """In mid-transfer. One guest always stays awake."""
        guest = self.guests[kind]
        if len(self.paused) + 1 < len(self.guests):
            both_ways = [self.habit("fast", 16 * MIB) for _ in range(2)]
            self.open_flow(guest, *both_ways)
            time.sleep(self.random.uniform(0, 0.03))
            guest.send_signal(signal.SIGSTOP)
            self.paused[kind] = self.step + self.random.choice(PAUSE_STEPS)

    def pause_gateway(self, _):
        self.gateway.send(signal.SIGSTOP)
        time.sleep(self.random.choice(PAUSE_STEPS[:2]) * STEP_TIME)
        self.gateway.send(signal.SIGCONT)

    def doom(self, guest):
        self.check()
        for flow in self.flows.values():
            flow.may_be_cut |= flow.guest is guest

    def kill(self, kind):
        guest = self.guests[kind]
        self.doom(guest)
        guest.kill()
        self.replace(kind)

    def leave(self, kind):
        """The program writes to a stalled reader and exits, which loses nothing."""
        guest = self.guests[kind]
        self.doom(guest)
        del self.guests[kind]
        client = self.habit("fast", self.random.randrange(100_000))
        server = {**self.habit("stalled", 0), "until": 0}
        number = self.open_flow(guest, client, server, exits=True)
        guest.process.wait(TIMEOUT)
        if guest.helpers:
            self.release(kind)
            self.await_flows([number], "the last flow of a machine")
        guest.kill()
        self.replace(kind)

    def replace(self, kind):
        self.guests[kind] = self.starter.start(kind)
        self.prove_healthy(self.guests[kind], inbound=False)

    # ---- The run ----

    def resume(self, until):
        for kind in [kind for kind, step in self.paused.items() if step <= until]:
            del self.paused[kind]
            self.guests[kind].send_signal(signal.SIGCONT)

    def take_step(self):
        weights = {
            self.hold_flows: 20,
            self.release: 1,
            self.pause: 4,
            self.pause_gateway: 1,
            self.kill: 3,
            self.leave: 2,
        }
        (action,) = self.random.choices(list(weights), list(weights.values()))
        self.resume(self.step)
        kind = self.random.choice(self.awake())
        print(f"step {self.step}: {action.__name__}, {kind}")
        action(kind)
        guest = self.guests[self.random.choice(self.awake())]
        self.prove_healthy(guest, self.is_inbound(guest))

    def awake(self):
        return [kind for kind in Guests.KINDS if kind not in self.paused]

    def run(self):
        start = time.monotonic()
        for self.step in range(STEPS):
            self.take_step()
            time.sleep(max(0, start + self.step * STEP_TIME - time.monotonic()))
        self.resume(float("inf"))
        self.release(None)
        self.await_flows(list(self.flows), "flows whose readers all read")


def test_soak(site, built_command):
    soak = Soak(site, built_command)
    soak.run()
    wait_until(
        lambda: soak.descriptors() <= soak.idle_descriptors, "descriptors to be closed"
    )
    if soak.checks_memory:
        wait_until(lambda: soak.resident() < RESIDENT_AT_REST, "memory to go back")
    for guest in soak.guests.values():
        guest.kill()
    soak.gateway.stop(0, f"({PEER_LEFT})*")
