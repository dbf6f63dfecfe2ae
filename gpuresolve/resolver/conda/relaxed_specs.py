"""Finds the least change to conda specs that solves.

Each pin becomes a lower bound, and one solve takes the lowest release of each. That is tried with the Pythons asked
for, and only then with the nearest others.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from packaging.requirements import Requirement
from packaging.version import Version
from rattler import MatchSpec, RepoDataRecord

from gpuresolve.fetch.conda.records import name_in, version_of
from gpuresolve.model.build import Runtime
from gpuresolve.model.pins import PinChange
from gpuresolve.model.plan import Plan
from gpuresolve.requirements.conda_specs import CondaSpec
from gpuresolve.resolver import relaxing
from gpuresolve.resolver.conda.candidates import Candidates
from gpuresolve.resolver.conda.incompatibilities import Incompatibilities
from gpuresolve.resolver.conda.pip_part import bounds_for_wheels, distributions_in
from gpuresolve.resolver.conda.refusal import refuse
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
from gpuresolve.resolver.relaxing import MAX_TRADES, Cost, Pin, nearest_first, python_change
from gpuresolve.resolver.wording import decisive, sentences
from gpuresolve.rules.conda import RUNTIME_HINTS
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
        self._request = replace(given.conda_request, pins=(*given.conda_request.pins, *bounds))
        self._as_wheels = as_wheels
        self._changes: list[PinChange] = []
        self._notes: list[str] = []
        self._python_spec = next(
            (root for root in given.roots if root.name == "python" and root.version),
            CondaSpec("python", (self._request.python_pin or "").removeprefix("python")),
        )
        #: What to solve in place of `given`.
        self.candidates = self._with(given.roots, self._request.python_pin) if bounds else given
        solution = None
        if not as_wheels and all(
            root.library or self._is_toolkit(root) or self._matching(root) for root in given.roots
        ):
            solution = next(Solver(self.candidates, [f"python !={minor}.*" for minor in ruled_out]).solutions(), None)
        solution = self._solution = solution or self._move_pins()
        python = solution.records.get("python")
        self.python = _minor(version_of(python)) if python else None
        self.moves_python = bool(_outside(self._python_spec, solution))
        self.admits_other_pythons = len(set(map(_minor, self._pin(self._python_spec).admitted))) > 1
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

    def _matching(self, root: CondaSpec) -> list[RepoDataRecord]:
        return list(filter(root.in_any_build.matches, self._given.records(root.name)))

    def _with(self, roots: Sequence[CondaSpec], python_pin: str | None) -> Candidates:
        return self._given.for_request(replace(self._request, roots=list(roots), python_pin=python_pin))

    def _move_pins(self) -> Solution:
        self._changes = [*(self._move_frameworks_to_pip() if self._as_wheels else ()), *export_changes(self._given)]
        dropped = {change.before for change in self._changes}
        roots = [root for root in self._given.roots if root.typed not in dropped]
        if self._as_wheels and not any(root.name == "python" for root in roots):
            roots.append(CondaSpec("python", typed="python"))
        free = self._with([replace(root, rest="") for root in roots], None)
        if not all(root.library or self._is_toolkit(root) or free.records(root.name) for root in roots):
            raise NoRelaxation(free)
        pins = [root for root in roots if root.version not in (None, "*") and root.name != "python"]
        solver = Solver(free)
        fixed, for_gpu, cost = list(solver.constraints), _gpu_roots(solver), partial(self._cost, pins=pins)
        runtimes = [runtime for runtime in solver.runtimes() if not for_gpu or solver.solve(runtime, for_gpu)]
        if not runtimes:
            raise NoRelaxation(free)

        def nearest_with(python: str | None) -> Solution | None:
            solver.constraints = [*fixed, *filter(None, [python])]
            # Without GPU packages, the runtime makes no difference.
            lowest = partial(self._lowest, solver, pins=pins)
            return next(ranked(runtimes, lowest, cost, lambda _, best: bool(for_gpu) and any(cost(best))), None)

        solved: dict[str | None, Solution] = {}
        # To choose among the Pythons that the request admits changes no pin, so the other pins decide.
        for python in self._admitted_pythons(newest_first=not pins) if free.records("python") else [None]:
            if solution := nearest_with(python):
                solved[python] = solution
                # A release is built for a run of Pythons, so once more pins move, later Pythons are no better.
                if not any(cost(solution)) or cost(solution).moved > min(map(cost, solved.values())).moved:
                    break
        for python in self._other_pythons() if free.records("python") and not solved else ():
            if solution := nearest_with(python):
                return self._apply_solution(solution, roots, python)
        if not solved:
            raise NoRelaxation(self._with(free.roots, self._request.python_pin))
        python = min(solved, key=lambda python: cost(solved[python]))
        return self._apply_solution(solved[python], roots, python)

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
            if root.file and (root.library in ("cudnn", "nccl") or self._is_toolkit(root))
        )
        reason = "the wheels bring their own"
        return changes + [PinChange(root.name, root.typed, None, reason, "conda") for root in runtimes]

    def _python_versions(self) -> tuple[set[Version], set[Version], set[Version]]:
        """The releases still in question, those of them that the request admits, and the supported minor releases."""
        finals = (version for version in self._pin(self._python_spec).releases if not version.is_prerelease)
        versions = {version for version in finals if _minor(version) not in self._ruled_out}
        admitted = versions & set(map(version_of, self._matching(self._python_spec)))
        return versions, admitted, {release.version for release in self._rules[PYTHONS].values()}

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
        origin = self._pin(asked).origin
        patches = [version for version in versions - admitted if _minor(version) == _minor(origin)]
        if patches and not admitted:
            yield f"python =={nearest_first(patches, origin)[0]}"
        for minor in nearest_first(known & set(map(_minor, versions - admitted)), _minor(origin)):
            yield f"python {minor}.*"

    def _lowest(self, solver: Solver, runtime: Runtime, pins: Sequence[CondaSpec]) -> Solution | None:
        """The solution within one runtime and one Python that is nearest to the pins."""
        free = solver.candidates.roots
        solver.strategy = "highest"
        newest = solver.solve(runtime, free) if _may_solve(solver, runtime) else None
        if newest is None or not pins:
            return newest
        floors = {root.name: floor.version for root in pins if (floor := self._floor(root, solver, runtime))}
        # A pin that is too new for the others must go down to where it does solve.
        lowered = {name: min(floors[name], newest.records[name].version) for name in floors.keys() & newest.records}
        # Of Python and the toolkit, the lowest is not wanted.
        others = [root for root in free if root.name != "python" and not self._is_toolkit(root)]

        def from_floors(bounds: Mapping[str, object]) -> Solution | None:
            solver.strategy = "lowest-direct"
            roots = [replace(root, rest=f" >={bounds[root.name]}") if root.name in bounds else root for root in others]
            solution = solver.solve(runtime, roots)
            return solution and Solution(runtime, newest.records | solution.records)

        for bounds in (floors, lowered):
            if best := from_floors(bounds):
                # Where several pins gave way to one, see whether that one can move back instead.
                for kept, gave_way in islice(_trades(best, pins), MAX_TRADES):
                    solver.strategy = "highest"
                    if back := solver.solve(runtime, [replace(kept, rest=""), *gave_way]):
                        held = {root.name: back.records[root.name].version for root in (kept, *gave_way)}
                        traded = from_floors(bounds | held)
                        if traded and self._cost(traded, pins) < self._cost(best, pins):
                            best, bounds = traded, bounds | held
                return best
        return None

    def _floor(self, root: CondaSpec, solver: Solver, runtime: Runtime) -> RepoDataRecord | None:
        """The oldest usable build within the pin. If there is none, the nearest."""
        records = self._given.records(root.name)
        usable = [record for record in records if not solver.decisions.rejections(record, runtime)]
        if within := list(filter(root.in_any_build.matches, usable)):
            return min(within, key=lambda record: record.version)
        by_version = {version_of(record): record for record in usable}
        finals = {version for version in by_version if not version.is_prerelease} or set(by_version)
        order = nearest_first(map(version_of, records), self._pin(root).origin)
        return next((by_version[version] for version in order if version in finals), None)

    def _pin(self, root: CondaSpec) -> Pin:
        return Pin(root.version or "", self._given.releases(root.name), set(map(version_of, self._matching(root))))

    def _cost(self, solution: Solution, pins: Sequence[CondaSpec]) -> Cost:
        steps = [self._pin(root).distance(version_of(record)) for root in pins if (record := _outside(root, solution))]
        return Cost(0, len(steps), sum(steps))

    def _apply_solution(self, solution: Solution, roots: Sequence[CondaSpec], python: str | None) -> Solution:
        """Make specs of the solution's releases, for the pins that it leaves."""
        pin, amended, moved = self._request.python_pin, [], {}
        new_python = _number(python) if python and _outside(self._python_spec, solution) else None
        for root in roots:
            chosen = solution.records.get(root.name)
            if chosen and _outside(root, solution):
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
        if root.name == "python" and _minor(version_of(solution.records["python"])) != _minor(self._pin(root).origin):
            return "no releases of the other packages run on the target with that Python"
        if not (matching := self._matching(root)):
            return f"{self._given.catalog.title} has no such release"
        for bound, reason in self._bounds.items():
            if name_in(bound) == root.name and not any(map(MatchSpec(bound).matches, matching)):
                return reason
        if exclusions := reasons.against_all(matching):
            return sentences(decisive(exclusions), 1)[0].message.removesuffix(".")
        return "the other packages cannot be installed with that release"

    def _keep_to_era(self, solution: Solution) -> None:
        """Cap the unpinned Python packages at their releases of the pins' time, if that solves."""
        python, candidates = solution.records.get("python"), self.candidates
        pins = (root for root in self._given.roots if ONE_VERSION.fullmatch(root.version or "") and root.name != "pip")
        times = (
            min((record.timestamp for record in self._matching(root) if record.timestamp), default=None)
            for root in filter(self._is_for_python, pins)
        )
        era = relaxing.era_of(filter(None, times), version_of(python), candidates.request.now) if python else None
        if era is None:
            return
        roots, exempt = [], {*relaxing.ALWAYS_NEWEST, *candidates.decisions.builds.names, *candidates.installed}
        for root in candidates.roots:
            is_free = not root.rest and root.name not in exempt and self._is_for_python(root)
            records = candidates.records(root.name) if is_free else []
            existing = (record.version for record in records if record.timestamp and record.timestamp <= era)
            current = max(existing, default=None)
            roots.append(replace(root, rest=f" <={current}") if current else root)
        if roots != candidates.roots:
            capped = self._with(roots, candidates.conda_request.python_pin)
            if Solver(capped).solve(solution.runtime):
                self.candidates = capped
                self._notes.append(relaxing.era_note(era))

    def _is_toolkit(self, root: CondaSpec) -> bool:
        """Its version is the runtime's, which has been set aside for the target to decide."""
        hint = self._rules[RUNTIME_HINTS].get(root.name)
        return bool(hint and hint.versioned)

    def _is_for_python(self, root: CondaSpec) -> bool:
        return any(distributions_in(record, self._rules) for record in self._given.records(root.name)[-1:])


