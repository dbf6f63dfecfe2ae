"""Changes that might make a refused request work, the least drastic first. None is offered until it is solved."""

import copy
import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.compat.incompatibilities import GlibcTooOld, Incompatibility, NeedsGlibc, WrongRuntime
from gpuresolve.compat.unavailable import Placeholder, WrongPython
from gpuresolve.compat.vendors import known_runtimes, vendors
from gpuresolve.model.build import CPU, Runtime
from gpuresolve.model.plan import Plan
from gpuresolve.model.request import Request
from gpuresolve.model.settings import NO_RUNTIME, Settings
from gpuresolve.model.target import kinds_in
from gpuresolve.model.vendors import VENDOR_NAMES
from gpuresolve.requirements.stacks import expand_stacks
from gpuresolve.resolver.refusal import Suggestion, Unsolvable
from gpuresolve.resolver.relaxing import with_specifier
from gpuresolve.rules.conda import library_key
from gpuresolve.rules.libraries import LIBRARIES, STACKS, Library, library_of, rule_of
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.pythons import PYTHONS
from gpuresolve.rules.source_builds import recipe_for
from gpuresolve.util.lenient import bounds_in
from gpuresolve.util.requires_dist import requirement_name
from gpuresolve.util.wording import listed

#: How many requirements are changed or left out, one at a time, in search of a way out.
_MAX_CHANGED = 6
#: The part of a distribution's name that gives its runtime: `-cu12`, `-cuda13x`, `-rocm-7-0`.
_RUNTIME_IN_NAME = rf"-({'|'.join(names.label_pattern for names in VENDOR_NAMES.values())})(-?\d+)+x?"


def replacing_arguments(
    request: Request, changes: Mapping[str, str], summary: str | Callable[[Plan], str]
) -> Suggestion:
    """A suggestion that replaces some arguments, in either back end's syntax. An empty replacement drops one."""
    words = (changes.get(word, word) for word in request.inputs.requirements)
    return Suggestion(summary, replace(request.inputs, requirements=tuple(filter(None, words))))


def suggestions(
    refusal: Unsolvable, request: Request, settings: Settings, rules: Rules
) -> Iterator[Iterable[Suggestion]]:
    """Groups of alternatives. The first of each group that solves is offered."""
    reasons, nearest, culprits = refusal.incompatibilities, refusal.nearest, refusal.culprits
    yield _instead_of_placeholders(request, reasons)
    yield chain(_retargeted(request, settings, rules), _other_distributions(request, culprits, rules))
    if request.runtime:
        yield other_runtimes(request, rules, request.runtime)
    yield _untried_runtimes(request, rules, reasons)
    yield _without_runtime_extras(request, rules)
    ranged = [
        requirement
        for requirement in _requirements(request)
        if requirement.specifier and _may_be_to_blame(requirement.name, culprits, rules)
    ]
    ranged.sort(key=lambda requirement: canonicalize_name(requirement.name) not in nearest)
    for requirement in ranged[:_MAX_CHANGED]:
        yield _other_releases(request, rules, requirement, nearest.get(canonicalize_name(requirement.name), ()))
    # No change to the machine helps a build for another runtime than the one that a flag fixed.
    curable = [reason for reason in reasons if not (request.runtime and reason.code == "wrong-runtime")]
    for vendor in vendors().values():
        workarounds = vendor.workarounds(request.targets, rules, curable)
        yield (Suggestion(summary, request.inputs, changes) for summary, changes in workarounds)
    if request.prefix is None and refusal.is_about_python:
        yield _other_pythons(request, rules, reasons)
    yield _newer_libc(request, reasons)
    if any(reason.code == "excluded-newer" for reason in reasons):
        yield [Suggestion("allow later releases", request.inputs, {"exclude_newer": f"{request.now:%Y-%m-%d}"})]


