"""`--relax` for wheels.

Pins that cannot be met even alone are freed first. Each solve that then fails names a conflict, and the pins in it are
freed too. A freed pin still gets its own release if it can, and otherwise the nearest: see `GuidedCatalog`.
"""

import copy
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import chain
from typing import NamedTuple

from packaging.requirements import Requirement as PackagingRequirement
from packaging.specifiers import Specifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.fetch.session import Session
from gpuresolve.model.pins import PinChange, chained
from gpuresolve.model.plan import Plan
from gpuresolve.model.request import Request
from gpuresolve.requirements.metadata_builder import MetadataBuilder
from gpuresolve.resolver.pypi.candidates import exclusions, survey
from gpuresolve.resolver.pypi.dependencies import applies
from gpuresolve.resolver.pypi.guided_catalog import GuidedCatalog
from gpuresolve.resolver.pypi.model import Candidate, RuntimeFork
from gpuresolve.resolver.pypi.names import unstacked
from gpuresolve.resolver.pypi.pin_dates import released
from gpuresolve.resolver.pypi.refusal import refuse
from gpuresolve.resolver.pypi.runtimes import forks_for
from gpuresolve.resolver.pypi.solver import Failure, RootRequirements, Solution, Solver
from gpuresolve.resolver.relaxing import describe, era_note, era_of
from gpuresolve.resolver.wording import sentences
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import GpuresolveError, Refusal

_FETCHERS = 16
#: How many further solves may look for one pin to move in place of several.
_MAX_TRADES = 3
#: A pin is freed rather than kept at the price of trying more candidates than this.
_PATIENCE = 1000


class Relaxed(NamedTuple):
    """A request that solves, and how it differs from the one given."""

    request: Request
    changes: tuple[PinChange, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...] = ()

    def added_to(self, plan: Plan) -> Plan:
        changes = chained(self.request.retargeted, self.changes)
        versions = {package.name: package.version for package in plan.packages if package.source == "index"}
        # A pin like Triton's was dropped for its framework to decide. It follows to the release that was decided.
        followed = {change: _following(change, versions) for change in changes if change.after is None}
        moved = [change for change in followed.values() if change and change.after]
        changes = tuple(filter(None, (followed.get(change, change) for change in changes)))
        notes, warnings = (*self.notes, *describe(moved), *plan.notes), (*self.warnings, *plan.warnings)
        return replace(plan, relaxed=changes, notes=notes, warnings=warnings)


def _following(dropped: PinChange, versions: Mapping[str, str]) -> PinChange | None:
    """None if the plan has the pinned release after all."""
    if dropped.name not in versions:
        return dropped
    before = PackagingRequirement(dropped.before)
    after = _with_specifier(before, widened(before.specifier, Version(Version(versions[dropped.name]).public)))
    return None if after == before else replace(dropped, after=str(after), reason="the framework's build needs that")


def relax(request: Request, session: Session, builder: MetadataBuilder) -> Relaxed:
    """Raises Refusal if no change of pins helps."""
    pool = ThreadPoolExecutor(_FETCHERS)
    try:
        return _Relaxer(GuidedCatalog(request, session, builder), pool).relaxed()
    finally:
        pool.shutdown(cancel_futures=True)


@dataclass(frozen=True)
class _Outcome:
    solution: Solution
    #: By the name that the user wrote: the candidates that are outside their pins.
    moved: Mapping[str, Candidate]
    #: For the pins that were freed over a conflict: that conflict.
    conflicts: Mapping[str, Failure]
    steps: int

    @property
    def cost(self) -> tuple[int, int, int]:
        solver = self.solution.solver
        return sum(_is_on_cpu(chosen, solver) for chosen in self.solution.chosen.values()), len(self.moved), self.steps


