"""Builds the variant index, or brings one up to date."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import InvalidName, canonicalize_name
from packaging.version import Version

from gpuresolve.binary.build_facts import Subject
from gpuresolve.commands.index.bisect import RuleBisection
from gpuresolve.commands.index.releases import Release, releases_by_platform
from gpuresolve.commands.index.scanning import ScanBisection
from gpuresolve.commands.session import Session
from gpuresolve.fetch.pypi.indexes import Indexes
from gpuresolve.fetch.pypi.remote_file import RemoteFile
from gpuresolve.model.build import Build, Runtime
from gpuresolve.model.linkage import BuildFacts
from gpuresolve.model.settings import Settings
from gpuresolve.rules.index import ANY_PLATFORM, Record, read_records, record_file, write_records
from gpuresolve.rules.libraries import LIBRARIES, library_of
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.measure import PROJECTS, STATEMENTS
from gpuresolve.rules.vendor_indexes import VENDORS
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.requires_dist import requirement_name
from gpuresolve.util.schema import did_you_mean

# Inflating releases the GIL, and a third thread keeps two cores busy while one waits for a server.
_THREADS = 3


@dataclass(frozen=True)
class Outcome:
    name: str
    #: Records of GPU builds by origin.
    counts: dict[str, int]
    #: How many wheels had their binaries read.
    scans: int
    failures: tuple[str, ...]
    #: The packed size of the libraries that were read now, and not taken from the cache.
    bytes_read: int = 0


def build_index(names: Sequence[str], folder: Path, platforms: Sequence[str], session: Session) -> Iterator[Outcome]:
    """Without names: the projects in the `find_links` folders if there are any, else all that the rules name.

    A name is a distribution's or a library's. A platform is `linux-aarch64`, or just `windows`.
    """
    for platform in platforms:
        if not re.fullmatch(r"(linux|windows|macos)(-\w+)?", platform):
            raise BadInput(f"{platform!r:.40} is not a platform such as linux-aarch64 or windows")
    wanted = [distribution for name in names for distribution in distributions_of(name, session.rules)]
    work = partial(_index_project, folder=folder, platforms=platforms, indexes=session.indexes(), session=session)
    pool = ThreadPoolExecutor(_THREADS)
    try:
        yield from pool.map(work, dict.fromkeys(wanted or _all_projects(session.settings, session.rules)))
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
    own = [distribution for distribution in library.distributions if not library.is_neutral(distribution)]
    requested = (requirement_name(line) for lines in library.request.values() for line in lines)
    return own or list(dict.fromkeys(requested))


def _all_projects(settings: Settings, rules: Rules) -> list[str]:
    folders = [Path(place) for place in settings.find_links if Path(place).is_dir()]
    if folders:
        wheels = [wheel for folder in folders for wheel in folder.glob("*.whl")]
        if not wheels:
            raise BadInput(f"there are no wheels in {', '.join(map(str, folders))}")
        return sorted({canonicalize_name(wheel.name.partition("-")[0]) for wheel in wheels})
    distributions = (pair for library in rules[LIBRARIES].values() for pair in library.distributions.items())
    listed = (name for projects in rules[PROJECTS].values() for name in projects.distributions)
    return [*(name for name, runtime in distributions if runtime != "none"), *listed]


def _index_project(name: str, folder: Path, platforms: Sequence[str], indexes: Indexes, session: Session) -> Outcome:
    """The file is written after each platform, so an interrupted run keeps what it has."""
    file, subject = record_file(folder, name), Subject.of_release(name, Version("0"), "", session.rules)
    records = [record for record in read_records(file) if record.build.origin != "vendor"]
    stated = [] if session.settings.no_index else list(stated_records(name, session.rules))
    available = releases_by_platform(_files(name, indexes, session.settings, session.rules))
    if not (available or subject.library):
        raise BadInput(f"there are no wheels of {name}{did_you_mean(name, session.rules[LIBRARIES])}")
    shipped_with = _shipped_with(name, subject.method.shipped_in, indexes, session)
    scans, bytes_read, failures = 0, 0, list[str]()
    for platform in sorted(available, reverse=True):
        releases = _in_scope(available[platform], subject, platforms)
        earlier = [record for record in records if record.platform == platform]
        scanning = ScanBisection(name, releases, session)
        if subject.has_library_rule:
            builds = RuleBisection(name, releases, shipped_with, session)
            scanning.record_exports(folder)
            fresh = scanning.with_linkage([record for record in builds.run(earlier) if record.build.runtime], earlier)
            scans, failures = scans + builds.scans, failures + builds.failures
        else:
            fresh = scanning.run(earlier)
            scans += scanning.scans
        records = _updated(records, fresh)
        bytes_read, failures = bytes_read + scanning.bytes_read, list(dict.fromkeys(failures + scanning.failures))
        if records:
            write_records(file, records + stated)
    measured = {(record.version, record.platform) for record in records}
    records += (record for record in stated if (record.version, record.platform) not in measured)
    if records:
        write_records(file, records)
    counts = Counter[str](
        record.build.origin for record in records if record.build.runtime or record.facts.has_gpu_code
    )
    return Outcome(name, dict(counts), scans, tuple(failures), bytes_read)


def _files(name: str, indexes: Indexes, settings: Settings, rules: Rules) -> Sequence[RemoteFile]:
    """The project's files. If only a vendor publishes it, the default index's project of that name is ignored."""
    elsewhere = any(vendor.is_sole_source(name) for vendor in rules[VENDORS].values())
    if elsewhere and not (settings.index_url or settings.no_index):
        return ()
    return indexes.files(name)


def _in_scope(releases: Sequence[Release], subject: Subject, platforms: Sequence[str]) -> list[Release]:
    listing = subject.project_list
    since = subject.method.since or (subject.library.since if subject.library else None)
    chosen = platforms or (listing or subject.method).platforms

    def is_wanted(release: Release) -> bool:
        if release.is_local and not platforms:
            return True
        wanted = chosen and {release.platform, release.platform.partition("-")[0]} & {*chosen, ANY_PLATFORM}
        is_placeholder = not any(release.version.release) or (since and release.version < since)
        return bool(wanted) and (release.is_local or not (release.version.is_prerelease or is_placeholder))

    wanted = list(filter(is_wanted, releases))
    if listing is None:
        return wanted
    return [release for release in wanted if (release.sample.uploaded or listing.since) >= listing.since] or wanted[-1:]


def _updated(old: Sequence[Record], fresh: Sequence[Record]) -> list[Record]:
    """Records of files that the server no longer lists stay: locks and mirrors still name them."""

    def keys(record: Record) -> set[tuple[Version, str, str]]:
        return {(record.version, record.platform, digest) for digest in record.files or [""]}

    replaced = {key for record in fresh for key in keys(record)}
    kept = [record for record in old if replaced.isdisjoint(keys(record))]
    joined: dict[tuple[Version, str, BuildFacts], Record] = {}
    for record in (*kept, *fresh):
        key = (record.version, record.platform, record.facts)
        joined[key] = dataclasses.replace(record, files=joined.get(key, record).files | record.files)
    return list(joined.values())


def _shipped_with(name: str, meta: str | None, indexes: Indexes, session: Session) -> dict[Version, Runtime]:
    """Each version that a release of the meta-package pins, to the first runtime release that does."""
    runtimes: dict[Version, Runtime] = {}
    owner = library_of(meta, session.rules) if meta else None
    if not (meta and owner):
        return runtimes
    for release in releases_by_platform(indexes.files(meta)).get(ANY_PLATFORM, ()):
        runtime = owner[1].implied_runtime(meta, release.version)
        for requirement in map(Requirement, session.remote_wheels.metadata(release.sample.artifact).requires):
            if runtime and canonicalize_name(requirement.name) == name:
                for pin in (pin for pin in requirement.specifier if pin.operator in ("==", ">=")):
                    runtimes.setdefault(Version(pin.version.removesuffix(".*")), runtime)
    return runtimes


def stated_records(name: str, rules: Rules) -> Iterator[Record]:
    for statement in (rule for rule in rules[STATEMENTS].values() if name in rule.distributions):
        labelled = [Version(f"{version}+{label}") for version in statement.versions for label in statement.labels]
        for version in labelled or statement.versions:
            for platform in statement.platforms:
                runtime = Subject.of_release(name, version, platform, rules).implied
                glibc = statement.glibc if platform.startswith("linux") else None
                device_code = statement.sass, statement.ptx, statement.gfx
                build = Build(runtime, *device_code, glibc=glibc, origin="vendor", archs=statement.archs)
                yield Record(version, platform, build)
