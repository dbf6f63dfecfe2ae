"""Finds the packages of a solution that are not at their newest release, and what holds each one back."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, takewhile

from gpuresolve.fetch.pypi.listing import Release
from gpuresolve.resolver.explanation import Blocker
from gpuresolve.resolver.notes import held_back_note
from gpuresolve.resolver.pypi.model import Candidate, Requirement, VirtualRequirement
from gpuresolve.resolver.pypi.solver import Solution
from gpuresolve.resolver.wording import Requirer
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
    if not chosen.is_listed or solver.catalog.request.preferred.get(chosen.name) == chosen.version:
        return []
    later = takewhile(lambda release: release.version > chosen.public, solver.releases(chosen.name))
    newer = [release for release in later if not release.version.is_prerelease]
    if not newer:
        return []
    specifiers = [requirement.specifier for requirement, _ in requirements_on(chosen.name, solution)]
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
    held = {name for name, build in newest.items() if solver.decisions.checked(build).incompatibilities}
    for name, build in newest.items():
        unmet = () if name in held else blockers(build, solution)
        if any(blocker.name in held or blocker.cannot_run for blocker in unmet):
            held.add(name)
    return held


def what_holds_back(chosen: Candidate, wanted: Requirement, solution: Solution) -> str | None:
    """Names the other package that keeps `chosen` from the newest release that would run on the target."""
    solver, name = solution.solver, chosen.name
    with contextlib.suppress(Fault):
        best = solver.best(wanted)
        if not (best and best.is_wheel and best.public > chosen.public):
            return None
        note, key = partial(held_back_note, name, chosen.public, best.public), solver.catalog.library_key(name)
        for requirement, parent in sorted(requirements_on(name, solution), key=lambda edge: not edge[0].is_pin):
            if parent and best.version not in requirement.specifier:
                # The parts of one library pin each other, which is not worth a note.
                is_sibling = key and key in (parent.name, solver.catalog.library_key(parent.name))
                return None if is_sibling else note(Requirer(str(parent), f"{name}{requirement.specifier}"))
        # The solver makes its own note of a release that could not use a requested library.
        if not any(partner.name in solver.root_requirements.partners for partner in solver.dependencies.partners(best)):
            unmet = blockers(best, solution)
            # The notes on JAX's plug-in say why that is not newer, and jax only follows it.
            return note(unmet[0]) if unmet and solver.catalog.library_key(unmet[0].name) != name else None
    return None


def requirements_on(name: str, solution: Solution) -> Iterator[tuple[Requirement, Candidate | None]]:
    solver = solution.solver
    yield from ((root, None) for root in solver.requirements if root.name == name)
    for pin in solution.pins:
        if pin.name != name and name in solution.graph[pin.name]:
            yield from ((needed, pin) for needed in solver.dependencies.of(pin) if needed.name == name)


def _newest_build(chosen: Candidate, solution: Solution) -> Candidate | None:
    """The wheel that an installer which knows nothing of GPUs would try first, if it is newer than `chosen`."""
    for release in admitted_newer(chosen, solution):
        for offer in solution.solver.catalog.offers(chosen.name, release):
            if offer.is_wheel and not any(reason.code in _ORDINARY for reason in offer.incompatibilities):
                return solution.solver.catalog.with_cached_facts(offer)
    return None


def _follows_a_pin(chosen: Candidate, solution: Solution) -> bool:
    """Whether it is tied to a framework that the user holds back, as torchvision is beside `torch==2.1.2`."""
    solver = solution.solver
    pinned = {root.name for root in solver.roots if root.has_upper_bound and solver.catalog.library(root.name)}
    return any(needed.has_upper_bound and needed.name in pinned for needed in requirements_of(chosen.name, solution))


def blockers(build: Candidate, solution: Solution, *, of_any_kind: bool = False) -> list[Blocker]:
    """The requirements of a passed-over build that the solution does not meet and could not, GPU libraries first.

    Those of the extras in use count too. Only GPU packages are searched for a release that fits, unless
    `of_any_kind` allows the requests for the others.
    """
    solver, catalog, unmet = solution.solver, solution.solver.catalog, []

    def is_for_gpu(name: str) -> bool:
        return bool(catalog.library(name) or catalog.index.records(name))

    extras = solution.extras_of(build.name)
    with contextlib.suppress(Fault):
        for requirement in chain(*map(solver.dependencies.of, dict.fromkeys([replace(build, extras=extras), build]))):
            name, chosen = requirement.name, solution.chosen.get(requirement.name)
            is_met = name == build.name or (chosen and requirement.accepts(chosen))
            if is_met or isinstance(requirement, VirtualRequirement):
                continue
            cannot_run = (of_any_kind or is_for_gpu(name)) and solver.best(requirement) is None
            if chosen or cannot_run:
                unmet.append(Blocker(name, str(requirement), chosen and chosen.version, cannot_run))
    return sorted(unmet, key=lambda blocker: (not blocker.cannot_run, not is_for_gpu(blocker.name)))
