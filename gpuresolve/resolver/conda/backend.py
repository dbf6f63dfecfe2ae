"""From a request to a plan: the conda part, and then the wheels on top of it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import MappingProxyType

from rattler import MatchSpec, Version

from gpuresolve.fetch.conda.records import name_in, name_of, restore, version_of
from gpuresolve.model.plan import Package, Plan
from gpuresolve.model.request import Request
from gpuresolve.requirements.conda_request import CondaRequest
from gpuresolve.requirements.reading import Parsed
from gpuresolve.resolver import driver
from gpuresolve.resolver.conda import pip_part
from gpuresolve.resolver.conda.backtrack_guard import check_backtracking
from gpuresolve.resolver.conda.candidates import Candidates
from gpuresolve.resolver.conda.eras import within_eras
from gpuresolve.resolver.conda.explain import NewerBuilds
from gpuresolve.resolver.conda.locked_builds import with_locked_builds
from gpuresolve.resolver.conda.mpi import external_constraints
from gpuresolve.resolver.conda.plan import plan_of, with_python
from gpuresolve.resolver.conda.preferences import keepable_versions, preferred_versions
from gpuresolve.resolver.conda.refusal import refuse
from gpuresolve.resolver.conda.shared_libraries import resolve_with_conda_libraries
from gpuresolve.resolver.conda.solver import Solution, Solver
from gpuresolve.resolver.driver import Answer
from gpuresolve.resolver.eras import closed_notes, goes_back
from gpuresolve.resolver.pypi.catalog import CatalogFactory
from gpuresolve.resolver.refusal import Unsolvable
from gpuresolve.util.errors import Refusal


class CondaBackend:
    def __init__(
        self,
        conda_request: CondaRequest,
        new_candidates: Callable[[bool], Candidates],
        read_pip_part: pip_part.Reader | None = None,
    ) -> None:
        """The argument of `new_candidates` says whether the channels are pooled, so that none hides another."""
        self._new_candidates, self._read_pip_part = new_candidates, read_pip_part
        self._start(pooled=conda_request.channel_priority == "disabled")

    def _start(self, *, pooled: bool) -> None:
        self._candidates = self._new_candidates(pooled)
        self._solver = Solver(self._candidates)

    def answer(self) -> Answer:
        try:
            answer = driver.solve(self)
        except Refusal:
            candidates = self._candidates
            parsed = candidates.conda_request
            if parsed.channel_priority == "flexible" and candidates.catalog.hides_records:
                parsed.notes.append("strict channel priority has no solution, so packages may come from any channel")
                self._start(pooled=True)
                return self.answer()
            # A plan would have carried these, and they may well be why there is none.
            for warning in parsed.warnings:
                candidates.reporter.warn(warning)
            raise
        warnings = (*answer.plan.warnings, *pip_part.left_behind(answer.plan, self._candidates))
        return answer._replace(plan=replace(answer.plan, warnings=warnings))

    def solutions(self) -> Iterator[Solution]:
        """Those that keep the versions of the lock that is being rewritten come first."""
        locked = preferred_versions(self._candidates)
        if locked and not self._candidates.upgrades.requirements:
            yield from self._keeping(locked)
        # Some versions must move. A free solve shows how far, and the rest stay.
        if locked and (free := next(self._solver.solutions(), None)):
            yield from self._keeping(keepable_versions(locked, free.records, free.runtime, self._candidates))
        if external := external_constraints(self._candidates):
            yield from Solver(self._candidates, external).solutions()
        yield from self._solver.solutions()

    def _keeping(self, locked: Mapping[str, str]) -> Iterator[Solution]:
        return Solver(self._candidates, [f"{name} =={version}" for name, version in locked.items()]).solutions()

    def complete(self, solution: Solution) -> Answer:
        """Dependencies of a held-back package's time are preferred, unless they cost something that was asked for."""
        request = self._candidates.request
        if request.preferred:  # A lock's versions are kept on purpose.
            return self._with_pip_part(solution)
        check_backtracking(solution, self._solver)
        answer = self._with_pip_part(solution)
        if request.is_trial or self._candidates.settings.relax:
            return answer
        older, gaps = within_eras(solution, self._solver)
        with suppress(Refusal):
            again = answer if older is solution else self._with_pip_part(older)
            watched = (package for package in answer.plan.packages if package.requested or package.build)
            if again is not answer and not goes_back(_versions(watched), _versions(again.plan.packages), gaps):
                # The pip part may have moved a package again, so the notes follow the plan.
                records = restore(package for package in again.plan.packages if package.record and package.name in gaps)
                notes = closed_notes(gaps.values(), {name_of(record): version_of(record) for record in records})
                return again._replace(plan=replace(again.plan, notes=(*again.plan.notes, *notes)))
        return answer

    def _with_pip_part(self, solution: Solution, needed: Mapping[str, str] = MappingProxyType({})) -> Answer:
        """If the wheels do not suit this solution's runtime, they may suit the next one's.

        `needed` holds the constraints that wheels were found to put on conda's packages, each with its reason.
        """
        candidates, read = self._candidates, self._read_pip_part
        target = with_python(candidates.request.targets[0], solution)
        parsed, new_catalog = read(candidates.conda_request, target) if read else (Parsed(), None)
        # `numpy<2` under `pip:` is meant for the environment's one NumPy, whoever installs it.
        bounds = [*pip_part.unmet_bounds(parsed, solution, candidates.rules), *needed]
        bounded, solver = self._bounded(solution, bounds) if bounds else (solution, self._solver)
        bounded = with_locked_builds(bounded, candidates)
        conda = _conda_answer(bounded, solver, needed)
        if not (new_catalog and (parsed.requirements or pip_part.unmet_bounds(parsed, bounded, candidates.rules))):
            return conda
        request = pip_part.request_for(conda.plan, bounded, parsed, candidates)
        return self._with_wheels(conda, request, new_catalog, partial(self._narrowed, solution, bounded, needed))

    def _with_wheels(
        self,
        conda: Answer,
        request: Request,
        new_catalog: CatalogFactory,
        narrowed: Callable[[Mapping[str, str]], Answer | None],
    ) -> Answer:
        """Conda's packages give way to the wheels if these have no solution otherwise, or if that moves fewer pins."""
        try:
            wheels, unmet = self._wheels(conda.plan, request, new_catalog)
        except Unsolvable as refusal:
            if answer := narrowed(refusal.unmet_by_conda):
                return answer
            raise
        if (answer := narrowed(unmet)) and len(answer.plan.relaxed) < len(wheels.plan.relaxed):
            return answer
        plan = pip_part.joined(conda.plan, wheels.plan, request)
        return Answer(plan, lambda word: conda.choice(word) or wheels.choice(word))

    def _narrowed(
        self, solution: Solution, bounded: Solution, needed: Mapping[str, str], unmet: Mapping[str, str]
    ) -> Answer | None:
        """The answer in which conda's packages give the wheels what `bounded` did not, if the specs leave room."""
        more = pip_part.bounds_for_wheels(unmet, bounded, self._candidates)
        with suppress(Refusal):
            if more.keys() - needed.keys() and all(map(self._leaves_room, more)):
                return self._with_pip_part(solution, {**needed, **more})
        return None

    def refusal(self) -> Refusal:
        return refuse(self._solver)

    def _bounded(self, solution: Solution, bounds: list[str]) -> tuple[Solution, Solver]:
        """Solve with these bounds. What a lock, an era or the site's MPI asked of other packages holds if it can."""
        solver, names = Solver(self._candidates, bounds), set(map(name_in, bounds))
        kept = [text for text in solution.constraints if text not in solver.constraints and name_in(text) not in names]
        bounded = Solver(self._candidates, [*bounds, *kept]).solve(solution.runtime) if kept else None
        if bounded := bounded or solver.solve(solution.runtime):
            return bounded, solver
        raise refuse(solver)

    def _leaves_room(self, bound: str) -> bool:
        name = name_in(bound)
        specs = [MatchSpec(bound), *(root.in_any_build for root in self._candidates.roots if root.name == name)]
        return any(all(spec.matches(record) for spec in specs) for record in self._candidates.records(name))

    def _wheels(self, conda: Plan, request: Request, new_catalog: CatalogFactory) -> tuple[Answer, Mapping[str, str]]:
        """The pip part, and the requirements on conda's packages that made pins of it move."""
        return resolve_with_conda_libraries(conda, request, new_catalog), {}


def _conda_answer(solution: Solution, solver: Solver, needed: Mapping[str, str]) -> Answer:
    plan = plan_of(solution, solver)
    kept = (f"{why}, so conda brings such a release" for bound, why in needed.items() if bound in solver.constraints)
    warnings = (*plan.warnings, *pip_part.overwritten(solution, solver.candidates))
    plan = replace(plan, notes=(*plan.notes, *kept), warnings=warnings)
    return Answer(plan, partial(NewerBuilds(solution, solver).choice, plan=plan))


def _versions(packages: Iterable[Package]) -> dict[str, Version]:
    return {package.name: Version(package.version) for package in packages}
