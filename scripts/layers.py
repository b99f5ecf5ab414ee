"""layers.py [ROOT]: checks that the includes of src/ keep to the layers.

There are three rules, and no exceptions:

1. A folder uses only the folders that come before it in LAYERS.
2. Code above the core uses the core only through OPEN_TO_ALL and the public headers.
   Drivers also use `link`, because they implement its interface, but not in the headers
   that they offer to the code above them.
3. Inside a folder, no headers or subfolders include each other in a circle.
"""

import graphlib
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# Folders on one line do not use each other.
LAYERS = [
    ["base"],
    ["buf"],
    ["wire"],
    ["api"],
    ["link"],
    ["net"],
    ["forward"],
    ["sockbuf"],
    ["tcp", "udp"],
    ["stack"],
    ["os"],
    ["event"],
    ["drivers"],
    ["config"],
    ["netlink", "process", "workers"],
    ["capture", "stat"],
    ["session"],
    ["iperf", "netcat", "switch"],
    ["gateway", "preload"],
    ["netns"],
    ["sandbox"],
    ["daemon"],
    ["cli"],
]
RANK = {folder: rank for rank, folders in enumerate(LAYERS) for folder in folders}
CORE = [folder for folder, rank in RANK.items() if rank <= RANK["stack"]]

# The core's interface, and the tools below it, which know nothing of a stack. Rule 1
# keeps their headers from including a private one.
OPEN_TO_ALL = [folder for folder, rank in RANK.items() if rank <= RANK["api"]]

# The first folder that may use each public header.
PUBLIC = {"sheaf/core.h": "base", "sheaf/host.h": "os"}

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
    if user in CORE or used not in CORE or used in OPEN_TO_ALL:
        return None
    if (user, used) == ("drivers", "link"):
        return None
    return "that is private to the core; use the headers in src/api/"


def find_leaks(includes: list[Include]) -> Iterator[str]:
    """Includes of `link` that other code reaches through the drivers' headers."""
    offered = {one.header for one in includes if layer_of(one.source) != "drivers"}
    pending = sorted(header for header in offered if layer_of(header) == "drivers")
    for header in pending:
        for one in (one for one in includes if one.source == header):
            if layer_of(one.header) == "link":
                yield f"{one}: that is private to the core, and others use this header"
            elif layer_of(one.header) == "drivers" and one.header not in pending:
                pending.append(one.header)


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
    faults += find_leaks(includes)
    faults += find_circles(includes)
    if not includes:
        faults.append(f"there are no sources in {root}/src")
    print("\n".join(faults) or f"{len(includes)} includes keep to the layers.")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
