"""Explains a solution's choice of one package by what stands against its newer builds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from packaging.requirements import Requirement as PackagingRequirement
from packaging.utils import canonicalize_name, is_normalized_name

from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.model.plan import Plan
from gpuresolve.resolver.explanation import Explanation, describe_build
from gpuresolve.resolver.pypi.candidates import rejections, survey
from gpuresolve.resolver.pypi.model import Candidate, Requirement
from gpuresolve.resolver.pypi.names import unstacked
from gpuresolve.resolver.pypi.solver import Solution
from gpuresolve.resolver.wording import sentences
from gpuresolve.util.errors import BadInput
from gpuresolve.util.schema import did_you_mean


@dataclass(frozen=True)
class Outranked(Incompatibility):
    """A build that would run, but that the rest of the plan rules out."""

    code = "conflict"
    verb: str
    rest: str

    @property
    def blocker(self) -> str:
        return ""

    def _predicate(self) -> tuple[str, str]:
        return self.verb, self.rest


def explain_choice(name: str, solution: Solution, plan: Plan) -> Explanation:
    solver, name = solution.solver, canonicalize_name(name)
    catalog = solver.catalog
    if not is_normalized_name(name):
        raise BadInput("explain takes the name of a package, library or stack")
    name = canonicalize_name(
        next(unstacked([PackagingRequirement(name)], catalog.session.rules), PackagingRequirement(name)).name
    )
    members = [one for one in solution.chosen if catalog.library_key(one) == name]
    mapped = [
        requirement.name
        for requirement in solver.names.requirements(PackagingRequirement(name))
        if requirement.name in solution.chosen
    ]
    chosen_name = next(iter(members or mapped), None)
    if chosen_name is None:
        raise BadInput(f"{name} is not in the plan{did_you_mean(name, solution.chosen)}")
    chosen = solution.chosen[chosen_name]
    wants = list(_wants(chosen_name, solution))
    key = catalog.library_key(chosen_name)
    library = catalog.library(chosen_name)
    family = key if key and library and library.request else chosen_name
    rivals = [
        candidate
        for candidate in survey(PackagingRequirement(f"{family}>={chosen.public}"), solver)
        if candidate.key != chosen.key
    ]
    # An equal release for an older runtime lost nothing worth telling.
    release = chosen.runtime.release[:1] if chosen.runtime else ()
    rivals = [
        candidate
        for candidate in rivals
        if candidate.public > chosen.public or (candidate.runtime and candidate.runtime.release >= release)
    ]
    judged = [
        candidate if candidate.objections else candidate.objecting(_why_not(candidate, chosen, wants, solution))
        for candidate in rivals
    ]
    package = next(package for package in plan.packages if package.name == chosen_name)
    why = [_sentence(who, requirement) for who, requirement in wants]
    return Explanation(
        package, plan, (*dict.fromkeys(why), *describe_build(package)), tuple(sentences(rejections(judged, catalog)))
    )


def _sentence(who: str, requirement: Requirement) -> str:
    if who != "You":
        return f"{who} needs {requirement}."
    return (
        f"You asked for {requirement}."
        if requirement.asked in (None, requirement.name)
        else f"You asked for {requirement.asked}, here {requirement}."
    )


def _wants(name: str, solution: Solution) -> Iterator[tuple[str, Requirement]]:
    solver = solution.solver
    yield from (
        ("You", requirement)
        for requirement in solver.requirements
        if requirement.name == name and not requirement.extras
    )
    for parsed in solver.root_requirements.constraints:
        yield from (
            ("A constraint", requirement)
            for requirement in solver.names.requirements(parsed)[:1]
            if requirement.name == name
        )
    for pin in solution.pins:
        if pin.name != name:
            yield from (
                (str(pin), requirement)
                for requirement in solver.dependencies.of(pin)
                if requirement.name == name and not requirement.extras
            )


def _why_not(
    rival: Candidate, chosen: Candidate, wants: list[tuple[str, Requirement]], solution: Solution
) -> Incompatibility:
    solver = solution.solver
    if rival.runtime and chosen.runtime and not rival.runtime.agrees(chosen.runtime.line):
        runtimes = rival.runtime.line.title, chosen.runtime.line.title
        return Outranked("are", "built for {}, and the request as a whole does best on {}".format(*runtimes))
    for who, requirement in wants:
        if not requirement.accepts(rival):
            return Outranked(
                "are", f"ruled out, as {who.replace('You', 'you').replace('A c', 'a c')} asked for {requirement}"
            )
    if chosen.installed or chosen.stand_in:
        return Outranked("are", "not needed, since what is installed fits (--upgrade takes the newest)")
    if rival.public == chosen.public:
        return Outranked("rank", "lower: native code goes first, then the default index, then the newer runtime")
    if rival.file and rival.file.is_wheel:
        for requirement in solver.dependencies.of(
            replace(rival, extras=_extras_used(chosen.name, solution))
        ) + solver.dependencies.of(rival):
            if requirement.incompatibility:
                return requirement.incompatibility
            other = solution.chosen.get(requirement.name)
            if requirement.name != rival.name and not requirement.candidate and solver.best(requirement) is None:
                return Outranked("need", f"a build of {requirement.name} that does not fit the target")
            if other and requirement.name != rival.name and not requirement.accepts(other):
                return Outranked("need", f"another {requirement.name} than the plan's {other.version}")
    return Outranked("conflict", "with the rest of the request")


def _extras_used(name: str, solution: Solution) -> frozenset[str]:
    return frozenset(extra for pin in solution.pins if pin.name == name for extra in pin.extras)