class _Relaxer:
    def __init__(self, catalog: GuidedCatalog, pool: Executor) -> None:
        self._catalog, self._pool, request = catalog, pool, catalog.request
        asked, constraints = (
            tuple(parsed for parsed in unstacked(given, catalog.session.rules) if applies(parsed, catalog))
            for given in (request.requirements, request.constraints)
        )
        self._given = RootRequirements(asked, constraints)
        self._pins: dict[str, SpecifierSet] = {}
        for parsed in (*asked, *constraints):
            if parsed.specifier and _name(parsed) not in request.direct:
                self._pins[_name(parsed)] = self._pins.get(_name(parsed), SpecifierSet()) & parsed.specifier

    def relaxed(self) -> Relaxed:
        catalog, forks = self._catalog, forks_for(self._catalog, self._given)
        dates = self._pool.map(lambda parsed: self._date(parsed, forks[0]), self._ranged())
        dropped = self._set_aside(forks)
        if any(self._pool.map(lambda parsed: self._marks_an_era(parsed, forks[0]), self._ranged())):
            catalog.era = era_of(filter(None, dates), catalog.platform.python)
        best, failures = None, []
        for fork in forks:
            result = self._within(fork, best)
            if isinstance(result, Failure):
                failures.append(result)
            elif result and (best is None or result.cost < best.cost):
                best = result
            if best and (not any(best.cost) or not best.solution.solver.depends_on_runtime):
                break
        faults = [failure.fault for failure in failures if failure.fault]
        if faults and not (best and catalog.settings.offline):
            raise faults[0]
        if best is None:
            refusal = refuse(failures)
            refusal.unmet_by_conda = dict(_unmet_by_conda(failures))
            raise refusal
        return self._result(self._with_later_eras(best), dropped)

    def _with_later_eras(self, best: _Outcome) -> _Outcome:
        """Keras 3 cannot be expected to work with the releases of its own dependencies from TensorFlow 2.6's time."""
        if self._catalog.follow_later_dependents(best.solution):
            with suppress(Refusal):
                self._anchor(best.solution.solver)
                result = self._solve(best.solution.solver.fork, best.moved)
                if isinstance(result, Solution):
                    return min(self._outcome(result, best.conflicts), best, key=lambda outcome: outcome.cost)
        return best

    def _ranged(self) -> list[PackagingRequirement]:
        return [parsed for parsed in self._given.asked if _name(parsed) in self._pins and parsed.specifier]

    def _date(self, parsed: PackagingRequirement, fork: RuntimeFork) -> datetime | None:
        """The request cannot be older than the oldest release that this requirement admits."""
        with suppress(GpuresolveError):
            releases = self._catalog.newest_first(_name(parsed), fork.wanted)
            admitted = [release for release in releases if parsed.specifier.contains(release.version)]
            return released(admitted[-1]) if admitted else None
        return None

    def _marks_an_era(self, parsed: PackagingRequirement, fork: RuntimeFork) -> bool:
        """An exact pin does, unless it is of a package that needs nothing, such as a linter."""
        with suppress(GpuresolveError):
            for release in self._catalog.newest_first(_name(parsed), fork.wanted) if _is_exact(parsed) else ():
                if parsed.specifier.contains(release.version):
                    wheels = [offer for offer in self._catalog.offers(_name(parsed), release) if offer.is_wheel]
                    lines = self._catalog.metadata(wheels[0]).requires if wheels else ()
                    return any("extra" not in line.partition(";")[2] for line in lines)
        return False

    def _set_aside(self, forks: list[RuntimeFork]) -> list[PinChange]:
        """Drop what a file has only because it was frozen on another system, like NCCL for Windows."""
        catalog = self._catalog
        typed = {canonicalize_name(re.split(r"[^\w.-]", word)[0]) for word in catalog.request.inputs.requirements}
        retargeted = {change.after: change.name for change in catalog.request.retargeted}
        solvers = [Solver(catalog, fork, self._given) for fork in forks]
        foreign = [
            parsed
            for parsed in self._given.asked
            if (_is_exact(parsed) or str(parsed) in retargeted)
            and typed.isdisjoint((_name(parsed), retargeted.get(str(parsed))))
            and _is_for_another_system(parsed, solvers)
        ]
        if len(foreign) == len(self._given.asked):
            return []
        self._given = replace(self._given, asked=tuple(parsed for parsed in self._given.asked if parsed not in foreign))
        reason = f"no release is for {catalog.platform.platform}"
        return [PinChange(_name(parsed), str(parsed), None, reason) for parsed in foreign]

    def _within(self, fork: RuntimeFork, rival: _Outcome | None) -> _Outcome | Failure | None:
        """The least change within one runtime. None if it cannot be less than the rival's."""
        solver = Solver(self._catalog, fork, self._given)
        owners = self._anchor(solver)
        unfit = {_name(parsed) for parsed in self._ranged() if not _can_be_met(parsed, solver)}
        if rival and (0, len(unfit)) > rival.cost[:2]:
            return None
        conflicts: dict[str, Failure] = {}
        while isinstance(result := self._solve(fork, {*unfit, *conflicts}), Failure):
            held = self._pins.keys() - unfit - conflicts.keys()
            if result.fault or not held or not _might_help(result):
                return result
            # Only the first conflict is reported. If it holds no pin, the cause lies in a later one.
            conflicts |= dict.fromkeys(_pins_in(result, owners, held) or held, result)
        return self._traded(self._outcome(result, conflicts), unfit)

    def _anchor(self, solver: Solver) -> dict[str, str]:
        """Tell the catalog the pins. Returns the pinned name for each distribution that a pin stands for."""
        owners: dict[str, str] = {}
        for parsed in (*self._given.asked, *self._given.constraints):
            mapped = solver.names.requirements(parsed, asked=True) if _name(parsed) in self._pins else []
            owners |= {requirement.name: _name(parsed) for requirement in mapped}
            self._catalog.anchors |= {requirement.name: self._pins[_name(parsed)] for requirement in mapped[:1]}
        return owners

    def _solve(self, fork: RuntimeFork, freed: Collection[str]) -> Solution | Failure:
        """A source distribution that fails to build is passed over."""
        roots = RootRequirements(_freed(self._given.asked, freed), _freed(self._given.constraints, freed))
        roots = replace(roots, patience=_PATIENCE if self._pins.keys() - freed else None)
        while True:
            known = len(self._catalog.unbuildable)
            try:
                return Solver(self._catalog, fork, roots).solve(self._pool)
            except Refusal:
                names = [name for name, _ in self._catalog.unbuildable]
                if len(names) == known or max(map(names.count, names)) > _MAX_TRADES:
                    raise

    def _outcome(self, solution: Solution, conflicts: Mapping[str, Failure]) -> _Outcome:
        solver, moved = solution.solver, {}
        for name, pin in self._pins.items():
            for requirement in solver.names.requirements(PackagingRequirement(name), asked=True)[:1]:
                chosen = solution.chosen.get(requirement.name)
                if chosen and not pin.contains(chosen.version, prereleases=True):
                    moved[name] = chosen
        anchored = [chosen for chosen in moved.values() if chosen.name in self._catalog.anchors and chosen.file]
        steps = sum(self._catalog.steps(chosen.name, chosen.public, solver.fork.wanted) for chosen in anchored)
        return _Outcome(solution, moved, conflicts, steps)

    def _traded(self, best: _Outcome, unfit: set[str]) -> _Outcome:
        """Where several pins gave way to one, see whether that one can move instead."""
        kept = [name for name in best.conflicts if name not in best.moved]
        for name in kept[:_MAX_TRADES]:
            gave_way = {
                moved for moved, chosen in best.moved.items() if name in _excluders(chosen, self._pins[moved], best)
            }
            if len(gave_way - unfit) > 1:
                with suppress(Refusal):
                    result = self._solve(best.solution.solver.fork, unfit | (best.conflicts.keys() - gave_way))
                    if isinstance(result, Solution):
                        best = min(best, self._outcome(result, best.conflicts), key=lambda outcome: outcome.cost)
        return best

    def _result(self, best: _Outcome, dropped: list[PinChange]) -> Relaxed:
        request, era, changes = self._catalog.request, self._catalog.era, list(dropped)
        if not (best.moved or dropped or era or self._catalog.unbuildable):
            return Relaxed(request, (), ())

        def amended(given: Iterable[PackagingRequirement]) -> Iterator[PackagingRequirement]:
            for parsed in given:
                chosen = best.moved.get(_name(parsed))
                if chosen is None or parsed.specifier.contains(chosen.version, prereleases=True):
                    yield parsed
                    continue
                moved = _with_specifier(parsed, widened(parsed.specifier, chosen.public))
                changes.append(PinChange(_name(parsed), str(parsed), str(moved), self._reason(parsed, best)))
                yield moved

        versions = {name: chosen.version for name, chosen in best.solution.chosen.items()}
        request = replace(
            request,
            requirements=tuple(amended(self._given.asked)),
            constraints=tuple(amended(self._given.constraints)),
            hashes={name: digests for name, digests in request.hashes.items() if name not in best.moved},
            preferred=versions,
        )
        changes = list(dict.fromkeys(changes))
        exact = {_name(parsed) for parsed in request.requirements if _is_exact(parsed)}
        has_unpinned = any(name not in exact and chosen.file for name, chosen in best.solution.chosen.items())
        notes = describe(changes) + ([era_note(era)] if era and has_unpinned else [])
        warnings = (
            f"{chosen} is over a year older than its pin, and may lack what the project uses"
            for chosen in best.moved.values()
            if self._catalog.is_much_older(chosen, best.solution.solver.fork.wanted)
        )
        return Relaxed(request, tuple(changes), tuple(notes), tuple(warnings))

    def _reason(self, parsed: PackagingRequirement, best: _Outcome) -> str:
        name, solver, chosen = _name(parsed), best.solution.solver, best.moved[_name(parsed)]
        if chosen.installed and chosen.installed.fixed:
            return "the conda packages bring that release"
        if any(name == failed and version in parsed.specifier for failed, version in self._catalog.unbuildable):
            return "it has no wheel, and its source fails to build"
        if name not in best.conflicts:
            builds = survey(parsed, solver)
            if not builds:
                return "the indexes have no such release"
            if all(build.incompatibilities for build in builds):
                return sentences(exclusions(builds, self._catalog), 1)[0].message.removesuffix(".")
        for sentence in _excluders(chosen, parsed.specifier, best).values():
            return sentence
        if name not in best.conflicts:
            return f"it has no build for {solver.fork.runtime.title}, which the other packages use"
        links = best.conflicts[name].conflict
        needs = [
            need.incompatibility.about(str(parent or need.display_name))
            if need.incompatibility
            else f"{parent} needs {need}"
            for need, parent in sorted(links, key=lambda link: not link.parent or link.parent.name != chosen.name)
            if parent and not need.is_open
        ]
        return ", and ".join(dict.fromkeys(needs[:2])) or f"it conflicts with the other pins of {links[-1][0].name}"


