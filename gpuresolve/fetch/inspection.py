"""Finds out which GPUs and libraries a package needs. Solvers, the installer and `doctor` all ask here."""

import os
import threading
from array import array
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from gpuresolve.binary.build_facts import Subject
from gpuresolve.binary.elf import ElfFile
from gpuresolve.binary.evidence import collect_evidence, require_readable
from gpuresolve.binary.packages import file_member, report_on_members, zip_members
from gpuresolve.binary.region import open_region
from gpuresolve.binary.signs import is_cpu_project, sign_in_files, sign_in_metadata
from gpuresolve.binary.torch_symbols import read_symbols
from gpuresolve.binary.wheel_facts import is_binary_name, linkage_from_names, own_libraries, wheel_facts
from gpuresolve.compat.gpu_use import has_gpu_name
from gpuresolve.fetch.facts_cache import FactsCache, files_key
from gpuresolve.fetch.library_builds import LibraryBuild, completed, is_pure, probe_installed
from gpuresolve.fetch.pypi.metadata import Metadata, identity
from gpuresolve.fetch.pypi.remote_wheel import RemoteWheels
from gpuresolve.fetch.wheel_reading import WheelReader
from gpuresolve.model.build import Build, Runtime
from gpuresolve.model.linkage import BuildFacts, Linkage
from gpuresolve.model.plan import Artifact, Basis
from gpuresolve.rules.index import Record, VariantIndex
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.vendor_indexes import folder_runtime
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput, Fault
from gpuresolve.util.record_file import RecordFile
from gpuresolve.util.reporter import Reporter, size

#: The most packed bytes of libraries that are fetched while solving: of one wheel, and by one `Inspector` in all.
WHEEL_BUDGET, TOTAL_BUDGET = 128 << 20, 512 << 20
#: A remote wheel up to this size may be downloaded whole in order to scan its binaries.
_LARGEST_DOWNLOAD = 32 << 20
#: Libraries this small cost no more to read than the list of files did, so they are read even without a sign.
_SMALL_LIBRARIES = 1 << 20
#: The limit instead for a wheel whose description mentions GPUs. Many CPU packages do, so that is not a sign.
_MODEST_LIBRARIES = 16 << 20
#: A wheel that is tagged as pure Python may hold libraries all the same, as bitsandbytes did. Its list of files is read
#: from the first size if it presents itself as a GPU package, and from the second if it only has to do with GPUs.
_SMALL_PURE_WHEEL, _LARGE_PURE_WHEEL = 128 << 10, 4 << 20


@dataclass(frozen=True)
class Inspection:
    basis: Basis
    #: None if nothing is known. An unchecked wheel has the runtime that its name or label gives.
    facts: BuildFacts | None = None
    #: Why its binaries were not read, as a clause: "its libraries are 412 MB, over the limit of ...".
    reason: str | None = None
    #: The release that the facts were borrowed from.
    inferred_from: Version | None = None


_NO_GPU_CODE = Inspection("no-gpu-code", BuildFacts(Build(), Linkage()))
_UNKNOWN_RUNTIME = "its files do not tell which runtime it is built for"


class _NotRead(Exception):
    """A wheel's libraries were not read, for the reason in the message."""


