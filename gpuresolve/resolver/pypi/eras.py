"""Keeps an old release's dependencies near its own time, and warns of pins that the rest has left behind."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from packaging.version import Version

from gpuresolve.fetch.pypi.listing import Release
from gpuresolve.model.build import Runtime
from gpuresolve.resolver.eras import GRACE, MAX_SOLVES, Gap, closed_notes, gaps_below, goes_back, widest
from gpuresolve.resolver.pypi.held_back import admitted_newer, held_for_target, requirements_of
from gpuresolve.resolver.pypi.model import Candidate, VirtualRequirement
from gpuresolve.resolver.pypi.releases import current_at
from gpuresolve.resolver.pypi.solver import Solution, Solver

#: A gap is worth a warning only if it is this long, and the pinned package had this many feature releases in it.
_LONG_GAP = timedelta(days=540)
_MANY_FEATURE_RELEASES = 15
#: A project with a major this high releases on a schedule, whether it counts years (attrs) or not (pyarrow). The number
#: of its releases then does not show how much it has changed.
_FIRST_SCHEDULED_MAJOR = 20
_NUMPY = "numpy"


def within_eras(solution: Solution) -> Solution:
    """Solve again, preferring the majors that existed in the time of the packages which the target holds back.

    A newer major is still taken if something needs it.
    """
    majors: dict[str, int] = {}
    for _ in range(MAX_SOLVES):
        solver = solution.solver
        fresh = widest(gap for gap in _gaps(solution) if gap.name not in majors)
        if not fresh:
            break
        majors = majors | {name: gap.major for name, gap in fresh.items()}
        roots = replace(solver.root_requirements, order=partial(_older_majors_first, majors))
        again = Solver(solver.catalog, solver.fork, roots).solve()
        requested = {name: solution.chosen[name].public for name in solution.requested}
        if not isinstance(again, Solution) or goes_back(requested, _versions(again), majors):
            break
        notes = (*solution.notes, *again.notes, *closed_notes(fresh.values(), _versions(again)))
        solution = replace(again, notes=tuple(dict.fromkeys(notes)), gaps=(*solution.gaps, *fresh.values()))
    return solution


def _older_majors_first(
    majors: Mapping[str, int], name: str, runtime: Runtime, releases: Iterable[Release]
) -> Iterable[Release]:
    return sorted(releases, key=lambda release: release.version.major > majors[name]) if name in majors else releases


def _gaps(solution: Solution) -> Iterator[Gap]:
    solver, chosen = solution.solver, solution.chosen

    def requirements(name: str) -> list[tuple[str, bool]]:
        return [(requirement.name, requirement.has_upper_bound) for requirement in requirements_of(name, solution)]

    def current(time: datetime, name: str) -> Version | None:
        return current_at(time, _releases(chosen[name], solver))

    yield from _numpy_gaps(solution)
    for name in sorted(held_for_target(solution)):
        newest = admitted_newer(chosen[name], solution)[0].uploaded
        if (time := _time_of(chosen[name], solver)) and newest and newest - time > GRACE:
            yield from gaps_below(name, _versions(solution), requirements, partial(current, time))


def _numpy_gaps(solution: Solution, slack: timedelta = timedelta()) -> Iterator[Gap]:
    """A GPU package's modules do not load with a later major release of NumPy than they were compiled with."""
    solver, numpy = solution.solver, solution.chosen.get(_NUMPY)
    for name, chosen in sorted(solution.chosen.items()):
        is_compiled = chosen.file and re.search(r"-cp\d+-", chosen.file.artifact.filename)
        if numpy and _NUMPY in solution.graph[name] and is_compiled and (chosen.build or chosen.basis == "unchecked"):
            then = (time := _time_of(chosen, solver)) and current_at(time + slack, _releases(numpy, solver))
            if then and then.major < numpy.version.major:
                yield Gap(str(chosen), _NUMPY, then.major)


def _versions(solution: Solution) -> dict[str, Version]:
    return {name: candidate.version for name, candidate in solution.chosen.items()}


def _releases(candidate: Candidate, solver: Solver) -> Iterable[Release]:
    """Empty for what did not come from an index, so that no page is fetched only for this."""
    return solver.releases(candidate.name) if candidate.is_listed else ()


def _time_of(candidate: Candidate, solver: Solver) -> datetime | None:
    """A vendor's page may give no upload time where the default index has one for the same release."""
    same = (release for release in _releases(candidate, solver) if release.version == candidate.public)
    return next((release.uploaded for release in same), None)


def gap_warnings(solution: Solution) -> Iterator[str]:
    """For too new a NumPy, and for a requested package that is far newer than a pinned one which it leaves open."""
    solver, chosen = solution.solver, solution.chosen
    # Projects build against the release candidates of a new major, for some months before it is out.
    for gap in _numpy_gaps(solution, GRACE):
        yield f"{gap.dependent} is older than {chosen[_NUMPY]} and may not load with it; add 'numpy<{gap.major + 1}'"
    pinned = {root.name for root in solver.roots if root.is_pin}
    for root in solver.roots:
        dependent = chosen[root.name]
        if root.name in pinned or not (pins := pinned & solution.graph.get(root.name, frozenset())):
            continue
        bounded = {requirement.name for requirement in solver.dependencies.of(dependent) if requirement.specifier}
        for pin in (chosen[name] for name in sorted(pins - bounded)):
            then, now = pin.uploaded, dependent.uploaded
            if then and now and now - then > _LONG_GAP and _changed_much(pin, now, solution):
                yield (
                    f"{dependent} is from {now:%Y} and may not work with the pinned {pin} from {then:%Y}; "
                    "--relax keeps unpinned packages near the time of the pins"
                )


def _changed_much(pin: Candidate, until: datetime, solution: Solution) -> bool:
    """Packages with no dependencies, like NumPy and setuptools, are foundations whose old releases stay supported."""
    solver = solution.solver
    if pin.version.major >= _FIRST_SCHEDULED_MAJOR or solver.catalog.library(pin.name):
        return False
    if all(isinstance(requirement, VirtualRequirement) for requirement in solver.dependencies.of(pin)):
        return False
    later = (release for release in solver.catalog.releases(pin.name, None) if release.version > pin.version)
    series = {release.version.release[:2] for release in later if (release.uploaded or until) < until}
    return len(series) >= _MANY_FEATURE_RELEASES
