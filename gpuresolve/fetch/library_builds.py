"""Reads the build of a library that has a rule, and fills the gaps from its vendor's documents or another release."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from gpuresolve.binary.build_facts import Subject
from gpuresolve.binary.evidence import Evidence, collect_evidence, collect_evidence_in_one_pass
from gpuresolve.binary.packages import file_member, may_be_binary, open_members, scan_path
from gpuresolve.binary.report import FileReport
from gpuresolve.model.build import CPU, Build, Runtime
from gpuresolve.model.plan import Artifact
from gpuresolve.rules.index import VariantIndex
from gpuresolve.rules.loader import Rules
from gpuresolve.util.record_file import RecordFile


class LibraryBuild(NamedTuple):
    build: Build | None
    #: The release that `build` was borrowed from, if it is an inference.
    inferred_from: Version | None = None


def is_pure(file: Artifact | None) -> bool:
    return bool(file and file.filename.endswith("-any.whl"))


def completed(
    probed: Build | None,
    subject: Subject,
    version: Version,
    index: VariantIndex,
    *,
    documented: Build | None = None,
    folder: Runtime | None = None,
    pure: bool = False,
) -> LibraryBuild:
    """`probed` is what its files say, `documented` what the vendor says, and `folder` the index folder's runtime."""
    assert subject.library
    runtime = (probed and probed.runtime) or subject.implied or folder
    # The libraries that a binary links give only the major.
    if folder and runtime == folder.line and not subject.implied:
        runtime = folder
    if probed and (runtime == CPU or probed.limits_gpus):
        return LibraryBuild(replace(probed, runtime=runtime))
    # A probe may give the runtime alone. The targets then come from the vendor's documents, or from another release.
    if documented:
        return LibraryBuild(replace(documented, runtime=runtime or documented.runtime))
    # A source-only package says through its extras which GPUs it serves, and a pure Python wheel has no kernels.
    borrows = not (subject.library.from_source or pure)
    nearest = index.nearest(subject.name, version, subject.platform, runtime) if borrows else None
    if nearest:
        return LibraryBuild(nearest[1], nearest[0] if nearest[1].limits_gpus or not runtime else None)
    return LibraryBuild(replace(probed or Build(origin="inferred"), runtime=runtime) if runtime else None)


def probe_installed(
    info: Path, name: str, version: Version, platform: str, rules: Rules, index: VariantIndex, *, deep: bool = False
) -> Build | None:
    """An installed library's build, from its small files and the variant index. `deep` reads its binaries too."""
    subject = Subject.of_release(name, version, platform, rules)
    if build := subject.build_from_name():
        return build
    record = index.find(name, version, platform)
    recorded = record.build if record else None
    if recorded and not (deep or subject.method.clues):
        return recorded
    method = subject.method
    # torch lists 12,000 files, and a look at each is slow on a cluster's filesystem.
    listed = RecordFile(info).paths()
    useful = (
        path for path in listed if method.has_clue(path) or method.decisive(path) or (deep and may_be_binary(path))
    )
    members = [file_member(info.parent / path, path) for path in useful if os.path.isfile(info.parent / path)]
    probed = subject.build_from(collect_evidence(members, method, deep=deep))
    if probed and (probed.limits_gpus or deep):
        return probed
    # PyTorch's index and conda both install builds under the version that PyPI's has.
    runtime = probed.runtime if probed else subject.implied
    if recorded and (runtime is None or (recorded.runtime and recorded.runtime.agrees(runtime))):
        return recorded
    nearest = index.nearest(name, version, platform, runtime) if runtime else None
    return replace(nearest[1], glibc=probed.glibc if probed else None) if nearest else probed


def measure_files(paths: Iterable[Path], library_key: str | None, rules: Rules) -> Build:
    """The build that these libraries and folders make up. A file named twice, as through a link, counts once."""
    files = {os.path.realpath(path): path for path in paths}.values()
    return measure_reports([report for path in files for report in scan_path(path, opened=False)], library_key, rules)


def measure_reports(reports: Iterable[FileReport], library_key: str | None, rules: Rules) -> Build:
    evidence = Evidence(reports=tuple(report for report in reports if not report.error), scanned=True)
    return Subject.of_library(library_key, rules).build_from(evidence) or Build()


def measure_package(path: Path, library_key: str | None, rules: Rules) -> Build:
    """The build in a wheel or a conda package on disk. All of it is read."""
    subject = Subject.of_library(library_key, rules)
    with open_members(path) as members:
        return subject.build_from(collect_evidence_in_one_pass(members, subject.method)) or Build()
