"""Finds the least change to conda specs that solves.

The pins are moved with the Pythons asked for, and only if that fails with the nearest others.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter

from packaging.requirements import Requirement
from packaging.version import Version
from rattler import MatchSpec

from gpuresolve.fetch.conda.records import name_in, runtime_in_build, version_of
from gpuresolve.model.build import Runtime
from gpuresolve.model.pins import PinChange
from gpuresolve.model.plan import Plan
from gpuresolve.requirements.conda_specs import CondaSpec
from gpuresolve.resolver import relaxing
from gpuresolve.resolver.conda.candidates import Candidates, first_built
from gpuresolve.resolver.conda.incompatibilities import Incompatibilities
from gpuresolve.resolver.conda.nearest import Nearest, NearestSearch
from gpuresolve.resolver.conda.pip_part import bounds_for_wheels, distributions_in
from gpuresolve.resolver.conda.refusal import FailedCondaSolve, refuse
from gpuresolve.resolver.conda.solver import Solution, Solver
from gpuresolve.resolver.conda.spec_changes import (
    ONE_VERSION,
    as_requirement,
    build_changes,
    export_changes,
    retyped,
    runtime_changes,
    widened,
)
from gpuresolve.resolver.ranking import ranked
from gpuresolve.resolver.refusal import Unsolvable
from gpuresolve.resolver.relaxing import nearest_first, python_change
from gpuresolve.resolver.wording import YOU, decisive, sentences
from gpuresolve.rules.pythons import PYTHONS
from gpuresolve.util.errors import Refusal


def framework_roots(candidates: Candidates) -> dict[CondaSpec, str]:
    """The frameworks and extensions in an environment file, each with the name of its wheel."""
    return {
        root: name
        for root in candidates.roots
        if root.file and (library := candidates.decisions.builds.library(root.name))
        if library.is_framework_or_extension
        for record in candidates.records(root.name)[-1:]
        for name in distributions_in(record, candidates.rules)[:1]
    }


class NoRelaxation(Refusal):
    """No change of pins helps. Finding out why is slow, so that waits until nothing else is left to try."""

    def __init__(self, unpinned: Candidates) -> None:
        super().__init__("no change of pins helps")
        self._unpinned = unpinned

    def explained(self) -> Refusal:
        return self if self._unpinned.request.is_trial else refuse(Solver(self._unpinned))


class RelaxedSpecs:
    def __init__(self, given: Candidates, ruled_out: list[Version], bounds: dict[str, str], *, as_wheels: bool) -> None:
        """Raises NoRelaxation if no change of pins helps.

        Earlier tries have shown that the pip part does not suit the `ruled_out` Pythons, and that it needs `bounds` on
        conda's packages: constraints, each with its reason.
        """
        self._given, self._rules, self._ruled_out, self._bounds = given, given.rules, ruled_out, bounds
        added = (*bounds, *_gpu_builds(given))
        self._request = replace(given.conda_request, pins=(*given.conda_request.pins, *added))
        self._as_wheels = as_wheels
        self._changes: list[PinChange] = []
        self._notes: list[str] = []
        self._python_spec = next(
            (root for root in given.roots if root.name == "python" and root.version),
            CondaSpec("python", (self._request.python_pin or "").removeprefix("python")),
        )
        #: What to solve in place of `given`.
        self.candidates = self._with(given.roots, self._request.python_pin) if added else given
        solution = None
        if not as_wheels and all(
            root.library or root.is_toolkit(self._rules) or self._given.in_any_build(root) for root in given.roots
        ):
            solution = next(Solver(self.candidates, [f"python !={minor}.*" for minor in ruled_out]).solutions(), None)
        solution = self._solution = solution or self._move_pins()
        python = solution.records.get("python")
        self.python = _minor(version_of(python)) if python else None
        self.moves_python = bool(solution.outside(self._python_spec))
        self.admits_other_pythons = len(set(map(_minor, self._given.pin(self._python_spec).admitted))) > 1
        if python and self.admits_other_pythons and not self.moves_python:
            self.candidates = self._with(self.candidates.roots, f"python {self.python}.*")
            self._changes += [self._narrowed_python()] if ruled_out else []
        self._keep_to_era(solution)

    def added_to(self, plan: Plan) -> Plan:
        of_wheels = {change.before: change for change in plan.relaxed}
        changes: dict[str, PinChange] = {}
        for change in (
            *self._changes,
            *runtime_changes(self._given, plan.runtime, as_wheels=self._as_wheels),
            *build_changes(self.candidates, plan),
        ):
            if change.source == "conda-to-pip" and (moved := of_wheels.pop(change.after or "", None)):
                change = replace(change, after=moved.after)
            changes.setdefault(change.before, change)
        notes = (*relaxing.describe(changes.values()), *self._notes, *plan.notes)
        return replace(plan, relaxed=(*changes.values(), *of_wheels.values()), notes=tuple(dict.fromkeys(notes)))

    def bounds_for(self, refusal: Refusal) -> dict[str, str]:
        """The new constraints that would give the refused wheels what they need."""
        unmet = refusal.unmet_by_conda if isinstance(refusal, Unsolvable) else {}
        bounds = bounds_for_wheels(unmet, self._solution, self._given)
        return {bound: reason for bound, reason in bounds.items() if bound not in self._bounds}

    def _narrowed_python(self) -> PinChange:
        reason = f"the pip part has no wheels for Python {self._ruled_out[-1]}"
        root = next((root for root in self._given.roots if root.name == "python" and root.file), None)
        if root:
            return PinChange("python", root.typed, retyped(root, f"={self.python}"), reason, "conda")
        return python_change(None, self.python, reason)

    def _with(self, roots: Sequence[CondaSpec], python_pin: str | None) -> Candidates:
        return replace(self._given, conda_request=replace(self._request, roots=list(roots), python_pin=python_pin))

    def _move_pins(self) -> Solution:
        self._changes = [*(self._move_frameworks_to_pip() if self._as_wheels else ()), *export_changes(self._given)]
        dropped = {change.before for change in self._changes}
        roots = [root for root in self._given.roots if root.typed not in dropped]
        if self._as_wheels and not any(root.name == "python" for root in roots):
            roots.append(CondaSpec("python", typed="python"))
        free = self._with([replace(root, rest="") for root in roots], None)
        if not all(root.library or root.is_toolkit(self._rules) or free.records(root.name) for root in roots):
            raise NoRelaxation(free)
        pins = [root for root in roots if root.version not in (None, "*") and root.name != "python"]
        solver = Solver(free)
        for_gpu = _gpu_roots(solver)
        runtimes = [runtime for runtime in solver.runtimes() if not for_gpu or solver.solve(runtime, for_gpu)]
        if not runtimes:
            raise NoRelaxation(free)

        def nearest_with(python: str | None) -> Nearest | None:
            within = partial(_nearest_within, Solver(free, [python] if python else []), pins)
            # Without GPU packages, the runtime makes no difference.
            return next(
                ranked(runtimes, within, attrgetter("cost"), lambda _, best: bool(for_gpu and best.moved)), None
            )

        solved: dict[str | None, Nearest] = {}
        # To choose among the Pythons that the request admits changes no pin, so the other pins decide.
        for python in self._admitted_pythons(newest_first=not pins) if free.records("python") else [None]:
            if nearest := nearest_with(python):
                solved[python] = nearest
                # A release is built for a run of Pythons, so once more pins move, later Pythons are no better.
                if not nearest.moved or any(earlier.cost.moved < nearest.cost.moved for earlier in solved.values()):
                    break
        for python in self._other_pythons() if free.records("python") and not solved else ():
            if nearest := nearest_with(python):
                return self._apply_solution(nearest.solution, roots, python)
        if not solved:
            raise NoRelaxation(self._with(free.roots, self._request.python_pin))
        python = min(solved, key=lambda python: solved[python].cost)
        return self._apply_solution(solved[python].solution, roots, python)

    def _move_frameworks_to_pip(self) -> list[PinChange]:
        """Ask for the frameworks as wheels, which bring their own CUDA."""
        wheels = {root: as_requirement(name, root) for root, name in framework_roots(self._given).items()}
        inputs = self._request.pip_inputs
        inputs = replace(inputs, requirements=(*inputs.requirements, *wheels.values()))
        self._request = replace(self._request, pip_inputs=inputs)
        reason = f"{self._given.catalog.title} has no builds that run together on the target, so wheels are used"
        changes = [
            PinChange(root.name, root.typed, str(Requirement(wheel)), reason, "conda-to-pip")
            for root, wheel in wheels.items()
        ]
        runtimes = (
            root
            for root in self._given.roots
            if root.file and (root.library in ("cudnn", "nccl") or root.is_toolkit(self._rules))
        )
        reason = "the wheels bring their own"
        return changes + [PinChange(root.name, root.typed, None, reason, "conda") for root in runtimes]

    def _python_versions(self) -> tuple[set[Version], set[Version], set[Version]]:
        """The releases still in question, those of them that the request admits, and the supported minor releases."""
        pin = self._given.pin(self._python_spec)
        finals = (version for version in pin.releases if not version.is_prerelease)
        versions = {version for version in finals if _minor(version) not in self._ruled_out}
        return (
            versions,
            versions.intersection(pin.admitted),
            {release.version for release in self._rules[PYTHONS].values()},
        )

    def _admitted_pythons(self, *, newest_first: bool) -> Iterator[str]:
        """Constraints on Python, in the order to try. Of a range, the oldest suits old pins best."""
        asked, (versions, admitted, known) = self._python_spec, self._python_versions()
        own = sorted(set(map(_minor, admitted)), reverse=newest_first)
        for minor in [minor for minor in own if minor in known] or own:
            is_whole = minor not in map(_minor, versions - admitted) or "|" in str(asked.version)
            yield f"python {minor}.*{'' if is_whole else f',{asked.version}'} {'*t' * (asked.build == '*t')}".strip()

    def _other_pythons(self) -> Iterator[str]:
        """Constraints for the Pythons outside the request, nearest first."""
        asked, (versions, admitted, known) = self._python_spec, self._python_versions()
        is_from_prefix = self._given.request.prefix and asked not in self._given.roots
        if not asked.version or is_from_prefix:
            return
        origin = self._given.pin(asked).origin
        patches = [version for version in versions - admitted if _minor(version) == _minor(origin)]
        if patches and not admitted:
            yield f"python =={nearest_first(patches, origin)[0]}"
        for minor in nearest_first(known & set(map(_minor, versions - admitted)), _minor(origin)):
            yield f"python {minor}.*"

    def _apply_solution(self, solution: Solution, roots: Sequence[CondaSpec], python: str | None) -> Solution:
        """Make specs of the solution's releases, for the pins that it leaves."""
        pin, amended, moved = self._request.python_pin, [], {}
        new_python = _number(python) if python and solution.outside(self._python_spec) else None
        for root in roots:
            chosen = solution.records.get(root.name)
            if chosen and solution.outside(root):
                moved[root] = f"={new_python}" if root.name == "python" and new_python else widened(root, chosen)
                amended.append(replace(root, rest=f" {moved[root]}"))
            else:
                has_its_build = chosen and root.spec(solution.runtime, self._rules).matches(chosen)
                amended.append(root if has_its_build else root.without_build())
        self.candidates = self._with(amended, python if pin and new_python else pin)
        reasons = Incompatibilities(Solver(self.candidates), solution.runtime)
        for root, rest in moved.items():
            if not (root.name == "python" and pin):
                reason = self._why(root, solution, reasons)
                self._changes.append(PinChange(root.name, root.typed, retyped(root, rest), reason, "conda"))
        if pin and new_python:
            reason = self._why(self._python_spec, solution, reasons)
            self._changes.append(python_change(_number(pin), new_python, reason))
        return solution

    def _why(self, root: CondaSpec, solution: Solution, reasons: Incompatibilities) -> str:
        if root.name == "python" and _minor(version_of(solution.records["python"])) != _minor(
            self._given.pin(root).origin
        ):
            return "no releases of the other packages run on the target with that Python"
        if not (matching := self._given.in_any_build(root)):
            return f"{self._given.catalog.title} has no such release"
        for bound, reason in self._bounds.items():
            if name_in(bound) == root.name and not any(map(MatchSpec(bound).matches, matching)):
                return reason
        if exclusions := reasons.against_all(matching):
            return sentences(decisive(exclusions), 1)[0].message.removesuffix(".")
        roots = [root.without_build() if spec.name == root.name else spec for spec in self.candidates.roots]
        clash = FailedCondaSolve(Solver(self.candidates)).clash(roots, reasons)
        needs = [str(side).removesuffix(".") for side in clash.requirers if side.who != YOU] if clash else []
        return ", and ".join(needs[:2]) or "the other packages cannot be installed with that release"

    def _keep_to_era(self, solution: Solution) -> None:
        """Cap the unpinned Python packages at their releases of the pins' time, if that solves."""
        python, candidates = solution.records.get("python"), self.candidates
        pins = (root for root in self._given.roots if ONE_VERSION.fullmatch(root.version or "") and root.name != "pip")
        times = (first_built(self._given.in_any_build(root)) for root in filter(self._is_for_python, pins))
        era = relaxing.era_of(filter(None, times), version_of(python), candidates.request.now) if python else None
        if era is None:
            return
        roots, exempt = [], {*relaxing.ALWAYS_NEWEST, *candidates.decisions.builds.names, *candidates.installed}
        for root in candidates.roots:
            is_free = not root.rest and root.name not in exempt and self._is_for_python(root)
            current = candidates.current_at(era, root.name) if is_free else None
            roots.append(replace(root, rest=f" <={current.version}") if current else root)
        if roots != candidates.roots:
            capped = self._with(roots, candidates.conda_request.python_pin)
            if Solver(capped).solve(solution.runtime):
                self.candidates = capped
                self._notes.append(relaxing.era_note(era))

    def _is_for_python(self, root: CondaSpec) -> bool:
        return any(distributions_in(record, self._rules) for record in self._given.records(root.name)[-1:])


