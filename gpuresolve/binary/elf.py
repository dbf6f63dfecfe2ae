"""What an ELF file asks of the dynamic loader. Only the few tables that say so are read."""

import re
import struct
from collections.abc import Iterable, Iterator
from dataclasses import field
from functools import cached_property
from itertools import chain
from pathlib import Path

from packaging.version import Version

from gpuresolve.binary.region import Malformed, Region, open_region
from gpuresolve.util.dataclass import dataclass

MAGIC = b"\x7fELF"

_MACHINES = {3: "i686", 21: "ppc64le", 40: "armv7l", 62: "x86_64", 183: "aarch64"}
_MACHINES |= {22: "s390x", 243: "riscv64", 258: "loongarch64"}
_PT_LOAD, _PT_DYNAMIC, _SHT_NOBITS, _VER_FLG_WEAK = 1, 2, 8, 2
_NEEDED, _STRTAB, _SONAME, _RPATH, _RUNPATH, _VERDEF, _VERNEED = 1, 5, 14, 15, 29, 0x6FFFFFFC, 0x6FFFFFFE
_MAX_LINKS, _MAX_VERSION_TABLE = 1024, 64 << 10
_MAX_SYMBOL_NAMES = 256 << 20
_STB_WEAK = 2
_SYMBOL_VERSION = re.compile(r"([A-Z]+)_([0-9]{1,6}(?:\.[0-9]{1,6})*)")
#: A name may end in a placeholder or a bare dot, where the program adds the version as it runs.
_LIBRARY_NAME = re.compile(rb"lib[\w+-]{1,64}\.so(?:\.(?:\d{1,4}|%[dsui]|\{\d?\})){0,4}\.?(?=\0)")


@dataclass(frozen=True)
class Elf:
    """What the dynamic section of a file says."""

    #: "x86_64", "aarch64" and so on.
    machine: str
    soname: str | None = None
    needed: tuple[str, ...] = ()
    #: Folders as written, `$ORIGIN` included. The loader ignores `rpath` when there is a `runpath`.
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()
    #: A needed library's name to the symbol versions that it must define, such as "GLIBC_2.28".
    versions_needed: dict[str, tuple[str, ...]] = field(default_factory=dict)
    versions_defined: tuple[str, ...] = ()

    @cached_property
    def glibc(self) -> Version | None:
        """The newest glibc whose symbols it uses."""
        return newest_version("GLIBC", chain(*self.versions_needed.values()))

    @property
    def glibcxx(self) -> Version | None:
        """The newest libstdc++ symbol version that it uses: 3.4.30."""
        return newest_version("GLIBCXX", chain(*self.versions_needed.values()))


def newest_version(prefix: str, names: Iterable[str]) -> Version | None:
    """The highest number among symbol versions such as `GLIBC_2.17`."""
    matches = filter(None, map(_SYMBOL_VERSION.fullmatch, names))
    numbers = (match[2] for match in matches if match[1] == prefix)
    newest = max(numbers, key=lambda number: list(map(int, number.split("."))), default=None)
    return Version(newest) if newest else None


def read_elf(path: Path | str) -> Elf:
    """Raises BadInput for a file that cannot be read, is not ELF, or is damaged."""
    with open_region(path) as file:
        return ElfFile(file).describe()


def opened_by_name(path: Path | str) -> tuple[str, ...]:
    """Libraries that a file names but does not link, so presumably opens: `libcuda.so.1`, `libnvrtc.so.%d`.

    This reads all its constant data.
    """
    with open_region(path) as file:
        return ElfFile(file).opened_by_name()


def dynamic_symbols(path: Path | str) -> tuple[set[str], set[str]]:
    """The names that a file defines, and those that it cannot load without. Both are empty if it has no sections."""
    with open_region(path) as file:
        return ElfFile(file).symbols()


