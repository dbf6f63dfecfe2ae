"""Unpacking source archives, within limits."""

import os
import shutil
import tarfile
import zipfile
from pathlib import Path
from typing import IO, cast

from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import read_to_end
from gpuresolve.util.reporter import size

MAX_BYTES = 8_000_000_000
MAX_MEMBERS = 500_000


def unpack(archive: Path, title: str, folder: Path) -> Path:
    """Unpack into the new `folder`, and return the project's root: the archive's only top folder, if it has one."""
    folder.mkdir()
    unpack_format = _unpack_zip if title.lower().endswith(".zip") or _starts_as_zip(archive) else _unpack_tar
    try:
        unpack_format(archive, title, folder)
    except Exception as error:
        # Each decompressor raises errors of its own, bz2 a plain OSError. A failure of the disk has an errno.
        if isinstance(error, BadInput) or getattr(error, "errno", None):
            raise
        cause = str(error).partition("\n")[0].rstrip(":")
        raise BadInput(f"cannot unpack {title}: {cause or 'it ends too soon'}") from error
    tops = [path for path in folder.iterdir() if path.name != "__MACOSX" and not path.name.startswith("._")]
    return tops[0] if len(tops) == 1 and tops[0].is_dir() else folder


def _starts_as_zip(archive: Path) -> bool:
    with archive.open("rb") as stream:
        return stream.read(4) == b"PK\x03\x04"


def _unpack_tar(archive: Path, title: str, folder: Path) -> None:
    with tarfile.open(archive) as tar:
        total = 0
        for count, member in enumerate(tar, 1):
            total += member.size
            _check(title, count, total)
            _extract(tar, member, folder)
        read_to_end(cast(IO[bytes], tar.fileobj))


def _extract(tar: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    """By hand, since tarfile's `data` filter is missing from Debian 12's Python. Devices and owners are left out."""
    path = _inside(folder, member.name)
    (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
    if member.issym() and not os.path.lexists(path):
        path.symlink_to(member.linkname)
    elif member.islnk() and not os.path.lexists(path):
        path.hardlink_to(_inside(folder, member.linkname))
    elif member.isfile() and (stream := tar.extractfile(member)):
        with path.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        _keep_executable(path, member.mode)
        # make compares these times, and would otherwise try to regenerate a project's configure script.
        os.utime(path, (member.mtime, member.mtime))


def _inside(folder: Path, name: str) -> Path:
    """Links that were unpacked earlier are followed, so none can lead a later member out."""
    path = Path(os.path.realpath(folder / name))
    if not path.is_relative_to(folder.resolve()):
        raise tarfile.TarError(f"{name!r:.200} would be written outside the destination")
    return path


def _keep_executable(path: Path, mode: int) -> None:
    if mode & 0o100:
        path.chmod(path.stat().st_mode | 0o111)


def _unpack_zip(archive: Path, title: str, folder: Path) -> None:
    with zipfile.ZipFile(archive) as opened:
        members = opened.infolist()
        _check(title, len(members), sum(member.file_size for member in members))
        for member in members:
            _keep_executable(Path(opened.extract(member, folder)), member.external_attr >> 16)


def _check(title: str, count: int, total: int) -> None:
    if count > MAX_MEMBERS or total > MAX_BYTES:
        raise BadInput(f"{title} unpacks to more than the limit of {size(MAX_BYTES)} or {MAX_MEMBERS:,} files")
