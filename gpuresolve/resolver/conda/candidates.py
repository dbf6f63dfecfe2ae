"""All that one solve may choose from: the channels' records, the prefix's and those of local libraries."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import chain
from typing import Any

from packaging.version import Version
from rattler import MatchSpec, RepoDataRecord

from gpuresolve.fetch.conda.channels import Catalog
from gpuresolve.fetch.conda.records import name_in, name_of, version_of
from gpuresolve.model.build import Runtime
from gpuresolve.model.request import Request
from gpuresolve.model.settings import Settings
from gpuresolve.requirements.conda_request import CondaRequest
from gpuresolve.requirements.conda_specs import CondaSpec
from gpuresolve.resolver.conda.decisions import Decisions
from gpuresolve.resolver.conda.stand_ins import StandIns
from gpuresolve.resolver.relaxing import Pin
from gpuresolve.resolver.upgrades import Upgrades
from gpuresolve.rules.conda import BUNDLE, CUDA_VERSION, library_keys
from gpuresolve.rules.index import VariantIndex
from gpuresolve.rules.libraries import LIBRARIES
from gpuresolve.rules.loader import Rules
from gpuresolve.util.once import Once
from gpuresolve.util.reporter import Reporter
from gpuresolve.util.requires_dist import requirement_name


@dataclass(eq=False)
class Candidates:
    conda_request: CondaRequest
    request: Request
    catalog: Catalog
    settings: Settings
    rules: Rules
    index: VariantIndex
    reporter: Reporter
    #: `shared(key, make)` keeps a value for the ways out of the same request.
    shared: Callable[[Hashable, Callable[[], Any]], Any]

    def __post_init__(self) -> None:
        conda_request, request, catalog = self.conda_request, self.request, self.catalog
        settings, rules = self.settings, self.rules
        records = request.conda_prefix.records
        self.installed: dict[str, RepoDataRecord] = {name_of(record): record for record in records}
        #: The prefix's other packages, which must still be there afterwards.
        self.kept = request.conda_prefix.kept
        self.upgrades = Upgrades(settings, rules)
        self._cutoff = settings.cutoff_at(request.now)
        self._by_name: dict[str, list[RepoDataRecord]] = {}
        for root in conda_request.roots:
            if root.channel:
                catalog.load_from(root.channel, root.name)
        names = [root.name for root in conda_request.roots]
        may_be_bundled = BUNDLE in names or any(root.library for root in conda_request.roots)
        needs = (name_in(spec) for record in records for spec in record.depends if not spec.startswith("__"))
        catalog.load([*names, *[BUNDLE, CUDA_VERSION] * may_be_bundled, *self.kept, *self.installed, *needs])
        if catalog.records("python"):
            catalog.load(["pip"])
        self.roots = [self._without_foreign_build(root) for root in conda_request.roots]
        cpu_by_default, scans = frozenset(self._cpu_by_default()), request.conda_prefix.scans
        # The ways out of a refusal, and the tries of `--relax`, mostly check the same records for the same targets.
        machines = repr([vars(target) | {"python": None} for target in request.targets])
        self.decisions: Decisions = self.shared(
            (catalog, machines, self._cutoff, frozenset(names), cpu_by_default, *self.installed, *scans),
            lambda: Decisions(request, catalog, settings, rules, self.index, names, cpu_by_default),
        )
        #: The solves that were made with these decisions, and what was found out about the records.
        self.once: Once = self.shared(self.decisions, Once)
        self.stand_ins = StandIns(request.targets, catalog, self.decisions, settings, rules)

    def records(self, name: str) -> list[RepoDataRecord]:
        """The package's records in the channels and the prefix, whether or not they fit the targets."""
        if name not in self._by_name:
            records = self.catalog.records(name)
            if self._cutoff:
                records = [record for record in records if not record.timestamp or record.timestamp <= self._cutoff]
            if own := self.installed.get(name):
                # The channel's copy of the record has the corrections made since the package was installed.
                same_build = next((record for record in self.catalog.records(name) if is_same(record, own)), own)
                records = [same_build, *(record for record in records if record is not same_build)]
            self._by_name[name] = records
        return self._by_name[name]

    def builds_of(self, release: RepoDataRecord) -> list[RepoDataRecord]:
        return [record for record in self.records(name_of(release)) if record.version == release.version]

    def releases(self, name: str) -> set[Version]:
        return self.once(("releases", name), lambda: set(map(version_of, self.records(name))))

    def is_installed(self, record: RepoDataRecord) -> bool:
        installed = self.installed.get(name_of(record))
        return installed is not None and is_same(record, installed)

    def current_at(self, time: datetime, name: str) -> RepoDataRecord | None:
        """A build of the newest final release at that time."""
        existing = (record for record in self.records(name) if record.timestamp and record.timestamp <= time)
        return newest_of(record for record in existing if not version_of(record).is_prerelease)

    def in_any_build(self, root: CondaSpec) -> list[RepoDataRecord]:
        """The records of the releases that the spec admits."""
        return list(filter(root.in_any_build.matches, self.records(root.name)))

    def pin(self, root: CondaSpec) -> Pin:
        return Pin(root.version or "", self.releases(root.name), set(map(version_of, self.in_any_build(root))))

    def offered(self, name: str, runtime: Runtime | None) -> list[RepoDataRecord]:
        """The package's records, and the local libraries that can stand in."""
        local = self.stand_ins.records(name, runtime)
        return local + [
            record for record in self.records(name) if not any(is_same(record, same_build) for same_build in local)
        ]

    def fitting(self, runtime: Runtime | None) -> list[RepoDataRecord]:
        usable = list(self._without_gpu_facts)
        for name in sorted(self.decisions.builds.names):
            allowed = (record for record in self.offered(name, runtime) if not self.stand_ins.forbids(record))
            usable += (record for record in allowed if not self.decisions.rejections(record, runtime))
        return usable

    def preferred(self, fitting: Sequence[RepoDataRecord]) -> dict[str, RepoDataRecord]:
        """By name, the record that the solver should take wherever it can."""
        settings = self.settings
        by_name: dict[str, RepoDataRecord] = {}
        for record in fitting if self.installed or any(target.local for target in self.request.targets) else ():
            name = name_of(record)
            if self.stand_ins.library(record) and (settings.local != "fallback" or settings.offline):
                by_name.setdefault(name, record)
            elif self.is_installed(record):
                renewed = (settings.upgrade and self.decisions.is_requested(name)) or name in self.upgrades
                by_name |= {} if renewed or name in by_name else {name: record}
        return by_name

    def matching(self, spec: MatchSpec, runtime: Runtime | None) -> list[RepoDataRecord]:
        return [record for record in self.offered(name_in(str(spec)), runtime) if spec.matches(record)]

    def has_usable(self, spec: MatchSpec, runtime: Runtime) -> bool:
        """Whether the spec admits a record that the targets do not rule out."""
        name = name_in(str(spec))
        is_judged = name in self.decisions.builds.names
        matching = filter(spec.matches, self.offered(name, runtime))
        return any(not (is_judged and self.decisions.rejections(record, runtime)) for record in matching)

    def _cpu_by_default(self) -> set[str]:
        """The packages, such as `onnxruntime`, whose name means the CPU build unless the GPU one was asked for."""
        rules = self.rules
        pip_words = [*self.conda_request.pip_inputs.requirements, *chain(*self.conda_request.pip_sections.values())]
        for_gpu = {root.library for root in self.roots}
        for_gpu |= set(map(requirement_name, pip_words))
        with_build = {root.name for root in self.roots if root.build}
        return {
            name
            for name, key in library_keys(rules).items()
            if (library := rules[LIBRARIES].get(key)) and library.rule_for(name) is not library
            if key not in for_gpu and name not in with_build
        }

    def dependencies(self, name: str) -> set[str]:
        """The direct dependencies of the package's newest release."""

        def of_newest() -> set[str]:
            newest = newest_of(self.records(name))
            return set(map(name_in, newest.depends if newest else ()))

        return self.once(("dependencies", name), of_newest)

    @cached_property
    def _without_gpu_facts(self) -> list[RepoDataRecord]:
        names = [name for name in self.catalog.loaded if name not in self.decisions.builds.names]
        return [record for name in names for record in self.records(name)]

    def _without_foreign_build(self, root: CondaSpec) -> CondaSpec:
        """A build string from a channel that was replaced means nothing in the one that replaces it."""
        if not (self.conda_request.foreign_builds and root.file and root.build):
            return root
        spec = root.spec(self.conda_request.runtime, self.rules)
        return root if any(map(spec.matches, self.records(root.name))) else root.without_build()


def newest_of(records: Iterable[RepoDataRecord]) -> RepoDataRecord | None:
    return max(records, key=lambda record: record.version, default=None)


def first_built(records: Iterable[RepoDataRecord]) -> datetime | None:
    """A release is built again for years, and only its first build tells its age."""
    return min(filter(None, (record.timestamp for record in records)), default=None)


def is_same(first: RepoDataRecord, second: RepoDataRecord) -> bool:
    return str(first.build) == str(second.build) and first.version == second.version