def last_resorts(refusal: Unsolvable, request: Request, rules: Rules) -> Iterator[Iterable[Suggestion]]:
    """Changes that give up something that was asked for."""
    yield islice(_left_out(request, refusal.culprits, rules), _MAX_CHANGED)
    codes = {reason.code for reason in refusal.incompatibilities}
    on_cpu = Suggestion(partial(_on_cpu, rules), request.inputs, NO_RUNTIME | {"cpu": True})
    may_help = kinds_in(request.targets) and codes - {"wrong-python"}
    yield chain([on_cpu] if may_help else (), _cpu_distributions(request, refusal.culprits, rules))


def _cpu_distributions(request: Request, culprits: Sequence[str], rules: Rules) -> Iterator[Suggestion]:
    """Suggests `onnxruntime` for `onnxruntime-gpu`."""
    for old in _requirements(request):
        name = canonicalize_name(old.name)
        if name in culprits and (library := rule_of(name, rules)):
            for plain in filter(None, (library.provides.get(name), *library.request.get("cpu", ())[:1])):
                if plain != name and library.is_neutral(plain):
                    new = _rewritten(request, {old: Requirement(plain)}, f"use {plain}, on the CPU")
                    # A library's own name means its GPU build, unless the CPU is asked for.
                    yield replace(new, settings=NO_RUNTIME | {"cpu": True} if plain in rules[LIBRARIES] else {})


def _on_cpu(rules: Rules, plan: Plan) -> str | None:
    """The summary of the `--cpu` suggestion, or None if the plan has GPU builds that need a GPU."""
    if any(recipe_for(package.name, rules).needs_gpu for package in plan.packages):
        return None
    gpu_packages = [package for package in plan.packages if package.runtime not in (None, CPU)]
    if any(package.requested and not (package.record or library_of(package.name, rules)) for package in gpu_packages):
        return None
    keys = (library_key(package.name, rules) for package in gpu_packages)
    libraries = [rules[LIBRARIES][key] for key in keys if key and key in rules[LIBRARIES]]
    deciding = [library for library in libraries if library.is_framework_or_extension] or libraries
    return "run on the CPU" if all(library.runs_on_cpu for library in deciding) else None


def _may_be_to_blame(word: str, culprits: Sequence[str], rules: Rules) -> bool:
    """Whether the argument may be one of the culprits. Changing any other would not help."""
    name = requirement_name(word)
    return not culprits or name in culprits or name in rules[STACKS]


def _left_out(request: Request, culprits: Sequence[str], rules: Rules) -> Iterator[Suggestion]:
    words = request.inputs.requirements
    for word in reversed(words) if len(words) > 1 or request.inputs.files else ():
        if _parsed(word) is None or _may_be_to_blame(word, culprits, rules):
            yield replacing_arguments(request, {word: ""}, f"leave {word} out")
    typed = list(map(_parsed, words))
    for requirement in reversed(request.requirements) if request.inputs.files and len(request.requirements) > 1 else ():
        if (name := canonicalize_name(requirement.name)) in culprits and requirement not in typed:
            lines = [line for line in request.requirements if canonicalize_name(line.name) == name]
            yield Suggestion(f"write the file without {name}, then", request.inputs, edits=dict.fromkeys(lines))


def _parsed(word: str) -> Requirement | None:
    try:
        return Requirement(word)
    except InvalidRequirement:
        return None


def _requirements(request: Request) -> list[Requirement]:
    """The request's requirements. For conda, which reads its own inputs, those of the arguments that parse."""
    return list(request.requirements or filter(None, map(_parsed, request.inputs.requirements)))


def _retargeted(request: Request, settings: Settings, rules: Rules) -> Iterator[Suggestion]:
    from gpuresolve.requirements.frozen import is_frozen_gpu_pin

    pins = (*request.requirements, *request.constraints)
    if not settings.retarget and any(is_frozen_gpu_pin(pin, rules) for pin in pins):
        yield Suggestion("choose builds for this target", request.inputs, {"retarget": True})


