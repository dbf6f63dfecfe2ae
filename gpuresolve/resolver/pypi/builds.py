"""What a file needs and holds: from the index, else by reading it, else from its nearest known release."""

from dataclasses import replace
from typing import NamedTuple

from packaging.version import Version

from gpuresolve.fetch.pypi.metadata import identity
from gpuresolve.fetch.pypi.remote_wheel import open_wheel
from gpuresolve.fetch.session import Session
from gpuresolve.model.build import CPU, Build, Runtime
from gpuresolve.model.plan import Artifact
from gpuresolve.model.request import Installed
from gpuresolve.rules.index import VariantIndex
from gpuresolve.rules.libraries import Library, library_of
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.vendor_indexes import folder_runtime
from gpuresolve.util.errors import BadInput, Fault
from gpuresolve.util.memo import Memo
from gpuresolve.util.schema import decode, encode

#: A remote wheel up to this size may be read whole in order to scan its binaries.
MAX_SCANNED_BYTES = 32 << 20


class Facts(NamedTuple):
    build: Build | None
    #: The release that `build` was borrowed from, if it is an inference.
    judged_by: Version | None = None


def facts_of_file(name: str, version: Version, file: Artifact | None, platform: str, session: Session) -> Facts:
    """Of a package that neither a rule nor the index knows, only a label such as `+cu118` tells anything."""
    library = _judged_library(name, session.rules)
    sha256, size = (file.sha256, file.size) if file else (None, None)
    known = session.index.find(name, version, platform, sha256=sha256, size=size, by_name=file is None)
    if known and (known.origin != "vendor" or library is None):
        return Facts(known)
    if library is None:
        return _from_label(version)
    is_readable = file and file.filename.endswith(".whl") and library.role not in ("binding", "compiler")
    probed = _probe(name, version, file, platform, session) if file and is_readable else None
    # PyTorch's torchvision for aarch64 has no label up to 0.24, so only its folder tells that it is for CUDA.
    is_filed = file and file.url.startswith("http") and library.role in ("framework", "extension")
    folder = folder_runtime(file.url.rpartition("/")[0]) if file and is_filed else None
    return _completed(probed, known, name, version, library, platform, session.index, folder)


def facts_of_installed(installed: Installed, platform: str, session: Session) -> Facts:
    name, version = installed.name, installed.version
    library = _judged_library(name, session.rules)
    if installed.build or library is None:
        return Facts(installed.build) if installed.build else _from_label(version)
    from gpuresolve.fetch.probes import probe_installed

    probed = probe_installed(installed.info, name, version, platform, session) if installed.info else None
    return _completed(probed, None, name, version, library, platform, session.index)


def _judged_library(name: str, rules: Rules) -> Library | None:
    found = library_of(name, rules)
    return found[1] if found and found[1].distributions[name] != "none" else None


def _from_label(version: Version) -> Facts:
    runtime = Runtime.from_label(version.local)
    return Facts(Build(runtime, origin="inferred") if runtime else None)


def _completed(
    probed: Build | None,
    documented: Build | None,
    name: str,
    version: Version,
    library: Library,
    platform: str,
    index: VariantIndex,
    folder: Runtime | None = None,
) -> Facts:
    implied = library.implied_runtime(name, version) or folder
    runtime = (probed and probed.runtime) or implied
    # The libraries that a binary links give only the major.
    if folder and runtime == folder.line:
        runtime = folder
    if probed and (runtime == CPU or _has_targets(probed)):
        return Facts(replace(probed, runtime=runtime))
    # A probe may give the runtime alone. The targets then come from the vendor's word, or from another release.
    if documented:
        return Facts(replace(documented, runtime=runtime or documented.runtime))
    # A source-only package says through its extras which GPUs it serves.
    nearest = None if library.from_source else index.nearest(name, version, platform, runtime)
    if nearest and (_has_targets(nearest[1]) or not runtime):
        return Facts(nearest[1], nearest[0])
    if nearest:
        return Facts(nearest[1])
    return Facts(replace(probed or Build(origin="inferred"), runtime=runtime) if runtime else None)


def _has_targets(build: Build) -> bool:
    return bool(build.sass or build.ptx or build.gfx or build.compilers)


def _probe(name: str, version: Version, file: Artifact, platform: str, session: Session) -> Build | None:
    memo, key = Memo(session.cache_dir / "probes"), f"2 {identity(file)} {platform} {session.rules.digest}"
    if (cached := memo.get(key)) is not None:
        return decode(Build, cached[0], key) if cached else None
    from gpuresolve.fetch.probes import probe_wheel

    is_cheap = file.url.startswith("file:") or 0 < (file.size or 0) <= MAX_SCANNED_BYTES
    try:
        with open_wheel(file, session, download=is_cheap) as archive:
            build = probe_wheel(archive, name, version, platform, session.rules, deep=is_cheap)
    except (Fault, BadInput) as error:
        session.reporter.detail(f"cannot probe {file.filename}: {error}")
        return None
    memo.put(key, [encode(build)] if build else [])
    return build
