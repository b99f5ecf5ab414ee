"""Runs the manual's recipes (see manual.py) as a user who has installed Sheaf.

They run on a throw-away host, where the example.* names lead to a mock web server.
The recipes for QEMU run in vm/test_qemu_gateway.py.
"""

import os
import re
import subprocess

import pytest
from drop_ins import make_engine_account
from harness import TIMEOUT, require
from lab import wait_until, why_unavailable
from lab.namespace import find_tool
from lab.site import SERVER, SERVER6, USER_ID
from manual import PAGES, ROOT, blocks, prose, recipes
from nameserver import NameServer, zone
from preloading import PYTHON, environment

GUIDES = ["sandbox", "containers", "virtual-machines", "local-services", "embedding"]
ENGINES = ["podman", "rootlesskit"]
PEERS = [*ENGINES, "curl", "redis-server", "redis-benchmark", "tshark"]
NAMES = ["example.org", "www.example.org", "example.net"]


def cases():
    for recipe in (recipe for page in PAGES for recipe in recipes(page)):
        if not recipe.uses(["qemu-system-x86_64"]):
            marks = [pytest.mark.peers] if recipe.uses(PEERS) else []
            yield pytest.param(recipe, id=recipe.name, marks=marks)


def install(site, build):
    """Into the host's /usr/local. Naming a component spares install_manifest.txt."""
    prefix = site.lab.folder / "prefix"
    command = ["cmake", "--install", build, "--prefix", prefix]
    command += ["--component", "Unspecified"]
    subprocess.run(command, check=True, capture_output=True, umask=0o022)
    site.host.run(["mount", "--no-mtab", "--bind", prefix, "/usr/local"])
    (library,) = prefix.rglob("libsheaf.so")
    folder = f"/usr/local/{library.parent.relative_to(prefix)}"
    return {
        "PATH": "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
        "LIBRARY_PATH": folder,
        "LD_LIBRARY_PATH": folder,
    }


def sanitizer_wrappers(site, binary):
    """Programs that load a sanitized libsheaf need the sanitizer's runtime too."""
    variables = environment(binary)
    if not variables:
        return {}
    for_curl = site.install(binary.parent / "tests/libearly_malloc.so")
    variables["LD_PRELOAD"] += f":{for_curl}"
    settings = " ".join(f"{name}={value}" for name, value in variables.items())
    preload = f'[ "$1" != exec ] || export {settings}'
    return {
        "sheaf": f'{preload}\nexec /usr/local/bin/sheaf "$@"',
        "cc": 'exec /usr/bin/cc -fsanitize=address,undefined "$@"',
    }


def disable_real_slirp4netns(site):
    """An engine that does not find Sheaf must fail instead of using the real tool."""
    if path := find_tool("slirp4netns"):
        site.host.run(["mount", "--no-mtab", "--bind", "/bin/false", path])


def give_to_user(site, files):
    for name, text in files.items():
        (site.home / name).parent.mkdir(parents=True, exist_ok=True)
        (site.home / name).write_text(text)
    for path in site.home.rglob("*"):
        os.chown(path, USER_ID, USER_ID)
        path.chmod(0o755)


@pytest.fixture
def internet(site):
    (site.lab.folder / "index.html").write_text("<title>Example Domain</title>\n")
    command = [PYTHON, "-m", "http.server", "--bind", "::", "-d", site.lab.folder, 80]
    site.outside.wait_for_listener(80, site.outside.spawn(command))
    with NameServer(site.host, zone(dict.fromkeys(NAMES, [SERVER, SERVER6]))):
        yield


@pytest.mark.parametrize("recipe", cases())
def test_recipe(site, binary, internet, recipe):
    require(why_unavailable(tools=recipe.uses(PEERS)))
    settings = install(site, binary.parent)
    settings["PATH"] = f"{site.home}/bin:{settings['PATH']}"
    wrappers = sanitizer_wrappers(site, binary).items()
    files = {f"bin/{name}": f"#!/bin/sh\n{text}\n" for name, text in wrappers}
    if recipe.uses(ENGINES):
        settings |= make_engine_account(site)
        settings["XDG_CONFIG_HOME"] = f"{site.home}/.config"
        disable_real_slirp4netns(site)
    give_to_user(site, files | recipe.files)

    script = f"exec 2>&1\n{recipe.script}"
    shell = site.user.spawn(["bash", "-e", "-c", script], env=settings)
    shell.wait(TIMEOUT)
    # Podman leaves its pause process and its helper for its next command.
    if not recipe.uses(["podman"]):
        wait_until(lambda: not site.processes(), "the recipe's background jobs to end")
    assert recipe.is_satisfied_by(shell.stdout), shell.stdout
    assert not re.search("Sanitizer|runtime error", shell.stdout), shell.stdout


@pytest.mark.parametrize("guide", GUIDES)
def test_every_code_block_of_a_guide_is_part_of_a_recipe(guide):
    page = ROOT / f"docs/{guide}.md"
    with_commands = {block.section for block in blocks(page) if block.language == "sh"}
    assert with_commands
    for block in blocks(page):
        assert block.section in with_commands
        assert block.file or block.language in ("sh", "text")
    assert "\n\n    " not in prose(page.read_text()), "an indented block is not run"
