"""Tells from the variant index alone whether a node could run newer frameworks than the lock's targets could."""

from collections.abc import Sequence

from packaging.version import Version

from gpuresolve.compat.fit import incompatibilities_of
from gpuresolve.lock.validate import rule_in
from gpuresolve.model.plan import Package, Plan
from gpuresolve.model.target import Target, kinds_in
from gpuresolve.rules.index import Record, VariantIndex
from gpuresolve.rules.libraries import Library
from gpuresolve.rules.loader import Rules
from gpuresolve.util.lenient import version_or_none
from gpuresolve.util.wording import listed


def newer_builds_hint(locked: Plan, node: Sequence[Target], index: VariantIndex, rules: Rules) -> str | None:
    """A note on newer releases that run on this node only. Others are left out: the lock may avoid them on purpose."""
    if tuple(node) == tuple(locked.targets) or not kinds_in(locked.targets):
        return None
    newer = []
    for package in locked.packages:
        library = rule_in(package, rules)
        if library and library.is_framework:
            records = _newer_records(package, node[0].platform, index)
            here, there = (_newest_that_fits(records, targets, library, rules) for targets in (node, locked.targets))
            if here and (there is None or here > there):
                newer.append(f"{package.name} {here}")
    advice = "locking again for this machine with --upgrade may bring that"
    return f"this machine can run {listed(newer)}, which the lock's targets could not; {advice}" if newer else None


def _newer_records(package: Package, platform: str, index: VariantIndex) -> list[Record]:
    """The records of later final releases that are built for the same vendor's GPUs."""
    version, own = version_or_none(package.version), package.runtime
    if not (version and own and own.is_gpu):
        return []
    return [
        record
        for record in index.records(package.name, "conda" if package.record else "wheel", platform, after=version)
        if not record.version.is_prerelease and Version(record.version.public) > Version(version.public)
        if record.build.runtime and record.build.runtime.kind == own.kind
    ]


def _newest_that_fits(
    records: Sequence[Record], targets: Sequence[Target], library: Library, rules: Rules
) -> Version | None:
    fitting = (
        Version(record.version.public)
        for record in records
        if not any(
            incompatibilities_of(record.build, target, rules, library=library, version=record.version)
            for target in targets
        )
    )
    return max(fitting, default=None)
