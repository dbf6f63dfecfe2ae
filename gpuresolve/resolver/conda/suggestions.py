"""The changes that might make a conda request work, beyond those that any request can try."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.fetch.conda.records import name_in, version_of
from gpuresolve.model.build import CPU
from gpuresolve.model.target import kinds_in
from gpuresolve.requirements.conda_specs import CondaSpec
from gpuresolve.resolver.conda.incompatibilities import Incompatibilities
from gpuresolve.resolver.conda.pip_part import conda_names, distributions_in
from gpuresolve.resolver.conda.solver import Solver
from gpuresolve.resolver.conda.spec_changes import as_requirement
from gpuresolve.resolver.refusal import Suggestion, Unsolvable, nearest_releases
from gpuresolve.resolver.suggestions import other_runtimes, replacing_arguments
from gpuresolve.rules.conda import library_keys
from gpuresolve.rules.libraries import LIBRARIES, STACKS, library_of
from gpuresolve.util.lenient import bounds_in

_ALSO_PYTHONS = ("==", "<", ">", "~=", "!=")


def add_suggestions(refusal: Unsolvable, solver: Solver) -> None:
    """Give a refusal its groups of alternatives, of each of which the first that solves is offered."""
    candidates, request = solver.candidates, solver.candidates.request
    inputs, groups = request.inputs, []
    if candidates.settings.local == "only":
        groups.append([Suggestion("download what is not installed", inputs, {"local": "prefer"})])
    refused = candidates.conda_request.runtime
    if refused and candidates.conda_request.hint and not request.runtime:
        # A flag overrides a spec such as `cudatoolkit=11.1`.
        runtimes = other_runtimes(request, candidates.rules, refused.line)
        retarget = Suggestion("choose builds for this target", inputs, {"retarget": True})
        groups.append([*(runtimes if kinds_in(request.targets) else ()), retarget])
    for root in (root for root in candidates.roots if root.typed in inputs.requirements):
        meant = () if candidates.records(root.name) else conda_names(root.name, candidates.rules)
        rest = root.typed.removeprefix(name_in(root.typed))
        groups.append([replacing_arguments(request, {root.typed: new + rest}, f"use {new}") for new in meant])
    for root in (root for root in candidates.roots if root.rest and root.typed in inputs.requirements):
        nearest = _nearest(root, solver)
        if root.rest.lstrip().startswith(_ALSO_PYTHONS):
            refusal.nearest[canonicalize_name(name_in(root.typed))] = nearest
        else:
            name, title = name_in(root.typed), solver.decisions.title(root.name)
            groups.append(
                [replacing_arguments(request, {root.typed: f"{name}={new}"}, f"use {title} {new}") for new in nearest]
            )
    # A misspelt name must not be sent on to another registry.
    is_library = all(root.library or root.name in candidates.rules[LIBRARIES] for root in candidates.roots)
    if not any(root.file for root in candidates.roots) and (refusal.incompatibilities or is_library):
        groups.append(list(_as_wheels(solver)))
    refusal.suggestions = tuple(map(tuple, groups))


def _as_wheels(solver: Solver) -> Iterator[Suggestion]:
    """The same request in pip's names. PyPI's package of a conda name may be a placeholder, or a stranger's."""
    candidates = solver.candidates
    inputs, rules = candidates.request.inputs, candidates.rules
    roots = {root.typed: root for root in reversed(candidates.roots)}
    words = []
    for typed in filter(roots.__contains__, inputs.requirements):
        name = name_in(typed)
        if name == "python" and not roots[typed].version:
            continue
        distribution = name if name in rules[STACKS] else _distribution(roots[typed], solver)
        if name == "python" or distribution is None:
            return
        words.append(as_requirement(distribution, roots[typed]))
    settings: dict[str, Any] = {"backend": "pip"}
    if (runtime := candidates.conda_request.runtime) and not candidates.request.runtime:
        settings |= {"cpu": True} if runtime == CPU else {runtime.kind: runtime.number or None}
    if words:
        yield Suggestion("use wheels", replace(inputs, requirements=tuple(words)), settings)


def _distribution(root: CondaSpec, solver: Solver) -> str | None:
    """The name under which pip gets the same thing, if there is one."""
    rules, typed = solver.candidates.rules, name_in(root.typed)
    if library_of(typed, rules):
        return typed
    key = root.library or library_keys(rules).get(root.name)
    library = rules[LIBRARIES].get(key or "")
    if library and (library.request or key in library.distributions):
        return key
    records = solver.candidates.records(root.name)
    return next((name for record in records for name in distributions_in(record, rules)), None)


def _nearest(root: CondaSpec, solver: Solver) -> list[Version]:
    records = solver.candidates.records(root.name)
    incompatibilities = Incompatibilities(solver, roots=[spec for spec in solver.candidates.roots if spec is not root])
    usable = {version_of(record) for record in records if not incompatibilities.against(record)}
    pin = solver.candidates.pin(root)
    return nearest_releases(pin.releases, usable, pin.admitted or bounds_in(root.version or "0"))
