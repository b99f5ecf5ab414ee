"""Namespaces that others made, and `slirp4netns` and `pasta` to serve them."""

import errno
import random
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gateways import words
from harness import MIB, Sheaf
from lab import Login, wait_until
from lab.process import inner_pid
from lab.site import USER_ID
from nameserver import family_of

TCP, UDP = socket.SOCK_STREAM, socket.SOCK_DGRAM
WAIT = ["sh", "-c", "echo ready; exec cat"]

# Our stdin and stdout, as the descriptors that callers pass.
EXIT_3_READY_4 = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh"]
READY_3 = ["sh", "-c", 'exec "$@" 3>&1 >/dev/null', "sh"]

# Podman keeps its locks in /dev/shm.
ACCOUNT = f"""
echo "tester:x:{USER_ID}:{USER_ID}::$PWD:/bin/sh" >>/etc/passwd
echo tester:x:{USER_ID}: >>/etc/group
echo tester:200000:65536 | tee /etc/subuid >/etc/subgid
mount -n -t tmpfs tmpfs /dev/shm
install -d -m 700 -o {USER_ID} -g {USER_ID} /run/user/{USER_ID}
"""


def make_engine_account(site):
    """Lets the user run Podman and RootlessKit. Returns the environment for that."""
    site.host.run(["sh", "-ec", ACCOUNT])
    folders = {"XDG_RUNTIME_DIR": f"/run/user/{USER_ID}", "TMPDIR": str(site.home)}
    for kind in ("CONFIG", "DATA", "CACHE"):
        folders[f"XDG_{kind}_HOME"] = str(site.home / kind.lower())
    return folders


def link_to(site, name):
    """Under the name, as in the build folder."""
    link = site.binary.with_name(name)
    if not link.exists():
        link.symlink_to(site.binary.name)
    return link


class Container:
    """The user's namespaces. The network is also at `path`, as Podman's are.

    `inside` is root in there. `engine` is a prefix that runs a command as Podman runs
    its helpers: in the user and mount namespaces, but in the host's network.
    """

    def __init__(self, site, name="netns"):
        self.path = site.home / name
        script = 'touch "$0"; exec unshare --net="$0" "$@"'
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script]
        self.process = site.user.spawn(
            [*command, self.path, *WAIT], stdin=subprocess.PIPE
        )
        self.process.wait_for_output("ready")
        self.site = site
        self.pid = inner_pid(self.process.pid)
        self.inside = Login(site, self.process.pid, 0)
        self.engine = ["nsenter", f"--target={self.pid}", "--user", "--mount"]
        self.engine += ["--preserve-credentials", "env", f"--chdir={site.home}"]

    def delete_path(self):
        script = 'umount "$0" && rm "$0"'
        self.site.user.run([*self.engine, "sh", "-c", script, self.path])

    def addresses(self, device):
        return self.inside.ip(f"-brief address show {device} scope global").split()[2:]

    def gateways(self):
        routes = [self.inside.ip(f"{f} route show default") for f in ("-4", "-6")]
        return [route.split()[2] for route in routes if route]


def start(site, tool, arguments, prefix=(), **streams):
    command = [*prefix, link_to(site, tool), *words(arguments)]
    return site.keep(Sheaf(site.user.spawn(command, **streams)))


def wait_for_no_helper(site):
    names = {"pasta", "slirp4netns", "sheaf-valet"}
    wait_until(lambda: not names & set(site.processes().values()), "the helper's end")


def is_confined(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return "Seccomp:\t2" in status and "CapEff:\t0000000000000000" in status


def listen(where, address, port=0, kind=TCP):
    server = where.socket(family_of(address), kind)
    server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    server.bind((address, port))
    if kind == TCP:
        server.listen()
    return server


def _send(connection, data):
    connection.sendall(data)
    connection.shutdown(socket.SHUT_WR)


def _exchange_streams(client, server, size):
    accepted, peer = server.accept()
    accepted.settimeout(server.gettimeout())
    with accepted, ThreadPoolExecutor() as pool:
        for seed, (one, other) in enumerate([(client, accepted), (accepted, client)]):
            data = random.Random(seed).randbytes(size)
            pool.submit(_send, one, data)
            with other.makefile("rb") as stream:
                is_intact = stream.read() == data
            assert is_intact
    return peer[0]


def exchange(origin, address, server, port=None, size=1000):
    """Moves data both ways between `origin` and the socket `server`, which it closes.

    Returns the address at which the server saw its client.
    """
    with server, origin.socket(family_of(address), server.type) as client:
        client.connect((address, port or server.getsockname()[1]))
        if server.type == TCP:
            return _exchange_streams(client, server, size)
        client.send(b"ping")
        word, peer = server.recvfrom(10)
        server.sendto(word.upper(), peer)
        assert client.recv(10) == b"PING"
        return peer[0]


def reach(origin, address, where, at=None):
    """By TCP and UDP, to a server `where` that is really `at` some address."""
    (seen,) = {
        exchange(origin, address, listen(where, at or address, kind=kind))
        for kind in (TCP, UDP)
    }
    return seen


def move_bulk(origin, address, where):
    return exchange(origin, address, listen(where, address), size=8 * MIB)


def refusal(origin, address, port):
    """The name of the error of a TCP connection."""
    with origin.socket(family_of(address)) as client:
        return errno.errorcode[client.connect_ex((address, port))]


def loopback_refusal(site, container, address):
    """The same toward `address`, at a port that is open on the host's loopback."""
    with listen(site.host, "::1" if ":" in address else "127.0.0.1") as server:
        return refusal(container.inside, address, server.getsockname()[1])
