"""Why a package got the build that it did, and not a newer one."""

from collections.abc import Iterator
from dataclasses import replace

from rattler import MatchSpec, RepoDataRecord

from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.fetch.conda.records import name_in, name_of
from gpuresolve.model.build import CPU, Runtime
from gpuresolve.model.plan import Plan
from gpuresolve.requirements.conda_specs import CondaSpec, translate
from gpuresolve.resolver.conda.incompatibilities import Incompatibilities, UnmetDependency, without_cpu_twins
from gpuresolve.resolver.conda.refusal import telling
from gpuresolve.resolver.conda.solver import Solution, Solver
from gpuresolve.resolver.explanation import YOU, Choice, Outranked, Requirer
from gpuresolve.resolver.wording import Exclusion, passed_over_notes, sentences

_MAX_DEPENDENTS = 3


def find_choice(word: str, solution: Solution, solver: Solver, plan: Plan) -> Choice | None:
    """How the conda package that a user's word means was chosen."""
    candidates, decisions, rules = solver.candidates, solver.decisions, solver.candidates.session.rules
    specs = (item for item in translate(word, rules) if isinstance(item, CondaSpec))
    # `jax` is only Python, and `jaxlib` is what differs between builds.
    meant = [name_in(str(spec.spec(solution.runtime, rules))) for spec in specs]
    meant.sort(key=lambda name: name not in decisions.builds.names)
    meant += [word.lower(), *(name for name in sorted(solution.records) if decisions.key(name) == word)]
    packages = {package.name: package for package in plan.packages if package.record is not None}
    name = next(filter(packages.__contains__, meant), None)
    if name is None:
        return None
    asked = [
        Requirer(YOU, root.typed, root.spec(solution.runtime, rules).matches)
        for root in candidates.roots
        if root.name == name
    ]
    dependents = [
        Requirer(f"{dependent} {record.version}", spec, MatchSpec(spec).matches)
        for dependent, record in sorted(solution.records.items())
        for spec in record.depends
        if name_in(spec) == name
    ]
    # The parts of one library pin each other, which says nothing of why the library was held back.
    outside = [requirer for requirer in dependents if decisions.key(name_in(requirer.who)) != decisions.key(name)]
    kept = name in candidates.installed and not candidates.session.settings.upgrade
    choice = Choice(packages[name], [*asked, *outside], kept)
    exclusions = _newer_builds(solution.records[name], solution, solver, choice)
    return replace(choice, requirers=[*asked, *dependents[:_MAX_DEPENDENTS]], exclusions=exclusions)


def passed_over(solution: Solution, solver: Solver) -> Iterator[str]:
    """Notes on the GPU packages asked for whose newest release would not run on the target."""
    for record in solver.asked(solution):
        library = solver.decisions.builds.library(name_of(record))
        if library and solution.runtime != CPU and not (library.follows and solver.decisions.is_asked(library.follows)):
            exclusions = _newer_builds(record, solution, solver)
            yield from passed_over_notes(telling([exclusion for exclusion in exclusions if exclusion.reason.blocker]))


def _newer_builds(
    chosen: RepoDataRecord, solution: Solution, solver: Solver, choice: Choice | None = None
) -> list[Exclusion]:
    """Why each newer release, and the same release for a newer runtime, was not chosen."""
    name, decisions = name_of(chosen), solver.decisions
    rules, anywhere = solver.candidates.session.rules, Incompatibilities(solver, solver.broad_runtime())
    roots = [root for root in solver.candidates.roots if root.name == name]

    def runtime_of(record: RepoDataRecord) -> Runtime | None:
        return build.runtime if (build := decisions.builds.of(record)) else None

    def newness(record: RepoDataRecord) -> tuple[object, ...]:
        return record.version, runtime.line.release if (runtime := runtime_of(record)) else ()

    def reasons_against(record: RepoDataRecord) -> list[Incompatibility]:
        is_in_range = all(root.spec(solution.runtime, rules).matches(record) for root in roots)
        exclusions = anywhere.against(record) if is_in_range else []
        if not exclusions:
            return [(choice and choice.why_not(record, runtime_of(record) if is_in_range else None)) or Outranked()]
        culprit = exclusions[0].package
        if decisions.key(culprit) == decisions.key(name):
            return [exclusion.reason for exclusion in exclusions]
        why = sentences(telling(exclusions), 1)[0].message.removesuffix(".")
        return [UnmetDependency(culprit, f"{culprit}, and {why}")]

    newer = (record for record in solver.candidates.records(name) if newness(record) > newness(chosen))
    return without_cpu_twins(
        [anywhere.exclusion(record, reason) for record in newer for reason in reasons_against(record)]
    )
