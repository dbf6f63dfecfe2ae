"""Lays packages out in a folder shaped like the prefix, from which a transaction moves them in."""

import csv
import errno
import io
import os
import posixpath
import shutil
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

from installer.records import Hash
from installer.scripts import Script
from installer.utils import copyfileobj_with_hashing, fix_shebang, get_launcher_kind

from gpuresolve.fetch.cache.disk import require_space
from gpuresolve.fetch.cache.unpacked import File, Unpacked
from gpuresolve.host.environment import is_vital
from gpuresolve.installer.quoting import shebang
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import Fault
from gpuresolve.util.reporter import Reporter

#: Another filesystem; another user's file; too many links; a filesystem without links. Windows says EINVAL.
_NO_LINK = (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.EOPNOTSUPP, errno.ENOSYS, errno.EACCES, errno.EINVAL)
_LINKERS, _BATCH = 4, 250

Row = tuple[str, str, int | str]


@dataclass(frozen=True)
class Scheme:
    """Where each kind of file goes."""

    prefix: Path
    python: Path
    #: "purelib", "platlib", "scripts", "data", and "headers", under which each distribution has a folder.
    paths: Mapping[str, Path]

    def start(self, kind: str, distribution: str) -> str:
        """Relative to the prefix, and ready to have a file's path appended."""
        folder = self.paths[kind] / distribution if kind == "headers" else self.paths[kind]
        return "".join(f"{part}/" for part in folder.relative_to(self.prefix).parts)