class ElfFile:
    """The tables of an open file."""

    def __init__(self, file: Region) -> None:
        if file.peek(0, 4) != MAGIC:
            raise Malformed(f"{file.name} is not an ELF file")
        self.file = file
        width, order = file.unpack("BB", 4, "the ELF header")
        if width not in (1, 2) or order not in (1, 2):
            raise file.malformed("the ELF header names no known word size or byte order")
        self._wide, self._order = width == 2, "<" if order == 1 else ">"
        header = file.unpack(self._layout("HHIQQQIHHHHHH", "HHIIIIIHHHHHH"), 16, "the ELF header")
        _, machine, self.version, _, self._segments_at, self._sections_at, self.flags, *counts = header
        _, _, self._segment_count, _, self._section_count, self._names_index = counts
        self.machine_number, self.machine = machine, _MACHINES.get(machine, f"machine {machine}")

    @cached_property
    def sections(self) -> dict[str, Region]:
        """The sections that have contents, by name."""
        if not self._sections_at:
            return {}
        layout, what = self._layout("II16xQQI20x", "II8xIII12x"), "the section table"
        # Counts too large for the header are kept in the first entry.
        *_, true_count, true_index = self.file.unpack(layout, self._sections_at, what)
        rows = self._table(layout, self._sections_at, self._section_count or true_count, what)
        index = true_index if self._names_index == 0xFFFF else self._names_index
        if index >= len(rows):
            raise self.file.malformed("the section names are missing")
        names = self.file.part(rows[index][2], rows[index][3], "the table of section names")
        named = ((names.text(name, "a section's name"), row) for name, *row in rows if row[0] not in (0, _SHT_NOBITS))
        return {name: self.file.part(offset, size, f"section {name[:40]}") for name, (_, offset, size, _) in named}

    def describe(self) -> Elf:
        """Follows the program headers, as the loader does, so stripped and patched files read rightly."""
        layout = self._layout("I4xQQ8xQ16x", "III4xI12x")
        segments = self._table(layout, self._segments_at, self._segment_count, "the program header table")
        loads = [
            (at, self.file.part(start, size, "a segment")) for kind, start, at, size in segments if kind == _PT_LOAD
        ]
        tags = self._dynamic_tags(segments)
        if _STRTAB not in tags:
            return Elf(self.machine)
        strings = self.file.at_address(tags[_STRTAB][0], loads)

        def texts(tag: int) -> tuple[str, ...]:
            return tuple(strings.text(offset, "a dynamic entry") for offset in tags.get(tag, ()))

        def folders(tag: int) -> tuple[str, ...]:
            return tuple(folder for text in texts(tag)[:1] for folder in text.split(":") if folder)

        def versions(tag: int) -> bytes:
            return self.file.at_address(tags[tag][0], loads).peek(0, _MAX_VERSION_TABLE)

        try:
            needs = self._needs(versions(_VERNEED), strings) if _VERNEED in tags else {}
            defines = self._defines(versions(_VERDEF), strings) if _VERDEF in tags else ()
        except struct.error as error:
            raise self.file.malformed("a symbol version runs past the end") from error
        soname = next(iter(texts(_SONAME)), None)
        return Elf(self.machine, soname, texts(_NEEDED), folders(_RPATH), folders(_RUNPATH), needs, defines)

    def opened_by_name(self) -> tuple[str, ...]:
        elf, constants = self.describe(), self.sections.get(".rodata")
        names = {match[0].decode() for _, match in constants.search(_LIBRARY_NAME)} if constants else set()
        return tuple(sorted(names - {elf.soname, *elf.needed}))

    @cached_property
    def symbol_names(self) -> bytes:
        """The string table of the dynamic symbols."""
        names = self.sections.get(".dynstr")
        if names and names.size > _MAX_SYMBOL_NAMES:
            raise self.file.malformed(f"the symbol names are larger than the limit of {_MAX_SYMBOL_NAMES >> 20} MiB")
        return names.peek(0, names.size) if names else b""

    def symbols(self, pattern: re.Pattern[bytes] | None = None) -> tuple[set[str], set[str]]:
        """The dynamic symbols that it defines, and those that it needs, of those whose names start with `pattern`."""
        names, layout, table = self.symbol_names, self._layout("IBxH16x", "I8xBxH"), self.sections.get(".dynsym")
        count = table.size // struct.calcsize(layout) if table else 0
        defined, needed = set[str](), set[str]()
        for offset, info, section in (
            self._table(layout, table.start - self.file.start, count, "symbols") if table else ()
        ):
            if (section or info >> 4 != _STB_WEAK) and (pattern is None or pattern.match(names, offset)):
                (defined if section else needed).add(names[offset : names.find(0, offset)].decode(errors="replace"))
        return defined, needed - {""}

    def _layout(self, wide: str, narrow: str) -> str:
        return self._order + (wide if self._wide else narrow)

    def _table(self, layout: str, offset: int, count: int, what: str) -> list[tuple[int, ...]]:
        return list(struct.iter_unpack(layout, self.file.read(offset, count * struct.calcsize(layout), what)))

    def _dynamic_tags(self, segments: list[tuple[int, ...]]) -> dict[int, list[int]]:
        layout = self._layout("QQ", "II")
        offset, size = next(((start, size) for kind, start, _, size in segments if kind == _PT_DYNAMIC), (0, 0))
        tags: dict[int, list[int]] = {}
        count = min(size // struct.calcsize(layout), _MAX_LINKS)
        for tag, value in self._table(layout, offset, count, "the dynamic section"):
            if tag == 0:
                break
            tags.setdefault(tag, []).append(value)
        return tags

    def _chain(self, table: bytes, offset: int, layout: str) -> Iterator[tuple[int, ...]]:
        """The entries of a list in which each ends with the distance to the next. Each is led by its own offset."""
        for _ in range(_MAX_LINKS):
            entry = struct.unpack_from(self._order + layout, table, offset)
            yield offset, *entry[:-1]
            if not entry[-1]:
                return
            offset += entry[-1]
        raise self.file.malformed("the list of symbol versions has no end")

    def _needs(self, table: bytes, strings: Region) -> dict[str, tuple[str, ...]]:
        return {
            strings.text(library, "a library's name"): tuple(
                strings.text(name, "a symbol version")
                for _, flags, name in self._chain(table, offset + first, "4xH2xII")
                if not flags & _VER_FLG_WEAK
            )
            for offset, library, first in self._chain(table, 0, "4xIII")
        }

    def _defines(self, table: bytes, strings: Region) -> tuple[str, ...]:
        # The base entry is the soname. NVIDIA's libraries use it as the version of all their symbols, so it counts.
        return tuple(
            strings.text(struct.unpack_from(self._order + "I", table, offset + first)[0], "a symbol version")
            for offset, first in self._chain(table, 0, "12xII")
        )
