"""Keeps wheels to releases that can use conda's CUDA libraries, since they get none of their own."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.compat.stand_in import version_for
from gpuresolve.fetch.session import Session
from gpuresolve.model.plan import Package, Plan
from gpuresolve.model.platform import marker_environment
from gpuresolve.model.request import Request
from gpuresolve.model.target import LocalLibrary
from gpuresolve.requirements.metadata_builder import MetadataBuilder
from gpuresolve.resolver import driver
from gpuresolve.resolver.driver import Answer
from gpuresolve.resolver.pypi.entry import PypiBackend
from gpuresolve.rules.conda import library_keys
from gpuresolve.rules.libraries import library_of
from gpuresolve.rules.local import LAYOUTS
from gpuresolve.util.errors import Cause, Refusal
from gpuresolve.util.lenient import lenient_requirement

MAX_STEPS_BACK = 30


def resolve_beside(conda: Plan, request: Request, session: Session, builder: MetadataBuilder) -> Answer:
    """Solves the pip part, going back to older wheels until conda's libraries meet their pins."""
    wheels = driver.solve(PypiBackend(request, session, builder))
    first = next(_unserved(wheels.plan, conda, request, session), None)
    if first is None:
        return wheels
    for _ in range(MAX_STEPS_BACK):
        unserved = [package for package, _ in _unserved(wheels.plan, conda, request, session)]
        if not unserved:
            return Answer(replace(wheels.plan, notes=(*wheels.plan.notes, first[1])), wheels.choice)
        ruled_out = (Requirement(f"{package.name}!={package.version}") for package in unserved)
        request = replace(request, constraints=(*request.constraints, *ruled_out))
        try:
            wheels = driver.solve(PypiBackend(request, session, builder))
        except Refusal:
            break
    advice = "Take the library out of the conda part, so that the wheel brings its own, or take both from conda."
    causes = [Cause("conflict", f"{first[1]}.", first[0].name), Cause("conflict", advice)]
    raise Refusal(f"no release of {first[0].name} can use the CUDA libraries that conda brings", causes)


def _unserved(wheels: Plan, conda: Plan, request: Request, session: Session) -> Iterator[tuple[Package, str]]:
    """conda's library serves a pin as a local one does: with the same soname, and not older."""
    rules, keys = session.rules, library_keys(session.rules)
    versions = {keys[package.name]: package.version for package in conda.packages if package.name in keys}
    shared = request.provided & versions.keys() & rules[LAYOUTS].keys()
    for package, requirement in _requirements(wheels, request, session) if shared else ():
        key, library = library_of(requirement.name, rules) or ("", None)
        if library and key in shared:
            own = LocalLibrary(key, Version(versions[key]).public, "")
            if not version_for(own, requirement.specifier, rules[LAYOUTS][key]):
                needs = f"{package.name} {package.version} needs {library.title} {requirement.specifier}"
                yield package, f"{needs}, and conda brings {own.version}"


def _requirements(wheels: Plan, request: Request, session: Session) -> Iterator[tuple[Package, Requirement]]:
    """Those of each wheel that apply to the target, with the extras that anyone asks of it."""
    declared = {
        package.name: [lenient_requirement(line) for line in session.remote_wheels.metadata(package.file).requires]
        for package in wheels.packages
        if package.file and not package.needs_building
    }
    extras: dict[str, set[str]] = defaultdict(lambda: {""})
    for requirement in (
        *request.requirements,
        *(requirement for listed in declared.values() for requirement in listed),
    ):
        extras[canonicalize_name(requirement.name)] |= requirement.extras
    markers = marker_environment(request.targets[0])
    for package in wheels.packages:
        for requirement in declared.get(package.name, ()):
            if not requirement.marker or any(
                requirement.marker.evaluate({**markers, "extra": name}) for name in extras[package.name]
            ):
                yield package, requirement
