"""The cache folder in which builds run and their results are kept. Finished results are renamed into place."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpuresolve.fetch.cache.store import Store
from gpuresolve.model.plan import Artifact
from gpuresolve.util.files import make_folder
from gpuresolve.util.hashes import sha256_of
from gpuresolve.util.memo import Memo

FOLDER = "built"
#: Part of every key, so that a release which keeps results differently finds none of these.
FORMAT = 1


class Results:
    """The cache of built wheels, metadata, git checkouts and logs. A key is anything that JSON can hold."""

    def __init__(self, store: Store) -> None:
        self._store, self._folder = store, store.folder / FOLDER
        self._memo = Memo(self._folder)

    def get(self, key: object) -> Any:
        return self._memo.get(_text(key))

    def put(self, key: object, value: object) -> None:
        self._memo.put(_text(key), value)

    def place(self, kind: str, key: object) -> Path:
        """Return a path in the cache, and keep `cache prune` away from it for the rest of the run."""
        self._store.hold(FOLDER)
        return self._folder / f"{kind}-{hashlib.sha256(_text(key).encode()).hexdigest()[:32]}"

    def wheel(self, key: object) -> Artifact | None:
        """Return the wheel cached under the key, if its hash still matches."""
        if not (entry := self.get(key)):
            return None
        filename, digest = entry
        path = self.place("wheel", digest) / filename
        return _artifact(path, digest) if path.is_file() and sha256_of(path) == digest else None

    def keep_wheel(self, wheel: Path, keys: Iterable[object] = ()) -> Artifact:
        digest = sha256_of(wheel)
        kept = wheel.replace(make_folder(self.place("wheel", digest)) / wheel.name)
        for key in filter(None, keys):
            self.put(key, [wheel.name, digest])
        return _artifact(kept, digest)

    @contextmanager
    def workspace(self) -> Iterator[Path]:
        """A scratch folder beside the store, so that a build environment is made of hard links."""
        self._store.hold(FOLDER)
        make_folder(self._folder)
        with tempfile.TemporaryDirectory(prefix="work-", dir=self._folder, ignore_cleanup_errors=True) as folder:
            yield Path(folder)


def publish(folder: Path, place: Path) -> None:
    """Move a finished folder into place. If another run was quicker, its result stands."""
    try:
        os.rename(folder, place)
    except OSError:
        if not place.is_dir():
            raise


def _text(key: object) -> str:
    return json.dumps([FORMAT, key], sort_keys=True, default=str)


def _artifact(path: Path, digest: str) -> Artifact:
    return Artifact(path.name, path.as_uri(), digest, path.stat().st_size)
