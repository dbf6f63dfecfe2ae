"""Builds the variant index, or brings one up to date."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import InvalidName, canonicalize_name
from packaging.version import Version

from gpuresolve.binary.build_facts import Subject
from gpuresolve.commands.index.bisect import Survey
from gpuresolve.commands.index.releases import Release, releases_by_platform
from gpuresolve.fetch.pypi.indexes import Indexes
from gpuresolve.fetch.pypi.metadata import read_metadata
from gpuresolve.fetch.pypi.remote_file import RemoteFile
from gpuresolve.fetch.session import Session
from gpuresolve.model.build import Build, Runtime
from gpuresolve.model.settings import Settings
from gpuresolve.rules.index import ANY_PLATFORM, Record, read_records, record_file, write_records
from gpuresolve.rules.libraries import LIBRARIES, library_of
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.measure import STATEMENTS
from gpuresolve.rules.vendor_indexes import VENDORS
from gpuresolve.util.errors import BadInput
from gpuresolve.util.schema import did_you_mean

# Inflating releases the interpreter's lock, and a third thread keeps two cores busy while one waits for a server.
_THREADS = 3


@dataclass(frozen=True)
class Outcome:
    name: str
    #: Records by origin.
    counts: dict[str, int]
    #: How many wheels had their binaries read.
    scans: int
    failures: tuple[str, ...]


def build_index(names: Sequence[str], folder: Path, platforms: Sequence[str], session: Session) -> Iterator[Outcome]:
    """Without names: the projects in the `find_links` folders if there are any, else every library in the rules.

    A name is a distribution's or a library's. A platform is `linux-aarch64`, or just `windows`.
    """
    for platform in platforms:
        if not re.fullmatch(r"(linux|windows|macos)(-\w+)?", platform):
            raise BadInput(f"{platform!r:.40} is not a platform such as linux-aarch64 or windows")
    wanted = [one for name in names for one in distributions_of(name, session.rules)]
    work = partial(_index_project, folder=folder, platforms=platforms, indexes=Indexes(session), session=session)
    pool = ThreadPoolExecutor(_THREADS)
    try:
        yield from pool.map(work, dict.fromkeys(wanted or _everything(session.settings, session.rules)))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def distributions_of(name: str, rules: Rules) -> list[str]:
    """The distributions that hold the GPU code behind a name: `cudnn` has three, and `rocblas` comes in `rocm`."""
    try:
        name = canonicalize_name(name, validate=True)
    except InvalidName:
        raise BadInput(f"{name!r:.60} is not the name of a distribution or a library") from None
    library = rules[LIBRARIES].get(name)
    if library is None:
        return [name]
    own = [distribution for distribution, runtime in library.distributions.items() if runtime != "none"]
    requested = (Requirement(line.replace("{gfx}", "")).name for lines in library.request.values() for line in lines)
    return own or list(dict.fromkeys(requested))


def _everything(settings: Settings, rules: Rules) -> list[str]:
    folders = [Path(place) for place in settings.find_links if Path(place).is_dir()]
    if folders:
        wheels = [wheel for folder in folders for wheel in folder.glob("*.whl")]
        if not wheels:
            raise BadInput(f"there are no wheels in {', '.join(map(str, folders))}")
        return sorted({canonicalize_name(wheel.name.partition("-")[0]) for wheel in wheels})
    distributions = (pair for library in rules[LIBRARIES].values() for pair in library.distributions.items())
    return [name for name, runtime in distributions if runtime != "none"]


def _index_project(name: str, folder: Path, platforms: Sequence[str], indexes: Indexes, session: Session) -> Outcome:
    """The file is written after each platform, so an interrupted run keeps what it has."""
    file, subject = record_file(folder, name), Subject.of_release(name, Version("0"), "", session.rules)
    records = [record for record in read_records(file) if record.build.origin != "vendor"]
    stated = [] if session.settings.no_index else list(stated_records(name, session.rules))
    available = releases_by_platform(_files(name, indexes, session.settings, session.rules))
    if not (available or subject.library):
        raise BadInput(f"there are no wheels of {name}{did_you_mean(name, session.rules[LIBRARIES])}")
    shipped_with = _shipped_with(name, subject.method.shipped_in, indexes, session)
    scans, failures = 0, list[str]()
    for platform in sorted(available, reverse=True):
        releases = [release for release in available[platform] if _in_scope(release, subject, platforms)]
        survey = Survey(name, releases, shipped_with, session)
        fresh = survey.run(record for record in records if record.platform == platform)
        records = _updated(records, [record for record in fresh if record.build.runtime])
        scans, failures = scans + survey.scans, failures + survey.failures
        if records:
            write_records(file, records + stated)
    measured = {(record.version, record.platform) for record in records}
    records += (record for record in stated if (record.version, record.platform) not in measured)
    if records:
        write_records(file, records)
    return Outcome(name, dict(Counter(record.build.origin for record in records)), scans, tuple(failures))


def _files(name: str, indexes: Indexes, settings: Settings, rules: Rules) -> Sequence[RemoteFile]:
    """What the default index has under a name that only a vendor publishes is somebody else's."""
    elsewhere = any(vendor.alone_serves(name) for vendor in rules[VENDORS].values())
    if elsewhere and not (settings.index_url or settings.no_index):
        return ()
    return indexes.files(name)


