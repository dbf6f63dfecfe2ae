"""Scans whatever a path turns out to be."""

import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuresolve.binary import amd
from gpuresolve.binary.files import report_on
from gpuresolve.binary.packages import (
    ARCHIVE_ERRORS,
    Member,
    conda_members,
    file_member,
    folder_members,
    report_on_members,
    tar_members,
    zip_members,
)
from gpuresolve.binary.region import Malformed, open_region
from gpuresolve.binary.report import FileReport
from gpuresolve.util.errors import BadInput

_ZIP_MAGIC, _TAR_MAGICS = b"PK", (b"BZh", b"\x1f\x8b", b"\xfd7zXZ")


def scan_path(path: Path, *, opened: bool = True) -> list[FileReport]:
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
        elif head.startswith(_TAR_MAGICS):
            yield tar_members(file.stream)
        elif amd.is_tensile(path.name):
            yield [file_member(path, path.as_posix())]
        else:
            what = "is not a library, a wheel, a conda package or a file of GPU code" if head else "is empty"
            raise BadInput(f"{path} {what}")


@contextmanager
def readable_archive(name: str) -> Iterator[None]:
    try:
        yield
    except ARCHIVE_ERRORS as error:
        raise Malformed(f"{name} is truncated or damaged: {error or 'it ends too soon'}") from error
