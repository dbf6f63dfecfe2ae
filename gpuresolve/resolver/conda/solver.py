"""Runs rattler's solver within one runtime, and scores its solutions."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Literal

import rattler
from rattler import MatchSpec, RepoDataRecord
from rattler.exceptions import InvalidMatchSpecError, SolverError

from gpuresolve.compat.vendors import known_runtimes
from gpuresolve.fetch.conda import event_loop
from gpuresolve.fetch.conda.records import declared_runtime, name_in, name_of
from gpuresolve.model.build import CPU, Runtime
from gpuresolve.model.target import kinds_in
from gpuresolve.model.vendors import VENDOR_NAMES
from gpuresolve.requirements.conda_specs import CondaSpec
from gpuresolve.resolver.conda.candidates import Candidates, is_same
from gpuresolve.resolver.conda.preferences import conda_constraints
from gpuresolve.resolver.conda.virtual_packages import virtual_packages
from gpuresolve.resolver.ranking import Score, all_native, dependencies_of, ranked, runnable
from gpuresolve.rules.conda import CUDA_VERSION
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.redaction import redact

Strategy = Literal["highest", "lowest-direct"]


@dataclass(frozen=True)
class Solution:
    #: The runtime that was tried, which the records need not use.
    runtime: Runtime
    records: dict[str, RepoDataRecord]
    #: The constraints that it was solved under.
    constraints: tuple[str, ...] = ()

    def outside(self, root: CondaSpec) -> RepoDataRecord | None:
        """The chosen record, if its release is not one that the spec admits."""
        record = self.records.get(root.name)
        return record if record and not root.in_any_build.matches(record) else None


class Solver:
    def __init__(self, candidates: Candidates, constraints: Sequence[str] = ()) -> None:
        self.candidates, self.decisions = candidates, candidates.decisions
        self._targets, self._rules, self._settings = candidates.request.targets, candidates.rules, candidates.settings
        self.constraints = [*constraints, *candidates.request.conda_prefix.pins, *candidates.conda_request.pins]
        self.constraints += conda_constraints(candidates.request.constraints, candidates.catalog.loaded)
        self.constraints += filter(None, [candidates.conda_request.python_pin])
        # The solver settles each at its newest in turn, and a newer NumPy is not worth an older framework.
        needed = set().union(*(dependencies_of(root.name, candidates.dependencies) for root in candidates.roots))
        self._roots = sorted(candidates.roots, key=lambda root: (root.name == "python", root.name in needed))
        self._pools: dict[Runtime, tuple[list[RepoDataRecord], list[RepoDataRecord]]] = {}
        #: rattler's own account of the last failure in each runtime.
        self.errors: dict[Runtime, str] = {}

    def runtimes(self) -> list[Runtime]:
        """Newest first. If the targets can run none, one is tried all the same: the request may need no GPU."""
        fixed, rules = self.known_runtime(), self._rules
        if fixed.release or fixed.kind != "cuda":
            return [fixed]
        lines = known_runtimes("cuda", rules)
        usable = runnable(lines, self.candidates.request, rules)
        return lines if self.decisions.is_allowed(CUDA_VERSION) else usable or lines[-1:]

    def known_runtime(self) -> Runtime:
        """As much of the runtime as is settled before solving; often just `cuda`."""
        if fixed := self.candidates.conda_request.runtime:
            return fixed
        if kinds := kinds_in(self.candidates.request.targets):
            return Runtime(kinds[0])
        # With no GPU in sight, as on a login node, a prefix stays on the runtime that it has.
        return (marked_runtime(self.candidates.installed) or CPU).line

    def solutions(self) -> Iterator[Solution]:
        return ranked(self.runtimes(), self.solve, self._score, lambda _, best: not self._cannot_be_beaten(best))

    def solve(
        self,
        runtime: Runtime,
        roots: Sequence[CondaSpec] | None = None,
        *,
        keep: bool = True,
        strategy: Strategy = "highest",
    ) -> Solution | None:
        """The solution within one runtime. With `roots`, only that part of the request is solved."""
        self.candidates.reporter.activity(f"choosing conda packages for {runtime}")
        specs = [root.spec(runtime, self._rules) for root in (self._roots if roots is None else roots)]
        specs += map(MatchSpec, self.candidates.kept if keep else ())
        # Even a hopeless solve takes rattler a while, so it is spared unless its account of the failure is wanted.
        is_explained = roots is None and not self.candidates.request.is_trial
        if not (is_explained or all(self.candidates.has_usable(spec, runtime) for spec in specs)):
            return None
        run = partial(self._run, runtime, specs, strategy)
        if (solution := run([])) is None:
            return None
        on_cpu = [f"{name} * *cpu*" for name in self._unwanted_gpu_builds(solution)]
        if on_cpu and (without_gpu := run(on_cpu)):
            solution = without_gpu
        else:
            on_cpu = []  # Another package may require the GPU build.
        if compilers := self.decisions.too_new_compilers(solution.records):
            driver = min(target.cuda.release for target in self._targets if target.cuda)
            capped = run([*(f"{name} <{_next_release(driver)}" for name in compilers), *on_cpu])
            if capped or any(decision.is_rejected for decision in compilers.values()):
                return capped
        return solution

    def with_most_of(self, wishes: Sequence[str], solution: Solution) -> Solution:
        """Adds those of these constraints that can hold, trying halves. `solution` is the one without any."""
        pending = [wishes] if wishes else []
        while pending:
            part, held = pending.pop(), self.constraints
            self.constraints = [*held, *part]
            if narrowed := self.solve(solution.runtime):
                solution = narrowed
                continue
            self.constraints = held
            pending += [part[len(part) // 2 :], part[: len(part) // 2]] if len(part) > 1 else []
        return solution

    def _unwanted_gpu_builds(self, solution: Solution) -> list[str]:
        """The packages whose name means the CPU build, but that got a GPU build which the prefix lacks."""

        def for_gpu(records: Mapping[str, RepoDataRecord]) -> set[str]:
            names = records.keys() & self.decisions.cpu_by_default
            return {name for name in names if declared_runtime(records[name]) not in (None, CPU)}

        return sorted(for_gpu(solution.records) - for_gpu(self.candidates.installed))

    def _run(self, runtime: Runtime, specs: list[MatchSpec], strategy: Strategy, caps: list[str]) -> Solution | None:
        constraints, archspec = (*_pins(runtime), *self.constraints, *caps), self.candidates.conda_request.archspec

        def solve() -> dict[str, RepoDataRecord]:
            preferred, others = self._pool(runtime)
            solving = rattler.solve(
                [],
                specs,
                gateway=self.candidates.catalog.gateway,
                locked_packages=preferred,
                additional_packages=others,
                virtual_packages=virtual_packages(self.decisions.solver_targets(runtime), runtime, archspec),
                constraints=[*map(_constraint, constraints)],
                strategy=strategy,
                channel_priority=rattler.ChannelPriority.Disabled,
            )
            return {name_of(record): record for record in event_loop.run(solving)}

        # Several ways out can come to the same problem. What is on offer follows from the decisions and `--local`.
        problem = self._settings.local, runtime, tuple(map(str, specs)), constraints, strategy, archspec
        try:
            records = self.candidates.once(problem, solve)
        except SolverError as error:
            self.errors[runtime] = redact(str(error))
            return None
        solution = Solution(runtime, records, tuple(self.constraints))
        # As conda does: without its own pip, `pip install` in the prefix would reach some other Python.
        is_whole_request = len(specs) >= len(self._roots)
        has_new_python = "python" in records and "python" not in self.candidates.installed
        if is_whole_request and has_new_python and "pip" not in records and self.candidates.records("pip"):
            return self._run(runtime, [*specs, MatchSpec("pip")], strategy, caps) or solution
        return solution

    def _pool(self, runtime: Runtime) -> tuple[list[RepoDataRecord], list[RepoDataRecord]]:
        if runtime not in self._pools:
            fitting = self.candidates.fitting(runtime)
            preferred = self.candidates.preferred(fitting)
            chosen = set(map(id, preferred.values()))
            self._pools[runtime] = [*preferred.values()], [record for record in fitting if id(record) not in chosen]
        return self._pools[runtime]

    def requested(self, solution: Solution) -> list[RepoDataRecord]:
        """The records of the requested packages, dependents before their dependencies."""
        specs = (root.spec(solution.runtime, self._rules) for root in self._roots)
        return [solution.records[name_in(str(spec))] for spec in specs]

    def _score(self, solution: Solution) -> Score:
        records, builds = solution.records, self.decisions.builds
        local = sum(bool(self.candidates.stand_ins.library(record)) for record in records.values())
        gpu_builds = (builds.of(records[name]) for name in builds.names & records.keys())
        is_waived = self._settings.allow and self.decisions.waived(records, solution.runtime)
        return Score(
            changes=self._changes(solution),
            local=local if self._prefers_local() else 0,
            roots={position: record.version for position, record in enumerate(self._ranked_roots(solution))},
            frameworks={name_of(record): record.version for record in self._frameworks(solution)},
            native=not is_waived and all_native(gpu_builds, self.candidates.request, self._rules),
        )

    def _cannot_be_beaten(self, solution: Solution) -> bool:
        is_newest = all(
            record.version >= alternative.version
            for record in (*self._ranked_roots(solution), *self._frameworks(solution))
            for alternative in self.candidates.records(name_of(record))
        )
        score = self._score(solution)
        return is_newest and score.native and not score.changes and not self._prefers_local()

    def _ranked_roots(self, solution: Solution) -> list[RepoDataRecord]:
        """The requested records without Python, since a newer Python is no reason for an older CUDA."""
        return [record for record in self.requested(solution) if name_of(record) != "python"]

    def _frameworks(self, solution: Solution) -> list[RepoDataRecord]:
        records = sorted(solution.records.items())
        return [record for name, record in records if self.decisions.builds.is_framework_or_extension(name)]

    def _prefers_local(self) -> bool:
        return any(target.local for target in self._targets) and self._settings.local == "prefer"

    def _changes(self, solution: Solution) -> int:
        if self._settings.upgrade or self.candidates.upgrades.may_change_runtime:
            return 0
        new = solution.records
        return sum(name not in new or not is_same(new[name], old) for name, old in self.candidates.installed.items())


def _next_release(release: tuple[int, ...]) -> str:
    return ".".join(map(str, (*release[:-1], release[-1] + 1)))


def marked_runtime(records: Mapping[str, RepoDataRecord]) -> Runtime | None:
    """The runtime that `cuda-version`, or a package like it, declares."""
    markers = (records[name] for names in VENDOR_NAMES.values() for name in names.conda_markers if name in records)
    return next(filter(None, map(declared_runtime, markers)), None)


def _pins(runtime: Runtime) -> list[str]:
    names = VENDOR_NAMES[runtime.kind].conda_markers if runtime.is_gpu else ()
    return [f"{name} {runtime.number}.*" for name in names if runtime.release]


def _constraint(text: str) -> MatchSpec:
    try:
        return MatchSpec(text)
    except InvalidMatchSpecError as error:
        raise BadInput(f"the constraint {text!r} is not a conda spec: {error}") from error
