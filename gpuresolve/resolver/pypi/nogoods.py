"""Learned conflicts (nogoods), stated in requirements so that each holds for a whole range of releases.

Sixty releases of fastapi that ask for the same opentelemetry-api fail for one reason, and only the first is explored.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from gpuresolve.resolver.pypi.model import Candidate, Identifier, Requirement, identify

#: Yields the candidates that meet some requirements, except for those given.
Matches = Callable[[Sequence[Requirement], Collection[Candidate]], Iterator[Candidate]]


class DeadEnd(NamedTuple):
    """A package that had no candidate left."""

    identifier: Identifier
    #: Those that the failed branch itself put on the package.
    requirements: tuple[Requirement, ...]
    #: The candidates that they did admit. Why each of them failed is in the other dead ends of the nogood.
    failed: frozenset[Candidate]

    def narrowed(self, requirements: Iterable[Requirement]) -> "DeadEnd":
        """Add those of the requirements that bind this package. `name[extra]` is also bound by those on `name`."""
        name, extras = self.identifier
        added = [new for new in requirements if new.name == name and (new.extras == extras or not new.extras)]
        return self._replace(requirements=tuple(dict.fromkeys([*self.requirements, *added]))) if added else self

    def is_reached(self, requirements: Iterable[Requirement], matches: Matches) -> bool:
        """Whether the package is needed, and has no other candidate, once these requirements on it are added."""
        combined = [*self.requirements, *requirements]
        own = next((requirement for requirement in combined if identify(requirement) == self.identifier), None)
        return own is not None and not any(matches([own, *combined], self.failed))


class Nogood(NamedTuple):
    """There is no solution while all these dead ends are reached."""

    dead_ends: list[DeadEnd]
    #: Packages whose dead ends are reached whatever else is required, unless that unlocks a release (`is_opt_in`).
    exhausted: frozenset[Identifier] = frozenset()

    def given(self, dependencies: Sequence[Requirement], matches: Matches) -> "Nogood":
        """Return what is left of the conditions for a candidate that has these dependencies."""
        remaining, exhausted = [], set()
        for dead_end in self.dead_ends:
            narrowed = dead_end.narrowed(dependencies)
            if narrowed is not dead_end and narrowed.is_reached((), matches):
                exhausted.add(dead_end.identifier)
            else:
                remaining.append(narrowed)
        return Nogood(remaining, self.exhausted | exhausted)


def joined(nogoods: Sequence[Nogood]) -> Nogood:
    dead_ends = dict.fromkeys(dead_end for nogood in nogoods for dead_end in nogood.dead_ends)
    return Nogood(list(dead_ends), frozenset().union(*(nogood.exhausted for nogood in nogoods)))


def is_opt_in(candidate: Candidate) -> bool:
    """Whether a narrow requirement may have got this candidate where a wider one would not have."""
    return bool(candidate.version.is_prerelease or candidate.incompatibilities or not candidate.is_wheel)
