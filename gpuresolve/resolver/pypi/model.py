"""The values that the solver works with."""

import re
from dataclasses import field, replace
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.compat.stand_in import StandIn
from gpuresolve.fetch.pypi.remote_file import RemoteFile
from gpuresolve.model.build import CPU, Build, Runtime
from gpuresolve.model.linkage import Linkage
from gpuresolve.model.plan import Basis, DirectSource
from gpuresolve.model.request import Installed
from gpuresolve.util.dataclass import dataclass

ANY_VERSION = SpecifierSet()


@dataclass(frozen=True)
class RuntimeFork:
    """The GPU runtime that one solve is limited to. Each runtime is solved separately, like a fork in uv."""

    runtime: Runtime
    #: CPU builds are wanted. `runtime` is then only for packages that have none.
    on_cpu: bool = False

    @property
    def wanted(self) -> Runtime:
        return CPU if self.on_cpu else self.runtime


@dataclass(frozen=True)
class Candidate:
    """One build of one release."""

    name: str
    version: Version
    #: Tells builds of one version apart: a URL, a path, or "installed".
    key: str
    extras: frozenset[str] = frozenset()
    file: RemoteFile | None = field(default=None, compare=False)
    direct: DirectSource | None = field(default=None, compare=False)
    installed: Installed | None = field(default=None, compare=False)
    stand_in: StandIn | None = field(default=None, compare=False)
    #: It is an alias: this other distribution, at the same version, is installed in its place.
    provided_by: str | None = field(default=None, compare=False)
    build: Build | None = field(default=None, compare=False)
    linkage: Linkage | None = field(default=None, compare=False)
    #: None until it has been inspected, which happens when a solve first tries it.
    basis: Basis | None = field(default=None, compare=False)
    unchecked_reason: str | None = field(default=None, compare=False)
    #: A library rule says how to find its build.
    has_rule: bool = field(default=False, compare=False)
    #: It also works on the CPU.
    gpu_is_optional: bool = field(default=False, compare=False)
    #: The release whose facts were borrowed, when this one is neither indexed nor readable.
    inferred_from: Version | None = field(default=None, compare=False)
    #: A wheel variant's label, and the properties of it that the targets support.
    variant: tuple[str, frozenset[str]] = field(default=("", frozenset()), compare=False)
    #: Why it does not fit. A candidate that is used all the same has had them waived.
    incompatibilities: tuple[Incompatibility, ...] = field(default=(), compare=False)

    def __hash__(self) -> int:
        """A search hashes candidates millions of times, and the key nearly always tells them apart."""
        return hash((self.name, self.key))

    @property
    def is_wheel(self) -> bool:
        return bool(self.file and self.file.is_wheel)

    @property
    def is_sdist(self) -> bool:
        return bool(self.file and self.file.is_source)

    @property
    def is_listed(self) -> bool:
        """Whether it is one of an index's files. Only then may the pages of its package be fetched."""
        return bool(self.file and not self.direct)

    @property
    def needs_building(self) -> bool:
        return self.is_sdist or bool(self.direct and not self.is_wheel)

    @property
    def known_basis(self) -> Basis:
        """Its basis without any further inspection."""
        return self.basis or (self.build.origin if self.build else "no-sign")

    @property
    def uploaded(self) -> datetime | None:
        return self.file.upload_time if self.file else None

    @property
    def falls_back_to_cpu(self) -> bool:
        return self.gpu_is_optional and any(reason.is_about_gpu for reason in self.incompatibilities)

    @property
    def runtime(self) -> Runtime | None:
        return self.build.runtime if self.build else None

    @property
    def is_for_gpu(self) -> bool:
        return bool(self.runtime and self.runtime.is_gpu)

    @property
    def label(self) -> str | None:
        """`cu128`. A build for any release of a runtime has none."""
        return self.runtime.label if self.runtime and (self.runtime.release or self.runtime == CPU) else None

    @property
    def public(self) -> Version:
        """The version without its label, since `+cu92` sorts above `+cu128`."""
        return Version(self.version.public) if self.version.local else self.version

    def with_incompatibilities(self, *reasons: Incompatibility) -> "Candidate":
        return replace(self, incompatibilities=self.incompatibilities + reasons)

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


