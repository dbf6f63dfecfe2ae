"""`--relax` for conda specs.

Each pin becomes a lower bound, and one solve that takes the lowest release of each finds the least change. That is
tried with the Python asked for, and only then with the nearest others.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.version import Version
from rattler import RepoDataRecord

from gpuresolve.fetch.conda.records import name_in, version_of
from gpuresolve.fetch.session import Session
from gpuresolve.model.build import CPU, Runtime
from gpuresolve.model.pins import PinChange
from gpuresolve.model.plan import Plan
from gpuresolve.model.request import Request
from gpuresolve.requirements.metadata_builder import MetadataBuilder
from gpuresolve.resolver.conda.candidates import Candidates
from gpuresolve.resolver.conda.incompatibilities import Incompatibilities
from gpuresolve.resolver.conda.pip_part import distributions_in
from gpuresolve.resolver.conda.planning import CondaBackend
from gpuresolve.resolver.conda.plumbing import plumbing
from gpuresolve.resolver.conda.refusal import refuse, telling
from gpuresolve.resolver.conda.solver import Solution, Solver
from gpuresolve.resolver.conda.specs import CondaSpec, translate
from gpuresolve.resolver.driver import Answer
from gpuresolve.resolver.pypi.relax import relax
from gpuresolve.resolver.relaxing import ALWAYS_NEWEST, describe, distance, era_note, era_of, nearest_first
from gpuresolve.resolver.wording import sentences
from gpuresolve.rules.conda import BUNDLE, CUDA_VERSION, RUNTIME_HINTS, is_bundled
from gpuresolve.rules.pythons import PYTHONS

_ONE_VERSION = re.compile(r"(==)?(\d[\w.!+]*?)(\.?\*)?")


class RelaxingCondaBackend(CondaBackend):
    """Solves the relaxed specs, and relaxes the pip part on top of them."""

    def __init__(self, request: Request, session: Session, builder: MetadataBuilder) -> None:
        super().__init__(request, session, builder)
        self._relaxer = _SpecRelaxer(self._candidates)
        self._candidates = self._relaxer.candidates
        self._solver = Solver(self._candidates)

    def complete(self, solution: Solution) -> Answer:
        answer = super().complete(solution)
        return answer._replace(plan=self._relaxer.added_to(answer.plan))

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


class _SpecRelaxer:
    """Raises Refusal when it is made, if no change of pins helps."""

    def __init__(self, given: Candidates) -> None:
        self._given, self._rules = given, given.session.rules
        self._changes: list[PinChange] = []
        self._notes: list[str] = []
        #: What to solve in place of `given`.
        self.candidates = given
        solution = next(Solver(given).solutions(), None) if all(map(self._exists, given.roots)) else None
        self._keep_to_era(solution or self._move_pins())

    def added_to(self, plan: Plan) -> Plan:
        changes = [*self._changes, *self._set_aside(plan.runtime), *self._dropped_builds(plan)]
        notes = (*describe(changes), *self._notes, *plan.notes)
        return replace(plan, relaxed=(*changes, *plan.relaxed), notes=tuple(dict.fromkeys(notes)))

    def _exists(self, root: CondaSpec) -> bool:
        return bool(root.library or self._matching(root))

    def _matching(self, root: CondaSpec) -> list[RepoDataRecord]:
        return list(filter(root.in_any_build.matches, self._given.records(root.name)))

    def _with(self, roots: Sequence[CondaSpec], python_pin: str | None) -> Candidates:
        given = self._given
        amended = replace(given.conda_request, roots=list(roots), python_pin=python_pin)
        return Candidates(amended, given.request, given.session, given.catalog)

    def _move_pins(self) -> Solution:
        self._changes = list(plumbing(self._given))
        dropped = {change.before for change in self._changes}
        roots = [root for root in self._given.roots if root.typed not in dropped]
        free = self._with([replace(root, rest="") for root in roots], None)
        if not all(root.library or free.records(root.name) for root in roots):
            raise refuse(Solver(free))
        pins = [root for root in roots if root.version not in (None, "*") and root.name != "python"]
        solver = Solver(free)
        fixed, has_python = list(solver.constraints), bool(free.records("python"))
        for python in self._pythons(roots) if has_python else [None]:
            solver.constraints = [*fixed, *filter(None, [python])]
            if solutions := list(filter(None, (self._lowest(solver, runtime, pins) for runtime in solver.runtimes()))):
                return self._adopt(min(solutions, key=lambda solution: self._cost(solution, pins)), roots, python)
        raise refuse(Solver(self._with(free.roots, self._given.conda_request.python_pin)))

    def _pythons(self, roots: Sequence[CondaSpec]) -> Iterator[str | None]:
        """Constraints on Python, in the order to try. Of a range, the oldest suits old pins best."""
        records = [record for record in self._given.records("python") if not version_of(record).is_prerelease]
        asked = self._python_spec(roots)
        admitted = set(map(version_of, filter(asked.in_any_build.matches, records)))
        known = {release.version for release in self._rules[PYTHONS].values()}
        minors = {Version(f"{version.major}.{version.minor}") for version in map(version_of, records)}
        own = sorted(minor for minor in minors if any(version.release[:2] == minor.release for version in admitted))
        tail = " *t" if self._given.request.targets[0].free_threaded and asked.build else ""
        for minor in [minor for minor in own if minor in known] or own:
            is_whole = all(v in admitted for v in map(version_of, records) if v.release[:2] == minor.release)
            yield (
                f"python {minor}.*{tail}"
                if is_whole or "|" in str(asked.version)
                else f"python {minor}.*,{asked.version}"
            )
        if not asked.version or (self._given.request.prefix and not any(root.name == "python" for root in roots)):
            return
        origin = max(admitted, default=_bound(asked))
        patches = [v for v in map(version_of, records) if v.release[:2] == origin.release[:2] and v not in admitted]
        if patches and not admitted:
            yield f"python =={nearest_first(patches, origin)[0]}"
        for minor in nearest_first(minors & known, Version(f"{origin.major}.{origin.minor}")):
            if patches or minor.release != origin.release[:2]:
                yield f"python {minor}.*"

    def _python_spec(self, roots: Sequence[CondaSpec]) -> CondaSpec:
        pin = (self._given.conda_request.python_pin or "").removeprefix("python")
        return next((root for root in roots if root.name == "python" and root.version), CondaSpec("python", pin))

    def _lowest(self, solver: Solver, runtime: Runtime, pins: Sequence[CondaSpec]) -> Solution | None:
        """The solution within one runtime and one Python that is nearest to the pins."""
        free, names = solver.candidates.roots, solver.decisions.builds.names
        solver.strategy = "highest"
        # The GPU packages rule most Pythons out, and alone they do so quickly.
        for_gpu = [root for root in free if root.name in names]
        newest = solver.solve(runtime, free) if not for_gpu or solver.solve(runtime, for_gpu) else None
        if newest is None:
            return None
        floors = {root.name: floor for root in pins if (floor := self._floor(root, solver, runtime))}
        # A pin that is too new for the others must go down to where it does solve.
        lowered = {
            name: min(floor, newest.records.get(name, floor), key=lambda record: record.version)
            for name, floor in floors.items()
        }
        # Of Python and the toolkit, which were not pinned here, the lowest is not wanted.
        others = [root for root in free if root.name != "python" and (root.library != "cuda" or root.name in floors)]
        solver.strategy = "lowest-direct"
        for bounds in (floors, lowered):
            roots = [replace(r, rest=f" >={bounds[r.name].version}") if r.name in bounds else r for r in others]
            if solution := solver.solve(runtime, roots):
                return Solution(runtime, newest.records | solution.records)
        return None

    def _floor(self, root: CondaSpec, solver: Solver, runtime: Runtime) -> RepoDataRecord | None:
        """The oldest usable build within the pin. If there is none, the nearest."""
        records = self._given.records(root.name)
        usable = [record for record in records if not solver.decisions.rejections(record, runtime)]
        spec = root.in_any_build
        if within := list(filter(spec.matches, usable)):
            return min(within, key=lambda record: record.version)
        by_version = {version_of(record): record for record in usable}
        finals = [version for version in by_version if not version.is_prerelease] or list(by_version)
        order = nearest_first(map(version_of, records), self._origin(root))
        return next((by_version[version] for version in order if version in finals), None)

    def _origin(self, root: CondaSpec) -> Version:
        return max(map(version_of, self._matching(root)), default=_bound(root))

    def _cost(self, solution: Solution, pins: Sequence[CondaSpec]) -> tuple[int, int]:
        steps = []
        for root in pins:
            if record := _outside(root, solution.records):
                versions = sorted(set(map(version_of, self._given.records(root.name))))
                steps.append(distance(versions, self._origin(root), version_of(record)))
        return len(steps), sum(steps)

    def _adopt(self, solution: Solution, roots: Sequence[CondaSpec], python: str | None) -> Solution:
        """Make specs of the solution's releases, for the pins that it leaves."""
        amended, moved, pin = [], {}, self._given.conda_request.python_pin
        asked = self._python_spec(roots)
        new_python = python if python and asked.version and _outside(asked, solution.records) else None
        for root in roots:
            record = _outside(root, solution.records)
            if root.name == "python":
                version = (new_python or "").removeprefix("python ").removeprefix("==").removesuffix(".*")
                rest = f"={version}" if record and version else None
            else:
                rest = _widened(root, record) if record else None
            if rest is not None:
                moved[root] = rest
            chosen = solution.records.get(root.name)
            # Each release has many builds, and the solve did not look for this one.
            keeps_build = chosen is not None and root.spec(solution.runtime, self._rules).matches(chosen)
            amended.append(replace(root, rest=f" {rest}") if rest else root if keeps_build else root.without_build())
        self.candidates = self._with(amended, new_python or pin)
        reasons = Incompatibilities(Solver(self.candidates), solution.runtime)
        for root, rest in moved.items():
            if root.name != "python" or not pin:
                after = re.match(r"(.+::)?[\w.-]+", root.typed)
                assert after
                self._changes.append(
                    PinChange(root.name, root.typed, after[0] + rest, self._why(root, reasons), "conda")
                )
        if pin and new_python:
            before, now = (spec.split()[1].removesuffix(".*").removeprefix("==") for spec in (pin, new_python))
            self._changes.append(
                PinChange("python", f"python=={before}", f"python=={now}", self._why(asked, reasons), "target")
            )
        return solution

    def _why(self, root: CondaSpec, reasons: Incompatibilities) -> str:
        matching = self._matching(root)
        if root.name == "python" and not any(
            c.name == "python" and _same_minor(c, root) for c in self.candidates.roots
        ):
            return "no releases of the other packages run on the target with that Python"
        if not matching:
            return f"{self._given.catalog.title} has no such release"
        if exclusions := reasons.against_all(matching):
            return sentences(telling(exclusions), 1)[0].message.removesuffix(".")
        return "the other packages cannot be installed with that release"

    def _keep_to_era(self, solution: Solution) -> None:
        """Cap the unpinned Python packages at their releases of the pins' time, if that solves."""
        python, candidates = solution.records.get("python"), self.candidates
        times = [
            min(stamps)
            for root in self._given.roots
            if _ONE_VERSION.fullmatch(root.version or "") and self._is_for_python(root) and root.name != "pip"
            if (
                stamps := [
                    r.timestamp
                    for r in filter(root.in_any_build.matches, self._given.records(root.name))
                    if r.timestamp
                ]
            )
        ]
        era = era_of(times, version_of(python)) if python else None
        if era is None:
            return
        roots = []
        for root in candidates.roots:
            is_free = not root.rest and root.name not in (
                *ALWAYS_NEWEST,
                *candidates.decisions.builds.names,
                *candidates.installed,
            )
            records = candidates.records(root.name) if is_free and self._is_for_python(root) else []
            current = max(
                (record.version for record in records if record.timestamp and record.timestamp <= era), default=None
            )
            roots.append(replace(root, rest=f" <={current}") if current else root)
        if roots != candidates.roots:
            capped = self._with(roots, candidates.conda_request.python_pin)
            if Solver(capped).solve(solution.runtime):
                self.candidates = capped
                self._notes.append(era_note(era))

    def _is_for_python(self, root: CondaSpec) -> bool:
        return any(distributions_in(record, self._rules) for record in self._given.records(root.name)[-1:])

    def _set_aside(self, runtime: Runtime | None) -> Iterator[PinChange]:
        """The specs like `cudatoolkit=11.1` and `cpuonly` that asked for another runtime than the plan's."""
        changed = {change.before for change in self._changes}
        for hint in self._given.conda_request.set_aside:
            name = name_in(hint.typed.rpartition("::")[2])
            rule = self._rules[RUNTIME_HINTS].get(name)
            if not rule or not runtime or hint.runtime.agrees(runtime) or hint.typed in changed:
                continue
            after = hint.typed.replace(name, rule.becomes[0]) if rule.becomes else None
            if rule.versioned:
                is_gone = not rule.becomes or (name == BUNDLE and not is_bundled(runtime))
                after = f"{CUDA_VERSION if is_gone else name}={runtime.number}" if runtime.kind == "cuda" else None
            reason = f"it asks for {'CPU builds' if hint.runtime == CPU else hint.runtime.title}"
            yield PinChange(name, hint.typed, after, f"{reason}, and the plan is for {runtime.title}", "conda")

    def _dropped_builds(self, plan: Plan) -> Iterator[PinChange]:
        builds = {package.name: (package.record or {}).get("build") for package in plan.packages}
        changed = {change.before for change in self._changes}
        for root in self.candidates.roots:
            if (
                root.typed in changed
                or root.build
                or name_in(root.typed) in self._rules[RUNTIME_HINTS]
                or "python+" in root.typed
            ):
                continue
            typed = next(item for item in translate(root.typed, self._rules) if isinstance(item, CondaSpec))
            if typed.name == root.name and typed.build and typed.build != builds.get(root.name):
                after = re.sub(rf"[=\s]+{re.escape(typed.build)}$", "", root.typed).removesuffix("=*")
                yield PinChange(root.name, root.typed, after, "the build is chosen anew for this target", "conda")


