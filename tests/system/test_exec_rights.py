"""A program under `sheaf exec` changes its user, its root folder or its namespaces."""

import pytest
from harness import BACK, PORT
from preloading import PYTHON, run_exec

LOOP = f"loop,addr={BACK}/24"
IMPORTS = "import ctypes, encodings.idna, os, socket, sys\n"
PAIR = f"""
listener = socket.create_server(("{BACK}", {PORT}))
near, far = socket.create_connection(("{BACK}", {PORT})), listener.accept()[0]
"""
TALK = """
near.send(b"abc")
assert far.recv(9) == b"abc"
"""
# Without its capabilities, not even root may write to a file of mode 0.
LOCK_OUT = """
os.chmod(os.environ["SHEAF_EXEC"].split("\\n")[1], 0o400)
header = (ctypes.c_uint32 * 2)(0x20080522, 0)
assert ctypes.CDLL(None).capset(header, (ctypes.c_uint32 * 6)()) == 0
"""
CHROOT = "os.chroot('/usr/share')\n"
FORK = "if os.fork(): os._exit(os.wait()[1])\n"
NO_NEW_RIGHTS = "ctypes.CDLL(None).prctl(38, 1, 0, 0, 0)\n"
EXEC = f"os.execv(sys.executable, [sys.executable, '-c', {IMPORTS + PAIR + TALK!r}])"


def run(world, *parts):
    return run_exec(world, [PYTHON, "-S", "-u", "-c", IMPORTS + "".join(parts)], LOOP)


@pytest.mark.parametrize(
    "parts",
    [
        (PAIR, LOCK_OUT, TALK),
        (PAIR, CHROOT, TALK),
        (CHROOT, FORK, PAIR, TALK),
        (LOCK_OUT, NO_NEW_RIGHTS, EXEC),
        ("for fd in range(3, 1024): os.dup2(0, fd)\n", CHROOT, PAIR, TALK),
    ],
    ids=["rights", "chroot", "chroot-fork", "rights-exec", "dup2-chroot"],
)
def test_the_stats_file_is_written(world, parts):
    program = run(world, *parts)
    program.finish()
    assert program.stats()["bytes_sent"] == 3


HELPERS = """
import glob
def helpers():
    "The status files of the background thread and of the standby's thread."
    tasks = glob.glob("/proc/self/task/*")
    tasks.remove(f"/proc/self/task/{os.getpid()}")
    (standby,) = open(tasks[0] + "/children").read().split()
    tasks += glob.glob(f"/proc/{standby}/task/*")
    tasks.remove(f"/proc/{standby}/task/{standby}")
    assert len(tasks) == 2
    return tasks
def rights(task):
    rows = [row for row in open(task + "/status") if row[:3] in ("Uid", "Gid", "Cap")]
    return rows, os.readlink(task + "/ns/user"), os.readlink(task + "/root")
"""
SAME_RIGHTS = """
assert [rights(task) for task in helpers()] == [rights("/proc/thread-self")] * 2
"""
KEEP_PROC = """
libc = ctypes.CDLL(None)
assert libc.unshare(0x20000) == 0  # CLONE_NEWNS
assert libc.mount(b"/", b"/mnt", None, 0x5000, None) == 0  # MS_BIND | MS_REC
"""


@pytest.mark.parametrize(
    "change",
    [
        LOCK_OUT,
        KEEP_PROC + "os.chroot('/mnt')",
        "assert ctypes.CDLL(None).unshare(0x10000000) == 0  # CLONE_NEWUSER",
        "assert ctypes.CDLL(None).unshare(0x30000000) == 0  # and CLONE_NEWPID",
    ],
    ids=["capset", "chroot", "user", "user-pid"],
)
def test_no_right_is_kept_behind_the_programs_back(world, change):
    run(world, HELPERS, PAIR, change, SAME_RIGHTS, TALK).finish()


@pytest.mark.parametrize(
    "clear", ["os.environ.clear()", "os.environ['LD_PRELOAD'] = 'libm.so.6'"]
)
def test_system_and_popen_after_the_environment_has_changed(world, clear):
    child = IMPORTS + PAIR + TALK + "print('''it's up''')"
    source = f"""
import shlex
libc = ctypes.CDLL(None)
libc.popen.restype = ctypes.c_void_p
words = [sys.executable, "-S", "-c", {child!r}]
command = "ASAN_OPTIONS=detect_leaks=0 " + shlex.join(words)
{clear}
assert os.system(command + "; echo $0; exit 3") == 3 << 8
assert libc.pclose(ctypes.c_void_p(libc.popen(command.encode(), b"w"))) == 0
"""
    assert run(world, source).finish() == "it's up\nsh\nit's up\n"
