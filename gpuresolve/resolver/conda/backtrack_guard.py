"""Refuses a solution that avoids a GPU framework which cannot run, by taking releases too old to depend on it."""

from rattler import MatchSpec, RepoDataRecord

from gpuresolve.fetch.conda.records import name_in, name_of
from gpuresolve.requirements.conda_specs import CondaSpec
from gpuresolve.resolver.conda.candidates import newest_of
from gpuresolve.resolver.conda.incompatibilities import Incompatibilities, is_ruled_out_by_target
from gpuresolve.resolver.conda.refusal import FailedCondaSolve
from gpuresolve.resolver.conda.solver import Solution, Solver
from gpuresolve.resolver.conflicts import Unmet
from gpuresolve.resolver.ranking import dependencies_of, lacks_most_dependencies
from gpuresolve.resolver.wording import decisive


def check_backtracking(solution: Solution, solver: Solver) -> None:
    candidates, decisions = solver.candidates, solver.decisions
    libraries = ((name, decisions.builds.library(name)) for name in decisions.builds.names)
    frameworks = {name for name, library in libraries if library and library.is_framework}
    present = {decisions.key(name) for name in frameworks & solution.records.keys()}
    absent = {name for name in frameworks if decisions.key(name) not in present and candidates.records(name)}
    for name, chosen in sorted(solution.records.items()) if absent else ():
        if name in decisions.builds.names or candidates.is_installed(chosen):
            continue
        if absent.isdisjoint(dependencies_of(name, candidates.dependencies)):
            continue
        if not (newest := _newest(chosen, solution, solver)):
            continue
        roots = [root.name for root in candidates.roots]
        brought_by = (root for root in roots if name in dependencies_of(root, candidates.dependencies))
        spec = CondaSpec(name, f" =={newest.version}", typed=name)
        unmet = FailedCondaSolve(solver).trace(
            spec, Incompatibilities(solver), name if name in roots else next(brought_by, "")
        )
        if not isinstance(unmet, Unmet) or unmet.name == name:
            continue
        reasons = (exclusion.reason for exclusion in decisive(unmet.exclusions) if exclusion.package in absent)
        avoids_framework = any(map(is_ruled_out_by_target, reasons))
        needed = candidates.dependencies(name) - {"python"}
        if avoids_framework or (
            needed & absent and lacks_most_dependencies(map(name_in, chosen.depends), needed - absent)
        ):
            raise unmet.refusal(candidates.request.targets)


def _newest(chosen: RepoDataRecord, solution: Solution, solver: Solver) -> RepoDataRecord | None:
    """A build of the package's newest release, unless that was chosen or something asks for an older one."""
    name, candidates = name_of(chosen), solver.candidates
    texts = [spec for record in solution.records.values() for spec in (*record.depends, *record.constrains)]
    specs = [MatchSpec(text) for text in (*texts, *solver.constraints) if name_in(text) == name]
    specs += (root.spec(solution.runtime, candidates.rules) for root in candidates.roots if root.name == name)
    newest = newest_of(candidates.records(name)) or chosen
    builds = candidates.builds_of(newest) if newest.version != chosen.version else []
    return next((record for record in builds if all(spec.matches(record) for spec in specs)), None)
