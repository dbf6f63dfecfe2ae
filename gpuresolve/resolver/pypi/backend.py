"""The back end for wheels: implements `driver.Backend` on top of the solves of each runtime."""

from collections.abc import Iterator
from dataclasses import replace

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.version import Version

from gpuresolve.model.request import Request
from gpuresolve.requirements.stacks import expand_stacks
from gpuresolve.resolver.diagnosis import diagnose
from gpuresolve.resolver.driver import Answer
from gpuresolve.resolver.pypi.candidates import missing_locally
from gpuresolve.resolver.pypi.catalog import Catalog, CatalogFactory
from gpuresolve.resolver.pypi.eras import within_eras
from gpuresolve.resolver.pypi.explain import find_choice
from gpuresolve.resolver.pypi.installed import InstalledPackages
from gpuresolve.resolver.pypi.named_index import fixed_build_causes, without_the_index
from gpuresolve.resolver.pypi.plan import make_plan
from gpuresolve.resolver.pypi.prebuilt import solve_preferring_prebuilt
from gpuresolve.resolver.pypi.provider import GaveUp
from gpuresolve.resolver.pypi.refusal import FailedWheelSolve, unmet_by_conda
from gpuresolve.resolver.pypi.runtimes import forks_for
from gpuresolve.resolver.pypi.solver import Failure, RootRequirements, Solution, Solver
from gpuresolve.resolver.refusal import Unsolvable
from gpuresolve.util.errors import BadInput, Cause, GpuresolveError, Unreachable
from gpuresolve.util.requires_dist import applies

#: A way out that takes more effort than this is not offered.
_MAX_TRIAL_ATTEMPTS = 4_000


class PypiBackend:
    def __init__(self, request: Request, new_catalog: CatalogFactory) -> None:
        self._catalog, self._new_catalog = new_catalog(request, Catalog), new_catalog
        self._failures: list[Failure] = []

    def solutions(self) -> Iterator[Solution]:
        """Only the best one, since `complete` never refuses it."""
        catalog = self._catalog
        try:
            result = _solve(catalog)
        except Unreachable as error:
            error.reasons += _local_absence_causes(catalog)
            raise
        if isinstance(result, list) and catalog.request.may_refresh and not _pages_are_current(result, catalog):
            self._catalog = self._new_catalog(catalog.request, Catalog, refresh=True)
            result = _solve(self._catalog)
        if isinstance(result, list):
            self._failures = result
        else:
            yield result

    def complete(self, solution: Solution) -> Answer:
        request = self._catalog.request
        if self._catalog.indexes.outages:
            _check_outage(solution, *self._outages())
        unhashed = sorted({name for name, chosen in solution.chosen.items() if chosen.file} - request.hashes.keys())
        if request.require_hashes and unhashed:
            raise BadInput(f"--require-hashes is set, and there is no hash for the dependency {', '.join(unhashed)}")
        plan = make_plan(solution, InstalledPackages(solution).removed)
        return Answer(plan, lambda name: find_choice(name, solution, plan))

    def refusal(self) -> GpuresolveError:
        refusal = Unsolvable("there is no solution", ()) if self._catalog.request.is_trial else self._explained()
        if isinstance(refusal, Unsolvable):
            refusal.unmet_by_conda = unmet_by_conda(self._failures)
        return refusal

    def _explained(self) -> GpuresolveError:
        titles, causes = self._outages()
        solver = self._failures[0].solver
        with solver.catalog.fetching():
            refusal = diagnose(FailedWheelSolve(solver.catalog, solver.root_requirements, self._failures))
        if fixed := fixed_build_causes((cause.package for cause in refusal.reasons), self._catalog):
            refusal.reasons += fixed
            refusal.suggestions = (tuple(without_the_index(self._catalog)), *refusal.suggestions)
        if causes:
            return Unreachable(f"{refusal}, as far as can be told without {titles}", [*refusal.reasons, *causes])
        return refusal

    def _outages(self) -> tuple[str, list[Cause]]:
        """The titles of the vendors' indexes that could not be reached, and why."""
        outages = self._catalog.indexes.outages
        return " and ".join(outages), [Cause("unreachable", f"{fault}.") for fault in outages.values()]


