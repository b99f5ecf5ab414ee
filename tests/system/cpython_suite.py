"""Runs tests of CPython's suite: cpython_suite.py REPORT NAME...

A NAME is that of a module or a test in the package `test`. REPORT gets each test's
outcome as JSON. The last line of the output names Sheaf's library, if it is loaded.
"""

import json
import re
import socket
import sys
import unittest

# A network namespace confines none of these, and the suite skips what is missing.
UNCONFINED = """AF_ALG AF_BLUETOOTH AF_CAN PF_CAN AF_QIPCRTR AF_RDS PF_RDS AF_TIPC
    AF_VSOCK IOCTL_VM_SOCKETS_GET_LOCAL_CID sethostname"""

# Links carry only TCP and UDP.
OTHER_PROTOCOLS = "IPPROTO_SCTP IPPROTO_UDPLITE"


def each_test(suite):
    for member in suite:
        is_suite = isinstance(member, unittest.TestSuite)
        yield from each_test(member) if is_suite else [member]


def name_of(test):
    """A subtest counts as its test."""
    return getattr(test, "test_case", test).id().removeprefix("test.")


def run(names):
    from test import support

    support.use_resources = ["network"]  # which ends at the namespace's edge
    suite = unittest.defaultTestLoader.loadTestsFromNames(f"test.{n}" for n in names)
    outcomes = {name_of(test): "passed" for test in each_test(suite)}
    result = unittest.TestResult()
    suite.run(result)
    for test, _ in result.skipped:
        outcomes[name_of(test)] = "skipped"
    for test, trace in result.errors + result.failures:
        outcomes[name_of(test)] = f"failed: {trace}"
    return outcomes


if __name__ == "__main__":
    for name in UNCONFINED.split() + OTHER_PROTOCOLS.split():
        vars(socket).pop(name, None)
    outcomes = run(sys.argv[2:])
    with open(sys.argv[1], "w") as report:
        json.dump(outcomes, report)
    with open("/proc/self/maps") as maps:
        print("\nloaded:", *set(re.findall(r"libsheaf-(\w+)", maps.read())))
