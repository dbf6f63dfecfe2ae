"""Where each member of a wheel belongs. PyPA's installer decides, once for each wheel, and its answer is kept."""

import configparser
import csv
import io
import os
import posixpath
import stat
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import field
from typing import Any, BinaryIO

import installer
from installer.destinations import WheelDestination
from installer.exceptions import InstallerError, InvalidWheelSource
from installer.records import RecordEntry
from installer.sources import WheelContentElement, WheelFile

from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import Fault
from gpuresolve.util.reporter import size

MAX_MEMBERS = 200_000
MAX_UNPACKED = 64_000_000_000
#: A wheel may grow to this many times its size, or to `SMALL` bytes if that is more. Real ones grow under tenfold.
MAX_GROWTH = 100
SMALL = 256_000_000
MAX_METADATA = 32_000_000

#: The installer's to write, whatever the wheel says.
_OURS = ("INSTALLER", "REQUESTED", "direct_url.json", "gpuresolve.json")
#: What zipfile and installer raise for a malformed wheel. installer checks entry points with `assert`.
MALFORMED = (
    *(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError),
    *(InstallerError, configparser.Error, csv.Error, AssertionError, KeyError, ValueError),
)


@dataclass(frozen=True, slots=True)
class Member:
    entry: zipfile.ZipInfo
    #: As the wheel's RECORD gives it; empty if that is missing or plainly wrong.
    digest: str
    executable: bool


@dataclass
class Layout:
    info: str
    #: "purelib" or "platlib": the scheme that holds the dist-info.
    root: str = ""
    #: By scheme and path within it.
    members: dict[tuple[str, str], Member] = field(default_factory=dict)
    #: Name, module, attribute and section.
    scripts: list[tuple[str, str, str, str]] = field(default_factory=list)


def read_layout(archive: zipfile.ZipFile, filename: str) -> Layout:
    """Work out where each member goes. Raises one of `MALFORMED` for a wheel that breaks the standard."""
    _check_limits(archive, filename)
    archive.filename = filename
    source = _Source(archive)
    layout = Layout(source.dist_info_dir)
    try:
        installer.install(source, _Recorder(source, layout), {})
    except InvalidWheelSource as error:
        raise ValueError(error.args[-1]) from error
    if (layout.root, f"{layout.info}/METADATA") not in layout.members:
        raise ValueError("it has no METADATA")
    for name in _OURS:
        layout.members.pop((layout.root, f"{layout.info}/{name}"), None)
    return layout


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


class _Source(WheelFile):
    """Lists the members without opening them."""

    current: Member

    @property
    def data_dir(self) -> str:
        # The file's name may spell the project or its version differently.
        return self.dist_info_dir.removesuffix(".dist-info") + ".data"

    @property
    def dist_info_filenames(self) -> list[str]:
        start = self.dist_info_dir + "/"
        return [name.removeprefix(start) for name in self._zipfile.namelist() if name.startswith(start)]

    def read_dist_info(self, filename: str) -> str:
        if filename not in self.dist_info_filenames:
            raise ValueError(f"it has no {filename}")
        with self._zipfile.open(f"{self.dist_info_dir}/{filename}") as stream:
            data = stream.read(MAX_METADATA + 1)
        if len(data) > MAX_METADATA:
            raise ValueError(f"its {filename} is over the limit of {size(MAX_METADATA)}")
        return data.decode()

    def get_contents(self) -> Iterator[WheelContentElement]:
        rows = csv.reader(self.read_dist_info("RECORD").splitlines())
        digests = {(row[0], row[2]): row[1] for row in rows if len(row) == 3 and row[1].startswith("sha")}
        unread, data_dir = io.BytesIO(), self.data_dir
        for entry in self._zipfile.infolist():
            if entry.filename.endswith("/"):
                continue
            path = _contained(entry.filename)
            if data_dir in (path, path.rpartition("/")[0]):
                raise ValueError(f"{path} is not in a folder of {data_dir}")
            if "__pycache__/" not in path:
                mode = entry.external_attr >> 16
                executable = not stat.S_ISLNK(mode) and bool(mode & 0o111)
                self.current = Member(entry, digests.get((entry.filename, str(entry.file_size)), ""), executable)
                yield (path, "", ""), unread, executable


class _Recorder(WheelDestination):
    def __init__(self, source: _Source, layout: Layout) -> None:
        self._source, self._layout = source, layout

    def write_script(self, name: str, module: str, attr: str, section: str) -> RecordEntry:
        self._layout.scripts.append((_contained(name), module, attr, section))
        return RecordEntry(name, None, None)

    def write_file(self, scheme: str, path: Any, stream: BinaryIO, is_executable: bool) -> RecordEntry:
        self._layout.members[scheme, path] = self._source.current
        return RecordEntry(path, None, None)

    def finalize_installation(self, scheme: str, record_file_path: str, records: Iterable[object]) -> None:
        self._layout.root = scheme