class Stage:
    """Collects the files to install, relative to the prefix. If two packages have a path, the later one wins."""

    def __init__(self, root: Path, scheme: Scheme, reporter: Reporter) -> None:
        self._root, self._scheme, self._reporter = f"{root}/", scheme, reporter
        self._folders = {""}
        #: Path to the file in the cache that `finish` will link there.
        self._links: dict[str, str] = {}

    def check_space(self, wheels: Collection[Unpacked]) -> None:
        """Refuse if the wheels must be copied and do not fit. Hard links take next to no room."""
        device = os.stat(self._root).st_dev
        copied = sum(wheel.size for wheel in wheels if wheel.folder.stat().st_dev != device)
        require_space(self._scheme.prefix, copied, "the environment")

    def add_wheel(self, name: str, wheel: Unpacked, metadata: Mapping[str, bytes]) -> None:
        site, scripts = self._scheme.start(wheel.root, name), self._scheme.start("scripts", name)
        rows: list[Row] = []
        for kind, files in wheel.files.items():
            start = self._scheme.start(kind, name)
            if kind in ("data", "scripts"):
                self._check_names(name, (start + file.path for file in files))
            rows += _listed(self._place(wheel, kind, files, start), start, site)
        for entry in wheel.scripts:
            script, data = self._launcher(Script(*entry))  # type: ignore[arg-type]
            self._check_names(name, [scripts + script])
            rows += _listed([self._write(scripts, script, data, 0o777)], scripts, site)
        rows += [self._write(site, f"{wheel.info}/{path}", data) for path, data in metadata.items()]
        self._write_record(site, wheel.info, rows)

    def restore(self, name: str, wheel: Unpacked, paths: Collection[str]) -> None:
        """Install again some files of a wheel that is already installed."""
        for kind, files in wheel.files.items():
            start = self._scheme.start(kind, name)
            self._place(wheel, kind, [file for file in files if start + file.path in paths], start)

    def add_files(self, files: Mapping[str, bytes], links: Mapping[str, str], metadata: Mapping[str, bytes]) -> None:
        """Add a distribution that has no wheel. Its paths are relative to site-packages, and include a dist-info."""
        site = self._scheme.start("platlib", "")
        info = next(path.partition("/")[0] for path in files if ".dist-info/" in path)
        everything = {f"{info}/{path}": data for path, data in metadata.items()} | dict(files)
        rows = [self._write(site, path, data) for path, data in everything.items()]
        for path, target in links.items():
            os.symlink(target, self._vacated(site + path))
            rows.append((path, "", ""))
        self._write_record(site, info, rows)

    def add_unowned(self, files: Mapping[str, bytes]) -> None:
        """Add files to site-packages that belong to no distribution."""
        for path, data in files.items():
            self._write(self._scheme.start("platlib", ""), path, data)

    def finish(self) -> None:
        """Make the links. On a network filesystem each is a round trip, so several are made at once."""
        links = list(self._links.items())
        with ThreadPoolExecutor(_LINKERS) as pool:
            list(pool.map(self._link_all, (links[at : at + _BATCH] for at in range(0, len(links), _BATCH))))

    def _place(self, wheel: Unpacked, kind: str, files: list[File], start: str) -> list[Row]:
        source = f"{wheel.folder}/{kind}/"
        if kind == "scripts":
            return [self._place_script(source, file, start) for file in files]
        for folder in {(start + file.path).rpartition("/")[0] for file in files}:
            self._make_folder(folder)
        self._links |= {start + file.path: source + file.path for file in files}
        return [file[:3] for file in files]

    def _launcher(self, script: Script) -> tuple[str, bytes]:
        if (kind := get_launcher_kind()) != "posix":
            return script.generate(shebang(str(self._scheme.python)).removeprefix("#!"), kind)
        # installer's own first lines break on a backslash or a tab in the path.
        name, data = script.generate("python", kind)
        return name, shebang(str(self._scheme.python)).encode() + data.removeprefix(b"#!python")

    def _place_script(self, source: str, file: File, start: str) -> Row:
        interpreter = shebang(str(self._scheme.python)).removeprefix("#!")
        with open(source + file.path, "rb") as stream, fix_shebang(stream, interpreter) as fixed:
            return self._write_stream(start, file.path, fixed, 0o777)

    def _link_all(self, batch: Iterable[tuple[str, str]]) -> None:
        for path, source in batch:
            try:
                self._link(source, self._root + path)
            except FileExistsError:
                if os.path.isdir(self._root + path):
                    raise _clash(path) from None
                os.unlink(self._root + path)
                self._link(source, self._root + path)

    def _link(self, source: str, target: str) -> None:
        try:
            os.link(source, target)
        except OSError as error:
            if error.errno not in _NO_LINK:
                raise
            if os.path.lexists(target):
                raise FileExistsError from error
            self._reporter.note(f"copying files, since they cannot be linked from the cache ({error.strerror})")
            shutil.copy(source, target)

    def _write(self, start: str, path: str, data: bytes, mode: int = 0o666) -> Row:
        return self._write_stream(start, path, io.BytesIO(data), mode)

    def _write_stream(self, start: str, path: str, source: BinaryIO, mode: int) -> Row:
        with open(self._vacated(start + path), "xb", opener=lambda name, flags: os.open(name, flags, mode)) as target:
            digest, size = copyfileobj_with_hashing(source, target, "sha256")
        return path, str(Hash("sha256", digest)), size

    def _write_record(self, site: str, info: str, rows: list[Row]) -> None:
        unique = {row[0]: row for row in (*rows, (f"{info}/RECORD", "", ""))}
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(sorted(unique.values()))
        self._write(site, f"{info}/RECORD", text.getvalue().encode())

    def _vacated(self, path: str) -> str:
        """Writing to a file that is already there would write through its link, into the cache."""
        self._make_folder(path.rpartition("/")[0])
        self._links.pop(path, None)
        if path in self._folders:
            raise _clash(path)
        if os.path.lexists(self._root + path):
            os.unlink(self._root + path)
        return self._root + path

    def _make_folder(self, folder: str) -> None:
        if folder not in self._folders:
            self._make_folder(folder.rpartition("/")[0])
            try:
                os.mkdir(self._root + folder)
            except FileExistsError:
                if not os.path.isdir(self._root + folder):
                    raise _clash(folder) from None
            self._folders.add(folder)

    def _check_names(self, name: str, paths: Iterable[str]) -> None:
        for path in paths:
            if is_vital(path):
                raise Fault(f"{name} would replace {path}, which belongs to the environment itself")


def _clash(path: str) -> Fault:
    return Fault(f"{path} is a file in one package and a folder in another")


def _listed(rows: list[Row], start: str, site: str) -> list[Row]:
    """RECORD's paths are relative to the folder that holds the dist-info."""
    if start == site:
        return rows
    return [(posixpath.relpath(f"/{start}{path}", f"/{site}"), digest, size) for path, digest, size in rows]
