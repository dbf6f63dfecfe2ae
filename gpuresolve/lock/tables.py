"""The tables that gpuresolve adds to a pylock.toml, and how a lock points at files."""

import os
from dataclasses import field
from pathlib import Path
from typing import Any

from packaging.version import Version

from gpuresolve.model.build import Build, Runtime
from gpuresolve.model.plan import Package
from gpuresolve.model.target import LocalLibrary
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.urls import local_path

#: Format 1 holds one environment. Format 2 holds several, or packages that only an extra or a group needs.
FORMAT = 2
TOOL = "gpuresolve"
#: What `gpuresolve lock` remembers has a table of its own, which readers of format 1 ignore.
PROJECT_TOOL = "gpuresolve-project"
PROJECT_FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class PackageTable:
    """`[packages.tool.gpuresolve]`."""

    #: Of a folder or a repository, for which the standard forbids its own `version` key.
    version: Version | None = None
    requested: bool = False
    variant: str | None = None
    build: Build | None = None
    #: In format 2: the positions of the environments that hold it.
    environments: tuple[int, ...] = ()
    #: In format 2: it is installed only with one of these extras or dependency groups, if there are any.
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A conda package or a local library, for which the standard has no place."""

    name: str
    version: str
    requested: bool = False
    variant: str | None = None
    build: Build | None = None
    dependencies: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class LocalEntry(Entry):
    library: LocalLibrary
    #: Of the conda package that it stands in for.
    record: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.record is None:
            Version(self.version)


@dataclass(frozen=True, kw_only=True)
class CondaEntry(Entry):
    filename: str
    url: str | None = None
    path: str | None = None
    sha256: str
    size: int | None = None
    channel: str | None = None
    record: dict[str, Any]

    def __post_init__(self) -> None:
        if not (self.url or self.path):
            raise ValueError("url or path is missing")


@dataclass(frozen=True, kw_only=True)
class EnvironmentTable:
    """What one environment of a lock was made for, and its packages that are not wheels."""

    targets: tuple[str, ...]
    runtime: Runtime | None = None
    #: `--cpu` or the request chose the CPU, as opposed to the lock being made where no GPU was seen.
    cpu: bool = False
    #: It is one layer of an image, not a whole environment.
    partial: bool = False
    requirements: tuple[str, ...] = ()
    allowed: tuple[str, ...] = ()
    local: tuple[LocalEntry, ...] = ()
    conda: tuple[CondaEntry, ...] = ()

    def __post_init__(self) -> None:
        if not self.targets:
            raise ValueError("targets is empty")


@dataclass(frozen=True, kw_only=True)
class Header(EnvironmentTable):
    """`[tool.gpuresolve]`. In format 2 `targets` lists those of all the environments."""

    format: int
    environments: tuple[EnvironmentTable, ...] = ()
    #: Tables as in the standard's `packages`, for the environments that markers cannot tell from an earlier one.
    alternatives: tuple[dict[str, Any], ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.format > 1 and not self.environments:
            raise ValueError("environments is empty")


@dataclass(frozen=True, kw_only=True)
class ProjectTable:
    """`[tool.gpuresolve-project]`: how `gpuresolve lock` made the lock. Paths are relative to the lock."""

    format: int
    #: As tags. They have a Python's patch release where it is known, and no Python where conda chooses it.
    targets: tuple[str, ...]
    #: The fields of `Inputs`. If they name no requirements, the project's file is locked.
    inputs: dict[str, tuple[str, ...]] = field(default_factory=dict)
    #: The settings that were given as flags.
    settings: dict[str, Any] = field(default_factory=dict)
    #: What the inputs said, one fact to a line. The lock is stale when they say something else.
    summary: tuple[str, ...] = ()


def entry_fields(source: Package | Entry) -> dict[str, Any]:
    """The fields that a `Package` and an `Entry` have in common, to make one from the other."""
    values = {name: getattr(source, name) for name in ("name", "version", "requested", "variant", "build")}
    return values | {"dependencies": tuple(sorted(source.dependencies))}


def location_keys(url: str, folder: Path) -> dict[str, Any]:
    """The `url` or `path` key for a lock in `folder`. A relative path lets the two be moved together."""
    path = local_path(url)
    return (
        {"path": Path(os.path.relpath(path.parent.resolve() / path.name, folder)).as_posix()} if path else {"url": url}
    )


def url_of(url: str | None, path: str | None, folder: Path) -> str:
    """The inverse of `location_keys`. Given both, the path counts while the file is there."""
    if path and (not url or os.path.exists(folder / path)):
        return Path(os.path.normpath(folder / path)).as_uri()
    assert url
    return url
