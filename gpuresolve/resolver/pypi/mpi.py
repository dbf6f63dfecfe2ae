"""Gives a binding such as mpi4py an MPI: the targets' own as a stand-in, or else one from a wheel."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement as PackagingRequirement
from packaging.version import Version

from gpuresolve.compat.mpi import describe_mpi, local_mpi_note, may_use_local_mpi, shared_mpis
from gpuresolve.compat.stand_in import StandIn
from gpuresolve.model.target import LocalLibrary, kinds_in
from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.model import Candidate
from gpuresolve.rules.mpi import CONDA_MPI, MPI_BINDINGS, MPIS, mpi_distributions
from gpuresolve.util.errors import Unreachable

#: Wheels of implementations that no rule describes. A request that names one has chosen its MPI.
_OTHER_MPIS = frozenset({"impi-rt"})


def mpi_requirements(candidate: Candidate, catalog: Catalog) -> list[PackagingRequirement]:
    """The MPI that a binding needs and does not declare."""
    name = _distribution_for(candidate.name, catalog) if _takes_any_mpi(candidate, catalog) else None
    return [PackagingRequirement(name)] if name else []


def mpi_stand_ins(name: str, catalog: Catalog) -> list[Candidate]:
    """The local MPIs with a distribution's ABI, if they are to go before its wheels."""
    rules = catalog.rules
    libraries = [library for library in _local_mpis(catalog) if rules[MPIS][library.name].distribution == name]
    if not libraries or (not catalog.settings.prefers_local and name in _wheels_chosen(catalog)):
        return []
    stand_ins = (StandIn(Version(f"{library.version}+local"), library) for library in libraries)
    return [Candidate(name, local.version, local.library.path, stand_in=local, basis="no-sign") for local in stand_ins]


def replaced_mpis(chosen: Mapping[str, Candidate], catalog: Catalog) -> set[str]:
    """Installed MPIs that a binding might load in place of the chosen one."""
    names = set(mpi_distributions(catalog.rules))
    if not (names & chosen.keys() and catalog.rules[MPI_BINDINGS].keys() & chosen.keys()):
        return set()
    others = (catalog.installed[name] for name in names & catalog.installed.keys() - chosen.keys())
    return {installed.name for installed in others if not (installed.fixed or installed.inherited)}


def mpi_notes(chosen: Mapping[str, Candidate], catalog: Catalog) -> Iterator[str]:
    rules, targets = catalog.rules, catalog.request.targets
    for binding, mpis in _bindings(chosen, catalog):
        if binding.is_sdist and (local := shared_mpis(targets, rules)):
            yield f"{binding} is built with the mpicc on PATH; the first local MPI is {describe_mpi(local[0], rules)}"
        if len(mpis) != 1:
            continue
        if stand_in := mpis[0].stand_in:
            yield local_mpi_note(binding.name, stand_in.library, targets, rules)
            continue
        note = f"{binding.name} uses the wheel {mpis[0]}, whose mpiexec is in the environment"
        if kinds_in(targets):
            note += "; it is not built for GPUs, so copy GPU buffers to the host to send them"
        if local := shared_mpis(targets, rules):
            note += f"; --local prefer would use {describe_mpi(local[0], rules)}"
        elif catalog.settings.local != "never":
            note += "; for a cluster's own MPI, load its module and pass --local prefer"
        yield note


def mpi_warnings(chosen: Mapping[str, Candidate], catalog: Catalog) -> Iterator[str]:
    for binding, mpis in _bindings(chosen, catalog):
        if len(mpis) > 1:
            yield f"{mpis[0]} and {mpis[1]} both bring an MPI and an mpiexec, and {binding.name} may get one of each"
        elif mpis or _has_other_mpi(catalog) or shared_mpis(catalog.request.targets, catalog.rules):
            continue
        elif binding.is_sdist:
            yield f"{binding} must be built with an MPI's mpicc, and no local MPI is known on the target"
        elif _takes_any_mpi(binding, catalog):
            yield f"{binding} needs an MPI; none could be added, and no local one is known on the target"


def _bindings(chosen: Mapping[str, Candidate], catalog: Catalog) -> Iterator[tuple[Candidate, list[Candidate]]]:
    """Each chosen binding, with the chosen MPIs that it could load."""
    rules = catalog.rules
    mpis = [chosen[name] for name in mpi_distributions(rules) if name in chosen]
    for name in sorted(rules[MPI_BINDINGS].keys() & chosen.keys()):
        yield chosen[name], mpis if _takes_any_mpi(chosen[name], catalog) else []


def _takes_any_mpi(candidate: Candidate, catalog: Catalog) -> bool:
    """Whether a binding finds its MPI at run time. The project's wheels do, and a build from source does not."""
    binding = catalog.rules[MPI_BINDINGS].get(candidate.name)
    if not binding or candidate.version < binding.wheels_since or catalog.platform.os == "windows":
        return False
    if installed := candidate.installed:
        if installed.fixed or installed.inherited or not installed.info:
            return False
        # The project's wheels have one extension module for each ABI.
        return any(installed.info.parent.glob(f"{binding.module}.{binding.download}.*"))
    return bool(candidate.file and candidate.is_wheel and "-linux_" not in candidate.file.filename)


def _distribution_for(binding: str, catalog: Catalog) -> str | None:
    rules, request = catalog.rules, catalog.request
    if _has_other_mpi(catalog):
        return None
    local = [rules[MPIS][library.name].distribution for library in _local_mpis(catalog)]
    requested = [name for name in mpi_distributions(rules) if name in catalog.requested]
    wheels = _wheels_chosen(catalog)
    if preferred := requested or (local + wheels if catalog.settings.prefers_local else wheels + local):
        return preferred[0]
    download = rules[MPI_BINDINGS][binding].download
    if request.require_hashes:
        return None
    return download if catalog.once(("has wheels", download), partial(_has_wheels, download, catalog)) else None


def _has_wheels(name: str, catalog: Catalog) -> bool:
    """Whether the indexes have a usable wheel of an MPI. If not, the binding is installed with a warning."""
    try:
        offers = (offer for release in catalog.releases(name, None) for offer in catalog.offers(name, release))
        return any(offer.is_wheel and not offer.incompatibilities for offer in offers)
    except Unreachable:
        if catalog.settings.offline:
            return False
        raise


def _local_mpis(catalog: Catalog) -> list[LocalLibrary]:
    request = catalog.request
    return shared_mpis(request.targets, catalog.rules) if may_use_local_mpi(request, catalog.settings) else []


def _wheels_chosen(catalog: Catalog) -> list[str]:
    """The MPI wheels that were asked for, are installed, or are in the lock that is being rewritten."""
    versions = {**catalog.request.preferred, **{name: package.version for name, package in catalog.installed.items()}}
    return [
        name
        for name in mpi_distributions(catalog.rules)
        if name in catalog.requested or (name in versions and versions[name].local != "local")
    ]


def _has_other_mpi(catalog: Catalog) -> bool:
    """Whether the environment gets an MPI in another way, whose files a wheel or a stand-in would overwrite."""
    request = catalog.request
    if CONDA_MPI in request.provided or _OTHER_MPIS & {*catalog.requested, *catalog.installed}:
        return True
    # As with a Python and an MPI that were both built into /usr/local.
    prefixes = {Path(library.path).parent.parent for library in shared_mpis(request.targets, catalog.rules)}
    return request.prefix in prefixes and not catalog.installed.keys() & mpi_distributions(catalog.rules)
