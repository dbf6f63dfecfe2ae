"""Lists the runtimes in which wheels are solved, and scores their solutions."""

from collections.abc import Iterator
from dataclasses import replace

from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.compat.vendors import known_runtimes
from gpuresolve.model.build import CPU
from gpuresolve.model.target import kinds_in
from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.model import Candidate, Requirement, RuntimeFork
from gpuresolve.resolver.pypi.names import pinned_runtime
from gpuresolve.resolver.pypi.solver import Failure, RootRequirements, Solution, Solver
from gpuresolve.resolver.ranking import Score, all_native, ranked, runnable
from gpuresolve.resolver.upgrades import Upgrades
from gpuresolve.rules.libraries import LIBRARIES
from gpuresolve.util.errors import Fault


def forks_for(catalog: Catalog, root_requirements: RootRequirements) -> list[RuntimeFork]:
    """The runtimes worth solving in, best first. There is always one, if only to learn why it fails."""
    request, rules = catalog.request, catalog.rules
    pins = (
        requirement
        for requirement in (*root_requirements.requested, *root_requirements.constraints)
        if catalog.library(canonicalize_name(requirement.name))
    )
    pinned = next(filter(None, map(pinned_runtime, pins)), None)
    indexes = catalog.indexes
    is_cpu_index = indexes.named_folders.get(indexes.main_folder or "") == CPU
    fixed = request.runtime or (pinned and pinned.line) or (CPU if is_cpu_index else None)
    if fixed == CPU or not (fixed or kinds_in(request.targets)):
        return [RuntimeFork(runtime, on_cpu=True) for runtime in known_runtimes("cuda", rules)]
    if fixed:
        return [RuntimeFork(fixed)]
    every = [runtime for kind in kinds_in(request.targets) for runtime in known_runtimes(kind, rules)]
    # The first runtime wins a tie.
    every.sort(key=lambda runtime: not any(map(runtime.agrees, indexes.named_folders.values())))
    usable = runnable(every, request, rules)
    return [RuntimeFork(runtime) for runtime in (every if catalog.settings.allow else usable or every[:1])]


def best_solution(catalog: Catalog, root_requirements: RootRequirements) -> Solution | list[Failure]:
    forks = sorted(forks_for(catalog, root_requirements), key=lambda fork: _changes(catalog, fork))
    failures: list[Failure] = []

    def solvers() -> Iterator[Solver]:
        yield (first := Solver(catalog, forks[0], root_requirements))
        if first.depends_on_runtime:
            yield from (Solver(catalog, fork, root_requirements) for fork in forks[1:])

    def solve(solver: Solver) -> Solution | None:
        result = solver.solve()
        if isinstance(result, Solution):
            return result
        failures.append(result)
        return None

    best = next(ranked(solvers(), solve, _score, _may_beat), None)
    faults = [failure.fault for failure in failures if failure.fault]
    # An outage must not quietly change the runtime, unless the machine's own libraries are what is left.
    excused = best and (catalog.settings.offline or any(candidate.stand_in for candidate in best.chosen.values()))
    if faults and not excused:
        raise faults[0]
    return best or failures


def _changes(catalog: Catalog, fork: RuntimeFork) -> int:
    """How many installed or locked GPU packages belong to another runtime."""
    if catalog.settings.upgrade or Upgrades(catalog.settings, catalog.rules).may_change_runtime:
        return 0
    runtimes = [
        catalog.installed_candidate(installed).runtime
        for installed in catalog.installed.values()
        if (rule := catalog.library(installed.name)) and not rule.has_own_runtime
    ]
    for name, version in catalog.request.preferred.items():
        if (library := catalog.library(name)) and not library.has_own_runtime:
            runtimes.append(library.implied_runtime(name, version))
    return sum(1 for runtime in runtimes if runtime and runtime != CPU and not runtime.agrees(fork.runtime.line))


def _score(solution: Solution) -> Score:
    solver, chosen = solution.solver, solution.chosen
    catalog, depended_on = solver.catalog, solver.depended_on(solution)
    roots = sorted(enumerate(solver.roots), key=lambda pair: pair[1].name in depended_on)
    local = {name for name, candidate in chosen.items() if candidate.stand_in and catalog.settings.local == "prefer"}
    frameworks = sorted(name for name in chosen if (rule := catalog.library(name)) and rule.is_framework_or_extension)
    return Score(
        changes=_changes(catalog, solver.fork),
        local=sum(root.name in local for root in solver.roots),
        roots={position: _version_key(chosen[root.name]) for position, root in roots},
        frameworks={catalog.library_key(name) or name: _version_key(chosen[name]) for name in frameworks},
        native=all_native((candidate.build for candidate in chosen.values()), catalog.request, catalog.rules),
        local_dependency=bool(local),
        cpu_fallbacks=sum(candidate.falls_back_to_cpu for candidate in chosen.values()),
        released={
            catalog.library_key(name) or name: uploaded
            for name in (*frameworks, *(root.name for root in solver.roots))
            if (uploaded := chosen[name].uploaded)
        },
    )


def _may_beat(solver: Solver, solution: Solution) -> bool:
    """Whether a fork would beat the solution if each package got its newest build there."""
    catalog, best, prefers_local = solver.catalog, _score(solution), solver.catalog.settings.local == "prefer"
    roots: dict[int, object] = {}
    frameworks: dict[str, object] = {}
    ceiling = Score(
        _changes(catalog, solver.fork), len(solver.roots) * prefers_local, roots, frameworks, True, prefers_local
    )
    try:
        for position in best.roots:
            # The first package usually decides, which spares judging the builds of the others.
            if best.beats(ceiling) or not (candidate := solver.best(solver.roots[position])):
                return False
            roots[position] = _version_key(candidate)
            if prefers_local and not candidate.stand_in:
                ceiling = replace(ceiling, local=ceiling.local - 1)
        for key in () if best.beats(ceiling) else best.frameworks:
            names = catalog.rules[LIBRARIES][key].distributions_for(solver.fork.runtime)
            if names and (candidate := solver.best(Requirement(names[0]))):
                frameworks[key] = _version_key(candidate)
    except Fault:
        return True
    return ceiling.beats(best)


def _version_key(candidate: Candidate) -> tuple[bool, Version]:
    return not candidate.version.is_prerelease, candidate.public
