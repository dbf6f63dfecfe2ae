"""Lets one distribution meet a requirement on another whose modules it holds, as `triton-rocm` does for `triton`.

To the solver such a requirement has more candidates: aliases, each of which depends on one release of its substitute.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from gpuresolve.model.build import CPU
from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.finder import Finder
from gpuresolve.resolver.pypi.model import Candidate, Need


class Substitutes:
    def __init__(self, catalog: Catalog, finder: Finder) -> None:
        self._catalog, self._finder = catalog, finder

    def exist_for(self, name: str) -> bool:
        library = self._catalog.library(name)
        return library is not None and name in library.provides.values()

    def matches(self, name: str, needs: Sequence[Need], pinned: Mapping[str, Candidate]) -> Iterator[Candidate]:
        """A substitute that the environment has or is getting goes first, since the two cannot both be installed.

        Otherwise one is tried only if it is made for the runtime, so that no CPU package turns into a CUDA one.
        """
        substitutes = self._usable(name, needs)
        for substitute in filter(pinned.__contains__, substitutes):
            if all(need.accepts(pinned[substitute]) for need in needs):
                yield _alias(name, pinned[substitute])
        present = [substitute for substitute in substitutes if substitute in pinned or self._stays(substitute, needs)]
        yield from self._aliases(name, needs, present)
        yield from self._finder.matches(name, needs)
        library = self._catalog.library(name)
        tied = [substitute for substitute in substitutes if library and library.distributions[substitute]]
        yield from self._aliases(name, needs, [substitute for substitute in tied if substitute not in present])

    def _usable(self, name: str, needs: Sequence[Need]) -> list[str]:
        library, installed = self._catalog.library(name), self._catalog.installed.get(name)
        is_settled = name in self._catalog.request.direct or any(need.direct or need.candidate for need in needs)
        if library is None or is_settled or (installed and installed.fixed):
            return []
        suitable = library.distributions_for(self._finder.line.runtime)
        return [substitute for substitute in suitable if library.provides.get(substitute) == name]

    def _stays(self, substitute: str, needs: Sequence[Need]) -> bool:
        """Asking for the original by name, or for the CPU, replaces an installed substitute."""
        is_replaced = any(need.asked for need in needs) or self._catalog.request.runtime == CPU
        return substitute in self._catalog.installed and not is_replaced

    def _aliases(self, name: str, needs: Sequence[Need], substitutes: Collection[str]) -> Iterator[Candidate]:
        for substitute in substitutes:
            for candidate in self._finder.matches(substitute, [replace(need, name=substitute) for need in needs]):
                yield _alias(name, candidate)


def _alias(name: str, substitute: Candidate) -> Candidate:
    return Candidate(name, substitute.version, f"provided by {substitute.name}", provided_by=substitute.name)
