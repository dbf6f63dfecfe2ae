"""Works out from failed solves what to tell the user."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from packaging.requirements import Requirement as PackagingRequirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.model.build import Build
from gpuresolve.resolver.pypi.candidates import missing_locally, rejections, survey, title_of, unfit_installed
from gpuresolve.resolver.pypi.model import Candidate, FilesRequirement, Requirement, UnsupportedLibrary
from gpuresolve.resolver.pypi.provider import Link
from gpuresolve.resolver.pypi.runtimes import gpu_kinds
from gpuresolve.resolver.pypi.solver import Failure, Solver
from gpuresolve.resolver.wording import Rejection, blockers, listed, sentences, spelt_out
from gpuresolve.rules.libraries import LIBRARIES, STACKS
from gpuresolve.rules.vendor_indexes import VENDORS
from gpuresolve.util.errors import Cause, Fault, Refusal
from gpuresolve.util.schema import did_you_mean

if TYPE_CHECKING:
    from gpuresolve.resolver.suggestions import Suggestion

MAX_LINES = 5


class Unsolvable(Refusal):
    """A refusal that keeps its grounds as data, so that ways out can be looked for."""

    #: Groups of changes to try first, from a back end that knows better than the general search.
    proposals: tuple[tuple["Suggestion", ...], ...] = ()

    def __init__(
        self,
        message: str,
        reasons: Sequence[Cause],
        obstacles: Sequence[Incompatibility] = (),
        nearest: Mapping[str, Sequence[Version]] | None = None,
    ) -> None:
        super().__init__(message, reasons)
        self.obstacles = tuple(obstacles)
        #: For a name that was asked for, the closest releases that fit.
        self.nearest = dict(nearest or {})


@dataclass
class _Story:
    headline: str
    causes: list[Cause]
    obstacles: list[Incompatibility] = field(default_factory=list)
    #: The need that nothing meets, when that is the whole trouble.
    blocked: Requirement | None = None

    @property
    def is_about_runtime(self) -> bool:
        return bool(self.obstacles) and self.obstacles[0].code == "wrong-runtime"


def refuse(failures: Sequence[Failure]) -> Unsolvable:
    solver = failures[0].solver
    for requirement in solver.root_requirements.asked:
        if refusal := _unfit_alone(requirement, failures):
            return refusal
    stories = [(failure, _story(failure)) for failure in failures]
    telling = [pair for pair in stories if not pair[1].is_about_runtime]
    obstacles = [reason for _, story in stories for reason in story.obstacles]
    if len(stories) == 1 or (telling and solver.fork.on_cpu):
        story = (telling or stories)[0][1]
        return Unsolvable(story.headline, story.causes[: MAX_LINES + 1], obstacles)
    if not telling:
        return Unsolvable(_divided(stories), list(dict.fromkeys(_bound(story) for _, story in stories[:2])), obstacles)
    failure, story = telling[0]
    others = [pair for pair in stories[: stories.index(telling[0])] if pair[1].headline != story.headline]
    causes = _by_runtime([*others[:1], (failure, story)]) if others else story.causes[:MAX_LINES]
    return Unsolvable(story.headline, causes, obstacles)


def _unfit_alone(parsed: PackagingRequirement, failures: Sequence[Failure]) -> Unsolvable | None:
    """The refusal for something asked for that has no usable build, whatever else is wanted."""
    solver = failures[0].solver
    catalog, name = solver.catalog, canonicalize_name(parsed.name)
    mapped = [(failure.solver, failure.solver.names.requirements(parsed, asked=True)) for failure in failures]
    if any(all(each.best(requirement) for requirement in requirements) for each, requirements in mapped):
        return None
    found = survey(parsed, solver)
    first = mapped[0][1][0]
    if any(not candidate.objections and (not first.runtime or first.accepts(candidate)) for candidate in found):
        return None
    subject = f"{title_of(name, catalog)} {parsed.specifier}".strip()
    matching = [
        candidate
        for candidate in found
        if not first.runtime or not candidate.runtime or first.runtime.agrees(candidate.runtime)
    ]
    story = _nothing_fits(subject, first, matching, solver)
    if len(gpu_kinds(catalog.request)) > 1 and story.is_about_runtime:
        story.causes = [Cause("wrong-runtime", "A build is for CUDA or for ROCm, and these targets need both.", name)]
    everything = survey(PackagingRequirement(name), solver) if parsed.specifier else found
    if not matching and everything and not first.incompatibility:
        story.causes.insert(0, _on_offer(title_of(name, catalog), found, everything))
    nearest = _nearest(parsed.specifier, everything)
    return Unsolvable(story.headline, story.causes, story.obstacles, {name: nearest} if nearest else None)


def _nothing_fits(subject: str, requirement: Requirement, found: Sequence[Candidate], solver: Solver) -> _Story:
    catalog = solver.catalog
    against = rejections([_in_any_python(candidate, solver) for candidate in found], catalog)
    if requirement.incompatibility and not against:
        against = [
            Rejection(
                requirement.display_name, requirement.asked or "", Version("0"), None, requirement.incompatibility
            )
        ]
    causes = sentences(against, MAX_LINES - 1)
    if blocked := blockers(against):
        headline = f"{subject} unsupported on {spelt_out(blocked, catalog.request.targets)}"
    elif against or any(catalog.releases(requirement.name, solver.fork.wanted)):
        headline = f"no usable release of {subject}"
    else:
        known = [*catalog.session.rules[STACKS], *catalog.session.rules[LIBRARIES]]
        hint = "" if requirement.name in known else did_you_mean(requirement.name, known)
        headline = f"no package named {requirement.name} was found{hint}"
    reasons = [one.reason for one in sorted(against, key=lambda one: one.version, reverse=True)]
    reasons += [reason for candidate in found for reason in candidate.objections if reason.code == "wrong-python"]
    elsewhere = _elsewhere(requirement, solver)
    if catalog.settings.local == "only" and any(cause.code == "no-local" for cause in elsewhere):
        # That line says all there is to say about the machine's own copies.
        causes = []
    return _Story(headline, causes + elsewhere, reasons, requirement)


def _in_any_python(candidate: Candidate, solver: Solver) -> Candidate:
    """Python is not to blame for a release whose builds for other Pythons would not run on the target either."""
    library = solver.catalog.library(candidate.name)
    if library is None or [reason.code for reason in candidate.objections] != ["wrong-python"]:
        return candidate
    runtime = library.implied_runtime(candidate.name, candidate.version)
    if runtime is None:
        return candidate
    judged = solver.decisions.judged(replace(candidate, build=Build(runtime), objections=()))
    lasting = tuple(reason for reason in judged.objections if reason.code != "wrong-runtime")
    return replace(judged, objections=lasting) if lasting else candidate


def _elsewhere(requirement: Requirement, solver: Solver) -> list[Cause]:
    """What the sources that were not used might hold."""
    catalog, causes = solver.catalog, []
    key, settings = catalog.library_key(requirement.name), catalog.settings
    causes += [
        Cause("installed", f"T{line[1:]}.", requirement.name) for line in unfit_installed(requirement.name, solver)
    ]
    causes += [Cause("no-local", line, requirement.name) for line in missing_locally(requirement, solver)]
    unused = [vendor.title for vendor in catalog.session.rules[VENDORS].values() if vendor.serves(requirement.name)]
    if settings.no_vendor_indexes and unused and not catalog.platform.musl:
        title = unused[-1] if solver.fork.runtime.kind == "rocm" and key == "rocm" else unused[0]
        causes.append(
            Cause("vendor-off", f"{title} has other builds, but --no-vendor-indexes is set.", requirement.name)
        )
    return causes


def _on_offer(title: str, in_range: Sequence[Candidate], everything: Sequence[Candidate]) -> Cause:
    if labels := sorted({candidate.label for candidate in in_range if candidate.label}):
        return Cause(
            "no-such-release", f"That release of {title} is on offer only as {listed(labels)}.", in_range[0].name
        )
    span = f"{everything[-1].public} to {everything[0].public}" if len(everything) > 1 else str(everything[0].public)
    return Cause("no-such-release", f"The indexes have {title} {span}.", everything[0].name)


def _nearest(wanted: SpecifierSet, everything: Sequence[Candidate]) -> list[Version]:
    """The releases that fit and lie closest to the range asked for."""
    versions = sorted({candidate.public for candidate in everything})
    bounds = []
    for clause in wanted:
        with contextlib.suppress(ValueError):
            bounds.append(Version(Version(clause.version.removesuffix(".*")).public))
    places = [sum(version < bound for version in versions) for bound in bounds]
    fitting = {candidate.public for candidate in everything if not candidate.objections}

    def distance(version: Version) -> tuple[int, int]:
        return min(abs(versions.index(version) - place) for place in places), -versions.index(version)

    return sorted(fitting, key=distance)[:2] if places else []


def _story(failure: Failure) -> _Story:
    solver, links = failure.solver, failure.conflict
    catalog, (requirement, parent) = solver.catalog, links[-1]
    if requirement.incompatibility:
        return _ruled_out(requirement, parent, failure)
    if isinstance(requirement, FilesRequirement):
        return _same_files([link.parent for link in links if link.parent], failure)
    for link in links:
        if solver.best(link.requirement) is None:
            return _blocked(link, failure)
    lines = list(dict.fromkeys(_wants(link, failure) for link in links if not link.requirement.is_open))
    lines += [
        f"A constraint asks for {parsed}."
        for parsed in solver.root_requirements.constraints
        if canonicalize_name(parsed.name) == requirement.name
    ]
    against = rejections(solver.finder.survey(requirement.name, [link.requirement for link in links]), catalog)
    causes = [Cause("conflict", line, requirement.name) for line in lines] + sentences(against, 2)
    roots = list(
        dict.fromkeys(
            _origin(link.parent, failure) or requirement.name for link in links if not link.requirement.is_open
        )
    )
    order = [root.name for root in solver.roots]
    roots.sort(key=lambda name: order.index(name) if name in order else len(order))
    who = listed(roots) if len(roots) > 1 else "the requirements"
    return _Story(
        f"{who} disagree about {title_of(requirement.name, catalog)}", causes, [one.reason for one in against]
    )


def _blocked(link: Link, failure: Failure) -> _Story:
    solver, requirement = failure.solver, link.requirement
    found = [
        candidate
        for candidate in solver.finder.survey(requirement.name, [requirement])
        if requirement.accepts(candidate) or candidate.build is None
    ]
    if solver.catalog.request.runtime is None:
        found = [_without_runtime(candidate) for candidate in found]
    subject = f"{title_of(requirement.name, solver.catalog)} {requirement.specifier}".strip()
    story = _nothing_fits(subject, requirement, found, solver)
    if solver.catalog.library(requirement.name):
        # Older dependents may accept older releases, so what stops those can be a way out too.
        story.obstacles += [
            reason for candidate in solver.finder.survey(requirement.name, []) for reason in candidate.objections
        ]
    if requirement.runtime and not found:
        story.headline = f"no usable release of {requirement}"
    constrained = [
        parsed for parsed in solver.root_requirements.constraints if canonicalize_name(parsed.name) == requirement.name
    ]
    story.causes[:0] = [
        Cause("conflict", f"A constraint asks for {parsed}.", requirement.name) for parsed in constrained
    ]
    story.causes.insert(0, Cause("needed-by", _wants(link, failure), requirement.name))
    return story


def _without_runtime(candidate: Candidate) -> Candidate:
    """The solve's own choice of runtime is beside the point for a build that the target cannot run anyway."""
    others = tuple(reason for reason in candidate.objections if reason.code != "wrong-runtime")
    return replace(candidate, objections=others or candidate.objections)


