"""Writes a shared object that has no code: it answers to one soname, and brings in other libraries by their paths."""

import os
import struct
from collections.abc import Sequence

#: The 64-bit, little-endian processors, with their `e_machine` and `e_flags`.
PROCESSORS = {"x86_64": (62, 0), "aarch64": (183, 0), "ppc64le": (21, 2)}

_HEADER, _SEGMENT, _ENTRY = struct.Struct("<16sHHIQQQIHHHHHH"), struct.Struct("<IIQQQQQQ"), struct.Struct("<qQ")
_ET_DYN, _PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK, _READ_WRITE = 3, 1, 2, 0x6474E551, 6
_NULL, _NEEDED, _HASH, _STRTAB, _SYMTAB, _STRSZ, _SYMENT, _SONAME = 0, 1, 4, 5, 6, 10, 11, 14
_LARGEST_PAGE = 0x10000


def forwarder(soname: str, paths: Sequence[str], cpu: str) -> bytes:
    """The loader looks up a symbol in an object's dependencies too, so this stands for the libraries at `paths`."""
    null_symbol, empty_hash_table = bytes(24), struct.pack("<IIII", 1, 1, 0, 0)
    strings, entries = b"\0", []
    for tag, text in (*((_NEEDED, path) for path in paths), (_SONAME, soname)):
        entries.append((tag, len(strings)))
        strings += os.fsencode(text) + b"\0"
    strings += bytes(-len(strings) % 8)

    symbols_at = _HEADER.size + 3 * _SEGMENT.size
    hash_at = symbols_at + len(null_symbol)
    strings_at = hash_at + len(empty_hash_table)
    dynamic_at = strings_at + len(strings)
    entries += [(_SYMTAB, symbols_at), (_SYMENT, len(null_symbol)), (_HASH, hash_at)]
    entries += [(_STRTAB, strings_at), (_STRSZ, len(strings)), (_NULL, 0)]
    dynamic = b"".join(_ENTRY.pack(*entry) for entry in entries)

    machine, flags = PROCESSORS[cpu]
    size = dynamic_at + len(dynamic)
    header = _HEADER.pack(
        b"\x7fELF\2\1\1", _ET_DYN, machine, 1, 0, _HEADER.size, 0, flags, _HEADER.size, _SEGMENT.size, 3, 64, 0, 0
    )
    segments = (
        _SEGMENT.pack(_PT_LOAD, _READ_WRITE, 0, 0, 0, size, size, _LARGEST_PAGE),
        _SEGMENT.pack(_PT_DYNAMIC, _READ_WRITE, dynamic_at, dynamic_at, dynamic_at, len(dynamic), len(dynamic), 8),
        # Without this the loader would make the stack executable.
        _SEGMENT.pack(_PT_GNU_STACK, _READ_WRITE, 0, 0, 0, 0, 0, 16),
    )
    return b"".join((header, *segments, null_symbol, empty_hash_table, strings, dynamic))
