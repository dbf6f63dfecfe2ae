"""Solves again so that the packages which the target holds back get dependencies of their own time."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial

from packaging.version import Version

from gpuresolve.fetch.conda.records import name_in, version_of
from gpuresolve.resolver.conda.candidates import first_built, newest_of
from gpuresolve.resolver.conda.explain import NewerBuilds
from gpuresolve.resolver.conda.pip_part import distributions_in
from gpuresolve.resolver.conda.preferences import admits_version
from gpuresolve.resolver.conda.solver import Solution, Solver
from gpuresolve.resolver.eras import GRACE, MAX_SOLVES, Gap, gaps_below, widest
from gpuresolve.resolver.ranking import dependencies_of

_FAR_FUTURE = "999999"


def within_eras(solution: Solution, solver: Solver) -> tuple[Solution, dict[str, Gap]]:
    """The solution with older majors wherever nothing needs the newer ones, and the gaps that it was to close."""
    gaps: dict[str, Gap] = {}
    for _ in range(MAX_SOLVES):
        fresh = widest(gap for gap in _gaps(solution, solver) if gap.name not in gaps)
        if not fresh:
            break
        gaps |= fresh
        caps = [f"{name} <{gap.major + 1}.0a0" for name, gap in fresh.items()]
        solution = Solver(solver.candidates, solution.constraints).with_most_of(caps, solution)
    return solution, gaps


def _gaps(solution: Solution, solver: Solver) -> Iterator[Gap]:
    """Only between Python packages, since a native library's builds state the releases that they can link."""
    candidates, builds, records = solver.candidates, NewerBuilds(solution, solver), solution.records
    versions, for_gpu = {name: version_of(record) for name, record in records.items()}, solver.decisions.builds.names
    names = {
        name for name in records.keys() - candidates.installed if distributions_in(records[name], candidates.rules)
    }

    def requirements(name: str) -> list[tuple[str, bool]]:
        return [
            (name_in(text), not admits_version(text, _FAR_FUTURE))
            for text in records[name].depends
            if name_in(text) in names
        ]

    def current(time: datetime, name: str) -> Version | None:
        return version_of(record) if (record := candidates.current_at(time, name)) else None

    for name in sorted(names):
        if for_gpu.isdisjoint({name, *dependencies_of(name, candidates.dependencies)}):
            continue
        newest = newest_of(builds.admitted(name)) or records[name]
        then, latest = (first_built(candidates.builds_of(record)) for record in (records[name], newest))
        if then and latest and latest - then > GRACE and builds.cannot_run(newest):
            gaps = gaps_below(name, versions, requirements, partial(current, then))
            yield from (
                gap for gap in gaps if any(version_of(old).major <= gap.major for old in builds.admitted(gap.name))
            )
