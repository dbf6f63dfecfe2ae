"""Stops a solve from avoiding a GPU framework that cannot run by backtracking to releases that do not depend on it.

accelerate 0.0.1 needs no torch, so it would otherwise pass for the answer on every machine that torch does not suit.
"""

from collections.abc import Iterable, Sequence

from resolvelib.resolvers import ResolutionImpossible

from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.dependencies import Dependencies
from gpuresolve.resolver.pypi.finder import Finder
from gpuresolve.resolver.pypi.model import (
    Candidate,
    Identifier,
    Requirement,
    UnsupportedLibrary,
    VirtualRequirement,
    identify,
)
from gpuresolve.resolver.pypi.provider import Link
from gpuresolve.rules.libraries import LIBRARIES


class BacktrackGuard:
    """Its methods raise ResolutionImpossible, with the conflict that the backtracking would have hidden."""

    def __init__(self, catalog: Catalog, finder: Finder, dependencies: Dependencies) -> None:
        self._catalog, self._finder, self._dependencies = catalog, finder, dependencies
        #: For a package: its newest candidate that failed over a framework, that framework's key, and the conflict.
        self._failed: dict[Identifier, tuple[Candidate, str, Sequence[Link]]] = {}

    def note_failure(self, candidate: Candidate, conflict: Sequence[Link]) -> None:
        requirement, parent = conflict[-1]
        required = self._framework(requirement)
        key = required or (parent and requirement.candidate and self._framework(Requirement(parent.name)))
        if not key or self._catalog.library_key(candidate.name) == key:
            return
        if required and identify(candidate) not in self._failed and self._is_hopeless(requirement, key):
            raise ResolutionImpossible(list(conflict))
        self._failed.setdefault(identify(candidate), (candidate, key, conflict))

    def check_choice(self, choice: Candidate, requirements: Iterable[Requirement]) -> None:
        """Check a new pin whose newer release needed the framework directly. `requirements` are those on the pin."""
        if identify(choice) in self._failed:
            failed, key, _ = self._failed[identify(choice)]
            if key in map(self._framework, self._dependencies.of(failed)):
                self._check(choice, requirements, self._dependencies.of(choice))

    def check_solution(self, choices: dict[Identifier, Candidate], requirements: Sequence[Requirement]) -> None:
        """Check indirect dependencies too. `requirements` are all those that the solution meets."""
        for name in filter(choices.__contains__, self._failed):
            own = (requirement for requirement in requirements if identify(requirement) == name)
            self._check(choices[name], own, self._below(choices[name], choices))

    def _check(self, choice: Candidate, requirements: Iterable[Requirement], brought: Iterable[Requirement]) -> None:
        failed, key, conflict = self._failed[identify(choice)]
        was_wanted = all(requirement.accepts(failed) for requirement in requirements if not requirement.candidate)
        if was_wanted and choice.version < failed.version and key not in map(self._framework, brought):
            raise ResolutionImpossible(list(conflict))

    def _below(self, choice: Candidate, choices: dict[Identifier, Candidate]) -> list[Requirement]:
        requirements, seen = list(self._dependencies.of(choice)), {identify(choice)}
        for requirement in requirements:
            if identify(requirement) not in seen and not isinstance(requirement, VirtualRequirement):
                seen.add(identify(requirement))
                requirements += self._dependencies.of(choices[identify(requirement)])
        return requirements

    def _framework(self, requirement: Requirement) -> str | None:
        """Return the key of the required library, if it is a framework or is compiled against one."""
        libraries = self._catalog.session.rules[LIBRARIES]
        name = requirement.library_key if isinstance(requirement, UnsupportedLibrary) else requirement.name
        key = self._catalog.library_key(requirement.name) or name
        role = libraries[key].rule_for(requirement.name).role if key in libraries else None
        return key if role in ("framework", "extension") else None

    def _is_hopeless(self, requirement: Requirement, key: str) -> bool:
        """No release of the framework fits this runtime, so no release of what needs it can help."""
        library, runtime = self._catalog.session.rules[LIBRARIES][key], self._finder.fork.runtime
        names = [] if requirement.incompatibility else [requirement.name, *library.distributions_for(runtime)]
        return not any(self._finder.best(Requirement(name)) for name in names)