class Inspector:
    """It counts the bytes that it reads against `TOTAL_BUDGET`. It may be used from several threads at once."""

    def __init__(
        self,
        rules: Rules,
        index: VariantIndex,
        cache: FactsCache,
        wheels: RemoteWheels,
        reporter: Reporter,
        scanned: Mapping[tuple[str, ...], BuildFacts],
    ) -> None:
        """`scanned` is what an install read from the files that it unpacked or built, by `scan_key`."""
        self.rules, self.index, self.cache = rules, index, cache
        self._wheels, self.reporter, self._installer_scans = wheels, reporter, scanned
        self._budget, self._lock = TOTAL_BUDGET, threading.Lock()

    def reader(self, wheel: Artifact, *, download: bool = True) -> WheelReader:
        return WheelReader(wheel, self._wheels, self.cache, self.reporter, download=download)

    def library_build(self, subject: Subject, version: Version, file: Artifact | None) -> LibraryBuild:
        """The build of a file of a library that has a rule. It is cheaper than `of_file`, which adds the linkage."""
        assert subject.library
        if scanned := self._installer_scans.get(scan_key(subject.name, version, file)):
            return LibraryBuild(scanned.build)
        record = self.record_of(subject, version, file)
        if record and record.build.origin != "vendor":
            return LibraryBuild(record.build)
        is_readable = file and file.filename.endswith(".whl") and subject.holds_kernels
        probed = self._probe_library(subject, file) if file and is_readable else None
        # PyTorch's torchvision for aarch64 has no label up to 0.24, so only its folder tells that it is for CUDA.
        may_be_in_folder = file and file.url.startswith("http") and subject.library.is_framework_or_extension
        folder = folder_runtime(file.url.rpartition("/")[0]) if file and may_be_in_folder else None
        # An extension can drop its kernels, as xformers did. A framework's pure wheel only points to the real one.
        pure = is_pure(file) and subject.library.role == "extension"
        documented = record.build if record else None
        return completed(probed, subject, version, self.index, documented=documented, folder=folder, pure=pure)

    def of_file(
        self, name: str, version: Version, file: Artifact | None, platform: str, requires: Iterable[str] = ()
    ) -> Inspection:
        """Inspect a file while solving. If the variant index lacks it, it is read only if something suggests GPU code.

        `requires` are its `Requires-Dist` lines. Without a file, the release is looked up by its version alone.
        """
        if scanned := self._installer_scans.get(scan_key(name, version, file)):
            return _inspection(scanned)
        subject = Subject.of_release(name, version, platform, self.rules)
        record = self.record_of(subject, version, file)
        if record and not (record.build.origin == "vendor" and subject.has_library_rule):
            return _inspection(record.facts)
        if subject.has_library_rule:
            return self._of_library_file(subject, version, file)
        sign = sign_in_metadata(subject.name, version, requires, subject.rules)
        if any(key[0] == name for key in self._installer_scans):
            sign = sign or "another of its releases has GPU code"
        if not (file and file.filename.endswith(".whl")):
            return _unchecked(subject, "it has no wheel to read") if sign else Inspection("no-sign")
        metadata = self._cached_metadata(subject, file)
        is_advertised = metadata.gpu_in_summary or has_gpu_name(subject.name)
        is_mentioned = is_advertised or metadata.gpu_in_description
        least_size = _SMALL_PURE_WHEEL if is_advertised else _LARGE_PURE_WHEEL
        if is_pure(file) and not ((sign or is_mentioned) and (file.size or 0) > least_size):
            return _NO_GPU_CODE
        if not sign and is_cpu_project(subject.name, subject.rules):
            return Inspection("no-sign")
        try:
            facts = self._probe(subject, file, has_sign=bool(sign or is_advertised), is_mentioned=is_mentioned)
        except _NotRead as reason:
            return self._from_earlier_release(subject, version, file, str(reason))
        return _inspection(facts) if facts else Inspection("no-sign")

    def of_unpacked(
        self, name: str, version: Version, platform: str, files: Mapping[str, Path], sha256: str | None = None
    ) -> Inspection:
        """Inspect an unpacked wheel. `files` maps each path in the wheel to its place on disk."""
        subject = Subject.of_release(name, version, platform, self.rules)
        record = self.index.find(name, version, platform, sha256=sha256) if sha256 else None
        if record and record.files:
            if record.build.origin == "measured" and record.linkage and record.linkage.read_from == "binaries":
                return _inspection(record.facts)
            # A vendor's library takes seconds to read, and the index infers its GPUs reliably from other releases.
            if not subject.reads_links:
                return _inspection(BuildFacts(record.build, linkage_from_names(files, subject.rules)))
        try:
            linked = self._scan(subject, files, sha256)
            if not subject.has_library_rule:
                return _inspection(linked)
            build = self.cache.remembered(
                Build, ("unpacked", sha256 or files_key(files.values()), platform), lambda: _by_rule(subject, files)
            )
        except (BadInput, OSError) as error:
            return _unchecked(subject, str(error))
        return _of_library(completed(build, subject, version, self.index, pure=True), linked.linkage, files)

    def of_installed(
        self, name: str, version: Version, platform: str, info: Path, *, by_rule: bool = True
    ) -> Inspection:
        """Inspect the distribution of this `.dist-info` folder. It may be anyone's build, so its files decide.

        Without `by_rule`, the build of a library that has a rule is not looked for, which leaves its linkage.
        """
        subject = Subject.of_release(name, version, platform, self.rules)
        listed = RecordFile(info).paths()
        if not listed and not subject.has_library_rule:
            sign = sign_in_metadata(subject.name, version, (), subject.rules)
            return _unchecked(subject, "it has no record of its files") if sign else Inspection("no-sign")
        files = {
            path: info.parent / path for path in listed if is_binary_name(path) and os.path.isfile(info.parent / path)
        }
        try:
            linked = self._scan(subject, files, None)
            if not (by_rule and subject.has_library_rule):
                return _inspection(linked)
            pure = bool(listed) and not any(map(is_binary_name, listed))
            probed = None if pure else probe_installed(info, name, version, platform, self.rules, self.index)
        except (BadInput, OSError) as error:
            return _unchecked(subject, str(error))
        return _of_library(completed(probed, subject, version, self.index, pure=pure), linked.linkage, files)

    def torch_exports(self, site: Path) -> set[int] | None:
        """What the torch in `site` exports, for `match_exports`; None if its libraries cannot be read."""
        patterns = Subject.of_library("torch", self.rules).method.exports
        # Not by RECORD: in a conda prefix these are links to another package's files.
        files = [file for pattern in patterns for file in sorted(site.glob(pattern))]

        def read() -> str:
            """The hashes in hexadecimal, since a JSON list of 40,000 numbers is slow to load."""
            exported: set[int] = set()
            for file in files:
                with open_region(file) as region:
                    exported.update(read_symbols(ElfFile(region))["torch_exports"])
            return array("I", exported).tobytes().hex()

        try:
            return set(array("I", bytes.fromhex(self.cache.remembered(str, files_key(files), read)))) or None
        except (BadInput, OSError):
            return None

    def _scan(self, subject: Subject, files: Mapping[str, Path], sha256: str | None) -> BuildFacts:
        paths = list(filter(is_binary_name, files))
        if not (paths and subject.reads_links):
            return BuildFacts(Build(), linkage_from_names(paths, subject.rules) if paths else Linkage())
        own = own_libraries(paths, subject)

        def read() -> BuildFacts:
            reports = report_on_members((file_member(files[path], path) for path in own), opened=True)
            return wheel_facts(require_readable(reports), paths, subject)

        content = sha256 or (paths, files_key(files[path] for path in own))
        return self.cache.remembered(BuildFacts, (subject.name, subject.implied, content), read)

    def record_of(self, subject: Subject, version: Version, file: Artifact | None) -> Record | None:
        """The variant index's record of this very file, or without a file, of the release."""
        sha256, length = (file.sha256, file.size) if file else (None, None)
        return self.index.find(subject.name, version, subject.platform, sha256=sha256, size=length, by_name=not file)

    def _probe_library(self, subject: Subject, file: Artifact) -> Build | None:
        is_cheap = file.url.startswith("file:") or 0 < (file.size or 0) <= _LARGEST_DOWNLOAD

        def read() -> Build | None:
            with self.reader(file, download=is_cheap) as wheel:
                members = zip_members(wheel.archive)
                evidence = collect_evidence(members, subject.method, deep=is_cheap, read=wheel.reports_on)
            return subject.build_from(evidence)

        try:
            return subject.build_from_name() or self.cache.remembered(Build, (identity(file), subject.platform), read)
        except (Fault, BadInput) as error:
            self.reporter.detail(f"cannot probe {file.filename}: {error}")
            return None

    def _of_library_file(self, subject: Subject, version: Version, file: Artifact | None) -> Inspection:
        library = self.library_build(subject, version, file)
        if library.build is None:
            return _NO_GPU_CODE if is_pure(file) else _unchecked(subject, _UNKNOWN_RUNTIME)
        linkage, reason = None, None
        if file and file.filename.endswith(".whl") and subject.reads_links and not is_pure(file):
            try:
                facts = self._probe(subject, file, has_sign=True)
                linkage = facts.linkage if facts else None
            except _NotRead as error:
                reason = str(error)
        return Inspection(library.build.origin, BuildFacts(library.build, linkage), reason, library.inferred_from)

    def _cached_metadata(self, subject: Subject, file: Artifact) -> Metadata:
        """The solver has usually read the metadata by now. If not, it is not worth a request of its own."""
        is_tiny = is_pure(file) and (file.size or 0) <= _SMALL_PURE_WHEEL
        is_worth_reading = not (is_tiny or is_cpu_project(subject.name, subject.rules))
        return (self._wheels.cached_metadata(file) if is_worth_reading else None) or Metadata(subject.name, "")

    def _probe(
        self, subject: Subject, file: Artifact, *, has_sign: bool, is_mentioned: bool = False
    ) -> BuildFacts | None:
        """Read a wheel's libraries. Returns None if they are large and nothing suggests that they hold GPU code."""
        is_local = file.url.startswith("file:")

        def read() -> BuildFacts | None:
            nonlocal has_sign
            with self.reader(file, download=has_sign and 0 < (file.size or 0) <= _LARGEST_DOWNLOAD) as wheel:
                cost = wheel.bytes_to_read(wheel.libraries(subject))
                has_sign = has_sign or bool(sign_in_files(wheel.contents.sizes, subject.rules))
                if not has_sign and cost > (_MODEST_LIBRARIES if is_mentioned else _SMALL_LIBRARIES):
                    return None
                if not is_local:
                    self._spend(cost)
                return wheel.facts(subject)

        try:
            return self.cache.remembered(BuildFacts, (identity(file), has_sign, is_mentioned), read)
        except (Fault, BadInput, OSError) as error:
            if has_sign:
                raise _NotRead(str(error)) from error
            return None

    def _spend(self, cost: int) -> None:
        if cost > WHEEL_BUDGET:
            raise _NotRead(f"its libraries are {size(cost)}, and at most {size(WHEEL_BUDGET)} is read while solving")
        with self._lock:
            if cost > self._budget:
                raise _NotRead(f"the {size(TOTAL_BUDGET)} that may be read while solving was spent on other wheels")
            self._budget -= cost

    def _from_earlier_release(self, subject: Subject, version: Version, file: Artifact, reason: str) -> Inspection:
        """Assume the facts of the previous release, if that has the same platform and label and a similar size."""
        records = self.index.records(subject.name, "wheel", subject.platform)
        earlier = [record for record in records if record.version.local == version.local and record.version < version]
        nearest = max(earlier, key=lambda record: record.version, default=None)
        sizes = nearest.files.values() if nearest else ()
        if not (nearest and nearest.facts.has_gpu_code and any(n / 2 <= (file.size or 0) <= n * 2 for n in sizes)):
            return _unchecked(subject, reason)
        # Each release is built against the torch of its day, so its imports say nothing of the next one's.
        linkage = nearest.linkage and replace(nearest.linkage, torch_symbols=(), read_from="neighbours")
        facts = BuildFacts(replace(nearest.build, origin="inferred"), linkage)
        return Inspection("inferred", facts, reason, nearest.version)


