"""scripts/layers.py finds each kind of wrong include."""

import shutil

import pytest


@pytest.fixture
def with_files(root, tmp_path, run_check):
    def check(files):
        shutil.copytree(root / "src", tmp_path / "src")
        for name, header in files.items():
            path = tmp_path / "src" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"#include {header}\n")
        return run_check("layers.py", tmp_path)

    return check


@pytest.mark.parametrize(
    "source, header, message",
    [
        ("buf/new.c", '"link/link.h"', "link does not come before buf"),
        ("buf/new.c", "<link/link.h>", "link does not come before buf"),
        ("buf/new.c", '"../link/link.h"', "link does not come before buf"),
        ("udp/new.c", '"tcp/connection.h"', "tcp does not come before udp"),
        ("stack/new.c", "<sheaf/host.h>", "os does not come before stack"),
        ("gateway/new.c", '"cli/commands.h"', "cli does not come before gateway"),
        (
            "preload/new.c",
            '"gateway/gateway.h"',
            "gateway does not come before preload",
        ),
        ("gateway/new.c", '"tcp/connection.h"', "private to the core"),
        ("cli/perf/new.c", '"link/link.h"', "private to the core"),
        ("drivers/tap/new.c", '"net/net.h"', "private to the core"),
        ("api/new.h", '"link/link.h"', "link does not come before api"),
        ("attic/new.c", '"base/list.h"', "attic has no place"),
    ],
)
def test_a_wrong_include_is_named(with_files, source, header, message):
    (fault,) = with_files({source: header}).splitlines()
    assert fault.startswith(f"src/{source}:1: ") and message in fault


def test_a_driver_passes_no_private_header_on(with_files):
    files = {
        "cli/new.c": '"drivers/tap/outer.h"',
        "drivers/tap/outer.h": '"drivers/tap/inner.h"',
        "drivers/tap/inner.h": '"link/link.h"',
    }
    (fault,) = with_files(files).splitlines()
    assert fault.startswith("src/drivers/tap/inner.h:1: ") and "private" in fault


def test_right_includes_pass(with_files):
    files = {"tcp/new.c": '"link/link.h"', "drivers/new.c": '"link/link.h"'}
    assert with_files(files) is None


@pytest.mark.parametrize(
    "files",
    [
        {
            "drivers/tap/new.c": '"drivers/vhost/vhost.h"',
            "drivers/vhost/new.c": '"drivers/tap/tap.h"',
        },
        {
            "drivers/new.h": '"drivers/tap/tap.h"',
            "drivers/tap/new.c": '"drivers/new.h"',
        },
        {"tcp/one.h": '"tcp/two.h"', "tcp/two.h": '"one.h"'},
    ],
    ids=["subfolders", "a subfolder and its parent", "headers"],
)
def test_a_circle_is_shown_step_by_step(with_files, files):
    message = with_files(files)
    assert message.startswith("a circle: ")
    assert all(f"src/{name}:1: includes" in message for name in files)


def test_no_sources_is_no_pass(tmp_path, run_check):
    assert "no sources" in run_check("layers.py", tmp_path)
