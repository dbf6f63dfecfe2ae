"""Each process that uses the cache has a folder in `jobs/`, for unfinished work and for pins against pruning."""

import os
import re
import shutil
import weakref
from contextlib import suppress
from pathlib import Path

from filelock import SoftFileLease

from gpuresolve.fetch.cache.disk import lease, take
from gpuresolve.util.files import make_folder

#: Seconds after which a job on another host that has stopped renewing its lease counts as dead.
SILENCE = 600
_NAME = re.compile(r"[0-9a-f]{16}(\.lease)?")


class Job:
    """It ends with `close`, or when it is dropped. What a killed one leaves is swept by the next."""

    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self.folder = make_folder(cache / "jobs") / os.urandom(8).hex()
        # The lease comes first, so a folder that has none is known to be abandoned.
        lock = lease(_lease_of(self.folder))
        lock.acquire()
        self.close = weakref.finalize(self, _end, self.folder, lock)
        make_folder(self.folder)
        make_folder(cache / "locks")
        self._sweep()

    def pin(self, key: str) -> None:
        """Keep `cache prune` away from an entry. It takes hold once the entry's lock has been seen free."""
        (self.folder / f"{key}.pin").touch()

    def is_pinned(self, key: str) -> bool:
        """Whether any job has pinned this entry."""
        return any(os.path.exists(folder / f"{key}.pin") for folder in self.folder.parent.iterdir())

    def is_pinned_by_another(self, key: str) -> bool:
        others = (folder for folder in self.folder.parent.iterdir() if folder != self.folder)
        return any(os.path.exists(folder / f"{key}.pin") for folder in others)

    def lock_path(self, key: str) -> Path:
        return self._cache / "locks" / key

    def scratch(self) -> Path:
        """An unused path in the job's folder, where a result can be prepared and then renamed into the cache."""
        return self.folder / os.urandom(6).hex()

    def discard(self, path: Path) -> None:
        """Take something out of the cache in one step. It is deleted when the job ends."""
        with suppress(FileNotFoundError):
            path.rename(self.scratch())

    def _sweep(self) -> None:
        # Times are compared on the filesystem's clock, which all hosts share.
        now = self.folder.stat().st_mtime
        jobs = (path.stem for path in self.folder.parent.iterdir() if _NAME.fullmatch(path.name))
        for name in set(jobs) - {self.folder.name}:
            folder = self.folder.with_name(name)
            with suppress(OSError):
                if _lease_of(folder).exists() and now - _lease_of(folder).stat().st_mtime > SILENCE:
                    _lease_of(folder).unlink()
                lock = lease(_lease_of(folder))
                if take(lock):
                    _end(folder, lock)


def _lease_of(folder: Path) -> Path:
    return folder.with_suffix(".lease")


def _end(folder: Path, lock: SoftFileLease) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    lock.release()
