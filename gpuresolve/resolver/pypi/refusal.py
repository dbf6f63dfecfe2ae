"""States the failures of resolvelib as the facts that `resolver.diagnosis` asks for."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

from packaging.requirements import Requirement as PackagingRequirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.compat.unavailable import SourceOnly
from gpuresolve.model.build import Build, Runtime
from gpuresolve.model.format_control import format_control
from gpuresolve.model.target import Target
from gpuresolve.requirements.stacks import rule_requirement
from gpuresolve.resolver.conflicts import Conflict, Disagreement, SameFiles, Unmet
from gpuresolve.resolver.diagnosis import Root, blame, describe, roots_of, unmet_alone
from gpuresolve.resolver.pypi.candidates import all_builds, exclusions, missing_locally, title_of, unfit_installed
from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.model import ANY_VERSION, Candidate, FilesRequirement, Requirement, UnsupportedLibrary
from gpuresolve.resolver.pypi.names import extras_of
from gpuresolve.resolver.pypi.provider import Edge, GaveUp, with_ancestors
from gpuresolve.resolver.pypi.runtimes import forks_for
from gpuresolve.resolver.pypi.solver import Failure, RootRequirements, Solution, Solver
from gpuresolve.resolver.pypi.torch_extensions import TorchRequirement, mismatch
from gpuresolve.resolver.refusal import MAX_LINES, Unsolvable, nearest_releases
from gpuresolve.resolver.wording import CONDA, CONSTRAINT, GPU_SUPPORT, INSTALLED, YOU, Exclusion, Requirer
from gpuresolve.rules.libraries import LIBRARIES, STACKS
from gpuresolve.rules.vendor_indexes import VENDORS
from gpuresolve.util.errors import Cause, Fault, Refusal
from gpuresolve.util.lenient import bounds_in
from gpuresolve.util.wording import listed

#: A part of the request that takes more effort than this is not known to fail.
_MAX_ATTEMPTS = 2_000


class FailedWheelSolve:
    def __init__(self, catalog: Catalog, request: RootRequirements, failures: Sequence[Failure]) -> None:
        """`failures` has one for each runtime, or none if the solver gave up."""
        self.targets: Sequence[Target] = catalog.request.targets
        self.rules = catalog.rules
        self._catalog, self._request, self._failures = catalog, request, failures
        self._by_part = {request.requested: failures}

    @cached_property
    def roots(self) -> list[Root]:
        solvers = [Solver(self._catalog, fork, self._request) for fork in forks_for(self._catalog, self._request)]
        roots = []
        for position, parsed in enumerate(self._request.requested):
            name = canonicalize_name(parsed.name)
            names = {mapped.name for solver in solvers for mapped in solver.names.requirements(parsed, requested=True)}
            aliases = frozenset((*names, title_of(name, self._catalog)))
            roots.append(Root(position, name, f"{parsed.name}{parsed.specifier}", aliases))
        return roots

    def unmet_alone(self) -> tuple[str, Unmet] | None:
        for parsed in self._request.requested if self._failures else ():
            if unmet := _unmet_in_every_runtime(parsed, [failure.solver for failure in self._failures]):
                return canonicalize_name(parsed.name), unmet
        return None

    def suspects(self) -> Iterator[set[str]]:
        reported = {name for failure in self._failures for name in _names_in(failure.conflict, failure)}
        yield reported
        yield reported.union(*(failure.involved for failure in self._failures))

    def fails(self, part: Sequence[Root]) -> bool:
        return bool(self._failures_of(part))

    def conflicts(self, part: Sequence[Root]) -> list[tuple[Runtime, Conflict]]:
        return [(failure.solver.fork.wanted, _conflict(failure)) for failure in self._failures_of(part)]

    def other_conflict(self, root: Root, part: Sequence[Root]) -> list[Requirer]:
        for failure in self._failures_of(part):
            for edges in failure.conflicts:
                if not root.aliases.isdisjoint(_names_in(edges, failure)):
                    return _requirers(edges, failure)
        return []

    def after_giving_up(self, gave_up: GaveUp) -> Unsolvable:
        """Solve the requirements in the conflicts on their own, which often fails at once and shows the cause."""
        suspects = roots_of(gave_up.culprits, self)
        if suspects and self.fails(suspects):
            return blame(suspects, self)
        gave_up.culprits = tuple(dict.fromkeys(root.name for root in suspects))
        if texts := [root.text for root in suspects[:MAX_LINES]]:
            gave_up.reasons += (Cause("conflict", f"The conflicts come from {listed(texts)}."),)
        return gave_up

    def _failures_of(self, part: Sequence[Root]) -> Sequence[Failure]:
        requested = tuple(self._request.requested[root.position] for root in part)
        if requested not in self._by_part:
            request = replace(self._request, requested=requested, torch_runtime=None, max_attempts=_MAX_ATTEMPTS)
            self._by_part[requested] = self._solve(request)
        return self._by_part[requested]

    def _solve(self, request: RootRequirements) -> list[Failure]:
        failures = []
        for fork in forks_for(self._catalog, request):
            solver = Solver(self._catalog, fork, request)
            try:
                result = solver.solve()
            except Refusal:
                return []
            if isinstance(result, Solution) or result.fault:
                return []
            failures.append(result)
            if not (solver.depends_on_runtime or result.solver.depends_on_runtime):
                break
        return failures


def refuse(failures: Sequence[Failure]) -> Unsolvable:
    """The refusal for these very failures, without solving any part of the request again."""
    solve = FailedWheelSolve(failures[0].solver.catalog, failures[0].solver.root_requirements, failures)
    return unmet_alone(solve) or describe(solve.roots, solve)


def unmet_by_conda(failures: Iterable[Failure]) -> dict[str, str]:
    """The wheels' unmet requirements on conda packages, each with its wheel. A solve's first is nearest to the pins."""
    unmet = {}
    for failure in failures:
        for needed, parent in chain(failure.conflict, *failure.conflicts):
            installed = failure.solver.catalog.installed.get(needed.name)
            if parent and installed and installed.fixed and installed.version not in needed.specifier:
                unmet[f"{needed.name}{needed.specifier}"] = str(parent)
                break
    return unmet


def _unmet_in_every_runtime(parsed: PackagingRequirement, solvers: Sequence[Solver]) -> Unmet | None:
    solver, name = solvers[0], canonicalize_name(parsed.name)
    if any(all(map(fork.best, fork.names.requirements(parsed, requested=True))) for fork in solvers):
        return None
    requirement, in_range = solver.names.requirements(parsed, requested=True)[0], all_builds(parsed, solver)
    runtime = requirement.runtime
    if any(not build.incompatibilities and (not runtime or requirement.accepts(build)) for build in in_range):
        return None
    builds = [build for build in in_range if not runtime or not build.runtime or runtime.agrees(build.runtime)]
    unmet = _unmet(requirement, builds, solver)
    everything = all_builds(PackagingRequirement(name), solver) if parsed.specifier else in_range
    since = (library := solver.catalog.library(requirement.name)) and library.since
    if since and min(bounds_in(str(parsed.specifier)), default=since) < since:
        everything += all_builds(PackagingRequirement(f"{name}<{since}"), solver)
    if not builds and not requirement.incompatibility:
        releases = [str(version) for version in sorted({build.public for build in everything})]
        unmet = replace(unmet, releases=releases, builds=sorted({build.label for build in in_range if build.label}))
    usable = {build.public for build in everything if not build.incompatibilities}
    nearest = nearest_releases([build.public for build in everything], usable, bounds_in(str(parsed.specifier)))
    return replace(unmet, title=title_of(name, solver.catalog), specifier=str(parsed.specifier), nearest=nearest)


def _unmet(requirement: Requirement, builds: Sequence[Candidate], solver: Solver) -> Unmet:
    catalog, name = solver.catalog, requirement.name
    against = exclusions([_without_wrong_python(build, solver) for build in builds], solver)
    if isinstance(requirement, UnsupportedLibrary) and (reason := requirement.incompatibility) and not against:
        against = [Exclusion(requirement.title, requirement.requested or "", Version("0"), None, reason)]
    hints = [Cause("installed", f"T{line[1:]}.", name) for line in unfit_installed(name, solver)]
    hints += [Cause("no-local", line, name) for line in missing_locally(requirement, solver)]
    vendors, kind = catalog.rules[VENDORS].values(), solver.fork.runtime.kind
    serving = (vendor for vendor in vendors if not vendor.runtimes or kind in {line.kind for line in vendor.runtimes})
    unused = [vendor.title for vendor in serving if vendor.serves(name)]
    if catalog.settings.no_vendor_indexes and unused and not catalog.platform.musl:
        title = unused[-1] if kind == "rocm" and catalog.library_key(name) == "rocm" else unused[0]
        hints.append(Cause("vendor-off", f"{title} has other builds, but --no-vendor-indexes is set.", name))
    if against and format_control(name, catalog.settings) == "only_binary" and _has_source(name, builds, solver):
        advice = f"--only-binary rules out building it from source, and --no-binary {name} would allow that."
        hints.append(Cause("source-only", advice, name))
    return Unmet(
        name=name,
        title=title_of(name, catalog),
        specifier=requirement.versions,
        exclusions=against,
        hints=hints,
        related=[reason for build in builds for reason in build.incompatibilities if reason.code == "wrong-python"],
        exists=bool(against) or any(solver.releases(name)),
        known_names=[*catalog.rules[STACKS], *catalog.rules[LIBRARIES]],
    )


def _has_source(name: str, builds: Sequence[Candidate], solver: Solver) -> bool:
    """Whether one of these releases has a source distribution for this Python, and is no GPU library."""
    catalog, versions = solver.catalog, {build.public for build in builds if build.is_listed}
    releases = solver.releases(name) if versions and not catalog.library(name) else ()
    offers = (offer for release in releases if release.version in versions for offer in catalog.offers(name, release))
    return any(offer.is_sdist and offer.incompatibilities == (SourceOnly(),) for offer in offers)


def _without_wrong_python(candidate: Candidate, solver: Solver) -> Candidate:
    """Replace `WrongPython` by the GPU incompatibility that the release would have with any Python, if any."""
    library = solver.catalog.library(candidate.name)
    if library is None or [reason.code for reason in candidate.incompatibilities] != ["wrong-python"]:
        return candidate
    runtime = library.implied_runtime(candidate.name, candidate.version)
    if runtime is None:
        return candidate
    checked = solver.decisions.checked(replace(candidate, build=Build(runtime), incompatibilities=()))
    lasting = tuple(reason for reason in checked.incompatibilities if reason.code != "wrong-runtime")
    return replace(checked, incompatibilities=lasting) if lasting else candidate


def _conflict(failure: Failure) -> Conflict:
    solver, edges = failure.solver, failure.conflict
    catalog, (requirement, parent) = solver.catalog, edges[-1]
    name = requirement.name
    if requirement.incompatibility:
        return _ruled_out(requirement, parent, failure)
    if isinstance(requirement, FilesRequirement):
        names = dict.fromkeys(edge.parent.name for edge in edges if edge.parent)
        claims = [Edge(Requirement(name), failure.parents.get(name)) for name in names]
        return SameFiles(requirers=_requirers(claims, failure))
    # A build's own request has no inputs, and what is fixed there comes from the plan.
    installed = catalog.installed.get(name) if catalog.request.inputs.arguments else None
    brought = installed.version if installed and installed.fixed else None
    if brought and (outside := [edge for edge in edges if brought not in edge.requirement.specifier]):
        requirers = [*_requirers(outside, failure), Requirer(CONDA, f"{name} {brought}")]
        return Disagreement(name=name, title=title_of(name, catalog), requirers=requirers)
    if blocked := next((edge for edge in edges if solver.best(edge.requirement) is None), None):
        return _blocked(blocked, failure)
    requirers, requested = _requirers(edges, failure), [root.name for root in solver.roots]
    origins = {requirer.root or name for requirer in requirers}
    return Disagreement(
        name=name,
        title=title_of(name, catalog),
        requirers=[*requirers, *_constraints_on(name, solver)],
        exclusions=exclusions(solver.finder.all_builds(name, [edge.requirement for edge in edges]), solver),
        hints=_missing_symbols(edges, solver),
        roots=[root for root in dict.fromkeys([*requested, *sorted(origins)]) if root in origins],
    )


def _missing_symbols(edges: Sequence[Edge], solver: Solver) -> list[Cause]:
    """What an extension would lack with the torch that the other requirements come to."""
    others = [edge.requirement for edge in edges if not isinstance(edge.requirement, TorchRequirement)]
    for requirement, parent in edges:
        if isinstance(requirement, TorchRequirement) and parent and others:
            torch = next(solver.finder.matches(requirement.name, others), None)
            if reason := torch and mismatch(requirement.symbols, torch, solver.catalog):
                return [Cause(reason.code, f"{reason.about(str(parent))}.", parent.name)]
    return []


def _constraints_on(name: str, solver: Solver) -> list[Requirer]:
    constraints = solver.root_requirements.constraints
    return [Requirer(CONSTRAINT, str(parsed)) for parsed in constraints if canonicalize_name(parsed.name) == name]


def _blocked(edge: Edge, failure: Failure) -> Unmet:
    solver, requirement, name = failure.solver, edge.requirement, edge.requirement.name
    builds = solver.finder.all_builds(name, [requirement])
    builds = [build for build in builds if requirement.accepts(build) or build.build is None]
    # Older dependents may accept older releases, so what stops those can be a way out too.
    everything = solver.finder.all_builds(name, []) if solver.catalog.library(name) else []
    if not (builds or requirement.runtime) and everything and all(build.incompatibilities for build in everything):
        # That the range holds no release is beside the point, if no release at all can be used.
        builds, requirement = everything, replace(requirement, specifier=ANY_VERSION)
    if solver.catalog.request.runtime is None:
        builds = list(map(_without_runtime, builds))
    unmet = _unmet(requirement, builds, solver)
    related = [*unmet.related, *(reason for build in everything for reason in build.incompatibilities)]
    if requirement.runtime and not builds:
        unmet = replace(unmet, title=str(requirement), specifier="", exists=True)
    elif not builds:
        versions = [release.version for release in reversed(solver.releases(name))]
        if not any(requirement.specifier.filter(versions, prereleases=True)):
            unmet = replace(unmet, releases=[str(version) for version in versions if not version.is_prerelease])
    return replace(unmet, requirers=[_requirer(edge, failure), *_constraints_on(name, solver)], related=related)


def _without_runtime(candidate: Candidate) -> Candidate:
    """Drop the mismatch with the fork's runtime if the build has other incompatibilities."""
    others = tuple(reason for reason in candidate.incompatibilities if reason.code != "wrong-runtime")
    return replace(candidate, incompatibilities=others or candidate.incompatibilities)


