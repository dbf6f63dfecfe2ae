"""The changes that might make a conda request work, beyond those that any request can try."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.fetch.conda.records import name_in, version_of
from gpuresolve.model.build import CPU
from gpuresolve.model.request import Inputs
from gpuresolve.resolver.conda.incompatibilities import Incompatibilities
from gpuresolve.resolver.conda.pip_part import distributions_in
from gpuresolve.resolver.conda.solver import Solver
from gpuresolve.resolver.conda.specs import CondaSpec
from gpuresolve.resolver.pypi.refusal import Unsolvable
from gpuresolve.resolver.pypi.runtimes import gpu_kinds, known_runtimes
from gpuresolve.resolver.suggestions import Suggestion
from gpuresolve.rules.conda import library_keys
from gpuresolve.rules.libraries import LIBRARIES, STACKS, library_of

_ALSO_PYTHONS = ("==", "<", ">", "~=", "!=")


def propose(refusal: Unsolvable, solver: Solver) -> None:
    """Give a refusal its groups of alternatives, of each of which the first that solves is offered."""
    candidates = solver.candidates
    inputs, groups = candidates.request.inputs, []
    if candidates.session.settings.local == "only":
        groups.append([_suggestion("download what is not installed", inputs, local="prefer")])
    groups.append(list(_other_runtimes(solver)))
    for root in (root for root in candidates.roots if root.rest and root.typed in inputs.requirements):
        nearest = _nearest(root, solver)
        if root.rest.lstrip().startswith(_ALSO_PYTHONS):
            refusal.nearest[canonicalize_name(name_in(root.typed))] = nearest
        else:
            groups.append([_other_release(root, version, solver) for version in nearest])
    # A misspelt name must not be sent on to another registry.
    is_library = all(root.library or root.name in candidates.session.rules[LIBRARIES] for root in candidates.roots)
    if not any(root.file for root in candidates.roots) and (refusal.obstacles or is_library):
        groups.append(list(_as_wheels(solver)))
    refusal.proposals = tuple(map(tuple, groups))


def _suggestion(summary: str, inputs: Inputs, **settings: Any) -> Suggestion:
    return Suggestion(lambda plan: summary, inputs, settings)


def _as_wheels(solver: Solver) -> Iterator[Suggestion]:
    """The same request in pip's names. PyPI's package of a conda name may be a placeholder, or a stranger's."""
    candidates = solver.candidates
    inputs, rules = candidates.request.inputs, candidates.session.rules
    words = []
    for typed in inputs.requirements:
        roots = [root for root in candidates.roots if root.typed == typed]
        if name_in(typed) in rules[STACKS]:
            words.append(_as_requirement(name_in(typed), roots[0]))
        elif roots and name_in(typed) != "python":
            name = _distribution(roots[0], solver)
            if name is None:
                return
            words.append(_as_requirement(name, roots[0]))
        elif roots and roots[0].version:
            return
    settings: dict[str, Any] = {"backend": "pip"}
    if (runtime := candidates.conda_request.runtime) and not candidates.request.runtime:
        settings |= {"cpu": True} if runtime == CPU else {runtime.kind: runtime.number or None}
    if words:
        yield _suggestion("use wheels", replace(inputs, requirements=tuple(words)), **settings)


def _distribution(root: CondaSpec, solver: Solver) -> str | None:
    """The name under which pip gets the same thing, if there is one."""
    rules, typed = solver.candidates.session.rules, name_in(root.typed)
    if library_of(typed, rules):
        return typed
    key = root.library or library_keys(rules).get(root.name)
    library = rules[LIBRARIES].get(key or "")
    if library and (library.request or key in library.distributions):
        return key
    records = solver.candidates.records(root.name)
    return next((name for record in records for name in distributions_in(record, rules)), None)


def _as_requirement(name: str, root: CondaSpec) -> str:
    """conda's `=2.5` is pip's `==2.5.*`."""
    clauses = (root.version or "").split(",") if root.version not in (None, "*") else []
    return name + ",".join(f"=={clause}" if clause[:1].isdigit() else clause for clause in clauses)


def _other_runtimes(solver: Solver) -> Iterator[Suggestion]:
    """A flag sets a wish such as `cudatoolkit=11.1` aside."""
    conda_request, request = solver.candidates.conda_request, solver.candidates.request
    if conda_request.hint is None or request.runtime:
        return
    for kind in gpu_kinds(request):
        for runtime in known_runtimes(kind, solver.candidates.session.rules):
            if not (conda_request.runtime and conda_request.runtime.agrees(runtime)):
                yield _suggestion(f"use {runtime.title}", request.inputs, **{kind: runtime.number})
    yield _suggestion("choose builds for this target", request.inputs, retarget=True)


def _nearest(root: CondaSpec, solver: Solver) -> list[Version]:
    """The releases that could be installed, closest to those asked for first."""
    records = solver.candidates.records(root.name)
    obstacles = Incompatibilities(solver, solver.broad_runtime(), without=root)
    places = {version: place for place, version in enumerate(sorted(set(map(version_of, records))))}
    asked = {places[version_of(record)] for record in records if root.in_any_build.matches(record)}
    bounds = map(Version, re.findall(r"\d+(?:\.\d+)*", root.version or "0"))
    asked = asked or {sum(version < bound for version in places) for bound in bounds} or {len(places)}
    fitting = {version_of(record) for record in records if not obstacles.against(record)}
    return sorted(
        fitting, key=lambda version: (min(abs(places[version] - place) for place in asked), -places[version])
    )[:2]


def _other_release(root: CondaSpec, version: Version, solver: Solver) -> Suggestion:
    inputs, word = solver.candidates.request.inputs, f"{name_in(root.typed)}={version}"
    words = tuple(word if typed == root.typed else typed for typed in inputs.requirements)
    return _suggestion(f"use {solver.judge.title(root.name)} {version}", replace(inputs, requirements=words))
