"""A project's files, by release. A page can list thousands, of which a solve usually looks at one release's."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import cached_property, partial
from operator import attrgetter

import zstandard
from packaging.version import Version

from gpuresolve.fetch.pypi.remote_file import RemoteFile
from gpuresolve.util.lenient import version_or_none

#: A release as it is cached: its version, and its files as compressed JSON.
PackedRelease = tuple[str, bytes]


class Release:
    """All files of one version, whatever their labels. Nothing is parsed until it is used."""

    def __init__(self, version: str, read_files: Callable[[], Iterable[RemoteFile]]) -> None:
        self.version_text, self._read_files = version, read_files

    @cached_property
    def version(self) -> Version:
        return Version(self.version_text)

    @cached_property
    def files(self) -> tuple[RemoteFile, ...]:
        return tuple(self._read_files())

    @property
    def uploaded(self) -> datetime | None:
        """When its first file was uploaded, if the index says."""
        first = min((file for file in self.files if file.uploaded), key=attrgetter("uploaded"), default=None)
        return first.upload_time if first else None


class Listing:
    def __init__(self, newest_first: Iterable[Release] = ()) -> None:
        self.releases = list(newest_first)

    @classmethod
    def of(cls, files: Iterable[RemoteFile]) -> "Listing":
        by_version: dict[str, list[RemoteFile]] = {}
        for file in files:
            by_version.setdefault(file.version, []).append(file)
        return _merged(Release(version, group.copy) for version, group in by_version.items())

    @classmethod
    def unpacked(cls, releases: Iterable[PackedRelease]) -> "Listing":
        return cls(Release(version, partial(_unpacked, files)) for version, files in releases)

    def packed(self) -> list[PackedRelease]:
        compress = zstandard.ZstdCompressor(level=1).compress
        return [(release.version_text, compress(json.dumps(release.files).encode())) for release in self.releases]

    def mapped(self, change: Callable[[Sequence[RemoteFile]], Sequence[RemoteFile]]) -> "Listing":
        return Listing(Release(release.version_text, partial(_changed, release, change)) for release in self.releases)

    def __add__(self, other: "Listing") -> "Listing":
        return _merged(self.releases + other.releases) if self and other else self or other

    def __iter__(self) -> Iterator[RemoteFile]:
        return _files_of(self.releases)

    def __bool__(self) -> bool:
        return bool(self.releases)


def _merged(releases: Iterable[Release]) -> Listing:
    """Join the releases of one public version, however it is spelt, and drop those with an invalid one."""
    parts: dict[Version, list[Release]] = {}
    for release in releases:
        if version := version_or_none(release.version_text):
            parts.setdefault(Version(version.public) if version.local else version, []).append(release)
    return Listing(Release(str(version), partial(_files_of, parts[version])) for version in sorted(parts, reverse=True))


def _files_of(releases: Iterable[Release]) -> Iterator[RemoteFile]:
    return (file for release in releases for file in release.files)


def _unpacked(files: bytes) -> Iterator[RemoteFile]:
    return map(RemoteFile._make, json.loads(zstandard.decompress(files)))


def _changed(release: Release, change: Callable[[Sequence[RemoteFile]], Sequence[RemoteFile]]) -> Sequence[RemoteFile]:
    return change(release.files)
