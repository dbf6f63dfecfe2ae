"""Reads a pylock.toml into packages. Nothing here looks at the machine."""

import re
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging import pylock
from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.lock.side_tables import with_side_tables
from gpuresolve.lock.tables import (
    FORMAT,
    PROJECT_FORMAT,
    PROJECT_TOOL,
    TOOL,
    CondaEntry,
    Header,
    PackageTable,
    ProjectTable,
    entry_fields,
    url_of,
)
from gpuresolve.model.plan import Artifact, DirectSource, Package, Plan
from gpuresolve.model.platform import marker_environment, wheel_tags
from gpuresolve.model.target import Target
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.tags import parse_target
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import read_toml
from gpuresolve.util.hashes import stated_hashes
from gpuresolve.util.lenient import version_key, version_or_none
from gpuresolve.util.schema import decode, decode_stored

Source = pylock.PackageVcs | pylock.PackageDirectory | pylock.PackageArchive | pylock.PackageWheel | pylock.PackageSdist


@dataclass(frozen=True)
class Lock:
    path: Path
    standard: pylock.Pylock
    #: None in another tool's lock.
    header: Header | None
    #: False for a lock that is only checked. It may then name files and repositories that gpuresolve would not fetch.
    to_install: bool = True

    @classmethod
    def load(cls, path: Path) -> "Lock":
        return cls.parse(read_toml(path), path)

    @classmethod
    def parse(cls, document: Mapping[str, Any], path: Path) -> "Lock":
        if "lock-version" not in document:
            raise BadInput(f"{path} is not a pylock.toml: it has no lock-version")
        # Checked first, since a later format may follow a later version of the standard.
        table = decode(dict[str, Any], document.get("tool", {}), path, "tool").get(TOOL)
        header = None if table is None else decode_stored(Header, table, FORMAT, path, f"tool.{TOOL}")
        try:
            return cls(path, pylock.Pylock.from_dict(document), header)
        except pylock.PylockValidationError as error:
            raise BadInput(f"{path} is not a valid lock: {error}") from error

    @property
    def project(self) -> ProjectTable | None:
        """The inputs and options that `gpuresolve lock` stored, if it wrote this lock."""
        table, key = (self.standard.tool or {}).get(PROJECT_TOOL), f"tool.{PROJECT_TOOL}"
        return None if table is None else decode_stored(ProjectTable, table, PROJECT_FORMAT, self.path, key)

    @property
    def extras(self) -> tuple[str, ...]:
        return tuple(self.standard.extras or ())

    @property
    def groups(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*(self.standard.dependency_groups or ()), *self.default_groups)))

    @property
    def default_groups(self) -> tuple[str, ...]:
        return tuple(self.standard.default_groups or ())

    @property
    def conda_filenames(self) -> frozenset[str]:
        return frozenset(entry.filename for entry in self.header.conda) if self.header else frozenset()

    def selected_groups(self, named: Sequence[str]) -> Sequence[str]:
        """As the standard says, the groups that the user names replace the default ones."""
        return named or self.default_groups

    def check_declared(self, extras: Sequence[str], groups: Sequence[str]) -> None:
        if self.header and (extras or groups) and not (self.extras or self.groups):
            raise BadInput(f"{self.path} declares no extras or dependency groups")
        for kind, wanted, declared in (("extra", extras, self.extras), ("group", groups, self.groups)):
            for name in wanted:
                if canonicalize_name(name) not in map(canonicalize_name, declared):
                    raise BadInput(f"{self.path} has no {kind} {name}; it has {', '.join(declared) or 'none'}")

    def environments(self, extras: Sequence[str] | None = None, groups: Sequence[str] | None = None) -> list["Lock"]:
        """Each environment of gpuresolve's own lock, as a lock of format 1. None stands for all extras or groups."""
        if not (self.header and self.header.environments):
            return [self]
        with_extras = set(map(canonicalize_name, self.extras if extras is None else extras))
        with_groups = set(map(canonicalize_name, self.groups if groups is None else groups))
        members: list[list[pylock.Package]] = [[] for _ in self.header.environments]
        for entry in (*self.standard.packages, *self._alternatives()):
            table = self._package_table(entry)
            if not table.environments or not all(0 <= position < len(members) for position in table.environments):
                raise BadInput(f"{self.path}: {entry.name} belongs to none of the lock's environments; lock again")
            is_optional = table.extras or table.groups
            if not is_optional or with_extras.intersection(table.extras) or with_groups.intersection(table.groups):
                for position in table.environments:
                    members[position].append(entry)
        return [
            Lock(self.path, replace(self.standard, packages=packages), Header(format=1, **vars(table)))
            for table, packages in zip(self.header.environments, members, strict=True)
        ]

    def _alternatives(self) -> Iterator[pylock.Package]:
        assert self.header
        document = {"lock-version": "1.0", "created-by": TOOL, "packages": list(self.header.alternatives)}
        try:
            yield from pylock.Pylock.from_dict(document).packages
        except pylock.PylockValidationError as error:
            raise BadInput(f"{self.path}: tool.{TOOL}.alternatives: {error}") from error

    def _package_table(self, entry: pylock.Package) -> PackageTable:
        return decode(PackageTable, (entry.tool or {}).get(TOOL, {}), self.path, f"packages.{entry.name}.tool.{TOOL}")

    def plan(self, rules: Rules) -> Plan:
        """The plan that gpuresolve wrote, which has one source for each package. See also `environments`."""
        header = self.header
        assert header
        if header.environments:
            raise BadInput(f"{self.path} is a project's lock, which this command cannot take")
        try:
            targets = tuple(parse_target(tag, rules) for tag in header.targets)
        except BadInput as error:
            raise BadInput(f"{self.path}: tool.{TOOL}.targets: {error}") from error
        packages = (
            *map(self._conda_package, header.conda),
            *(self.package(entry, _only_source(entry)) for entry in self.standard.packages),
            *(
                Package(**entry_fields(entry), source="local", local=entry.library, record=entry.record)
                for entry in header.local
            ),
        )
        plan = Plan(
            targets, header.runtime, packages, header.requirements, allowed=header.allowed, partial=header.partial
        )
        return with_side_tables(plan, self.standard.tool or {}, self.path)

    def select(
        self, target: Target, extras: Sequence[str], groups: Sequence[str]
    ) -> list[tuple[pylock.Package, Source]]:
        """The packages that PEP 751 selects for a target. Raises `PylockSelectError` for an unsupported target."""
        markers: Any = marker_environment(target)
        tags = wheel_tags(target)
        try:
            return list(self.standard.select(environment=markers, tags=tags, extras=extras, dependency_groups=groups))
        except (UndefinedComparison, UndefinedEnvironmentName) as error:
            raise BadInput(f"{self.path} has a marker that cannot be evaluated: {error}") from error

    def package(self, entry: pylock.Package, source: Source) -> Package:
        table = self._package_table(entry)
        file, direct = self._origin(entry, source)
        # The standard lets an entry leave out the version, which a wheel states in its name.
        in_name = version_or_none(file.filename.partition("-")[2].partition("-")[0]) if file else None
        return Package(
            name=entry.name,
            version=str(entry.version or table.version or in_name or "0"),
            variant=table.variant,
            file=file,
            index=entry.index,
            direct=direct,
            build=table.build,
            dependencies=tuple(
                str(dependency["name"]) for dependency in entry.dependencies or () if "name" in dependency
            ),
            requested=table.requested,
        )

    def _origin(self, entry: pylock.Package, source: Source) -> tuple[Artifact | None, DirectSource | None]:
        url = url_of(getattr(source, "url", None), source.path, self.path.parent.resolve())
        if isinstance(source, pylock.PackageDirectory):
            return None, DirectSource("directory", url, source.subdirectory, editable=bool(source.editable))
        if isinstance(source, pylock.PackageVcs):
            if source.type != "git" and self.to_install:
                raise BadInput(f"{self.path}: {entry.name} is in a {source.type} repository; only git is supported")
            return None, DirectSource(
                "git", url, source.subdirectory, False, source.requested_revision, source.commit_id
            )
        if not isinstance(source, pylock.PackageArchive):
            return self._artifact(source.filename, url, source.hashes, source.size), None
        file = self._artifact(unquote(urlsplit(url).path).rpartition("/")[2], url, source.hashes, source.size)
        return file, None if entry.index else DirectSource("archive", url, source.subdirectory)

    def _conda_package(self, entry: CondaEntry) -> Package:
        url = url_of(entry.url, entry.path, self.path.parent.resolve())
        hashes = {"sha256": entry.sha256, "md5": entry.record.get("md5", "")}
        file = self._artifact(entry.filename, url, hashes, entry.size)
        return Package(**entry_fields(entry), source="conda", file=file, index=entry.channel, record=entry.record)

    def _artifact(self, filename: str, url: str, hashes: Mapping[str, str], size: int | None) -> Artifact:
        if not re.fullmatch(r"[^./\\\x00][^/\\\x00]*", filename):
            raise BadInput(f"{self.path}: {filename!r} is not a file name")
        sha256 = hashes.get("sha256", "").lower() or None
        if self.to_install and not re.fullmatch("[0-9a-f]{64}", sha256 or ""):
            raise BadInput(f"{self.path}: {filename} needs a sha256 hash of 64 hexadecimal digits")
        return Artifact(filename, url, sha256, size, stated_hashes(hashes, besides=sha256))


def locked_versions(lock: Lock) -> dict[str, Version]:
    """The version of each package in a lock. Where its environments differ, the first one counts."""
    return dict(ChainMap(*map(versions_in, lock.environments())))


def versions_in(lock: Lock) -> dict[str, Version]:
    """The versions of one environment, by canonical name."""
    entries = (*lock.header.conda, *lock.header.local) if lock.header else ()
    versions: dict[str, Version] = {canonicalize_name(entry.name): version_key(entry.version) for entry in entries}
    return versions | {entry.name: entry.version for entry in lock.standard.packages if entry.version}


def versions_of(packages: Iterable[Package]) -> dict[str, Version]:
    """By canonical name. A conda version that is not valid in Python, such as `2024z`, is left out."""
    versions = ((package.name, version_or_none(package.version)) for package in packages)
    return {canonicalize_name(name): version for name, version in versions if version}


def _only_source(entry: pylock.Package) -> Source:
    source = entry.vcs or entry.directory or entry.archive or (entry.wheels[0] if entry.wheels else entry.sdist)
    assert source
    return source
