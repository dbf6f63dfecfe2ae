"""A plan's notes on why each package that matters to the user is not another build or a newer release."""

import contextlib
from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement as PackagingRequirement
from packaging.specifiers import SpecifierSet

from gpuresolve.resolver.pypi.candidates import all_builds, exclusions, missing_locally, unfit_installed
from gpuresolve.resolver.pypi.held_back import held_for_target, what_holds_back
from gpuresolve.resolver.pypi.model import Candidate, Requirement
from gpuresolve.resolver.pypi.placeholders import placeholder
from gpuresolve.resolver.pypi.solver import Solution, Solver
from gpuresolve.resolver.wording import Exclusion, main_reasons, passed_over_notes
from gpuresolve.rules.libraries import rule_of
from gpuresolve.util.errors import Fault

_CURABLE = ("wrong-python", "glibc-too-old")


def choice_notes(solution: Solution, chosen: Sequence[Candidate]) -> Iterator[str]:
    solver = solution.solver
    catalog, requested = solver.catalog, {root.name: root for root in solver.roots}
    held = held_for_target(solution)
    # A library's distributions share its title, and get one note between them.
    passed_over: dict[str, list[Exclusion]] = {}
    for candidate in chosen:
        if not candidate.is_listed:
            continue
        library, root = catalog.library(candidate.name), requested.get(candidate.name)
        is_framework = bool(library and library.is_framework)
        if library and (is_framework or root):
            yield from unfit_installed(candidate.name, solver)
        if catalog.settings.local == "prefer" and root:
            yield from missing_locally(root, solver)
        if candidate.is_sdist and candidate.name not in catalog.replacements:
            yield _must_be_built(candidate, solver)
        if root:
            yield from _cpu_distribution(candidate, solution)
            yield from _retired_name(candidate, root, solver)
        wanted = root or Requirement(candidate.name)
        note = what_holds_back(candidate, wanted, solution) if root or is_framework else None
        yield from filter(None, [note])
        # The vendor's own libraries and a framework's companions only follow what brought them.
        stands_alone = not library or (library.runs_on_cpu and not library.follows)
        matters = root or (not note and (is_framework or (stands_alone and candidate.name in held)))
        if not matters or (library and library.follows in requested):
            continue
        # A part of a requested library, as jaxlib is of jax, is wanted only in the releases that were asked for.
        asked = root or requested.get(catalog.library_key(candidate.name) or "", wanted)
        requirement = PackagingRequirement(f"{root.requested if root else candidate.name}{asked.specifier}")
        with contextlib.suppress(Fault):
            against_newer = exclusions(_newer(requirement, candidate, solver), solver)
            for exclusion in main_reasons(against_newer, candidate.public):
                passed_over.setdefault(exclusion.title, []).append(exclusion)
    for group in passed_over.values():
        yield from passed_over_notes(group)


def _must_be_built(source: Candidate, solver: Solver) -> str:
    """It names the Python or the glibc that keeps the release's wheels from being used."""
    wheels = solver.finder.all_builds(source.name, [Requirement(source.name, SpecifierSet(f"=={source.public}"))])
    reasons = (reason for wheel in wheels if wheel.is_wheel for reason in wheel.incompatibilities)
    why = (reason.about("; its wheels", plural=True) for reason in reasons if reason.code in _CURABLE)
    return f"{source} has only a source distribution for this platform, and must be built{next(why, '')}"


def _cpu_distribution(candidate: Candidate, solution: Solution) -> Iterator[str]:
    """Names the GPU build to someone with an NVIDIA GPU who asked for the CPU one, such as plain `onnxruntime`."""
    catalog, fork = solution.solver.catalog, solution.solver.fork
    library = rule_of(candidate.name, catalog.rules)
    if library and library.is_neutral(candidate.name) and fork.wanted.kind == "cuda":
        for name in [name for name, provided in library.provides.items() if provided == candidate.name][:1]:
            yield f"{candidate} runs on the CPU only; the GPU builds are named {name}"


def _retired_name(chosen: Candidate, root: Requirement, solver: Solver) -> Iterator[str]:
    """A project that has moved, like `tensorflow-gpu`, ends with a placeholder, and leaves only old releases."""
    with contextlib.suppress(Fault):
        best = solver.best(root)
        if best and best.public > chosen.public and (reason := placeholder(best, solver.catalog)):
            yield reason.about(str(best))


def _newer(requirement: PackagingRequirement, chosen: Candidate, solver: Solver) -> list[Candidate]:
    # Without the chosen release in the range, the finder would fall back to pre-releases that nobody asked for.
    specifier = requirement.specifier & f">={chosen.public}"
    if not solver.catalog.library(chosen.name):
        builds = solver.finder.all_builds(chosen.name, [Requirement(chosen.name, specifier)])
        return [build for build in builds if build.public > chosen.public]
    same_or_newer = PackagingRequirement(f"{requirement.name}{specifier}")
    # The same release on a newer runtime is worth a word only where it is the same distribution, as with torch.
    release = chosen.runtime.release if chosen.runtime else ()
    return [
        build
        for build in all_builds(same_or_newer, solver, all_vendor_pages=False)
        if build.public > chosen.public
        or (build.name == chosen.name and build.runtime and build.runtime.release > release)
    ]
