"""Seeded random histories of one connection, whose ends pass from process to process.

SHEAF_HISTORIES=N runs more of them. A failure prints the steps that led to it.
"""

import os
import random

import pytest
from agents import exchange

SEEDS = range(int(os.environ.get("SHEAF_HISTORIES", 4)))
STEPS = 60
MAX_UNREAD = 50000  # so that no write blocks
MAX_BURST = 300000
MAX_HOLDERS = 3


class Side:
    """The processes that hold one end. Each step is taken by one of them."""

    def __init__(self, agents, end, source):
        self.agents = agents
        self.ends = [end]
        self.source = source
        self.peer = None

    def program(self):
        return self.source.choice([self.agents.program] * 3 + [self.agents.static])

    def send(self, end):
        room = MAX_UNREAD - (end.outgoing.sent - end.outgoing.received)
        end.send(self.source.randint(0, room))

    def receive(self, end):
        if self.source.random() < 0.3:
            end.wait_for_rest()
        size = self.source.randint(0, end.incoming.sent - end.incoming.received)
        end.receive(size, self.source.choice(["read", "poll"]))

    def flow(self, end):
        theirs = self.source.choice(self.peer.ends)
        for _ in range(self.source.randint(1, 40)):
            exchange(end, theirs, 500)

    def fork(self, end):
        self.ends.append(end.held_by(end.agent.child("fork")))

    def spawn(self, end):
        child = end.agent.child(self.source.choice(["spawn", "vfork"]), self.program())
        self.ends.append(end.held_by(child))

    def exec(self, end):
        self.ends.remove(end)
        self.ends.append(end.held_by(end.agent.become("exec", self.program())))

    def scm_rights(self, end):
        child = end.agent.child("spawn", self.program())
        child.call("close", end.fd)
        self.ends.append(end.held_by(child, end.agent.give(end.fd, child)()))

    def renumber(self, end):
        copy = end.call("dup")
        end.call("close")
        end.fd = copy

    def leave(self, end):
        if len(self.ends) > 1:
            self.ends.remove(end)
            how = self.source.choice(["close", "exit", "kill"])
            print("by", how)
            end.call("close") if how == "close" else end.agent.end(how)

    def step(self, *transfers):
        steps = [*transfers, self.leave] * 3 + [self.exec, self.renumber]
        if len(self.ends) < MAX_HOLDERS:
            steps += [self.fork, self.spawn, self.scm_rights]
        step, end = self.source.choice(steps), self.source.choice(self.ends)
        print(step.__name__, "in", end.agent.pid, [e.agent.pid for e in self.ends])
        step(end)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_byte_is_lost_or_reordered(agents, seed):
    source = random.Random(seed)
    one, other = (Side(agents, end, source) for end in agents.busy_connection())
    one.peer, other.peer = other, one
    for _ in range(STEPS):
        side = source.choice([one, other])
        side.step(side.send, side.receive, side.flow)

    one.ends[0].receive_rest()
    one.send(one.ends[0])
    for end in one.ends:
        end.agent.end(source.choice(["exit", "kill"]))
    other.ends[0].receive_rest()
    other.ends[0].receive_end()


@pytest.mark.parametrize("seed", SEEDS)
def test_nor_while_the_peer_is_in_one_long_transfer(agents, seed):
    source = random.Random(seed)
    ours, theirs = source.sample(agents.busy_connection(), 2)
    side, left = Side(agents, ours, source), STEPS * MAX_BURST
    total, we_send = left, seed % 2 == 0
    if we_send:
        theirs.begin_receive(total, source.choice(["read", "poll", "epoll"]))
    else:
        theirs.begin_send(total)

    def burst(end, size=None):
        nonlocal left
        size = size or source.randint(1, MAX_BURST - 1)
        left -= size
        end.send(size) if we_send else end.receive(size)

    for _ in range(STEPS):
        side.step(burst)
    burst(side.ends[0], left)
    assert theirs.agent.result() == total
    exchange(side.ends[0], theirs)
