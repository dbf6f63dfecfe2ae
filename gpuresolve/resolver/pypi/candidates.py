"""Lists every build of a requested package across runtimes, with its incompatibilities, for messages."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.requirements import Requirement as PackagingRequirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.compat.vendors import known_runtimes
from gpuresolve.model.build import Runtime
from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.model import Candidate, Requirement, RuntimeFork, names_a_prerelease
from gpuresolve.resolver.pypi.solver import RootRequirements, Solver
from gpuresolve.resolver.wording import Exclusion
from gpuresolve.rules.libraries import LIBRARIES


def all_builds(parsed: PackagingRequirement, solver: Solver, *, all_vendor_pages: bool = True) -> list[Candidate]:
    """Newest first. The builds are checked against the targets, and against a runtime only if the user fixed one."""
    catalog, fork = solver.catalog, solver.fork
    kind = fork.runtime.kind
    loose = fork if catalog.request.runtime or fork.on_cpu else RuntimeFork(Runtime(kind))
    checker = Solver(catalog, loose, replace(solver.root_requirements, requested=(), installed=()))
    forks = [fork] if fork.on_cpu else [RuntimeFork(runtime) for runtime in known_runtimes(kind, catalog.rules)]
    pages = [known.wanted for known in forks] if all_vendor_pages else [fork.wanted]
    by_name = {mapped.name: mapped for known in forks for mapped in _gpu_requirement(parsed, catalog, known)}
    builds = [build for name, mapped in by_name.items() for build in checker.finder.all_builds(name, [mapped], pages)]
    # Placeholders that reserve a name are pre-releases, and only distract from the real releases.
    if not (catalog.settings.pre or names_a_prerelease(parsed.specifier)):
        builds = [candidate for candidate in builds if not candidate.version.is_prerelease] or builds
    return sorted(builds, key=lambda candidate: candidate.public, reverse=True)


def _gpu_requirement(parsed: PackagingRequirement, catalog: Catalog, fork: RuntimeFork) -> Iterator[Requirement]:
    """Of the distributions that a name maps to, the one with the GPU code: JAX's plug-in, not jax."""
    requirements = Solver(catalog, fork, RootRequirements((parsed,))).names.requirements(parsed, requested=True)
    if requirements and not requirements[0].incompatibility:
        key = canonicalize_name(parsed.name)
        own = next((mapped for mapped in requirements if catalog.library_key(mapped.name) == key), requirements[0])
        yield replace(own, specifier=requirements[0].specifier)


def title_of(name: str, catalog: Catalog) -> str:
    """`cuTENSOR` for `cutensor` and for `cutensor-cu12`."""
    library = catalog.rules[LIBRARIES].get(name) or catalog.library(name)
    return library.title if library and not library.is_neutral(name) else name


def exclusions(candidates: Sequence[Candidate], solver: Solver) -> list[Exclusion]:
    """Why the candidates cannot be used. A missing wheel for the platform is left out if another index has one."""
    present = {
        candidate.public
        for candidate in candidates
        if all(reason.code != "wrong-platform" for reason in candidate.incompatibilities)
    }
    catalog, from_indexes = solver.catalog, {build.name for build in candidates if build.is_listed}

    def releases(name: str) -> list[Version]:
        return [release.version for release in solver.releases(name)] if name in from_indexes else []

    return [
        Exclusion(title_of(build.name, catalog), build.name, build.public, build.label, reason, releases)
        for build in candidates
        for reason in build.incompatibilities
        if reason.code != "wrong-platform" or build.public not in present
    ]


def unfit_installed(name: str, solver: Solver) -> list[str]:
    """Why the build that the environment already has cannot stay."""
    installed = solver.catalog.installed.get(name)
    if installed is None:
        return []
    checked = solver.decisions.checked(solver.catalog.installed_candidate(installed))
    whose = "the site's" if installed.inherited else "the installed"
    ordered = sorted(checked.incompatibilities, key=lambda reason: reason.code == "wrong-runtime")
    return [reason.about(f"{whose} {checked}") for reason in ordered[:1]]


def missing_locally(requirement: Requirement, solver: Solver) -> list[str]:
    """Why no library on the machine stands in, or which module would."""
    key, request = solver.catalog.library_key(requirement.name), solver.catalog.request
    if not key or not request.explain_absence:
        return []
    wanted, runtime = requirement.specifier, solver.fork.runtime
    absence = request.explain_absence(key, wanted=wanted, runtime=runtime, targets=request.targets)
    return [absence] if absence else []
