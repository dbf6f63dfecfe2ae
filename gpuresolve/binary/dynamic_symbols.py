"""The dynamic symbols of a shared object."""

import struct
from pathlib import Path

from gpuresolve.binary.elf import ElfFile
from gpuresolve.binary.region import open_region

# Elf64_Sym, little-endian as on every platform that has GPU libraries: name, binding and type, section.
_SYMBOL = struct.Struct("<IBxH16x")
_GLOBAL = 1


def dynamic_symbols(path: Path) -> tuple[set[str], set[str]]:
    """The names that a file defines, and those that it cannot load without. Both are empty if it has no sections."""
    with open_region(path) as file:
        sections = ElfFile(file).sections()
        if not sections.keys() >= {".dynsym", ".dynstr"}:
            return set(), set()
        table, names = (sections[name].read(0, sections[name].size, name) for name in (".dynsym", ".dynstr"))
    defined, needed = set(), set()
    for offset, info, section in _SYMBOL.iter_unpack(table[: len(table) - len(table) % _SYMBOL.size]):
        name = names[offset : names.find(0, offset)].decode(errors="replace")
        if section:
            defined.add(name)
        elif info >> 4 == _GLOBAL:
            needed.add(name)
    return defined, needed
