"""gateway_symbols.py FOLDER: checks that the gateway behaves as a library must.

It may not end the process, print, change process-wide settings or keep mutable globals.
FOLDER holds its unoptimised objects.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

from core_symbols import UNDEFINED, is_mutable, symbols_of

FORBIDDEN = {
    *("exit", "_exit", "_Exit", "abort", "err", "errx"),
    *("stdout", "stderr", "printf", "__printf_chk", "puts", "perror", "warn", "warnx"),
    *("signal", "sigaction", "sigprocmask", "pthread_sigmask", "setrlimit", "prlimit"),
    *("fork", "pthread_create", "setenv", "chdir", "umask"),
}


def find_faults(folder: str, objects: list[Path]) -> Iterator[str]:
    for path in objects:
        where = path.relative_to(folder).with_suffix("")
        for symbol in symbols_of(path):
            if symbol.section == UNDEFINED and symbol.name in FORBIDDEN:
                yield f"{where}: uses {symbol.name}, which only a program may use"
            elif is_mutable(symbol):
                yield f"{where}: {symbol.name} is a mutable global"


def main(folder: str) -> int:
    objects = sorted(Path(folder).rglob("*.o"))
    faults = list(find_faults(folder, objects))
    if not objects:
        faults.append(f"{folder} has no objects")
    print("\n".join(faults) or f"The gateway's {len(objects)} objects are a library.")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