def _outside(root: CondaSpec, records: Mapping[str, RepoDataRecord]) -> RepoDataRecord | None:
    """The chosen record, if its release is not one that the spec admits."""
    record = records.get(root.name)
    return record if record and not root.in_any_build.matches(record) else None


def _bound(root: CondaSpec) -> Version:
    return max(map(Version, re.findall(r"\d+(?:\.\d+)*", root.version or "")), default=Version("0"))


def _same_minor(first: CondaSpec, second: CondaSpec) -> bool:
    return _bound(first).release[:2] == _bound(second).release[:2]


def _widened(root: CondaSpec, record: RepoDataRecord) -> str:
    """What follows the name in a spec that admits the record, in the form of the old one."""
    version = str(record.version)
    if one := _ONE_VERSION.fullmatch(root.version or ""):
        if one[3] and one[2].count(".") == 1:
            version = ".".join(version.split(".")[:2])
        return f"{'==' if '==' in root.typed else '='}{version}"
    clauses = (root.version or "").split(",")
    if "|" in str(root.version) or not all(clause[:1] in "<>" for clause in clauses):
        return f"={version}"
    return ",".join(
        clause if CondaSpec(root.name, f" {clause}").in_any_build.matches(record) else f"{clause[0]}={version}"
        for clause in clauses
    )
