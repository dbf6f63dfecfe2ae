"""The GPU facts of conda records: from the variant index, else from a recipe, else from the nearest release."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from packaging.version import Version
from rattler import RepoDataRecord

from gpuresolve.compat.vendors.cuda import compiler_knows, split_sm
from gpuresolve.fetch.conda.records import declared_runtime, name_in, name_of, runtime_in_build, version_of
from gpuresolve.model.build import CPU, Build, Runtime
from gpuresolve.model.request import Scan
from gpuresolve.model.vendors import VENDOR_NAMES
from gpuresolve.rules.conda import CONDA, library_keys
from gpuresolve.rules.hardware import SM
from gpuresolve.rules.index import Record, VariantIndex
from gpuresolve.rules.libraries import LIBRARIES, Library
from gpuresolve.rules.loader import Rules

# conda-forge marks the builds that are made with Jetson's own toolkit by a dependency on this package.
_ARM_VARIANT = "arm-variant"
# These only tell a runtime's release. OpenMM's builds serve both vendors, and depend on `rocm-core` beside CUDA.
_ONLY_NUMBERS = {name for names in VENDOR_NAMES.values() for name in names.conda_pins}


class Builds:
    """For one platform, such as `linux-x86_64`. It needs no network, so it serves installed records too."""

    def __init__(
        self, platform: str, rules: Rules, index: VariantIndex, scans: Mapping[str, Scan] | None = None
    ) -> None:
        """`scans` holds what this run has read from packages' own files, by file name."""
        self.scans = dict(scans or {})
        self._platform, self._index, self._rules = platform, index, rules
        self.keys = library_keys(rules)
        #: The packages that the rules or the index know.
        self.listed = {*self.keys, *index.names("conda")}
        #: The packages of which more can be known than their runtime.
        self.names = self.listed | {name_of(scan.record) for scan in self.scans.values() if scan.build.has_device_code}
        #: By file: the release whose measurement stands for one that has none.
        self.inferred_from: dict[str, Version] = {}
        self._known: dict[str, Build | None] = {}

    def of(self, record: RepoDataRecord) -> Build | None:
        """None for a package that has nothing to do with GPUs."""
        if record.url not in self._known:
            self._known[record.url] = self._find(record)
        return self._known[record.url]

    def label(self, record: RepoDataRecord) -> str | None:
        """`cu129` where the build string says so, `cu12` where the build serves the line, or `cpu`."""
        build, labelled = self.of(record), runtime_in_build(str(record.build))
        if build is None or build.runtime is None or not (build.runtime.release or build.runtime == CPU):
            return None
        return (build.runtime if labelled and len(labelled.release) > 1 else build.runtime.line).label

    def learn(self, record: RepoDataRecord, build: Build) -> None:
        self._known[record.url] = build

    def gpu_is_optional(self, record: RepoDataRecord) -> bool:
        scan = self._nearest_scan(record)
        return bool(scan and scan.gpu_is_optional)

    def library(self, name: str) -> Library | None:
        return self._rules[LIBRARIES].get(self.keys.get(name, ""))

    def is_framework_or_extension(self, name: str) -> bool:
        library = self.library(name)
        return bool(library and library.is_framework_or_extension)

    def holds_device_code(self, name: str) -> bool:
        """Whether its GPU builds are known to be compiled for particular GPUs."""
        measured = self._measured(self._code_packages(name))
        return self.is_framework_or_extension(name) or any(indexed.build.has_device_code for indexed in measured)

    def _find(self, record: RepoDataRecord) -> Build | None:
        name, runtime, digest = name_of(record), declared_runtime(record), record.sha256
        if scan := self._nearest_scan(record):
            return scan.build if record.file_name in self.scans else replace(scan.build, origin="inferred")
        if runtime is None or name in _ONLY_NUMBERS:
            return Build(CPU) if self.is_framework_or_extension(name) else None
        if name not in self.listed:
            return Build(runtime, origin="inferred")
        library = self.library(name)
        if library and library.role == "compiler":
            # nvJitLink goes with any older toolkit too, and what counts of a compiler is its own release.
            return Build(Runtime(runtime.kind, version_of(record).release[:2]), origin="vendor")
        sha256 = digest.hex() if digest else None
        indexed = self._index.find(
            name, version_of(record), self._platform, sha256=sha256, size=record.size, kind="conda"
        )
        if indexed and indexed.build.runtime and indexed.build.runtime.agrees(runtime.line):
            return indexed.build
        stated = self._jetson_build(record, runtime) or self._of_code_package(record, runtime)
        return stated or self._from_recipe(record, runtime) or self._inferred(record, runtime)

    def _code_packages(self, name: str) -> tuple[str, ...]:
        rule = self._rules[CONDA].get(self.keys.get(name, ""))
        return rule.code_in if rule and rule.code_in else (name,)

    def _of_code_package(self, record: RepoDataRecord, runtime: Runtime) -> Build | None:
        """The code of `pytorch` is in the `libtorch` of the same release and runtime."""
        name, version = name_of(record), version_of(record)
        holders = (holder for holder in self._code_packages(name) if holder != name)
        builds = (indexed.build for indexed in self._measured(holders) if indexed.version == version)
        return next((build for build in builds if build.runtime and build.runtime.agrees(runtime)), None)

    def _measured(self, names: Iterable[str]) -> list[Record]:
        return [indexed for name in names for indexed in self._index.records(name, "conda", self._platform)]

    def _jetson_build(self, record: RepoDataRecord, runtime: Runtime) -> Build | None:
        """A Jetson build holds code for the boards and for no server GPU."""
        if not any(name_in(spec) == _ARM_VARIANT and "tegra" in spec for spec in record.depends):
            return None
        boards = (sm for sm, rule in self._rules[SM].items() if rule.tegra and rule.first.release <= runtime.release)
        return Build(runtime, tuple(boards), origin="vendor")

    def _from_recipe(self, record: RepoDataRecord, runtime: Runtime) -> Build | None:
        name = name_of(record)
        if name not in self.keys or self._measured(self._code_packages(name)):
            return None
        for clause in self._rules[CONDA][self.keys[name]].coverage:
            if self._platform.endswith(f"-{clause.cpu}") and clause.covers(version_of(record), runtime):
                return Build(runtime, clause.sass, clause.ptx, origin="vendor")
        return None

    def _inferred(self, record: RepoDataRecord, runtime: Runtime) -> Build:
        version, holders = version_of(record), self._code_packages(name_of(record))
        near = [
            nearest
            for holder in holders
            if (nearest := self._index.nearest(holder, version, self._platform, runtime, "conda"))
        ]
        if not near:
            return Build(runtime, origin="inferred")
        earlier = [pair for pair in near if pair[0] <= version]
        known, build = max(earlier, key=lambda pair: pair[0]) if earlier else min(near, key=lambda pair: pair[0])
        if known != version:
            self.inferred_from[record.url] = known
        # A build made with an older toolkit than its neighbour cannot hold code for the newer GPUs.
        sass = tuple(code for code in build.sass if compiler_knows(runtime, split_sm(code)[0], self._rules))
        # glibc is left to the record's own `__glibc`, which is exact.
        return replace(build, sass=sass or build.sass, glibc=None)

    def _nearest_scan(self, record: RepoDataRecord) -> Scan | None:
        """The record's own scan, or that of another build for the same toolkit."""
        alike = [scan for scan in self.scans.values() if name_of(scan.record) == name_of(record)]
        alike = [
            scan for scan in alike if (built := declared_runtime(scan.record)) and built == declared_runtime(record)
        ]
        return self.scans.get(record.file_name) or min(alike, key=lambda scan: scan.record.version, default=None)
