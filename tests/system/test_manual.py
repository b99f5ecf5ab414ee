"""The man pages must agree with the headers and with --help, and must render."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import TIMEOUT, require
from lab.namespace import find_tool
from manual import ROOT

BUILD = Path(os.environ.get("SHEAF_BUILD", ROOT / "build")).resolve()
HEADERS = "".join(path.read_text() for path in sorted(ROOT.glob("include/sheaf/*.h")))
DROP_INS = ["slirp4netns", "pasta"]
OPTION = r"(?<![\w-])(?:--[a-z][a-z0-9-]*|-[A-Za-z0-9](?![\w-]))"

pytestmark = pytest.mark.peers


def run(*command):
    environment = {"PATH": os.environ["PATH"], "LC_ALL": "C.UTF-8", "MANWIDTH": "80"}
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=TIMEOUT
    )
    assert (done.returncode, done.stderr) == (0, ""), command
    return done.stdout


@pytest.fixture(scope="module")
def pages():
    """The text of each page, by every NAME.SECTION that leads to it."""
    for tool, package in (("scdoc", "scdoc"), ("man", "man-db")):
        require(not find_tool(tool) and f"{tool} is missing: install {package}")
    names = [source.stem for source in ROOT.glob("man/*.scd")]
    man = ["man", "-M", BUILD / "man", "--warnings=w", "--no-hyphenation"]
    with ThreadPoolExecutor(2) as pool:
        texts = dict(zip(names, pool.map(lambda name: run(*man, name), names)))
    found = {path.name: path.resolve().name for path in BUILD.glob("man/man?/*")}
    return {name: texts[page] for name, page in found.items() if page in texts}


def section(text, title):
    match = re.search(rf"^{title}\n(.*?)^\S", text, re.DOTALL | re.MULTILINE)
    return match[1] if match else ""


def declarations(code):
    """Each struct, handler type and call, without comments or needless spaces."""
    code = re.sub(r"/\*.*?\*/|^ *#.*?$|^extern.*?$", "", code, flags=re.S | re.M)
    found = re.findall(r"\w[^;{}]*(?:\{[^}]*\})?;", code)
    return {re.sub(r"\s*(\W)\s*", r"\1", " ".join(text.split())) for text in found}


def test_each_exported_call_has_a_page_with_its_prototype(pages):
    symbols = run("nm", "-D", "--defined-only", BUILD / "libsheaf.so")
    calls = re.findall(r" T (\w+)", symbols)
    assert len(calls) > 50
    for call in calls:
        page = pages[f"{call}.3"]
        (prototype,) = [d for d in declarations(HEADERS) if f"{call}(" in d]
        assert prototype in declarations(section(page, "SYNOPSIS"))
        assert section(page, "RETURN VALUE"), call
        assert section(page, "ERRORS") or not prototype.startswith("int "), call


def test_synopses_have_all_that_the_headers_define_and_nothing_else(pages):
    synopses = [section(pages[name], "SYNOPSIS") for name in pages if name[-1] == "3"]
    bare = re.compile(r"enum |struct \w+;")
    defined = {text for text in declarations(HEADERS) if not bare.match(text)}
    assert declarations("".join(synopses)) == defined


def test_pages_and_headers_have_the_same_constants(pages):
    library = "".join(text for name, text in pages.items() if name[-1] != "1")
    ours, theirs = (set(re.findall(r"SHEAF_\w+", t)) for t in (library, HEADERS))
    assert ours == {name for name in theirs if not name.endswith("_H")}


def test_references_lead_somewhere(pages):
    for name, text in pages.items():
        for target, number in re.findall(r"(sheaf[\w-]*)\((\d)\)", text):
            assert f"{target}.{number}" in pages, name
        for path in re.findall(r"(?:docs|examples)/[\w-]+\.\w+", text):
            assert (ROOT / path).exists(), name


def usage_of(*words):
    return run(*words, "--help").partition("\nSPEC is")[0]


def commands():
    """Each page of section 1, with the words that it describes."""
    listed = re.findall(r"^  (\w+) ", usage_of(BUILD / "sheaf"), re.MULTILINE)
    assert len(listed) >= 7
    return {
        "sheaf.1": [BUILD / "sheaf"],
        **{f"sheaf-{name}.1": [BUILD / "sheaf", name] for name in listed},
        **{f"sheaf-{name}.1": [BUILD / "compat" / name] for name in DROP_INS},
    }


def test_each_option_of_the_help_has_an_entry(pages):
    assert set(commands()) == {name for name in pages if name[-1] == "1"}
    for name, words in commands().items():
        usage = usage_of(*words)
        entries = re.findall(r"^ {7}-.*", section(pages[name], "OPTIONS"), re.MULTILINE)
        described = set(re.findall(OPTION, "\n".join(entries)))
        listed = "\n".join(re.findall(r"^ {2,6}-.*?(?=  |$)", usage, re.MULTILINE))
        assert listed and set(re.findall(OPTION, listed)) <= described, name
        assert set(re.findall(OPTION, usage)) <= set(re.findall(OPTION, pages[name]))


def test_each_kind_and_option_of_a_link_has_an_entry(pages):
    source = (ROOT / "src/config/spec.c").read_text()
    for row, title in ((r"\[SPEC_\w+\] = ", "KINDS"), (r"\n {4}", "OPTIONS")):
        known = set(re.findall(row + r'{"([\w-]+)"', source))
        entry = r"(?:^ {7}|, )([a-z-]+)(?=[:=]\w|\n {11}\S)"
        text = section(pages["sheaf-link.7"], title)
        assert known and known <= set(re.findall(entry, text, re.MULTILINE))