def _ruled_out(requirement: Requirement, parent: Candidate | None, failure: Failure) -> _Story:
    assert requirement.incompatibility
    catalog = failure.solver.catalog
    if requirement.incompatibility.code == "not-cached":
        raise Fault(f"{requirement.incompatibility.about(str(parent))}")
    if isinstance(requirement, UnsupportedLibrary):
        title = requirement.display_name
        causes = [
            Cause(requirement.incompatibility.code, f"{requirement.incompatibility.about(title)}.", requirement.asked)
        ]
        causes += [Cause("needed-by", f"{parent} needs {title}.", parent.name)] if parent else []
    else:
        assert parent
        root = next((root.asked for root in failure.solver.roots if root.name == parent.name), None)
        title = title_of(root or parent.name, catalog)
        causes = sentences(rejections([replace(parent, objections=(requirement.incompatibility,))], catalog))
        causes += [] if root else [Cause("needed-by", f"{_origin(parent, failure)} needs {title}.", parent.name)]
    blocked = spelt_out(requirement.incompatibility.blocker, catalog.request.targets)
    headline = f"{title} unsupported on {blocked}" if blocked else f"no usable release of {title}"
    return _Story(headline, causes, [requirement.incompatibility], requirement)


def _same_files(claimants: Sequence[Candidate], failure: Failure) -> _Story:
    names = list(dict.fromkeys(candidate.name for candidate in claimants))
    causes = [
        Cause("same-files", _wants(Link(Requirement(name), failure.parents.get(name)), failure), name) for name in names
    ]
    return _Story(f"{listed(names)} write the same files, so an environment can hold only one", causes)


