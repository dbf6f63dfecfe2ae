"""Chooses among Python versions, where a lock or a project allows several."""

from collections.abc import Iterator
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuresolve.model.target import Target
from gpuresolve.util.lenient import bounds_in

OLDEST_PYTHON = Version("3.7")
#: How many minor versions above a target's own are tried.
_NEWER_PYTHONS = 8


def allows_python(requires_python: SpecifierSet, python: Version) -> bool:
    """A version with no patch release stands for any, so `>=3.9.2` allows 3.9."""
    if len(python.release) > 2:
        return requires_python.contains(python, prereleases=True)
    # If any patch release is allowed, then so is the first, or one at or just after a bound.
    patches = {0, *(bound.micro + step for bound in bounds_in(str(requires_python)) for step in (0, 1))}
    return any(requires_python.contains(f"{python.major}.{python.minor}.{patch}") for patch in patches)


def with_nearest_pythons(target: Target) -> Iterator[Target]:
    """The target as it is, and then with each other Python, the nearest first."""
    yield target
    own = target.python.minor
    minors = set(range(OLDEST_PYTHON.minor, own + _NEWER_PYTHONS)) - {own}
    for minor in sorted(minors, key=lambda minor: (abs(minor - own), -minor)):
        yield replace(target, python=Version(f"3.{minor}"), free_threaded=False)
