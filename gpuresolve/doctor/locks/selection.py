"""What a lock would install on one target."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.model.plan import Package, Plan
from gpuresolve.model.target import Target
from gpuresolve.util.dataclass import dataclass

_NEWER_PYTHONS = 8


@dataclass(frozen=True)
class Choices:
    """The parts of a lock that the user named."""

    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    environments: tuple[str, ...] = ()
    #: A flag or a tag gave the targets' Python. Otherwise the lock decides.
    names_python: bool = False


@dataclass(frozen=True)
class Selection:
    #: With the Python that the lock would be installed for.
    target: Target
    packages: tuple[Package, ...] = ()
    #: Its name, in a lock that has several environments.
    environment: str = ""
    #: For gpuresolve's own lock, which has the GPU facts already.
    plan: Plan | None = None
    #: Why the lock cannot be installed on the target at all.
    unsupported: str = ""
    #: The packages of which no file suits the target.
    without_file: tuple[tuple[Package, Incompatibility], ...] = ()
    #: By the option that would select them, the names of packages that were left out.
    unselected: tuple[tuple[str, frozenset[str]], ...] = ()


def with_pythons(target: Target, choices: Choices) -> Iterator[Target]:
    """The target, and then with each other Python, nearest first, unless the user named one."""
    yield target
    own = target.python.minor
    minors = () if choices.names_python else range(7, own + _NEWER_PYTHONS)
    for minor in sorted(minors, key=lambda minor: (abs(minor - own), -minor))[1:]:
        yield replace(target, python=Version(f"3.{minor}"), free_threaded=False)


def first_supported(targets: Iterable[Target], requires_python: SpecifierSet) -> Target | None:
    for target in targets:
        patches = [target.python] if len(target.python.release) > 2 else [target.python, Version(f"{target.python}.99")]
        if any(requires_python.contains(patch, prereleases=True) for patch in patches):
            return target
    return None
