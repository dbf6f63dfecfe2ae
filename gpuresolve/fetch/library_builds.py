"""The build of a library that has a rule: what its files tell, completed from the vendor's word or another release."""

from dataclasses import replace
from typing import NamedTuple

from packaging.version import Version

from gpuresolve.binary.build_facts import Subject
from gpuresolve.binary.evidence import gather
from gpuresolve.binary.packages import zip_members
from gpuresolve.fetch.facts_cache import FactsCache
from gpuresolve.fetch.pypi.metadata import identity
from gpuresolve.fetch.session import Session
from gpuresolve.fetch.wheel_reading import WheelReader
from gpuresolve.model.build import CPU, Build, Runtime
from gpuresolve.model.plan import Artifact
from gpuresolve.rules.index import VariantIndex
from gpuresolve.rules.vendor_indexes import folder_runtime
from gpuresolve.util.errors import BadInput, Fault

#: A remote wheel up to this size may be read whole in order to scan its binaries.
MAX_SCANNED_BYTES = 32 << 20


class LibraryBuild(NamedTuple):
    build: Build | None
    #: The release that `build` was borrowed from, if it is an inference.
    judged_by: Version | None = None


def is_pure(file: Artifact | None) -> bool:
    return bool(file and file.filename.endswith("-any.whl"))


def build_of_file(
    subject: Subject, version: Version, file: Artifact | None, documented: Build | None, session: Session
) -> LibraryBuild:
    """For a file that the index has not measured. `documented` is what the vendor says of it."""
    assert subject.library
    is_readable = file and file.filename.endswith(".whl") and subject.holds_kernels
    probed = _probe(subject, file, session) if file and is_readable else None
    # PyTorch's torchvision for aarch64 has no label up to 0.24, so only its folder tells that it is for CUDA.
    is_filed = file and file.url.startswith("http") and subject.library.role in ("framework", "extension")
    folder = folder_runtime(file.url.rpartition("/")[0]) if file and is_filed else None
    # An extension can drop its kernels, as xformers did. A framework's pure wheel only points to the real one.
    pure = is_pure(file) and subject.library.role == "extension"
    return completed(probed, subject, version, session.index, documented=documented, folder=folder, pure=pure)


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
    assert subject.library
    runtime = (probed and probed.runtime) or subject.implied or folder
    # The libraries that a binary links give only the major.
    if folder and runtime == folder.line and not subject.implied:
        runtime = folder
    if probed and (runtime == CPU or has_targets(probed)):
        return LibraryBuild(replace(probed, runtime=runtime))
    # A probe may give the runtime alone. The targets then come from the vendor's word, or from another release.
    if documented:
        return LibraryBuild(replace(documented, runtime=runtime or documented.runtime))
    # A source-only package says through its extras which GPUs it serves, and a pure Python wheel has no kernels.
    borrows = not (subject.library.from_source or pure)
    nearest = index.nearest(subject.name, version, subject.platform, runtime) if borrows else None
    if nearest:
        return LibraryBuild(nearest[1], nearest[0] if has_targets(nearest[1]) or not runtime else None)
    return LibraryBuild(replace(probed or Build(origin="inferred"), runtime=runtime) if runtime else None)


def has_targets(build: Build) -> bool:
    return build.limits_gpus


def _probe(subject: Subject, file: Artifact, session: Session) -> Build | None:
    is_cheap = file.url.startswith("file:") or 0 < (file.size or 0) <= MAX_SCANNED_BYTES

    def read() -> Build | None:
        with WheelReader(file, session, download=is_cheap) as wheel:
            return subject.verdict(
                gather(zip_members(wheel.archive), subject.method, deep=is_cheap, read=wheel.reports_on)
            )

    try:
        key = (identity(file), subject.platform)
        return subject.without_reading() or FactsCache(session.rules, session.cache_dir).remembered(Build, key, read)
    except (Fault, BadInput) as error:
        session.reporter.detail(f"cannot probe {file.filename}: {error}")
        return None
