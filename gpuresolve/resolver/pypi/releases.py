"""A project's files grouped into releases, and the releases that a specifier can admit. No I/O."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from gpuresolve.fetch.pypi.listing import FileReader, Listing
from gpuresolve.fetch.pypi.remote_file import RemoteFile
from gpuresolve.model.build import Runtime
from gpuresolve.util.timestamps import parse_timestamp

_Numbers = tuple[int, ...]


class Release:
    """All files of one version, whatever their labels."""

    __slots__ = ("_files", "_readers", "version")

    def __init__(self, version: Version, readers: Sequence[FileReader]) -> None:
        self.version, self._readers = version, readers
        self._files: tuple[RemoteFile, ...] | None = None

    @property
    def files(self) -> tuple[RemoteFile, ...]:
        if self._files is None:
            self._files = tuple(file for read in self._readers for file in read())
        return self._files

    @property
    def uploaded(self) -> datetime | None:
        """When its first file was uploaded. None if the index does not say, or the time is malformed."""
        with suppress(ValueError):
            return parse_timestamp(min(file.uploaded for file in self.files if file.uploaded))
        return None


#: Puts the releases of a package that a solve may take into the order in which to try them. They come newest first.
ReleaseOrder = Callable[[str, Runtime, Iterable[Release]], Iterable[Release]]


def put_off(releases: Iterable[Release], goes_last: Callable[[Release], bool]) -> Iterator[Release]:
    """Like a stable sort by `goes_last`, but lazy, since a solve seldom gets past the first few releases."""
    later = []
    for release in releases:
        if goes_last(release):
            later.append(release)
        else:
            yield release
    yield from later


def current_at(time: datetime, newest_first: Iterable[Release]) -> Version | None:
    """The newest final release that existed at that time."""
    finals = (release for release in newest_first if not release.version.is_prerelease)
    return next((release.version for release in finals if (uploaded := release.uploaded) and uploaded <= time), None)


def grouped(listing: Listing) -> Sequence[Release]:
    """Newest first."""
    readers: dict[Version, list[FileReader]] = {}
    for text, read in listing.groups:
        try:
            version = Version(text)
        except InvalidVersion:
            continue
        readers.setdefault(Version(version.public) if "+" in text else version, []).append(read)
    return [Release(version, readers[version]) for version in sorted(readers, reverse=True)]


def within_bounds(releases: Sequence[Release], specifier: SpecifierSet) -> Sequence[Release]:
    """Leave out releases whose numbers are plainly too high or too low. The specifier may not admit all the rest."""
    start, stop = 0, len(releases)
    for clause in specifier:
        lowest, prefix = _bounds(clause.operator, clause.version)
        if prefix:
            start = max(start, _first_up_to(releases, prefix))
        if lowest:
            stop = min(stop, _first_below(releases, lowest))
    return releases[start:stop]


def _first_up_to(releases: Sequence[Release], prefix: _Numbers) -> int:
    return bisect_left(releases, True, key=lambda release: _numbers(release.version)[: len(prefix)] <= prefix)


def _first_below(releases: Sequence[Release], lowest: _Numbers) -> int:
    padding = (0,) * len(lowest)
    return bisect_left(releases, True, key=lambda release: _numbers(release.version) + padding < lowest)


@cache
def _bounds(operator: str, version: str) -> tuple[_Numbers, _Numbers]:
    """The lowest numbers that a clause admits, and what the highest begin with. Either is empty if it has no limit."""
    if operator in ("!=", "==="):
        return (), ()
    numbers = _numbers(Version(version.removesuffix(".*")))
    lowest = () if operator in ("<", "<=") else numbers
    return lowest, () if operator in (">", ">=") else numbers[:-1] if operator == "~=" else numbers


def _numbers(version: Version) -> _Numbers:
    return version.epoch, *version.release
