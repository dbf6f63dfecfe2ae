"""The cache that a bundle is unpacked through, which lasts for one install."""

import glob
import os
import shutil
from contextlib import AbstractContextManager
from pathlib import Path

from gpuresolve.commands.session import Session


def temporary_cache(prefix: Path | None, session: Session) -> AbstractContextManager[Session]:
    """A session with a temporary cache, beside the prefix if possible so that files can be hard-linked.

    The caller holds the prefix's lock, so any other such folder was left by an install that was killed.
    """
    prefix = prefix and prefix.resolve()
    if prefix is None or os.path.ismount(prefix) or not os.access(prefix.parent, os.W_OK | os.X_OK):
        return session.temporary_cache()
    stem = f".{prefix.name:.100}.gpuresolve-cache-"
    for stale in prefix.parent.glob(f"{glob.escape(stem)}*"):
        shutil.rmtree(stale, ignore_errors=True)
    return session.temporary_cache(stem, prefix.parent)
