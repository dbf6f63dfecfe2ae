"""The provider and the reporter that resolvelib works with. Only its public interface is used here."""

import collections
import copy
import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from resolvelib import AbstractProvider, BaseReporter, ResolutionImpossible
from resolvelib.resolvers import Criterion
from resolvelib.structs import RequirementInformation

from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.dependencies import Dependencies
from gpuresolve.resolver.pypi.finder import Finder
from gpuresolve.resolver.pypi.look_ahead import LookAhead
from gpuresolve.resolver.pypi.model import Candidate, FilesOwner, Identifier, Requirement, identify
from gpuresolve.resolver.pypi.substitutes import Substitutes
from gpuresolve.resolver.refusal import Unsolvable
from gpuresolve.util.errors import Cause
from gpuresolve.util.graphs import reachable

#: An edge of the dependency graph: a requirement, and the candidate that has it (None for a root requirement).
Edge = RequirementInformation[Requirement, Candidate]
#: The finder's lazy answers, by requirements and preferred runtime. A search asks the same again and again.
MatchCache = dict[tuple[object, ...], Iterator[Candidate]]

#: The limit on a solve's effort: how many candidates it may try.
MAX_ATTEMPTS = 20_000
# What is compiled against a framework constrains it most, so it is decided first.
_STAGES = {"extension": 1, "framework": 2}
# A package is pinned last once this many of its releases were undone, each after this many rejections of others.
_COSTLY_BACKJUMPS, _COSTLY_REJECTIONS = 5, 20


class _Preference(NamedTuple):
    """The package with the lowest value is pinned next, so False goes before True."""

    #: These wait until it is known whether something else has brought a substitute.
    has_substitutes: bool
    is_unpinned: bool
    #: As in uv, a package that keeps making others fail goes after them, and takes the release that they leave it.
    keeps_conflicting: bool
    #: Requested dependents, then extensions, then frameworks, then the rest.
    stage: int
    requested_order: int
    has_no_upper_bound: bool
    name: str
    has_no_extras: bool


class Provider(AbstractProvider[Requirement, Candidate, Identifier]):
    def __init__(
        self,
        catalog: Catalog,
        finder: Finder,
        dependencies: Dependencies,
        dependents: Sequence[str],
        look_ahead: LookAhead,
        cache: MatchCache,
    ) -> None:
        """`dependents` are the requested packages that no other depends on. They are pinned first, in order."""
        self._catalog, self._finder, self._dependencies = catalog, finder, dependencies
        self._look_ahead, self._cache = look_ahead, cache
        self._runtime = str(finder.fork.wanted)
        self._dependents = {name: place for place, name in enumerate(dependents)}
        self._substitutes = Substitutes(catalog, finder)
        self._pinned: Mapping[Identifier, Candidate] = {}
        self._resumed: Identifier | None = None
        self._tried = 0
        #: As `get_dependencies`, but it does not count as an attempt or start any fetch.
        self.dependencies_of = dependencies.of
        self._costly_backjumps: collections.Counter[str] = collections.Counter()
        self._postponed: set[str] = set()

    def identify(self, requirement_or_candidate: Requirement | Candidate) -> Identifier:
        return identify(requirement_or_candidate)

    def get_preference(
        self,
        identifier: Identifier,
        resolutions: Mapping[Identifier, Candidate],
        candidates: Mapping[Identifier, Iterator[Candidate]],
        information: Mapping[Identifier, Iterator[Edge]],
        backtrack_causes: Sequence[Edge],
    ) -> _Preference:
        name = identifier.name
        requirements = {edge.requirement for edge in information[identifier]}
        library = self._catalog.library(name)
        return _Preference(
            has_substitutes=self._substitutes.exist_for(name),
            is_unpinned=not any(requirement.is_pin for requirement in requirements),
            keeps_conflicting=name in self._postponed,
            stage=0 if name in self._dependents else _STAGES.get(library.role if library else "", 3),
            requested_order=self._dependents.get(name, 0),
            has_no_upper_bound=not any(requirement.has_ceiling for requirement in requirements),
            name=name,
            has_no_extras=not identifier.extras,
        )

    def narrow_requirement_selection(self, identifiers: Iterable[Identifier], *_: Any, **__: Any) -> list[Identifier]:
        pending = list(identifiers)
        resumed, self._resumed = self._resumed, None
        return [resumed] if resumed and resumed in pending else pending

    def note_backjump(self, identifier: Identifier, rejections: int) -> None:
        """Make the next round try this package's next candidate. `rejections` is what its last one cost."""
        if rejections >= _COSTLY_REJECTIONS:
            self._costly_backjumps[identifier.name] += 1
        is_postponed = self._costly_backjumps[identifier.name] >= _COSTLY_BACKJUMPS and self.postpone(identifier.name)
        self._resumed = None if is_postponed else identifier

    def postpone(self, name: str) -> bool:
        """Pin this package after the others from now on. Return whether that is a change."""
        library = self._catalog.library(name)
        # Frameworks and extensions keep their place, because their order decides which releases are chosen.
        if name in self._postponed or (library and library.role in _STAGES):
            return False
        self._postponed.add(name)
        return True

    def note_pins(self, pinned: Mapping[Identifier, Candidate]) -> None:
        self._pinned = pinned

    def find_matches(
        self,
        identifier: Identifier,
        requirements: Mapping[Identifier, Iterator[Requirement]],
        incompatibilities: Mapping[Identifier, Iterator[Candidate]],
    ) -> Callable[[], Iterator[Candidate]]:
        combined = list(requirements[identifier])
        if identifier.extras and (base := Identifier(identifier.name)) in requirements:
            combined += requirements[base]
        return functools.partial(self.matches, combined, set(incompatibilities[identifier]))

    def matches(self, requirements: Sequence[Requirement], excluded: Collection[Candidate]) -> Iterator[Candidate]:
        """Yield the candidates for the first requirement's package and extras that meet all the requirements."""
        distinct = tuple(dict.fromkeys(requirements))
        key = distinct, self._finder.preferred_runtime
        if self._substitutes.exist_for(distinct[0].name):
            candidates = self._find(distinct, functools.partial(self._substitutes.matches, pins=self._pinned))
        else:
            if key not in self._cache:
                (self._cache[key],) = itertools.tee(self._find(distinct, self._finder.matches), 1)
            candidates = copy.copy(self._cache[key])
        return itertools.filterfalse(excluded.__contains__, candidates) if excluded else candidates

    def _find(
        self, requirements: Sequence[Requirement], find: Callable[[str, Sequence[Requirement]], Iterator[Candidate]]
    ) -> Iterator[Candidate]:
        name, extras = identify(requirements[0])
        if not any(requirement.incompatibility for requirement in requirements):
            self._report(f"looking for a release of {name}")
            for candidate in find(name, requirements):
                yield candidate if candidate.extras == extras else replace(candidate, extras=extras)

    def candidates_to_try(
        self, requirements: Sequence[Requirement], excluded: Collection[Candidate]
    ) -> Iterator[Candidate]:
        """As `matches`, and tells the look-ahead of each."""
        for candidate in self.matches(requirements, excluded):
            self._look_ahead.note_attempt(candidate, requirements)
            yield candidate

    def is_satisfied_by(self, requirement: Requirement, candidate: Candidate) -> bool:
        return requirement.accepts(candidate)

    def _report(self, step: str) -> None:
        self._catalog.reporter.activity(f"{step} ({self._runtime}; {self._tried} tried so far)")

    def get_dependencies(self, candidate: Candidate) -> Iterable[Requirement]:
        if not isinstance(candidate, FilesOwner):
            self._tried += 1
            self._report(f"reading the dependencies of {candidate}")
        requirements = self.dependencies_of(candidate)
        self._look_ahead.prefetch(requirements, parent=candidate)
        return requirements


