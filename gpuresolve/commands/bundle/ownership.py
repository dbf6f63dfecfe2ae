"""Tells the files that gpuresolve wrote into a folder from those that a user has since put under the same names."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from gpuresolve.util.hashes import sha256_of

_ARCHIVES = (".whl", ".conda", ".tar.bz2", ".tar.gz", ".tgz", ".zip")
_FOR_PIP = re.compile(rb"(--no-index\n(--find-links \S+\n|\S+==\S+ --hash=sha256:\w+\n)*)?")
_LAUNCHER = b"#!/bin/sh\n# Starts the copy of gpuresolve"
_ANOTHER_TOOL = re.compile(rb"""^created-by *= *["'](?!gpuresolve["'])""", re.MULTILINE)


class Ownership:
    """Decides which files may be replaced. Being `listed` in the manifest is not enough: a file can be swapped."""

    def __init__(self, folder: Path, listed: Sequence[str]) -> None:
        self._folder, self._listed = folder, frozenset(listed)
        # The locks and the launcher name each archive, with its hash.
        records = (folder / name for name in listed if _is_lock(name) or name == "gpuresolve")
        self._records = b"\n".join(file.read_bytes() for file in records if file.is_file())

    def may_replace(self, name: str) -> bool:
        """A damaged archive or lock may be replaced, which is how a folder is repaired."""
        file = self._folder / name
        if name not in self._listed or file.is_symlink() or not file.is_file():
            return False
        if _is_lock(name):
            return not _ANOTHER_TOOL.search(file.read_bytes())
        if PurePosixPath(name).match("requirements*.txt"):
            return bool(_FOR_PIP.fullmatch(file.read_bytes()))
        if name == "gpuresolve":
            return _LAUNCHER.startswith(file.read_bytes()[: len(_LAUNCHER)])
        return name in ("Containerfile", "apptainer.def") or ("/" in name and name.endswith(_ARCHIVES))

    def may_delete(self, name: str) -> bool:
        if not self.may_replace(name):
            return False
        # An archive that no record names was fetched by a run that was interrupted before it wrote its locks.
        if not name.endswith(_ARCHIVES) or PurePosixPath(name).name.encode() not in self._records:
            return True
        return sha256_of(self._folder / name).encode() in self._records


def _is_lock(name: str) -> bool:
    return PurePosixPath(name).match("pylock*.toml")
