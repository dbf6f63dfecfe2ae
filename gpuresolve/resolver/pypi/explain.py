"""Explains why a solution has one build of a package, and why each newer build was not chosen."""

from collections.abc import Iterator
from dataclasses import replace

from packaging.requirements import Requirement as PackagingRequirement
from packaging.utils import canonicalize_name, is_normalized_name

from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.model.plan import Plan
from gpuresolve.requirements.stacks import expand_stacks
from gpuresolve.resolver.eras import closed_notes
from gpuresolve.resolver.explanation import Blocker, Choice, Outranked
from gpuresolve.resolver.pypi.candidates import all_builds, exclusions
from gpuresolve.resolver.pypi.held_back import blockers, requirements_on
from gpuresolve.resolver.pypi.model import Candidate
from gpuresolve.resolver.pypi.solver import Solution
from gpuresolve.resolver.wording import CONSTRAINT, GPU_SUPPORT, YOU, Requirer
from gpuresolve.util.errors import BadInput


def find_choice(word: str, solution: Solution, plan: Plan) -> Choice | None:
    """How the distribution behind a package, library or stack name was chosen."""
    chosen = _meant_by(canonicalize_name(word), solution)
    if chosen is None:
        return None
    catalog = solution.solver.catalog
    package = next(package for package in plan.packages if package.name == chosen.name)
    choice = Choice(package, list(_requirers(chosen.name, solution)), kept=chosen.installed is not None)
    library = catalog.library(chosen.name)
    family = catalog.library_key(chosen.name) if library and library.request else chosen.name
    # The same release for an older runtime is not worth mentioning.
    release = chosen.runtime.release[:1] if chosen.runtime else ()
    newer = [
        build
        if build.incompatibilities
        else build.with_incompatibilities(choice.why_not(build, build.runtime, _other_reasons(build, chosen, solution)))
        for build in all_builds(PackagingRequirement(f"{family}>={chosen.public}"), solution.solver)
        if build.key != chosen.key
        if build.public > chosen.public or (build.runtime and build.runtime.release >= release)
    ]
    return replace(choice, exclusions=exclusions(newer, solution.solver))


def _meant_by(word: str, solution: Solution) -> Candidate | None:
    solver = solution.solver
    if not is_normalized_name(word):
        raise BadInput("explain takes the name of a package, library or stack")
    parsed = PackagingRequirement(word)
    key = canonicalize_name(next(expand_stacks([parsed], solver.catalog.rules), parsed).name)
    names = [name for name in solution.chosen if solver.catalog.library_key(name) == key]
    names += [requirement.name for requirement in solver.names.requirements(PackagingRequirement(key))]
    return next(filter(None, map(solution.chosen.get, names)), None)


def _requirers(name: str, solution: Solution) -> Iterator[Requirer]:
    for requirement, parent in requirements_on(name, solution):
        if not requirement.extras:
            typed = "" if parent or requirement.requested in (None, name) else f"{requirement.requested}, here "
            is_added = not requirement.requested and solution.solver.catalog.installed.get(name) is None
            who = str(parent or (GPU_SUPPORT if is_added else YOU))
            yield Requirer(who, f"{typed}{requirement}", requirement.accepts)
    for parsed in solution.solver.root_requirements.constraints:
        for constraint in solution.solver.names.requirements(parsed)[:1]:
            if constraint.name == name:
                yield Requirer(CONSTRAINT, str(constraint), constraint.accepts)


def _other_reasons(newer: Candidate, chosen: Candidate, solution: Solution) -> Iterator[Blocker | Incompatibility]:
    if newer.public == chosen.public:
        yield Outranked("rank lower: native code goes first, then the default index, then the newer runtime")
    extras = solution.extras_of(chosen.name)
    for variant in (replace(newer, extras=extras), newer) if newer.is_wheel else ():
        yield from filter(None, (needed.incompatibility for needed in solution.solver.dependencies.of(variant)))
    yield from blockers(newer, solution, of_any_kind=True) if newer.is_wheel else ()
    for note in closed_notes(solution.gaps, {chosen.name: chosen.version}):
        yield Outranked(f"are passed over, since {note}")
