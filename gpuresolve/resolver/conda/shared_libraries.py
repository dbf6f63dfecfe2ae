"""Keeps wheels to releases that can use conda's CUDA libraries, since they get none of their own."""

from collections.abc import Iterator
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.version import Version

from gpuresolve.compat.stand_in import version_for
from gpuresolve.model.plan import Plan
from gpuresolve.model.request import Request
from gpuresolve.model.target import LocalLibrary
from gpuresolve.resolver.driver import Answer
from gpuresolve.resolver.pypi.backend import PypiBackend
from gpuresolve.resolver.pypi.catalog import CatalogFactory
from gpuresolve.resolver.pypi.model import Candidate
from gpuresolve.resolver.pypi.solver import Solution
from gpuresolve.rules.conda import library_keys
from gpuresolve.rules.libraries import library_of
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.local import LAYOUTS
from gpuresolve.util.errors import Cause, Refusal

MAX_STEPS_BACK = 30


def resolve_with_conda_libraries(conda: Plan, request: Request, new_catalog: CatalogFactory) -> Answer:
    """Solves the pip part, going back to older wheels until conda's libraries meet their pins."""
    first = None
    for _ in range(MAX_STEPS_BACK + 1):
        backend = PypiBackend(request, new_catalog)
        solution = next(backend.solutions(), None)
        if solution is None:
            break
        unmet = list(_unmet_library_pins(solution, conda, solution.solver.catalog.rules))
        if not unmet:
            wheels = backend.complete(solution)
            return wheels._replace(plan=replace(wheels.plan, notes=(*wheels.plan.notes, first[1]))) if first else wheels
        first = first or unmet[0]
        ruled_out = (Requirement(f"{wheel.name}!={wheel.version}") for wheel, _ in unmet)
        request = replace(request, constraints=(*request.constraints, *ruled_out))
    if first is None:
        raise backend.refusal()
    advice = "Take the library out of the conda part, so that the wheel brings its own, or take both from conda."
    causes = [Cause("conflict", f"{first[1]}.", first[0].name), Cause("conflict", advice)]
    raise Refusal(f"no release of {first[0].name} can use the CUDA libraries that conda brings", causes)


def _unmet_library_pins(wheels: Solution, conda: Plan, rules: Rules) -> Iterator[tuple[Candidate, str]]:
    """The wheels whose pins conda's libraries do not meet. Like a local one, a newer release of the soname does."""
    solver, keys = wheels.solver, library_keys(rules)
    versions = {keys[package.name]: package.version for package in conda.packages if package.name in keys}
    shared = solver.catalog.request.provided & versions.keys() & rules[LAYOUTS].keys()
    declared = (
        (wheel, requirement)
        for wheel in sorted(wheels.pins, key=lambda pin: pin.name)
        if shared and wheel.is_wheel
        for extra in sorted(wheel.extras) or [""]
        for requirement in solver.dependencies.declared(wheel, extra, overridden=False)
    )
    for wheel, requirement in declared:
        key, library = library_of(requirement.name, rules) or ("", None)
        if library and key in shared:
            own = LocalLibrary(key, Version(versions[key]).public, "")
            if not version_for(own, requirement.specifier, rules[LAYOUTS][key]):
                needs = f"{wheel.name} {wheel.version} needs {library.title} {requirement.specifier}"
                yield wheel, f"{needs}, and conda brings {own.version}"
