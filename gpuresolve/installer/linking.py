"""Hard-links files from the cache into a staged environment. Worker processes run this, so it imports little."""

import errno
import os

#: Another filesystem; another user's file; too many links; a filesystem without links. Windows says EINVAL.
_NO_LINK = (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.EOPNOTSUPP, errno.ENOSYS, errno.EACCES, errno.EINVAL)


class PathClash(Exception):
    """The argument is a path that has to be both a file and a folder."""


def link_files(source: str, target: str, paths: list[str]) -> str | None:
    """Link each path below `source` to the same path below `target`. If some had to be copied, returns the reason."""
    reason = None
    for folder in sorted({path.rpartition("/")[0] for path in paths}):
        _make_folder((target + folder).rstrip("/"))
    for path in paths:
        try:
            reason = _link(source + path, target + path) or reason
        except FileExistsError:
            clear_path(target + path)
            reason = _link(source + path, target + path) or reason
    return reason


def clear_path(path: str) -> None:
    """Make the parent folder and remove any old file, since writing to a hard link would change the cache."""
    _make_folder(os.path.dirname(path))
    if os.path.isdir(path):
        raise PathClash(path)
    if os.path.lexists(path):
        os.unlink(path)


def _make_folder(folder: str) -> None:
    try:
        os.mkdir(folder)
    except FileExistsError:
        if not os.path.isdir(folder):
            raise PathClash(folder) from None
    except (FileNotFoundError, NotADirectoryError):
        _make_folder(os.path.dirname(folder))
        _make_folder(folder)


def _link(source: str, target: str) -> str | None:
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in _NO_LINK:
            raise
        if os.path.lexists(target):
            raise FileExistsError from error
        import shutil

        shutil.copy(source, target)
        return error.strerror
    return None
