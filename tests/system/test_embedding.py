"""The programs of docs/embedding.md and docs/library.md, built and run as they are."""

import socket
import subprocess
import sys

import pytest
from harness import TIMEOUT, Sheaf
from manual import ROOT, code

(CLIENT,) = code("docs/embedding.md", "c")
FOREIGN_WAIT, CORE_ALONE = code("docs/library.md", "c")
IN_FOREIGN_LOOP = FOREIGN_WAIT + CLIENT.replace(
    "sheaf_loop_run(loop, SHEAF_NEVER)", "wait_and_run(loop)"
)

WITH_TUN_AS_STDIN = """
import fcntl, os, struct, sys
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000
os.dup2(os.open("/dev/net/tun", os.O_RDWR), 0)
fcntl.ioctl(0, TUNSETIFF, struct.pack("16sH22x", b"tun0", IFF_TUN | IFF_NO_PI))
os.execv(sys.argv[1], sys.argv[1:])
"""


def build(world, source):
    folder, program = world.binary.parent, world.lab.folder / "app"
    command = ["cc", "-std=c11", "-Wall", "-Werror", "-xc", "-", "-o", program]
    command += [f"-I{ROOT}/include", f"-L{folder}", f"-Wl,-rpath,{folder}", "-lsheaf"]
    if "SHEAF_SANITIZE:BOOL=ON" in (folder / "CMakeCache.txt").read_text():
        command.append("-fsanitize=address,undefined")
    subprocess.run(command, input=source, text=True, check=True, timeout=TIMEOUT)
    return program


@pytest.mark.parametrize("source", [CLIENT, IN_FOREIGN_LOOP], ids=["own", "foreign"])
def test_the_client_in_either_loop(world, source):
    folder = world.lab.folder
    client = Sheaf(world.namespace.spawn(["env", "-C", folder, build(world, source)]))
    link = f"ring:{folder}/demo.sock,listen,addr=192.0.2.1/24"
    server = world.example("echo", link, ":7000")
    assert client.finish() == "hello\n"
    server.stop()


def test_the_core_alone_answers_linux_for_any_address(world, linux):
    program = build(world, CORE_ALONE)
    linux.host.add_tun("tun0", "10.1.0.1/16")
    server = Sheaf(linux.host.spawn([sys.executable, "-c", WITH_TUN_AS_STDIN, program]))
    state = "link show tun0"
    server.process.wait_for(lambda: "state UP" in linux.host.ip(state), "the device")
    for address, port, size in (("10.1.2.3", 53, 10), ("10.1.4.5", 443, 5000)):
        client = linux.connect(address, port, socket.SOCK_DGRAM)
        client.send(b"x" * size)
        assert client.recv(65536) == b"x" * size
    linux.host.ip("link delete tun0")
    server.finish()
