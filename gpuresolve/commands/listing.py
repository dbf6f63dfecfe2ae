"""`list`: what an environment holds, and whether it fits the target. Nothing in the environment is executed."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from gpuresolve.fetch.session import Session
from gpuresolve.host.distributions import recorded_files
from gpuresolve.host.environment import Environment, locate
from gpuresolve.installer.dependents import DependencyGraph, Node
from gpuresolve.util.errors import BadInput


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
    #: None where there is nothing to judge: it has no GPU code and no fault, or the target has no GPU.
    fits: bool | None = None
    #: The errors that `doctor` finds in it.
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
    """Whether a package fits is `doctor`'s verdict, so that the two cannot disagree."""
    from gpuresolve.doctor.examination import examine

    environment = existing_environment(session)
    diagnosis, inventory = examine(session)
    graph = DependencyGraph(environment, session.rules)
    packages = []
    for node in sorted(graph.nodes, key=lambda node: node.name):
        distribution = inventory.named(node.name)
        build = inventory.build_of(distribution) if distribution else None
        problems = [
            error.message for error in diagnosis.findings if error.severity == "error" and node.name in error.packages
        ]
        is_judged = inventory.wants_gpu and build is not None and bool(build.runtime or build.has_device_code)
        packages.append(
            replace(
                describe_node(node, graph, environment),
                variant=build.runtime.label if build and build.runtime else None,
                fits=False if problems else is_judged or None,
                problems=tuple(problems),
            )
        )
    return Listing(environment.prefix, diagnosis.targets, str(inventory.runtime or "cpu"), tuple(packages))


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
    return InstalledPackage(
        node.name,
        node.version,
        "local" if is_local else "index" if node.wheel else "conda",
        None if files is None else sum(map(_size, files)),
        node.requested,
        dependencies=tuple(sorted({dependency.name for dependency in (*node.needs, *node.may_need)})),
        needed_by=tuple(sorted(user.name for user in graph.nodes if node in (*user.needs, *user.may_need))),
    )


def _size(path: str) -> int:
    try:
        return os.lstat(path).st_size
    except (OSError, ValueError):
        return 0
