"""`list`: what an environment holds, and whether it fits the target. Nothing in the environment is executed."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from gpuresolve.commands.session import Session
from gpuresolve.host.distributions import recorded_files
from gpuresolve.host.environment import Environment, locate
from gpuresolve.installer.dependents import DependencyGraph, Node
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput

if TYPE_CHECKING:
    from gpuresolve.doctor.inventory import Inventory


@dataclass(frozen=True)
class InstalledPackage:
    name: str
    version: str
    source: Literal["index", "conda", "local"]
    #: The bytes of its files on the disk. None if it keeps no list of them.
    size: int | None
    requested: bool
    dependencies: tuple[str, ...] = ()
    needed_by: tuple[str, ...] = ()
    variant: str | None = None
    #: None where there is nothing to check: it has no GPU code and no fault, or the target has no GPU.
    fits: bool | None = None
    #: The errors that `doctor` finds in it, and its warnings that the build does not fit.
    problems: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {name: list(value) if isinstance(value, tuple) else value for name, value in vars(self).items()}


@dataclass(frozen=True)
class Listing:
    prefix: Path
    targets: tuple[str, ...]
    #: As in a plan: `cuda+12.8`, or `cpu` if the environment holds no GPU build.
    runtime: str
    packages: tuple[InstalledPackage, ...]

    def to_json(self) -> dict[str, Any]:
        own = {"ok": True, "prefix": str(self.prefix), "targets": list(self.targets), "runtime": self.runtime}
        return own | {"packages": [package.to_json() for package in self.packages]}


def list_packages(session: Session) -> Listing:
    """Whether a package fits is decided by `doctor`, so that the two cannot disagree."""
    from gpuresolve.commands.examination import examine
    from gpuresolve.doctor.builds import fits_by_name

    environment = existing_environment(session)
    diagnosis, inventory, _ = examine(session)
    graph = DependencyGraph(environment, session.rules)
    packages, verdicts = [], fits_by_name(inventory)
    for node in sorted(graph.nodes, key=lambda node: node.name):
        variant, names = _gpu_facts(node, inventory)
        faults = (finding for finding in diagnosis.findings if finding.severity == "error" or finding.decided)
        problems = tuple(fault.message for fault in faults if {node.name, *names}.intersection(fault.packages))
        checked = [verdicts[name] for name in names if name in verdicts]
        fits = False if problems else all(checked) if checked else None
        packages.append(replace(describe_node(node, graph, environment), variant=variant, fits=fits, problems=problems))
    return Listing(environment.prefix, diagnosis.targets, str(inventory.runtime or "cpu"), tuple(packages))


def _gpu_facts(node: Node, inventory: "Inventory") -> tuple[str | None, list[str]]:
    """A package's variant, and the distributions that hold its GPU code, as libtorch does for pytorch."""
    if node.record is not None:
        from gpuresolve.resolver.conda.builds import Builds
        from gpuresolve.rules.conda import library_keys

        holders = inventory.of_library(library_keys(inventory.rules).get(node.name))
        builds = Builds(inventory.targets[0].platform, inventory.rules, inventory.index)
        if holders:
            return builds.label(node.record), [holder.name for holder in holders]
    distribution = inventory.named(node.name)
    build = inventory.build_of(distribution) if distribution else None
    variant = build.runtime.variant if build and build.runtime else None
    return variant, [node.name]


def existing_environment(session: Session) -> Environment:
    environment = locate(session.settings)
    if not environment.exists:
        raise BadInput(f"{environment.prefix} is not a Python environment; name one with --prefix")
    return environment


def describe_node(node: Node, graph: DependencyGraph, environment: Environment) -> InstalledPackage:
    if node.record is not None:
        files: list[str] | None = [os.path.join(environment.prefix, path) for path in node.record.files]
        is_local = str(node.record.build).startswith("local_")
    else:
        assert node.wheel and node.wheel.info
        files, is_local = list(recorded_files(node.wheel.info) or ()) or None, node.wheel.version.local == "local"
    users = (user for user in graph.nodes if node in user.needs or node in user.optional)
    return InstalledPackage(
        node.name,
        node.version,
        "local" if is_local else "index" if node.wheel else "conda",
        None if files is None else sum(map(_size, files)),
        node.requested,
        dependencies=tuple(sorted({dependency.name for dependency in graph.brought_by(node)})),
        needed_by=tuple(sorted(user.name for user in users if node in graph.brought_by(user))),
    )


def _size(path: str) -> int:
    try:
        return os.lstat(path).st_size
    except (OSError, ValueError):
        return 0
