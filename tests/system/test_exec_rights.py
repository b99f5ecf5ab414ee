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