def _without_runtime_extras(request: Request, rules: Rules) -> Iterator[Suggestion]:
    for word in request.inputs.requirements:
        old = _parsed(word)
        library = old and rules[LIBRARIES].get(canonicalize_name(old.name))
        if old and library:
            chosen = {extra for glob in library.runtime_extras for extra in fnmatch.filter(old.extras, glob)}
            old.extras -= chosen
            if chosen:
                yield replacing_arguments(request, {word: str(old)}, partial(_describe_chosen_extra, library))


def _describe_chosen_extra(library: Library, plan: Plan) -> str:
    agreeing = (
        texts for key, texts in library.request.items() if plan.runtime and plan.runtime.agrees(Runtime.parse(key))
    )
    extras = Requirement(next(agreeing, ("none",))[0].replace("{gfx}", "all")).extras
    return f"let the target decide {library.title}'s runtime" + (f" ({min(extras)})" if extras else "")


def _instead_of_placeholders(request: Request, reasons: Sequence[Incompatibility]) -> Iterator[Suggestion]:
    """Suggests the real package in place of a requested placeholder."""
    meant = {reason.name: reason.meant for reason in reasons if isinstance(reason, Placeholder) and reason.meant}
    for old in _requirements(request):
        if real := meant.get(canonicalize_name(old.name)):
            yield _rewritten(request, {old: Requirement(real)}, f"use {real}")


def _other_distributions(request: Request, culprits: Sequence[str], rules: Rules) -> Iterator[Suggestion]:
    """Suggests `cupy-cuda12x` for `cupy-cuda13x`. All such names change together, at first with their versions kept."""
    known = [runtime for kind in kinds_in(request.targets) for runtime in known_runtimes(kind, rules)]
    for runtime in [request.runtime] if request.runtime else known:
        changes = {old: new for old in _requirements(request) if (new := _counterpart(old, runtime, rules))}
        if any(_may_be_to_blame(old.name, culprits, rules) for old in changes):
            yield _rewritten(request, changes, f"use {listed([new.name for new in changes.values()])}")
            if any(old.specifier for old in changes):
                changes = {old: with_specifier(new, SpecifierSet()) for old, new in changes.items()}
                summary = f"use another release of {listed([new.name for new in changes.values()])}"
                yield _rewritten(request, changes, summary)


def _counterpart(requirement: Requirement, runtime: Runtime, rules: Rules) -> Requirement | None:
    """The same under its name for a runtime, if that differs. No name is guessed, since it might be a stranger's."""
    name = canonicalize_name(requirement.name)
    library = rule_of(name, rules)
    if library is None or requirement.url or library.is_neutral(name) or name in rules[LIBRARIES]:
        return None
    labels = {
        other: Runtime.from_label(other)
        for other in library.distributions_for(runtime.line)
        if re.sub(_RUNTIME_IN_NAME, "", other) == re.sub(_RUNTIME_IN_NAME, "", name) and not library.is_neutral(other)
    }
    named_for_it = [other for other, label in labels.items() if label and label.agrees(runtime.line)]
    suitable = named_for_it or [other for other, label in labels.items() if not label]
    if not suitable or name in suitable:
        return None
    renamed = copy.copy(requirement)
    renamed.name = suitable[-1]
    return renamed


def other_runtimes(request: Request, rules: Rules, refused: Runtime) -> Iterator[Suggestion]:
    for kind in kinds_in(request.targets) or ["cuda"]:
        others = (runtime for runtime in known_runtimes(kind, rules) if runtime != refused)
        yield from (_with_runtime(request, runtime, refused) for runtime in others)


def _untried_runtimes(request: Request, rules: Rules, reasons: Sequence[Incompatibility]) -> Iterator[Suggestion]:
    """A major release that the rules do not list, such as CUDA 10, is used only when a flag asks for it."""
    mismatches = (reason for reason in reasons if isinstance(reason, WrongRuntime) and not reason.is_other_vendor)
    for line, refused in {reason.built_for.line: reason.wanted for reason in mismatches}.items():
        if line not in known_runtimes(line.kind, rules):
            yield _with_runtime(request, line, refused, is_retired=True)


