"""The input of a solver. It holds what was read from the host, and the paths of the only files that a solve opens."""

from collections.abc import Callable, Mapping
from dataclasses import field
from datetime import datetime, timezone
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.version import Version

from gpuresolve.model.build import Build, Runtime
from gpuresolve.model.pins import PinChange
from gpuresolve.model.plan import DirectSource
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import Target
from gpuresolve.util.dataclass import dataclass

if TYPE_CHECKING:
    from rattler import RepoDataRecord


@dataclass(frozen=True)
class Inputs:
    """What the user typed, before any file is read."""

    #: Requirements, stack and library names, paths and URLs.
    requirements: tuple[str, ...] = ()
    #: requirements.txt, pyproject.toml, pylock.toml or environment.yml.
    files: tuple[Path, ...] = ()
    constraints: tuple[Path, ...] = ()
    editables: tuple[str, ...] = ()
    #: These select from the pyproject.toml in `files`, or else from the one in the current folder.
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    #: Files of requirements that replace whatever else is asked of their packages.
    overrides: tuple[Path, ...] = ()

    @property
    def arguments(self) -> tuple[str, ...]:
        """These inputs as command-line arguments."""
        flagged: dict[str, tuple[object, ...]] = {
            "-r": self.files,
            "-c": self.constraints,
            "--override": self.overrides,
            "-e": self.editables,
            "--extra": self.extras,
            "--group": self.groups,
        }
        words = (word for flag, values in flagged.items() for value in values for word in (flag, str(value)))
        return (*self.requirements, *words)


@dataclass(frozen=True)
class Installed:
    """A distribution that the environment already has."""

    name: str
    version: Version
    #: Its Requires-Dist lines.
    requires: tuple[str, ...] = ()
    #: Its `.dist-info` or `.egg-info`; None for one that another solver is about to install.
    info: Path | None = None
    #: It may not be replaced: conda owns it.
    fixed: bool = False
    #: It is outside the environment and seen through it, like a site's or a base image's torch.
    inherited: bool = False
    #: Someone asked for it by name (the REQUESTED file).
    requested: bool = False
    #: Its GPU facts, where they are known without looking at its files.
    build: Build | None = None
    #: It came from a folder, repository or URL, so an index's package of that name may be a stranger's.
    is_direct: bool = False


@dataclass(frozen=True)
class Scan:
    """What was read from a conda package's own files."""

    record: "RepoDataRecord"
    build: Build
    #: The package also works on the CPU.
    gpu_is_optional: bool


@dataclass(frozen=True)
class CondaPrefix:
    """What an existing conda environment holds."""

    records: tuple["RepoDataRecord", ...] = ()
    #: The names of the packages that must still be installed afterwards.
    kept: tuple[str, ...] = ()
    #: The specs in conda's `pinned` file.
    pins: tuple[str, ...] = ()
    #: By file name: the GPU code of the installed packages that the variant index lacks.
    scans: Mapping[str, Scan] = field(default_factory=dict)


@dataclass(frozen=True)
class Request:
    requirements: tuple[Requirement, ...]
    targets: tuple[Target, ...]
    constraints: tuple[Requirement, ...] = ()
    #: By canonical name: what replaces every dependency on that package. It may be nothing at all.
    overrides: Mapping[str, tuple[Requirement, ...]] = field(default_factory=dict)
    #: Fixed by `--cuda`, `--rocm` or `--cpu`.
    runtime: Runtime | None = None
    #: By canonical name: where requirements that bypass the indexes point.
    direct: Mapping[str, DirectSource] = field(default_factory=dict)
    #: By canonical name: the SHA-256 digests that a requirements file allows.
    hashes: Mapping[str, frozenset[str]] = field(default_factory=dict)
    #: A download that `hashes` does not cover is refused.
    require_hashes: bool = False
    installed: tuple[Installed, ...] = ()
    #: Keys of `library` rules that conda supplies. Requirements on their distributions count as met.
    provided: frozenset[str] = frozenset()
    #: Versions to keep where they still fit: those of the lock that is being rewritten.
    preferred: Mapping[str, Version] = field(default_factory=dict)
    #: The names of that lock's conda files. A package that keeps its version keeps its build too, where it can.
    preferred_files: frozenset[str] = frozenset()
    #: The existing environment that the answer will change.
    prefix: Path | None = None
    conda_prefix: CondaPrefix = CondaPrefix()
    #: Says why no local library serves. It searches the host and its modules, so the caller supplies it.
    explain_absence: Callable[..., str | None] | None = None
    #: The answer goes into a lock or a bundle, so an index that cannot be reached stops the solve.
    for_lock: bool = False
    #: Before refusing, ask the indexes again for the pages that came from the cache.
    may_refresh: bool = True
    #: Only the packages are wanted, as when a way out is tried. Neither a plan nor a refusal has to be explained.
    is_trial: bool = False
    #: The subcommand and its inputs as typed, from which ways out are worded.
    command: str = "install"
    inputs: Inputs = field(default_factory=Inputs)
    #: The settings as the user gave them, before the options of files and of pip's configuration.
    settings: Settings | None = None
    #: Notes for the user on what was changed while the inputs were read.
    notes: tuple[str, ...] = ()
    #: The requirements that `--retarget` changed while they were read.
    retargeted: tuple[PinChange, ...] = ()
    #: Where and when the request was made, for a dependency with a relative URL and for durations.
    folder: Path = Path()
    now: datetime = field(default_factory=lambda: datetime.now(timezone.utc))
