"""`--relax` for conda: relaxes the specs, and then the pip part on top of them."""

from collections.abc import Iterator

from packaging.version import Version

from gpuresolve.fetch.session import Session
from gpuresolve.model.plan import Plan
from gpuresolve.model.request import Request
from gpuresolve.requirements.metadata_builder import MetadataBuilder
from gpuresolve.resolver.conda.candidates import Candidates
from gpuresolve.resolver.conda.planning import CondaBackend
from gpuresolve.resolver.conda.relaxed_specs import NoRelaxation, RelaxedSpecs, framework_roots
from gpuresolve.resolver.conda.solver import Solution, Solver
from gpuresolve.resolver.driver import Answer
from gpuresolve.resolver.pypi.relax import relax
from gpuresolve.resolver.refusal import Unsolvable
from gpuresolve.util.errors import Refusal


class RelaxingCondaBackend(CondaBackend):
    def answer(self) -> Answer:
        """The frameworks come as wheels only if the channels have no builds of them that run together."""
        given, refusals = self._candidates, []
        for as_wheels in (False, True) if framework_roots(given) else (False,):
            try:
                return min(self._answers(given, as_wheels), key=_moved_packages)
            except Refusal as refusal:
                refusals.append(refusal)
        # The attempt with wheels got further, if it got as far as the pip part.
        reported = next((refusal for refusal in refusals if not isinstance(refusal, NoRelaxation)), refusals[0])
        raise reported.explained() if isinstance(reported, NoRelaxation) else reported

    def _answers(self, given: Candidates, as_wheels: bool) -> Iterator[Answer]:
        """An answer for each Python worth trying, since the conda part does not know which ones the wheels suit."""
        ruled_out: list[Version] = []
        is_answered = False
        while True:
            specs = None
            try:
                specs = RelaxedSpecs(given, ruled_out, as_wheels=as_wheels)
                if is_answered and specs.moves_python:
                    return
                self._candidates, self._solver = specs.candidates, Solver(specs.candidates)
                answer = super().answer()
            except Refusal as refusal:
                if is_answered:
                    return
                reasons = refusal.incompatibilities if isinstance(refusal, Unsolvable) else ()
                if not (specs and specs.python and any(reason.code == "wrong-python" for reason in reasons)):
                    raise
            else:
                is_answered = True
                yield answer._replace(plan=specs.added_to(answer.plan))
                moved_for_python = any(f"Python {specs.python}" in change.reason for change in answer.plan.relaxed)
                if not (specs.python and specs.admits_other_pythons and moved_for_python):
                    return
            ruled_out.append(specs.python)

    def _bounded(self, solution: Solution, bounds: list[str]) -> tuple[Solution, Solver]:
        """Keep as many of the pip part's bounds as can hold. The pins of the others move with the pip part."""
        solver, pending = Solver(self._candidates), [bounds]
        while pending:
            part, held = pending.pop(), solver.constraints
            solver.constraints = [*held, *part]
            if bounded := solver.solve(solution.runtime):
                solution = bounded
                continue
            solver.constraints = held
            pending += [part[len(part) // 2 :], part[: len(part) // 2]] if len(part) > 1 else []
        return solution, solver

    def _wheels(self, conda: Plan, request: Request, session: Session, builder: MetadataBuilder) -> Answer:
        relaxed = relax(request, session, builder)
        answer = super()._wheels(conda, relaxed.request, session, builder)
        return answer._replace(plan=relaxed.added_to(answer.plan))


def _moved_packages(answer: Answer) -> int:
    """To choose among the Pythons that the request admits changes no pin."""
    return sum(change.name != "python" for change in answer.plan.relaxed)
