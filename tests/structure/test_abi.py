"""scripts/abi.py tells a break from growth, against the committed baseline.

Each library here is the public headers, edited, with an empty body for every call.
"""

import re
import shutil
import subprocess

import pytest

CALL = re.compile(r"^(?!typedef)[a-z][^;{(]*\bsheaf_\w+\([^;]*\)(?=;)", re.MULTILINE)


def at_end_of(struct, member):
    return rf"(struct {struct} {{[^}}]*)", rf"\1    {member};\n"


@pytest.fixture
def after(root, tmp_path, run_check):
    def check(*edits):
        include = shutil.copytree(root / "include", tmp_path / "include")
        core = include / "sheaf/core.h"
        for pattern, replacement in edits:
            text, count = re.subn(pattern, replacement, core.read_text(), count=1)
            assert count == 1, pattern
            core.write_text(text)
        source = ""
        for header in include.rglob("*.h"):
            source += f"#include <sheaf/{header.name}>\n"
            source += "".join(f"{c} {{}}\n" for c in CALL.findall(header.read_text()))
        (tmp_path / "empty.c").write_text(source)
        command = "cc -g -shared -fPIC -Iinclude -o lib.so empty.c".split()
        command += [
            f"-Wl,-soname,libsheaf.so.0,--version-script={root}/src/libsheaf.map"
        ]
        subprocess.run(command, cwd=tmp_path, check=True)
        return run_check("abi.py", "check", tmp_path / "lib.so", include, root / "abi")

    return check


GROWN_STATS = at_end_of("sheaf_stats", "uint64_t more")
NEW_CALL = "void sheaf_abort", "int sheaf_novelty(void);\nvoid sheaf_abort"

GROWTH = {
    "nothing": [],
    "an added call": [NEW_CALL],
    "a size-versioned struct that grew": [GROWN_STATS],
    "an added option": [(r"(enum sheaf_option {[^}]*)", r"\1    SHEAF_NOVELTY,\n")],
}

BREAKS = {
    "a removed call": ("sheaf_abort", [(r"\nvoid sheaf_abort\(.*", "")]),
    "a changed parameter": (
        "sheaf_listen",
        [(r"(int sheaf_listen\(.*)unsigned", r"\1uint64_t")],
    ),
    "another struct that grew": (
        "sheaf_endpoint",
        [at_end_of("sheaf_endpoint", "uint32_t more")],
    ),
    "a member put in the middle": (
        "sheaf_stats",
        [("uint64_t bytes_copied;", "uint64_t more, bytes_copied;")],
    ),
    "a changed member beside growth": (
        "bytes_copied",
        [GROWN_STATS, ("uint64_t bytes_copied;", "uint32_t bytes_copied;")],
    ),
    "a changed handler": (
        "sheaf_socket_watch",
        [(r"(typedef void sheaf_socket_handler\()", r"\1int more, ")],
    ),
    "a changed flag": ("SHEAF_COPIED", [(r"(#define SHEAF_COPIED) \S+", r"\1 0x80U")]),
    "a renumbered enum": ("SHEAF_BBR", [("    SHEAF_BBR,", "    SHEAF_BBR = 7,")]),
}


@pytest.mark.parametrize("change", GROWTH)
def test_growth_passes(after, change):
    assert after(*GROWTH[change]) is None


@pytest.mark.parametrize("change", BREAKS)
def test_a_break_is_named(after, change):
    name, edits = BREAKS[change]
    assert name in after(*edits)


def test_the_baseline_has_only_public_types_and_no_paths(root):
    text = (root / "abi/libsheaf.abi").read_text()
    headers = "".join(path.read_text() for path in (root / "include").rglob("*.h"))
    defined = set(re.findall(r"<class-decl name='(\w+)' size-in-bits", text))
    defined.discard("sockaddr")  # libc's
    assert defined and defined <= set(re.findall(r"struct (\w+) {", headers))
    assert not re.search(r"path='[^']*/", text)


def test_the_source_files_in_the_baseline_have_different_names(root):
    """abidiff silently skips the calls of a second file with the same name."""
    text = (root / "abi/libsheaf.abi").read_text()
    names = re.findall(r"<abi-instr .*path='([^']+)'", text)
    assert names and sorted(names) == sorted(set(names))
