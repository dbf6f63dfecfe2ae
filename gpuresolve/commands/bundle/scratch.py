"""The cache that a bundle is unpacked through, which lasts for one install."""

import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuresolve.commands.session import Session


@contextmanager
def temporary_cache(prefix: Path | None, session: Session) -> Iterator[Session]:
    """A session with a temporary cache, beside the prefix if possible so that files can be hard-linked.

    The caller holds the prefix's lock, so any other such folder was left by an install that was killed.
    """
    stem, parent = "gpuresolve-", None
    if prefix and _can_link_from_parent(prefix := prefix.resolve()):
        stem, parent = f".{prefix.name:.100}.gpuresolve-cache-", prefix.parent
        for stale in parent.glob(f"{glob.escape(stem)}*"):
            shutil.rmtree(stale, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=stem, dir=parent, ignore_cleanup_errors=True) as folder:
        yield session.amended(cache_dir=Path(folder), no_cache=True)


def _can_link_from_parent(prefix: Path) -> bool:
    return os.access(prefix.parent, os.W_OK | os.X_OK) and not os.path.ismount(prefix)
