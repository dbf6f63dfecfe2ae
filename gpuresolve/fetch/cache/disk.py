"""Locks that work on shared filesystems, and checks of free space."""

import errno
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import SoftFileLease, Timeout

from gpuresolve.util.errors import Fault
from gpuresolve.util.reporter import size


def lease(path: Path) -> SoftFileLease:
    """A lock that works between hosts. A dead holder loses it at once on its own host, and in 30 s on others."""
    return SoftFileLease(path, lease_duration=30, mode=0o644, thread_local=False)


@contextmanager
def holding(path: Path, waiting: Callable[[], None]) -> Iterator[None]:
    """Hold the lease at `path`. `waiting` is called about once a second until then, and may raise."""
    lock = lease(path)
    while not take(lock, 1):
        waiting()
    try:
        yield
    finally:
        lock.release()


def take(lock: SoftFileLease, patience: float = 0) -> bool:
    # The first try may only clear a dead holder's claim away.
    for timeout in (0, patience):
        with suppress(Timeout):
            lock.acquire(timeout=timeout)
            return True
    return False


def require_space(folder: Path, needed: int, purpose: str) -> None:
    usage = shutil.disk_usage(folder)
    # Some network and FUSE filesystems report no size at all.
    if usage.total and needed > usage.free:
        raise Fault(
            f"not enough space in {folder}: {purpose} needs at least {size(needed)}, and {size(usage.free)} is free"
        )


@contextmanager
def writing_to(folder: Path, remedy: str) -> Iterator[None]:
    """Turn a failed write, whose error names no file, into a message that says which disk and what to do."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES):
            raise
        raise Fault(f"cannot write to {folder}: {os.strerror(error.errno)}; {remedy}") from error