def _gpu_builds(given: Candidates) -> Iterator[str]:
    """Constraints that keep `faiss=*=*cuda*` on the GPU without its build string. Listed packages need none."""
    kind = Solver(given).known_runtime().kind
    for root in given.roots:
        asked = runtime_in_build(root.typed.rpartition("=")[2]) if "=" in root.typed else None
        if asked and asked.is_gpu and asked.kind == kind and root.name not in given.decisions.builds.names:
            constraint = f"{root.name} * *{kind}*"
            yield from [constraint] if given.matching(MatchSpec(constraint), None) else ()


def _gpu_roots(solver: Solver) -> list[CondaSpec]:
    return [root for root in solver.candidates.roots if root.name in solver.decisions.builds.names]


def _nearest_within(solver: Solver, pins: Sequence[CondaSpec], runtime: Runtime) -> Nearest | None:
    """The GPU packages rule most Pythons out, and their records show that far sooner than a solve does."""
    incompatibilities, candidates = Incompatibilities(solver, runtime), solver.candidates
    specs = (root.spec(runtime, candidates.rules) for root in _gpu_roots(solver))
    if any(all(map(incompatibilities.against, candidates.matching(spec, runtime)[::-1])) for spec in specs):
        return None
    return NearestSearch(solver, runtime, pins).best()


def _minor(version: Version) -> Version:
    return Version(f"{version.major}.{version.minor}")


def _number(constraint: str) -> str:
    """`3.9` for `python 3.9.*`."""
    return constraint.split()[1].removesuffix(".*").removeprefix("==")
