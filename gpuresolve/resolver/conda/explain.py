"""Finds why the newer builds of a solution's packages were not chosen, for explanations and notes."""

from collections.abc import Iterator
from dataclasses import replace

from rattler import MatchSpec, RepoDataRecord

from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.fetch.conda.records import name_in, name_of, version_of
from gpuresolve.model.build import Runtime
from gpuresolve.model.plan import Plan
from gpuresolve.requirements.conda_specs import CondaSpec, translate
from gpuresolve.resolver.conda.incompatibilities import (
    Incompatibilities,
    UnmetDependency,
    brief,
    is_ruled_out_by_target,
    without_redundant,
)
from gpuresolve.resolver.conda.solver import Solution, Solver
from gpuresolve.resolver.explanation import Blocker, Choice
from gpuresolve.resolver.notes import held_back_note
from gpuresolve.resolver.wording import Requirer, decisive, main_reasons, passed_over_notes, sentences
from gpuresolve.rules.conda import CUDA_VERSION

_MAX_DEPENDENTS = 3


class NewerBuilds:
    def __init__(self, solution: Solution, solver: Solver) -> None:
        self._solution, self._solver, self._candidates = solution, solver, solver.candidates
        self._decisions = solver.decisions
        self._incompatibilities = Incompatibilities(solver)

    def choice(self, word: str, plan: Plan) -> Choice | None:
        """How the conda package behind a package, library or stack name was chosen."""
        candidates, decisions, rules = self._candidates, self._decisions, self._candidates.rules
        specs = (item for item in translate(word, rules) if isinstance(item, CondaSpec))
        # `jax` is only Python, and `jaxlib` is what differs between builds.
        meant = [name_in(str(spec.spec(self._solution.runtime, rules))) for spec in specs]
        meant.sort(key=lambda name: name not in decisions.builds.names)
        meant += [word.lower(), *(name for name in sorted(self._solution.records) if decisions.key(name) == word)]
        packages = {package.name: package for package in plan.packages if package.record is not None}
        name = next(filter(packages.__contains__, meant), None)
        if name is None:
            return None
        bounds, kept = self._bounds(name), name in candidates.installed and not candidates.settings.upgrade
        choice = Choice(packages[name], [*bounds, *self._dependents(name)], kept)

        def reasons(record: RepoDataRecord) -> list[Incompatibility]:
            if not all(bound.accepts(record) for bound in bounds):
                return [choice.why_not(record, None, ())]
            return self._reasons(record) or [choice.why_not(record, self._runtime(record), self._blockers(record))]

        exclusion = self._incompatibilities.exclusion
        exclusions = without_redundant(
            [exclusion(record, why) for record in self._newer(name) for why in reasons(record)]
        )
        shown = self._dependents(name, with_siblings=True)[:_MAX_DEPENDENTS]
        return replace(choice, requirers=[*bounds, *shown], exclusions=exclusions)

    def notes(self) -> Iterator[str]:
        """Why each requested package is not at its newest release."""
        exclusion = self._incompatibilities.exclusion
        for chosen in self._solver.requested(self._solution):
            name, library = name_of(chosen), self._decisions.builds.library(name_of(chosen))
            is_follower = library and library.follows and self._decisions.is_requested(library.follows)
            if name in ("python", CUDA_VERSION) or is_follower:
                continue
            bounds = self._bounds(name)
            newer = [record for record in self._newer(name) if all(bound.accepts(record) for bound in bounds)]
            best = next(filter(self._incompatibilities.is_usable_alone, newer), chosen)
            unusable = (record for record in newer if record.version > best.version or best.version == chosen.version)
            exclusions = [exclusion(record, reason) for record in unusable for reason in self._reasons(record)]
            yield from passed_over_notes(decisive(main_reasons(without_redundant(exclusions), version_of(chosen))))
            is_kept = name in self._candidates.installed or self._candidates.request.preferred
            if best.version > chosen.version and not is_kept:
                dependents = (dependent for dependent in self._dependents(name) if not dependent.accepts(best))
                if cause := next(dependents, None) or next(self._blockers(best), None):
                    yield held_back_note(name, chosen.version, best.version, cause)

    def admitted(self, name: str) -> list[RepoDataRecord]:
        """The package's records that the request and the other chosen packages accept."""
        records = self._candidates.records(name)
        for requirer in (*self._bounds(name), *self._dependents(name)):
            records = list(filter(requirer.accepts, records))
        return records

    def cannot_run(self, release: RepoDataRecord) -> bool:
        """Whether the targets' GPUs, driver or glibc rule out every build of this record's release."""
        exclusions = self._incompatibilities.against_all(self._candidates.builds_of(release))
        return any(is_ruled_out_by_target(exclusion.reason) for exclusion in exclusions)

    def _newer(self, name: str) -> list[RepoDataRecord]:
        """The newer releases, and the same release for a newer runtime. The newest comes first."""

        def newness(record: RepoDataRecord) -> tuple[object, ...]:
            return record.version, runtime.release if (runtime := self._runtime(record)) else ()

        chosen = self._solution.records[name]
        later = [record for record in self._candidates.records(name) if record.version >= chosen.version]
        return self._incompatibilities.for_python([record for record in later if newness(record) > newness(chosen)])

    def _runtime(self, record: RepoDataRecord) -> Runtime | None:
        return build.runtime if (build := self._decisions.builds.of(record)) else None

    def _reasons(self, record: RepoDataRecord) -> list[Incompatibility]:
        """Why the record cannot be installed on the targets, whatever else the plan holds."""
        exclusions = self._incompatibilities.against(record)
        culprit = exclusions[0].package if exclusions else name_of(record)
        if self._decisions.key(culprit) == self._decisions.key(name_of(record)):
            return [exclusion.reason for exclusion in exclusions]
        why = sentences(decisive(exclusions), 1)[0].message.removesuffix(".")
        return [UnmetDependency(culprit, f"{culprit}, and {why}")]

    def _bounds(self, name: str) -> list[Requirer]:
        bounds = self._incompatibilities.bounds.get(name, ())
        return [requirer._replace(accepts=spec.matches) for spec, requirer in bounds]

    def _dependents(self, name: str, *, with_siblings: bool = False) -> list[Requirer]:
        """The packages that require this one. Other parts of its own library count only `with_siblings`."""
        return [
            Requirer(f"{dependent} {record.version}", brief(text), MatchSpec(text).matches)
            for dependent, record in sorted(self._solution.records.items())
            if with_siblings or self._decisions.key(dependent) != self._decisions.key(name)
            for text in record.depends
            if name_in(text) == name
        ]

    def _blockers(self, record: RepoDataRecord) -> Iterator[Blocker]:
        """The record's dependencies that the plan does not meet, those that the targets cannot run first."""
        key, blockers = self._decisions.key, []
        for text in record.depends:
            name, planned = name_in(text), self._solution.records.get(name_in(text))
            cannot_run = self._incompatibilities.cannot_run(text)
            if key(name) != key(name_of(record)) and (cannot_run or (planned and not MatchSpec(text).matches(planned))):
                blockers.append(Blocker(name, brief(text), planned and planned.version, cannot_run))
        return iter(sorted(blockers, key=lambda blocker: not blocker.cannot_run))
