"""layers.py [ROOT]: holds the includes of src/ to docs/architecture.md's layers."""

import graphlib
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# A folder uses only those on earlier lines.
LAYERS = [
    ["base"],
    ["buf"],
    ["wire"],
    ["link"],
    ["net"],
    ["sockbuf"],
    ["tcp", "udp"],
    ["stack"],
    ["os"],
    ["drivers"],
    ["host"],
    ["stat"],
    ["gateway", "posix"],
    ["cli"],
]
RANK = {folder: rank for rank, folders in enumerate(LAYERS) for folder in folders}

# The first folder that may use each public header.
PUBLIC = {"sheaf/core.h": "base", "sheaf/host.h": "os"}

# The folders above the library use its public headers, and these: tools that know no
# stack, and what is not ready to be published.
FOR_ALL = ("base/", "wire/", "os/", "stack/unpublished.h")

# The exceptions: who else may include what, and what for.
EXCEPTIONS = {
    "stat/": ("link/link.h",),  # figures to show
    "gateway/": (
        "drivers/tap/tap.h",  # resting a TAP between batches
        "host/address.h",  # the text of addresses
        "host/loop.h",  # a hint to spin for an answer
        "host/text.h",  # numbers and lines in options and files
        "net/icmp_notice.h",  # ICMP errors for a guest
        "net/route.h",  # the route to a mirrored network
        "net/steward.h",  # speaking for the hosts of a mirrored network
        "sockbuf/socket.h",  # making public endpoints of private addresses
        "stack/proxy.h",  # passing on back-pressure, keep-alives and hop limits
        "stack/stand_in.h",  # answering for other hosts
    ),
    "posix/": (
        "host/loop.h",  # a loop that threads take turns at
        "host/share.h",  # lending its links to the next program
        "host/spec.h",  # link specs from the environment
        "host/spin.h",  # spinning for its lock
        "stack/bsd.h",  # what BSD sockets need beyond the public calls
    ),
    "cli/": (
        "host/",  # link specs, listeners and captures, which it extends
        "link/link.h",  # frames to capture
    ),
    "cli/compat/": ("drivers/tap/",),  # a TAP made in another namespace
    "cli/gateway/": ("drivers/vhost/vhost.h",),  # a vhost link for each guest
    "cli/run/": ("drivers/tap/device.h",),  # a TAP made in another namespace
    "drivers/shared/": ("stack/notices.h",),  # telling the peer about its clients
    "cli/switch/": ("stack/switch.h", "net/route.h"),  # the bridge and routes
    "cli/xen/": ("drivers/netif/",),  # a transport that needs more than libc
}

INCLUDE = re.compile(r'^\s*#\s*include\s*(?:"([^"]+)"|<([^>]+)>)')


class Include(NamedTuple):
    """Paths are relative to src/, or to include/ for a public header."""

    source: str
    line: int
    header: str

    def __str__(self) -> str:
        return f"src/{self.source}:{self.line}: includes {self.header}"


def read_includes(src: Path) -> Iterator[Include]:
    """Those of the project's headers, however they are spelled."""
    for path in sorted(src.rglob("*.[ch]")):
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if not (match := INCLUDE.match(line)):
                continue
            name = match[1] or match[2]
            if match[1] and (path.parent / name).exists():
                name = os.path.relpath(path.parent / name, src)
            if name.startswith("sheaf/") or (src / name).exists():
                yield Include(
                    str(path.relative_to(src)), number, os.path.normpath(name)
                )


def layer_of(path: str) -> str:
    return PUBLIC.get(path) or path.split("/")[0]


def why_forbidden(include: Include) -> str | None:
    user, used = layer_of(include.source), layer_of(include.header)
    for folder in (user, used):
        if folder not in RANK:
            return f"{folder} has no place in the layers"
    if user != used and RANK[used] >= RANK[user]:
        return f"{used} does not come before {user}"
    if RANK[user] <= RANK["host"] or RANK[used] > RANK["host"]:
        return None
    allowed = [*PUBLIC, *FOR_ALL]
    for who, headers in EXCEPTIONS.items():
        if include.source.startswith(who):
            allowed += headers
    if include.header.startswith(tuple(allowed)):
        return None
    return "that is private to the library, and scripts/layers.py names no exception"


def parts_of(include: Include) -> tuple[str, str]:
    """Both ends, as entries of the folder that holds both: a subfolder counts as one.

    So a folder's files may serve its subfolders or use them, but no header does both
    for the same one.
    """
    source, header = Path(include.source).parts, Path(include.header).parts
    depth = len(os.path.commonprefix([source, header])) + 1
    return "/".join(source[:depth]), "/".join(header[:depth])


def find_circles(includes: list[Include]) -> Iterator[str]:
    uses: dict[str, dict[str, Include]] = defaultdict(dict)
    for include in includes:
        if layer_of(include.source) == include.header.split("/")[0]:
            user, used = parts_of(include)
            if user != used:
                uses[user].setdefault(used, include)
    while True:
        try:
            graphlib.TopologicalSorter(uses).prepare()
            return
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
        steps = [uses[user].pop(used) for user, used in zip(circle, circle[1:])]
        yield "\n    ".join([f"a circle: {' -> '.join(circle)}", *map(str, steps)])


def main(root: str = ".") -> int:
    includes = list(read_includes(Path(root) / "src"))
    faults = [f"{one}: {why}" for one in includes if (why := why_forbidden(one))]
    faults += find_circles(includes)
    if not includes:
        faults.append(f"there are no sources in {root}/src")
    print("\n".join(faults) or f"{len(includes)} includes keep to the layers.")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
