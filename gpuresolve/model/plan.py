"""The answer to a request: what the solvers make, a lock stores and the installers carry out."""

from collections.abc import Mapping
from dataclasses import asdict, field
from typing import Any, Literal

from gpuresolve.model.build import Build, Runtime
from gpuresolve.model.pins import PinChange
from gpuresolve.model.target import LocalLibrary, Target
from gpuresolve.util.dataclass import dataclass

#: What the verdict on a package rests on. docs/choosing.md explains each.
Basis = Literal["measured", "inferred", "vendor", "no-gpu-code", "no-sign", "unchecked"]


@dataclass(frozen=True)
class Artifact:
    """A file to fetch. `url` may be a `file:` URL. It holds no login, but may hold a token: see `redact`."""

    filename: str
    url: str
    sha256: str | None = None
    size: int | None = None
    #: Whatever other hashes are stated for it, each as `algorithm:digest`. It must have them all.
    hashes: tuple[str, ...] = ()


@dataclass(frozen=True)
class DirectSource:
    """Where a requirement points when it names no index: an archive, a folder (a `file:` URL) or a git repository."""

    kind: Literal["archive", "directory", "git"]
    url: str
    subdirectory: str | None = None
    editable: bool = False
    #: For git: the branch, tag or commit asked for, and the commit that it came to.
    revision: str | None = None
    commit: str | None = None
    #: For an archive: the hashes in its address.
    hashes: tuple[str, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    source: Literal["index", "conda", "local"] = "index"
    #: The runtime in PyTorch's spelling ("cu128"), for a GPU package.
    variant: str | None = None
    #: A wheel, a source distribution or a conda package. None for a folder, a repository or a local library.
    file: Artifact | None = None
    index: str | None = None
    direct: DirectSource | None = None
    #: The locally installed library that is used in its place.
    local: LocalLibrary | None = None
    build: Build | None = None
    #: A conda package's record, as in the channel's repodata.
    record: Mapping[str, Any] | None = None
    dependencies: tuple[str, ...] = ()
    requested: bool = False
    #: It is already in the environment, and stays as it is.
    kept: bool = False
    basis: Basis = "no-sign"
    #: Why its GPU code could not be checked, where the basis is `unchecked`.
    unchecked_reason: str | None = None
    #: It also works on the CPU, so GPU code that does not fit gives a warning and no refusal.
    gpu_is_optional: bool = False

    @property
    def runtime(self) -> Runtime | None:
        """The runtime that it is built for, if that is known."""
        return self.build.runtime if self.build else None

    @property
    def needs_building(self) -> bool:
        if self.kept or self.source != "index":
            return False
        return self.file is None or not self.file.filename.endswith(".whl")


@dataclass(frozen=True)
class Plan:
    """One environment that runs on all of `targets`."""

    targets: tuple[Target, ...]
    #: None if it holds no GPU package.
    runtime: Runtime | None
    packages: tuple[Package, ...]
    #: What was asked for, in the user's words.
    requirements: tuple[str, ...] = ()
    #: Installed distributions that must go, because they belong to the build being replaced.
    removed: tuple[str, ...] = ()
    #: Packages whose GPU rejections the user waived with `--allow`.
    allowed: tuple[str, ...] = ()
    #: It is meant for the CPU, by `--cpu` or for want of a GPU, even if it holds a CUDA build.
    on_cpu: bool = False
    #: It is one layer of an image, not a whole environment, so there is nothing to check yet.
    partial: bool = False
    warnings: tuple[str, ...] = ()
    #: Why newer builds were passed over, and what local libraries saved.
    notes: tuple[str, ...] = ()
    #: The releases that overrides chose, as `name==version`. Their dependents may ask for others.
    overridden: tuple[str, ...] = ()
    #: The pins that `--relax` changed.
    relaxed: tuple[PinChange, ...] = ()
    #: An environment file's `variables:`, which activating the environment sets.
    variables: Mapping[str, str] = field(default_factory=dict, hash=False)

    @property
    def download_size(self) -> int:
        return sum(package.file.size or 0 for package in self.packages if package.file and not package.kept)

    @property
    def conda_files(self) -> list[Artifact]:
        return [package.file for package in self.packages if package.record and package.file]

    def to_json(self) -> dict[str, Any]:
        return {
            "ok": True,
            "targets": [str(target) for target in self.targets],
            "runtime": str(self.runtime or "cpu"),
            "warnings": list(self.warnings),
            "notes": list(self.notes),
            "relaxed": [asdict(change) for change in self.relaxed],
            "packages": [
                {
                    "name": package.name,
                    "version": package.version,
                    "variant": package.variant,
                    "source": package.source,
                    "size": package.file.size if package.file else None,
                    "kept": package.kept,
                    "basis": package.basis,
                }
                for package in self.packages
            ],
        }


def has_conda_part(plan: Plan) -> bool:
    return any(package.record is not None for package in plan.packages)
