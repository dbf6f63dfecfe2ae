"""Finds the packages of a solution that are not at their newest release, and what holds each one back."""

import contextlib
from collections.abc import Iterator
from itertools import takewhile

from gpuresolve.resolver.pypi.model import Candidate, Requirement, VirtualRequirement
from gpuresolve.resolver.pypi.releases import Release
from gpuresolve.resolver.pypi.solver import Solution
from gpuresolve.util.errors import Fault

#: The reasons for which pip and uv would pass a release over too.
_ORDINARY = {"wrong-python", "wrong-platform", "yanked", "excluded-newer", "unlisted-hash", "source-only"}


def requirements_of(name: str, solution: Solution) -> list[Requirement]:
    """What a chosen package requires of the others, its extras included."""
    pins = (pin for pin in solution.pins if pin.name == name)
    return [
        requirement
        for pin in pins
        for requirement in solution.solver.dependencies.of(pin)
        if requirement.name != name and requirement.name in solution.chosen
    ]


def admitted_newer(chosen: Candidate, solution: Solution) -> list[Release]:
    """The newer final releases that the request and all the other packages admit, newest first."""
    solver = solution.solver
    if not chosen.file or chosen.direct or solver.catalog.request.preferred.get(chosen.name) == chosen.version:
        return []
    releases = solver.catalog.releases(chosen.name, solver.fork.wanted)
    later = takewhile(lambda release: release.version > chosen.public, releases)
    newer = [release for release in later if not release.version.is_prerelease]
    if not newer:
        return []
    specifiers = [requirement.specifier for requirement, _ in _requirements_on(chosen.name, solution)]
    specifiers += [parsed.specifier for parsed in solver.root_requirements.constraints if parsed.name == chosen.name]
    return [release for release in newer if all(release.version in specifier for specifier in specifiers)]


def held_for_target(solution: Solution) -> set[str]:
    """The packages that pip would give a newer release, which the target's GPUs, driver or libraries rule out."""
    solver = solution.solver
    newest = {
        name: build
        for name, chosen in solution.chosen.items()
        if (build := _newest_build(chosen, solution)) and not _follows_a_pin(chosen, solution)
    }
    held = {name for name, build in newest.items() if solver.decisions.judged(build).incompatibilities}
    for name, build in newest.items():
        unmet = () if name in held else _unmet(build, solution)
        if any(requirement.name in held or _nothing_runs(requirement, solution) for requirement in unmet):
            held.add(name)
    return held


def held_back_note(chosen: Candidate, wanted: Requirement, solution: Solution) -> str | None:
    """Names the other package that keeps `chosen` from the newest release that would run on the target."""
    solver = solution.solver
    with contextlib.suppress(Fault):
        best = solver.best(wanted)
        if not (best and best.is_wheel and best.public > chosen.public):
            return None
        held = f"{chosen.name} is held back at {chosen.public} by"
        key = solver.catalog.library_key(chosen.name)
        for requirement, parent in sorted(_requirements_on(chosen.name, solution), key=lambda link: not link[0].is_pin):
            if parent and not requirement.specifier.contains(best.version, prereleases=True):
                # The parts of one library move together, which is no news.
                is_sibling = key and key in (parent.name, solver.catalog.library_key(parent.name))
                return None if is_sibling else f"{held} {parent}, which needs {chosen.name}{requirement.specifier}"
        if any(partner.name in solver.root_requirements.partners for partner in solver.dependencies.partners(best)):
            return None  # The solver has made its own note of that.
        for requirement in _unmet(best, solution):
            blocker = solution.chosen.get(requirement.name)
            why = ", which the target cannot run" if _nothing_runs(requirement, solution) else ""
            return f"{held} {blocker or requirement.name}: {best.public} needs {requirement}{why}"
    return None


def _requirements_on(name: str, solution: Solution) -> Iterator[tuple[Requirement, Candidate | None]]:
    solver = solution.solver
    yield from ((root, None) for root in solver.requirements if root.name == name)
    for pin in solution.pins:
        if pin.name != name and name in solution.edges[pin.name]:
            yield from ((needed, pin) for needed in solver.dependencies.of(pin) if needed.name == name)


def _newest_build(chosen: Candidate, solution: Solution) -> Candidate | None:
    """The wheel that an installer which knows nothing of GPUs would try first, if it is newer than `chosen`."""
    for release in admitted_newer(chosen, solution):
        for offer in solution.solver.catalog.offers(chosen.name, release):
            if offer.is_wheel and not any(reason.code in _ORDINARY for reason in offer.incompatibilities):
                return solution.solver.catalog.as_far_as_known(offer)
    return None


def _follows_a_pin(chosen: Candidate, solution: Solution) -> bool:
    """Whether it is tied to a framework that the user holds back, as torchvision is beside `torch==2.1.2`."""
    solver = solution.solver
    pinned = {root.name for root in solver.roots if root.has_upper_bound and solver.catalog.library(root.name)}
    return any(needed.has_upper_bound and needed.name in pinned for needed in requirements_of(chosen.name, solution))


def _unmet(build: Candidate, solution: Solution) -> list[Requirement]:
    """The requirements of a passed-over build that the solution does not meet and could not, GPU libraries first."""
    solver, unmet = solution.solver, []
    with contextlib.suppress(Fault):
        for requirement in solver.dependencies.of(build):
            if isinstance(requirement, VirtualRequirement) or requirement.name == build.name:
                continue
            chosen = solution.chosen.get(requirement.name)
            if not requirement.accepts(chosen) if chosen else _nothing_runs(requirement, solution):
                unmet.append(requirement)
    return sorted(unmet, key=lambda needed: (not _nothing_runs(needed, solution), _is_ordinary(needed, solution)))


def _is_ordinary(requirement: Requirement, solution: Solution) -> bool:
    catalog = solution.solver.catalog
    return not (catalog.library(requirement.name) or catalog.session.index.records(requirement.name))


def _nothing_runs(requirement: Requirement, solution: Solution) -> bool:
    """Whether it is on a GPU package, of which no release in range fits."""
    with contextlib.suppress(Fault):
        return not _is_ordinary(requirement, solution) and solution.solver.best(requirement) is None
    return False
