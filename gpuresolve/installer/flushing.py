"""Gets writes onto the disk, so that their order survives a power cut."""

import errno
import os
import sys
from collections.abc import Iterable
from pathlib import Path

#: What a filesystem or sandbox that cannot flush answers. An install there goes on without.
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM)


def flush_filesystem(folder: Path) -> None:
    """One call for the whole filesystem costs far less than an fsync for each of an install's files."""
    if sys.platform == "linux":
        import ctypes

        descriptor = os.open(folder, os.O_RDONLY)
        try:
            failed = ctypes.CDLL(None, use_errno=True).syncfs(descriptor)
            if failed and (code := ctypes.get_errno()) not in _UNSUPPORTED:
                raise OSError(code, os.strerror(code), str(folder))
        finally:
            os.close(descriptor)
    elif sys.platform != "win32":
        os.sync()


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
