"""core_symbols.py FOLDER: the core's objects use no system call, clock, thread or
mutable global. FOLDER holds unoptimised objects, laid out as src/ is.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from commands import output_of
from layers import CORE

# All that the core may take from outside itself.
ALLOWED = {
    *("memchr", "memcmp", "memcpy", "memmove", "memset", "strlen"),
    # The compiler's own: position-independent code, stack protection, the CPU's kind.
    *("_GLOBAL_OFFSET_TABLE_", "__stack_chk_fail", "__stack_chk_guard"),
    *("__cpu_indicator_init", "__cpu_model"),
}
CONSTANT_SECTIONS = (".text", ".rodata", ".data.rel.ro")
UNDEFINED = "*UND*"

# What reaches the kernel or a clock without any symbol, on x86-64 and AArch64.
INSTRUCTION = re.compile(r":\t(syscall|sysenter|int|rdtscp?|rdrand|rdseed|svc|mrs)\b")


class Symbol(NamedTuple):
    name: str
    section: str
    is_global: bool


def symbols_of(path: Path) -> Iterator[Symbol]:
    for line in output_of("nm", "--format=sysv", path).splitlines():
        if "|" in line:
            name, _, kind, *_, section = map(str.strip, line.split("|"))
            yield Symbol(name, section, kind.isupper())


def is_mutable(symbol: Symbol) -> bool:
    return not symbol.section.startswith((UNDEFINED, *CONSTANT_SECTIONS))


def find_faults(objects: list[Path]) -> Iterator[str]:
    symbols = {path: list(symbols_of(path)) for path in objects}
    known = ALLOWED | {
        symbol.name
        for listed in symbols.values()
        for symbol in listed
        if symbol.is_global and symbol.section != UNDEFINED
    }
    for path, listed in symbols.items():
        where = f"{path.parent.name}/{path.stem}"
        for symbol in listed:
            if symbol.section == UNDEFINED and symbol.name not in known:
                yield f"{where}: uses {symbol.name}, which is outside the core"
            elif is_mutable(symbol):
                yield f"{where}: {symbol.name} is a mutable global"
        code = output_of("objdump", "--disassemble", "--no-show-raw-insn", path)
        for instruction in sorted(set(INSTRUCTION.findall(code))):
            yield f"{where}: has the instruction {instruction}"


def main(folder: str) -> int:
    objects = [
        path for name in CORE for path in sorted(Path(folder, name).rglob("*.o"))
    ]
    faults = list(find_faults(objects)) if objects else [f"{folder} has no objects"]
    print("\n".join(faults) or f"The core's {len(objects)} objects keep to themselves.")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
