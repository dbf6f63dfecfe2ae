"""Turns a solution into a plan, with what the user should know about it."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from packaging.utils import canonicalize_name

from gpuresolve.binary.signs import sign_in_metadata
from gpuresolve.compat.policy import Decision
from gpuresolve.model.build import Runtime
from gpuresolve.model.plan import Artifact, Basis, Package, Plan
from gpuresolve.resolver.notes import fit_warnings, gpu_build_on_cpu_warnings, inference_note, savings_notes
from gpuresolve.resolver.pypi.candidates import title_of
from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.eras import gap_warnings
from gpuresolve.resolver.pypi.linkage_warnings import linkage_warnings
from gpuresolve.resolver.pypi.model import Candidate
from gpuresolve.resolver.pypi.mpi import mpi_notes, mpi_warnings, replaced_mpis
from gpuresolve.resolver.pypi.named_index import fixed_build_notes, unused_folder_warnings
from gpuresolve.resolver.pypi.notes import choice_notes
from gpuresolve.resolver.pypi.solver import Solution
from gpuresolve.resolver.pypi.source_builds import build_notes, build_warnings
from gpuresolve.util.requires_dist import is_for_extra
from gpuresolve.util.wording import listed, listing

_ROLE_ORDER = {"framework": 0, "extension": 1, "library": 2}


def make_plan(solution: Solution, removed: frozenset[str]) -> Plan:
    solver = solution.solver
    catalog, request = solver.catalog, solver.catalog.request
    chosen = [solution.chosen[name] for name in sorted(solution.chosen)]
    waived = [pin.name for pin in chosen if _decision(pin, solution, pin.name in solution.requested).needs_allow]
    notes = [*solution.notes, *fixed_build_notes(chosen, catalog)]
    notes += () if request.is_trial else choice_notes(solution, chosen)
    notes += mpi_notes(solution.chosen, catalog)
    packages = _with_sizes([_package(candidate, solution) for candidate in chosen], catalog)
    return Plan(
        targets=request.targets,
        runtime=_runtime(solution),
        packages=packages,
        requirements=request.inputs.arguments,
        removed=tuple(sorted(removed | replaced_mpis(solution.chosen, catalog))),
        allowed=tuple(waived),
        on_cpu=solver.fork.on_cpu and solver.depends_on_runtime,
        warnings=tuple(dict.fromkeys(_warnings(solution, chosen, packages))),
        notes=tuple(dict.fromkeys([*notes, *build_notes(chosen, catalog), *_savings(solution, chosen)])),
    )


def _package(candidate: Candidate, solution: Solution) -> Package:
    is_local = candidate.stand_in or (candidate.installed and candidate.installed.inherited)
    basis, unchecked_reason = _basis(candidate, solution.solver.catalog)
    return Package(
        name=candidate.name,
        version=str(candidate.version),
        source="local" if is_local else "index",
        variant=candidate.label or candidate.variant[0] or None,
        file=candidate.file.artifact if candidate.file else None,
        index=candidate.file.index_url if candidate.file else None,
        direct=candidate.direct,
        local=candidate.stand_in.library if candidate.stand_in else None,
        build=candidate.build,
        dependencies=tuple(sorted(solution.graph[candidate.name])),
        requested=candidate.name in solution.requested,
        kept=candidate.installed is not None,
        basis=basis,
        unchecked_reason=unchecked_reason,
        gpu_is_optional=candidate.gpu_is_optional,
    )


def _basis(candidate: Candidate, catalog: Catalog) -> tuple[Basis, str | None]:
    """How the package was checked. A source distribution's dependencies, known only now, may suggest GPU code."""
    if candidate.is_sdist and candidate.basis == "no-sign":
        metadata = catalog.metadata(candidate)
        requires = [line for line in metadata.requires if not is_for_extra(line)]
        if sign := sign_in_metadata(candidate.name, candidate.version, requires, catalog.rules):
            return "unchecked", f"it has no wheel to read, and {sign}"
        if metadata.gpu_in_summary:
            return "unchecked", "it has no wheel to read, and it describes itself as a GPU package"
    return candidate.known_basis, candidate.unchecked_reason


def _runtime(solution: Solution) -> Runtime | None:
    """The release that the toolkit's libraries and torch come from, else the newest that anything was built with."""
    catalog, fork = solution.solver.catalog, solution.solver.fork
    gpu = [candidate for candidate in solution.chosen.values() if candidate.runtime and candidate.runtime.release]
    gpu = [candidate for candidate in gpu if not candidate.falls_back_to_cpu]
    # A package that needs only the driver may be for another major, and then says nothing of the environment.
    on_line = [candidate for candidate in gpu if candidate.runtime and candidate.runtime.agrees(fork.runtime.line)]
    gpu = on_line if on_line or catalog.request.runtime else gpu
    if not gpu:
        return fork.wanted if solution.solver.depends_on_runtime else None
    if len(fork.runtime.release) > 1:
        return fork.runtime

    def authority(candidate: Candidate) -> tuple[object, ...]:
        assert candidate.runtime
        library, release = catalog.library(candidate.name), candidate.runtime.release
        return len(release), bool(library and library.exact), bool(library and library.is_framework), release

    return max(gpu, key=authority).runtime


def _decision(candidate: Candidate, solution: Solution, requested: bool = False) -> Decision:
    """The decision on a chosen candidate. What nothing else waives must have been waived for a dependent."""
    return solution.solver.decisions.decide(candidate, requested=requested, pinned=True, required_by_allowed=True)


