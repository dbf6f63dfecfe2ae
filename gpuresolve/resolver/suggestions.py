"""Changes that might make a refused request work, the least drastic first. None is offered until it is solved."""

import fnmatch
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.compat import incompatibilities
from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.fetch.session import Session
from gpuresolve.model.build import CPU, Runtime
from gpuresolve.model.plan import Plan
from gpuresolve.model.request import Inputs, Request
from gpuresolve.model.settings import Settings
from gpuresolve.resolver.pypi.runtimes import gpu_kinds, known_runtimes
from gpuresolve.rules.hardware import GFX_OVERRIDE, driver_for
from gpuresolve.rules.libraries import LIBRARIES, STACKS, library_of
from gpuresolve.rules.loader import Rules

_PYTHONS = range(9, 15)
_NO_RUNTIME = {"cuda": None, "rocm": None, "cpu": False}


@dataclass(frozen=True)
class Suggestion:
    #: Words the change, given the plan that it led to; None if that plan is not worth offering.
    summary: Callable[[Plan], str | None]
    inputs: Inputs
    settings: dict[str, Any] = field(default_factory=dict)
    #: Requirements to change where they are written in a file.
    edits: dict[str, Requirement] = field(default_factory=dict)
    #: A stricter form to offer instead, if it also solves: the release that an open range came to.
    sharpen: Callable[[Plan], "Suggestion | None"] = lambda plan: None


def proposals(
    request: Request,
    settings: Settings,
    rules: Rules,
    obstacles: Sequence[Incompatibility],
    nearest: dict[str, Sequence[Version]],
) -> Iterator[Iterator[Suggestion]]:
    """Groups of alternatives. The first of each group that solves is offered."""
    yield _retargeted(request, settings, rules)
    yield _other_runtimes(request, rules)
    yield _own_runtime_extras(request, rules)
    ranged = [requirement for requirement in _requirements(request) if requirement.specifier]
    ranged.sort(key=lambda requirement: canonicalize_name(requirement.name) not in nearest)
    for requirement in ranged[:3]:
        yield _other_releases(request, rules, requirement, nearest.get(canonicalize_name(requirement.name), ()))
    yield _newer_drivers(request, rules, obstacles)
    yield _other_pythons(request, obstacles)
    yield _newer_libc(request, obstacles)
    yield _overrides(request, rules, obstacles)


def last_resorts(
    request: Request, session: Session, obstacles: Sequence[Incompatibility]
) -> Iterator[Iterator[Suggestion]]:
    """Changes that give up something that was asked for."""
    words = request.inputs.requirements
    if 1 < len(words) <= 6:
        yield (_without(request, word) for word in reversed(words))
    if gpu_kinds(request) and any(reason.code not in ("wrong-python", "wrong-platform") for reason in obstacles):
        yield iter([Suggestion(partial(_on_cpu, session), request.inputs, _NO_RUNTIME | {"cpu": True})])


def _on_cpu(session: Session, plan: Plan) -> str | None:
    heavy = (package.name for package in plan.packages if package.build and package.build.runtime not in (None, CPU))
    rules = [found[1] for name in heavy if (found := library_of(name, session.rules))]
    leading = [rule for rule in rules if rule.role in ("framework", "extension")] or rules
    return "run on the CPU" if all(rule.runs_on_cpu for rule in leading) else None


def _said(text: str) -> Callable[[Plan], str]:
    return lambda plan: text


def _without(request: Request, word: str) -> Suggestion:
    rest = tuple(other for other in request.inputs.requirements if other != word)
    return Suggestion(_said(f"leave {word} out"), replace(request.inputs, requirements=rest))


def _parsed(word: str) -> Requirement | None:
    try:
        return Requirement(word)
    except InvalidRequirement:
        return None


def _requirements(request: Request) -> list[Requirement]:
    """The conda back end reads its own inputs, so its request has only the words typed."""
    return list(request.requirements or filter(None, map(_parsed, request.inputs.requirements)))


def _retargeted(request: Request, settings: Settings, rules: Rules) -> Iterator[Suggestion]:
    from gpuresolve.requirements.frozen import is_frozen_gpu_pin

    pins = (*request.requirements, *request.constraints)
    if not settings.retarget and any(is_frozen_gpu_pin(pin, rules) for pin in pins):
        yield Suggestion(_said("choose builds for this target"), request.inputs, {"retarget": True})


def _own_runtime_extras(request: Request, rules: Rules) -> Iterator[Suggestion]:
    for word in request.inputs.requirements:
        old = _parsed(word)
        library = old and rules[LIBRARIES].get(canonicalize_name(old.name))
        if (
            old
            and library
            and (chosen := {one for glob in library.runtime_extras for one in fnmatch.filter(old.extras, glob)})
        ):
            old.extras -= chosen
            words = tuple(str(old) if other == word else other for other in request.inputs.requirements)
            yield Suggestion(
                _said(f"let the target decide {library.title}'s runtime"), replace(request.inputs, requirements=words)
            )


