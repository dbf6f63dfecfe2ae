"""Solves a request within one runtime."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import field, replace
from functools import cached_property
from itertools import chain
from typing import Any

from packaging.requirements import Requirement as PackagingRequirement
from resolvelib import ResolutionImpossible

from gpuresolve.compat.driver_jit import driver_jit_compilers
from gpuresolve.fetch.pypi.listing import Release
from gpuresolve.model.build import CPU, Runtime
from gpuresolve.model.linkage import BuildFacts
from gpuresolve.resolver.eras import Gap
from gpuresolve.resolver.pypi.backjumping import resolve_candidates
from gpuresolve.resolver.pypi.backtrack_guard import BacktrackGuard
from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.decisions import Decisions
from gpuresolve.resolver.pypi.dependencies import Dependencies
from gpuresolve.resolver.pypi.finder import Finder
from gpuresolve.resolver.pypi.look_ahead import LookAhead
from gpuresolve.resolver.pypi.model import Candidate, FilesOwner, Requirement, RuntimeFork, VirtualRequirement
from gpuresolve.resolver.pypi.names import Names
from gpuresolve.resolver.pypi.provider import ConflictReporter, Edge, MatchCache, Provider
from gpuresolve.resolver.pypi.releases import ReleaseOrder
from gpuresolve.resolver.ranking import dependencies_of
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import Fault


@dataclass(frozen=True)
class RootRequirements:
    """The requirements and constraints that a solve starts from."""

    requested: tuple[PackagingRequirement, ...]
    constraints: tuple[PackagingRequirement, ...] = ()
    #: Installed packages that were not asked for, but must go on working.
    installed: tuple[PackagingRequirement, ...] = ()
    #: Keys of libraries that were asked for, and that the packages which can use them must be able to use.
    partners: frozenset[str] = frozenset()
    #: How many candidates to try before failing over a conflict with a pin, for a caller that can free the pin.
    pin_attempts: int | None = None
    #: Another order than newest first, such as one that keeps packages near an earlier time.
    order: ReleaseOrder | None = None
    #: The runtime of the torch that an earlier solve chose, for packages that load a library named for it.
    torch_runtime: Runtime | None = None
    #: Optional parts of extras, which an earlier solve could not get.
    left_out: frozenset[str] = frozenset()
    #: A lower limit on the effort than usual.
    max_attempts: int | None = None


@dataclass(frozen=True)
class Solution:
    solver: "Solver"
    chosen: Mapping[str, Candidate]
    #: Each package's direct dependencies, those of its extras included.
    graph: Mapping[str, frozenset[str]]
    #: The candidates again, with one more for each set of extras in use.
    pins: tuple[Candidate, ...]
    #: Why a newer release was passed over, where only the solver knows.
    notes: tuple[str, ...] = ()
    #: The dependencies for which an older major was preferred, to suit an old dependent.
    gaps: tuple[Gap, ...] = ()

    @cached_property
    def requested(self) -> frozenset[str]:
        """The distributions that the requested names stand for."""
        return frozenset(root.name for root in self.solver.roots)

    def extras_of(self, name: str) -> frozenset[str]:
        """The extras of a package that are in use."""
        return frozenset(extra for pin in self.pins if pin.name == name for extra in pin.extras)


@dataclass(frozen=True)
class Failure:
    solver: "Solver"
    #: The requirements on one package that could not all be met, each with the candidate that has it.
    conflict: Sequence[Edge] = ()
    #: Who first asked for each package.
    parents: Mapping[str, Candidate | None] = field(default_factory=dict)
    fault: Fault | None = None
    #: The first conflict over each package, and the packages that had a part in any conflict or brought one that had.
    conflicts: Sequence[Sequence[Edge]] = ()
    involved: Sequence[str] = ()


class Solver:
    def __init__(
        self,
        catalog: Catalog,
        fork: RuntimeFork,
        root_requirements: RootRequirements,
        jit_compilers: frozenset[str] = frozenset(),
    ) -> None:
        self.catalog, self.fork, self.root_requirements = catalog, fork, root_requirements
        self._jit_compilers = jit_compilers
        self.names = Names(catalog, fork, root_requirements.requested)
        self.decisions = Decisions(
            catalog, fork, jit_compilers=jit_compilers, torch_runtime=root_requirements.torch_runtime
        )
        self.dependencies = Dependencies(
            catalog, self.names, self.decisions, root_requirements.partners, root_requirements.left_out
        )
        constraints: dict[str, list[Requirement]] = {}
        for parsed in root_requirements.constraints:
            for requirement in self.names.requirements(parsed, requested=True)[:1]:
                constraints.setdefault(requirement.name, []).append(replace(requirement, requested=None))
        self.names.used_runtime = False
        self.finder = Finder(catalog, self.decisions, constraints, root_requirements.order)
        self._matches: MatchCache = {}
        mapped = [self.names.requirements(parsed, requested=True) for parsed in root_requirements.requested]
        #: One requirement for each thing asked for, in the order asked.
        self.roots = self._requested = [requirements[0] for requirements in mapped if requirements]
        mapped += map(self._installed_requirements, root_requirements.installed)
        self.requirements = list(self.dependencies.with_bases(chain.from_iterable(mapped)))

    def _installed_requirements(self, requirement: PackagingRequirement) -> list[Requirement]:
        installed = self.catalog.installed.get(requirement.name)
        if installed and installed.is_direct and not self.catalog.library(installed.name):
            return [Requirement(installed.name, candidate=self.catalog.installed_candidate(installed))]
        return self.names.requirements(requirement)

    @property
    def depends_on_runtime(self) -> bool:
        return self.names.used_runtime or self.decisions.used_runtime or self.finder.used_runtime

    def best(self, requirement: Requirement) -> Candidate | None:
        return self.finder.best(requirement)

    def releases(self, name: str) -> Sequence[Release]:
        return self.catalog.releases(name, self.fork.wanted)

    def solve(self) -> Solution | Failure:
        scratch = Solver(self.catalog, self.fork, self.root_requirements, self._jit_compilers)
        try:
            with closing(LookAhead(self.catalog, scratch.finder, scratch.dependencies)) as look_ahead:
                result = self._solve_and_refine(look_ahead)
        except Fault as fault:
            return Failure(self, fault=fault)
        if isinstance(result, Failure):
            return self._without_optional_parts(result)
        return self._with_usable_partners(result)

    def _solve_with(self, **changes: Any) -> Solution | Failure:
        return Solver(self.catalog, self.fork, replace(self.root_requirements, **changes), self._jit_compilers).solve()

    def _without_optional_parts(self, failure: Failure) -> Solution | Failure:
        """Solve again without a failing optional part, such as the TensorRT in TensorFlow 2.15's GPU extra."""
        contested = {*failure.involved, *(edge.requirement.name for edge in failure.conflict)}
        left_out = self.root_requirements.left_out
        for name in sorted(contested - left_out):
            parent = failure.parents.get(name)
            library = self.catalog.library(parent.name) if parent else None
            for feature, parts in library.optional_parts.items() if library else ():
                if name in parts:
                    result = self._solve_with(left_out=left_out.union(parts))
                    note = f"{feature} is left out: {parent} works without it, and its {name} cannot be installed"
                    return replace(result, notes=(*result.notes, note)) if isinstance(result, Solution) else result
        return failure

    def _with_usable_partners(self, solution: Solution) -> Solution:
        """Solve again if a package cannot use a requested library, such as the newest CuPy with an old cuTENSOR."""
        roots = {self.catalog.library_key(root.name): solution.chosen[root.name] for root in self.roots}
        unusable = {
            wanted.name: f"{candidate} was passed over: it takes only {wanted}, and could not use {roots[wanted.name]}"
            for candidate in solution.chosen.values()
            for wanted in self.dependencies.partners(candidate)
            if wanted.name in roots and roots[wanted.name].version not in wanted.specifier
        }
        if unusable.keys() <= self.root_requirements.partners:
            return solution
        stricter = self._solve_with(partners=self.root_requirements.partners.union(unusable))
        return replace(stricter, notes=tuple(unusable.values())) if isinstance(stricter, Solution) else solution

    def _solve_and_refine(self, look_ahead: LookAhead) -> Solution | Failure:
        """Solve, and solve again if the first solution shows a better order or a limit on the compilers."""
        if unfit := next(filter(self._is_unfit_pin, self.requirements), None):
            return Failure(self, [Edge(unfit, None)], {unfit.name: None})
        look_ahead.prefetch(self.requirements)
        self.finder.on_prereleases = look_ahead.prefetch_offers
        self._keep_gpu_extras()
        depended_on = self._direct_dependencies()
        result = self._attempt(depended_on, look_ahead)
        if isinstance(result, Failure):
            return result
        keys = map(self.catalog.library_key, result.chosen)
        jit_compilers = driver_jit_compilers(keys, result.chosen, self.catalog.rules)
        if any(self.catalog.library_key(name) in jit_compilers - self._jit_compilers for name in result.chosen):
            look_ahead.close()
            return Solver(self.catalog, self.fork, self.root_requirements, jit_compilers).solve()
        if torch_runtime := self._runtime_for_variants(result):
            look_ahead.close()
            return self._solve_with(torch_runtime=torch_runtime)
        indirect = self.depended_on(result) - depended_on
        self.finder.preferred_runtime = self._mismatched_framework_runtime(result)
        held_back = (self.best(root) != result.chosen[root.name] for root in self.roots)
        if self.finder.preferred_runtime or (indirect and any(held_back)):
            again = self._attempt(depended_on | indirect, look_ahead)
            return again if isinstance(again, Solution) else result
        return result

    def _is_unfit_pin(self, root: Requirement) -> bool:
        """Whether a pinned framework has no usable build. That is common, and is checked before the full solve."""
        library = self.catalog.library(root.name)
        if not (library and library.is_framework_or_extension and root.has_upper_bound):
            return False
        has_other_source = root.name in self.catalog.request.direct or root.name in library.provides.values()
        return not has_other_source and self.best(root) is None

    def _runtime_for_variants(self, solution: Solution) -> Runtime | None:
        """Return torch's runtime if a package like bitsandbytes was checked by another library than it would load."""
        torch = solution.chosen.get("torch")
        if self.root_requirements.torch_runtime or self.fork.on_cpu or not (torch and torch.runtime):
            return None
        for candidate in solution.chosen.values():
            if candidate.build and candidate.linkage and candidate.linkage.variants:
                loaded = BuildFacts(candidate.build, candidate.linkage).for_runtime(torch.runtime)
                if loaded and loaded.build != candidate.build:
                    return torch.runtime
        return None

    def _keep_gpu_extras(self) -> None:
        """Require the extras that bring GPU support, or `jax[cuda12]` could backtrack to a release without one."""
        for root in self.roots:
            best = self.finder.best_unless_direct(root) if root.extras else None
            for extra in root.extras:
                if best and best.is_wheel and self.dependencies.brings_gpu_package(best, extra):
                    self.dependencies.gpu_extras[root.name] |= {extra}

    def depended_on(self, solution: Solution) -> set[str]:
        """The packages asked for that another of them depends on."""
        graph = solution.graph
        below = {root.name: dependencies_of(root.name, lambda name: graph.get(name, ())) for root in self.roots}
        return {name for name in below for root in below if name in below[root] and root not in below[name]}

    def _direct_dependencies(self) -> set[str]:
        """Estimate `depended_on` before there is a solution, from the best candidate of each requested package."""
        names: set[str] = set()
        for root in self.roots if len(self.roots) > 1 else ():
            best = self.finder.best_unless_direct(root)
            if best and not best.is_sdist:
                names |= {requirement.name for requirement in self.dependencies.of(best)} - {root.name}
        return names

    def _mismatched_framework_runtime(self, solution: Solution) -> Runtime | None:
        """Return a framework's runtime if one of its companions got a build for a different, tolerated runtime."""
        for candidate in solution.chosen.values():
            library = self.catalog.library(candidate.name)
            framework = solution.chosen.get(library.follows or "") if library else None
            if framework and candidate.runtime and framework.runtime not in (candidate.runtime, CPU):
                return framework.runtime
        return None

    def _attempt(self, depended_on: set[str], look_ahead: LookAhead) -> Solution | Failure:
        dependents = [root.name for root in self.roots if root.name not in depended_on]
        provider = Provider(self.catalog, self.finder, self.dependencies, dependents, look_ahead, self._matches)
        reporter = ConflictReporter(self.root_requirements.pin_attempts, self.root_requirements.max_attempts)
        guard = BacktrackGuard(self.catalog, self.finder, self.dependencies)
        try:
            decided = resolve_candidates(self.requirements, provider, reporter, guard)
        except ResolutionImpossible as impossible:
            conflicts = list(reporter.conflicts.values())
            return Failure(self, list(impossible.causes), reporter.parents, None, conflicts, reporter.involved)
        aliases = {candidate.name: candidate.provided_by for candidate in decided if candidate.provided_by}
        self.roots = [replace(root, name=aliases.get(root.name, root.name)) for root in self._requested]
        pins = [candidate for candidate in decided if not (isinstance(candidate, FilesOwner) or candidate.provided_by)]
        graph: dict[str, frozenset[str]] = {}
        for candidate in pins:
            names = {
                aliases.get(requirement.name, requirement.name)
                for requirement in self.dependencies.of(candidate)
                if not isinstance(requirement, VirtualRequirement)
            }
            graph[candidate.name] = graph.get(candidate.name, frozenset()) | names - {candidate.name}
        return Solution(self, {pin.name: pin for pin in pins if not pin.extras}, graph, tuple(pins))
