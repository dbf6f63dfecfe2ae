"""Keeps a solve from escaping a GPU framework that cannot run by stepping back to before anything needed it.

accelerate 0.0.1 needs no torch, so it would otherwise pass for the answer on every machine that torch does not suit.
"""

from collections.abc import Iterable, Sequence

from resolvelib.resolvers import ResolutionImpossible

from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.dependencies import Dependencies
from gpuresolve.resolver.pypi.finder import Finder
from gpuresolve.resolver.pypi.model import Candidate, Need, identify, is_virtual
from gpuresolve.resolver.pypi.provider import Link
from gpuresolve.rules.libraries import LIBRARIES


class BacktrackGuard:
    """Its methods raise ResolutionImpossible, with the clash that was being dodged."""

    def __init__(self, catalog: Catalog, finder: Finder, dependencies: Dependencies) -> None:
        self._catalog, self._finder, self._dependencies = catalog, finder, dependencies
        #: For a package: its newest candidate that failed over a framework, that framework's key, and the clash.
        self._failed: dict[str, tuple[Candidate, str, Sequence[Link]]] = {}

    def note_failure(self, candidate: Candidate, clash: Sequence[Link]) -> None:
        need, parent = clash[-1]
        key = self._framework(need) or (parent and need.candidate and self._framework(Need(parent.name)))
        if not key or self._catalog.library_key(candidate.name) == key:
            return
        if identify(candidate) not in self._failed and self._framework(need) and self._is_hopeless(need, key):
            raise ResolutionImpossible(list(clash))
        self._failed.setdefault(identify(candidate), (candidate, key, clash))

    def check_choice(self, choice: Candidate, needs: Iterable[Need]) -> None:
        """Early, for a package that needed the framework directly. `needs` are those on the package."""
        if identify(choice) in self._failed:
            failed, key, _ = self._failed[identify(choice)]
            if key in map(self._framework, self._dependencies.of(failed)):
                self._check(choice, needs, self._dependencies.of(choice))

    def check_solution(self, choices: dict[str, Candidate], needs: Sequence[Need]) -> None:
        """`needs` are all that the solution meets."""
        for name in filter(choices.__contains__, self._failed):
            own = (need for need in needs if identify(need) == name)
            self._check(choices[name], own, self._below(choices[name], choices))

    def _check(self, choice: Candidate, needs: Iterable[Need], brought: Iterable[Need]) -> None:
        failed, key, clash = self._failed[identify(choice)]
        was_wanted = all(need.accepts(failed) for need in needs if not need.candidate)
        if was_wanted and choice.version < failed.version and key not in map(self._framework, brought):
            raise ResolutionImpossible(list(clash))

    def _below(self, choice: Candidate, choices: dict[str, Candidate]) -> list[Need]:
        needs, seen = list(self._dependencies.of(choice)), {identify(choice)}
        for need in needs:
            if identify(need) not in seen and not is_virtual(need.name):
                seen.add(identify(need))
                needs += self._dependencies.of(choices[identify(need)])
        return needs

    def _framework(self, need: Need) -> str | None:
        libraries = self._catalog.session.rules[LIBRARIES]
        titled = (key for key, library in libraries.items() if need.name == f"<{library.title}>")
        key = self._catalog.library_key(need.name) or next(titled, need.name if need.name in libraries else None)
        return key if key and libraries[key].rule_for(need.name).role in ("framework", "extension") else None

    def _is_hopeless(self, need: Need, key: str) -> bool:
        """No release of the framework fits this runtime, so no release of what needs it can help."""
        library, runtime = self._catalog.session.rules[LIBRARIES][key], self._finder.line.runtime
        names = [] if need.objection else [need.name, *library.distributions_for(runtime)]
        return not any(next(self._finder.matches(name, [Need(name)]), None) for name in names)
