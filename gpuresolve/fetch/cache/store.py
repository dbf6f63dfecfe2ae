"""Fetches and unpacks many files at once."""

import dataclasses
import functools
import os
import re
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from gpuresolve.fetch.cache.archives import Advance, Archives, check
from gpuresolve.fetch.cache.disk import holding, require_space, writing_to
from gpuresolve.fetch.cache.jobs import Job
from gpuresolve.fetch.cache.unpacked import MANIFEST, Unpacked
from gpuresolve.fetch.http.client import Network
from gpuresolve.model.plan import Artifact
from gpuresolve.util.errors import Cause, Fault
from gpuresolve.util.files import make_folder
from gpuresolve.util.reporter import Reporter
from gpuresolve.util.urls import local_path
from gpuresolve.util.workers import usable_cores

if TYPE_CHECKING:
    from gpuresolve.fetch.cache.unpack import Unpackers

T = TypeVar("T")

_SMALL_FILES_AT_ONCE = 6
#: The bytes from which a file is large. Few of those are fetched at once, so that each is unpacked and deleted while it
#: is still in the page cache, and is never written to the disk.
_LARGE = 32_000_000
REMEDY = "make room (gpuresolve cache prune), or name another folder with --cache-dir"


class _Stopped(Exception):
    """Ends a thread whose work is no longer wanted."""


