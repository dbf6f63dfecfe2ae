"""What a lock would install on one target."""

from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.lock.replay import CheckedLock
from gpuresolve.model.plan import Package
from gpuresolve.model.target import Target
from gpuresolve.util.dataclass import dataclass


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
    #: For gpuresolve's own lock, the environment that `install` would take, with the checks that it would make.
    own: CheckedLock | None = None
    #: Why the lock cannot be installed on the target at all.
    unsupported: str = ""
    #: The packages of which no file suits the target.
    without_file: tuple[tuple[Package, Incompatibility], ...] = ()
    #: By the option that would select them, the names of packages that were left out.
    unselected: tuple[tuple[str, frozenset[str]], ...] = ()