def widened(specifier: SpecifierSet, version: Version) -> SpecifierSet:
    """The specifier changed just enough to admit the version. Each clause keeps its form."""
    clauses = []
    for clause in specifier:
        if clause.contains(version, prereleases=True):
            clauses.append(str(clause))
        elif clause.operator != "!=":
            clauses.append(_moved_clause(clause, version))
    return SpecifierSet(",".join(clauses))


def _moved_clause(clause: Specifier, version: Version) -> str:
    if clause.version.endswith(".*"):
        padded = (*version.release, 0, 0, 0)
        return f"=={'.'.join(map(str, padded[: clause.version.count('.')]))}.*"
    if clause.operator == "~=" and len(version.release) > 1:
        return f"~={version}"
    return {"<": "<=", ">": ">="}.get(clause.operator[0], "==") + str(version)


def _name(parsed: PackagingRequirement) -> str:
    return canonicalize_name(parsed.name)


def _is_exact(parsed: PackagingRequirement) -> bool:
    return any(clause.operator in ("==", "===") for clause in parsed.specifier)


def _with_specifier(parsed: PackagingRequirement, specifier: SpecifierSet) -> PackagingRequirement:
    changed = copy.copy(parsed)
    changed.specifier = specifier
    return changed


def _freed(given: Iterable[PackagingRequirement], names: Collection[str]) -> tuple[PackagingRequirement, ...]:
    return tuple(_with_specifier(parsed, SpecifierSet()) if _name(parsed) in names else parsed for parsed in given)