def _warnings(solution: Solution, chosen: list[Candidate], packages: Sequence[Package]) -> Iterator[str]:
    solver = solution.solver
    catalog = solver.catalog
    if solver.fork.on_cpu:
        yield from gpu_build_on_cpu_warnings(packages, catalog.library, lambda name: title_of(name, catalog))
    yield from unused_folder_warnings(chosen, catalog)
    yield from build_warnings(chosen, catalog, solver.fork)
    yield from _override_warnings(solution)
    yield from gap_warnings(solution)
    yield from mpi_warnings(solution.chosen, catalog)
    for title, fault in catalog.indexes.outages.items():
        yield f"{title} could not be reached, so its builds were left out ({fault})"
    for candidate in chosen:
        decision = _decision(candidate, solution)
        yield from fit_warnings(str(candidate), candidate.build, decision, catalog.request, catalog.rules)
        yield from (reason.about(str(candidate)) for reason in candidate.incompatibilities if reason.code == "yanked")
        yield from _unusable_partners(candidate, solution)
        yield from linkage_warnings(candidate, solution)
        if (measured := candidate.inferred_from) and candidate.build:
            is_same_release = measured == candidate.version
            yield inference_note(str(candidate), "another file of that release" if is_same_release else measured)
    for pin in solution.pins:
        for extra in solver.dependencies.missing_extras(pin):
            if pin.installed and pin.installed.info is None:
                yield f"{pin} comes from conda, which has no extras; add what {pin.name}[{extra}] needs yourself"
            else:
                yield f"{pin} has no extra named {extra}"
    downloads = {candidate.name: candidate.file for candidate in chosen if candidate.file}
    unhashed = [name for name in downloads if name not in catalog.request.hashes]
    if unhashed and any(not candidate.direct for candidate in chosen if candidate.name in catalog.request.hashes):
        yield f"the requirements give no hash for {listed(unhashed)}, so only the index vouches for the files"
    undated = [name for name, file in downloads.items() if not file.uploaded and file.url.startswith("http")]
    if catalog.settings.exclude_newer and undated:
        undated.sort(key=lambda name: _ROLE_ORDER.get(getattr(catalog.library(name), "role", ""), len(_ROLE_ORDER)))
        yield f"--exclude-newer could not be applied to {listing(undated, limit=5)}: the index gives no upload times"


def _unusable_partners(candidate: Candidate, solution: Solution) -> Iterator[str]:
    catalog = solution.solver.catalog
    for wanted in solution.solver.dependencies.partners(candidate):
        for partner in solution.chosen.values():
            if catalog.library_key(partner.name) == wanted.name and partner.version not in wanted.specifier:
                if (library := catalog.library(partner.name)) and library.is_framework:
                    yield f"{candidate} is made for {wanted}, so parts of it may not work with {partner}"
                else:
                    yield f"{candidate} will not use {partner}, as it takes only {wanted}"


def _savings(solution: Solution, chosen: list[Candidate]) -> Iterator[str]:
    catalog = solution.solver.catalog
    local = [candidate for candidate in chosen if candidate.stand_in and catalog.library(candidate.name)]
    titles = (title_of(candidate.name, catalog) for candidate in local)
    return savings_notes(titles, [_download_size(candidate, catalog) for candidate in local])


def _download_size(candidate: Candidate, catalog: Catalog) -> int:
    """The size of the wheel that a local library replaces, or of the nearest one that the variant index knows."""
    records = catalog.index.records(candidate.name)
    records = tuple(record for record in records if record.platform == catalog.platform.platform and record.files)
    earlier = [record for record in records if record.version <= candidate.public] or records
    return max(max(earlier, key=lambda record: record.version).files.values()) if earlier else 0


def _override_warnings(solution: Solution) -> Iterator[str]:
    """Warn where an override changes one GPU library's requirement on another, which nothing else may check."""
    catalog = solution.solver.catalog
    for candidate in solution.chosen.values() if catalog.request.overrides else ():
        if not catalog.library(candidate.name):
            continue
        for requirement in solution.solver.dependencies.declared(candidate, overridden=False):
            name = canonicalize_name(requirement.name)
            if name not in catalog.request.overrides or not catalog.library(name):
                continue
            chosen = solution.chosen.get(name)
            if chosen is None or chosen.version not in requirement.specifier:
                outcome = f"gives it {chosen.version}" if chosen else "leaves that out"
                yield f"{candidate} asks for {name}{requirement.specifier}, and an override {outcome}"


def _with_sizes(packages: list[Package], catalog: Catalog) -> tuple[Package, ...]:
    """Fills in the sizes that an index left out, so that the plan's total and the check of free space mean something.

    Only GPU packages and vendors' files are asked about: each costs a request, and the rest are small.
    """

    def sized(package: Package, file: Artifact) -> Package:
        return replace(package, file=replace(file, size=catalog.wheels.size(file, catalog.reporter)))

    with ThreadPoolExecutor(8) as pool:
        asked = {
            package.name: pool.submit(sized, package, file)
            for package in packages
            if (file := package.file) and file.size is None and file.url.startswith("http")
            if package.build or catalog.indexes.is_vendor_package(package.name)
        }
    return tuple(asked[package.name].result() if package.name in asked else package for package in packages)
