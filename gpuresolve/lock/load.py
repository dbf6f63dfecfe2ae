"""Reads a pylock.toml into packages. Nothing here looks at the machine."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging import pylock
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from gpuresolve.lock.tables import FORMAT, TOOL, CondaEntry, Entry, Header, Notes, url_of
from gpuresolve.model.plan import Artifact, DirectSource, Package, Plan
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.tags import parse_target
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import check_format, read_toml
from gpuresolve.util.hashes import stated_hashes
from gpuresolve.util.schema import decode

Source = pylock.PackageVcs | pylock.PackageDirectory | pylock.PackageArchive | pylock.PackageWheel | pylock.PackageSdist


@dataclass(frozen=True)
class Lock:
    path: Path
    standard: pylock.Pylock
    #: None in another tool's lock.
    header: Header | None

    @classmethod
    def load(cls, path: Path) -> "Lock":
        document = read_toml(path)
        if "lock-version" not in document:
            raise BadInput(f"{path} is not a pylock.toml: it has no lock-version")
        # Checked first, since a later format may follow a later version of the standard.
        ours = decode(dict[str, Any], document.get("tool", {}), path, "tool").get(TOOL)
        if ours is not None:
            check_format(decode(dict[str, Any], ours, path, f"tool.{TOOL}").get("format"), FORMAT, path)
        try:
            standard = pylock.Pylock.from_dict(document)
        except pylock.PylockValidationError as error:
            raise BadInput(f"{path} is not a valid lock: {error}") from error
        return cls(path, standard, None if ours is None else decode(Header, ours, path, f"tool.{TOOL}"))

    def plan(self, rules: Rules) -> Plan:
        """The plan that gpuresolve wrote, which has one source for each package."""
        header = self.header
        assert header
        try:
            targets = tuple(parse_target(tag, rules) for tag in header.targets)
        except BadInput as error:
            raise BadInput(f"{self.path}: tool.{TOOL}.targets: {error}") from error
        packages = (
            *map(self._conda_package, header.conda),
            *(self.package(entry, _only_source(entry)) for entry in self.standard.packages),
            *(
                Package(**_common(entry), source="local", local=entry.library, record=entry.record)
                for entry in header.local
            ),
        )
        return Plan(
            targets, header.runtime, packages, header.requirements, allowed=header.allowed, partial=header.partial
        )

    def package(self, entry: pylock.Package, source: Source) -> Package:
        notes = decode(Notes, (entry.tool or {}).get(TOOL, {}), self.path, f"packages.{entry.name}.tool.{TOOL}")
        file, direct = self._origin(entry, source)
        return Package(
            name=entry.name,
            version=str(entry.version or notes.version or "0"),
            variant=notes.variant,
            file=file,
            index=entry.index,
            direct=direct,
            build=notes.build,
            dependencies=tuple(
                str(dependency["name"]) for dependency in entry.dependencies or () if "name" in dependency
            ),
            requested=notes.requested,
        )

    def _origin(self, entry: pylock.Package, source: Source) -> tuple[Artifact | None, DirectSource | None]:
        url = url_of(getattr(source, "url", None), source.path, self.path.parent.resolve())
        if isinstance(source, pylock.PackageDirectory):
            return None, DirectSource("directory", url, source.subdirectory, editable=bool(source.editable))
        if isinstance(source, pylock.PackageVcs):
            if source.type != "git":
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
        return Package(**_common(entry), source="conda", file=file, index=entry.channel, record=entry.record)

    def _artifact(self, filename: str, url: str, hashes: Mapping[str, str], size: int | None) -> Artifact:
        if not re.fullmatch(r"[^./\\\x00][^/\\\x00]*", filename):
            raise BadInput(f"{self.path}: {filename!r} is not a file name")
        if not re.fullmatch("[0-9a-f]{64}", sha256 := hashes.get("sha256", "").lower()):
            raise BadInput(f"{self.path}: {filename} needs a sha256 hash of 64 hexadecimal digits")
        return Artifact(filename, url, sha256, size, stated_hashes(hashes, besides=sha256))


def locked_versions(path: Path) -> dict[str, Version]:
    """The version of each package in a lock, by canonical name, but for conda's that Python cannot spell (`2024z`)."""
    lock = Lock.load(path)
    versions: dict[str, Version] = {}
    for entry in (*lock.header.conda, *lock.header.local) if lock.header else ():
        with suppress(InvalidVersion):
            versions[canonicalize_name(entry.name)] = Version(entry.version)
    return versions | {entry.name: entry.version for entry in lock.standard.packages if entry.version}


def _only_source(entry: pylock.Package) -> Source:
    source = entry.vcs or entry.directory or entry.archive or (entry.wheels[0] if entry.wheels else entry.sdist)
    assert source
    return source


def _common(entry: Entry) -> dict[str, Any]:
    return {name: getattr(entry, name) for name in ("name", "version", "requested", "variant", "build", "dependencies")}
