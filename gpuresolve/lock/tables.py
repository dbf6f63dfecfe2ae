"""The tables that gpuresolve adds to a pylock.toml, and how a lock points at files."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.version import Version

from gpuresolve.model.build import Build, Runtime
from gpuresolve.model.target import LocalLibrary
from gpuresolve.util.urls import local_path

FORMAT = 1
TOOL = "gpuresolve"


@dataclass(frozen=True, kw_only=True)
class Notes:
    """`[packages.tool.gpuresolve]`."""

    #: Of a folder or a repository, for which the standard forbids its own `version` key.
    version: Version | None = None
    requested: bool = False
    variant: str | None = None
    build: Build | None = None


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A package that the standard has no place for."""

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
class Header:
    """`[tool.gpuresolve]`."""

    format: int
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


def place_of(url: str, folder: Path) -> dict[str, Any]:
    """The `url` or `path` key for a lock in `folder`. A relative path lets the two be moved together."""
    path = local_path(url)
    return (
        {"path": Path(os.path.relpath(path.parent.resolve() / path.name, folder)).as_posix()} if path else {"url": url}
    )


def url_of(url: str | None, path: str | None, folder: Path) -> str:
    """The inverse of `place_of`. Given both, the path counts while the file is there."""
    if path and (not url or os.path.exists(folder / path)):
        return Path(os.path.normpath(folder / path)).as_uri()
    assert url
    return url
