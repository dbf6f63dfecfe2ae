"""Unpacks wheels on all cores. Work is split by member, since one library can be half of a wheel."""

import base64
import hashlib
import os
import struct
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import BinaryIO, cast

from isal import igzip_lib, isal_zlib

from gpuresolve.fetch.cache.disk import require_space
from gpuresolve.fetch.cache.layout import MALFORMED, Layout, Member, read_layout
from gpuresolve.fetch.cache.unpacked import File, Unpacked
from gpuresolve.util.errors import Fault
from gpuresolve.util.files import make_folder

# Small enough that a piece stays in the CPU's cache from inflating to checking to writing.
_READ, _WRITE = 1 << 17, 1 << 19
_BATCH = 8 << 20
# isal's stubs declare its exception class as an instance.
_MALFORMED: tuple[type[Exception], ...] = (*MALFORMED, struct.error, cast(type[Exception], igzip_lib.IsalError))
_LOCAL_HEADER = struct.Struct("<4s22xHH")

Batch = list[tuple[tuple[str, str], Member]]


def unpack(wheel: Path, filename: str, folder: Path, workers: Executor, advance: Callable[[float], None]) -> Unpacked:
    """Fill the new `folder`. `advance` hears each finished share of the work, and may raise to stop it."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            layout = read_layout(archive, filename)
        total = sum(member.entry.file_size for member in layout.members.values())
        require_space(folder.parent, total, f"unpacking {filename}")
        for parent in sorted({f"{scheme}/{path}".rpartition("/")[0] for scheme, path in layout.members}):
            make_folder(folder / parent)
        jobs = [
            workers.submit(_extract, wheel, batch, folder, lambda count: advance(count / (total or 1)))
            for batch in _batches(layout)
        ]
        # All must be over before a failure lets the folder be removed.
        for job in jobs:
            job.exception()
        written = sorted(pair for job in jobs for pair in job.result())
    except _MALFORMED as error:
        raise Fault(f"{filename} is not a valid wheel: {str(error) or 'its entry points are malformed'}") from error
    except (IsADirectoryError, NotADirectoryError) as error:
        raise Fault(f"{filename} is not a valid wheel: it uses one name for a file and a folder") from error
    files: dict[str, list[File]] = {}
    for scheme, file in written:
        files.setdefault(scheme, []).append(file)
    unpacked = Unpacked(folder, layout.info, layout.root, files, layout.scripts)
    unpacked.save()
    return unpacked


def _batches(layout: Layout) -> Iterator[Batch]:
    """Largest first, so that no core is left with a large member while the others are done."""
    batch: Batch = []
    weight = 0
    for item in sorted(layout.members.items(), key=lambda item: -item[1].entry.file_size):
        batch.append(item)
        weight += item[1].entry.file_size + 4096
        if weight >= _BATCH:
            yield batch
            batch, weight = [], 0
    yield batch


def _extract(wheel: Path, batch: Batch, folder: Path, advance: Callable[[int], None]) -> list[tuple[str, File]]:
    advance(0)
    written = []
    with wheel.open("rb", buffering=0) as source:
        for (scheme, path), member in batch:
            target = f"{folder}/{scheme}/{path}"
            digest = _write(_pieces(source, member.entry), target, member, advance)
            # After closing, because a network filesystem sets the time when it has the last byte.
            status = os.stat(target)
            written.append(
                (scheme, File(path, digest, status.st_size, member.entry.CRC, status.st_mode, status.st_mtime_ns))
            )
    return written


def _write(pieces: Iterator[bytes], target: str, member: Member, advance: Callable[[int], None]) -> str:
    """Returns the digest for RECORD. The wheel's own is taken if it has one: the wheel's hash already covers it."""
    entry, hasher = member.entry, None if member.digest else hashlib.sha256()
    crc, left = 0, entry.file_size
    with open(target, "wb", opener=partial(os.open, mode=0o777 if member.executable else 0o666)) as stream:
        for piece in pieces:
            left -= len(piece)
            if left < 0:
                raise ValueError(f"{entry.filename} is larger than it claims")
            crc = isal_zlib.crc32(piece, crc)
            if hasher:
                hasher.update(piece)
            stream.write(piece)
            advance(len(piece))
    if left or crc != entry.CRC:
        raise ValueError(f"{entry.filename} fails its checksum")
    return "sha256=" + base64.urlsafe_b64encode(hasher.digest()).decode().rstrip("=") if hasher else member.digest


def _pieces(source: BinaryIO, entry: zipfile.ZipInfo) -> Iterator[bytes]:
    if entry.compress_type == zipfile.ZIP_STORED:
        yield from _packed(source, entry)
        return
    if entry.compress_type != zipfile.ZIP_DEFLATED:
        # Wheel builders use neither bzip2 nor LZMA, and zipfile cannot bound how far those expand.
        raise ValueError(f"{entry.filename} is compressed by a method other than deflate")
    inflater = igzip_lib.IgzipDecompressor()
    for packed in _packed(source, entry):
        yield inflater.decompress(packed, _WRITE)
        while not inflater.needs_input and not inflater.eof:
            yield inflater.decompress(b"", _WRITE)
        if inflater.eof:
            return


def _packed(source: BinaryIO, entry: zipfile.ZipInfo) -> Iterator[bytes]:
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
