"""The list of what a generated folder holds. It is also how a later run knows which files are its own to replace."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import field, replace
from pathlib import Path, PurePosixPath

from gpuresolve.requirements.locations import ARCHIVES
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import read_json, write_atomically
from gpuresolve.util.hashes import sha256_of
from gpuresolve.util.reporter import Reporter
from gpuresolve.util.schema import decode_stored, encode

FORMAT = 1
#: Adds `build_tools`. Only a bundle with sources to compile has it, so that older releases still read the others.
FORMAT_WITH_SOURCES = 2
BUNDLE = "bundle.json"

_ARCHIVES = (*ARCHIVES, ".conda")
_FOR_PIP = re.compile(rb"(--no-index\n(--find-links \S+\n|\S+==\S+ --hash=sha256:\w+\n)*)?")
_LAUNCHER = b"#!/bin/sh\n# Starts the copy of gpuresolve"
_ANOTHER_TOOL = re.compile(rb"""^created-by *= *["'](?!gpuresolve["'])""", re.MULTILINE)


@dataclass(frozen=True)
class BundledEnvironment:
    """One of the environments that a bundle can install."""

    lock: str
    targets: tuple[str, ...]
    #: The lock of a Python for nodes that have none.
    python: str | None = None
    #: The wheels that building its sources takes, each with its SHA-256. None if it has no sources.
    build_tools: dict[str, str] | None = None


@dataclass(frozen=True)
class Manifest:
    format: int
    #: Empty until the first run has finished.
    environments: tuple[BundledEnvironment, ...] = ()
    #: The names by which the targets were given, with their tags.
    names: dict[str, str] = field(default_factory=dict)
    files: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        paths = (name for entry in self.environments for name in (entry.lock, entry.python, *(entry.build_tools or ())))
        for name in (*self.files, *filter(None, paths)):
            if not name or name.startswith("/") or "\0" in name or ".." in PurePosixPath(name).parts:
                raise ValueError(f"{name!r} is not a path inside the folder")

    @classmethod
    def load(cls, file: Path) -> "Manifest":
        return decode_stored(cls, read_json(file), FORMAT_WITH_SOURCES, file)

    @classmethod
    def for_writing(cls, file: Path) -> "Manifest":
        """The manifest that an earlier run left, else an empty one."""
        return cls.load(file) if file.exists() else cls(FORMAT)

    def save(self, file: Path) -> None:
        write_atomically(file, json.dumps(encode(self), indent=2) + "\n")


@contextmanager
def replacing(file: Path, new: Manifest, reporter: Reporter | None = None) -> Iterator[None]:
    """Write `new.files` inside this block. The old contents stay usable until it ends, and then leftovers go."""
    old, folder = Manifest.for_writing(file), file.parent
    ownership = _Ownership(folder, old.files)
    if taken := [name for name in new.files if os.path.lexists(folder / name) and not ownership.may_replace(name)]:
        raise BadInput(f"{folder / taken[0]} exists, and gpuresolve did not write it; move it, or name another folder")
    claimed = sorted({*old.files, *new.files})
    replace(old, files=tuple(claimed)).save(file)
    try:
        yield
    except BaseException:
        # A name that was never written must not give a later run a claim on a file of the user's.
        with suppress(OSError):
            replace(old, files=tuple(name for name in claimed if (folder / name).exists())).save(file)
        raise
    new.save(file)
    for name in sorted(set(old.files) - set(new.files)):
        if ownership.may_delete(name):
            _remove(folder, name)
        elif reporter and os.path.lexists(folder / name):
            reporter.note(f"{folder / name} is no longer needed, and stays because it is not as gpuresolve wrote it")


def _remove(folder: Path, name: str) -> None:
    (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        for parent in PurePosixPath(name).parents[:-1]:
            (folder / parent).rmdir()


class _Ownership:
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
        return name in ("Containerfile", "apptainer.def") or ("/" in name and name.lower().endswith(_ARCHIVES))

    def may_delete(self, name: str) -> bool:
        if not self.may_replace(name):
            return False
        # An archive that no record names was fetched by a run that was interrupted before it wrote its locks.
        if not name.lower().endswith(_ARCHIVES) or PurePosixPath(name).name.encode() not in self._records:
            return True
        return sha256_of(self._folder / name).encode() in self._records


def _is_lock(name: str) -> bool:
    return PurePosixPath(name).match("pylock*.toml")
