"""Copies a plan's wheels and conda packages into a bundle."""

import posixpath
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from gpuresolve.commands.session import Session
from gpuresolve.model.plan import Artifact, Package, Plan
from gpuresolve.util.urls import local_path


class BundleLayout:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        #: By path within the folder: where each file comes from.
        self.files: dict[str, Artifact] = {}

    def place(self, plan: Plan, where: Callable[[Package], str | None]) -> Plan:
        """The plan with each hashed file moved to the subfolder that `where` names, if it names one."""
        return replace(plan, packages=tuple(self._place(package, where(package)) for package in plan.packages))

    def placed(self, plan: Plan) -> dict[str, str]:
        """The SHA-256 of each of the plan's files that `place` has moved, by its path within the folder."""
        paths = (local_path(package.file.url) for package in plan.packages if package.file)
        names = (path.relative_to(self._folder).as_posix() for path in paths if path)
        return {name: str(self.files[name].sha256) for name in names}

    def fill(self, session: Session) -> None:
        """Fetch what the folder does not already hold intact."""
        for folder in folders_of(self.files):
            artifacts = [file for name, file in self.files.items() if posixpath.dirname(name) == folder]
            conda = [file for file in artifacts if file.filename.endswith((".conda", ".tar.bz2"))]
            session.conda_store(conda).export(artifacts, self._folder / folder)

    def _place(self, package: Package, subfolder: str | None) -> Package:
        file = package.file
        if file is None or subfolder is None:
            return package
        assert file.sha256
        name = f"{subfolder}/{file.filename}"
        if self.files.setdefault(name, file).sha256 != file.sha256:
            # Two indexes can serve different builds under one name.
            name = f"{subfolder}-{file.sha256[:12]}/{file.filename}"
            self.files[name] = file
        # A wheel needs no memory of the tree or address that it came from, which the node cannot reach.
        direct = package.direct if package.needs_building else None
        return replace(package, file=replace(file, url=(self._folder / name).as_uri()), direct=direct)


def folders_of(paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(map(posixpath.dirname, paths))))
