"""Splits a plan into image layers: the large and stable first, so that a small change rebuilds only the last."""

import re
from dataclasses import replace

from gpuresolve.lock.validate import rule_in
from gpuresolve.model.plan import Package, Plan
from gpuresolve.rules.loader import Rules
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.graphs import reachable

OWN_LAYER_BYTES = 50_000_000
MAX_OWN_LAYERS = 24

# What is built on something else comes after it. Large packages with no GPU code go last.
_LIBRARY_ROLES = ("library", "compiler")
_ROLES = (*_LIBRARY_ROLES, "binding", "framework", "extension", None)


@dataclass(frozen=True)
class Layer:
    name: str
    adds: tuple[Package, ...]


def early_layers(plan: Plan, rules: Rules) -> list[Layer]:
    """The layers before the last one, which completes the environment."""
    roles = {package.name: _role(package, rules) for package in plan.packages}
    movable = [package for package in plan.packages if _can_precede_dependencies(package)]
    large = [package for package in movable if _size(package) >= OWN_LAYER_BYTES]
    large = sorted(large, key=_size, reverse=True)[:MAX_OWN_LAYERS]
    small = [package for package in movable if package not in large and roles[package.name] in _LIBRARY_ROLES]
    large.sort(key=lambda package: (_ROLES.index(roles[package.name]), package.name))
    layers: list[Layer] = []
    for source in ("conda", "index"):
        ordered = [package for package in large if package.source == source]
        of_source = [Layer(re.sub(r"[^a-z0-9]+", "-", package.name.lower()), (package,)) for package in ordered]
        if rest := tuple(package for package in small if package.source == source):
            libraries = sum(roles[package.name] in _LIBRARY_ROLES for package in ordered)
            of_source.insert(libraries, Layer("gpu-libraries", rest))
        if of_source and source == "index" and (python := _conda_python(plan)):
            of_source.insert(0, Layer("python", python))
        layers += of_source
    return [replace(layer, name=f"{number:02}-{layer.name}") for number, layer in enumerate(layers, 1)]


def plan_up_to(layers: list[Layer], plan: Plan) -> Plan:
    """The lock of the last of `layers`. It names nothing that a later layer holds, or it would change with that."""
    packages = {(new.source, new.name): replace(new, dependencies=()) for layer in layers for new in layer.adds}
    return replace(plan, packages=tuple(packages.values()), requirements=(), partial=True, variables={})


def _size(package: Package) -> int:
    return (package.file.size or 0) if package.file else 0


def _role(package: Package, rules: Rules) -> str | None:
    library = rule_in(package, rules)
    return library.role if library else "library" if package.runtime else None


def _can_precede_dependencies(package: Package) -> bool:
    """Whether it can be installed before its dependencies: conda needs Python in order to place a noarch package."""
    if package.source == "conda":
        return not (package.record or {}).get("noarch")
    return not package.needs_building


def _conda_python(plan: Plan) -> tuple[Package, ...]:
    """Python and all that it depends on, which wheels are installed into."""
    conda = {package.name: package for package in plan.packages if package.source == "conda"}
    names = reachable(["python"], lambda name: conda[name].dependencies if name in conda else ())
    return tuple(conda[name] for name in names if name in conda)
