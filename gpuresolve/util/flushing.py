"""Gets writes onto the disk, so that their order survives a power cut."""

import errno
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

#: What a filesystem or sandbox that cannot flush answers. An install there goes on without.
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM)


class LostWrites(OSError):
    """Something that was written earlier did not reach the disk. Linux does not say which file it was."""


class _EarlyFlush(threading.Thread):
    """Linux reports a lost write to the first flush after it, and to none that begins later, so this keeps the news."""

    def __init__(self, folder: Path) -> None:
        super().__init__(daemon=True)
        self._folder = folder
        self.loss: LostWrites | None = None

    def run(self) -> None:
        with suppress(OSError):
            try:
                _syncfs(self._folder)
            except LostWrites as loss:
                self.loss = loss


#: By device, until `flush_filesystem` asks how they ended.
_early_flushes: dict[int, list[_EarlyFlush]] = {}


def flush_filesystem(folder: Path) -> None:
    """One call for the whole filesystem costs far less than an fsync for each of an install's files."""
    if sys.platform == "linux":
        _syncfs(folder)
        for flush in _early_flushes.pop(folder.stat().st_dev, ()):
            flush.join()
            if flush.loss:
                raise flush.loss
    elif sys.platform != "win32":
        os.sync()


def _syncfs(folder: Path) -> None:
    import ctypes

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        failed = ctypes.CDLL(None, use_errno=True).syncfs(descriptor)
        if failed and (code := ctypes.get_errno()) not in _UNSUPPORTED:
            raise LostWrites(code, os.strerror(code), str(folder))
    finally:
        os.close(descriptor)


def flush_folders(folders: Iterable[Path]) -> None:
    """Make the renames into and out of these folders last. Windows cannot open a folder for that."""
    for folder in folders if os.name != "nt" else ():
        try:
            descriptor = os.open(folder, os.O_RDONLY)
        except (FileNotFoundError, NotADirectoryError):
            continue
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
        finally:
            os.close(descriptor)


@contextmanager
def writing_back(folder: Path) -> Iterator[set[str]]:
    """Keep the disk busy with the large files in the set while they are written, and with the whole filesystem after.

    An install ends by waiting for the disk, which would otherwise be idle until then. This work has its own thread, so
    that a slow disk holds nothing up before that. A disk that keeps up also lets Linux reuse the same few pages, which
    costs much less than filling the page cache with gigabytes.
    """
    paths: set[str] = set()
    finished = threading.Event()

    def write_back() -> None:
        while not finished.wait(0.04):
            for path in paths.copy():
                with suppress(OSError), open(path, "rb", buffering=0) as stream:
                    os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    if sys.platform != "linux":
        yield paths
        return
    threading.Thread(target=write_back, daemon=True).start()
    try:
        yield paths
    finally:
        finished.set()
    flush = _EarlyFlush(folder)
    flush.start()
    _early_flushes.setdefault(folder.stat().st_dev, []).append(flush)