class Store:
    """The cache folder, as one run uses it. What it hands out is safe from `cache prune` until `close`."""

    def __init__(
        self,
        folder: Path,
        network: Network,
        reporter: Reporter,
        reinstalling: bool = False,
        site_caches: Sequence[Path] = (),
    ) -> None:
        """When `reinstalling`, every cached file is read to check it, rather than trusted for its size and time."""
        self.folder, self.reporter, self._reinstalling = folder, reporter, reinstalling
        self._archives = Archives(folder, network, reporter, site_caches)
        self._job: Job | None = None
        self._starting = threading.Lock()
        self._newly_unpacked: list[Path] = []

    def has(self, artifact: Artifact) -> bool:
        """Whether `fetch` can do without the network."""
        check(artifact)
        return self._archives.path(artifact) is not None

    def has_unpacked(self, wheel: Artifact) -> bool:
        """Whether `unpack_all` can do without the wheel itself."""
        return self._ready(wheel) is not None

    def fetch(self, artifact: Artifact) -> Path:
        """The verified file, under its own name. It is not to be changed."""
        return self._fetch([artifact])[0][0]

    def fetch_all(self, artifacts: Iterable[Artifact]) -> list[Artifact]:
        """The same artifacts, now in the cache, with hash and size filled in."""
        wanted = list(artifacts)
        pairs = zip(wanted, self._fetch(wanted), strict=True)
        return [
            dataclasses.replace(artifact, sha256=digest, size=path.stat().st_size) for artifact, (path, digest) in pairs
        ]

    def export(self, artifacts: Iterable[Artifact], folder: Path) -> None:
        """Copy the files into `folder`, except those that it already holds intact."""
        folder.mkdir(parents=True, exist_ok=True)
        missing = [artifact for artifact in artifacts if not self._is_exported(artifact, folder)]
        require_space(folder, sum(artifact.size or 0 for artifact in missing), "copying the files")
        for artifact, (path, _) in zip(missing, self._fetch(missing), strict=True):
            # A link would let damage to the bundle reach the cache. A fixed name leaves nothing behind after a kill.
            partial = folder / f".{artifact.filename}.part"
            with holding(partial.with_suffix(".lock"), lambda: None), writing_to(folder, "make room there"):
                try:
                    shutil.copyfile(path, partial)
                    partial.replace(folder / artifact.filename)
                finally:
                    partial.unlink(missing_ok=True)

    def unpack_all(
        self, wheels: Sequence[Artifact], on_unpacked: Callable[[Artifact, Unpacked], object] = lambda *_: None
    ) -> list[Unpacked]:
        """Each wheel, verified and unpacked. One is unpacked while others still download.

        `on_unpacked` is called for each wheel as soon as it is ready, possibly from several threads at once.
        """

        def make_ready(wheel: Artifact, advance: Advance) -> Unpacked:
            unpacked = self._fetch_and_unpack(wheel, shared, advance)
            on_unpacked(wheel, unpacked)
            return unpacked

        with writing_to(self.folder, REMEDY):
            ready = {wheel: unpacked for wheel in wheels if (unpacked := self._ready(wheel))}
        for wheel, unpacked in ready.items():
            on_unpacked(wheel, unpacked)
        if missing := [wheel for wheel in dict.fromkeys(wheels) if wheel not in ready]:
            self._check_first(missing, unpacking=True)
            from gpuresolve.fetch.cache.unpack import unpackers

            with unpackers(self.folder, sum(wheel.size or 0 for wheel in missing)) as shared:
                verb = "Unpacking" if all(map(self.has, missing)) else "Downloading and unpacking"
                ready |= zip(missing, self._each(missing, verb, make_ready), strict=True)
        return [ready[wheel] for wheel in wheels]

    def distrust_new_wheels(self) -> None:
        """Have what this run unpacked be unpacked again. A file that never reached the disk keeps its size and time."""
        while self._newly_unpacked:
            with suppress(OSError):
                (self._newly_unpacked.pop() / MANIFEST).unlink()

    def hold(self, key: str) -> None:
        """Keep `cache prune` away from an entry, or from a whole folder of the cache such as "conda"."""
        with writing_to(self.folder, REMEDY):
            self.job.pin(key)
            if os.path.exists(self.job.lock_path(key)):
                with holding(self.job.lock_path(key), lambda: None):
                    pass

    def close(self) -> None:
        if self._job:
            self._job.close()
            self._job = None

    @property
    def job(self) -> Job:
        with self._starting, writing_to(self.folder, REMEDY):
            self._job = self._job or Job(self.folder)
            return self._job

    def _fetch(self, artifacts: Sequence[Artifact]) -> list[tuple[Path, str]]:
        self._check_first(artifacts, unpacking=False)
        verb = None if all(map(self.has, artifacts)) else "Downloading"
        return self._each(artifacts, verb, lambda artifact, advance: self._archives.fetch(artifact, self.job, advance))

    def _check_first(self, artifacts: Sequence[Artifact], *, unpacking: bool) -> None:
        """Faults that can be seen before any long work."""
        absent = [artifact for artifact in artifacts if not self.has(artifact)]
        if lost := [path for artifact in absent if (path := local_path(artifact.url))]:
            raise Fault(f"{lost[0]} is missing", [Cause("missing-file", f"So is {path}") for path in lost[1:]])
        # Unpacked, a wheel is at least about as large as it was. Its true size is checked once that is known.
        needed = sum(artifact.size or 0 for artifact in (artifacts if unpacking else absent))
        if unpacking:
            needed += max((artifact.size or 0 for artifact in absent), default=0)
        if needed and self.job:
            require_space(self.folder, needed, "the cache")

    def _is_exported(self, artifact: Artifact, folder: Path) -> bool:
        check(artifact)
        path = (folder / artifact.filename).absolute()
        if not artifact.sha256 or self._archives.unverified(artifact, artifact.sha256):
            return False
        return path.is_file() and self._archives.digests.of_file(path) == artifact.sha256

    def _ready(self, wheel: Artifact) -> Unpacked | None:
        check(wheel)
        digest = self._archives.verified_digest(wheel)
        if digest is None:
            return None
        self.job.pin(digest)
        # Whoever holds the entry's lock is making it or pruning it.
        return None if os.path.exists(self.job.lock_path(digest)) else self._intact(digest, wheel)

    def _intact(self, digest: str, wheel: Artifact) -> Unpacked | None:
        unpacked = Unpacked.load(self.folder / "wheels" / digest)
        if unpacked and (path := unpacked.damaged_file(read_all=self._reinstalling)):
            self.reporter.warn(
                f"{path} was changed in the cache or in an environment linked to it; unpacking {wheel.filename} again"
            )
            return None
        return unpacked

    def _fetch_and_unpack(self, wheel: Artifact, shared: "Unpackers", advance: Advance) -> Unpacked:
        """A wheel that is downloaded only to be unpacked is not kept. One that `fetch` has stored before is."""
        was_stored = self._archives.path(wheel) is not None
        unpacked = self._unpack(wheel, shared, advance)
        if not was_stored:
            self._archives.drop(wheel, self.job)
        return unpacked

    def _unpack(self, wheel: Artifact, shared: "Unpackers", advance: Advance) -> Unpacked:
        """Fetching and unpacking each count as half of the wheel's progress."""
        from gpuresolve.fetch.cache.unpack import unpack

        job, path, digest = self.job, None, self._archives.verified_digest(wheel)
        fetch = functools.partial(self._archives.fetch, wheel, job, lambda count: advance(count // 2))
        verifying: AbstractContextManager[None] = nullcontext()
        if digest is None and wheel.sha256 and (path := local_path(wheel.url)):
            # A local file is unpacked while it is hashed. The result stays out of the cache unless the hash is right.
            digest, verifying = wheel.sha256.lower(), _in_background(fetch)
        elif digest is None:
            path, digest = fetch()
        job.pin(digest)
        with holding(job.lock_path(digest), lambda: advance(0)):
            with verifying:
                if unpacked := self._intact(digest, wheel):
                    advance((wheel.size or 0) // (2 if path else 1))
                    return unpacked
                path, half = path or fetch()[0], (wheel.size or 0) / 2
                unpacked = unpack(path, wheel.filename, job.scratch(), shared, lambda share: advance(int(share * half)))
            folder = make_folder(self.folder / "wheels") / digest
            job.discard(folder)
            self._newly_unpacked.append(folder)
            self.reporter.detail(f"unpacked {wheel.filename}")
            return dataclasses.replace(unpacked, folder=unpacked.folder.rename(folder))

    def _each(self, artifacts: Sequence[Artifact], verb: str | None, work: Callable[[Artifact, Advance], T]) -> list[T]:
        """Largest first. The first failure stops the rest."""
        stop = threading.Event()
        ordered = sorted(set(artifacts), key=lambda artifact: (-(artifact.size or 0), artifact.filename))
        with (
            self._progress(verb, ordered) as report,
            writing_to(self.folder, REMEDY),
            _threads(_SMALL_FILES_AT_ONCE) as small,
            _threads(min(max(usable_cores(), 3), 12)) as large,
        ):

            def advance(count: int) -> None:
                if stop.is_set():
                    raise _Stopped
                report(count)

            try:
                futures = {
                    (large if (artifact.size or 0) >= _LARGE else small).submit(work, artifact, advance): artifact
                    for artifact in ordered
                }
                results = {futures[future]: future.result() for future in as_completed(futures)}
            finally:
                stop.set()
        return [results[artifact] for artifact in artifacts]

    @contextmanager
    def _progress(self, verb: str | None, artifacts: Sequence[Artifact]) -> Iterator[Advance]:
        if verb is None:
            yield lambda count: None
            return
        # A wheel's tags would leave no room for the bar.
        name = re.sub(r"(-[^-]+){3}\.whl$", "", artifacts[0].filename)
        what = name if len(artifacts) == 1 else f"{len(artifacts)} files"
        with self.reporter.progress(
            f"{verb} {what}", sum(artifact.size or 0 for artifact in artifacts) or None
        ) as report:
            yield report


@contextmanager
def _threads(count: int) -> Iterator[Executor]:
    """After Ctrl-C nothing waits for a thread, which may be stuck on a silent server."""
    pool, interrupted = ThreadPoolExecutor(count), False
    try:
        yield pool
    except KeyboardInterrupt:
        interrupted = True
        raise
    finally:
        pool.shutdown(wait=not interrupted, cancel_futures=True)


@contextmanager
def _in_background(work: Callable[[], object]) -> Iterator[None]:
    """Run `work` beside the block and wait for it. If both fail, the error of `work` is raised."""
    with _threads(1) as pool:
        running = pool.submit(work)
        try:
            yield
        finally:
            running.result()
