"""What the .deb holds, and programs built from it."""

import re
import shlex

import pytest
from consumers import (
    CONSUMER,
    ROOT,
    build_project,
    has_lto_code,
    moves_a_stream,
    names_in,
    needed_by,
    output_of,
    recipe,
)

HEADERS = sorted(path.name for path in (ROOT / "include/sheaf").glob("*.h"))


def packages_in(deb, field):
    return set(re.findall(r"(?:^|, )([^\s,]+)", output_of("dpkg", "-f", deb, field)))


def test_lintian_finds_nothing(deb):
    output_of("lintian", "--fail-on", "error,warning", deb)


def test_what_is_loaded_on_first_use_is_no_hard_dependency(deb):
    kinds = {
        field: {re.match("[a-z-]+", name)[0] for name in packages_in(deb, field)}
        for field in ("Depends", "Recommends", "Suggests")
    }
    assert kinds["Depends"] == {"libc", "libjansson", "libmnl", "libseccomp"}
    assert kinds["Recommends"] == {"libpcap"}
    assert kinds["Suggests"] <= {"libxenevtchn", "libxengnttab", "libxenstore"}


def test_the_drop_ins_shadow_nothing(prefix):
    assert [path.name for path in prefix.glob("*bin/*")] == ["sheaf"]
    links = {p.name: p.resolve() for p in (prefix / "libexec/sheaf/compat").iterdir()}
    assert links == dict.fromkeys(["pasta", "slirp4netns"], prefix / "bin/sheaf")


def test_every_version_is_the_same(deb, prefix, libdir):
    version = output_of("dpkg", "-f", deb, "Version")
    assert output_of(prefix / "bin/sheaf", "--version") == f"sheaf {version}"
    described = libdir / "pkgconfig/sheaf.pc"
    assert output_of("pkg-config", "--modversion", described) == version


def test_the_command_and_every_call_have_a_man_page(prefix, libdir):
    pages = {path.name for path in prefix.glob("share/man/*/*") if path.exists()}
    calls = names_in(libdir / "libsheaf.a")
    assert {"sheaf.1.gz", *(f"{call}.3.gz" for call in calls)} <= pages


@pytest.mark.parametrize("header", HEADERS)
@pytest.mark.parametrize("compiler", ["gcc -xc -std=c99", "g++ -xc++ -std=c++11"])
def test_a_header_compiles_alone(prefix, compiler, header):
    strict = "-Wall -Wextra -Wconversion -Wpedantic -Werror -fsyntax-only".split()
    path = prefix / "include/sheaf" / header
    output_of(*compiler.split(), *strict, f"-I{prefix}/include", path)


def test_cpp_finds_every_call_under_its_c_name(prefix, libdir, tmp_path):
    lines = [f"#include <sheaf/{header}>" for header in HEADERS]
    lines += [f"auto at_{name} = {name};" for name in names_in(libdir / "libsheaf.a")]
    (tmp_path / "app.cc").write_text("\n".join([*lines, "int main() {}\n"]))
    flags = [f"-I{prefix}/include", f"-L{libdir}", "-lsheaf"]
    output_of("g++", "app.cc", *flags, folder=tmp_path)


def test_both_libraries_show_the_same_names_and_need_libc_alone(libdir):
    listed = output_of("nm", "-D", "--defined-only", "-j", libdir / "libsheaf.so")
    exported = set(re.findall(r"^(\w+)@@SHEAF_", listed, re.MULTILINE)) - {"SHEAF_0.1"}
    assert "sheaf_connect" in exported
    assert all(name.startswith("sheaf_") for name in exported)
    assert names_in(libdir / "libsheaf.a") == exported
    assert not has_lto_code(libdir / "libsheaf.a")
    assert needed_by(libdir / "libsheaf.so") == {"libc.so.6"}


def test_lwip_keeps_its_own_names_beside_the_static_library(prefix, libdir, tmp_path):
    (tmp_path / "lwip.c").write_text("void tcp_input(); void (*ours)() = tcp_input;\n")
    sources = [CONSUMER, "lwip.c", libdir / "libsheaf.a", "-llwip"]
    output_of("cc", f"-I{prefix}/include", "-o", "app", *sources, folder=tmp_path)
    assert " U tcp_input\n" in output_of("nm", "-D", tmp_path / "app")
    assert moves_a_stream(tmp_path / "app")


def test_pkg_config_builds_a_consumer(prefix, libdir, tmp_path):
    ask = ["pkg-config", f"--define-variable=prefix={prefix}", "--cflags", "--libs"]
    flags = output_of(*ask, "sheaf", PKG_CONFIG_LIBDIR=f"{libdir}/pkgconfig")
    output_of("cc", "-o", "app", CONSUMER, *shlex.split(flags), folder=tmp_path)
    assert "libsheaf.so.0" in needed_by(tmp_path / "app")
    assert moves_a_stream(tmp_path / "app", LD_LIBRARY_PATH=str(libdir))


@pytest.mark.parametrize("target", ["sheaf::sheaf", "sheaf::static"])
def test_find_package_builds_a_consumer(prefix, tmp_path, target):
    lines = recipe("find_package").replace("sheaf::sheaf", target)
    app = build_project(tmp_path, lines, f"-DCMAKE_PREFIX_PATH={prefix}") / "app"
    assert ("libsheaf.so.0" in needed_by(app)) == (target == "sheaf::sheaf")
    assert moves_a_stream(app)
