"""Walks folders, wheels and conda packages. A packed library passes through a temporary file, never through memory."""

import copy
import gzip
import os
import posixpath
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import zstandard
from isal import isal_zlib

from gpuresolve.binary import amd
from gpuresolve.binary.files import MAGIC_LENGTH, MAGICS, report_on
from gpuresolve.binary.region import CHUNK, Malformed, Region, open_region
from gpuresolve.binary.report import FileReport
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import read_to_end

#: What the standard library and the decompressors raise for a damaged, encrypted or exotic archive.
_ARCHIVE_ERRORS: tuple[Any, ...] = (
    zipfile.BadZipFile,
    tarfile.TarError,
    gzip.BadGzipFile,
    zstandard.ZstdError,
    isal_zlib.error,
    zlib.error,
    EOFError,
    NotImplementedError,
    UnicodeDecodeError,
)
MAX_MEMBER = 16 << 30
_ZIP_MAGIC, _GZIP_MAGIC, _TAR_MAGICS = b"PK", b"\x1f\x8b", (b"BZh", b"\xfd7zXZ")
# Headers and sources make up most of a package's files, and over the network each look costs a request.
_NEVER_BINARY = re.compile(r"\.(py[cix]?|pxd|h|hpp|cuh|inc|inl|c|cc|cpp|cu|txt|md|json|ya?ml|cmake|html|js|a|lib)$")


@dataclass(frozen=True)
class Member:
    """A file in a folder or a package."""

    path: str
    size: int
    chunks: Callable[[], Iterator[bytes]]
    #: Set for a file on disk, which is read in place.
    file: Path | None = None


def report_on_members(members: Iterable[Member], *, opened: bool) -> list[FileReport]:
    """A damaged member gets a report with `error` set, and does not hide the others."""
    reports = []
    tensile: dict[str, list[str]] = {}
    for member in members:
        folder, name = posixpath.split(member.path)
        if amd.is_tensile(name):
            tensile.setdefault(re.sub(r"/gfx[^/]*$", "", folder), []).append(name)
        elif may_be_binary(member.path):
            try:
                reports.append(_report(member, opened))
            except BadInput as error:
                reports.append(FileReport(member.path, error=str(error)))
    reports += (FileReport(folder, "tensile", gfx=amd.tensile_targets(names)) for folder, names in tensile.items())
    return sorted(filter(None, reports), key=lambda report: report.path)


def may_be_binary(path: str) -> bool:
    """Whether a file has to be opened. Tensile's say enough by their names."""
    return not (_NEVER_BINARY.search(path) or ".dist-info/" in path or amd.is_tensile(posixpath.basename(path)))


def _report(member: Member, opened: bool) -> FileReport | None:
    if member.file:
        with open_region(member.file) as file:
            return report_on(file, member.path, opened=opened)
    chunks = member.chunks()
    first = next(chunks, b"")
    if not first[:MAGIC_LENGTH].startswith(MAGICS):
        return None
    if member.size > MAX_MEMBER:
        raise BadInput(f"{member.path} unpacks to more than the limit of {MAX_MEMBER >> 30} GiB")
    with tempfile.TemporaryFile() as spool:
        spool.write(first)
        spool.writelines(chunks)
        return report_on(Region.of(spool, member.path), member.path, opened=opened)


def file_member(file: Path, path: str) -> Member:
    def chunks() -> Iterator[bytes]:
        with file.open("rb") as stream:
            yield from _chunks(stream)

    return Member(path, file.stat().st_size, chunks, file)


def folder_members(folder: Path) -> Iterator[Member]:
    """Each file once. A link counts only if what it leads to is not in the folder under its own name."""
    files = [Path(parent, name) for parent, _, names in os.walk(folder) for name in sorted(names)]
    seen = set()
    for file in sorted(filter(os.path.isfile, files), key=os.path.islink):
        if (real := os.path.realpath(file)) not in seen:
            seen.add(real)
            yield file_member(file, file.as_posix())


def zip_members(archive: zipfile.ZipFile) -> list[Member]:
    entries = (entry for entry in archive.infolist() if not entry.filename.endswith("/"))
    return [Member(entry.filename, entry.file_size, partial(_inflated, archive, entry)) for entry in entries]


