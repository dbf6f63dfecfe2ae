"""`--relax` for conda: relaxes the specs, and then the pip part on top of them."""

from collections.abc import Iterator, Mapping

from packaging.version import Version
from rattler import MatchSpec, RepoDataRecord

from gpuresolve.fetch.conda.records import name_in, name_of
from gpuresolve.model.plan import Plan
from gpuresolve.model.request import Request
from gpuresolve.requirements.conda_specs import CondaSpec
from gpuresolve.resolver.conda.backend import CondaBackend
from gpuresolve.resolver.conda.candidates import Candidates
from gpuresolve.resolver.conda.nearest import NearestSearch
from gpuresolve.resolver.conda.relaxed_specs import NoRelaxation, RelaxedSpecs, framework_roots
from gpuresolve.resolver.conda.solver import Solution, Solver
from gpuresolve.resolver.driver import Answer
from gpuresolve.resolver.pypi.catalog import CatalogFactory
from gpuresolve.resolver.pypi.relax import relax
from gpuresolve.resolver.refusal import Unsolvable
from gpuresolve.util.errors import Cause, Refusal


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

    def solutions(self) -> Iterator[Solution]:
        """Without GPU packages every runtime has the same solution, and the pip part need be tried only once."""
        seen = set()
        for solution in super().solutions():
            files = frozenset(record.url for record in solution.records.values())
            if files not in seen or self._candidates.decisions.builds.names & solution.records.keys():
                seen.add(files)
                yield solution

    def _answers(self, given: Candidates, as_wheels: bool) -> Iterator[Answer]:
        """The answers for each Python worth trying. Each refusal of the pip part adds bounds for the next try."""
        ruled_out: list[Version] = []
        bounds: dict[str, str] = {}
        of_wheels, is_answered = None, False
        while True:
            specs = None
            try:
                specs = RelaxedSpecs(given, ruled_out, bounds, as_wheels=as_wheels)
                if is_answered and specs.moves_python:
                    return
                self._candidates, self._solver = specs.candidates, Solver(specs.candidates)
                answer = super().answer()
            except Refusal as refusal:
                if is_answered:
                    return
                if specs is None and of_wheels:
                    raise of_wheels from None
                if specs and (needed := specs.bounds_for(refusal)):
                    bounds |= needed
                    causes = (Cause("conflict", f"{why}, which conda cannot bring.") for why in needed.values())
                    of_wheels = Unsolvable("the wheels and the conda packages disagree", list(dict.fromkeys(causes)))
                    continue
                if not (specs and specs.python and isinstance(refusal, Unsolvable) and refusal.is_about_python):
                    raise
            else:
                is_answered = True
                yield answer._replace(plan=specs.added_to(answer.plan))
                moved_for_python = any(f"Python {specs.python}" in change.reason for change in answer.plan.relaxed)
                if not (specs.python and specs.admits_other_pythons and moved_for_python):
                    return
            ruled_out.append(specs.python)
            of_wheels = None

    def _bounded(self, solution: Solution, bounds: list[str]) -> tuple[Solution, Solver]:
        """Keep as many of the pip part's bounds as can hold, and stay as near to the others as the rest allows."""
        offered = [bound for bound in bounds if self._candidates.matching(MatchSpec(bound), solution.runtime)]
        solver = Solver(self._candidates)
        solution = solver.with_most_of(offered, solution)
        unmet = [bound for bound in bounds if bound not in solver.constraints]
        pinning = Solver(self._candidates, solver.constraints)
        return pinning.with_most_of(_nearest(unmet, solution, solver), solution), solver

    def _wheels(self, conda: Plan, request: Request, new_catalog: CatalogFactory) -> tuple[Answer, Mapping[str, str]]:
        relaxed = relax(request, new_catalog)
        return relaxed.added_to(super()._wheels(conda, relaxed.request, new_catalog)[0]), relaxed.unmet_by_conda


def _nearest(bounds: list[str], solution: Solution, solver: Solver) -> list[str]:
    """For the bounds that cannot hold, pins of the nearest releases that the other requested packages accept."""
    candidates, records = solver.candidates, solution.records
    rests = {name: bound.removeprefix(name) for bound in bounds if (name := name_in(bound)) in records}
    pins = [CondaSpec(name, rest) for name, rest in rests.items() if name not in solver.decisions.builds.names]
    others = {"python", *map(name_of, solver.requested(solution))} - {pin.name for pin in pins}
    held = [_pin(records[name]) for name in sorted(others & records.keys())]
    held += (str(root.spec(solution.runtime, candidates.rules)) for root in candidates.roots)
    nearest = pins and NearestSearch(Solver(candidates, [*solver.constraints, *held]), solution.runtime, pins).best()
    return [_pin(nearest.solution.records[pin.name]) for pin in pins] if nearest else []


def _pin(record: RepoDataRecord) -> str:
    return f"{name_of(record)} =={record.version}"


def _moved_packages(answer: Answer) -> int:
    """How many pins an answer moves. Choosing among the Pythons that the request admits moves none.

    A package that must be built counts too: a Python for which no release has a wheel keeps the pin only that way.
    """
    moved = sum(change.name != "python" for change in answer.plan.relaxed)
    return moved + sum(package.needs_building for package in answer.plan.packages)
