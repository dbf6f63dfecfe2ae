"""Lets one distribution meet a requirement on another whose modules it holds, as `triton-rocm` does for `triton`.

To the solver such a requirement has more candidates: aliases, each of which depends on one release of its substitute.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from gpuresolve.model.build import CPU
from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.finder import Finder
from gpuresolve.resolver.pypi.model import Candidate, Identifier, Requirement


class Substitutes:
    def __init__(self, catalog: Catalog, finder: Finder) -> None:
        self._catalog, self._finder = catalog, finder

    def exist_for(self, name: str) -> bool:
        library = self._catalog.library(name)
        return library is not None and name in library.provides.values()

    def matches(
        self, name: str, requirements: Sequence[Requirement], pins: Mapping[Identifier, Candidate]
    ) -> Iterator[Candidate]:
        """A substitute that the environment has or is getting goes first, since the two cannot both be installed.

        Otherwise one is tried only if it is made for the runtime, so that no CPU package turns into a CUDA one.
        """
        substitutes = self._usable(name, requirements)
        pinned = {substitute: pin for substitute in substitutes if (pin := pins.get(Identifier(substitute)))}
        for pin in pinned.values():
            if all(requirement.accepts(pin) for requirement in requirements):
                yield _alias(name, pin)
        # Asking for the original by name, or for the CPU, replaces an installed substitute.
        is_replaced = any(requirement.requested for requirement in requirements) or self._catalog.request.runtime == CPU
        staying = () if is_replaced else self._catalog.installed
        present = [substitute for substitute in substitutes if substitute in pinned or substitute in staying]
        yield from self._aliases(name, requirements, present)
        yield from self._finder.matches(name, requirements)
        library = self._catalog.library(name)
        tied = [substitute for substitute in substitutes if library and library.distributions[substitute]]
        yield from self._aliases(name, requirements, [substitute for substitute in tied if substitute not in present])

    def _usable(self, name: str, requirements: Sequence[Requirement]) -> list[str]:
        library, installed = self._catalog.library(name), self._catalog.installed.get(name)
        is_settled = any(requirement.direct or requirement.candidate for requirement in requirements)
        if library is None or is_settled or name in self._catalog.request.direct or (installed and installed.fixed):
            return []
        suitable = library.distributions_for(self._finder.fork.runtime)
        return [substitute for substitute in suitable if library.provides.get(substitute) == name]

    def _aliases(
        self, name: str, requirements: Sequence[Requirement], substitutes: Collection[str]
    ) -> Iterator[Candidate]:
        for substitute in substitutes:
            renamed = [replace(requirement, name=substitute) for requirement in requirements]
            yield from (_alias(name, candidate) for candidate in self._finder.matches(substitute, renamed))


def _alias(name: str, substitute: Candidate) -> Candidate:
    return Candidate(name, substitute.version, f"provided by {substitute.name}", provided_by=substitute.name)
