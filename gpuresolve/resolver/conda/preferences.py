"""Turns the versions that a lock prefers, and the bounds put on it, into conda constraints."""

from collections.abc import Iterable, Mapping

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from rattler import MatchSpec, RepoDataRecord, Version, VersionSpec

from gpuresolve.fetch.conda.records import name_in


def conda_constraints(requirements: Iterable[Requirement], known: Iterable[str]) -> list[str]:
    """Those of the requirements that are about a known conda package, in conda's syntax."""
    names = {canonicalize_name(name): name for name in known}
    return [
        f"{name} {requirement.specifier}"
        for requirement in requirements
        if requirement.specifier and (name := names.get(canonicalize_name(requirement.name)))
    ]


def still_possible(
    locked: Mapping[str, str], moving: Iterable[str], newest: Mapping[str, RepoDataRecord]
) -> dict[str, str]:
    """The locked versions that can stay when the `moving` packages take their records in `newest`, a free solution."""
    staying, pending = dict(locked), list(moving)
    while pending:
        record = newest.get(pending.pop())
        for spec in (*record.depends, *record.constrains) if record else ():
            if (name := name_in(spec)) in staying and not admits(spec, staying[name]):
                del staying[name]
                pending.append(name)
    return dict(sorted(staying.items()))


def admits(spec: str, version: str) -> bool:
    bound = MatchSpec(spec).version
    return bound is None or VersionSpec(str(bound)).matches(Version(version))
