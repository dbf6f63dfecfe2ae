"""Stops a solve from avoiding a GPU framework that cannot run by backtracking to releases that do not depend on it.

accelerate 0.0.1 needs no torch, so it would otherwise pass for the answer on every machine that torch does not suit.
sglang 0.5.2 keeps its whole server behind an extra, so it is no stand-in for a later release that cannot be installed.
"""

from collections.abc import Iterable, Sequence

from resolvelib.resolvers import ResolutionImpossible

from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.dependencies import Dependencies
from gpuresolve.resolver.pypi.finder import Finder
from gpuresolve.resolver.pypi.model import Candidate, Identifier, Requirement, UnsupportedLibrary, identify
from gpuresolve.resolver.pypi.provider import Edge
from gpuresolve.resolver.ranking import lacks_most_dependencies
from gpuresolve.rules.libraries import LIBRARIES
from gpuresolve.util.graphs import reachable


class BacktrackGuard:
    """Watches one search. Its methods raise ResolutionImpossible with the conflict that backtracking would hide."""

    def __init__(self, catalog: Catalog, finder: Finder, dependencies: Dependencies) -> None:
        self._catalog, self._finder, self._dependencies = catalog, finder, dependencies
        self._requested = {self._framework(Requirement(name)) for name in catalog.requested}
        #: For a package: its newest candidate that failed over a framework, that framework's key, and the conflict.
        self._failed: dict[Identifier, tuple[Candidate, str, Sequence[Edge]]] = {}
        #: The same for a candidate that depends on a framework and failed over something else.
        self._failed_otherwise: dict[Identifier, tuple[Candidate, Sequence[Edge]]] = {}

    def note_failure(self, candidate: Candidate, conflict: Sequence[Edge]) -> None:
        requirement, parent = conflict[-1]
        required = self._framework(requirement)
        key = required or (parent and requirement.candidate and self._framework(Requirement(parent.name)))
        if not key or self._catalog.library_key(candidate.name) == key:
            if any(map(self._framework, self._dependencies.of(candidate))):
                self._failed_otherwise.setdefault(identify(candidate), (candidate, conflict))
            return
        if required and identify(candidate) not in self._failed and self._has_no_usable_release(requirement, key):
            raise ResolutionImpossible(list(conflict))
        self._failed.setdefault(identify(candidate), (candidate, key, conflict))

    def check_choice(self, choice: Candidate, requirements: Sequence[Requirement]) -> None:
        """Check a new pin whose newer release needed the framework directly. `requirements` are those on the pin."""
        if identify(choice) in self._failed_otherwise:
            failed, conflict = self._failed_otherwise[identify(choice)]
            if _replaces(choice, failed, requirements) and self._lacks_most_dependencies(choice, failed):
                raise ResolutionImpossible(list(conflict))
        if identify(choice) in self._failed:
            failed, key, _ = self._failed[identify(choice)]
            if key in map(self._framework, self._dependencies.of(failed)):
                self._check(choice, requirements, self._dependencies.of(choice))

    def check_solution(self, choices: dict[Identifier, Candidate], requirements: Sequence[Requirement]) -> None:
        """Check indirect dependencies too. `requirements` are all those that the solution meets."""
        for name in filter(choices.__contains__, self._failed):
            own = (requirement for requirement in requirements if identify(requirement) == name)
            below = reachable([name], lambda parent: map(identify, self._dependencies.of(choices[parent])))
            brought = (requirement for parent in below for requirement in self._dependencies.of(choices[parent]))
            self._check(choices[name], own, brought)

    def _check(self, choice: Candidate, requirements: Iterable[Requirement], brought: Iterable[Requirement]) -> None:
        failed, key, conflict = self._failed[identify(choice)]
        if not _replaces(choice, failed, requirements) or key in map(self._framework, brought):
            return
        # The older release is accepted if it is a GPU build, or is similar and the framework was requested anyway.
        if not choice.is_for_gpu and (key not in self._requested or self._lacks_most_dependencies(choice, failed)):
            raise ResolutionImpossible(list(conflict))

    def _lacks_most_dependencies(self, choice: Candidate, failed: Candidate) -> bool:
        """Whether it needs no framework, and fewer than half of the other packages that the newer release needs."""
        needed = self._dependencies.of(choice)
        if choice.is_for_gpu or any(map(self._framework, needed)):
            return False
        newer = {requirement.name for requirement in self._dependencies.of(failed) if not self._framework(requirement)}
        return lacks_most_dependencies((requirement.name for requirement in needed), newer)

    def _framework(self, requirement: Requirement) -> str | None:
        """Return the key of the required library, if it is a framework or is compiled against one."""
        name = requirement.library_key if isinstance(requirement, UnsupportedLibrary) else requirement.name
        key = self._catalog.library_key(requirement.name) or name
        library = self._catalog.rules[LIBRARIES].get(key)
        return key if library and library.rule_for(requirement.name).is_framework_or_extension else None

    def _has_no_usable_release(self, requirement: Requirement, key: str) -> bool:
        """Whether no release of the framework fits this runtime. Backtracking on its dependents cannot help then."""
        library, runtime = self._catalog.rules[LIBRARIES][key], self._finder.fork.runtime
        names = [] if requirement.incompatibility else [requirement.name, *library.distributions_for(runtime)]
        return not any(self._finder.best(Requirement(name)) for name in names)


def _replaces(choice: Candidate, failed: Candidate, requirements: Iterable[Requirement]) -> bool:
    """Whether `choice` is an older release, taken although nothing asked for one."""
    was_wanted = all(requirement.accepts(failed) for requirement in requirements if not requirement.candidate)
    return was_wanted and choice.version < failed.version
