"""Sheaf and Linux at the two ends of a Xen interface. A `place` is dom0 or a guest."""

import itertools
import json
import re
from dataclasses import dataclass

from harness import PORT

SHEAF, SHEAF6 = "192.0.2.1", "2001:db8::1"
LINUX, LINUX6 = "192.0.2.2", "2001:db8::2"
ADDRESSES = f"mac=02:00:00:00:00:01,addr={SHEAF}/24,addr={SHEAF6}/64"
MEBIBYTES = 32
WAIT_TIMEOUT = 100  # seconds

# What Linux says of a grant that it cannot take back, and of a peer's mistakes.
_ERROR_MESSAGES = (
    "still in use|leaking|deferring g.e|Grant still|Disabled for further use"
    "|fatal error|Invalid extra|Too many slots|Missing extra|BUG|Call Trace"
)
_serial = itertools.count()


def eventually(condition):
    """It starts no process of its own: one takes a paravirtual domain 50 ms here."""
    now = "IFS=. read now _ </proc/uptime"
    return (
        f"{{ {now}; end=$((now + {WAIT_TIMEOUT})); until {condition}; do {now}; "
        "[ $now -lt $end ] || exit 124; read -t 0.2 _ <>/tmp/nap || :; "
        "done; } >/dev/null 2>&1"
    )


def holds(path, value):
    return f'read value <{path} && [ "$value" = {value} ]'


def ping(address, size=56):
    """Linux may first have to ask for the address, and the link to come up."""
    return eventually(f"ping -c 1 -W 2 -s {size} {address}")


def configure(device, mtu=1500):
    return (
        f"for device in {device}; do device=${{device##*/}}; done && "
        f"ifconfig $device {LINUX} netmask 255.255.255.0 mtu {mtu} up"
    )


def make_data(place):
    """Returns the hash of /tmp/data. Random bytes come slowly, so they repeat."""
    parts = " /tmp/part" * MEBIBYTES
    return place.run(
        "dd if=/dev/urandom of=/tmp/part bs=1048583 count=1 iflag=fullblock 2>/dev/null"
        f" && cat {parts} >/tmp/data && truncate -s {MEBIBYTES}M /tmp/data"
        " && md5sum /tmp/data"
    ).stdout.split()[0]


def assert_kernels_content(*places):
    for place in places:
        assert not place.run(f"dmesg | grep -E '{_ERROR_MESSAGES}'", check=False).stdout


class Job:
    """A script in the background, with a sheaf whose process id is in its `pid`."""

    unfinished = []

    def __init__(self, place, arguments, feed="", drain=""):
        self.unfinished.append(self)
        self.place = place
        self.folder = f"/tmp/job{next(_serial)}"
        self.pid = f"$(read pid <{self.folder}/pid; echo $pid)"
        sheaf = f"sh -c 'echo $$ >pid; exec sheaf {arguments} 2>errors'"
        place.run(
            f"mkdir {self.folder}; cd {self.folder}; (set -o pipefail; "
            f"{feed} {sheaf} {drain}; echo $? >status) >output 2>&1 &"
        )

    def finish(self, status=0, stderr="", first="true"):
        """Waits for the end, and returns stdout. `stderr` is a regular expression."""
        self.unfinished.remove(self)
        said = self.place.run(
            f"cd {self.folder}; {first}; {eventually('[ -s status ]')}; "
            "echo @ >mark; exec cat status mark errors mark output"
        ).stdout
        ended, errors, output = said.split("@\n")
        assert ended == f"{status}\n" and re.fullmatch(stderr, errors), said
        return output

    def stop(self, status=0, stderr="", how="TERM"):
        return self.finish(status, stderr, first=f"kill -{how} {self.pid}")

    def stat(self):
        return json.loads(self.place.run(self.stat_script(self.pid)).stdout)

    @staticmethod
    def stat_script(pid):
        return f"sheaf stat {pid} -J -k -l -c 1 -i 0.01"


@dataclass
class Ends:
    sheaf: object
    link: str
    digest: str  # of /tmp/data in Sheaf's place
    linux: object
    device: str  # a pattern for the name or the path of Linux's end
    is_there: str = "true"

    def serve(self, options="", command="switch --route"):
        return Job(self.sheaf, f"{command} --link {self.link},{ADDRESSES},{options}")

    def reach(self, mtu=1500, then="true"):
        """Sets Linux's end up, and pings from it."""
        return self.linux.run(
            f"{eventually(self.is_there)} && {configure(self.device, mtu)} && "
            f"{ping(SHEAF)} && {then}"
        )

    def exchange(self, options, mtu, address=SHEAF, pings=()):
        """The data goes to Linux and comes back. Returns Sheaf's counters."""
        job = Job(
            self.sheaf,
            f"nc -l {PORT} --link {self.link},{ADDRESSES},{options}",
            feed="mkfifo hold; cat /tmp/data hold |",
            drain=f"| (md5sum; {Job.stat_script('$(cat pid)')}; : >hold)",
        )
        echo = (
            f"dd of=/tmp/back bs=1M count={MEBIBYTES} iflag=fullblock status=none; "
            "dd if=/tmp/back bs=1M status=none"
        )
        steps = [f"ping -c 1 -W 60 -s {size} {address} >/dev/null" for size in pings]
        if address == SHEAF6:
            steps[:0] = [f"ip address add {LINUX6}/64 dev $device", ping(SHEAF6)]
        steps += [f"nc {address} {PORT} -e sh -c '{echo}'", "md5sum /tmp/back"]
        arrived = self.reach(mtu, " && ".join(steps)).stdout.split()[0]
        returned, stat = job.finish().splitlines()
        assert (arrived, returned.split()[0]) == (self.digest, self.digest)
        return json.loads(stat)["counters"]