class GaveUp(Unsolvable):
    """A solve reached its limit of effort. Its `culprits` are the packages in its conflicts, and what brought them."""


def with_ancestors(names: Iterable[str], parents: Mapping[str, Candidate | None]) -> list[str]:
    """The packages, and those that brought them."""
    return reachable(names, lambda name: [parent.name] if (parent := parents.get(name)) else [])


class ConflictReporter(BaseReporter[Requirement, Candidate, Identifier]):
    """Notes who brought each package and what conflicted, and stops a solve that takes too much effort."""

    def __init__(self, pin_attempts: int | None = None, max_attempts: int | None = None) -> None:
        """After `pin_attempts` attempts, the latest conflict with a root requirement's range counts as final."""
        self._pin_attempts, self._limit = pin_attempts, min(max_attempts or MAX_ATTEMPTS, MAX_ATTEMPTS)
        #: The first conflict over each package.
        self.conflicts: dict[str, list[Edge]] = {}
        self._in_conflicts: dict[str, None] = {}
        self._with_root: list[Edge] = []
        self.parents: dict[str, Candidate | None] = {}
        self._attempts: list[Candidate] = []

    @property
    def involved(self) -> list[str]:
        """The packages that had a part in any conflict, and those that brought them."""
        return with_ancestors(self._in_conflicts, self.parents)

    def adding_requirement(self, requirement: Requirement, parent: Candidate | None) -> None:
        if parent is None or parent.name != requirement.name:
            self.parents.setdefault(requirement.name, parent)

    def rejecting_candidate(self, criterion: Criterion[Requirement, Candidate], candidate: Candidate) -> None:
        edges = [edge for edge in criterion.information if not edge.requirement.is_open] or [*criterion.information]
        self._in_conflicts |= dict.fromkeys(side.name for edge in edges for side in edge if side)
        self.conflicts.setdefault(edges[-1].requirement.name, edges)
        if self._pin_attempts and any(not edge.parent and edge.requirement.specifier for edge in criterion.information):
            self._with_root = list(criterion.information)
        self.pinning(candidate)

    def pinning(self, candidate: Candidate) -> None:
        self._attempts.append(candidate)
        if self._pin_attempts and self._with_root and len(self._attempts) > self._pin_attempts:
            raise ResolutionImpossible(self._with_root)
        if len(self._attempts) > self._limit:
            names = collections.Counter(tried.name for tried in self._attempts if not isinstance(tried, FilesOwner))
            busiest = ", ".join(name for name, _ in names.most_common(3))
            edges = next(iter(self.conflicts.values()), [])[-4:]
            causes = [Cause("conflict", f"{parent or 'The request'} needs {needed}.") for needed, parent in edges]
            gave_up = GaveUp(f"gave up after trying {self._limit} candidates; give lower bounds for {busiest}", causes)
            gave_up.culprits = tuple(self.involved)
            raise gave_up
