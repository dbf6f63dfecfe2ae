"""Chooses the runtime: solves within each that the targets can run, and keeps the best answer."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor

from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.compat.fit import incompatibilities_of, is_native
from gpuresolve.model.build import CPU, Build, Runtime
from gpuresolve.model.request import Request
from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.model import Candidate, Requirement, RuntimeFork
from gpuresolve.resolver.pypi.names import pinned_runtime
from gpuresolve.resolver.pypi.solver import Failure, RootRequirements, Solution, Solver
from gpuresolve.rules.hardware import ROCM, cuda_releases
from gpuresolve.rules.libraries import LIBRARIES
from gpuresolve.rules.loader import Rules
from gpuresolve.util.errors import Fault


def known_runtimes(kind: str, rules: Rules) -> list[Runtime]:
    """The majors of CUDA or ROCm, newest first."""
    majors = {cuda.release[0] for cuda in cuda_releases(rules)} if kind == "cuda" else set(map(int, rules[ROCM]))
    return [Runtime(kind, (major,)) for major in sorted(majors, reverse=True)]


def gpu_kinds(request: Request) -> list[str]:
    nvidia, amd = (any(getattr(target, has) for target in request.targets) for has in ("has_nvidia", "has_amd"))
    return [kind for kind, present in (("cuda", nvidia), ("rocm", amd)) if present]


def forks_for(catalog: Catalog, root_requirements: RootRequirements) -> list[RuntimeFork]:
    """The lines worth solving in, best first. There is always one, if only to learn why it fails."""
    request, rules = catalog.request, catalog.session.rules
    pins = (
        requirement
        for requirement in (*root_requirements.asked, *root_requirements.constraints)
        if catalog.library(canonicalize_name(requirement.name))
    )
    pinned = next(filter(None, map(pinned_runtime, pins)), None)
    indexes = catalog.indexes
    is_cpu_index = indexes.named_folders.get(indexes.main_folder or "") == CPU
    fixed = request.runtime or (pinned and pinned.line) or (CPU if is_cpu_index else None)
    if fixed == CPU or not (fixed or gpu_kinds(request)):
        return [RuntimeFork(runtime, on_cpu=True) for runtime in known_runtimes("cuda", rules)]
    if fixed:
        return [RuntimeFork(fixed)]
    every = [runtime for kind in gpu_kinds(request) for runtime in known_runtimes(kind, rules)]
    # The first line wins a tie.
    every.sort(key=lambda runtime: not any(map(runtime.agrees, indexes.named_folders.values())))
    runnable = [
        runtime
        for runtime in every
        if not any(incompatibilities_of(Build(runtime), target, rules) for target in request.targets)
    ]
    return [RuntimeFork(runtime) for runtime in (every if catalog.settings.allow else runnable or every[:1])]


def best_solution(catalog: Catalog, root_requirements: RootRequirements, pool: Executor) -> Solution | list[Failure]:
    best: Solution | None = None
    failures: list[Failure] = []
    for fork in sorted(forks_for(catalog, root_requirements), key=lambda fork: _upheaval(catalog, fork)):
        solver = Solver(catalog, fork, root_requirements)
        if best and not _may_beat(solver, best):
            continue
        result = solver.solve(pool)
        if isinstance(result, Failure):
            failures.append(result)
        elif best is None or _score(result, best) > _score(best, best):
            best = result
        if not solver.depends_on_runtime:
            break
    faults = [failure.fault for failure in failures if failure.fault]
    # An outage must not quietly change the runtime, unless the machine's own libraries are what is left.
    excused = best and (catalog.settings.offline or any(candidate.stand_in for candidate in best.chosen.values()))
    if faults and not excused:
        raise faults[0]
    return best or failures


def _upheaval(catalog: Catalog, fork: RuntimeFork) -> int:
    """How many installed or locked GPU packages belong to another runtime."""
    if catalog.settings.upgrade:
        return 0
    runtimes = [
        catalog.installed_candidate(installed).runtime
        for installed in catalog.installed.values()
        if catalog.library(installed.name)
    ]
    for name, version in catalog.request.preferred.items():
        if library := catalog.library(name):
            runtimes.append(library.implied_runtime(name, version))
    return sum(1 for runtime in runtimes if runtime and runtime != CPU and not runtime.agrees(fork.runtime.line))


Score = tuple[object, ...]


def _score(solution: Solution, rival: Solution) -> Score:
    """Higher is better. `rival` fixes which packages are compared, and in what order."""
    solver = solution.solver
    native = all(
        is_native(candidate.build, target, solver.catalog.session.rules)
        for candidate in solution.chosen.values()
        for target in solver.catalog.request.targets
        if candidate.build
    )
    by_library = {solver.catalog.library_key(name): candidate for name, candidate in solution.chosen.items()}
    uses_local = any(candidate.stand_in for candidate in solution.chosen.values())
    roots = [solution.chosen[root.name] for root in solver.roots]
    return *_merits(solver, roots, by_library.get, rival), native, uses_local and _prefers_local(solver)


def _may_beat(solver: Solver, best: Solution) -> bool:
    """Whether a line could win even if each package got its newest build there."""
    if _upheaval(solver.catalog, solver.fork) > _upheaval(solver.catalog, best.solver.fork):
        return False

    def newest(key: str | None) -> Candidate | None:
        names = solver.catalog.session.rules[LIBRARIES][key or ""].distributions_for(solver.fork.runtime)
        return solver.best(Requirement(names[0])) if names else None

    try:
        if _trails_at_once(solver, best):
            return False
        roots = [solver.best(root) for root in solver.roots]
        if not all(roots):
            return False
        hoped = _merits(solver, list(filter(None, roots)), newest, best)
    except Fault:
        return True
    return (*hoped, True, _prefers_local(solver)) > _score(best, best)


def _trails_at_once(solver: Solver, best: Solution) -> bool:
    """The package that counts most usually decides, which spares judging the builds of the others."""
    if _prefers_local(solver) or not solver.roots:
        return False
    place = _ranking(best)[0]
    first = solver.best(solver.roots[place])
    return first is None or _versions([first]) < _versions([best.chosen[best.solver.roots[place].name]])


def _ranking(solution: Solution) -> list[int]:
    """The places of what was asked for, dependents first."""
    roots, depended_on = solution.solver.roots, solution.solver.depended_on(solution)
    return sorted(range(len(roots)), key=lambda place: roots[place].name in depended_on)


def _merits(
    solver: Solver, roots: Sequence[Candidate], framework: Callable[[str | None], Candidate | None], rival: Solution
) -> Score:
    """The versions of what was asked for, dependents first, and then of the frameworks that they bring."""
    catalog, order = solver.catalog, _ranking(rival)
    brought = [
        (catalog.library_key(name), candidate)
        for name, candidate in sorted(rival.chosen.items())
        if _is_framework(catalog, name)
    ]
    local = sum(bool(root.stand_in) for root in roots) if _prefers_local(solver) else 0
    # A line that does without a framework is neither better nor worse for it.
    return (
        local,
        _versions(roots[place] for place in order),
        _versions(framework(key) or candidate for key, candidate in brought),
    )


def _versions(candidates: Iterable[Candidate]) -> list[tuple[bool, Version]]:
    return [(not candidate.version.is_prerelease, candidate.public) for candidate in candidates]


def _is_framework(catalog: Catalog, name: str) -> bool:
    library = catalog.library(name)
    return library is not None and library.role in ("framework", "extension") and library.distributions[name] != "none"


def _prefers_local(solver: Solver) -> bool:
    return solver.catalog.settings.local == "prefer"
