"""Explains a solution's choice of one package by what stands against its newer builds."""

from collections.abc import Iterator
from dataclasses import replace

from packaging.requirements import Requirement as PackagingRequirement
from packaging.utils import canonicalize_name, is_normalized_name

from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.model.plan import Plan
from gpuresolve.resolver.explanation import Blocker, Choice, Outranked
from gpuresolve.resolver.pypi.candidates import exclusions, survey
from gpuresolve.resolver.pypi.model import Candidate
from gpuresolve.resolver.pypi.names import unstacked
from gpuresolve.resolver.pypi.solver import Solution
from gpuresolve.resolver.wording import CONSTRAINT, YOU, Requirer
from gpuresolve.util.errors import BadInput


def find_choice(word: str, solution: Solution, plan: Plan) -> Choice | None:
    """How the distribution that a user's word means was chosen."""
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
        build if build.incompatibilities else build.with_incompatibilities(_why_not(build, chosen, choice, solution))
        for build in survey(PackagingRequirement(f"{family}>={chosen.public}"), solution.solver)
        if build.key != chosen.key
        if build.public > chosen.public or (build.runtime and build.runtime.release >= release)
    ]
    return replace(choice, exclusions=exclusions(newer, catalog))


def _meant_by(word: str, solution: Solution) -> Candidate | None:
    solver = solution.solver
    if not is_normalized_name(word):
        raise BadInput("explain takes the name of a package, library or stack")
    parsed = PackagingRequirement(word)
    key = canonicalize_name(next(unstacked([parsed], solver.catalog.session.rules), parsed).name)
    names = [name for name in solution.chosen if solver.catalog.library_key(name) == key]
    names += [requirement.name for requirement in solver.names.requirements(PackagingRequirement(key))]
    return next(filter(None, map(solution.chosen.get, names)), None)


def _requirers(name: str, solution: Solution) -> Iterator[Requirer]:
    solver = solution.solver
    for root in solver.requirements:
        if root.name == name and not root.extras:
            yield Requirer(
                YOU, f"{root.asked}, here {root}" if root.asked not in (None, name) else str(root), root.accepts
            )
    for parsed in solver.root_requirements.constraints:
        for constraint in solver.names.requirements(parsed)[:1]:
            if constraint.name == name:
                yield Requirer(CONSTRAINT, str(constraint), constraint.accepts)
    for pin in solution.pins:
        for dependency in solver.dependencies.of(pin) if pin.name != name else ():
            if dependency.name == name and not dependency.extras:
                yield Requirer(str(pin), str(dependency), dependency.accepts)


def _why_not(newer: Candidate, chosen: Candidate, choice: Choice, solution: Solution) -> Incompatibility:
    if (reason := choice.why_not(newer, newer.runtime, ())) != Outranked():
        return reason
    if newer.public == chosen.public:
        return Outranked("rank", "lower: native code goes first, then the default index, then the newer runtime")
    solver = solution.solver
    blockers: list[Blocker] = []
    extras = frozenset(extra for pin in solution.pins if pin.name == chosen.name for extra in pin.extras)
    for variant in (replace(newer, extras=extras), newer) if newer.is_wheel else ():
        for dependency in solver.dependencies.of(variant):
            if dependency.incompatibility:
                return dependency.incompatibility
            planned = solution.chosen.get(dependency.name)
            if dependency.name != newer.name and not (blockers or (planned and dependency.accepts(planned))):
                cannot_run = not dependency.candidate and solver.best(dependency) is None
                if planned or cannot_run:
                    blockers.append(Blocker(dependency.name, str(dependency), planned and planned.version, cannot_run))
    return choice.why_not(newer, newer.runtime, blockers)
