"""Uses the targets' own MPI through conda-forge's `external` builds, which are empty and leave it to the loader."""

from collections.abc import Iterator, Mapping

from packaging.version import Version
from rattler import RepoDataRecord

from gpuresolve.compat.mpi import describe_mpi, local_mpi_note, may_use_local_mpi, shared_mpis
from gpuresolve.fetch.conda.records import version_of
from gpuresolve.model.target import LocalLibrary, kinds_in
from gpuresolve.resolver.conda.candidates import Candidates
from gpuresolve.rules.mpi import CONDA_MPI, MPI_BINDINGS, MPIS, mpi_distributions

_EXTERNAL = "external"


def external_constraints(candidates: Candidates) -> list[str]:
    """Constraints under which a solution has the preferred local MPI. Empty if that cannot or should not be used."""
    rules, settings = candidates.rules, candidates.settings
    names = set(mpi_distributions(rules))
    library = _preferred(candidates)
    if not library or not may_use_local_mpi(candidates.request, settings) or _why_unusable(library, candidates):
        return []
    is_chosen = names & {*candidates.installed, *(root.name for root in candidates.roots)}
    if is_chosen and not settings.prefers_local:
        return []
    name = rules[MPIS][library.name].distribution
    return [f"{name} {_series(Version(library.version))}.* {_EXTERNAL}*", f"{CONDA_MPI} * {name}"]


def mpi_notes(records: Mapping[str, RepoDataRecord], candidates: Candidates) -> Iterator[str]:
    rules, targets = candidates.rules, candidates.request.targets
    library = _preferred(candidates)
    for name in (name for name in mpi_distributions(rules) if name in records):
        user = next((binding for binding in rules[MPI_BINDINGS] if binding in records), "the environment")
        package = f"{name} {records[name].version}"
        if not _is_external(records[name]):
            note = f"{user} uses conda's {package}"
            note += "; whether that takes GPU buffers was not checked" if kinds_in(targets) else ""
            if library:
                why = _why_unusable(library, candidates) or "--local prefer takes it where the other packages allow"
                note += f"; the local {describe_mpi(library, rules)} is not used: {why}"
            yield note
        elif library and rules[MPIS][library.name].distribution == name:
            yield local_mpi_note(user, library, targets, rules)
            yield f"{package} is an empty build, so the local MPI must be on the loader's path when the job runs"
        else:
            yield f"{package} is an empty build, and the target is not known to have that MPI"


def _preferred(candidates: Candidates) -> LocalLibrary | None:
    return next(iter(shared_mpis(candidates.request.targets, candidates.rules)), None)


def _why_unusable(library: LocalLibrary, candidates: Candidates) -> str | None:
    rule, series = candidates.rules[MPIS][library.name], _series(Version(library.version))
    if library.soname != rule.soname:
        return f"conda's packages ask for {rule.soname}"
    builds = filter(_is_external, candidates.records(rule.distribution))
    if library.name != rule.distribution or not any(_series(version_of(record)) == series for record in builds):
        return f"the channels have no {_EXTERNAL} build of {rule.distribution} for it"
    return None


def _is_external(record: RepoDataRecord) -> bool:
    return str(record.build).startswith(_EXTERNAL)


def _series(version: Version) -> str:
    return f"{version.major}.{version.minor}"
