"""`prefetch --add`: solves for a bundle's existing requirements together with new ones."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuresolve.commands import planning
from gpuresolve.commands.bundle.manifest import Manifest
from gpuresolve.commands.session import Session
from gpuresolve.lock.load import Lock
from gpuresolve.model.build import CPU
from gpuresolve.model.plan import DirectSource, Package, Plan, has_conda_part
from gpuresolve.model.request import Inputs, Request
from gpuresolve.model.target import Target
from gpuresolve.util.errors import BadInput, Fault, Refusal

#: A requirement or conda spec that names no file, folder or address, so that it means the same on a later day.
_BY_NAME = re.compile(r"(?!.*\.(whl|zip|tar\.gz)$)(?:[\w-]+::)?(?P<name>\w[\w.-]*)[^/\\@]*")


class Addition:
    def __init__(self, folder: Path, manifest: Manifest, inputs: Inputs, session: Session) -> None:
        try:
            locks = [Lock.load(folder / entry.lock) for entry in manifest.environments]
            if not all(lock.header for lock in locks):
                raise BadInput("one of its locks was not written by gpuresolve")
            self._plans = [lock.plan(session.rules) for lock in locks]
            session.store.fetch_all(package.file for package in self._packages(self._plans) if package.file)
        except (BadInput, Fault) as error:
            raise Fault(f"cannot add to {folder}: {error}; run its prefetch command again to repair it") from error
        self.targets = tuple(target for plan in self._plans for target in plan.targets)
        self.session = self._with_earlier_settings(folder, locks, session)

        # What is named again takes the place of the earlier requirement.
        named = {_name_in(word) for word in inputs.requirements}
        typed, is_complete = _typed_requirements(self._plans[0].requirements)
        requested = [package for package in self._packages(self._plans) if package.requested]
        #: What came from a file, folder or address, which may be gone by now. No index may stand in for these.
        self._frozen = [
            package
            for package in (() if is_complete else requested or self._packages(self._plans))
            if canonicalize_name(package.name) not in {*named, *map(_name_in, typed)}
        ]
        self._named = named
        replaced = {word for word in typed if _name_in(word) in named}
        # A bundle made from another tool's lock records no arguments. `-r` stands for that lock.
        arguments = self._plans[0].requirements or ("-r", "pylock.toml")
        self._recorded = (*(word for word in arguments if word not in replaced), *inputs.arguments)
        kept = dict.fromkeys(
            [*(word for word in typed if word not in replaced), *map(self._requirement_for, self._frozen)]
        )
        self.inputs = replace(inputs, requirements=(*kept, *inputs.requirements))

    def solve(self, request: Request, session: Session, *, ways_out: bool) -> Plan:
        """With the bundle's own files if they suit the new requirements, else with the changes that those need."""
        earlier = [plan for plan in self._plans if _shares_a_target(plan, request.targets)]
        portable = [package for package in self._frozen if package.file and package.file.filename.endswith("-any.whl")]
        frozen = [*portable, *(package for package in self._packages(earlier) if package in self._frozen)]
        if len(earlier) == 1 and not session.settings.upgrade:
            unchanged = [package for package in earlier[0].packages if package.name not in self._named]
            runtime = earlier[0].runtime if has_conda_part(earlier[0]) and earlier[0].runtime != CPU else None
            try:
                return self._solve(replace(request, runtime=request.runtime or runtime), unchanged, session, False)
            except Refusal:
                session.reporter.detail("the bundle's versions do not suit what is added; choosing again")
        return self._solve(request, frozen, session, ways_out)

    def _solve(self, request: Request, fixed: Sequence[Package], session: Session, ways_out: bool) -> Plan:
        wheels = {package.name: package for package in fixed if package.source == "index" and package.file}
        direct = {name: DirectSource("archive", wheel.file.url) for name, wheel in wheels.items() if wheel.file}
        request = replace(request, direct=direct | dict(request.direct))
        plan = planning.solve(request, session, ways_out=ways_out)
        # A lock does not say which extras a file asked for, but it does say what they brought.
        chosen = {package.name: package for package in plan.packages}
        lost = {
            name
            for package in self._frozen
            if package.name in wheels and package.name in chosen
            for name in package.dependencies
            if name not in chosen
        }
        if lost:
            requirements = (*request.requirements, *map(Requirement, sorted(lost)))
            plan = planning.solve(replace(request, requirements=requirements), session, ways_out=ways_out)
        packages = (_with_earlier_entry(package, wheels.get(package.name)) for package in plan.packages)
        return replace(plan, packages=tuple(packages), requirements=self._recorded)

    def _requirement_for(self, package: Package) -> str:
        """The requirement that keeps a package. Under conda, a wheel's bare name would mean a conda package."""
        if package.source == "index" and package.file and self.session.settings.backend == "conda":
            return f"{package.name} @ {package.file.url}"
        return package.name

    def _with_earlier_settings(self, folder: Path, locks: Sequence[Lock], session: Session) -> Session:
        settings = session.settings
        backend = "conda" if any(map(has_conda_part, self._plans)) else "pip"
        if settings.backend not in (None, backend):
            raise BadInput(f"{folder} was made with the {backend} back end, so --add cannot use {settings.backend}")
        was_cpu = all(lock.header and (lock.header.cpu or lock.header.runtime == CPU) for lock in locks)
        return session.amended(
            backend=backend,
            cpu=settings.cpu or (was_cpu and not (settings.runtime or settings.gpu or settings.target)),
            python=settings.python or (self.targets[0].python_minor if settings.gpu else None),
            allow=(*settings.allow, *(name for plan in self._plans for name in plan.allowed)),
        )

    @staticmethod
    def _packages(plans: Sequence[Plan]) -> list[Package]:
        return [package for plan in plans for package in plan.packages]


def _typed_requirements(arguments: Sequence[str]) -> tuple[list[str], bool]:
    """Those of a lock's recorded arguments that ask for a package by name, and whether there are no others."""
    previous = ("", *arguments)
    pairs = zip(previous, arguments, strict=False)
    typed = [word for before, word in pairs if not before.startswith("-") and _name_in(word)]
    return typed, 0 < len(typed) == len(arguments)


def _name_in(word: str) -> str | None:
    match = _BY_NAME.fullmatch(word)
    return canonicalize_name(match["name"]) if match else None


def _shares_a_target(plan: Plan, targets: Sequence[Target]) -> bool:
    return not set(map(str, plan.targets)).isdisjoint(map(str, targets))


def _with_earlier_entry(package: Package, earlier: Package | None) -> Package:
    """A wheel that stays keeps its entry, with the index that it first came from."""
    if earlier and earlier.file and package.file and package.file.url == earlier.file.url:
        return replace(earlier, requested=package.requested, dependencies=package.dependencies)
    return package
