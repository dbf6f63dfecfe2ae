"""Says in a handful of lines why no solution exists. rattler's own tree is for --verbose."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from packaging.utils import canonicalize_name
from rattler import RepoDataRecord

from gpuresolve.compat.incompatibilities import WrongRuntime
from gpuresolve.fetch.conda.records import name_in, version_of
from gpuresolve.model.build import Runtime
from gpuresolve.requirements.conda_specs import CondaSpec
from gpuresolve.resolver.conda.incompatibilities import Incompatibilities
from gpuresolve.resolver.conda.solver import Solver
from gpuresolve.resolver.conda.suggestions import add_suggestions
from gpuresolve.resolver.culprits import minimal_failing
from gpuresolve.resolver.refusal import MAX_LINES, Unsolvable, unsupported, with_runtime
from gpuresolve.resolver.wording import Exclusion, listed, sentences
from gpuresolve.rules.conda import CONDA, CUDA_VERSION
from gpuresolve.rules.libraries import STACKS
from gpuresolve.util.errors import Cause
from gpuresolve.util.schema import did_you_mean


def refuse(solver: Solver) -> Unsolvable:
    if solver.candidates.request.is_trial and not solver.candidates.session.settings.relax:
        return Unsolvable("there is no solution", [])
    for runtime, tree in solver.trees.items():
        solver.candidates.session.reporter.detail(f"With {runtime.title}: {tree}")
    explainer = _Explainer(solver)
    refusal = explainer.absent() or explainer.absent_runtime() or explainer.unfit_alone() or explainer.clash()
    add_suggestions(refusal, solver)
    return refusal


def telling(exclusions: Sequence[Exclusion]) -> list[Exclusion]:
    """The most informative exclusions: those that blame the platform, else any that are not about CPU builds."""
    about_gpus = [exclusion for exclusion in _for_this_vendor(exclusions) if exclusion.reason.code != "cpu-build"]
    return [about_gpu for about_gpu in about_gpus if about_gpu.reason.blocker] or about_gpus or list(exclusions)


def _for_this_vendor(exclusions: Sequence[Exclusion]) -> list[Exclusion]:
    """That a release also has builds for another vendor's GPUs is news only if it has no others."""
    kept = [
        exclusion
        for exclusion in exclusions
        if not isinstance(reason := exclusion.reason, WrongRuntime) or reason.built_for.kind == reason.wanted.kind
    ]
    return kept if any(exclusion.reason.code != "cpu-build" for exclusion in kept) else list(exclusions)


