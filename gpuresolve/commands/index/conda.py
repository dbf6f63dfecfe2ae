"""Measures conda builds for the variant index. They differ from the wheels of the same version."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.version import Version
from rattler import RepoDataRecord

from gpuresolve.commands.index.bisect import bisect
from gpuresolve.commands.session import Session
from gpuresolve.fetch.conda.channels import choose_channels
from gpuresolve.fetch.conda.records import artifact_of, declared_runtime, name_in, name_of, runtime_in_build, version_of
from gpuresolve.fetch.library_builds import measure_package
from gpuresolve.model.build import Build, Runtime
from gpuresolve.resolver.conda.virtual_packages import subdir_of
from gpuresolve.rules.conda import CONDA, library_keys
from gpuresolve.rules.hardware import cuda_releases
from gpuresolve.rules.index import DIGEST_LENGTH, Record, read_records, record_file, write_records
from gpuresolve.rules.libraries import LIBRARIES
from gpuresolve.util.errors import BadInput

#: The builds of one version for one runtime, newest first. They differ in Python or BLAS, not in GPU code.
Release = list[RepoDataRecord]


def build_index(names: Sequence[str], folder: Path, platforms: Sequence[str], session: Session) -> list[Path]:
    """Add what is missing for these packages or libraries, by default all listed ones. Returns the files written."""
    rules = session.rules[CONDA]
    packages = [held for name in names or rules for held in (rules[name].code_in if name in rules else (name,))]
    channels = choose_channels((), session.settings, session.rules, session.conda_config())
    written = []
    for platform in platforms:
        catalog = session.conda_catalog(channels, subdir_of(platform))
        catalog.load(packages, recursive=False)
        if unknown := [name for name in names if name not in rules and not catalog.records(name)]:
            raise BadInput(f"{catalog.title} has no package {unknown[0]} for {catalog.subdir}")
        for name in packages:
            package = _PackageRecords(name, platform, record_file(folder, name, "conda"), session)
            for series in package.series(catalog.records(name)):
                package.cover(series)
            written += [package.file] if package.changed else []
    return list(dict.fromkeys(written))


class _PackageRecords:
    """The index records of one package on one platform."""

    def __init__(self, name: str, platform: str, file: Path, session: Session) -> None:
        self.name, self.platform, self.file, self._session = name, platform, file, session
        self._key = library_keys(session.rules).get(name)
        self._records = list(read_records(file))
        self.changed = False

    def series(self, records: Sequence[RepoDataRecord]) -> Iterator[list[Release]]:
        """Runs of releases, oldest first, within which coverage changes seldom."""
        by_runtime: dict[Runtime, dict[tuple[Version, tuple[int, ...]], Release]] = {}
        for record in sorted(records, key=lambda record: (record.build_number, record.file_name), reverse=True):
            if (runtime := declared_runtime(record)) and self._is_wanted(record, runtime):
                # A framework has one build for each CUDA release; a library's release follows its version.
                labelled = runtime_in_build(str(record.build))
                releases = by_runtime.setdefault(runtime if labelled else runtime.line, {})
                releases.setdefault((version_of(record), runtime.release), []).append(record)
        yield from ([releases[key] for key in sorted(releases)] for releases in by_runtime.values())

    def cover(self, series: list[Release]) -> None:
        """Measure the ends. Where they agree, what lies between is inferred; otherwise each half is covered."""
        builds: dict[int, Build] = {}

        def scan(n: int) -> None:
            builds[n] = self._measured(series[n])

        def infer(first: int, last: int) -> bool:
            old, new = builds[first], builds[last]
            if old.device_code != new.device_code:
                return False
            for release in series[first + 1 : last]:
                if not self._recorded(release):
                    self._add(release, replace(old, runtime=declared_runtime(release[0]), origin="inferred"))
            return True

        bisect(0, len(series) - 1, builds, scan, infer)

    def _is_wanted(self, record: RepoDataRecord, runtime: Runtime) -> bool:
        rules = self._session.rules
        if runtime.kind == "cuda" and runtime.release < next(iter(cuda_releases(rules))).line.release:
            return False
        if self._key is None:
            return True
        rule = rules[CONDA][self._key]
        since = rule.measure_since or rules[LIBRARIES][self._key].since
        is_shell = self.name in rule.code_in[1:] and any(name_in(spec) in rule.packages for spec in record.depends)
        return not is_shell and not (since and version_of(record) < since)

    def _recorded(self, release: Release) -> Record | None:
        digests = _files(release).keys()
        records = (record for record in self._records if record.platform == self.platform)
        return next((record for record in records if digests & record.files.keys()), None)

    def _measured(self, release: Release) -> Build:
        known = self._recorded(release)
        if known and known.build.origin == "measured":
            return known.build
        record, declared = release[0], declared_runtime(release[0])
        assert declared
        # Each download goes when it has been read: together they are many gigabytes.
        with self._session.temporary_cache() as scratch:
            build = measure_package(scratch.store.fetch(artifact_of(record)), self._key, scratch.rules)
        is_finer = (
            build.runtime and build.runtime.agrees(declared) and len(build.runtime.release) > len(declared.release)
        )
        # glibc is left out, since every record states it.
        build = replace(build, runtime=build.runtime if is_finer else declared, glibc=None)
        self._session.reporter.detail(f"{name_of(record)} {record.version} {record.build}: sm {' '.join(build.sass)}")
        self._add(release, build)
        return build

    def _add(self, release: Release, build: Build) -> None:
        """Written at once, so that a run that is cut short loses little."""
        known = self._recorded(release)
        self._records = [record for record in self._records if record is not known]
        self._records.append(Record(version_of(release[0]), self.platform, build, _files(release)))
        write_records(self.file, self._records)
        self.changed = True


def _files(release: Release) -> dict[str, int]:
    return {digest.hex()[:DIGEST_LENGTH]: record.size or 0 for record in release if (digest := record.sha256)}