def _gpu_roots(solver: Solver) -> list[CondaSpec]:
    return [root for root in solver.candidates.roots if root.name in solver.decisions.builds.names]


def _may_solve(solver: Solver, runtime: Runtime) -> bool:
    """The GPU packages rule most Pythons out, and their records show that far sooner than a solve does."""
    incompatibilities, candidates = Incompatibilities(solver, runtime), solver.candidates
    specs = (root.spec(runtime, candidates.rules) for root in _gpu_roots(solver))
    return not any(all(map(incompatibilities.against, candidates.matching(spec, runtime)[::-1])) for spec in specs)


def _trades(solution: Solution, pins: Sequence[CondaSpec]) -> Iterator[tuple[CondaSpec, list[CondaSpec]]]:
    """Each pin that was kept and that depends on several which moved, with those."""
    moved = [root.without_build() for root in pins if _outside(root, solution)]
    for root in pins:
        if (record := solution.records.get(root.name)) and not _outside(root, solution):
            required = set(map(name_in, (*record.depends, *record.constrains)))
            if len(gave_way := [pin for pin in moved if pin.name in required]) > 1:
                yield root, gave_way


def _outside(root: CondaSpec, solution: Solution) -> RepoDataRecord | None:
    """The chosen record, if its release is not one that the spec admits."""
    record = solution.records.get(root.name)
    return record if record and not root.in_any_build.matches(record) else None


def _minor(version: Version) -> Version:
    return Version(f"{version.major}.{version.minor}")


def _number(constraint: str) -> str:
    """`3.9` for `python 3.9.*`."""
    return constraint.split()[1].removesuffix(".*").removeprefix("==")
