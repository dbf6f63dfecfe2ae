"""Finds and orders releases in a list that has the newest first. No I/O."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuresolve.fetch.pypi.listing import Release
from gpuresolve.model.build import Runtime

_Numbers = tuple[int, ...]
#: Puts the releases of a package that a solve may take into the order in which to try them. They come newest first.
ReleaseOrder = Callable[[str, Runtime, Iterable[Release]], Iterable[Release]]


def deferred(releases: Iterable[Release], goes_last: Callable[[Release], bool]) -> Iterator[Release]:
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