def _in_scope(release: Release, subject: Subject, platforms: Sequence[str]) -> bool:
    if release.is_local and not platforms:
        return True
    since = subject.library.since if subject.library else None
    chosen = platforms or subject.method.platforms
    wanted = chosen and {release.platform, release.platform.partition("-")[0]} & {*chosen, ANY_PLATFORM}
    is_placeholder = not any(release.version.release) or (since and release.version < since)
    return bool(wanted) and (release.is_local or not (release.version.is_prerelease or is_placeholder))


def _updated(old: Sequence[Record], fresh: Sequence[Record]) -> list[Record]:
    """Records of files that the server no longer lists stay: locks and mirrors still name them."""
    replaced = {(record.version, record.platform, digest) for record in fresh for digest in record.files or [""]}
    kept = [r for r in old if not any((r.version, r.platform, digest) in replaced for digest in r.files or [""])]
    joined: dict[tuple[Version, str, Build], Record] = {}
    for record in (*kept, *fresh):
        key = (record.version, record.platform, record.build)
        joined[key] = dataclasses.replace(record, files=joined.get(key, record).files | record.files)
    return list(joined.values())


def _shipped_with(name: str, meta: str | None, indexes: Indexes, session: Session) -> dict[Version, Runtime]:
    """Each version that a release of the meta-package pins, to the first runtime release that does."""
    found: dict[Version, Runtime] = {}
    owner = library_of(meta, session.rules) if meta else None
    if not (meta and owner):
        return found
    for release in releases_by_platform(indexes.files(meta)).get(ANY_PLATFORM, ()):
        runtime = owner[1].implied_runtime(meta, release.version)
        for requirement in map(Requirement, read_metadata(release.sample.artifact, session).requires):
            if runtime and canonicalize_name(requirement.name) == name:
                for pin in (pin for pin in requirement.specifier if pin.operator in ("==", ">=")):
                    found.setdefault(Version(pin.version.removesuffix(".*")), runtime)
    return found


def stated_records(name: str, rules: Rules) -> Iterator[Record]:
    for statement in (rule for rule in rules[STATEMENTS].values() if name in rule.distributions):
        labelled = [Version(f"{version}+{label}") for version in statement.versions for label in statement.labels]
        for version in labelled or statement.versions:
            for platform in statement.platforms:
                runtime = Subject.of_release(name, version, platform, rules).implied
                glibc = statement.glibc if platform.startswith("linux") else None
                build = Build(runtime, statement.sass, statement.ptx, statement.gfx, glibc=glibc, origin="vendor")
                yield Record(version, platform, build)
