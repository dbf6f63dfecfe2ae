"""A project's source, wherever it comes from: what identifies it, and a folder to build it in."""

import dataclasses
import hashlib
import os
import shutil
from pathlib import Path

from gpuresolve.build.archives import unpack
from gpuresolve.build.git import Repository
from gpuresolve.build.results import Results, publish
from gpuresolve.fetch.cache.store import Store
from gpuresolve.model.plan import Artifact, DirectSource, Package
from gpuresolve.model.settings import Settings
from gpuresolve.requirements.locations import archive_of
from gpuresolve.util.errors import BadInput
from gpuresolve.util.redaction import without_credentials
from gpuresolve.util.urls import local_path

#: A folder with more entries than this probably holds data. It is built each time rather than searched for changes.
MAX_WATCHED = 20_000
_GENERATED = ("__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox", ".nox", "node_modules")


class Source:
    """An archive pinned to its hash, a repository pinned to a commit, or a folder. The constructor pins it."""

    def __init__(
        self, origin: Artifact | DirectSource, subdirectory: str | None, store: Store, settings: Settings
    ) -> None:
        self._store, self._settings, self.results = store, settings, Results(store)
        self.subdirectory = subdirectory or (origin.subdirectory if isinstance(origin, DirectSource) else None)
        self.editable = isinstance(origin, DirectSource) and origin.editable
        if isinstance(origin, DirectSource) and origin.kind == "archive":
            origin = archive_of(origin)
        if isinstance(origin, Artifact):
            if not origin.sha256 or origin.hashes or origin.url != without_credentials(origin.url):
                # From here on the store has the file, so its address needs no credentials.
                origin = store.fetch_all([origin])[0]
            origin = dataclasses.replace(origin, url=without_credentials(origin.url))
        elif origin.kind == "git":
            origin = Repository(origin, store, settings).pinned()
        self.origin = origin

    @classmethod
    def of_package(cls, package: Package, store: Store, settings: Settings) -> "Source":
        origin = package.file or package.direct
        assert origin
        return cls(origin, package.direct.subdirectory if package.direct else None, store, settings)

    @property
    def title(self) -> str:
        if isinstance(self.origin, Artifact):
            return self.origin.filename
        return str(local_path(self.origin.url) or without_credentials(self.origin.url))

    def identity(self) -> list[object] | None:
        """Return a cache key that changes with the source, or None if there is no cheap one."""
        if isinstance(self.origin, Artifact):
            return [self.origin.sha256, self.subdirectory]
        if self.origin.kind == "git":
            return [self.origin.commit, self.subdirectory]
        state = _fingerprint(self._folder(), self._store.folder)
        return [self.origin.url, state, self.subdirectory] if state else None

    def tree(self, work: Path) -> Path:
        """The project's folder. A user's own is used in place; anything else is laid out under `work`."""
        if isinstance(self.origin, Artifact):
            root = unpack(self._store.fetch(self.origin), self.title, work / "source")
        elif self.origin.kind == "git":
            root = self._copy_checkout(self.origin, work / "source")
        else:
            root = self._folder()
        return self._project_in(root)

    def editable_tree(self, name: str, work: Path) -> Path:
        """Return the folder for an editable install. It lies outside the cache, since it stays in use."""
        if isinstance(self.origin, Artifact) or self.origin.kind != "git":
            return self.tree(work)
        import platformdirs

        place = platformdirs.user_data_path("gpuresolve") / "src" / f"{name}-{self.origin.commit!s:.12}"
        if not place.is_dir():
            partial = place.with_name(f".{place.name}.{os.urandom(6).hex()}.part")
            publish(self._copy_checkout(self.origin, partial), place)
        self._store.reporter.note(f"the editable checkout of {name} is {place}")
        return self._project_in(place)

    def _copy_checkout(self, origin: DirectSource, destination: Path) -> Path:
        return shutil.copytree(Repository(origin, self._store, self._settings).checkout(), destination, symlinks=True)

    def _folder(self) -> Path:
        folder = local_path(self.origin.url)
        if folder is None or not folder.is_dir():
            raise BadInput(f"the project folder {self.title} does not exist")
        return folder

    def _project_in(self, root: Path) -> Path:
        folder = root / (self.subdirectory or "")
        where = f"{self.subdirectory} in {self.title}" if self.subdirectory else self.title
        if not folder.resolve().is_relative_to(root.resolve()):
            raise BadInput(f"the subdirectory {where} lies outside its project")
        if not any((folder / name).is_file() for name in ("pyproject.toml", "setup.py")):
            raise BadInput(f"{where} is not a Python project: it has neither pyproject.toml nor setup.py")
        return folder


def _fingerprint(root: Path, cache: Path) -> str | None:
    """A digest of every file's name, size and time, leaving out environments and what tools generate."""
    digest, count = hashlib.sha256(), 0
    for folder, folders, files in os.walk(root):
        if os.path.basename(folder) == ".git":
            # The version may come from the commit and its tags.
            folders[:], files = {"refs"} & set(folders), list({"HEAD", "packed-refs"} & set(files))
        folders[:] = sorted(name for name in folders if not _is_generated(Path(folder, name), cache))
        count += len(files) + 1
        if count > MAX_WATCHED or any(os.path.islink(os.path.join(folder, name)) for name in folders):
            return None
        for path in (os.path.join(folder, name) for name in sorted(files)):
            status = os.stat(path) if os.path.exists(path) else os.lstat(path)
            digest.update(os.fsencode(f"{path}\0{status.st_size}\0{status.st_mtime_ns}\0"))
    return digest.hexdigest()


def _is_generated(folder: Path, cache: Path) -> bool:
    if folder.name in _GENERATED or folder.name.endswith(".egg-info") or folder == cache:
        return True
    # During the first install, .venv is not yet an environment.
    return folder.name == ".venv" or os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")