def _wants(link: Link, failure: Failure) -> str:
    requirement, parent = link
    if parent is None:
        is_installed = any(
            canonicalize_name(parsed.name) == requirement.name for parsed in failure.solver.root_requirements.installed
        )
        return (
            f"{requirement} is installed, and must go on working." if is_installed else f"You asked for {requirement}."
        )
    origin = _origin(parent, failure)
    aside = " (installed)" if parent.installed else f" (needed by {origin})" if origin != parent.name else ""
    return f"{parent}{aside} needs {requirement}."


def _origin(candidate: Candidate | None, failure: Failure) -> str | None:
    """The package asked for that brought this one."""
    seen: list[str] = []
    while candidate and candidate.name not in seen:
        seen.append(candidate.name)
        candidate = failure.parents.get(candidate.name)
    return seen[-1] if seen else None


def _divided(stories: Sequence[tuple[Failure, _Story]]) -> str:
    """Each runtime fails on a package that is built for another."""
    catalog = stories[0][0].solver.catalog
    names = list(dict.fromkeys(story.blocked.display_name for _, story in stories[:2] if story.blocked))
    libraries = {catalog.library_key(name) for name in names}
    library = catalog.library(names[0]) if len(names) > 1 and len(libraries) == 1 else None
    if library and library.exclusive:
        return f"{listed(names)} write the same files, so an environment can hold only one"
    return f"no one runtime suits {listed(names)}" if len(names) > 1 else stories[0][1].headline


def _bound(story: _Story) -> Cause:
    """Who needs the package that a runtime failed on, and what that is built for."""
    wanted = next((cause for cause in story.causes if cause.code == "needed-by"), None)
    if wanted is None:
        return story.causes[0]
    message = f"{wanted.message.removesuffix('.')}, {story.obstacles[0].about('which')}."
    return Cause("wrong-runtime", message, wanted.package)


def _by_runtime(stories: Sequence[tuple[Failure, _Story]]) -> list[Cause]:
    return [
        replace(cause, message=f"With {failure.solver.fork.runtime.title}: {cause.message}")
        for failure, story in stories
        for cause in [cause for cause in story.causes if cause.code not in ("no-local", "vendor-off")][:3]
    ]
