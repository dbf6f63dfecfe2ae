"""Reads the GPU code of unpacked or installed conda packages that the variant index lacks."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from rattler import PrefixRecord, RepoDataRecord

from gpuresolve.compat.gpu_use import gpu_is_optional
from gpuresolve.fetch.conda.records import declared_runtime, name_of, version_of
from gpuresolve.fetch.inspection import Inspector
from gpuresolve.model.linkage import BuildFacts
from gpuresolve.model.request import Scan
from gpuresolve.model.target import Target
from gpuresolve.resolver.conda.basis import basis_by_name
from gpuresolve.resolver.conda.builds import Builds
from gpuresolve.rules.conda import wheel_library


def scan_package(
    record: RepoDataRecord, folder: Path, paths: Iterable[str], platform: str, inspector: Inspector
) -> Scan | None:
    """`paths` are the package's files, relative to `folder`. Returns None if they cannot be read."""
    name, declared = name_of(record), declared_runtime(record)
    files = {
        path: folder / path for path in paths if os.path.isfile(folder / path) and not (folder / path).is_symlink()
    }
    sha256 = record.sha256.hex() if record.sha256 else None
    # Under its own name it would be read by the rules for that project's wheels, which are laid out differently.
    inspection = inspector.of_unpacked("conda-package", version_of(record), platform, files, sha256)
    if inspection.basis == "unchecked" or inspection.facts is None:
        return None
    facts: BuildFacts = inspection.facts.for_runtime(declared) or inspection.facts
    measured = facts.build.runtime
    is_finer = measured and (declared is None or (measured.agrees(declared) and measured.release > declared.release))
    # glibc is left to the record's own `__glibc`.
    build = replace(facts.build, runtime=measured if is_finer else declared, glibc=None, origin="measured")
    _, library = wheel_library(name, inspector.rules) or (None, None)
    return Scan(record, build, gpu_is_optional(name, facts.linkage, library))


def scan_installed(
    prefix: Path | None, installed: Iterable[RepoDataRecord], targets: Sequence[Target], inspector: Inspector
) -> dict[str, Scan]:
    """The scans of a prefix's packages that would otherwise be unchecked, by file name."""
    records = {name_of(record): record for record in installed}
    if not (records and prefix and any(target.kinds for target in targets)):
        return {}
    platform, scans = targets[0].platform, {}
    for name, basis in basis_by_name(records, Builds(platform, inspector.rules, inspector.index)).items():
        if basis == "unchecked" and isinstance(record := records[name], PrefixRecord):
            paths = map(str, record.files)
            if scan := scan_package(record, prefix, paths, platform, inspector):
                scans[record.file_name] = scan
    return scans
