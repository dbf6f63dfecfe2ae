"""Remembered digests, so that a file which has not changed is not read or fetched again just to hash it."""

import hashlib
import os
import time
from pathlib import Path

from gpuresolve.util.files import write_atomically
from gpuresolve.util.hashes import hash_stream

# A file that changed this recently could change again within the same tick of the filesystem's clock.
_SETTLED_SECONDS = 2


def key_of(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()


class Digests:
    """For a path or URL: its SHA-256, and a stamp that stays the same for as long as its contents do.

    For a hash such as `md5:...`: the SHA-256 of the file that was seen to have it.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._recent: dict[str, tuple[str, str]] = {}

    def recall(self, place: str) -> tuple[str, str] | None:
        if place in self._recent:
            return self._recent[place]
        try:
            digest, _, stamp = (self._folder / key_of(place)).read_text("utf-8").partition(" ")
        except (OSError, ValueError):
            return None
        return (digest, stamp) if len(digest) == 64 and digest.isalnum() else None

    def remember(self, place: str, digest: str, stamp: str) -> None:
        write_atomically(self._folder / key_of(place), f"{digest} {stamp}")

    def vouch(self, path: Path, digest: str) -> None:
        """Record the digest of a file that this process has just written and hashed."""
        self._recent[str(path)] = (digest, _stamp(path.stat()))

    def known(self, path: Path) -> str | None:
        """A file's digest, if that needs no reading."""
        digest, stamp = self.recall(str(path)) or (None, None)
        return digest if stamp == _stamp(path.stat()) else None

    def of_file(self, path: Path) -> str:
        if digest := self.known(path):
            return digest
        with path.open("rb", buffering=0) as stream:
            status = os.fstat(stream.fileno())
            settled = time.time() - status.st_ctime > _SETTLED_SECONDS
            digest = hash_stream(stream, "sha256").hexdigest()
        if settled:
            self.remember(str(path), digest, _stamp(status))
        return digest


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
