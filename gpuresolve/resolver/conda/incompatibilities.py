"""Finds what stands against a build, in itself or in anything that it needs, without asking the solver."""

from collections.abc import Iterator, Sequence
from dataclasses import field

import rattler
from packaging.version import Version
from rattler import MatchSpec, RepoDataRecord

from gpuresolve.compat.incompatibilities import GlibcTooOld, Incompatibility
from gpuresolve.compat.unavailable import NotLocal, WrongPython
from gpuresolve.fetch.conda.records import name_in, name_of, version_of
from gpuresolve.model.build import CPU, Runtime
from gpuresolve.requirements.conda_specs import CondaSpec
from gpuresolve.resolver.conda.solver import Solver
from gpuresolve.resolver.conda.virtual_packages import virtual_versions
from gpuresolve.resolver.wording import Exclusion
from gpuresolve.util.dataclass import dataclass

_NONE = Version("0")


@dataclass(frozen=True)
class UnmetDependency(Incompatibility):
    """A dependency that cannot be had. Those on the same package are equal, so that they make one line."""

    code = "unmet-dependency"
    package: str
    text: str = field(compare=False)

    def _predicate(self) -> tuple[str, str]:
        return "need", self.text


class Incompatibilities:
    """Within one runtime, which may be just `cuda`. Each dependency is looked at alone, so a clash of two is missed."""

    def __init__(self, solver: Solver, runtime: Runtime, without: CondaSpec | None = None) -> None:
        self._candidates, self._decisions, self._runtime = solver.candidates, solver.decisions, runtime
        rules = self._candidates.session.rules
        self._virtual = virtual_versions(self._decisions.solver_targets(runtime), runtime)
        self._bounds: dict[str, list[tuple[MatchSpec, str]]] = {}
        for root in self._candidates.roots:
            if root is not without:
                self._bound(root.spec(runtime, rules), root.typed)
        for text in solver.constraints:
            self._bound(MatchSpec(text), text)
        self._by_spec: dict[str, list[Exclusion] | Incompatibility] = {}

    def against(self, record: RepoDataRecord) -> list[Exclusion]:
        """Nothing, if the record could be installed."""
        if self._candidates.stand_ins.forbids(record):
            return [self.exclusion(record, NotLocal())]
        if reasons := self._decisions.rejections(record, self._runtime):
            return [self.exclusion(record, reason) for reason in reasons]
        unmet = [self._unmet(spec) for spec in sorted(record.depends, key=lambda spec: not spec.startswith("__"))]
        # What is wrong with the record itself is easier to act on than what is wrong further down.
        own = (reason for reason in unmet if isinstance(reason, Incompatibility))
        if reason := max(own, key=lambda reason: bool(reason.blocker), default=None):
            return [self.exclusion(record, reason)]
        deeper = (exclusions for exclusions in unmet if isinstance(exclusions, list) and exclusions)
        return max(deeper, key=lambda exclusions: bool(exclusions[0].reason.blocker), default=[])

    def against_all(self, records: Sequence[RepoDataRecord]) -> list[Exclusion]:
        """Nothing, if one of them could be installed."""
        excluded = []
        for record in sorted(records, key=lambda record: record.version, reverse=True):
            if not (exclusions := self.against(record)):
                return []
            excluded += exclusions
        return without_cpu_twins(excluded)

    def exclusion(self, record: RepoDataRecord, reason: Incompatibility) -> Exclusion:
        name, label = name_of(record), self._decisions.builds.label(record)
        local = "The local " if self._candidates.stand_ins.library(record) else ""
        return Exclusion(local + self._decisions.title(name), name, version_of(record), label, reason)

    def _bound(self, spec: MatchSpec, words: str) -> None:
        self._bounds.setdefault(name_in(str(spec)), []).append((spec, words))

    def _unmet(self, text: str) -> list[Exclusion] | Incompatibility:
        """A reason against whoever has this dependency, or the exclusions of all that could meet it."""
        if text not in self._by_spec:
            self._by_spec[text] = []  # A cycle proves nothing.
            self._by_spec[text] = self._unmet_virtual(text) if text.startswith("__") else self._unmet_package(text)
        return self._by_spec[text]

    def _unmet_package(self, text: str) -> list[Exclusion] | Incompatibility:
        name = name_in(text)
        records = self._candidates.matching(MatchSpec(text), self._runtime)
        if not records:
            return UnmetDependency(name, f"{_brief(text)}, which {self._candidates.catalog.title} does not have")
        for bound, words in self._bounds.get(name, ()):
            records = [record for record in records if bound.matches(record)]
            if not records and name == "python":
                return WrongPython((bound.version or "").removesuffix(".*").removeprefix("=="))
            if not records:
                return UnmetDependency(name, f"{_brief(text)}, against {words}")
        return self.against_all(records)

    def _unmet_virtual(self, text: str) -> list[Exclusion] | Incompatibility:
        name, wanted = name_in(text), MatchSpec(text).version
        present = self._virtual.get(name)
        if name == "__archspec" or (present and (not wanted or _allows(wanted, present))):
            return []
        if name == "__glibc" and present and (floor := next(_floors(wanted or ""), None)):
            return GlibcTooOld(floor, Version(present))
        if name == "__cuda" and not present:
            return UnmetDependency(name, "an NVIDIA GPU, and the target has none")
        return UnmetDependency(name, f"{_brief(text)}; the target has {present or 'none'}")


def without_cpu_twins(exclusions: Sequence[Exclusion]) -> list[Exclusion]:
    """Most releases have a CPU build too. It is news only of those that are newer than every GPU build."""
    with_gpu = [
        exclusion
        for exclusion in exclusions
        if exclusion.label != CPU.label and exclusion.reason.code != "wrong-runtime"
    ]
    newest = {
        exclusion.package: exclusion.version for exclusion in sorted(with_gpu, key=lambda exclusion: exclusion.version)
    }
    is_twin = (
        exclusion.reason.code == "cpu-build" and exclusion.version <= newest.get(exclusion.package, _NONE)
        for exclusion in exclusions
    )
    return list(dict.fromkeys(exclusion for exclusion, twin in zip(exclusions, is_twin, strict=True) if not twin))


def _allows(spec: str, version: str) -> bool:
    return rattler.VersionSpec(spec).matches(rattler.Version(version))


def _floors(spec: str) -> Iterator[Version]:
    return (Version(clause[2:]) for clause in spec.split(",") if clause.startswith(">="))


def _brief(spec: str) -> str:
    """conda writes `<3.0a0` to keep pre-releases of 3 out."""
    return spec.replace(".0.a0", "").replace(".0a0", "")
