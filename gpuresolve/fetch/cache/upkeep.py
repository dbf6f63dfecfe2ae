"""What the cache holds, and how room is made in it while other jobs use it."""

import math
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from gpuresolve.fetch.cache.disk import lease, take
from gpuresolve.fetch.cache.jobs import Job
from gpuresolve.fetch.cache.unpacked import Unpacked
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import Fault

if TYPE_CHECKING:
    from gpuresolve.fetch.cache.store import Store

_NOTES = ("pages", "metadata", "facts", "probes", "local", "digests")
#: Each part of the cache, and its folders.
PARTS = {
    "unpacked wheels": ("wheels",),
    "downloads": ("files", "partial"),
    "conda packages": ("conda",),
    "source builds": ("built",),
    "index pages and other notes": _NOTES,
    "work in progress": ("jobs",),
}
NOTES_KEPT_DAYS = 30

# Only what looks like ours is ever deleted, in case --cache-dir names a folder that holds other things too.
_OURS = re.compile(r"\.?([a-z]+-)?[0-9a-f]{16}|work-\w{8}$")


@dataclass(frozen=True)
class Pruned:
    freed: int
    #: Entries that were left because a running job uses them, or because they are another user's.
    skipped: int


def usage(cache: Path) -> dict[str, int]:
    """The size in bytes of each part of the cache."""
    return {part: sum(_size(cache / folder) for folder in folders) for part, folders in PARTS.items()}


def prune(store: "Store", *, everything: bool = False) -> Pruned:
    """Remove what no environment links to. With `everything`, that too: environments keep their own links."""
    cache, skipped = store.folder, 0
    if not cache.is_dir():
        return Pruned(0, 0)
    abandoned = _size(cache / "jobs")
    try:
        job, freed = _start(store)
        # Starting a job has swept away what killed ones left.
        freed += max(abandoned - _size(cache / "jobs"), 0)
        for key, path in _entries(cache, everything=everything):
            amount = _size(path, unshared=True)
            if _discard(path, key, job):
                freed += amount
            else:
                skipped += 1
        newest = job.folder.stat().st_mtime - (0 if everything else NOTES_KEPT_DAYS * 86400)
        freed += _remove_files(cache, _NOTES, newest)
    finally:
        store.close()
    return Pruned(freed, skipped)


def _start(store: "Store") -> tuple[Job, int]:
    """Even a lease needs a little room. On a full disk that comes from files whose loss can harm no install."""
    try:
        return store.job, 0
    except Fault:
        freed = _remove_files(store.folder, ("partial", *_NOTES), math.inf)
        return store.job, freed


def _entries(cache: Path, *, everything: bool) -> Iterator[tuple[str, Path]]:
    """Each thing that may go, with the key under which a job pins it."""
    yield from ((path.name, path) for path in _children(cache / "partial"))
    yield from ((f"file-{path.name}", path) for path in _children(cache / "files"))
    yield from ((path.name, path) for path in _children(cache / "wheels") if everything or not _is_linked(path))
    yield from (("built", path) for path in _children(cache / "built"))
    yield from (("conda", path) for name in ("pkgs", "repodata") if (path := cache / "conda" / name).is_dir())


def _discard(path: Path, key: str, job: Job) -> bool:
    """A job pins and then looks at the lock; this takes the lock and then looks for pins. One sees the other."""
    lock = lease(job.lock_path(key))
    if not take(lock):
        return False
    try:
        if job.is_pinned(key):
            return False
        job.discard(path)
    except PermissionError:
        return False
    finally:
        lock.release()
    return True


def _is_linked(folder: Path) -> bool:
    wheel = Unpacked.load(folder)
    with suppress(OSError):
        return wheel is not None and (folder / wheel.root / wheel.info / "METADATA").stat().st_nlink > 1
    return False


def _remove_files(cache: Path, folders: tuple[str, ...], newest: float) -> int:
    freed = 0
    for path in (path for folder in folders for path in _children(cache / folder)):
        with suppress(OSError):
            status = path.stat()
            # A file that is still being written is left for its writer to rename.
            if status.st_mtime <= newest - (3600 if path.suffix == ".part" else 0):
                path.unlink()
                freed += status.st_size
    return freed


def _children(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if _OURS.match(path.name))


def _size(path: Path, *, unshared: bool = False) -> int:
    """With `unshared`, only the files whose room would come back if they were deleted."""
    total = 0
    for file in (str(path), *(f"{folder}/{name}" for folder, _, names in os.walk(path) for name in names)):
        with suppress(OSError):
            status = os.lstat(file)
            if stat.S_ISREG(status.st_mode) and not (unshared and status.st_nlink > 1):
                total += status.st_size
    return total
