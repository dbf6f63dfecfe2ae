"""Splits a plan into image layers: the large and stable first, so that a small change rebuilds only the last."""

import re
from dataclasses import replace

from gpuresolve.lock.validate import library_in
from gpuresolve.model.plan import Package, Plan
from gpuresolve.rules.loader import Rules
from gpuresolve.util.dataclass import dataclass

OWN_LAYER_BYTES = 50_000_000
MAX_OWN_LAYERS = 24

# What is built on something else comes after it. Large packages with no GPU code go last.
_ROLES = ("library", "compiler", "binding", "framework", "extension", None)


@dataclass(frozen=True)
class Layer:
    name: str
    adds: tuple[Package, ...]


def early_layers(plan: Plan, rules: Rules) -> list[Layer]:
    """The layers before the last one, which completes the environment."""
    roles = {package.name: _role(package, rules) for package in plan.packages}
    movable = [package for package in plan.packages if _stands_alone(package)]
    large = sorted((p for p in movable if _size(p) >= OWN_LAYER_BYTES), key=_size, reverse=True)[:MAX_OWN_LAYERS]
    small = [p for p in movable if p not in large and roles[p.name] in ("library", "compiler")]
    layers: list[Layer] = []
    for source in ("conda", "index"):
        ordered = sorted((p for p in large if p.source == source), key=lambda p: (_ROLES.index(roles[p.name]), p.name))
        part = [Layer(re.sub(r"[^a-z0-9]+", "-", package.name.lower()), (package,)) for package in ordered]
        if rest := tuple(package for package in small if package.source == source):
            libraries = sum(roles[package.name] in ("library", "compiler") for package in ordered)
            part.insert(libraries, Layer("gpu-libraries", rest))
        if part and source == "index" and (python := _conda_python(plan)):
            part.insert(0, Layer("python", python))
        layers += part
    return [replace(layer, name=f"{number:02}-{layer.name}") for number, layer in enumerate(layers, 1)]


def plan_up_to(layers: list[Layer], plan: Plan) -> Plan:
    """The lock of the last of `layers`. It names nothing that a later layer holds, or it would change with that."""
    packages = {(p.source, p.name): replace(p, dependencies=()) for layer in layers for p in layer.adds}
    return replace(plan, packages=tuple(packages.values()), requirements=(), partial=True, variables={})


def _size(package: Package) -> int:
    return (package.file.size or 0) if package.file else 0


def _role(package: Package, rules: Rules) -> str | None:
    library = library_in(package, rules)
    return library[1].role if library else "library" if package.build and package.build.runtime else None


def _stands_alone(package: Package) -> bool:
    """Whether it can be installed before its dependencies: conda needs Python in order to place a noarch package."""
    if package.source == "conda":
        return not (package.record or {}).get("noarch")
    return not package.needs_building


def _conda_python(plan: Plan) -> tuple[Package, ...]:
    """Python and all that it depends on, which wheels are installed into."""
    conda = {package.name: package for package in plan.packages if package.source == "conda"}
    reached: dict[str, Package] = {}
    waiting = ["python"]
    while waiting:
        if (name := waiting.pop()) in conda and name not in reached:
            reached[name] = conda[name]
            waiting += conda[name].dependencies
    return tuple(reached.values())
