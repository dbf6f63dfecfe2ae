"""Writes the members of a wheel to disk. Worker processes run this, so it imports little."""

import base64
import hashlib
import os
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from isal import igzip_lib, isal_zlib

# Small enough that a piece stays in the CPU's cache from inflating to checking to writing.
_READ, _WRITE = 1 << 18, 1 << 19
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | getattr(os, "O_BINARY", 0)
_STORED, _DEFLATED = 0, 8
_LOCAL_HEADER = struct.Struct("<4s22xHH")


class Entry(NamedTuple):
    """A member, as the zip directory describes it, and the path to write it to."""

    filename: str
    header_offset: int
    flag_bits: int
    compress_type: int
    compress_size: int
    file_size: int
    crc: int
    #: For RECORD. The wheel's own is taken if it has one, since the wheel's hash already covers it.
    digest: str
    executable: bool
    target: str


#: A file's digest, mode and time of modification.
Written = tuple[str, int, int]


def extract(wheel: str, entries: list[Entry]) -> list[Written]:
    """Raises ValueError for a damaged member."""
    written = []
    with open(wheel, "rb", buffering=_READ // 4) as source:
        for entry in entries:
            try:
                digest = _write(_pieces(source, entry), entry)
            except (struct.error, igzip_lib.IsalError) as error:  # type: ignore[misc]
                raise ValueError(str(error)) from error
            # After closing, because a network filesystem sets the time when it has the last byte.
            status = os.stat(entry.target)
            written.append((digest, status.st_mode, status.st_mtime_ns))
    return written


def _write(pieces: Iterator[bytes], entry: Entry) -> str:
    hasher = None if entry.digest else hashlib.sha256()
    crc, written = 0, 0
    descriptor = os.open(entry.target, _CREATE, 0o777 if entry.executable else 0o666)
    try:
        for piece in pieces:
            written += len(piece)
            if written > entry.file_size:
                raise ValueError(f"{entry.filename} is larger than it claims")
            crc = isal_zlib.crc32(piece, crc)
            if hasher:
                hasher.update(piece)
            while piece:
                piece = piece[os.write(descriptor, piece) :]
    finally:
        os.close(descriptor)
    if written != entry.file_size or crc != entry.crc:
        raise ValueError(f"{entry.filename} fails its checksum")
    return "sha256=" + base64.urlsafe_b64encode(hasher.digest()).decode().rstrip("=") if hasher else entry.digest


def _pieces(source: BinaryIO, entry: Entry) -> Iterator[bytes]:
    if entry.compress_type == _STORED:
        yield from _packed(source, entry)
        return
    if entry.compress_type != _DEFLATED:
        # Wheel builders use neither bzip2 nor LZMA, and zipfile cannot bound how far those expand.
        raise ValueError(f"{entry.filename} is compressed by a method other than deflate")
    inflater = igzip_lib.IgzipDecompressor()
    for packed in _packed(source, entry):
        yield inflater.decompress(packed, _WRITE)
        while not inflater.needs_input and not inflater.eof:
            yield inflater.decompress(b"", _WRITE)
        if inflater.eof:
            return


def _packed(source: BinaryIO, entry: Entry) -> Iterator[bytes]:
    if entry.header_offset < 0:
        raise ValueError("its directory is damaged")
    source.seek(entry.header_offset)
    magic, name_length, extra_length = _LOCAL_HEADER.unpack(source.read(_LOCAL_HEADER.size))
    if magic != b"PK\x03\x04" or entry.flag_bits & 1:
        raise ValueError(f"{entry.filename} is damaged or encrypted")
    source.seek(name_length + extra_length, os.SEEK_CUR)
    left = entry.compress_size
    while left and (piece := source.read(min(left, _READ))):
        left -= len(piece)
        yield piece