def _with_runtime(request: Request, runtime: Runtime, refused: Runtime, *, is_retired: bool = False) -> Suggestion:
    def exact_release(plan: Plan) -> Suggestion | None:
        exact = plan.runtime if plan.runtime and plan.runtime.release else None
        return _with_runtime(request, exact, refused, is_retired=is_retired) if exact else None

    def summary(plan: Plan) -> str | None:
        # Builds that old seldom serve a recent GPU, so one that merely was not read is no way out.
        if is_retired and any(package.requested and package.basis == "unchecked" for package in plan.packages):
            return None
        return f"use {(runtime if runtime.line == refused.line else runtime.line).title}"

    return Suggestion(summary, request.inputs, NO_RUNTIME | {runtime.kind: runtime.number}, refine=exact_release)


def _other_releases(
    request: Request, rules: Rules, requirement: Requirement, nearest: Sequence[Version]
) -> Iterator[Suggestion]:
    main = canonicalize_name(next(expand_stacks([requirement], rules), requirement).name)
    library = rules[LIBRARIES].get(main)

    def pinned(version: object) -> Suggestion:
        new = with_specifier(requirement, SpecifierSet(f"=={version}"))
        return _rewritten(request, {requirement: new}, f"use {library.title if library else main} {version}")

    def exact_release(plan: Plan) -> Suggestion | None:
        names = {main, *(library.distributions if library else ())}
        requested = (package for package in plan.packages if package.requested)
        versions = (
            package.version for package in requested if names & {package.name, library_key(package.name, rules)}
        )
        return next((pinned(version.partition("+")[0]) for version in versions), None)

    yield from map(pinned, nearest)
    unpinned = with_specifier(requirement, SpecifierSet())
    yield replace(_rewritten(request, {requirement: unpinned}, f"use another release of {main}"), refine=exact_release)


def _rewritten(request: Request, changes: Mapping[Requirement, Requirement], summary: str) -> Suggestion:
    """Requirements that were typed change in the command. The user has to edit those in a file."""
    typed = {word: old for word in request.inputs.requirements if (old := _parsed(word)) and old in changes}
    edits = {old: new for old, new in changes.items() if old not in typed.values()}
    if edits:
        summary = f"write {listed([f'{new} for {old}' for old, new in edits.items()])}, then"
    suggestion = replacing_arguments(request, {word: str(changes[old]) for word, old in typed.items()}, summary)
    return replace(suggestion, edits={**edits})


def _other_pythons(request: Request, rules: Rules, reasons: Sequence[Incompatibility]) -> Iterator[Suggestion]:
    """Nearest first to the Python that was refused, which a conda spec may have chosen in place of the target's."""
    target = request.targets[0]
    named = (bound for reason in reasons if isinstance(reason, WrongPython) for bound in bounds_in(reason.python))
    refused = next(named, target.python).minor
    minors = {release.version.minor for release in rules[PYTHONS].values()}
    others = [minor for minor in minors if minor != refused or target.free_threaded]
    for minor in sorted(others, key=lambda minor: (abs(minor - refused), -minor)):
        yield Suggestion(f"use Python 3.{minor}", request.inputs, {"python": f"3.{minor}"})


def _newer_libc(request: Request, reasons: Sequence[Incompatibility]) -> Iterator[Suggestion]:
    needed = {reason.needed for reason in reasons if isinstance(reason, GlibcTooOld)}
    if any(isinstance(reason, NeedsGlibc) for reason in reasons):
        needed.add(Version("2.28"))
    for glibc in sorted(needed):
        yield Suggestion(f"use a system or image with glibc {glibc}", request.inputs, {"glibc": str(glibc)})
