"""What `sheaf exec` without --link does before the program starts."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import BACK, line
from lab.site import USER_ID
from preloading import environment, sanitizer_runtime

LOCAL, LINKED = "libsheaf-local.so", "libsheaf-preload.so"
LINK = ["--link", f"loop,addr={BACK}/24"]
MAPS = ["cat", "/proc/self/maps"]


def sheaf_exec(world, *words, **variables):
    env = environment(world.binary) | variables
    return world.namespace.run([world.binary, "exec", *words], env=env, check=False)


def output_of(result):
    assert (result.status, result.stderr) == (0, "")
    return result.stdout


def libraries_in(maps):
    return {Path(word).name for word in maps.split() if "/libsheaf-" in word}


def test_the_status_is_the_commands(world):
    assert sheaf_exec(world, "sh", "-c", "exit 7").status == 7
    assert sheaf_exec(world, "sh", "-c", "kill $$").status == -signal.SIGTERM
    world.sheaf("exec absent").finish(127, line("cannot run 'absent'.*;"))


def test_wrong_usage(world):
    world.sheaf("exec").finish(2, line("no command given;"))
    stats = world.lab.folder / "stats"
    world.sheaf(f"exec --stats {stats} true").finish(2, line("--stats needs --link.*;"))
    assert not stats.exists()


def test_other_preloaded_libraries_come_first(world):
    theirs = [*filter(None, [sanitizer_runtime(world.binary)]), "libm.so.6"]
    result = sheaf_exec(world, "printenv", "LD_PRELOAD", LD_PRELOAD=" ".join(theirs))
    names = [Path(entry).name for entry in output_of(result).strip().split(":")]
    assert names == [*(Path(entry).name for entry in theirs), LOCAL]


@pytest.mark.parametrize("outer", [[], LINK], ids=["local", "link"])
@pytest.mark.parametrize("inner", [[], LINK], ids=["local", "link"])
def test_the_inner_of_two_applies(world, outer, inner):
    result = sheaf_exec(world, *outer, world.binary, "exec", *inner, "env", *MAPS)
    assert libraries_in(output_of(result)) == {LINKED if inner else LOCAL}


@pytest.mark.parametrize("command", ["/sbin/ldconfig -V", "/usr/bin/chage -h"])
def test_static_and_privileged_programs_simply_run(world, command):
    expected = world.namespace.run(command.split()).stdout
    for wrappers in [], ["env"], [*LINK, world.binary, "exec"]:
        assert output_of(sheaf_exec(world, *wrappers, *command.split())) == expected


def test_a_program_for_another_libc_does_not_get_the_library(world):
    """It only names musl's loader, and that name leads to glibc's."""
    program, loader = world.lab.folder / "printenv", world.lab.folder / "ld-musl"
    table = subprocess.check_output(["readelf", "-l", "/usr/bin/printenv"], text=True)
    real = table.partition("interpreter: ")[2].partition("]")[0]
    loader.symlink_to(real)
    named = b"ld-musl".ljust(len(real), b"\0")
    image = Path("/usr/bin/printenv").read_bytes()
    program.write_bytes(image.replace(real.encode(), named, 1))
    program.chmod(0o755)
    command = ["env", "-C", world.lab.folder, world.binary, "exec", program]
    assert LOCAL not in output_of(world.namespace.run(command))


@pytest.mark.parametrize("links", [[], LINK], ids=["local", "link"])
def test_a_program_with_a_sanitizer_runs_and_is_still_checked(world, links):
    program = world.lab.folder / "sanitized"
    source = "int main(void) { char *p = __builtin_malloc(1); return p[1]; }"
    build = ["gcc", "-w", "-fsanitize=address", "-xc", "-", "-o", program]
    subprocess.run(build, input=source, text=True, check=True)
    assert "heap-buffer-overflow" in sheaf_exec(world, *links, program).stderr


def test_another_user_can_load_a_library_from_roots_folder(site, binary):
    private = site.lab.folder / "private"
    private.mkdir(0o700)
    for name in "sheaf", LOCAL:
        shutil.copy(binary.parent / name, private)
    site.host.run(["mount", "-n", "-t", "tmpfs", "-o", "mode=755", "t", "/var/cache"])
    command = ["sh", "-c", 'umask 077 && exec "$@"', "sh", private / "sheaf", "exec"]
    command += ["setpriv", f"--reuid={USER_ID}", "env", *MAPS]
    for _ in range(2):
        maps = output_of(site.host.run(command, env=environment(binary)))
        assert libraries_in(maps) == {LOCAL}
        (copy,) = site.host.path("/var/cache/sheaf").glob("*/*")
        assert copy.read_bytes() == (private / LOCAL).read_bytes()
        # As a new build would.
        with open(private / LOCAL, "ab") as library:
            library.write(os.urandom(8))
