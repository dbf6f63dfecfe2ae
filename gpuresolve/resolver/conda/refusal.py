"""States the failures of rattler as the facts that `resolver.diagnosis` asks for.

rattler reports a failure only as text, which `--verbose` shows. The facts come from the records themselves.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from packaging.utils import canonicalize_name
from rattler import MatchSpec, RepoDataRecord

from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.compat.unavailable import TooRecent
from gpuresolve.fetch.conda.records import name_in, version_of
from gpuresolve.model.build import Runtime
from gpuresolve.model.target import Target
from gpuresolve.requirements.conda_specs import CondaSpec
from gpuresolve.resolver.conda.incompatibilities import Incompatibilities, brief, requirer_of
from gpuresolve.resolver.conda.pip_part import conda_names
from gpuresolve.resolver.conda.preferences import admits_version
from gpuresolve.resolver.conda.solver import Solver
from gpuresolve.resolver.conda.suggestions import add_suggestions
from gpuresolve.resolver.conflicts import Conflict, Disagreement, Unmet
from gpuresolve.resolver.diagnosis import Root, diagnose
from gpuresolve.resolver.refusal import Unsolvable
from gpuresolve.resolver.wording import CONSTRAINT, YOU, Exclusion, Requirer, decisive
from gpuresolve.rules.conda import CONDA, CUDA_VERSION
from gpuresolve.rules.libraries import STACKS
from gpuresolve.util.errors import Cause

_MAX_BUILDS = 3
_RANGE = re.compile(r"\S+ ([<>][^\s|]+)")


def refuse(solver: Solver) -> Unsolvable:
    if solver.candidates.request.is_trial and not solver.candidates.settings.relax:
        return Unsolvable("there is no solution", [])
    for runtime, error in solver.errors.items():
        solver.candidates.reporter.detail(f"With {runtime.title}: {error}")
    refusal = diagnose(FailedCondaSolve(solver))
    add_suggestions(refusal, solver)
    return refusal


class FailedCondaSolve:
    def __init__(self, solver: Solver) -> None:
        self._solver, self._candidates, self._decisions = solver, solver.candidates, solver.decisions
        self.targets: Sequence[Target] = self._candidates.request.targets
        self.rules = self._candidates.rules
        self._sources = f"channels ({self._candidates.catalog.title}; {self._candidates.catalog.subdir})"
        # The packages that the prefix must keep are requirements too. Only they have no typed text.
        self._specs = [*self._candidates.roots, *map(CondaSpec, self._candidates.kept)]
        self.roots = [
            Root(
                position,
                canonicalize_name(name_in(spec.typed or spec.name)),
                spec.typed or f"the installed {spec.name}",
                frozenset((spec.name, self._decisions.title(spec.name))),
            )
            for position, spec in enumerate(self._specs)
        ]

    def unmet_alone(self) -> tuple[str | None, Unmet] | None:
        runtime = self._solver.known_runtime()
        requested = list(zip(self.roots, self._candidates.roots, strict=False))
        absent = [pair for pair in requested if not self._matching(pair[1], runtime)]
        if not absent and (unmet := self._absent_runtime(runtime)):
            return None, unmet
        incompatibilities = Incompatibilities(self._solver, runtime, roots=())
        for root, spec in absent or requested:
            if isinstance(conflict := self.trace(spec, incompatibilities), Unmet):
                return root.name, conflict
        return None

    def suspects(self) -> Iterator[set[str]]:
        # A package that lacks the requested Python also conflicts with any that has only that one, which says less.
        if pythons := [spec for spec in self._candidates.roots if spec.name == "python"]:
            incompatibilities = Incompatibilities(self._solver, roots=pythons)
            unmet = (spec for spec in self._candidates.roots if self.trace(spec, incompatibilities))
            yield from ({"python", spec.name} for spec in unmet)
        if self._candidates.kept:
            yield {root.name for root in self._candidates.roots}

    def fails(self, part: Sequence[Root]) -> bool:
        specs = [self._specs[root.position] for root in part]
        return not any(self._solver.solve(runtime, specs, keep=False) for runtime in self._solver.runtimes())

    def conflicts(self, part: Sequence[Root]) -> list[tuple[Runtime, Conflict]]:
        specs = [self._specs[root.position] for root in part]
        return [(runtime, self._conflict(specs, runtime)) for runtime in self._solver.runtimes()]

    def other_conflict(self, root: Root, part: Sequence[Root]) -> Sequence[Requirer]:
        return ()

    def _conflict(self, roots: Sequence[CondaSpec], runtime: Runtime) -> Conflict:
        incompatibilities = Incompatibilities(self._solver, runtime, roots=roots)
        if conflict := next(filter(None, (self.trace(root, incompatibilities) for root in roots)), None):
            return conflict
        held_back = (self._held_back(root, incompatibilities) for root in roots)
        exclusions = max(held_back, key=lambda held: len({exclusion.version for exclusion in held}))
        hints = [Cause("constraint", f"{text} must hold.") for text in self._solver.constraints[:2]]
        hints.append(Cause("conflict", "Their dependencies disagree; --verbose shows the solver's account."))
        return replace(self.clash(roots, incompatibilities) or Conflict(hints=hints), exclusions=exclusions)

    def trace(self, root: CondaSpec, incompatibilities: Incompatibilities, origin: str = "") -> Conflict | None:
        """Follows the newest release of a spec that cannot be installed down to the package that is to blame.

        `origin` is the requested package that brought the spec, unless that is a root itself.
        """
        runtime, key = incompatibilities.runtime, self._decisions.key
        spec, specifier, requirer = root.spec(runtime, self.rules), root.rest.strip(), requirer_of(root, self.rules)
        visited: set[str] = set()
        related: list[Incompatibility] = []
        while True:
            name = name_in(str(spec))
            visited.add(key(name))
            bounds, matching = incompatibilities.bounds.get(name, []), self._candidates.matching(spec, runtime)
            records = [record for record in matching if all(bound.matches(record) for bound, _ in bounds)]
            requirers = [requirer, *(source for bound, source in bounds if not all(map(bound.matches, matching)))]
            if not records and any(source.who == YOU for source in requirers[1:]):
                return self._disagreement(name, requirers[::-1])
            exclusions = incompatibilities.against_all(records)
            if records and not exclusions:
                return None
            # The parts of one library, such as pytorch and libtorch, are reported as one.
            parent, dependency = incompatibilities.blocking_dependency(records)
            if not parent or key(name_in(dependency)) in {"python", *visited}:
                unmet = self._unmet(spec, specifier, requirers, exclusions, is_in_range=bool(matching))
                return replace(unmet, related=related)
            # Older dependents may accept older releases, so what stops those can be a way out too.
            related += (exclusion.reason for exclusion in exclusions)
            spec, specifier = MatchSpec(dependency), brief(dependency).removeprefix(name_in(dependency)).strip()
            requirer = Requirer(f"{name} {parent.version}", brief(dependency), root=origin or root.name)

    def _unmet(
        self, spec: MatchSpec, specifier: str, requirers: list[Requirer], against: list[Exclusion], *, is_in_range: bool
    ) -> Unmet:
        name, catalog, request = name_in(str(spec)), self._candidates.catalog, self._candidates.conda_request
        title, records = self._decisions.title(name), self._candidates.records(name)
        unmet = Unmet(name=name, title=title, specifier=specifier, requirers=requirers, sources=self._sources)
        if is_in_range:
            hints = self._missing_locally(decisive(against)[0].package) if against else []
            if against and request.hint and request.runtime and request.hint != requirers[0].requirement:
                hints.append(Cause("wish", f"{request.hint} asks for {request.runtime.title}."))
            return replace(unmet, exclusions=against, hints=hints)
        if later := list(map(version_of, filter(spec.matches, catalog.records(name)))):
            exclusions = [Exclusion(title, name, new, None, TooRecent(), self._candidates.releases) for new in later]
            return replace(unmet, exclusions=exclusions)
        if not records and (meant := conda_names(name, self.rules)) and name not in meant:
            return replace(unmet, exists=False, hints=[Cause("no-such-release", f"conda calls it {meant[0]}.", name)])
        if not records:
            hint = Cause("no-such-release", f"The {self._sources} do not have it.", name)
            known = [*catalog.all_names(), *self.rules[STACKS], *self._decisions.builds.listed]
            return replace(unmet, exists=False, known_names=known, hints=[hint])
        builds = self._describe_builds([record for record in records if admits_version(str(spec), str(record.version))])
        return replace(unmet, releases=list(map(str, sorted({record.version for record in records}))), builds=builds)

    def _describe_builds(self, records: Sequence[RepoDataRecord]) -> list[str]:
        """Their build strings. If there are many, their runtimes, or else a few of them and a count."""
        builds = list(dict.fromkeys(str(record.build) for record in records))
        if len(builds) <= _MAX_BUILDS:
            return builds
        labels = {self._decisions.builds.label(record) or "other" for record in records}
        if labels != {"other"}:
            return sorted(labels, key=lambda label: (len(label), label))
        return [*builds[-_MAX_BUILDS:], f"{len(builds) - _MAX_BUILDS} more"]

    def clash(self, roots: Sequence[CondaSpec], incompatibilities: Incompatibilities) -> Disagreement | None:
        """Narrows each package to the records that all its dependents could use, until one has none left.

        Only a dependency that every remaining record of a package has counts, so a disagreement found is a real one.
        """
        runtime, offered = incompatibilities.runtime, self._candidates.offered
        remaining: dict[str, list[RepoDataRecord]] = {}
        requirers: dict[str, list[Requirer]] = defaultdict(list)
        pending = deque(
            ({str(root.spec(runtime, self.rules))}, requirer_of(root, self.rules), root.name) for root in roots
        )
        while pending:
            texts, requirer, root = pending.popleft()
            name, specs = name_in(min(texts)), list(map(MatchSpec, texts))
            before = remaining.get(name) or list(filter(incompatibilities.is_usable_alone, offered(name, runtime)))
            records = [record for record in before if any(spec.matches(record) for spec in specs)]
            if len(records) < len(before):
                requirers[name].append(requirer)
            elif name in remaining:
                continue
            if not records:
                return self._disagreement(name, requirers[name]) if len(requirers[name]) > 1 else None
            remaining[name] = records = sorted(records, key=lambda record: record.version, reverse=True)
            needs = [_requirements_of(record, {root.name for root in roots}) for record in records]
            for dependency, text in needs[0].items():
                if all(dependency in need for need in needs):
                    dependent = Requirer(f"{name} {records[0].version}", brief(text), root=root)
                    pending.append(({need[dependency] for need in needs}, dependent, root))
        return None

    def _disagreement(self, name: str, requirers: Sequence[Requirer]) -> Disagreement:
        origins = {requirer.root or name for requirer in requirers if requirer.who != CONSTRAINT}
        roots = list(dict.fromkeys(spec.name for spec in self._specs if spec.name in origins))
        return Disagreement(name=name, title=self._decisions.title(name), requirers=requirers, roots=roots)

    def _absent_runtime(self, runtime: Runtime) -> Unmet | None:
        """For `--cuda` with a release that the channels skip."""
        releases = {version_of(record).release[:2] for record in self._candidates.records(CUDA_VERSION)}
        line = sorted(release for release in releases if release[:1] == runtime.line.release)
        if runtime.kind != "cuda" or runtime == runtime.line or not line or runtime.release in line:
            return None
        numbers = [Runtime("cuda", release).number for release in line]
        return Unmet(name=CUDA_VERSION, title="CUDA", specifier=runtime.number, releases=numbers, sources=self._sources)

    def _held_back(self, root: CondaSpec, incompatibilities: Incompatibilities) -> list[Exclusion]:
        """Why the targets rule out the newest releases of a root."""
        records = incompatibilities.for_python(self._matching(root, incompatibilities.runtime))
        return [
            exclusion
            for exclusions in takewhile(bool, map(incompatibilities.against, records))
            if {exclusion.reason.code for exclusion in exclusions}.isdisjoint(("wrong-runtime", "cpu-build"))
            for exclusion in exclusions
            if exclusion.reason.blocker
        ]

    def _matching(self, root: CondaSpec, runtime: Runtime) -> list[RepoDataRecord]:
        return self._candidates.matching(root.spec(runtime, self.rules), runtime)

    def _missing_locally(self, name: str) -> list[Cause]:
        stand_ins, key, request = self._candidates.stand_ins, self._decisions.key(name), self._candidates.request
        mode, runtime = self._candidates.settings.local, self._solver.known_runtime()
        if mode == "never" or not stand_ins.is_library(name):
            return []
        if not stand_ins.is_replaceable(name):
            line = f"No local library can stand in for the conda package {name}."
            return [Cause("no-local", line, name)] if mode == "only" else []
        if stand_ins.records(name, runtime) or key not in self.rules[CONDA] or not request.explain_absence:
            return []
        absence = request.explain_absence(key, runtime=runtime if runtime.release else None, targets=request.targets)
        return [Cause("no-local", absence, name)] if absence else []


def _requirements_of(record: RepoDataRecord, requested: set[str]) -> dict[str, str]:
    """By package. An entry of `constrains` binds only a package that is installed anyway."""
    binding = (text for text in record.constrains if name_in(text) in requested)
    requirements: dict[str, str] = {}
    for text in (*binding, *record.depends):
        # A record may bound one package in several entries, as most do NumPy.
        earlier, bounds = _RANGE.fullmatch(requirements.get(name_in(text), "")), _RANGE.fullmatch(text)
        requirements[name_in(text)] = f"{earlier[0]},{bounds[1]}" if earlier and bounds else text
    return {name: text for name, text in requirements.items() if not name.startswith("__")}
