"""Says in a handful of lines why no solution exists. rattler's own tree is for --verbose."""

from collections.abc import Sequence
from dataclasses import replace

from rattler import RepoDataRecord

from gpuresolve.fetch.conda.records import name_in, version_of
from gpuresolve.host.local.absence import explain_absence
from gpuresolve.model.build import Runtime
from gpuresolve.resolver.conda.incompatibilities import Obstacles
from gpuresolve.resolver.conda.solver import Solver
from gpuresolve.resolver.conda.specs import CondaSpec
from gpuresolve.resolver.conda.suggestions import propose
from gpuresolve.resolver.pypi.refusal import MAX_LINES, Unsolvable
from gpuresolve.resolver.wording import Rejection, blockers, listed, sentences, spelt_out
from gpuresolve.rules.conda import CONDA, CUDA_VERSION
from gpuresolve.rules.libraries import STACKS
from gpuresolve.util.errors import Cause
from gpuresolve.util.schema import did_you_mean


def refuse(solver: Solver) -> Unsolvable:
    for runtime, tree in solver.trees.items():
        solver.candidates.session.reporter.detail(f"With {runtime.title}: {tree}")
    explainer = _Explainer(solver)
    refusal = explainer.absent() or explainer.absent_runtime() or explainer.unfit_alone() or explainer.clash()
    propose(refusal, solver)
    return refusal


def telling(rejections: Sequence[Rejection]) -> list[Rejection]:
    """Those that name a part of the platform first, and CPU builds last: they are seldom the news."""
    about_gpus = [rejection for rejection in rejections if rejection.reason.code != "cpu-build"]
    return [about_gpu for about_gpu in about_gpus if about_gpu.reason.blocker] or about_gpus or list(rejections)


