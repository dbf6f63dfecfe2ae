"""The compatibility table: runs of releases that work on the same GPUs."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from packaging.version import Version

from gpuresolve.binary.vendors.cuda import known_sm
from gpuresolve.compat.fit import incompatibilities_of, is_native
from gpuresolve.model.build import Build, Runtime
from gpuresolve.model.target import Target
from gpuresolve.rules.hardware import driver_floor, driver_for
from gpuresolve.rules.index import Record
from gpuresolve.rules.libraries import Library
from gpuresolve.rules.loader import Rules
from gpuresolve.util.dataclass import dataclass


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


def rows_of(name: str, library: Library | None, records: Iterable[Record], rules: Rules) -> Iterator[Row]:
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
    return [replace(record, build=replace(build, origin=whole.origin, glibc=whole.glibc)) for build in builds] or [
        record
    ]


def spans(chosen: Sequence[int], known: Sequence[int]) -> str:
    """`50-70, 90`: neighbours among the known GPUs are joined."""
    runs = [list(run) for inside, run in itertools.groupby(known, lambda sm: sm in chosen) if inside]
    return ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def _support(record: Record, library: Library | None, rules: Rules) -> Support:
    build, runtime = record.build, record.build.runtime
    if runtime is None or runtime.kind != "cuda":
        processors = dict.fromkeys(code.partition(":")[0] for code in build.gfx + build.archs)
        return Support(runtime, gfx=tuple(processors), glibc=build.glibc)
    targets = {sm: Target("linux", "", Version("3"), sm=(sm,)) for sm in known_sm(record.platform, rules)}
    fits = [
        sm
        for sm, t in targets.items()
        if not incompatibilities_of(build, t, rules, library=library, version=record.version)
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