def _opened(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> IO[bytes]:
    if entry.flag_bits & 1 or entry.header_offset < 0:
        raise zipfile.BadZipFile(f"{entry.filename} is encrypted, or is not where the directory says")
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile(f"{entry.filename} is packed by a method that packages do not use")
    return archive.open(entry)


def _inflated(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[bytes]:
    """zipfile hands over the packed bytes of a member that claims to be stored; ISA-L inflates them much faster."""
    if entry.compress_type != zipfile.ZIP_DEFLATED:
        with _opened(archive, entry) as stream:
            yield from _chunks(stream)
        return
    raw = copy.copy(entry)
    raw.compress_type, raw.file_size = zipfile.ZIP_STORED, entry.compress_size
    del raw.CRC
    inflater, checksum, size = isal_zlib.decompressobj(-15), 0, 0
    with _opened(archive, raw) as stream:
        while size <= entry.file_size and not inflater.eof:
            packed = inflater.unconsumed_tail or stream.read(CHUNK)
            if chunk := inflater.decompress(packed, 4 * CHUNK):
                checksum, size = isal_zlib.crc32(chunk, checksum), size + len(chunk)
                yield chunk
            elif not packed:
                break
    if (checksum, size) != (entry.CRC, entry.file_size):
        raise Malformed(f"{entry.filename} is truncated or damaged: its checksum is not the one in the archive")


def conda_members(archive: zipfile.ZipFile) -> Iterator[Member]:
    """The payload of a .conda file, which is a zip around zstd-compressed tar files."""
    for entry in archive.infolist():
        if entry.filename.startswith("pkg-") and entry.filename.endswith(".tar.zst"):
            with _opened(archive, entry) as packed, zstandard.ZstdDecompressor().stream_reader(packed) as stream:
                yield from tar_members(stream)


def tar_members(stream: IO[bytes]) -> Iterator[Member]:
    """Each member can be read only until the next is asked for."""
    with tarfile.open(fileobj=stream, mode="r|*", bufsize=CHUNK // 16) as archive:
        for entry in archive:
            if entry.isfile() and (contents := archive.extractfile(entry)):
                yield Member(entry.name, entry.size, partial(_chunks, contents))
    read_to_end(stream)


def _chunks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(stream.read, CHUNK), b"")


def scan_path(path: Path, *, opened: bool = True) -> list[FileReport]:
    """Report on a binary, or on each binary in a folder, a wheel or a conda package."""
    if not path.is_dir():
        with open_region(path) as file:
            if report := report_on(file, str(path), opened=opened):
                return [report]
    with open_members(path) as members:
        return report_on_members(members, opened=opened)


@contextmanager
def open_members(path: Path) -> Iterator[Iterable[Member]]:
    """The files of a folder or a package, to be read in order."""
    if path.is_dir():
        yield folder_members(path)
        return
    with open_region(path) as file, readable_archive(str(path)):
        head = file.peek(0, 8)
        file.stream.seek(0)
        if head.startswith(_ZIP_MAGIC):
            with zipfile.ZipFile(file.stream) as archive:
                yield conda_members(archive) if "metadata.json" in archive.namelist() else zip_members(archive)
        elif head.startswith(_GZIP_MAGIC):
            # tarfile's own reader of streams ignores gzip's checksum.
            yield tar_members(cast(IO[bytes], gzip.GzipFile(fileobj=file.stream, mode="rb")))
        elif head.startswith(_TAR_MAGICS):
            yield tar_members(file.stream)
        elif amd.is_tensile(path.name):
            yield [file_member(path, path.as_posix())]
        else:
            what = "is not a library, a wheel, a conda package or a file of GPU code" if head else "is empty"
            raise BadInput(f"{path} {what}")


@contextmanager
def readable_archive(name: str) -> Iterator[None]:
    """Turn the errors of a damaged archive into `Malformed`."""
    try:
        yield
    except _ARCHIVE_ERRORS as error:
        raise Malformed(f"{name} is truncated or damaged: {str(error) or 'it ends too soon'}") from error