def scan_key(name: str, version: Version, file: Artifact | None) -> tuple[str, ...]:
    """`file` is the one that was planned, so a source distribution stands for the wheel that was built from it."""
    return name, str(version), file.filename if file else ""


def _inspection(facts: BuildFacts) -> Inspection:
    return Inspection(facts.build.origin if facts.build.runtime or facts.has_gpu_code else "no-gpu-code", facts)


def _unchecked(subject: Subject, reason: str) -> Inspection:
    runtime = subject.implied or Runtime.from_label(subject.name)
    return Inspection("unchecked", BuildFacts(Build(runtime, origin="inferred")) if runtime else None, reason)


def _of_library(library: LibraryBuild, linkage: Linkage | None, files: Iterable[str]) -> Inspection:
    if library.build:
        return Inspection(library.build.origin, BuildFacts(library.build, linkage), inferred_from=library.inferred_from)
    if any(map(is_binary_name, files)):
        return Inspection("unchecked", reason=_UNKNOWN_RUNTIME)
    return _NO_GPU_CODE


def _by_rule(subject: Subject, files: Mapping[str, Path]) -> Build | None:
    method = subject.method
    useful = (path for path in files if method.has_clue(path) or method.decisive(path) or is_binary_name(path))
    members = [file_member(files[path], path) for path in useful]
    return subject.build_from_name() or subject.build_from(collect_evidence(members, method, deep=True))
