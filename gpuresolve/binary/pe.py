"""What a Windows DLL or program imports. Only the few tables that say so are read."""

import struct
from collections.abc import Iterator

from gpuresolve.binary.region import Region

#: Linkers differ in what follows `MZ`: Microsoft's and GNU's write the first, LLVM's the second.
MAGICS = (b"MZ\x90\0", b"MZx\0")

#: Where the optional header counts its directories, by its magic number: 32 bits, 64 bits.
_DIRECTORY_COUNT_AT = {0x10B: 92, 0x20B: 108}
_EXPORTS, _IMPORTS, _DELAY_IMPORTS = 0, 1, 13
_MAX_IMPORTS = 1024
#: A Python module exports little besides its `PyInit_` function, so only the start of the table is searched for that.
_EXPORTS_SEARCHED = 4 << 20


class PeFile:
    """The tables of an open file. An address is relative to where the file is loaded."""

    def __init__(self, file: Region) -> None:
        self._file = file
        (header,) = file.unpack("<I", 0x3C, "the DOS header")
        magic, count, optional_size = file.unpack("<4s2xH12xH2x", header, "the PE header")
        if magic != b"PE\0\0":
            raise file.malformed("the PE header is missing")
        self._optional = file.part(header + 24, optional_size, "the optional header")
        table = file.read(header + 24 + optional_size, count * 40, "the section table")
        self._sections = [
            (name.rstrip(b"\0").decode(errors="replace"), address, file.part(offset, size, "a section"))
            for name, address, size, offset in struct.iter_unpack("<8s4xIII16x", table)
        ]

    def sections_named(self, names: tuple[str, ...]) -> list[Region]:
        """Names are cut to eight letters, so several sections can share one."""
        return [section for name, _, section in self._sections if name in names]

    def imports(self) -> tuple[str, ...]:
        """The DLLs without which the file does not load."""
        return tuple(dict.fromkeys(self._dll_names(_IMPORTS, "<12xI4x", "the import table")))

    def delay_imports(self) -> tuple[str, ...]:
        """The DLLs that are loaded when one of their functions is first called."""
        return tuple(dict.fromkeys(self._dll_names(_DELAY_IMPORTS, "<4xI24x", "the delay import table")))

    def is_python_module(self) -> bool:
        address, size = self._directory(_EXPORTS)
        return bool(address) and b"\0PyInit_" in self._mapped(address).peek(0, min(size, _EXPORTS_SEARCHED))

    def _dll_names(self, directory: int, layout: str, what: str) -> Iterator[str]:
        address, _ = self._directory(directory)
        if not address:
            return
        table = self._mapped(address)
        for number in range(_MAX_IMPORTS):
            (name,) = table.unpack(layout, number * struct.calcsize(layout), what)
            if not name:
                return
            yield self._mapped(name).text(0, "a DLL's name")
        raise self._file.malformed(f"{what} has no end")

    def _directory(self, number: int) -> tuple[int, ...]:
        """Its address and size, which are zero if the file has none."""
        count_at = _DIRECTORY_COUNT_AT.get(int.from_bytes(self._optional.peek(0, 2), "little"))
        if count_at is None or number >= self._optional.unpack("<I", count_at, "the optional header")[0]:
            return 0, 0
        return self._optional.unpack("<II", count_at + 4 + 8 * number, "the optional header")

    def _mapped(self, address: int) -> Region:
        return self._file.at_address(address, ((start, section) for _, start, section in self._sections))
