"""Every build of something that was asked for, across runtimes, with what speaks against each."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuresolve.model.build import Runtime
from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.model import Candidate, Need, RuntimeFork, names_a_prerelease
from gpuresolve.resolver.pypi.runtimes import known_runtimes
from gpuresolve.resolver.pypi.solver import RootRequirements, Solver
from gpuresolve.resolver.wording import Rejection
from gpuresolve.rules.libraries import LIBRARIES


def survey(requirement: Requirement, solver: Solver, *, all_vendor_pages: bool = True) -> list[Candidate]:
    """Newest first. The builds are judged against the targets, and against a runtime only if the user fixed one."""
    catalog, line = solver.catalog, solver.line
    kind = line.runtime.kind
    loose = line if catalog.request.runtime or line.on_cpu else RuntimeFork(Runtime(kind))
    judge = Solver(catalog, loose, replace(solver.root_requirements, asked=(), neighbours=()))
    lines = [line] if line.on_cpu else [RuntimeFork(runtime) for runtime in known_runtimes(kind, catalog.session.rules)]
    pages = [fork.wanted for fork in lines] if all_vendor_pages else [line.wanted]
    found: list[Candidate] = []
    for need in {need.name: need for fork in lines for need in _gpu_need(requirement, catalog, fork)}.values():
        found += judge.finder.survey(need.name, [need], pages)
    # Placeholders that reserve a name are pre-releases, and only distract from the real releases.
    if not (catalog.settings.pre or names_a_prerelease(requirement.specifier)):
        found = [candidate for candidate in found if not candidate.version.is_prerelease] or found
    return sorted(found, key=lambda candidate: candidate.public, reverse=True)


def _gpu_need(requirement: Requirement, catalog: Catalog, line: RuntimeFork) -> Iterator[Need]:
    """Of the distributions that a name maps to, the one with the GPU code: JAX's plug-in, not jax."""
    needs = Solver(catalog, line, RootRequirements((requirement,))).names.needs(requirement, asked=True)
    if needs and not needs[0].objection:
        key = canonicalize_name(requirement.name)
        own = next((need for need in needs if catalog.library_key(need.name) == key), needs[0])
        yield replace(own, specifier=needs[0].specifier)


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
    judged = solver.verdicts.judged(solver.catalog.installed_candidate(installed))
    whose = "the site's" if installed.inherited else "the installed"
    ordered = sorted(judged.objections, key=lambda reason: reason.code == "wrong-runtime")
    return [reason.about(f"{whose} {judged}") for reason in ordered[:1]]


def missing_locally(need: Need, solver: Solver) -> list[str]:
    """Why no library on the machine stands in, or which module would."""
    from gpuresolve.host.local.absence import explain_absence
    from gpuresolve.host.local.stand_in import can_stand_in

    catalog = solver.catalog
    key, targets = catalog.library_key(need.name), catalog.request.targets
    if not key or catalog.settings.local == "never" or not can_stand_in(key, catalog.session.rules):
        return []
    runtime = solver.line.runtime
    line = explain_absence(key, catalog.session, wanted=need.specifier, runtime=runtime, targets=targets)
    return [line] if line else []