def _can_be_met(parsed: PackagingRequirement, solver: Solver) -> bool:
    candidates = map(solver.best, solver.names.requirements(parsed, asked=True))
    return all(candidate and not _is_on_cpu(candidate, solver) for candidate in candidates)


def _is_on_cpu(candidate: Candidate, solver: Solver) -> bool:
    """It is usable only because it also works without the GPU, like bitsandbytes."""
    is_excused = solver.fork.on_cpu or solver.decisions.is_allowed(candidate.name)
    return candidate.gpu_is_optional and bool(candidate.incompatibilities) and not is_excused


def _is_for_another_system(parsed: PackagingRequirement, solvers: Iterable[Solver]) -> bool:
    """A framework or its extension is what a project is about, so it is never dropped."""
    is_foreign = False
    for solver in solvers:
        for mapped in solver.names.requirements(parsed, asked=True)[:1]:
            catalog, library = solver.catalog, solver.catalog.library(mapped.name)
            if (library and library.role in ("framework", "extension")) or mapped.name in catalog.installed:
                return False
            releases = () if mapped.incompatibility else catalog.releases(mapped.name, solver.fork.wanted)
            files = (file for release in releases for file in release.files)
            # A GPU library's source distribution is only a placeholder.
            if installable := [file for file in files if file.is_wheel or (file.is_source and not library)]:
                # A source distribution suits every system, so it spares looking through the wheels.
                sources = [file for file in installable if file.is_source]
                reason = None if sources else catalog.chooser.choose(installable, ())[1]
                if not reason or reason.code != "wrong-platform":
                    return False
                is_foreign = True
    return is_foreign


