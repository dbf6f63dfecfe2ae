"""Finds uv's configuration of a project: its `[tool.uv]` table, its workspace and its uv.toml."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from gpuresolve.requirements.pyproject import PYPROJECT, Pyproject
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import read_toml
from gpuresolve.util.schema import decode

T = TypeVar("T")


@dataclass(frozen=True)
class UvTable:
    """The contents of `[tool.uv]` or of a uv.toml."""

    path: Path
    values: dict[str, Any]

    def key(self, name: str) -> str:
        return name if self.path.name == "uv.toml" else f"tool.uv.{name}"

    def where(self, name: str) -> str:
        return f"{self.path}: {self.key(name)}"

    def get(self, name: str, kind: type[T], default: T) -> T:
        return decode(kind, self.values[name], self.path, self.key(name)) if name in self.values else default

    def strings(self, name: str) -> tuple[str, ...]:
        return self.get(name, tuple[str, ...], ())


class UvProject(Pyproject):
    """A pyproject.toml as uv sees it. One that has never met uv simply has empty tables."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.folder, self.table = Path(os.path.abspath(path.parent)), UvTable(path, self.section("tool", "uv"))

    @cached_property
    def root(self) -> "UvProject":
        """The root of its workspace, or else itself. As in uv, the search ends at the nearest pyproject.toml."""
        above = (folder / PYPROJECT for folder in self.folder.parents)
        nearest = None if "workspace" in self.table.values else next(filter(os.path.isfile, above), None)
        # A file that declares no workspace is not this project's, so it need not even be valid.
        if nearest is None or not os.access(nearest, os.R_OK) or b"workspace" not in nearest.read_bytes():
            return self
        parent = UvProject(nearest)
        return parent if self.folder in parent.member_folders else self

    @cached_property
    def member_folders(self) -> list[Path]:
        workspace = self.table.get("workspace", dict[str, tuple[str, ...]], {})
        excluded = self._matching(workspace.get("exclude", ()))
        folders = self._matching(workspace.get("members", ())) - excluded - {self.folder}
        return sorted(folder for folder in folders if (folder / PYPROJECT).is_file())

    @cached_property
    def members(self) -> dict[str, "UvProject"]:
        """The projects of the workspace whose root this is, itself included, by name."""
        projects = (self, *(UvProject(folder / PYPROJECT) for folder in self.member_folders))
        return {project.name: project for project in projects if project.name}

    @cached_property
    def settings_table(self) -> UvTable:
        """Where the workspace's settings stand. A uv.toml replaces those in `[tool.uv]`."""
        path = self.root.path.with_name("uv.toml")
        return UvTable(path, read_toml(path)) if path.is_file() else self.root.table

    @property
    def is_configured(self) -> bool:
        return bool(self.table.values or self.settings_table.values)

    def _matching(self, patterns: tuple[str, ...]) -> set[Path]:
        import glob

        if any(os.path.isabs(pattern) for pattern in patterns):
            raise BadInput(f"{self.table.where('workspace')}: write its folders relative to the project")
        matches = (match for pattern in patterns for match in glob.glob(pattern, root_dir=self.folder, recursive=True))
        return {Path(os.path.abspath(self.folder / match)) for match in matches}
