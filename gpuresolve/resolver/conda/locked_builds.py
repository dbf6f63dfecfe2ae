"""Keeps a lock's builds, since channels rebuild a release many times."""

from dataclasses import replace

from rattler import RepoDataRecord

from gpuresolve.resolver.conda.candidates import Candidates
from gpuresolve.resolver.conda.solver import Solution, Solver


def with_locked_builds(solution: Solution, candidates: Candidates) -> Solution:
    """The solution with as many of the lock's files as fit. No version, GPU variant or local library changes."""
    files, builds = candidates.request.preferred_files, candidates.decisions.builds

    def release(record: RepoDataRecord) -> object:
        build = builds.of(record)
        return record.version, builds.label(record), build and build.runtime and build.runtime.kind

    locked = {
        name: record
        for name, chosen in solution.records.items()
        if files and name not in candidates.upgrades and not candidates.stand_ins.library(chosen)
        for record in candidates.records(name)
        if record.file_name in files and release(record) == release(chosen)
    }
    if all(record.build == solution.records[name].build for name, record in locked.items()):
        return solution
    held = [
        f"{name} =={chosen.version}" if name in locked else _exactly(name, chosen)
        for name, chosen in solution.records.items()
    ]
    wishes = [_exactly(name, record) for name, record in sorted(locked.items())]
    return replace(solution, records=Solver(candidates, held).with_most_of(wishes, solution).records)


def _exactly(name: str, record: RepoDataRecord) -> str:
    return f"{name} =={record.version} {record.build}"
