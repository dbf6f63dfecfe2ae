"""Refuses a solution that avoids a GPU framework which cannot run, by taking releases too old to depend on it."""

from rattler import MatchSpec, RepoDataRecord

from gpuresolve.fetch.conda.records import name_in, name_of
from gpuresolve.resolver.conda.candidates import is_same
from gpuresolve.resolver.conda.incompatibilities import Incompatibilities
from gpuresolve.resolver.conda.refusal import telling
from gpuresolve.resolver.conda.solver import Solution, Solver
from gpuresolve.resolver.ranking import dependencies_of
from gpuresolve.resolver.refusal import MAX_LINES, Unsolvable, unsupported
from gpuresolve.resolver.wording import sentences
from gpuresolve.util.errors import Cause


def check_backtracking(solution: Solution, solver: Solver) -> None:
    candidates, decisions = solver.candidates, solver.decisions
    libraries = ((name, decisions.builds.library(name)) for name in decisions.builds.names)
    frameworks = {name for name, library in libraries if library and library.role == "framework"}
    present = {decisions.key(name) for name in frameworks & solution.records.keys()}
    absent = {name for name in frameworks if decisions.key(name) not in present and candidates.records(name)}
    for name, chosen in sorted(solution.records.items()) if absent else ():
        installed = candidates.installed.get(name)
        if name in decisions.builds.names or (installed and is_same(chosen, installed)):
            continue
        if absent.isdisjoint(dependencies_of(name, candidates.dependencies)):
            continue
        excluded = Incompatibilities(solver, solver.broad_runtime()).against_all(_newest(chosen, solution, solver))
        by_gpu = [
            exclusion
            for exclusion in telling(excluded)
            if exclusion.package in absent and exclusion.reason.blocker and exclusion.reason.code != "wrong-python"
        ]
        if by_gpu:
            title = by_gpu[0].title
            needed_by = f"The newest {name} needs {title}, and {name} {chosen.version} is from before it did."
            causes = [Cause("needed-by", needed_by, name), *sentences(by_gpu, MAX_LINES - 1)]
            headline = unsupported(title, by_gpu, candidates.request.targets) or f"no usable release of {title}"
            raise Unsolvable(headline, causes, [exclusion.reason for exclusion in by_gpu])


def _newest(chosen: RepoDataRecord, solution: Solution, solver: Solver) -> list[RepoDataRecord]:
    """The builds of the package's newest release, unless that was chosen or something asks for an older one."""
    name, candidates = name_of(chosen), solver.candidates
    texts = [spec for record in solution.records.values() for spec in (*record.depends, *record.constrains)]
    specs = [MatchSpec(text) for text in (*texts, *solver.constraints) if name_in(text) == name]
    specs += (root.spec(solution.runtime, candidates.session.rules) for root in candidates.roots if root.name == name)
    version = max((record.version for record in candidates.records(name)), default=chosen.version)
    return [
        record
        for record in candidates.records(name)
        if record.version == version != chosen.version and all(spec.matches(record) for spec in specs)
    ]
