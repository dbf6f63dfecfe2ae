"""Stages packages in a folder with the prefix's layout, from which a transaction moves them into place."""

import hashlib
import os
import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

from gpuresolve.fetch.cache.disk import require_space
from gpuresolve.fetch.cache.unpacked import File, Unpacked
from gpuresolve.host.environment import is_protected
from gpuresolve.installer.linking import PathClash, clear_path, link_files
from gpuresolve.installer.scripts import entry_point_script, with_interpreter
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import Fault
from gpuresolve.util.record_file import record_digest, record_text
from gpuresolve.util.reporter import Reporter
from gpuresolve.util.workers import Workers, usable_cores, workers

_BATCH = 500
#: From this many files on, worker processes save more time than they take to start.
_FILES_FOR_PROCESSES = 4000

#: A line of RECORD: path, digest and size. A `File` begins with those.
Row = tuple[str, str, int | str] | File


@dataclass(frozen=True)
class Scheme:
    """Where each kind of file goes."""

    prefix: Path
    python: Path
    #: "purelib", "platlib", "scripts", "data", and "headers", under which each distribution has a folder.
    paths: Mapping[str, Path]

    def base(self, kind: str, distribution: str) -> str:
        """The folder for this kind of file, relative to the prefix. Unless it is empty, it ends in a slash."""
        folder = self.paths[kind] / distribution if kind == "headers" else self.paths[kind]
        return "".join(f"{part}/" for part in folder.relative_to(self.prefix).parts)


@contextmanager
def staging(root: Path, scheme: Scheme, wheels: Collection[Unpacked], reporter: Reporter) -> Iterator["Stage"]:
    """A stage at `root` for these wheels. Refuses if they must be copied and do not fit; links take next to no room."""
    device = root.stat().st_dev
    copied = sum(wheel.size for wheel in wheels if wheel.folder.stat().st_dev != device)
    require_space(scheme.prefix, copied, "the environment")
    count = sum(len(files) for wheel in wheels for files in wheel.files.values())
    try:
        # On a network filesystem each link is a round trip, so even one core makes two at once.
        with workers(min(max(usable_cores(), 2), 4), use_processes=count >= _FILES_FOR_PROCESSES) as linkers:
            yield Stage(root, scheme, linkers, reporter)
    except PathClash as clash:
        path = Path(clash.args[0]).relative_to(root).as_posix()
        raise Fault(f"{path} is a file in one package and a folder in another") from None


class Stage:
    """Collects the files to install, by their paths in the prefix. If two packages have a path, the later one wins."""

    def __init__(self, root: Path, scheme: Scheme, linkers: Workers, reporter: Reporter) -> None:
        self._root, self._scheme, self._linkers, self._reporter = f"{root}/", scheme, linkers, reporter
        #: The links that are being made in the background, and their paths.
        self._jobs: list[Future[str | None]] = []
        self._pending: set[str] = set()

    def add_wheel(self, name: str, wheel: Unpacked, metadata: Mapping[str, bytes]) -> None:
        site, scripts = self._scheme.base(wheel.root, name), self._scheme.base("scripts", name)
        rows: list[Row] = []
        for kind, files in wheel.files.items():
            base = self._scheme.base(kind, name)
            if kind in ("data", "scripts"):
                self._check_not_vital(name, (base + file.path for file in files))
            rows += _relative_to_site(self._place(wheel, kind, files, base), base, site)
        for entry in wheel.scripts:
            script, data = entry_point_script(*entry, self._scheme.python)
            self._check_not_vital(name, [scripts + script])
            rows += _relative_to_site([self._write(scripts, script, [data], 0o777)], scripts, site)
        rows += [self._write(site, f"{wheel.info}/{path}", [data]) for path, data in metadata.items()]
        self._write_record(site, wheel.info, rows)

    def restore(self, name: str, wheel: Unpacked, paths: Collection[str]) -> None:
        """Reinstall some files of an installed wheel."""
        for kind, files in wheel.files.items():
            base = self._scheme.base(kind, name)
            self._place(wheel, kind, [file for file in files if base + file.path in paths], base)

    def add_files(self, files: Mapping[str, bytes], links: Mapping[str, str], metadata: Mapping[str, bytes]) -> None:
        """Add a distribution that has no wheel. Its paths are relative to site-packages, and include a dist-info."""
        site = self._scheme.base("platlib", "")
        info = next(path.partition("/")[0] for path in files if ".dist-info/" in path)
        everything = {f"{info}/{path}": data for path, data in metadata.items()} | dict(files)
        rows = [self._write(site, path, [data]) for path, data in everything.items()]
        for path, target in links.items():
            os.symlink(target, self._cleared(site + path))
            rows.append((path, "", ""))
        self._write_record(site, info, rows)

    def add_unowned(self, files: Mapping[str, bytes]) -> None:
        """Add files to site-packages that belong to no distribution."""
        for path, data in files.items():
            self._write(self._scheme.base("platlib", ""), path, [data])

    def finish(self) -> None:
        """Wait until every file that was added is in place."""
        for job in self._jobs:
            if reason := job.result():
                self._reporter.note(f"copying files, since they cannot be linked from the cache ({reason})")
        self._jobs, self._pending = [], set()

    def _place(self, wheel: Unpacked, kind: str, files: list[File], base: str) -> Sequence[Row]:
        source = f"{wheel.folder}/{kind}/"
        paths = [file.path for file in files]
        if kind == "scripts":
            python = self._scheme.python
            return [self._write(base, path, with_interpreter(source + path, python), 0o777) for path in paths]
        if not self._pending.isdisjoint(placed := [base + path for path in paths]):
            self.finish()
        self._pending.update(placed)
        for first in range(0, len(paths), _BATCH):
            self._jobs.append(
                self._linkers.submit(link_files, source, self._root + base, paths[first : first + _BATCH])
            )
        return files

    def _write(self, base: str, path: str, pieces: Iterable[bytes], mode: int = 0o666) -> Row:
        hasher = hashlib.sha256()
        with open(self._cleared(base + path), "xb", opener=lambda name, flags: os.open(name, flags, mode)) as target:
            for piece in pieces:
                target.write(piece)
                hasher.update(piece)
            return path, record_digest(hasher.digest()), target.tell()

    def _write_record(self, site: str, info: str, rows: list[Row]) -> None:
        unique = {row[0]: row for row in (*rows, (f"{info}/RECORD", "", ""))}
        self._write(site, f"{info}/RECORD", [record_text([unique[path] for path in sorted(unique)]).encode()])

    def _cleared(self, path: str) -> str:
        if path in self._pending:
            self.finish()
        clear_path(self._root + path)
        return self._root + path

    def _check_not_vital(self, name: str, paths: Iterable[str]) -> None:
        for path in paths:
            if is_protected(path):
                raise Fault(f"{name} would replace {path}, which belongs to the environment itself")


def _relative_to_site(rows: Sequence[Row], base: str, site: str) -> Sequence[Row]:
    """RECORD's paths are relative to the folder that holds the dist-info."""
    if base == site:
        return rows
    return [(posixpath.relpath(f"/{base}{path}", f"/{site}"), digest, size) for path, digest, size, *_ in rows]