@dataclass(frozen=True, eq=False)
class Requirement:
    """A requirement, after names have been mapped to distributions."""

    name: str
    specifier: SpecifierSet = ANY_VERSION
    extras: frozenset[str] = frozenset()
    #: The build must be for this runtime, as torch must be for torchvision's.
    runtime: Runtime | None = None
    #: Only this candidate will do.
    candidate: Candidate | None = None
    direct: DirectSource | None = None
    #: Extras that bring the GPU support. A release without them is of no use.
    gpu_extras: frozenset[str] = frozenset()
    #: For what the user asked for: the name that they gave it.
    requested: str | None = None
    #: It is listed in a frozen file only because a framework in that file depends on it.
    from_frozen_list: bool = False
    #: It comes from a package named in `--allow`, whose waiver would be useless if its pins were still rejected.
    required_by_allowed: bool = False
    #: It is a framework's own pin, which any minor release of the runtime may meet, even under `--cuda X.Y`.
    allows_any_minor: bool = False
    #: Its parent declares it and will not load it: a part for another CUDA major, or a GPU library on the CPU.
    unused: bool = False
    #: For one that comes from the parent's binaries: a clause that says why, such as "for libcublas.so.12".
    needed_for: str | None = None
    #: Releases to try first.
    preferred: SpecifierSet | None = None
    #: Why nothing can meet it. Only a `VirtualRequirement` has one.
    incompatibility: Incompatibility | None = None

    @cached_property
    def is_pin(self) -> bool:
        exact = (clause.operator in ("==", "===") and "*" not in clause.version for clause in self.specifier)
        return bool(self.candidate or self.direct or any(exact))

    @cached_property
    def has_ceiling(self) -> bool:
        """Whether its specifier sets a highest version."""
        return any(clause.operator in ("<", "<=", "~=", "==") for clause in self.specifier)

    @property
    def has_upper_bound(self) -> bool:
        return self.is_pin or self.has_ceiling

    @property
    def is_open(self) -> bool:
        """Any build of any release will do."""
        return not (self.specifier or self.runtime or self.candidate or self.direct or self.incompatibility)

    def accepts(self, candidate: Candidate) -> bool:
        if self.candidate:
            return (self.candidate.version, self.candidate.key) == (candidate.version, candidate.key)
        if self.runtime and candidate.runtime and not self.runtime.agrees(candidate.runtime):
            return False
        return not self.specifier or candidate.version in self.specifier

    def __str__(self) -> str:
        extras = f"[{','.join(sorted(self.extras))}]" if self.extras else ""
        built = f" built for {self.runtime.title}" if self.runtime else ""
        why = f" ({self.needed_for})" if self.needed_for else ""
        return f"{self.name}{extras}{self.versions}{built}{why}"

    @property
    def versions(self) -> str:
        """The specifier for messages. JAX writes a pin as two bounds."""
        if self.candidate:
            return f"=={self.candidate.version}"
        return re.sub(r"^<=([^,]+),>=\1$", r"==\1", str(self.specifier))


class VirtualRequirement(Requirement):
    """A condition that is no distribution, and never reaches a plan. Its name only has to differ from any package's."""


class FilesRequirement(VirtualRequirement):
    """A distribution's claim on files that others also write. Claims conflict, as each pins its own `FilesOwner`."""


class FilesOwner(Candidate):
    """The only candidate that meets a `FilesRequirement`. Its key is the claiming distribution."""


@dataclass(frozen=True, eq=False)
class UnsupportedLibrary(VirtualRequirement):
    """A requirement on a library that has no distribution for the fork's runtime. Nothing meets it."""

    library_key: str = ""
    title: str = ""


def names_a_prerelease(specifier: SpecifierSet) -> bool:
    """Whether the specifier asks for pre-releases. An upper bound such as `<2.0.dev0` does not."""
    return any(clause.prereleases for clause in specifier if clause.operator not in ("<", "!="))


class Identifier(NamedTuple):
    """What resolvelib picks one candidate for.

    It knows nothing of extras, so `name[extra]` is a package of its own that depends on the same build of `name`.
    """

    name: str
    extras: frozenset[str] = frozenset()


def identify(item: Requirement | Candidate) -> Identifier:
    return Identifier(item.name, item.extras)
