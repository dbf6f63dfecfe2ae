"""Presents the libraries installed on the target as conda packages that hold only links to them."""

import hashlib
import json
from collections.abc import Sequence

from packaging.version import Version
from rattler import RepoDataRecord

from gpuresolve.compat.stand_in import can_stand_in, serves, shared_by
from gpuresolve.fetch.conda.channels import Catalog
from gpuresolve.fetch.conda.records import from_fields, name_of, stand_in_file, version_of
from gpuresolve.model.build import Runtime
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import LocalLibrary, Target
from gpuresolve.resolver.conda.decisions import Decisions
from gpuresolve.rules.conda import BUNDLE, CONDA, CUDA_VERSION, is_bundled
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.local import LAYOUTS

#: In a stand-in's record: it is the one of its library's packages that holds the links.
HOLDS_LINKS = "gpuresolve-links"


class StandIns:
    def __init__(
        self, targets: Sequence[Target], catalog: Catalog, decisions: Decisions, settings: Settings, rules: Rules
    ) -> None:
        self._targets, self._catalog, self._decisions = targets, catalog, decisions
        self._settings, self._rules = settings, rules
        self._libraries: dict[str, LocalLibrary] = {}
        # What a local library links may be something that no package in the request needs.
        here = {library.name for library in targets[0].local} & self._rules[LAYOUTS].keys()
        relevant = [
            key
            for key in here & self._rules[CONDA].keys()
            if any(map(catalog.records, self._rules[CONDA][key].packages))
        ]
        catalog.load(name for key in relevant for name in (CUDA_VERSION, BUNDLE, *self._needs(key, None)))

    def library(self, record: RepoDataRecord) -> LocalLibrary | None:
        return self._libraries.get(record.url) if self._libraries else None

    def is_replaceable(self, name: str) -> bool:
        key = self._decisions.builds.keys.get(name, "")
        return can_stand_in(key, self._rules) and self._rules[CONDA][key].local

    def is_library(self, name: str) -> bool:
        """Whether the package holds a library of the kind that machines have installed."""
        return name == BUNDLE or can_stand_in(self._decisions.builds.keys.get(name, ""), self._rules)

    def forbids(self, record: RepoDataRecord) -> bool:
        """Whether `--local only` rules the record out."""
        return self._settings.local == "only" and not self.library(record) and self.is_library(name_of(record))

    def records(self, name: str, runtime: Runtime | None) -> list[RepoDataRecord]:
        if self._settings.local == "never" or not self.is_replaceable(name):
            return []
        key = self._decisions.builds.keys[name]
        libraries = [library for library in shared_by(self._targets, key, self._rules) if serves(library, runtime)]
        # The toolkit's parts have no packages of their own in the releases that came as one bundle.
        separate = not self._rules[CONDA][key].bundled
        return [
            self._record(name, key, library)
            for library in libraries
            if separate or not is_bundled(library.build.runtime)
        ]

    def _record(self, name: str, key: str, library: LocalLibrary) -> RepoDataRecord:
        rule, layout, runtime = self._rules[CONDA][key], self._rules[LAYOUTS][key], library.build.runtime
        assert runtime
        holder = (rule.code_in or rule.packages)[0]
        version = self._version(rule.packages, library)
        build = "local_" + hashlib.sha256(json.dumps([library.path, library.files]).encode()).hexdigest()[:8]
        release = runtime.number if layout.part else runtime.line.number
        own = [f"{CUDA_VERSION} {release}.*", *self._needs(key, runtime)]
        fields = {
            "name": name,
            "version": version,
            "build": build,
            "build_number": 0,
            "subdir": self._catalog.subdir,
            "depends": own if name == holder else [f"{holder} {version} {build}"],
            "constrains": [f"{sibling} * {build}" for sibling in rule.packages if sibling != name],
            # A tracked feature makes the solver try every download first, which is what `fallback` means.
            "track_features": "local",
            **({"features": HOLDS_LINKS} if name == holder else {}),
        }
        file = stand_in_file(fields)
        record = from_fields(fields, file.filename, file.url, None)
        self._libraries[record.url] = library
        self._decisions.builds.learn(record, library.build)
        return record

    def _needs(self, key: str, runtime: Runtime | None) -> list[str]:
        rules = (self._rules[CONDA].get(need) for need in self._rules[LAYOUTS][key].needs)
        return sorted({rule.requested(runtime)[0] for rule in rules if rule})

    def _version(self, packages: Sequence[str], library: LocalLibrary) -> str:
        """Files state fewer numbers than packages do: cuDNN 9.10.2 is the package 9.10.2.21."""
        own = Version(library.version)
        listed = (version_of(record) for name in packages for record in self._catalog.records(name))
        longer = [version for version in listed if version.release[: len(own.release)] == own.release]
        return str(max(longer) if longer and len(own.release) > 1 else own)
