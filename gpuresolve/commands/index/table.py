"""The compatibility table: runs of releases that work on the same GPUs."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from packaging.version import Version

from gpuresolve.binary.vendors.cuda import known_sm
from gpuresolve.commands.index.indexing import distributions_of
from gpuresolve.compat.fit import incompatibilities_of, is_native
from gpuresolve.model.build import Build, Runtime
from gpuresolve.model.target import Target
from gpuresolve.rules.conda import library_keys
from gpuresolve.rules.hardware import driver_floor, driver_for
from gpuresolve.rules.index import Kind, Record, VariantIndex
from gpuresolve.rules.libraries import LIBRARIES, Library, rule_of
from gpuresolve.rules.loader import Rules
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.schema import did_you_mean


@dataclass(frozen=True)
class Support:
    """Where a build runs, with the vendor's limits applied."""

    runtime: Runtime | None
    #: The oldest NVIDIA driver branch.
    driver: str | None = None
    #: The known NVIDIA GPUs that it has machine code or a compiler for, and those that it reaches only through PTX.
    sm: tuple[int, ...] = ()
    sm_through_ptx: tuple[int, ...] = ()
    gfx: tuple[str, ...] = ()
    glibc: Version | None = None


@dataclass(frozen=True)
class Row:
    distribution: str
    platform: str
    versions: tuple[Version, ...]
    support: Support
    origins: tuple[str, ...]


def rows_for(name: str, kind: Kind, index: VariantIndex, rules: Rules) -> list[Row]:
    """The table of a distribution, or of all those that a library's name stands for."""
    if kind == "conda":
        keys = library_keys(rules)
        projects = [project for project in index.names(kind) if name in (project, keys.get(project))]
        libraries = [rules[LIBRARIES].get(keys.get(project, "")) for project in projects]
    else:
        projects = distributions_of(name, rules)
        libraries = [rule_of(project, rules) for project in projects]
    pairs = zip(projects, libraries, strict=True)
    rows = [row for project, library in pairs for row in _rows(project, library, index.records(project, kind), rules)]
    if not rows:
        known = {*index.names(kind), *rules[LIBRARIES]} - {name}
        raise BadInput(f"the index has nothing on {name}{did_you_mean(name, known)}")
    return rows


def _rows(name: str, library: Library | None, records: Iterable[Record], rules: Rules) -> Iterator[Row]:
    """Builds with a local label, such as `+cu126`, form runs of their own, and so do the variants of a wheel."""
    records = [variant for record in records for variant in _variants(record)]

    def series(record: Record) -> tuple[str, bool, str, tuple[int, ...]]:
        runtime = record.build.runtime or Runtime("")
        is_variant = record.linkage and record.linkage.variants
        named = runtime if is_variant else Runtime.from_label(record.version.local) or Runtime("")
        return record.platform, bool(record.version.local), named.kind, named.release or runtime.release[:1]

    def key(record: Record) -> tuple[str, str | None, Support]:
        return record.platform, record.version.local, _support(record, library, rules)

    ordered = sorted(records, key=lambda record: (series(record), record.version.local or "", record.version))
    for (platform, _, support), group in itertools.groupby(ordered, key):
        run = list(group)
        origins = tuple(sorted({record.build.origin for record in run}))
        yield Row(name, platform, tuple(dict.fromkeys(record.version for record in run)), support, origins)


def _variants(record: Record) -> list[Record]:
    """A wheel that holds one library for each runtime is shown once for each."""
    builds = [variant.build for variant in record.linkage.variants] if record.linkage else []
    whole = record.build
    variants = [replace(record, build=replace(build, origin=whole.origin, glibc=whole.glibc)) for build in builds]
    return variants or [record]


def _support(record: Record, library: Library | None, rules: Rules) -> Support:
    build, runtime = record.build, record.build.runtime
    if runtime is None or runtime.kind != "cuda":
        processors = dict.fromkeys(code.partition(":")[0] for code in build.gfx + build.archs)
        return Support(runtime, gfx=tuple(processors), glibc=build.glibc)
    targets = {sm: Target("linux", "", Version("3"), sm=(sm,)) for sm in known_sm(record.platform, rules)}
    fits = [
        sm
        for sm, target in targets.items()
        if not incompatibilities_of(build, target, rules, library=library, version=record.version)
    ]
    native = tuple(sm for sm in fits if is_native(build, targets[sm], rules))
    # Where the name holds the major and any minor will do, the minor would only split the table.
    shown = runtime.line if library and not library.exact and "" not in library.distributions.values() else runtime
    driver = _driver(build, record.version, library, rules) if runtime.release else None
    return Support(shown, driver, native, tuple(sm for sm in fits if sm not in native), glibc=build.glibc)


def _driver(build: Build, version: Version, library: Library | None, rules: Rules) -> str | None:
    assert build.runtime
    limits = [limit for limit in library.limits if limit.covers(version, build.runtime)] if library else []
    stated = (driver_for(limit.driver_cuda, rules) for limit in limits if limit.driver_cuda)
    branches = [Version(driver).major for driver in (driver_floor(build.runtime, rules), *stated) if driver]
    return str(max(branches)) if branches else None
