"""A whole resolve: from a request to a plan or a refusal."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.version import Version

from gpuresolve.fetch.session import Session
from gpuresolve.model.plan import Plan
from gpuresolve.model.request import Request
from gpuresolve.requirements.metadata_builder import MetadataBuilder
from gpuresolve.resolver.explanation import Explanation
from gpuresolve.resolver.pypi.candidates import missing_locally
from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.dependencies import applies
from gpuresolve.resolver.pypi.installed import InstalledPackages
from gpuresolve.resolver.pypi.named_index import fixed_build_causes, without_the_index
from gpuresolve.resolver.pypi.names import unstacked
from gpuresolve.resolver.pypi.runtimes import best_solution, forks_for
from gpuresolve.resolver.pypi.solver import Failure, RootRequirements, Solution, Solver
from gpuresolve.resolver.pypi.summary import make_plan
from gpuresolve.util.errors import BadInput, Cause, Unreachable

_FETCHERS = 16


def resolve(request: Request, session: Session, builder: MetadataBuilder) -> Plan:
    """Choose wheels for a request. Raises Refusal if none can work."""
    solution = _solve(request, session, builder)
    unhashed = sorted(
        name for name, candidate in solution.chosen.items() if candidate.file and name not in request.hashes
    )
    if request.require_hashes and unhashed:
        raise BadInput(f"--require-hashes is set, and there is no hash for the dependency {', '.join(unhashed)}")
    return make_plan(solution, InstalledPackages(solution).removed)


def explain(name: str, request: Request, session: Session, builder: MetadataBuilder) -> Explanation:
    """Resolve, and say why `name` got the build that it did."""
    from gpuresolve.resolver.pypi.explain import explain_choice

    solution = _solve(request, session, builder)
    return explain_choice(name, solution, make_plan(solution, frozenset()))


def _solve(request: Request, session: Session, builder: MetadataBuilder) -> Solution:
    catalog = Catalog(request, session, builder)
    try:
        result = _solve_with_installed(catalog)
    except Unreachable as error:
        error.reasons += _absent_locally(catalog)
        raise
    if isinstance(result, list) and catalog.indexes.pages.trusted_cache and request.may_refresh:
        # What is missing may have been published since the pages were cached.
        catalog = Catalog(request, session, builder, refresh=True)
        result = _solve_with_installed(catalog)
    outages = dict(catalog.indexes.outages)
    if isinstance(result, list):
        from gpuresolve.resolver.pypi.refusal import refuse

        refusal = refuse(result)
        if fixed := fixed_build_causes((cause.package for cause in refusal.reasons), catalog):
            refusal.reasons += fixed
            refusal.proposals = (tuple(without_the_index(catalog)), *refusal.proposals)
        if outages:
            causes = [Cause("unreachable", f"{fault}.") for fault in outages.values()]
            message = f"{refusal}, as far as can be told without {' and '.join(outages)}"
            raise Unreachable(message, [*refusal.reasons, *causes])
        raise refusal
    if outages:
        _check_outage(result, " and ".join(outages), [Cause("unreachable", f"{fault}.") for fault in outages.values()])
    return result


def _absent_locally(catalog: Catalog) -> tuple[Cause, ...]:
    """With no network, what matters next is why the machine's own libraries would not do."""
    root_requirements = _root_requirements(catalog)
    solver = Solver(catalog, forks_for(catalog, root_requirements)[0], root_requirements)
    return tuple(Cause("no-local", line, root.name) for root in solver.roots for line in missing_locally(root, solver))


def _root_requirements(catalog: Catalog) -> RootRequirements:
    request = catalog.request
    asked = tuple(unstacked(_applicable(request.requirements, catalog), catalog.session.rules))
    constraints = tuple(unstacked(_applicable(request.constraints, catalog), catalog.session.rules))
    return RootRequirements(_applicable(asked, catalog), constraints)


def _check_outage(solution: Solution, titles: str, causes: list[Cause]) -> None:
    """An outage may not change a lock, or cost the user a release that they already have."""
    catalog = solution.solver.catalog
    if catalog.request.for_lock:
        raise Unreachable(f"cannot reach {titles}; try again, or pass --no-vendor-indexes to lock without it", causes)
    for name, candidate in solution.chosen.items():
        installed = catalog.installed.get(name)
        if installed and catalog.indexes.has_vendor(name) and candidate.public < Version(installed.version.public):
            change = f"{name} would go back from {installed.version} to {candidate.version}"
            raise Unreachable(
                f"cannot reach {titles}, and without it {change}; --no-vendor-indexes accepts that", causes
            )


def _solve_with_installed(catalog: Catalog) -> Solution | list[Failure]:
    """Solve, and then again with each installed package that the answer would break, until it breaks none."""
    root_requirements, pool = _root_requirements(catalog), ThreadPoolExecutor(_FETCHERS)
    try:
        result: Solution | list[Failure] = []
        if pins := _site_frameworks(catalog):
            result = best_solution(
                catalog, replace(root_requirements, constraints=root_requirements.constraints + pins), pool
            )
        if not isinstance(result, Solution):
            result = best_solution(catalog, root_requirements, pool)
        disturbed: dict[str, tuple[Requirement, Requirement]] = {}
        while isinstance(result, Solution):
            fresh = {
                free.name: (kept, free)
                for kept, free in InstalledPackages(result).disturbed()
                if free.name not in disturbed
            }
            if not fresh:
                break
            disturbed |= fresh
            # Holding the request back is better than changing what nobody asked to change.
            for installed in zip(*disturbed.values(), strict=True):
                result = best_solution(catalog, replace(root_requirements, installed=installed), pool)
                if isinstance(result, Solution):
                    break
        return result
    finally:
        # Look-ahead must not go on writing to a cache that may be temporary, but Ctrl-C waits for no server.
        pool.shutdown(wait=not isinstance(sys.exc_info()[1], KeyboardInterrupt), cancel_futures=True)


def _site_frameworks(catalog: Catalog) -> tuple[Requirement, ...]:
    """Pins that keep a site's or base image's frameworks, so that others are chosen to suit them."""
    if catalog.settings.local not in ("prefer", "only") or catalog.settings.upgrade:
        return ()
    inherited = (
        (installed, catalog.library(installed.name)) for installed in catalog.installed.values() if installed.inherited
    )
    frameworks = (installed for installed, library in inherited if library and library.role == "framework")
    return tuple(Requirement(f"{installed.name}=={installed.version.public}") for installed in frameworks)


def _applicable(requirements: tuple[Requirement, ...], catalog: Catalog) -> tuple[Requirement, ...]:
    try:
        return tuple(requirement for requirement in requirements if applies(requirement, catalog))
    except (UndefinedComparison, UndefinedEnvironmentName) as error:
        raise BadInput(f"a requirement's marker cannot be evaluated: {error}") from error
