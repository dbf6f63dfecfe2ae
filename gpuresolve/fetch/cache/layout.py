"""Where each member of a wheel belongs. That is worked out once for each wheel, when it is unpacked."""

import configparser
import csv
import os
import posixpath
import stat
import zipfile
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from installer.sources import WheelFile
from installer.utils import SCHEME_NAMES, parse_entrypoints, parse_metadata_file

from gpuresolve.util.errors import Fault
from gpuresolve.util.reporter import size

MAX_MEMBERS = 200_000
MAX_UNPACKED = 64_000_000_000
#: A wheel may grow to this many times its size, or to `SMALL` bytes if that is more. Real ones grow under tenfold.
MAX_GROWTH = 100
SMALL = 256_000_000
MAX_METADATA = 32_000_000

#: The installer's to write, whatever the wheel says.
_OURS = ("RECORD", "INSTALLER", "REQUESTED", "direct_url.json", "gpuresolve.json")
#: What zipfile and installer raise for a malformed wheel. installer checks entry points with `assert`.
MALFORMED = (
    *(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError),
    *(configparser.Error, csv.Error, AssertionError, KeyError, ValueError),
)


class Member(NamedTuple):
    entry: zipfile.ZipInfo
    #: As the wheel's RECORD gives it; empty if that is missing or plainly wrong.
    digest: str
    executable: bool


class Layout(NamedTuple):
    info: str
    #: "purelib" or "platlib": the scheme that holds the dist-info.
    root: str
    #: By scheme and path within it.
    members: dict[tuple[str, str], Member]
    #: Name, module, attribute and section.
    scripts: list[tuple[str, str, str, str]]


def read_layout(archive: zipfile.ZipFile, filename: str) -> Layout:
    """Work out where each member goes. Raises one of `MALFORMED` for a wheel that breaks the standard."""
    _check_limits(archive, filename)
    archive.filename = filename
    info = WheelFile(archive).dist_info_dir
    headers = parse_metadata_file(_read(archive, info, "WHEEL"))
    if not (version := headers.get("Wheel-Version", "missing")).startswith("1."):
        raise ValueError(f"its Wheel-Version is {version:.20}, and only 1.x can be installed")
    root = "purelib" if headers.get("Root-Is-Purelib", "").lower() == "true" else "platlib"
    members = dict(_members(archive, info, root))
    if (root, f"{info}/METADATA") not in members:
        raise ValueError("it has no METADATA")
    for name in _OURS:
        members.pop((root, f"{info}/{name}"), None)
    has_scripts = (root, f"{info}/entry_points.txt") in members
    scripts = parse_entrypoints(_read(archive, info, "entry_points.txt")) if has_scripts else ()
    return Layout(info, root, members, [(_contained(name), module, call, kind) for name, module, call, kind in scripts])


def _members(archive: zipfile.ZipFile, info: str, root: str) -> Iterator[tuple[tuple[str, str], Member]]:
    rows = csv.reader(_read(archive, info, "RECORD").splitlines())
    digests = {(row[0], row[2]): row[1] for row in rows if len(row) == 3 and row[1].startswith("sha")}
    # The file's name may spell the project or its version differently.
    data_folder = info.removesuffix(".dist-info") + ".data"
    for entry in archive.infolist():
        if entry.is_dir():
            continue
        scheme, path = root, _contained(entry.filename)
        if "__pycache__/" in path:
            continue
        top, _, below = path.partition("/")
        if top == data_folder:
            scheme, _, path = below.partition("/")
            if scheme not in SCHEME_NAMES or not path:
                raise ValueError(f"{entry.filename} is not in a folder of {data_folder} that the standard names")
        mode = entry.external_attr >> 16
        executable = not stat.S_ISLNK(mode) and bool(mode & 0o111)
        yield (scheme, path), Member(entry, digests.get((entry.filename, str(entry.file_size)), ""), executable)


def _read(archive: zipfile.ZipFile, info: str, name: str) -> str:
    try:
        with archive.open(f"{info}/{name}") as stream:
            data = stream.read(MAX_METADATA + 1)
    except KeyError:
        raise ValueError(f"it has no {name}") from None
    if len(data) > MAX_METADATA:
        raise ValueError(f"its {name} is over the limit of {size(MAX_METADATA)}")
    return data.decode()


def _check_limits(archive: zipfile.ZipFile, filename: str) -> None:
    entries = archive.infolist()
    if len(entries) > MAX_MEMBERS:
        raise Fault(f"{filename} holds {len(entries):,} files, over the limit of {MAX_MEMBERS:,}")
    unpacked = sum(entry.file_size for entry in entries)
    limit = min(max(os.path.getsize(archive.filename or "") * MAX_GROWTH, SMALL), MAX_UNPACKED)
    if unpacked > limit:
        raise Fault(f"{filename} would unpack to {size(unpacked)}, over the limit of {size(limit)} for its size")


def _contained(name: str) -> str:
    path = posixpath.normpath(name)
    if path[0] == "/" or path[1:2] == ":" or "\\" in path or path == "." or ".." in name.split("/"):
        raise ValueError(f"{name!r:.200} would be written outside the environment")
    return path
