"""Fills the gaps in what a library's files say of its build, from the vendor's documents or another release."""

from dataclasses import replace
from typing import NamedTuple

from packaging.version import Version

from gpuresolve.binary.build_facts import Subject
from gpuresolve.model.build import CPU, Build, Runtime
from gpuresolve.model.plan import Artifact
from gpuresolve.rules.index import VariantIndex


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
