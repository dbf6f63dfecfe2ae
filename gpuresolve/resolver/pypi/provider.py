"""resolvelib's view of one solve."""

import collections
import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from resolvelib import AbstractProvider, BaseReporter
from resolvelib.resolvers import Criterion
from resolvelib.structs import RequirementInformation

from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.dependencies import Dependencies
from gpuresolve.resolver.pypi.finder import Finder
from gpuresolve.resolver.pypi.model import Candidate, Requirement, identify, is_virtual
from gpuresolve.resolver.pypi.substitutes import Substitutes
from gpuresolve.util.errors import Cause, GpuresolveError, Refusal

Link = RequirementInformation[Requirement, Candidate]

#: The limit on a solve's effort: how many candidates it may try.
MAX_ATTEMPTS = 20_000
# What is compiled against a framework constrains it most, so it is decided first.
_STAGES = {"extension": 1, "framework": 2}


class Provider(AbstractProvider[Requirement, Candidate, str]):
    def __init__(
        self, catalog: Catalog, finder: Finder, dependencies: Dependencies, dependents: Sequence[str], pool: Executor
    ) -> None:
        """`leaders` are the packages to decide first, in that order."""
        self._catalog, self._finder, self._dependencies, self._pool = catalog, finder, dependencies, pool
        self._dependents = {name: place for place, name in enumerate(dependents)}
        self._substitutes = Substitutes(catalog, finder)
        self._pinned: Mapping[str, Candidate] = {}
        self._resumed: str | None = None
        self._foreseen: set[tuple[str, object]] = set()
        self.finished = False

    def identify(self, requirement_or_candidate: Requirement | Candidate) -> str:
        return identify(requirement_or_candidate)

    def get_preference(
        self,
        identifier: str,
        resolutions: Mapping[str, Candidate],
        candidates: Mapping[str, Iterator[Candidate]],
        information: Mapping[str, Iterator[Link]],
        backtrack_causes: Sequence[Link],
    ) -> Any:
        name = identifier.partition("[")[0]
        requirements = [link.requirement for link in information[identifier]]
        library = self._catalog.library(name)
        stage = 0 if name in self._dependents else _STAGES.get(library.role if library else "", 3)
        capped = any(
            clause.operator in ("<", "<=", "~=", "==")
            for requirement in requirements
            for clause in requirement.specifier
        )
        return (
            # Last, when it is known whether something else has brought a substitute.
            self._substitutes.exist_for(name),
            not any(requirement.is_pin for requirement in requirements),
            stage,
            self._dependents.get(name, 0),
            not capped,
            name,
            name == identifier,
        )

    def narrow_requirement_selection(
        self,
        identifiers: Iterable[str],
        resolutions: Mapping[str, Candidate],
        candidates: Mapping[str, Iterator[Candidate]],
        information: Mapping[str, Iterator[Link]],
        backtrack_causes: Sequence[Link],
    ) -> Iterable[str]:
        pending = list(identifiers)
        resumed, self._resumed = self._resumed, None
        return [resumed] if resumed and resumed in pending else pending

    def note_backjump(self, identifier: str) -> None:
        """The search goes on with this package's next candidate."""
        self._resumed = identifier

    def note_pins(self, pinned: Mapping[str, Candidate]) -> None:
        """The choices made so far."""
        self._pinned = pinned

    def find_matches(
        self,
        identifier: str,
        requirements: Mapping[str, Iterator[Requirement]],
        incompatibilities: Mapping[str, Iterator[Candidate]],
    ) -> Callable[[], Iterator[Candidate]]:
        combined = list(requirements[identifier])
        if combined[0].extras and combined[0].name in requirements:
            combined += requirements[combined[0].name]
        return self.matches(combined, set(incompatibilities[identifier]))

    def matches(
        self, requirements: Sequence[Requirement], excluded: Collection[Candidate]
    ) -> Callable[[], Iterator[Candidate]]:
        """The candidates for the first need's package, with its extras, that meet all the needs."""
        name, extras = requirements[0].name, requirements[0].extras

        def matches() -> Iterator[Candidate]:
            found = (
                ()
                if any(requirement.incompatibility for requirement in requirements)
                else self._candidates(name, requirements)
            )
            extended = (
                candidate if candidate.extras == extras else replace(candidate, extras=extras) for candidate in found
            )
            return (candidate for candidate in extended if candidate not in excluded)

        return matches

    def _candidates(self, name: str, requirements: Sequence[Requirement]) -> Iterator[Candidate]:
        if self._substitutes.exist_for(name):
            return self._substitutes.matches(name, requirements, self._pinned)
        return self._finder.matches(name, requirements)

    def is_satisfied_by(self, requirement: Requirement, candidate: Candidate) -> bool:
        return requirement.accepts(candidate)

    def get_dependencies(self, candidate: Candidate) -> Iterable[Requirement]:
        requirements = [] if is_virtual(candidate.name) else self._dependencies.of(candidate)
        self.foresee(requirements)
        return requirements

    def foresee(self, requirements: Iterable[Requirement]) -> None:
        """Fetch in the background what these needs are likely to come to."""
        for requirement in requirements:
            key = (identify(requirement), requirement.specifier)
            if key not in self._foreseen and not (
                self.finished or requirement.candidate or requirement.direct or requirement.incompatibility
            ):
                self._foreseen.add(key)
                self._pool.submit(self._look_ahead, requirement)

    def _look_ahead(self, requirement: Requirement) -> None:
        if self.finished or requirement.name in self._catalog.request.direct:
            return
        # The solve meets any fault again if it matters.
        with contextlib.suppress(GpuresolveError, OSError):
            likely = next(self._finder.matches(requirement.name, [requirement]), None)
            if likely and not (likely.file and likely.file.is_source):
                self.foresee(self._dependencies.of(replace(likely, extras=requirement.extras)))


class Watcher(BaseReporter[Requirement, Candidate, str]):
    """Notes who brought each package, and stops a solve that takes too much effort."""

    def __init__(self) -> None:
        self.parents: dict[str, Candidate | None] = {}
        self._attempts: list[str] = []
        self._first_clash: list[Cause] = []

    def adding_requirement(self, requirement: Requirement, parent: Candidate | None) -> None:
        if parent is None or parent.name != requirement.name:
            self.parents.setdefault(requirement.name, parent)

    def rejecting_candidate(self, criterion: Criterion[Requirement, Candidate], candidate: Candidate) -> None:
        if not self._first_clash:
            links = (link for link in criterion.information if not link.requirement.is_open)
            self._first_clash = [
                Cause("conflict", f"{by or 'The request'} needs {requirement}.") for requirement, by in links
            ][-4:]
        self.pinning(candidate)

    def pinning(self, candidate: Candidate) -> None:
        self._attempts.append(candidate.name)
        if len(self._attempts) > MAX_ATTEMPTS:
            busiest = ", ".join(
                name for name, _ in collections.Counter(self._attempts).most_common(3) if not is_virtual(name)
            )
            raise Refusal(
                f"gave up after trying {MAX_ATTEMPTS} candidates; give lower bounds for {busiest}", self._first_clash
            )