def _might_help(failure: Failure) -> bool:
    """No pin is the cause if something that was asked for without one has no usable release."""
    links = failure.conflict
    return not any(not parent and need.is_open and not failure.solver.best(need) for need, parent in links)


def _unmet_by_conda(failures: Iterable[Failure]) -> Iterator[tuple[str, str]]:
    """Only the first of each solve, since the later ones are those of releases further from the pins."""
    for failure in failures:
        for need, parent in chain(failure.conflict, *failure.conflicts):
            installed = failure.solver.catalog.installed.get(need.name)
            if parent and installed and installed.fixed and not need.specifier.contains(installed.version, True):
                yield f"{need.name}{need.specifier}", str(parent)
                break


def _pins_in(failure: Failure, owners: Mapping[str, str], held: Collection[str]) -> list[str]:
    """The held pins of the contested package, and of the nearest packages that brought each side of the conflict."""
    names = [owners.get(link.requirement.name) for link in failure.conflict]
    for need, parent in failure.conflict:
        seen = set()
        while parent and not need.is_open and parent.name not in seen and owners.get(parent.name) not in held:
            seen.add(parent.name)
            parent = failure.parents.get(parent.name)
        if parent and (not need.is_open or len(failure.conflict) == 1):
            names.append(owners.get(parent.name))
    return [name for name in dict.fromkeys(names) if name and name in held]


def _excluders(moved: Candidate, pin: SpecifierSet, outcome: _Outcome) -> dict[str, str]:
    """The chosen packages that accept no release within the pin, each with a sentence that says so."""
    solver = outcome.solution.solver
    if not moved.file:
        return {}
    releases = solver.catalog.releases(moved.name, solver.fork.wanted)
    pinned = [release.version for release in releases if pin.contains(release.version, prereleases=True)]
    return {
        parent.name: f"{parent} needs {need}"
        for parent in outcome.solution.pins
        for need in solver.dependencies.of(parent)
        if need.name == moved.name != parent.name and not any(need.specifier.filter(pinned, prereleases=True))
    }
