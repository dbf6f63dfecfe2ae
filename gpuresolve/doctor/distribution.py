"""One installed package, from pip or from conda."""

import os
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.host.local.links import recorded_library
from gpuresolve.model.build import Build, Runtime
from gpuresolve.model.target import LocalLibrary
from gpuresolve.rules.libraries import Library
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.lenient import lenient_requirement

SHARED_OBJECT = re.compile(r"\.so(\.\d+)*$")
# A RECORD can have tens of thousands of lines. Finding the few that matter is far cheaper than parsing all as CSV.
_RECORD_ENTRY = re.compile(rb'\.so(?:\.\d+)*(?="?,)')
_RECORD_DLL = re.compile(rb'\.(?:dll|pyd)(?="?,)')


@dataclass(frozen=True, eq=False)
class Distribution:
    name: str
    version: Version
    #: Its dist-info, or its record in conda-meta.
    info: Path
    #: The site-packages that holds it.
    site: Path
    key: str | None = None
    library: Library | None = None
    requires: tuple[str, ...] = ()
    #: conda owns it. A conda package with GPU code comes with its shared objects and its build.
    conda: bool = False
    listed: tuple[str, ...] | None = None
    build: Build | None = None
    #: No rule says how to find its build, so all its binaries are read.
    is_scanned: bool = False

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def role(self) -> str | None:
        return self.library.role if self.library else None

    @property
    def optional(self) -> str | None:
        return self.library.optional if self.library else None

    @property
    def is_neutral(self) -> bool:
        """Whether it is tied to no runtime, like the `onnxruntime` beside which `onnxruntime-gpu` exists."""
        return bool(self.library and self.library.distributions.get(self.name) == "none")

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
        return f"{self.request}=={self.version}" if self.role in ("framework", "extension") else self.pin

    @property
    def place(self) -> str:
        """Where its binaries are: of several top-level folders, the one that has the most."""
        folders: dict[str, list[str]] = defaultdict(list)
        for path in (path for path in self.binaries if f".libs{os.sep}" not in path):
            folders[os.path.relpath(path, self.site).partition(os.sep)[0]].append(path)
        fullest = max(folders, key=lambda folder: len(folders[folder]), default=None)
        return str(self.info) if fullest is None else os.path.commonpath(folders[fullest])

    @cached_property
    def record(self) -> bytes:
        try:
            return (self.info / "RECORD").read_bytes()
        except OSError:
            return b""

    @cached_property
    def shared_objects(self) -> tuple[str, ...]:
        return self._recorded(_RECORD_ENTRY) if self.listed is None else self.listed

    @cached_property
    def binaries(self) -> tuple[str, ...]:
        """Its shared objects, or if it was built for Windows its DLLs."""
        return self.shared_objects or self._recorded(_RECORD_DLL)

    def _recorded(self, ending: re.Pattern[bytes]) -> tuple[str, ...]:
        record = self.record
        lines = (record[record.rfind(b"\n", 0, end.start()) + 1 : end.end()] for end in ending.finditer(record))
        return tuple(
            os.path.normpath(self.site / os.fsdecode(line.removeprefix(b'"'))) for line in lines if b"\0" not in line
        )

    @cached_property
    def stand_in(self) -> LocalLibrary | None:
        """The installed library that it only links to."""
        return recorded_library(self.info) if self.version.local == "local" else None

    def requirement_on(self, name: str) -> Requirement | None:
        """What it demands of another distribution, extras aside."""
        for line in self.requires:
            try:
                requirement = lenient_requirement(line) if canonicalize_name(line).startswith(name) else None
            except InvalidRequirement:
                continue
            if requirement is None or canonicalize_name(requirement.name) != name:
                continue
            if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
                return requirement
        return None
