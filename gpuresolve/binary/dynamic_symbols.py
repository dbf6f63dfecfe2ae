"""The dynamic symbols of a shared object."""

from pathlib import Path

from gpuresolve.binary.elf import ElfFile
from gpuresolve.binary.region import open_region


def dynamic_symbols(path: Path) -> tuple[set[str], set[str]]:
    """The names that a file defines, and those that it cannot load without. Both are empty if it has no sections."""
    with open_region(path) as file:
        elf = ElfFile(file)
        names, symbols = elf.symbol_names(), list(elf.symbols())
    defined, needed = set(), set()
    for offset, is_defined, is_weak in symbols:
        name = names[offset : names.find(0, offset)].decode(errors="replace")
        if is_defined:
            defined.add(name)
        elif name and not is_weak:
            needed.add(name)
    return defined, needed
