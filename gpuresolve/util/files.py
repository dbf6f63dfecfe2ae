"""Reading the files that people write, and writing files so that nobody sees half of one."""

import codecs
import contextlib
import json
import os
import stat
from pathlib import Path
from typing import IO, Any

from gpuresolve.util.errors import BadInput

MAX_TEXT_BYTES, _SMALL = 16 << 20, 64 << 10
_GROUP_SHARED = stat.S_ISGID | stat.S_IWGRP


def read_text(path: Path) -> str:
    """A text file in UTF-8, or in UTF-16 with the byte-order mark that PowerShell writes."""
    try:
        with path.open("rb") as stream:
            # `read` allocates all that it is asked for, which takes longer than reading a small file.
            data = stream.read(_SMALL)
            data += stream.read(MAX_TEXT_BYTES) if len(data) == _SMALL else b""
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error
    if len(data) > MAX_TEXT_BYTES:
        raise BadInput(f"{path} is larger than the limit of {MAX_TEXT_BYTES >> 20} MiB")
    try:
        return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadInput(f"{path} is not UTF-8 text (at byte {error.start}); save it as UTF-8") from error


def text_or_nothing(path: Path, limit: int = -1) -> str:
    """The text of a file that a program wrote, up to `limit` characters. Empty if it is not a readable file."""
    # Opening a pipe would block for ever.
    if os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as stream:
            return stream.read(limit)
    return ""


def read_toml(path: Path) -> dict[str, Any]:
    import tomli

    try:
        return tomli.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid TOML: {error}") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid JSON: {error}") from error


def read_to_end(stream: IO[bytes]) -> None:
    """Have a decompressor compare its checksum, which comes after the point where tarfile stops reading."""
    try:
        while stream.read(1 << 20):
            pass
    except OSError as error:
        # tar and pip accept other bytes after a gzip stream, and its checksum has been compared by then.
        if not str(error).startswith("Not a gzipped file"):
            raise


def check_format(version: object, newest: int, file: object) -> None:
    """Refuse a stored file whose format version this release does not know."""
    if type(version) is not int or version < 1:
        raise BadInput(f"{file}: format should be a version number such as {newest}, not {version!r:.40}")
    if version > newest:
        raise BadInput(f"{file} has format {version}, and this gpuresolve reads up to {newest}; upgrade gpuresolve")


def make_folder(path: Path) -> Path:
    """Creates a folder. It inherits a set-group-ID, group-writable parent's mode, whatever the umask."""
    if not path.is_dir():
        inherited = make_folder(path.parent).stat().st_mode
        with contextlib.suppress(FileExistsError):
            path.mkdir()
            if inherited & _GROUP_SHARED == _GROUP_SHARED:
                path.chmod(stat.S_IMODE(inherited))
    return path


def write_atomically(path: Path, data: bytes | str, *, private: bool = False) -> None:
    """Writes a temporary file and renames it, which is safe on a shared filesystem. `private` sets mode 600."""
    make_folder(path.parent)
    partial = path.with_name(f".{path.name}.{os.urandom(6).hex()}.part")
    try:
        if private:
            partial.touch(0o600)
        partial.write_bytes(data.encode() if isinstance(data, str) else data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_executable(path: Path, data: bytes | str) -> None:
    """Writes a program that whoever may read it may also run."""
    write_atomically(path, data)
    mode = path.stat().st_mode
    path.chmod(mode | (mode & 0o444) >> 2)


def can_write(folder: Path) -> bool:
    """Whether files can be made in a folder, which need not exist yet."""
    folder = folder.absolute()
    nearest = next(parent for parent in (folder, *folder.parents) if os.path.exists(parent))
    return os.path.isdir(nearest) and os.access(nearest, os.W_OK)