def _pages_are_current(failures: list[Failure], catalog: Catalog) -> bool:
    """Whether the cached pages of the conflicting packages are current. A newer page may hold what is missing."""
    names = {side.name for failure in failures for edge in failure.conflict for side in edge if side}
    with catalog.fetching() as pool:
        return catalog.indexes.pages.are_current(names.union(*(failure.involved for failure in failures)), pool)


def _local_absence_causes(catalog: Catalog) -> tuple[Cause, ...]:
    """Why no local library can stand in, which is the next thing to tell a user who has no network."""
    root_requirements = root_requirements_of(catalog)
    solver = Solver(catalog, forks_for(catalog, root_requirements)[0], root_requirements)
    return tuple(Cause("no-local", line, root.name) for root in solver.roots for line in missing_locally(root, solver))


def root_requirements_of(catalog: Catalog) -> RootRequirements:
    request = catalog.request
    requested = tuple(expand_stacks(_applicable(request.requirements, catalog), catalog.rules))
    constraints = tuple(expand_stacks(_applicable(request.constraints, catalog), catalog.rules))
    max_attempts = _MAX_TRIAL_ATTEMPTS if request.is_trial else None
    return RootRequirements(_applicable(requested, catalog), constraints, max_attempts=max_attempts)


def _check_outage(solution: Solution, titles: str, causes: list[Cause]) -> None:
    """Raise if an unreachable vendor index could change a lock, or would downgrade an installed package."""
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


def _solve(catalog: Catalog) -> Solution | list[Failure]:
    root_requirements = root_requirements_of(catalog)
    with catalog.fetching():
        try:
            return _solve_with_installed(catalog, root_requirements)
        except GaveUp as gave_up:
            if catalog.request.is_trial:
                raise
            raise FailedWheelSolve(catalog, root_requirements, ()).after_giving_up(gave_up) from None


def _solve_with_installed(catalog: Catalog, roots: RootRequirements) -> Solution | list[Failure]:
    """Solve, and then again with each installed package that the answer would break, until it breaks none."""
    result: Solution | list[Failure] = []
    if pins := _site_frameworks(catalog):
        result = solve_preferring_prebuilt(catalog, replace(roots, constraints=roots.constraints + pins))
    if not isinstance(result, Solution):
        result = solve_preferring_prebuilt(catalog, roots)
    disturbed: dict[str, tuple[Requirement, Requirement]] = {}
    while isinstance(result, Solution):
        pairs = InstalledPackages(result).disturbed()
        fresh = {free.name: (kept, free) for kept, free in pairs if free.name not in disturbed}
        if not fresh:
            break
        disturbed |= fresh
        # First keep the installed packages pinned, even if that holds the request back. Then let them move.
        for installed in zip(*disturbed.values(), strict=True):
            result = solve_preferring_prebuilt(catalog, replace(roots, installed=installed))
            if isinstance(result, Solution):
                break
    return within_eras(result) if isinstance(result, Solution) else result


def _site_frameworks(catalog: Catalog) -> tuple[Requirement, ...]:
    """Pins that keep a site's or base image's frameworks, so that others are chosen to suit them."""
    if not catalog.settings.prefers_local or catalog.settings.upgrade:
        return ()
    inherited = (
        (installed, catalog.library(installed.name)) for installed in catalog.installed.values() if installed.inherited
    )
    frameworks = (installed for installed, library in inherited if library and library.is_framework)
    return tuple(Requirement(f"{installed.name}=={installed.version.public}") for installed in frameworks)


def _applicable(requirements: tuple[Requirement, ...], catalog: Catalog) -> tuple[Requirement, ...]:
    try:
        return tuple(requirement for requirement in requirements if applies(requirement, catalog.markers))
    except (UndefinedComparison, UndefinedEnvironmentName) as error:
        raise BadInput(f"a requirement's marker cannot be evaluated: {error}") from error
