"""scripts/gateway_symbols.py finds what a library must not do to its process."""

import subprocess

import pytest


@pytest.fixture
def with_code(tmp_path, run_check):
    def check(body):
        text = f"#include <stdio.h>\n#include <stdlib.h>\nvoid f(void) {{ {body} }}"
        command = ["cc", "-fPIC", "-xc", "-c", "-o", "new.c.o", "-"]
        subprocess.run(command, input=text, text=True, cwd=tmp_path, check=True)
        return run_check("gateway_symbols.py", tmp_path)

    return check


@pytest.mark.parametrize(
    "body, message",
    [
        ("exit(1);", "new.c: uses exit"),
        ("fflush(stderr);", "new.c: uses stderr"),
        ("static int count; count++;", "is a mutable global"),
    ],
)
def test_a_fault_is_named(with_code, body, message):
    assert message in with_code(body)


def test_other_calls_of_libc_pass(with_code):
    assert with_code("free(malloc(1));") is None


def test_no_objects_is_no_pass(tmp_path, run_check):
    assert "no objects" in run_check("gateway_symbols.py", tmp_path)
