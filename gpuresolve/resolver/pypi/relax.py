"""`--relax` for wheels.

Pins that cannot be met even alone are freed first. Each solve that then fails names a conflict, and the pins in it are
freed too. A freed pin still gets its own release if it can, and otherwise the nearest: see `RelaxCatalog`.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import NamedTuple

from packaging.requirements import Requirement as PackagingRequirement
from packaging.specifiers import Specifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.fetch.pypi.listing import Release
from gpuresolve.model.pins import PinChange, chained
from gpuresolve.model.request import Request
from gpuresolve.resolver.driver import Answer
from gpuresolve.resolver.pypi.backend import root_requirements_of
from gpuresolve.resolver.pypi.candidates import all_builds, exclusions
from gpuresolve.resolver.pypi.catalog import CatalogFactory
from gpuresolve.resolver.pypi.model import Candidate, RuntimeFork
from gpuresolve.resolver.pypi.refusal import refuse, unmet_by_conda
from gpuresolve.resolver.pypi.relax_catalog import RelaxCatalog
from gpuresolve.resolver.pypi.releases import within_bounds
from gpuresolve.resolver.pypi.runtimes import forks_for
from gpuresolve.resolver.pypi.solver import Failure, Solution, Solver
from gpuresolve.resolver.ranking import ranked
from gpuresolve.resolver.relaxing import MAX_TRADES, Cost, describe, era_note, era_of, with_least_change, with_specifier
from gpuresolve.resolver.wording import sentences
from gpuresolve.util.errors import GpuresolveError, Refusal
from gpuresolve.util.requires_dist import is_for_extra, requirement_name

#: A pin is freed rather than kept at the price of trying more candidates than this.
_MAX_PIN_ATTEMPTS = 1000


class Relaxed(NamedTuple):
    """A request that solves, and how it differs from the one given."""

    request: Request
    changes: tuple[PinChange, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...] = ()
    #: What the pins that moved had required of conda's packages, as in `Unsolvable`.
    unmet_by_conda: Mapping[str, str] = MappingProxyType({})

    def added_to(self, answer: Answer) -> Answer:
        plan, changes = answer.plan, chained(self.request.retargeted, self.changes)
        versions = {package.name: package.version for package in plan.packages if package.source == "index"}
        # A pin like Triton's was dropped for its framework to decide. It follows to the release that was decided.
        followed = {change: _with_chosen_version(change, versions) for change in changes if change.after is None}
        moved = [change for change in followed.values() if change and change.after]
        changes = tuple(filter(None, (followed.get(change, change) for change in changes)))
        notes, warnings = (*self.notes, *describe(moved), *plan.notes), (*self.warnings, *plan.warnings)
        return answer._replace(plan=replace(plan, relaxed=changes, notes=notes, warnings=warnings))


def _with_chosen_version(dropped: PinChange, versions: Mapping[str, str]) -> PinChange | None:
    """None if the plan has the pinned release after all."""
    if dropped.name not in versions:
        return dropped
    before = PackagingRequirement(dropped.before)
    after = with_specifier(before, widened(before.specifier, Version(Version(versions[dropped.name]).public)))
    return None if after == before else replace(dropped, after=str(after), reason="the framework's build needs that")


def relax(request: Request, new_catalog: CatalogFactory) -> Relaxed:
    """Raises Refusal if no change of pins helps."""
    with (catalog := new_catalog(request, RelaxCatalog)).fetching():
        return _Relaxer(catalog).relaxed()


class _Outcome(NamedTuple):
    solution: Solution
    #: By the name that the user wrote: the candidates that are outside their pins.
    moved: Mapping[str, Candidate]
    #: For the pins that were freed over a conflict: that conflict.
    conflicts: Mapping[str, Failure]
    cost: Cost


class _Relaxer:
    def __init__(self, catalog: RelaxCatalog) -> None:
        self._catalog = catalog
        self._roots = replace(root_requirements_of(catalog), order=catalog.order, max_attempts=None)
        self._failures: list[Failure] = []
        #: The conflicts that freeing pins got past, in any runtime.
        self._overcome: list[Failure] = []
        #: By distribution: the pinned name that stands for it.
        self._owners: dict[str, str] = {}
        self._pins: dict[str, SpecifierSet] = {}
        for root in (*self._roots.requested, *self._roots.constraints):
            if root.specifier and _name(root) not in catalog.request.direct:
                self._pins[_name(root)] = self._pins.get(_name(root), SpecifierSet()) & root.specifier

    def relaxed(self) -> Relaxed:
        catalog, forks = self._catalog, forks_for(self._catalog, self._roots)
        ranged = self._ranged()
        admitted = dict(zip(ranged, catalog.pool.map(partial(self._admitted, fork=forks[0]), ranged), strict=True))
        dropped = self._drop_other_platforms(forks)
        if any(self._marks_an_era(root, admitted[root]) for root in self._ranged()):
            # The request cannot be older than the oldest release that a root admits.
            times = (releases[-1].uploaded for releases in admitted.values() if releases)
            catalog.era = era_of(filter(None, times), catalog.platform.python, catalog.request.now)
        best = next(ranked(forks, self._relax_in, lambda outcome: outcome.cost, self._may_beat), None)
        faults = [failure.fault for failure in self._failures if failure.fault]
        if faults and not (best and catalog.settings.offline):
            raise faults[0]
        if best is None:
            refusal = refuse(self._failures)
            refusal.unmet_by_conda = unmet_by_conda(self._failures)
            raise refusal
        # Keras 3 cannot be expected to work with the releases of its own dependencies from TensorFlow 2.6's time.
        if catalog.follow_later_dependents(best.solution):
            again = self._freeing(best.moved, best)
            best = again if again and again.cost <= best.cost else best
        return self._result(best, dropped)

    def _freeing(self, freed: Collection[str], earlier: _Outcome) -> _Outcome | None:
        """The outcome of freeing these pins, in the runtime of an earlier one."""
        with suppress(Refusal):
            if isinstance(result := self._solve(earlier.solution.solver.fork, freed), Solution):
                return self._outcome(result, earlier.conflicts)
        return None

    def _ranged(self) -> list[PackagingRequirement]:
        return [root for root in self._roots.requested if _name(root) in self._pins and root.specifier]

    def _admitted(self, root: PackagingRequirement, fork: RuntimeFork) -> list[Release]:
        """Newest first. If the index fails, the solve reports that."""
        with suppress(GpuresolveError):
            releases = within_bounds(self._catalog.releases(_name(root), fork.wanted), root.specifier)
            return [release for release in releases if release.version in root.specifier]
        return []

    def _marks_an_era(self, root: PackagingRequirement, admitted: Sequence[Release]) -> bool:
        """Whether a pin dates the request. An exact pin does, unless its package has no dependencies."""
        with suppress(GpuresolveError):
            offers = self._catalog.offers(_name(root), admitted[0]) if admitted and _is_exact(root) else ()
            if wheel := next((offer for offer in offers if offer.is_wheel), None):
                return any(not is_for_extra(line) for line in self._catalog.metadata(wheel).requires)
        return False

    def _drop_other_platforms(self, forks: list[RuntimeFork]) -> list[PinChange]:
        """Drop what a file has only because it was frozen on another system, like NCCL for Windows."""
        catalog = self._catalog
        typed = set(map(requirement_name, catalog.request.inputs.requirements))
        retargeted = {change.after: change.name for change in catalog.request.retargeted}
        solvers = [Solver(catalog, fork, self._roots) for fork in forks]
        foreign = [
            root
            for root in self._roots.requested
            if (_is_exact(root) or str(root) in retargeted)
            and typed.isdisjoint((_name(root), retargeted.get(str(root))))
            and _is_for_another_system(root, solvers)
        ]
        if len(foreign) == len(self._roots.requested):
            return []
        remaining = tuple(root for root in self._roots.requested if root not in foreign)
        self._roots = replace(self._roots, requested=remaining)
        reason = f"no release is for {catalog.platform.platform}"
        return [PinChange(_name(root), str(root), None, reason) for root in foreign]

    def _unfit(self, fork: RuntimeFork) -> set[str]:
        """The pins that cannot be met even alone."""
        self._register_pins(solver := Solver(self._catalog, fork, self._roots))
        return {_name(root) for root in self._ranged() if not _can_be_met(root, solver)}

    def _may_beat(self, fork: RuntimeFork, best: _Outcome) -> bool:
        can_differ = any(best.cost) and best.solution.solver.depends_on_runtime
        return can_differ and Cost(0, len(self._unfit(fork)), 0) <= best.cost

    def _relax_in(self, fork: RuntimeFork) -> _Outcome | None:
        """The least change within one runtime."""
        unfit = self._unfit(fork)
        conflicts: dict[str, Failure] = {}
        while isinstance(result := self._solve(fork, {*unfit, *conflicts}), Failure):
            held = self._pins.keys() - unfit - conflicts.keys()
            if result.fault or not held or not _may_be_caused_by_pin(result):
                self._failures.append(result)
                return None
            # Only the first conflict is reported. If it holds no pin, the cause lies in a later one.
            conflicts |= dict.fromkeys(_pins_in(result, self._owners, held) or held, result)
            self._overcome.append(result)
        first = self._outcome(result, conflicts)
        return with_least_change(first, self._clashes, lambda freed: self._freeing(unfit | freed, first))

    def _register_pins(self, solver: Solver) -> None:
        """Note which distributions the pins stand for in a runtime."""
        for root in (*self._roots.requested, *self._roots.constraints):
            mapped = solver.names.requirements(root, requested=True) if _name(root) in self._pins else []
            self._owners |= {distribution.name: _name(root) for distribution in mapped}
            self._catalog.pinned |= {distribution.name: self._pins[_name(root)] for distribution in mapped[:1]}

    def _solve(self, fork: RuntimeFork, freed: Collection[str]) -> Solution | Failure:
        """A source distribution that fails to build is passed over."""
        requested, constraints = _freed(self._roots.requested, freed), _freed(self._roots.constraints, freed)
        pin_attempts = _MAX_PIN_ATTEMPTS if self._pins.keys() - freed else None
        roots = replace(self._roots, requested=requested, constraints=constraints, pin_attempts=pin_attempts)
        while True:
            known = len(self._catalog.unbuildable)
            try:
                return Solver(self._catalog, fork, roots).solve()
            except Refusal:
                names = [name for name, _ in self._catalog.unbuildable]
                if len(names) == known or max(map(names.count, names)) > MAX_TRADES:
                    raise

    def _outcome(self, solution: Solution, conflicts: Mapping[str, Failure]) -> _Outcome:
        solver, moved = solution.solver, {}
        for name, pin in self._pins.items():
            for distribution in solver.names.requirements(PackagingRequirement(name), requested=True)[:1]:
                # A constraint on one of conda's packages has to move even if no wheel needs that package.
                chosen = solution.chosen.get(distribution.name) or self._from_conda(distribution.name)
                if chosen and chosen.version not in pin:
                    moved[name] = chosen
        pinned = [chosen for chosen in moved.values() if chosen.name in self._catalog.pinned and chosen.file]
        steps = sum(self._catalog.pin(chosen.name, solver.fork.wanted).distance(chosen.public) for chosen in pinned)
        on_cpu = sum(_is_on_cpu(chosen, solver) for chosen in solution.chosen.values())
        return _Outcome(solution, moved, conflicts, Cost(on_cpu, len(moved), steps))

    def _from_conda(self, name: str) -> Candidate | None:
        installed = self._catalog.installed.get(name)
        return self._catalog.installed_candidate(installed) if installed and installed.fixed else None

    def _clashes(self, outcome: _Outcome) -> dict[str, set[str]]:
        """For each pin that was kept in a conflict, the pins that gave way to it."""
        gave_way = {name: chosen for name, chosen in outcome.moved.items() if name in outcome.conflicts}
        excluders = {name: _excluders(chosen, self._pins[name], outcome) for name, chosen in gave_way.items()}
        kept = (name for name in outcome.conflicts if name not in outcome.moved)
        return {name: {moved for moved in gave_way if name in excluders[moved]} for name in kept}

    def _result(self, best: _Outcome, dropped: list[PinChange]) -> Relaxed:
        request, era, changes = self._catalog.request, self._catalog.era, list(dropped)
        if not (best.moved or dropped or era or self._catalog.unbuildable):
            return Relaxed(request, (), ())

        def amended(roots: Iterable[PackagingRequirement]) -> Iterator[PackagingRequirement]:
            for root in roots:
                chosen = best.moved.get(_name(root))
                if chosen is None or chosen.version in root.specifier:
                    yield root
                    continue
                moved = with_specifier(root, widened(root.specifier, chosen.public))
                changes.append(PinChange(_name(root), str(root), str(moved), self._reason(root, best)))
                yield moved

        versions = {name: chosen.version for name, chosen in best.solution.chosen.items()}
        request = replace(
            request,
            requirements=tuple(amended(self._roots.requested)),
            constraints=tuple(amended(self._roots.constraints)),
            hashes={name: digests for name, digests in request.hashes.items() if name not in best.moved},
            preferred=versions,
        )
        changes = list(dict.fromkeys(changes))
        exact = {_name(root) for root in request.requirements if _is_exact(root)}
        has_unpinned = any(name not in exact and chosen.file for name, chosen in best.solution.chosen.items())
        notes = describe(changes) + ([era_note(era)] if era and has_unpinned else [])
        warnings = (
            f"{chosen} is over a year older than its pin, and may lack what the project uses"
            for chosen in best.moved.values()
            if self._catalog.is_much_older(chosen, best.solution.solver.fork.wanted)
        )
        unmet = unmet_by_conda(self._overcome if best.moved else ())
        return Relaxed(request, tuple(changes), tuple(notes), tuple(warnings), unmet)

    def _reason(self, root: PackagingRequirement, best: _Outcome) -> str:
        name, solver, chosen = _name(root), best.solution.solver, best.moved[_name(root)]
        if chosen.installed and chosen.installed.fixed:
            return "the conda packages bring that release"
        if any(name == failed and version in root.specifier for failed, version in self._catalog.unbuildable):
            return "it has no wheel, and its source fails to build"
        if name not in best.conflicts:
            builds = all_builds(root, solver)
            if not builds:
                return "the indexes have no such release"
            fitting = [build for build in builds if not build.incompatibilities]
            if not fitting:
                return sentences(exclusions(builds, solver), 1)[0].message.removesuffix(".")
            tried = [fork.runtime for fork in forks_for(self._catalog, self._roots)]
            untried = [built for build in fitting if (built := build.runtime) and not any(map(built.agrees, tried))]
            if len(untried) == len(fitting):
                return f"it is built for {untried[0].title}, which is tried only when --{untried[0].kind} asks for it"
        for sentence in _excluders(chosen, root.specifier, best).values():
            return sentence
        if name not in best.conflicts:
            return f"it has no build for {solver.fork.runtime.title}, which the other packages use"
        edges = best.conflicts[name].conflict
        needs = [
            needed.incompatibility.about(str(parent)) if needed.incompatibility else f"{parent} needs {needed}"
            for needed, parent in sorted(edges, key=lambda edge: not edge.parent or edge.parent.name != chosen.name)
            if parent and not needed.is_open
        ]
        return ", and ".join(dict.fromkeys(needs[:2])) or f"it conflicts with the other pins of {edges[-1][0].name}"


def widened(specifier: SpecifierSet, version: Version) -> SpecifierSet:
    """The specifier changed just enough to admit the version. Each clause keeps its form."""
    clauses = []
    for clause in specifier:
        if version in clause:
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


def _name(root: PackagingRequirement) -> str:
    return canonicalize_name(root.name)


def _is_exact(root: PackagingRequirement) -> bool:
    return any(clause.operator in ("==", "===") for clause in root.specifier)


def _freed(roots: Iterable[PackagingRequirement], names: Collection[str]) -> tuple[PackagingRequirement, ...]:
    return tuple(with_specifier(root, SpecifierSet()) if _name(root) in names else root for root in roots)


def _can_be_met(root: PackagingRequirement, solver: Solver) -> bool:
    candidates = map(solver.best, solver.names.requirements(root, requested=True))
    return all(candidate and not _is_on_cpu(candidate, solver) for candidate in candidates)


def _is_on_cpu(candidate: Candidate, solver: Solver) -> bool:
    """Whether the candidate is usable only by falling back to the CPU, as bitsandbytes can."""
    is_excused = solver.fork.on_cpu or solver.decisions.is_allowed(candidate.name)
    return candidate.gpu_is_optional and bool(candidate.incompatibilities) and not is_excused


def _is_for_another_system(root: PackagingRequirement, solvers: Iterable[Solver]) -> bool:
    """Whether no release is for this platform. Frameworks and extensions never count, so they are not dropped."""
    is_foreign = False
    for solver in solvers:
        for mapped in solver.names.requirements(root, requested=True)[:1]:
            catalog, library = solver.catalog, solver.catalog.library(mapped.name)
            if (library and library.is_framework_or_extension) or mapped.name in catalog.installed:
                return False
            releases = () if mapped.incompatibility else solver.releases(mapped.name)
            for release in releases:
                # A GPU library's source distribution is only a placeholder.
                if installable := [file for file in release.files if file.is_wheel or (file.is_source and not library)]:
                    reason = catalog.chooser.choose(installable, ())[1]
                    if not reason or reason.code != "wrong-platform":
                        return False
                    is_foreign = True
    return is_foreign


def _may_be_caused_by_pin(failure: Failure) -> bool:
    """False if an unpinned root has no usable release, since then no change of pins can help."""
    edges = failure.conflict
    return not any(not parent and needed.is_open and not failure.solver.best(needed) for needed, parent in edges)


def _pins_in(failure: Failure, owners: Mapping[str, str], held: Collection[str]) -> list[str]:
    """The held pins of the contested package, and of the nearest packages that brought each side of the conflict."""
    names = [owners.get(edge.requirement.name) for edge in failure.conflict]
    for needed, parent in failure.conflict:
        seen = set()
        while parent and not needed.is_open and parent.name not in seen and owners.get(parent.name) not in held:
            seen.add(parent.name)
            parent = failure.parents.get(parent.name)
        if parent and (not needed.is_open or len(failure.conflict) == 1):
            names.append(owners.get(parent.name))
    return [name for name in dict.fromkeys(names) if name and name in held]


def _excluders(moved: Candidate, pin: SpecifierSet, outcome: _Outcome) -> dict[str, str]:
    """The chosen packages that accept no release within the pin, each with a sentence that says so."""
    solver = outcome.solution.solver
    if not moved.file:
        return {}
    pinned = [release.version for release in solver.releases(moved.name) if release.version in pin]
    return {
        parent.name: f"{parent} needs {needed}"
        for parent in outcome.solution.pins
        for needed in solver.dependencies.of(parent)
        if needed.name == moved.name != parent.name and not any(needed.specifier.filter(pinned, prereleases=True))
    }
