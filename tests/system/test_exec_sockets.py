"""The socket calls under `sheaf exec`, against the kernel's. See tests/preload.

SHEAF_SEEDS=FIRST:COUNT runs other sequences than the usual ones.
"""

import os
import re

import pytest

from harness import BACK, BACK6, TIMEOUT, line
from preloading import run_exec

FIRST, COUNT = map(int, os.environ.get("SHEAF_SEEDS", "0:300").split(":"))
SEQUENCES_AT_ONCE = 150
REPEATS = 2


def compare(world, first, count):
    """Returns the report on sequences that differ, and the bytes Sheaf carried."""
    program = world.binary.parent / "tests" / "differential"
    sequences = [str(first), str(count)]
    transcript = world.lab.folder / "transcript"
    namespace = world.lab.namespace()
    with transcript.open("w") as output:
        command = [program, "record", *sequences, "127.0.0.1", "::1"]
        namespace.run(command, stdout=output, timeout=TIMEOUT)
    with transcript.open() as source:
        command = [program, "replay", *sequences, BACK, BACK6]
        run = run_exec(world, command, world.back(), namespace=namespace, stdin=source)
        report = run.process.wait(TIMEOUT, check=False).stdout
    run.finish(1 if report else 0)
    return report, run.stats()["bytes_received"]


@pytest.mark.parametrize("first", range(FIRST, FIRST + COUNT, SEQUENCES_AT_ONCE))
def test_seeded_calls_give_what_the_kernel_gives(world, first):
    count = min(SEQUENCES_AT_ONCE, FIRST + COUNT - first)
    report, carried = compare(world, first, count)
    seeds = re.findall(r"seed (\d+) differs", report)
    assert len(seeds) < 4 and bool(seeds) == bool(report), report
    # Ports are drawn at random and timers run, so a fault is what differs every time.
    for seed in seeds:
        assert not all(compare(world, seed, 1)[0] for _ in range(REPEATS)), report
    assert count < SEQUENCES_AT_ONCE or carried > 100 * count


def test_calls_that_wait_wildcards_options_and_refusals(world):
    reasons = [
        "TCP_SAVE_SYN",
        "SO_TIMESTAMPING",
        "IPV6_UNICAST_HOPS of 0",
        r"127\.0\.0\.1 is not on Sheaf's links",
        "because it has the option SO_ATTACH_FILTER",
    ]
    link = world.back("addr=10.0.0.3/24,addr=fe80::1/64")
    run = run_exec(world, [world.binary.parent / "tests" / "socket_cases"], link)
    run.finish(0, "".join(map(line, reasons)) + r"\[  PASSED  \] \d\d test.*\n")
    assert run.stats()["bytes_placed"] > 8 << 20
