"""`uninstall`: removes packages, and those that only they needed."""

import shlex
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from gpuresolve.commands.listing import InstalledPackage, describe_node, existing_environment
from gpuresolve.commands.session import Session
from gpuresolve.host.environment import Environment
from gpuresolve.installer.dependents import DependencyGraph, Node, closure
from gpuresolve.installer.locking import locked
from gpuresolve.model.plan import Plan
from gpuresolve.requirements.entries import parse_requirement
from gpuresolve.requirements.stacks import expand_stacks
from gpuresolve.rules.libraries import STACKS
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput, Cause, Refusal, WayOut
from gpuresolve.util.schema import did_you_mean


@dataclass(frozen=True)
class Uninstallation:
    """What `uninstall` removed, or would remove under `dry_run`."""

    prefix: Path
    removed: tuple[InstalledPackage, ...]
    changed: bool = False

    def to_json(self) -> dict[str, Any]:
        removed = [package.to_json() for package in self.removed]
        return {"ok": True, "prefix": str(self.prefix), "changed": self.changed, "removed": removed}


def uninstall(names: Sequence[str], session: Session, *, force: bool = False) -> Uninstallation:
    """Raises Refusal if another package still needs one of them. With `force` that is only a warning."""
    if not names:
        raise BadInput("nothing to uninstall: name a package")
    environment, dry_run = existing_environment(session), session.settings.dry_run
    with nullcontext() if dry_run else locked(environment, session.reporter):
        graph = DependencyGraph(environment, session.rules)
        named = [node for name in names for node in _find(name, graph, environment, session)]
        if protected := [node.name for node in named if node in graph.protected]:
            raise Refusal(f"{protected[0]} is part of the environment itself, so it is not removed")
        leaving = _with_orphans(named, graph)
        _check_dependents(named, leaving, graph, session, force)
        unneeded = {dependency for node in leaving for dependency in node.needs} - {*leaving, *graph.protected}
        if kept := {node.name for node in unneeded if node.requested and set(graph.dependents(node)) <= set(leaving)}:
            session.reporter.note(f"keeping {', '.join(sorted(kept))}, which the installer marked as asked for")
        removed = tuple(describe_node(node, graph, environment) for node in leaving)
        if leaving and not dry_run:
            _remove(leaving, graph, environment, session)
    return Uninstallation(environment.prefix, removed, bool(leaving) and not dry_run)


def _find(text: str, graph: DependencyGraph, environment: Environment, session: Session) -> list[Node]:
    """As in pip and uv, a name that is not installed is only a warning, and a version is ignored."""
    name = canonicalize_name(text if graph.find(text) else parse_requirement(text).name)
    stack = [parse_requirement(name)] if name in session.rules[STACKS] else []
    members = [member.name for member in expand_stacks(stack, session.rules)] or [name]
    nodes = [node for member in members for node in graph.find(member)]
    if not nodes and any(installed.name in members for installed in environment.installed()):
        raise Refusal(f"{name} is installed outside {environment.prefix}, which only sees it")
    if not nodes:
        hint = did_you_mean(name, (node.name for node in graph.nodes))
        session.reporter.warn(f"{name} is not installed in {environment.prefix}{hint}")
    return nodes


def _check_dependents(
    named: list[Node], leaving: list[Node], graph: DependencyGraph, session: Session, force: bool
) -> None:
    needed = {node: [user for user in graph.dependents(node) if user not in leaving] for node in named}
    lines = {node: f"{node} is still needed by {', '.join(map(str, users))}" for node, users in needed.items() if users}
    if force:
        for line in lines.values():
            session.reporter.warn(line)
    elif lines:
        prefix = ["--prefix", str(session.settings.prefix)] if session.settings.prefix else []
        names = [node.name for node in named]
        above = [node for node in graph.nodes if node not in named and closure([node], optional=False) & set(named)]
        ways = [("remove them too", [*names, *(node.name for node in above)]), ("break them", ["--force", *names])]
        first, *rest = lines
        raise Refusal(
            lines[first],
            [Cause("still-needed", f"{lines[node]}.", node.name) for node in rest],
            [WayOut(summary, shlex.join(["gpuresolve", "uninstall", *words, *prefix])) for summary, words in ways],
        )


def _with_orphans(named: Sequence[Node], graph: DependencyGraph) -> list[Node]:
    """The named packages, and their dependencies that nobody asked for and that nothing which stays may need."""
    below = closure(named, optional=True)
    staying = (node for node in graph.nodes if node not in below or node.requested or node in graph.protected)
    orphans = below - closure(staying, optional=True, without=named)
    return sorted(orphans, key=lambda node: (node not in named, node.name))


def _remove(leaving: Sequence[Node], graph: DependencyGraph, environment: Environment, session: Session) -> None:
    """Remove the packages. If the wheels cannot be removed, the conda packages are restored."""
    target = session.amended(local="never", python=None).detector.host_target(python=environment.python)
    plan = Plan((target,), None, (), removed=tuple(node.name for node in leaving if node.wheel))
    with ExitStack() as stack:
        if any(node.record for node in leaving):
            from gpuresolve.installer.conda.install import installing, package_of

            staying = tuple(package_of(node.record) for node in graph.nodes if node.record and node not in leaving)
            conda = replace(plan, packages=staying, removed=tuple(node.name for node in leaving if node.record))
            scripts = session.settings.run_link_scripts
            stack.enter_context(installing(conda, environment, session.store, session.rules, run_scripts=scripts))
        if plan.removed:
            session.installer.install(plan, environment)
