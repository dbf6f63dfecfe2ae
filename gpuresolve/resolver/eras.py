"""What both back ends need to keep an old release's dependencies near its own time.

vLLM 0.9.2 asks for `transformers>=4.51`, and cannot be imported beside transformers 5, which came out later.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import timedelta
from typing import Any, NamedTuple

from packaging.version import Version

from gpuresolve.util.graphs import reachable

#: A package that is held back by less than this still counts as current.
GRACE = timedelta(days=120)
#: Older dependencies can bring other dependencies, so one more solve may not be enough.
MAX_SOLVES = 3
#: A major from here on is only a date, as with certifi, and is never capped. Shorter ones are, also where they count
#: years: packaging 22 removed API, and the number alone does not tell attrs 25 from pyarrow 21 or protobuf 33.
_FIRST_UNCAPPED_MAJOR = 1990


class Gap(NamedTuple):
    """A dependency with no upper bound, at a major release that its dependent cannot have known."""

    #: The dependent's name and version.
    dependent: str
    name: str
    #: The dependency's newest major release in the dependent's time.
    major: int


def gaps_below(
    name: str,
    versions: Mapping[str, Version],
    requirements: Callable[[str], Iterable[tuple[str, bool]]],
    current: Callable[[str], Version | None],
) -> Iterator[Gap]:
    """The gaps below a package, and below those that it holds back in turn with an upper bound.

    `requirements` gives the names that a package requires, each with whether it has an upper bound. `current` gives a
    package's newest release in the time of `name`.
    """

    def bounded(dependent: str) -> list[str]:
        return [dependency for dependency, has_upper_bound in requirements(dependent) if has_upper_bound]

    for dependent in reachable([name], bounded):
        for dependency in sorted(dict(requirements(dependent)).keys() - bounded(dependent)):
            major = versions[dependency].major
            if major < _FIRST_UNCAPPED_MAJOR and (then := current(dependency)) and then.major < major:
                yield Gap(f"{name} {versions[name]}", dependency, then.major)


def widest(gaps: Iterable[Gap]) -> dict[str, Gap]:
    """By dependency: the gap that takes it furthest back."""
    return {gap.name: gap for gap in sorted(gaps, key=lambda gap: gap.major, reverse=True)}


def goes_back(before: Mapping[str, Any], after: Mapping[str, Any], capped: Collection[str]) -> bool:
    """Whether the older dependencies took another package back with them. `before` has the versions that matter."""
    return any(after[name] < before[name] for name in before if name in after and name not in capped)


def closed_notes(gaps: Iterable[Gap], versions: Mapping[str, Version]) -> Iterator[str]:
    """Notes on the gaps that a solution with these versions has closed."""
    kept: dict[str, list[str]] = {}
    for gap in sorted(gaps, key=lambda gap: gap.name):
        if gap.name in versions and versions[gap.name].major <= gap.major:
            kept.setdefault(gap.dependent, []).append(f"{gap.name}<{gap.major + 1}")
    for dependent, bounds in kept.items():
        yield f"{dependent} gets dependencies of its own time: {', '.join(bounds)}"
