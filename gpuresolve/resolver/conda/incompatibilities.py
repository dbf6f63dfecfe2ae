"""Finds why a build or one of its dependencies cannot be installed, without asking the solver."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import field

from packaging.version import Version
from rattler import MatchSpec, RepoDataRecord

from gpuresolve.compat.incompatibilities import GlibcTooOld, Incompatibility, WrongRuntime
from gpuresolve.compat.unavailable import NotLocal, WrongPython
from gpuresolve.fetch.conda.records import name_in, name_of, version_of
from gpuresolve.model.build import CPU, Runtime
from gpuresolve.requirements.conda_specs import CondaSpec
from gpuresolve.resolver.conda.preferences import admits_version
from gpuresolve.resolver.conda.solver import Solver
from gpuresolve.resolver.conda.virtual_packages import virtual_versions
from gpuresolve.resolver.wording import CONSTRAINT, INSTALLED, YOU, Exclusion, Requirer, newest_first
from gpuresolve.rules.libraries import STACKS
from gpuresolve.rules.loader import Rules
from gpuresolve.util.dataclass import dataclass

_NONE = Version("0")


@dataclass(frozen=True)
class UnmetDependency(Incompatibility):
    """A dependency that cannot be had. Those on the same package are equal, so that they make one line."""

    code = "unmet-dependency"
    predicate_template = "need {text}"
    package: str
    text: str = field(compare=False)


class Incompatibilities:
    """Within one runtime, which may be just `cuda`. Each dependency is looked at alone, so a clash of two is missed."""

    def __init__(
        self, solver: Solver, runtime: Runtime | None = None, roots: Iterable[CondaSpec] | None = None
    ) -> None:
        """The constraints bound every dependency, and so do the `roots`, by default those of the request."""
        self._candidates, self._decisions = solver.candidates, solver.decisions
        self.runtime = runtime = runtime or solver.known_runtime()
        self._virtual = virtual_versions(self._decisions.solver_targets(runtime), runtime)
        bounds = [
            (root.spec(runtime, self._candidates.rules), requirer_of(root, self._candidates.rules))
            for root in (self._candidates.roots if roots is None else roots)
        ]
        bounds += ((MatchSpec(text), Requirer(CONSTRAINT, text)) for text in solver.constraints)
        self.bounds: dict[str, list[tuple[MatchSpec, Requirer]]] = {}
        for bound in bounds:
            self.bounds.setdefault(name_in(str(bound[0])), []).append(bound)
        self._by_spec: dict[str, list[Exclusion] | Incompatibility] = {}

    def against(self, record: RepoDataRecord) -> list[Exclusion]:
        """Why the record cannot be installed. Empty if it can."""
        unmet = self._own(record) or (self._unmet(text) if (text := self._worst_dependency(record)) else [])
        reasons = [unmet] if isinstance(unmet, Incompatibility) else unmet
        return [reason if isinstance(reason, Exclusion) else self.exclusion(record, reason) for reason in reasons]

    def against_all(self, records: Sequence[RepoDataRecord]) -> list[Exclusion]:
        """Why none of the records can be installed. Empty if one can."""
        if not all(map(self.against, sorted(records, key=lambda record: record.version, reverse=True))):
            return []
        return without_redundant(
            [exclusion for record in self.for_python(records) for exclusion in self.against(record)]
        )

    def for_python(self, records: Sequence[RepoDataRecord]) -> list[RepoDataRecord]:
        """Newest first. A build for another Python is left out if it is for the CPU or has a twin for this one."""
        keyed = [((str(record.version), self._decisions.builds.label(record)), record) for record in records]
        fitting = {key for key, record in keyed if not self._wrong_python(record)}
        needless = fitting | {key for key, _ in keyed if key[1] == CPU.label != self.runtime.label}
        kept = [record for key, record in keyed if not (key in needless and self._wrong_python(record))] or records
        return sorted(kept, key=lambda record: record.version, reverse=True)

    def is_usable_alone(self, record: RepoDataRecord) -> bool:
        """Whether the record suits the targets, whatever becomes of the packages that it depends on."""
        return not (self._own(record) or any(self._unmet(text) for text in record.depends if text.startswith("__")))

    def cannot_run(self, text: str) -> bool:
        """Whether the targets rule out every package that would meet this dependency."""
        unmet = self._unmet(text)
        return isinstance(unmet, list) and any(exclusion.reason.blocker for exclusion in unmet)

    def blocking_dependency(self, records: Sequence[RepoDataRecord]) -> tuple[RepoDataRecord | None, str]:
        """A build of the newest release that only a dependency rules out, and that dependency."""
        for_gpu = [
            record for record in self.for_python(records) if not any(map(_is_for_other_hardware, self._own(record)))
        ]
        newest = (record for record in for_gpu if record.version == for_gpu[0].version and self.is_usable_alone(record))
        return next(((record, self._worst_dependency(record)) for record in newest), (None, ""))

    def _own(self, record: RepoDataRecord) -> Sequence[Incompatibility]:
        if self._candidates.stand_ins.forbids(record):
            return [NotLocal()]
        # GPU incompatibilities go first, since another Python would not remove them.
        return self._decisions.rejections(record, self.runtime) or list(filter(None, [self._wrong_python(record)]))

    def _wrong_python(self, record: RepoDataRecord) -> WrongPython | None:
        for text in record.depends if "python" in self.bounds else ():
            # python_abi has Python's own versions, and is all that ties some builds to one.
            text = "python " + text.split()[1] if text.startswith("python_abi ") else text
            if name_in(text) == "python" and isinstance(reason := self._unmet(text), WrongPython):
                return reason
        return None

    def _worst_dependency(self, record: RepoDataRecord) -> str:
        """An unmet dependency, or an empty string. A direct cause is preferred, as it is the easiest to act on."""

        def closeness(text: str) -> tuple[bool, bool, bool]:
            unmet = self._unmet(text)
            reason = unmet if isinstance(unmet, Incompatibility) else unmet[0].reason
            return reason is unmet, bool(reason.blocker), text.startswith("__")

        return max(filter(self._unmet, record.depends), key=closeness, default="")

    def exclusion(self, record: RepoDataRecord, reason: Incompatibility) -> Exclusion:
        name, label = name_of(record), self._decisions.builds.label(record)
        local = "The local " if self._candidates.stand_ins.library(record) else ""
        title, releases = local + self._decisions.title(name), self._candidates.releases
        return Exclusion(title, name, version_of(record), label, reason, releases)

    def _unmet(self, text: str) -> list[Exclusion] | Incompatibility:
        """Why a dependency is unmet: one incompatibility of its dependent, or the exclusions of all its records."""
        if text not in self._by_spec:
            self._by_spec[text] = []  # A cycle proves nothing.
            self._by_spec[text] = self._unmet_virtual(text) if text.startswith("__") else self._unmet_package(text)
        return self._by_spec[text]

    def _unmet_package(self, text: str) -> list[Exclusion] | Incompatibility:
        name = name_in(text)
        records = self._candidates.matching(MatchSpec(text), self.runtime)
        if not records:
            return UnmetDependency(name, f"{brief(text)}, which {self._candidates.catalog.title} does not have")
        for bound, requirer in self.bounds.get(name, ()):
            records = [record for record in records if bound.matches(record)]
            if not records and name == "python":
                return WrongPython((bound.version or "").removesuffix(".*").removeprefix("=="))
            if not records:
                return UnmetDependency(name, f"{brief(text)}, against {requirer.requirement}")
        return self.against_all(records)

    def _unmet_virtual(self, text: str) -> list[Exclusion] | Incompatibility:
        name, present = name_in(text), self._virtual.get(name_in(text))
        if name == "__archspec" or (present and admits_version(text, present)):
            return []
        if name == "__glibc" and present and (floor := re.search(r">=([\d.]+\d)", text)):
            return GlibcTooOld(Version(floor[1]), Version(present))
        if name == "__cuda" and not present:
            return UnmetDependency(name, "an NVIDIA GPU, and the target has none")
        return UnmetDependency(name, f"{brief(text)}; the target has {present or 'none'}")


def without_redundant(exclusions: Sequence[Exclusion]) -> list[Exclusion]:
    """Leaves out the CPU builds of releases that have a GPU build, and other vendors' builds if this one has any."""
    for_gpus = [exclusion for exclusion in exclusions if exclusion.reason.code != "cpu-build"]
    foreign = {exclusion.build for exclusion in for_gpus if _is_for_other_hardware(exclusion.reason)}
    for_vendor = [exclusion for exclusion in for_gpus if exclusion.build not in foreign] or for_gpus
    newest = {exclusion.package: exclusion.version for exclusion in reversed(newest_first(for_vendor))}
    for_cpu = (exclusion for exclusion in exclusions if exclusion.reason.code == "cpu-build")
    newer = (exclusion for exclusion in for_cpu if exclusion.version > newest.get(exclusion.package, _NONE))
    return list(dict.fromkeys([*for_vendor, *newer]))


def _is_for_other_hardware(reason: Incompatibility) -> bool:
    is_for_another_vendor = isinstance(reason, WrongRuntime) and reason.is_other_vendor
    return is_for_another_vendor or reason.code == "cpu-build"


def is_ruled_out_by_target(reason: Incompatibility) -> bool:
    """Whether the cause is a part of the target other than Python, which a conda solve can choose."""
    return bool(reason.blocker) and reason.code != "wrong-python"


def requirer_of(root: CondaSpec, rules: Rules) -> Requirer:
    """A spec goes by the words that were typed, and a part of a stack by its own name."""
    if not root.typed:
        return Requirer(INSTALLED, root.name)
    return Requirer(YOU, root.name + root.rest.strip() if name_in(root.typed) in rules[STACKS] else root.typed)


def brief(spec: str) -> str:
    """conda writes `<3.0a0` to keep pre-releases of 3 out."""
    return spec.replace(".0.a0", "").replace(".0a0", "")
