"""Every build of something that was asked for, across runtimes, with what speaks against each."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.requirements import Requirement as PackagingRequirement
from packaging.utils import canonicalize_name

from gpuresolve.model.build import Runtime
from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.model import Candidate, Requirement, RuntimeFork, names_a_prerelease
from gpuresolve.resolver.pypi.runtimes import known_runtimes
from gpuresolve.resolver.pypi.solver import RootRequirements, Solver
from gpuresolve.resolver.wording import Rejection
from gpuresolve.rules.libraries import LIBRARIES


def survey(parsed: PackagingRequirement, solver: Solver, *, all_vendor_pages: bool = True) -> list[Candidate]:
    """Newest first. The builds are judged against the targets, and against a runtime only if the user fixed one."""
    catalog, fork = solver.catalog, solver.fork
    kind = fork.runtime.kind
    loose = fork if catalog.request.runtime or fork.on_cpu else RuntimeFork(Runtime(kind))
    judge = Solver(catalog, loose, replace(solver.root_requirements, asked=(), installed=()))
    forks = [fork] if fork.on_cpu else [RuntimeFork(runtime) for runtime in known_runtimes(kind, catalog.session.rules)]
    pages = [known.wanted for known in forks] if all_vendor_pages else [fork.wanted]
    found: list[Candidate] = []
    for requirement in {
        requirement.name: requirement for known in forks for requirement in _gpu_requirement(parsed, catalog, known)
    }.values():
        found += judge.finder.survey(requirement.name, [requirement], pages)
    # Placeholders that reserve a name are pre-releases, and only distract from the real releases.
    if not (catalog.settings.pre or names_a_prerelease(parsed.specifier)):
        found = [candidate for candidate in found if not candidate.version.is_prerelease] or found
    return sorted(found, key=lambda candidate: candidate.public, reverse=True)


def _gpu_requirement(parsed: PackagingRequirement, catalog: Catalog, fork: RuntimeFork) -> Iterator[Requirement]:
    """Of the distributions that a name maps to, the one with the GPU code: JAX's plug-in, not jax."""
    requirements = Solver(catalog, fork, RootRequirements((parsed,))).names.requirements(parsed, asked=True)
    if requirements and not requirements[0].incompatibility:
        key = canonicalize_name(parsed.name)
        own = next(
            (requirement for requirement in requirements if catalog.library_key(requirement.name) == key),
            requirements[0],
        )
        yield replace(own, specifier=requirements[0].specifier)


def title_of(name: str, catalog: Catalog) -> str:
    """`cuTENSOR` for `cutensor` and for `cutensor-cu12`."""
    library = catalog.session.rules[LIBRARIES].get(name) or catalog.library(name)
    return library.title if library and library.distributions.get(name) != "none" else name


def rejections(candidates: Sequence[Candidate], catalog: Catalog) -> list[Rejection]:
    """That one source lacks a wheel for the platform is not worth saying of a release that another source has."""
    present = {
        candidate.public
        for candidate in candidates
        if all(reason.code != "wrong-platform" for reason in candidate.objections)
    }
    return [
        Rejection(title_of(candidate.name, catalog), candidate.name, candidate.public, candidate.label, reason)
        for candidate in candidates
        for reason in candidate.objections
        if reason.code != "wrong-platform" or candidate.public not in present
    ]


def unfit_installed(name: str, solver: Solver) -> list[str]:
    """Why the build that the environment already has cannot stay."""
    installed = solver.catalog.installed.get(name)
    if installed is None:
        return []
    judged = solver.decisions.judged(solver.catalog.installed_candidate(installed))
    whose = "the site's" if installed.inherited else "the installed"
    ordered = sorted(judged.objections, key=lambda reason: reason.code == "wrong-runtime")
    return [reason.about(f"{whose} {judged}") for reason in ordered[:1]]


def missing_locally(requirement: Requirement, solver: Solver) -> list[str]:
    """Why no library on the machine stands in, or which module would."""
    from gpuresolve.host.local.absence import explain_absence
    from gpuresolve.host.local.stand_in import can_stand_in

    catalog = solver.catalog
    key, targets = catalog.library_key(requirement.name), catalog.request.targets
    if not key or catalog.settings.local == "never" or not can_stand_in(key, catalog.session.rules):
        return []
    runtime = solver.fork.runtime
    absence = explain_absence(key, catalog.session, wanted=requirement.specifier, runtime=runtime, targets=targets)
    return [absence] if absence else []
