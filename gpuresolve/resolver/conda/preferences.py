"""Turns the versions that a lock prefers, and the bounds put on it, into conda constraints."""

from collections.abc import Iterable, Mapping

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from rattler import MatchSpec, RepoDataRecord, Version, VersionSpec

from gpuresolve.fetch.conda.records import name_in
from gpuresolve.model.build import Runtime
from gpuresolve.resolver.conda.candidates import Candidates
from gpuresolve.rules.conda import CUDA_VERSION
from gpuresolve.util.lenient import version_key


def conda_constraints(requirements: Iterable[Requirement], known: Iterable[str]) -> list[str]:
    """Those of the requirements that are about a known conda package, in conda's syntax."""
    names = {canonicalize_name(name): name for name in known}
    bounds = ((names.get(canonicalize_name(bound.name)), bound) for bound in requirements if bound.specifier)
    return [as_constraint(name, bound) for name, bound in bounds if name]


def as_constraint(name: str, requirement: Requirement) -> str:
    """The requirement's versions, as a constraint on a conda package."""
    clauses = sorted(str(clause).partition("+")[0].replace("===", "==") for clause in requirement.specifier)
    return f"{name} {','.join(clauses)}"


def preferred_versions(candidates: Candidates) -> dict[str, str]:
    """The lock's versions that are still on offer, in conda's spelling: tzdata 2026c is 2026rc0 to Python."""
    spelled = {}
    for name in candidates.catalog.loaded:
        if version := candidates.request.preferred.get(canonicalize_name(name)):
            offered = sorted({str(record.version) for record in candidates.records(name)})
            if spelling := next((text for text in offered if version_key(text) == version), None):
                spelled[name] = spelling
    return spelled


def keepable_versions(
    locked: Mapping[str, str], newest: Mapping[str, RepoDataRecord], runtime: Runtime, candidates: Candidates
) -> dict[str, str]:
    """The locked versions that can stay when what has to move takes its record in `newest`, a solution without them."""
    specs = {str(root.spec(runtime, candidates.rules)) for root in candidates.roots}
    pending = [
        name for spec in specs if (name := name_in(spec)) not in locked or not admits_version(spec, locked[name])
    ]
    pending += (name for name in newest if name in candidates.upgrades)
    pending += (name for name in locked if not candidates.has_usable(MatchSpec(f"{name} =={locked[name]}"), runtime))
    pending += map(name_in, conda_constraints(candidates.request.constraints, newest))
    if _changes_major(locked, newest):
        pending += (name for name, record in newest.items() if CUDA_VERSION in map(name_in, record.depends))
    staying = {name: version for name, version in sorted(locked.items()) if name not in pending}
    while pending:
        record = newest.get(pending.pop())
        for spec in (*record.depends, *record.constrains) if record else ():
            if (name := name_in(spec)) in staying and not admits_version(spec, staying[name]):
                del staying[name]
                pending.append(name)
    return staying


def _changes_major(locked: Mapping[str, str], newest: Mapping[str, RepoDataRecord]) -> bool:
    """Whether the solution is on another major release of CUDA, so that all that is built for CUDA must move."""
    old, new = locked.get(CUDA_VERSION), newest.get(CUDA_VERSION)
    return bool(old and new and old.partition(".")[0] != str(new.version).partition(".")[0])


def admits_version(spec: str, version: str) -> bool:
    bound = MatchSpec(spec).version
    return bound is None or VersionSpec(str(bound)).matches(Version(version))
