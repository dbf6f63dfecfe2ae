"""From a request to a plan: the conda part, and then the wheels on top of it."""

from collections.abc import Iterator
from dataclasses import replace

from packaging.utils import canonicalize_name

from gpuresolve.fetch.conda.channels import Catalog
from gpuresolve.fetch.session import Session
from gpuresolve.model.plan import Plan
from gpuresolve.model.request import Request
from gpuresolve.requirements.metadata_builder import MetadataBuilder
from gpuresolve.requirements.reading import Parsed
from gpuresolve.resolver.conda import pip_part
from gpuresolve.resolver.conda.candidates import Candidates
from gpuresolve.resolver.conda.explain import chosen_name, explain_choice
from gpuresolve.resolver.conda.refusal import refuse
from gpuresolve.resolver.conda.request import read_request
from gpuresolve.resolver.conda.sharing import resolve_beside
from gpuresolve.resolver.conda.solver import Solution, Solver
from gpuresolve.resolver.conda.summary import plan_of
from gpuresolve.resolver.conda.virtual_packages import subdir
from gpuresolve.resolver.explanation import Explanation
from gpuresolve.resolver.pypi.entry import explain as explain_wheel
from gpuresolve.util.errors import BadInput, Refusal
from gpuresolve.util.schema import did_you_mean


def solve(request: Request, session: Session, builder: MetadataBuilder | None) -> Plan:
    """Reads `request.inputs`, since conda specs are not Python requirements. Raises Refusal if nothing can work.

    `builder` serves the pip part, and is None for a request that has none.
    """
    return _Answer.best(request, session, builder).plan


def explain(name: str, request: Request, session: Session, builder: MetadataBuilder) -> Explanation:
    answer = _Answer.best(request, session, builder)
    if chosen := chosen_name(name, answer.solution, answer.solver):
        return explain_choice(chosen, answer.solution, answer.solver, answer.plan)
    if answer.wheels is None:
        raise BadInput(f"{name} is not in the plan{did_you_mean(name, answer.solution.records)}")
    return replace(explain_wheel(name, *answer.wheels, builder), plan=answer.plan)


class _Answer:
    """One conda solution, completed by its pip part."""

    def __init__(self, solution: Solution, solver: Solver, builder: MetadataBuilder | None) -> None:
        candidates, session = solver.candidates, solver.candidates.session
        plan = plan_of(solution, solver)
        parsed, for_pip = (
            pip_part.read_pip_part(candidates.conda_request, plan, session, builder) if builder else (Parsed(), session)
        )
        if bounds := pip_part.unmet_bounds(parsed, solution, session.rules):
            # `numpy<2` under `pip:` is meant for the environment's one NumPy, whoever installs it.
            solver = Solver(candidates, bounds)
            bounded = solver.solve(solution.runtime)
            if bounded is None:
                raise refuse(solver)
            solution, plan = bounded, plan_of(bounded, solver)
        self.solution, self.solver = solution, solver
        self.plan = replace(plan, warnings=(*plan.warnings, *pip_part.overwritten(solution, candidates)))
        #: The request for the pip part, with its context.
        self.wheels: tuple[Request, Session] | None = None
        if builder and parsed.requirements:
            wheels, request = resolve_beside(
                plan, pip_part.request_for(plan, solution, parsed, candidates), for_pip, builder
            )
            self.wheels = request, for_pip
            self.plan = pip_part.joined(self.plan, wheels, request)
        lost = pip_part.left_behind(self.plan, solution, candidates)
        self.plan = replace(self.plan, warnings=(*self.plan.warnings, *lost))

    @classmethod
    def best(cls, request: Request, session: Session, builder: MetadataBuilder | None) -> "_Answer":
        conda_request = read_request(request, session.settings, session.rules, session.reporter)
        if not conda_request.roots:
            raise BadInput("nothing to install: name a conda package, or list some under `dependencies:`")
        catalog = Catalog(conda_request.channels, subdir(request.targets[0]), session, refresh=request.may_refresh)
        solver = Solver(Candidates(conda_request, request, session, catalog))
        failure = None
        try:
            for solution in _solutions(solver):
                try:
                    return cls(solution, solver, builder)
                except Refusal as refusal:
                    failure = failure or refusal  # The wheels may suit another runtime.
            raise failure or refuse(solver)
        except Refusal:
            # A plan would have carried these, and they may well be why there is none.
            for warning in conda_request.warnings:
                session.reporter.warn(warning)
            raise


def _solutions(solver: Solver) -> Iterator[Solution]:
    """With the versions of the lock that is being rewritten, if they all still fit."""
    candidates = solver.candidates
    names: dict[str, str] = {canonicalize_name(name): name for name in candidates.catalog.loaded}
    preferred = candidates.request.preferred.items()
    if locked := [f"{names[name]} =={version.public}" for name, version in preferred if name in names]:
        yield from Solver(candidates, locked).solutions()
    yield from solver.solutions()
