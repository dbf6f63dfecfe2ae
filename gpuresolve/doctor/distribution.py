"""One installed package, from pip or from conda."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import field
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from gpuresolve.doctor.findings import Finding, Remedy, error_if
from gpuresolve.model.build import Build, Runtime
from gpuresolve.model.target import LocalLibrary
from gpuresolve.rules.libraries import Library
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.record_file import RecordFile
from gpuresolve.util.requires_dist import applicable_requirements, requirement_name

SHARED_OBJECT = re.compile(r"\.so(\.\d+)*$")


@dataclass(frozen=True, eq=False)
class Distribution:
    """An installed package, with the rule and the files that the checks need."""

    name: str
    version: Version
    #: Its dist-info, or its record in conda-meta.
    info: Path
    #: The site-packages folder that holds it.
    site: Path
    #: The key of its `library` rule, and that rule.
    key: str | None = None
    library: Library | None = None
    requires: tuple[str, ...] = ()
    #: The values that the markers in `requires` are evaluated with.
    markers: Mapping[str, str] = field(default_factory=dict)
    #: Whether conda owns it.
    conda: bool = False
    #: The shared objects and the build of a package that is known by its conda record, and not by a dist-info.
    conda_files: tuple[str, ...] | None = None
    build: Build | None = None
    #: No rule says how to find its build, so all its binaries are read.
    is_scanned: bool = False

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    def finding(self, code: str, message: str, remedy: Remedy | None = None, *, error: object = True) -> Finding:
        """A finding for which this package is at fault."""
        return Finding(code, error_if(error), message, "", (self.name,), remedy=remedy)

    @property
    def role(self) -> str | None:
        return self.library.role if self.library else None

    @property
    def is_framework_or_extension(self) -> bool:
        return bool(self.library and self.library.is_framework_or_extension)

    @property
    def optional(self) -> str | None:
        return self.library.optional if self.library else None

    @property
    def is_neutral(self) -> bool:
        return bool(self.library and self.library.is_neutral(self.name))

    @property
    def implied_runtime(self) -> Runtime | None:
        return self.library.implied_runtime(self.name, self.version) if self.library else None

    @property
    def request(self) -> str:
        """The name to give `install` so that it may choose another build."""
        return self.key if self.key and self.library and (self.library.request or self.conda) else self.name

    @property
    def pin(self) -> str:
        return f"{self.name}=={self.version.public if self.stand_in else self.version}"

    @property
    def release(self) -> str:
        """A requirement for this release, with whatever its library's name brings along."""
        return f"{self.request}=={self.version}" if self.is_framework_or_extension else self.pin

    @property
    def location(self) -> str:
        """Where its binaries are: of several top-level folders, the one that has the most."""
        folders: dict[str, list[str]] = defaultdict(list)
        for path in [path for path in self.binaries if f".libs{os.sep}" not in path] or self.binaries:
            folders[os.path.relpath(path, self.site).partition(os.sep)[0]].append(path)
        fullest = max(folders, key=lambda folder: len(folders[folder]), default=None)
        return str(self.info) if fullest is None else os.path.commonpath(folders[fullest])

    @cached_property
    def record(self) -> RecordFile:
        return RecordFile(self.info)

    @cached_property
    def shared_objects(self) -> tuple[str, ...]:
        if self.conda_files is not None:
            return self.conda_files
        return self.absolute(filter(SHARED_OBJECT.search, self.record.paths(".so")))

    @cached_property
    def binaries(self) -> tuple[str, ...]:
        """Its shared objects, or if it was built for Windows its DLLs."""
        dlls = (path for suffix in (".dll", ".pyd") for path in self.record.paths(suffix) if path.endswith(suffix))
        return self.shared_objects or self.absolute(dlls)

    def absolute(self, paths: Iterable[str]) -> tuple[str, ...]:
        return tuple(os.path.normpath(os.path.join(self.site, path)) for path in paths)

    @cached_property
    def stand_in(self) -> LocalLibrary | None:
        """The installed library that it only links to."""
        if self.version.local != "local":
            return None
        from gpuresolve.host.local.links import recorded_library

        return recorded_library(self.info)

    def requirement_on(self, name: str) -> Requirement | None:
        """Its requirement on another distribution, not counting those of extras."""
        lines = (line for line in self.requires if requirement_name(line) == name)
        return next(applicable_requirements(lines, self.markers), None)