def _ruled_out(requirement: Requirement, parent: Candidate | None, failure: Failure) -> Unmet:
    """For a library that has no distribution for the runtime, or a candidate that its own metadata rules out."""
    catalog, reason = failure.solver.catalog, requirement.incompatibility
    assert reason
    if reason.code == "not-cached":
        raise Fault(reason.about(str(parent)))
    if isinstance(requirement, UnsupportedLibrary):
        name, title, dependent = requirement.library_key, requirement.title, parent and str(parent)
        against = [Exclusion(title, name, Version("0"), None, reason)]
    else:
        assert parent
        typed = next((root.requested for root in failure.solver.roots if root.name == parent.name), None)
        name, title = parent.name, title_of(typed or parent.name, catalog)
        dependent = None if typed else _origin(parent, failure)
        against = exclusions([replace(parent, incompatibilities=(reason,))], failure.solver)
    return Unmet(
        name=name, title=title, exclusions=against, requirers=[Requirer(dependent, title)] if dependent else []
    )


def _requirers(edges: Sequence[Edge], failure: Failure) -> list[Requirer]:
    return [_requirer(edge, failure) for edge in [edge for edge in edges if not edge.requirement.is_open] or edges]


def _requirer(edge: Edge, failure: Failure) -> Requirer:
    (requirement, parent), solver = edge, failure.solver
    if parent is None:
        if any(canonicalize_name(kept.name) == requirement.name for kept in solver.root_requirements.installed):
            return Requirer(INSTALLED, str(requirement))
        is_added = requirement.requested is None and requirement in solver.requirements
        return Requirer(GPU_SUPPORT if is_added else YOU, str(requirement))
    if requirement.runtime and not requirement.specifier:
        # A rule adds the runtime, and the release that the parent itself declares is what the user can act on.
        declared = (line.specifier for line in solver.dependencies.declared(parent) if line.name == requirement.name)
        requirement = replace(requirement, specifier=next(filter(None, declared), requirement.specifier))
    text, root = f"{requirement}{_why_added(requirement, parent, solver)}", _origin(parent, failure)
    return Requirer(str(parent), text, root=root, is_installed=parent.installed is not None)


def _why_added(requirement: Requirement, parent: Candidate, solver: Solver) -> str:
    """A clause that explains a dependency which only an extra added by gpuresolve brings."""
    library = solver.catalog.rules[LIBRARIES].get(parent.name)
    if library is None or requirement.name == parent.name:
        return ""
    typed = {extra for parsed in solver.root_requirements.requested for extra in extras_of(parsed)}
    templates = map(rule_requirement, (text for text in solver.names.templates(library) or () if "{" not in text))
    if added := (parent.extras - typed) & {extra for template in templates for extra in extras_of(template)}:
        return f", for the extra [{min(added)}] that gpuresolve adds for GPU support"
    return ""


def _origin(candidate: Candidate, failure: Failure) -> str:
    """The requested package that brought this one."""
    return with_ancestors([candidate.name], failure.parents)[-1]


def _names_in(edges: Iterable[Edge], failure: Failure) -> set[str]:
    """The contested package, and all that brought a requirement on it."""
    names = (side.name for edge in edges if not edge.requirement.is_open for side in edge if side)
    return set(with_ancestors(names, failure.parents))