class _Explainer:
    def __init__(self, solver: Solver) -> None:
        self._solver, self._candidates, self._session = solver, solver.candidates, solver.candidates.session
        self._runtime = solver.broad_runtime()

    def absent(self) -> Unsolvable | None:
        """For a name or a version that the channels do not have."""
        catalog = self._candidates.catalog
        for root in self._candidates.roots:
            if self._matching(root, self._runtime):
                continue
            spec = root.spec(self._runtime, self._session.rules)
            name = name_in(str(spec))
            everything = self._candidates.records(name)
            if any(map(spec.matches, catalog.records(name))):
                return Unsolvable(f"every build of {self._subject(root)} is later than --exclude-newer", [])
            if not everything:
                hint = did_you_mean(name, [*catalog.all_names(), *self._session.rules[STACKS]])
                return Unsolvable(f"{catalog.title} has no package {name} for {catalog.subdir}{hint}", [])
            versions = [str(version) for version in sorted({record.version for record in everything})]
            span = listed(versions) if len(versions) <= MAX_LINES else f"{versions[0]} to {versions[-1]}"
            same = [str(record.build) for record in everything if root.build and root.in_any_build.matches(record)]
            have = f"that release as {listed(same[-3:])}" if same else f"{self._solver.decisions.title(name)} {span}"
            causes = [Cause("no-such-release", f"For {catalog.subdir} it has {have}.", name)]
            return Unsolvable(f"{catalog.title} has no {self._subject(root)}", causes)
        return None

    def absent_runtime(self) -> Unsolvable | None:
        releases = {version_of(record).release[:2] for record in self._candidates.records(CUDA_VERSION)}
        line = sorted(release for release in releases if release[:1] == self._runtime.line.release)
        names_a_release = self._runtime.kind == "cuda" and self._runtime != self._runtime.line
        if not names_a_release or not line or self._runtime.release in line:
            return None
        have = listed([Runtime("cuda", release).number for release in line])
        headline = f"{self._candidates.catalog.title} has no {self._runtime.title}"
        return Unsolvable(headline, [Cause("no-such-release", f"It has CUDA {have}.", CUDA_VERSION)])

    def unfit_alone(self) -> Unsolvable | None:
        """For something asked for that has no usable build, whatever the runtime."""
        unfit = self._unfit(self._candidates.roots, Incompatibilities(self._solver, self._runtime), self._runtime)
        if not unfit:
            return None
        root, exclusions = max(unfit, key=lambda pair: bool(telling(pair[1])[0].reason.blocker))
        subject, targets = self._subject(root), self._candidates.request.targets
        headline = unsupported(subject, telling(exclusions), targets) or f"{subject} cannot be installed"
        causes = [*self._lines(root, exclusions, MAX_LINES - 1), *self._about_local(telling(exclusions)[0].package)]
        if self._candidates.conda_request.hint and self._candidates.conda_request.hint != root.typed:
            causes.append(Cause("wish", f"{self._candidates.conda_request.hint} asks for {self._runtime.title}."))
        return Unsolvable(headline, causes, [exclusion.reason for exclusion in telling(exclusions)])

    def clash(self) -> Unsolvable:
        """For packages that can each be had, but not together."""
        keep = bool(self._candidates.kept) and self._solves(self._candidates.roots, keep=False)
        roots = minimal_failing(self._candidates.roots, lambda part: not self._solves(part, keep=keep))
        subjects = [*dict.fromkeys(map(self._subject, roots)), *(["what is installed"] if keep else [])]
        suspects = [*roots, *map(CondaSpec, self._candidates.kept if keep else ())]
        causes: list[Cause] = []
        reasons = []
        for runtime in self._solver.runtimes():
            incompatibilities = Incompatibilities(self._solver, runtime)
            unfit = self._unfit(suspects, incompatibilities, runtime)[:1]
            for root, exclusions in unfit or self._held_back(roots, incompatibilities, runtime)[:1]:
                (line,) = self._lines(root, exclusions, 1)
                causes.append(with_runtime(runtime, line))
                reasons += [exclusion.reason for exclusion in telling(exclusions)]
        causes += (Cause("constraint", f"{text} must hold.") for text in self._solver.constraints[:2])
        causes.append(Cause("conflict", "Their dependencies disagree; --verbose shows the solver's account."))
        together = " together" if len(subjects) > 1 else ""
        refusal = Unsolvable(f"{listed(subjects)} cannot be installed{together}", causes, reasons)
        refusal.culprits = tuple(canonicalize_name(name_in(root.typed)) for root in roots)
        return refusal

    def _unfit(
        self, roots: Sequence[CondaSpec], incompatibilities: Incompatibilities, runtime: Runtime
    ) -> list[tuple[CondaSpec, list[Exclusion]]]:
        judged = ((root, incompatibilities.against_all(self._matching(root, runtime))) for root in roots)
        return [(root, exclusions) for root, exclusions in judged if exclusions]

    def _held_back(
        self, roots: Sequence[CondaSpec], incompatibilities: Incompatibilities, runtime: Runtime
    ) -> list[tuple[CondaSpec, list[Exclusion]]]:
        """The roots whose newest releases the targets rule out, the longest run of such releases first."""
        held = []
        for root in roots:
            records = sorted(self._matching(root, runtime), key=lambda record: record.version, reverse=True)
            by_target = [
                exclusion
                for exclusions in takewhile(bool, map(incompatibilities.against, records))
                if {exclusion.reason.code for exclusion in exclusions}.isdisjoint(("wrong-runtime", "cpu-build"))
                for exclusion in exclusions
                if exclusion.reason.blocker
            ]
            held += [(root, by_target)] if by_target else []
        return sorted(held, key=lambda pair: -len({exclusion.version for exclusion in pair[1]}))

    def _solves(self, roots: Sequence[CondaSpec], *, keep: bool) -> bool:
        return any(self._solver.solve(runtime, roots, keep=keep) for runtime in self._solver.runtimes())

    def _matching(self, root: CondaSpec, runtime: Runtime) -> list[RepoDataRecord]:
        return self._candidates.matching(root.spec(runtime, self._session.rules), runtime)

    def _subject(self, root: CondaSpec) -> str:
        return f"{self._solver.decisions.title(root.name)} {root.rest.strip()}".strip()

    def _lines(self, root: CondaSpec, exclusions: Sequence[Exclusion], limit: int) -> list[Cause]:
        first, exclusions = telling(exclusions), _for_this_vendor(exclusions)
        lines = [*sentences(first), *sentences(exclusion for exclusion in exclusions if exclusion not in first)][:limit]
        key = self._solver.decisions.key
        for place, line in enumerate(lines):
            if key(line.package or "") != key(root.name):
                lines[place] = replace(line, message=f"For {root.name}: {line.message}")
        return lines

    def _about_local(self, name: str) -> list[Cause]:
        stand_ins, key = self._candidates.stand_ins, self._solver.decisions.key(name)
        mode = self._session.settings.local
        if mode == "never" or not stand_ins.is_library(name):
            return []
        if not stand_ins.is_replaceable(name):
            line = f"No local library can stand in for the conda package {name}."
            return [Cause("no-local", line, name)] if mode == "only" else []
        if stand_ins.records(name, self._runtime) or key not in self._session.rules[CONDA]:
            return []
        runtime = self._runtime if self._runtime.release else None
        request = self._candidates.request
        absence = request.explain_absence and request.explain_absence(key, runtime=runtime, targets=request.targets)
        return [Cause("no-local", absence, name)] if absence else []