class _Explainer:
    def __init__(self, solver: Solver) -> None:
        self._solver, self._candidates, self._session = solver, solver.candidates, solver.candidates.session
        self._runtime = solver.broad_runtime()

    def absent(self) -> Unsolvable | None:
        """For a name or a version that the channels do not have."""
        catalog = self._candidates.catalog
        for want in self._candidates.wants:
            if self._matching(want, self._runtime):
                continue
            spec = want.spec(self._runtime, self._session.rules)
            name = name_in(str(spec))
            everything = self._candidates.records(name)
            if any(map(spec.matches, catalog.records(name))):
                return Unsolvable(f"every build of {self._subject(want)} is later than --exclude-newer", [])
            if not everything:
                hint = did_you_mean(name, [*catalog.all_names(), *self._session.rules[STACKS]])
                return Unsolvable(f"{catalog.title} has no package {name} for {catalog.subdir}{hint}", [])
            versions = [str(version) for version in sorted({record.version for record in everything})]
            span = listed(versions) if len(versions) <= MAX_LINES else f"{versions[0]} to {versions[-1]}"
            same = [str(record.build) for record in everything if want.build and want.in_any_build.matches(record)]
            have = f"that release as {listed(same[-3:])}" if same else f"{self._solver.judge.title(name)} {span}"
            causes = [Cause("no-such-release", f"For {catalog.subdir} it has {have}.", name)]
            return Unsolvable(f"{catalog.title} has no {self._subject(want)}", causes)
        return None

    def absent_runtime(self) -> Unsolvable | None:
        releases = {version_of(record).release[:2] for record in self._candidates.records(CUDA_VERSION)}
        line = sorted(release for release in releases if release[:1] == self._runtime.line.release)
        if (
            self._runtime.kind != "cuda"
            or self._runtime == self._runtime.line
            or not line
            or self._runtime.release in line
        ):
            return None
        have = listed([Runtime("cuda", release).number for release in line])
        headline = f"{self._candidates.catalog.title} has no {self._runtime.title}"
        return Unsolvable(headline, [Cause("no-such-release", f"It has CUDA {have}.", CUDA_VERSION)])

    def unfit_alone(self) -> Unsolvable | None:
        """For something asked for that has no usable build, whatever the runtime."""
        unfit = self._unfit(self._candidates.wants, Obstacles(self._solver, self._runtime), self._runtime)
        if not unfit:
            return None
        want, rejections = max(unfit, key=lambda pair: bool(blockers(telling(pair[1]))))
        blocked = spelt_out(blockers(telling(rejections)), self._candidates.request.targets)
        headline = self._subject(want) + (f" unsupported on {blocked}" if blocked else " cannot be installed")
        causes = [*self._lines(want, rejections, MAX_LINES - 1), *self._about_local(telling(rejections)[0].package)]
        if self._candidates.order.wish and self._candidates.order.wish != want.typed:
            causes.append(Cause("wish", f"{self._candidates.order.wish} asks for {self._runtime.title}."))
        return Unsolvable(headline, causes, [one.reason for one in telling(rejections)])

    def clash(self) -> Unsolvable:
        """For packages that can each be had, but not together."""
        keep = bool(self._candidates.kept) and self._solves(self._candidates.wants, keep=False)
        wants = self._culprits(keep=keep)
        subjects = [*dict.fromkeys(map(self._subject, wants)), *(["what is installed"] if keep else [])]
        suspects = [*wants, *map(CondaSpec, self._candidates.kept if keep else ())]
        causes: list[Cause] = []
        reasons = []
        for runtime in self._solver.runtimes():
            for want, rejections in self._unfit(suspects, Obstacles(self._solver, runtime), runtime)[:1]:
                (line,) = self._lines(want, rejections, 1)
                causes.append(replace(line, message=f"With {runtime.title}: {line.message}"))
                reasons += [one.reason for one in telling(rejections)]
        causes += (Cause("constraint", f"{text} must hold.") for text in self._solver.constraints[:2])
        causes.append(Cause("conflict", "Their dependencies disagree; --verbose shows the solver's account."))
        together = " together" if len(subjects) > 1 else ""
        return Unsolvable(f"{listed(subjects)} cannot be installed{together}", causes, reasons)

    def _unfit(
        self, wants: Sequence[CondaSpec], obstacles: Obstacles, runtime: Runtime
    ) -> list[tuple[CondaSpec, list[Rejection]]]:
        found = ((want, obstacles.against_all(self._matching(want, runtime))) for want in wants)
        return [(want, rejections) for want, rejections in found if rejections]

    def _culprits(self, *, keep: bool) -> list[CondaSpec]:
        """A smallest set that still fails. Halves go first, since an exported file has hundreds of lines."""
        wants = list(self._candidates.wants)
        step = len(wants)
        while step > 1:
            step = (step + 1) // 2
            for start in reversed(range(0, len(wants), step)):
                rest = wants[:start] + wants[start + step :]
                if rest and not self._solves(rest, keep=keep):
                    wants = rest
        return wants

    def _solves(self, wants: Sequence[CondaSpec], *, keep: bool) -> bool:
        return any(self._solver.solve(runtime, wants, keep=keep) for runtime in self._solver.runtimes())

    def _matching(self, want: CondaSpec, runtime: Runtime) -> list[RepoDataRecord]:
        return self._candidates.matching(want.spec(runtime, self._session.rules), runtime)

    def _subject(self, want: CondaSpec) -> str:
        return f"{self._solver.judge.title(want.name)} {want.rest.strip()}".strip()

    def _lines(self, want: CondaSpec, rejections: Sequence[Rejection], limit: int) -> list[Cause]:
        first = telling(rejections)
        lines = [*sentences(first), *sentences(rejection for rejection in rejections if rejection not in first)][:limit]
        key = self._solver.judge.key
        for place, line in enumerate(lines):
            if key(line.package or "") != key(want.name):
                lines[place] = replace(line, message=f"For {want.name}: {line.message}")
        return lines

    def _about_local(self, name: str) -> list[Cause]:
        stand_ins, key = self._candidates.stand_ins, self._solver.judge.key(name)
        mode = self._session.settings.local
        if mode == "never" or not stand_ins.is_library(name):
            return []
        if not stand_ins.is_replaceable(name):
            line = f"No local library can stand in for the conda package {name}."
            return [Cause("no-local", line, name)] if mode == "only" else []
        if stand_ins.records(name, self._runtime) or key not in self._session.rules[CONDA]:
            return []
        runtime = self._runtime if self._runtime.release else None
        absence = explain_absence(key, self._session, runtime=runtime, targets=self._candidates.request.targets)
        return [Cause("no-local", absence, name)] if absence else []
