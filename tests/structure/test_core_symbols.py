"""scripts/core_symbols.py finds each way out of the core."""

import platform
import subprocess

import pytest

HEADERS = ["pthread.h", "stdlib.h", "string.h", "time.h", "unistd.h"]
TRAP = "svc 0" if platform.machine() == "aarch64" else "syscall"


@pytest.fixture
def with_code(tmp_path, run_check):
    def build(folder, code):
        (tmp_path / folder).mkdir()
        text = "".join(f"#include <{name}>\n" for name in HEADERS) + code
        command = ["cc", "-fPIC", "-xc", "-c", "-o", f"{folder}/new.c.o", "-"]
        subprocess.run(command, input=text, text=True, cwd=tmp_path, check=True)

    def check(body):
        build("base", "int below(void) { return 0; }")
        build("os", "int above(void) { return getpid(); }")
        build("tcp", f"int below(void), above(void); void f(char *p) {{ {body} }}")
        return run_check("core_symbols.py", tmp_path)

    return check


@pytest.mark.parametrize(
    "body, message",
    [
        ("write(1, p, 1);", "uses write"),
        ("time(0);", "uses time"),
        ("pthread_create(0, 0, 0, p);", "uses pthread_create"),
        ("p = malloc(1);", "uses malloc"),
        ("above();", "uses above"),
        ("static int count; count++;", "is a mutable global"),
        ("static int count = 1; count++;", "is a mutable global"),
        ("static _Thread_local int count; count++;", "is a mutable global"),
        (f'__asm__("{TRAP}");', "has the instruction"),
    ],
)
def test_a_way_out_is_named(with_code, body, message):
    faults = with_code(body)
    assert faults.startswith("tcp/new.c: ") and message in faults


def test_constants_and_calls_within_the_core_pass(with_code):
    body = "static int (*const table[])(void) = {below}; memset(p, 0, table[*p]());"
    assert with_code(body) is None


def test_no_objects_is_no_pass(tmp_path, run_check):
    assert "no objects" in run_check("core_symbols.py", tmp_path)