def _other_runtimes(request: Request, rules: Rules) -> Iterator[Suggestion]:
    if request.runtime is None:
        return
    for kind in gpu_kinds(request) or ["cuda"]:
        for runtime in known_runtimes(kind, rules):
            if runtime != request.runtime:
                yield _on_runtime(request, kind, runtime.number)


def _on_runtime(request: Request, kind: str, number: str) -> Suggestion:
    def precise(plan: Plan) -> Suggestion | None:
        return _on_runtime(request, kind, plan.runtime.number) if plan.runtime and plan.runtime.release else None

    def summary(plan: Plan) -> str:
        assert request.runtime
        used = Runtime.parse(f"{kind}+{number}")
        return f"use {(used if used.line == request.runtime.line else used.line).title}"

    return Suggestion(summary, request.inputs, _NO_RUNTIME | {kind: number}, sharpen=precise)


def _other_releases(
    request: Request, rules: Rules, requirement: Requirement, nearest: Sequence[Version]
) -> Iterator[Suggestion]:
    name = canonicalize_name(requirement.name)
    stack = rules[STACKS].get(name)
    main = canonicalize_name(re.split(r"[^\w.-]", stack.requires[0])[0]) if stack and stack.requires else name
    library = rules[LIBRARIES].get(main)

    def pinned(version: object) -> Suggestion:
        title = library.title if library else main
        return _changed(request, requirement, SpecifierSet(f"=={version}"), f"use {title} {version}")

    def found(plan: Plan) -> Suggestion | None:
        names = {main, *(library.distributions if library else ())}
        versions = (package.version for package in plan.packages if package.name in names and package.requested)
        return next((pinned(version.partition("+")[0]) for version in versions), None)

    yield from map(pinned, nearest)
    yield replace(_changed(request, requirement, SpecifierSet(), f"use another release of {main}"), sharpen=found)


def _changed(request: Request, old: Requirement, specifier: SpecifierSet, summary: str) -> Suggestion:
    new = Requirement(str(old))
    new.specifier = specifier
    words = tuple(str(new) if _parsed(word) == old else word for word in request.inputs.requirements)
    if words != request.inputs.requirements:
        return Suggestion(_said(summary), replace(request.inputs, requirements=words))
    return Suggestion(_said(f"write {new} for {old}, then"), request.inputs, edits={canonicalize_name(old.name): new})


def _newer_drivers(request: Request, rules: Rules, obstacles: Sequence[Incompatibility]) -> Iterator[Suggestion]:
    needed = {
        reason.needed for reason in obstacles if isinstance(reason, incompatibilities.DriverTooOld) and reason.needed
    }
    ceiling = min((target.cuda.release for target in request.targets if target.cuda), default=None)
    if ceiling and not request.runtime and any(reason.code == "wrong-runtime" for reason in obstacles):
        later = (runtime for runtime in known_runtimes("cuda", rules) if runtime.release > ceiling)
        needed |= {driver.partition(".")[0] for runtime in later if (driver := driver_for(runtime, rules))}
    for driver in sorted(needed, key=Version):
        yield Suggestion(_said(f"update the driver to {driver}"), request.inputs, {"driver": driver})


def _other_pythons(request: Request, obstacles: Sequence[Incompatibility]) -> Iterator[Suggestion]:
    if request.prefix is None and any(reason.code == "wrong-python" for reason in obstacles):
        target = request.targets[0]
        others = [minor for minor in _PYTHONS if minor != target.python.minor or target.free_threaded]
        for minor in sorted(others, key=lambda minor: (abs(minor - target.python.minor), -minor)):
            yield Suggestion(_said(f"use Python 3.{minor}"), request.inputs, {"python": f"3.{minor}"})


def _newer_libc(request: Request, obstacles: Sequence[Incompatibility]) -> Iterator[Suggestion]:
    needed = {reason.needed for reason in obstacles if isinstance(reason, incompatibilities.GlibcTooOld)}
    if any(isinstance(reason, incompatibilities.NeedsGlibc) for reason in obstacles):
        needed.add(Version("2.28"))
    for glibc in sorted(needed):
        yield Suggestion(_said(f"use a system or image with glibc {glibc}"), request.inputs, {"glibc": str(glibc)})


def _overrides(request: Request, rules: Rules, obstacles: Sequence[Incompatibility]) -> Iterator[Suggestion]:
    """The variable acts on every GPU of a machine, so all of them must be able to run as the same one."""
    gpus = {gfx for target in request.targets for gfx in target.gfx}
    for gfx, override in rules[GFX_OVERRIDE].items():
        if gpus <= {gfx, override.runs_as} and any(reason.blocker == f"gfx+{gfx}" for reason in obstacles):
            summary = f"run with HSA_OVERRIDE_GFX_VERSION={override.value} (unofficial)"
            yield Suggestion(_said(summary), request.inputs, {"gpu": (f"gfx{override.runs_as}",)})
