"""All that one solve may choose from: the channels' records, the prefix's and those of local libraries."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import chain

from rattler import MatchSpec, RepoDataRecord

from gpuresolve.fetch.conda.channels import Catalog
from gpuresolve.fetch.conda.records import name_in, name_of
from gpuresolve.fetch.session import Session
from gpuresolve.host import conda_prefix
from gpuresolve.model.build import Runtime
from gpuresolve.model.request import Request
from gpuresolve.resolver.conda.decisions import Judge
from gpuresolve.resolver.conda.request import CondaRequest
from gpuresolve.resolver.conda.specs import CondaSpec
from gpuresolve.resolver.conda.stand_ins import StandIns
from gpuresolve.rules.conda import BUNDLE, CUDA_VERSION, library_keys
from gpuresolve.rules.libraries import LIBRARIES


class Candidates:
    def __init__(self, order: CondaRequest, request: Request, session: Session, catalog: Catalog) -> None:
        self.order, self.request, self.session, self.catalog = order, request, session, catalog
        records = conda_prefix.installed_records(request.prefix)
        self.installed: dict[str, RepoDataRecord] = {name_of(record): record for record in records}
        #: The prefix's other packages, which must still be there afterwards.
        self.kept = conda_prefix.names_to_keep(request.prefix, records, session.rules) if request.prefix else []
        self._cutoff = session.settings.cutoff
        self._by_name: dict[str, list[RepoDataRecord]] = {}
        self._needs: dict[str, set[str]] = {}
        for want in order.wants:
            if want.channel:
                catalog.load_from(want.channel, want.name)
        names = [want.name for want in order.wants]
        bundled = [BUNDLE, CUDA_VERSION] if any(want.library or want.name == BUNDLE for want in order.wants) else []
        needs = (name_in(spec) for record in records for spec in record.depends if not spec.startswith("__"))
        catalog.load([*names, *bundled, *self.kept, *self.installed, *needs])
        if catalog.records("python"):
            catalog.load(["pip"])
        self.wants = [self._servable(want) for want in order.wants]
        self.judge = Judge(
            request.targets,
            catalog,
            session.settings,
            session.rules,
            session.index,
            names,
            records,
            self._plain_packages(),
        )
        self.stand_ins = StandIns(request.targets, catalog, self.judge, session.settings, session.rules)

    def records(self, name: str) -> list[RepoDataRecord]:
        """Before any is judged."""
        if name not in self._by_name:
            found = self.catalog.records(name)
            if self._cutoff:
                found = [record for record in found if not record.timestamp or record.timestamp <= self._cutoff]
            if own := self.installed.get(name):
                # The channel's copy of the record has the corrections made since the package was installed.
                twin = next((r for r in self.catalog.records(name) if is_same(r, own)), own)
                found = [twin, *(record for record in found if record is not twin)]
            self._by_name[name] = found
        return self._by_name[name]

    def offered(self, name: str, runtime: Runtime | None) -> list[RepoDataRecord]:
        """`records`, and the local libraries that can stand in."""
        own = self.stand_ins.records(name, runtime)
        return [
            *own,
            *(record for record in self.records(name) if not any(is_same(record, stand_in) for stand_in in own)),
        ]

    def fitting(self, runtime: Runtime | None) -> list[RepoDataRecord]:
        found = list(self._unjudged)
        for name in sorted(self.judge.builds.names):
            allowed = (record for record in self.offered(name, runtime) if not self.stand_ins.forbids(record))
            found += (record for record in allowed if not self.judge.rejections(record, runtime))
        return found

    def favoured(self, fitting: Sequence[RepoDataRecord]) -> dict[str, RepoDataRecord]:
        """By name, the record that the solver should take wherever it can."""
        settings = self.session.settings
        found: dict[str, RepoDataRecord] = {}
        for record in fitting:
            name = name_of(record)
            if self.stand_ins.library(record) and (settings.local != "fallback" or settings.offline):
                found.setdefault(name, record)
            elif name in self.installed and is_same(record, self.installed[name]):
                renewed = settings.upgrade and self.judge.is_asked(name)
                found |= {} if renewed or name in found else {name: record}
        return found

    def needs(self, name: str) -> set[str]:
        """All that a package needs, going by the newest release of each."""
        found: set[str] = set()
        waiting = [name]
        while waiting:
            fresh = self._direct_needs(waiting.pop()) - found
            found |= fresh
            waiting += fresh
        return found - {name}

    def matching(self, spec: MatchSpec, runtime: Runtime | None) -> list[RepoDataRecord]:
        return [record for record in self.offered(name_in(str(spec)), runtime) if spec.matches(record)]

    def _plain_packages(self) -> set[str]:
        """Those like `onnxruntime`, whose name means the CPU build unless the GPU one was asked for."""
        rules = self.session.rules
        pip_words = [*self.order.pip_inputs.requirements, *chain(*self.order.pip_sections.values())]
        for_gpu = {want.library for want in self.wants}
        for_gpu |= {re.split(r"[^\w.-]", word)[0].lower().replace("_", "-") for word in pip_words}
        with_build = {want.name for want in self.wants if want.build}
        return {
            name
            for name, key in library_keys(rules).items()
            if (library := rules[LIBRARIES].get(key)) and library.rule_for(name) is not library
            if key not in for_gpu and name not in with_build
        }

    def _direct_needs(self, name: str) -> set[str]:
        if name not in self._needs:
            newest = max(self.records(name), key=lambda record: record.version, default=None)
            self._needs[name] = set(map(name_in, newest.depends if newest else ()))
        return self._needs[name]

    @cached_property
    def _unjudged(self) -> list[RepoDataRecord]:
        names = [name for name in self.catalog.loaded if name not in self.judge.builds.names]
        return [record for name in names for record in self.records(name)]

    def _servable(self, want: CondaSpec) -> CondaSpec:
        """A build string from a channel that was replaced means nothing in the one that replaces it."""
        if not (self.order.foreign_builds and want.file and want.build):
            return want
        spec = want.spec(self.order.runtime, self.session.rules)
        return want if any(map(spec.matches, self.records(want.name))) else want.without_build()


def is_same(record: RepoDataRecord, other: RepoDataRecord) -> bool:
    return str(record.build) == str(other.build) and record.version == other.version
