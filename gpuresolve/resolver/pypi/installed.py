"""Finds the installed packages outside a solution that it would break, or that must be removed."""

import functools

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuresolve.compat.gpu_use import needs_torch
from gpuresolve.compat.torch_symbols import comparable_symbols
from gpuresolve.model.build import CPU
from gpuresolve.model.request import Installed
from gpuresolve.resolver.pypi.solver import Solution
from gpuresolve.resolver.pypi.sonames import supplying
from gpuresolve.resolver.pypi.torch_extensions import TORCH, mismatch
from gpuresolve.rules.libraries import LIBRARIES, provided_name
from gpuresolve.util.requires_dist import applicable_requirements, requirement_name


class InstalledPackages:
    def __init__(self, solution: Solution) -> None:
        self._solution, self._catalog = solution, solution.solver.catalog
        self._unmentioned = {
            name: installed for name, installed in self._catalog.installed.items() if name not in solution.chosen
        }
        self._replaced = {
            name
            for name, candidate in solution.chosen.items()
            if name in self._catalog.installed and not candidate.installed
        }

    def disturbed(self) -> list[tuple[Requirement, Requirement]]:
        """Return a pair for each package that the solution would break: its pin, and an open requirement."""
        disturbed = []
        for name, installed in sorted(self._unmentioned.items()):
            if name in self._clashing and self._is_wanted(name):
                successor = Requirement(self._successor(name))
                disturbed.append((successor if successor.name != name else _pin(installed), successor))
            elif name not in self.removed and self._is_broken(installed):
                disturbed.append((_pin(installed), Requirement(name)))
        return disturbed

    @functools.cached_property
    def removed(self) -> frozenset[str]:
        """GPU libraries that clash with the solution, or that only the builds being replaced needed."""
        gone = set(self._clashing)
        while orphans := {name for name in self._unmentioned.keys() - gone if self._is_orphan(name, gone)}:
            gone |= orphans
        packages = (self._unmentioned[name] for name in gone)
        return frozenset(package.name for package in packages if not (package.fixed or package.inherited))

    @functools.cached_property
    def _clashing(self) -> frozenset[str]:
        catalog, chosen = self._catalog, self._solution.chosen
        lines = {
            candidate.runtime.line
            for candidate in chosen.values()
            if candidate.runtime and candidate.runtime.release and not candidate.falls_back_to_cpu
            if self._solution.solver.decisions.binds_runtime(candidate)
        }
        claimed = {catalog.library_key(name) for name in chosen}

        def clashes(name: str) -> bool:
            library = catalog.library(name)
            if library is None or library.has_own_runtime:
                return False
            if library.exclusive and catalog.library_key(name) in claimed:
                return True
            runtime = catalog.installed_candidate(self._unmentioned[name]).runtime
            return bool(lines and runtime and runtime != CPU and not any(runtime.agrees(line) for line in lines))

        return frozenset(filter(clashes, self._unmentioned))

    def _is_wanted(self, name: str) -> bool:
        """Whether a clashing package is reinstalled for the new runtime: a framework, or a library nothing requires."""
        library = self._catalog.library(name)
        assert library
        if self._catalog.library_key(name) in map(self._catalog.library_key, self._solution.chosen):
            return False
        return not library.is_runtime_part or (bool(library.request) and name not in self._required_by)

    def _successor(self, name: str) -> str:
        key = self._catalog.library_key(name)
        return key if key and self._catalog.rules[LIBRARIES][key].request else name

    def _is_orphan(self, name: str, gone: set[str]) -> bool:
        library = self._catalog.library(name)
        if library is None or not library.is_runtime_part or library.is_neutral(name):
            return False
        users = self._required_by.get(name, set())
        return bool(users) and users <= self._replaced | gone

    @functools.cached_property
    def _required_by(self) -> dict[str, set[str]]:
        """A GPU library's extras count, since nothing records which of them a package was installed with."""
        users: dict[str, set[str]] = {}
        for installed in self._catalog.installed.values():
            if self._catalog.library(installed.name):
                names = map(requirement_name, installed.requires)
            else:
                names = map(canonicalize_name, (requirement.name for requirement in self._requirements(installed)))
            for name in names:
                users.setdefault(name, set()).add(installed.name)
        return users

    def _is_broken(self, installed: Installed) -> bool:
        """Whether this solution breaks the package. Requirements that were already unmet do not count."""
        if not self._replaced and not self._clashing:
            return False
        if self._loses_what_it_links(installed):
            return True
        chosen, library = self._solution.chosen, self._catalog.library(installed.name)
        if library and library.follows in self._replaced:
            runtime = self._catalog.installed_candidate(installed).runtime
            if not library.suits_framework(installed.version, runtime, chosen[library.follows].runtime):
                return True
            pairing = library.framework_requirement(installed.version, runtime)
            if pairing and chosen[library.follows].version not in pairing.specifier:
                return True
        for requirement in self._requirements(installed):
            name: str = canonicalize_name(requirement.name)
            if name not in self._catalog.installed:
                name = self._installed_substitutes.get(name, name)
            if name in self.removed:
                return True
            was_met = name in self._replaced and self._catalog.installed[name].version in requirement.specifier
            if was_met and chosen[name].version not in requirement.specifier:
                return True
        return False

    def _loses_what_it_links(self, installed: Installed) -> bool:
        """Whether the solution takes away a soname or torch symbols that its binaries need and its metadata omits."""
        if not (TORCH in self._replaced or self.removed):
            return False
        catalog = self._catalog
        candidate = catalog.installed_candidate(installed)
        if candidate.linkage is None:
            return False
        if TORCH in self._replaced and needs_torch(candidate.linkage):
            torches = catalog.installed_candidate(catalog.installed[TORCH]), self._solution.chosen[TORCH]
            symbols = comparable_symbols(candidate.linkage, candidate.runtime)
            before, after = (mismatch(symbols, torch, catalog) for torch in torches)
            if after and not before:
                return True
        return candidate.runtime is not None and any(
            supplier.name in self.removed
            for soname in candidate.linkage.requires
            for supplier in supplying(soname, catalog, candidate.runtime)
        )

    @functools.cached_property
    def _installed_substitutes(self) -> dict[str | None, str]:
        return {provided_name(name, self._catalog.rules): name for name in self._catalog.installed}

    def _requirements(self, installed: Installed) -> list[Requirement]:
        """Its requirements on the target, without those of extras."""
        lines, markers = installed.requires, self._catalog.markers
        return self._catalog.once(("requires", lines), lambda: list(applicable_requirements(lines, markers)))


def _pin(installed: Installed) -> Requirement:
    return Requirement(f"{installed.name}=={installed.version.public}")
