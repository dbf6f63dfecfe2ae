"""The tables of a pyproject.toml, checked as they are read."""

from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from packaging.utils import canonicalize_name

from gpuresolve.util.files import read_toml
from gpuresolve.util.schema import decode, table_at

T = TypeVar("T")
D = TypeVar("D")
PYPROJECT = "pyproject.toml"


class Pyproject:
    def __init__(self, path: Path, *, exists: bool = True) -> None:
        """Unless it `exists`, as in a project that has only a setup.py, every table is empty."""
        self.path, self.document = path, read_toml(path) if exists else {}

    def section(self, *keys: str) -> dict[str, Any]:
        return table_at(self.document, self.path, *keys)

    def field(self, key: str, kind: type[T], default: D) -> T | D:
        """A key of `[project]`."""
        project = self.section("project")
        return decode(kind, project[key], self.path, f"project.{key}") if key in project else default

    @property
    def name(self) -> str:
        """Empty for a workspace root that is no project itself."""
        return canonicalize_name(self.field("name", str, ""))

    @property
    def dynamic(self) -> set[str]:
        return set(self.field("dynamic", tuple[str, ...], ()))

    @property
    def is_package(self) -> bool:
        """False for a file that holds only dependency groups and tools' settings."""
        return bool(self.section("project") or "build-system" in self.document)

    @cached_property
    def groups(self) -> dict[str, Any]:
        """The dependency groups by normalized name. uv's older `dev-dependencies` are part of `dev`."""
        groups = {str(canonicalize_name(name)): items for name, items in self.section("dependency-groups").items()}
        if "dev-dependencies" in (uv := self.section("tool", "uv")):
            older = decode(tuple[str, ...], uv["dev-dependencies"], self.path, "tool.uv.dev-dependencies")
            groups["dev"] = decode(tuple[Any, ...], groups.get("dev", ()), self.path, "dependency-groups.dev") + older
        return groups

    @property
    def default_groups(self) -> tuple[str, ...]:
        """The declared groups that `uv sync` installs unasked: those of `default-groups`, or else `dev`."""
        names = self.section("tool", "uv").get("default-groups", ["dev"])
        names = self.groups if names == "all" else decode(tuple[str, ...], names, self.path, "tool.uv.default-groups")
        normalized = set(map(canonicalize_name, names))
        return tuple(name for name in self.groups if name in normalized)
