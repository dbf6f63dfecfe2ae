"""`sync`: makes the environment exactly the project's lock, after locking if the lock is missing or stale."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from gpuresolve.commands.deploy import Installation, deploy
from gpuresolve.commands.flags import solving_flags, warn_of_other_backend, warn_of_unused, without_flags
from gpuresolve.commands.project import memory
from gpuresolve.commands.project.layout import LOCK
from gpuresolve.commands.project.locking import Locker, ProjectLock, earlier_lock
from gpuresolve.commands.session import Session
from gpuresolve.commands.targets import TARGET_SETTINGS
from gpuresolve.host.environment import Environment, locate
from gpuresolve.installer.changes import compare
from gpuresolve.installer.dependents import DependencyGraph, Node, editable_folder
from gpuresolve.installer.locking import locked
from gpuresolve.installer.reinstall import repair_interpreter, with_reinstalls
from gpuresolve.lock.load import Lock
from gpuresolve.model.plan import Package, Plan, has_conda_part
from gpuresolve.model.request import Inputs
from gpuresolve.model.settings import NO_RUNTIME
from gpuresolve.rules.loader import Rules
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.schema import encode


@dataclass(frozen=True)
class Synchronization:
    """What `sync` did. The plan's `removed` names the packages that the lock does not hold."""

    installation: Installation
    #: Set if the project had to be locked first.
    lock: ProjectLock | None = None

    @property
    def ok(self) -> bool:
        return self.installation.ok

    def to_json(self) -> dict[str, Any]:
        changes = self.lock.changes if self.lock else None
        return self.installation.to_json() | {
            "removed": list(self.installation.plan.removed),
            "locked": self.lock is not None,
            "changes": None if changes is None else changes.to_json(),
        }


def sync(
    session: Session,
    *,
    extras: Sequence[str] = (),
    groups: Sequence[str] = (),
    all_extras: bool = False,
    all_groups: bool = False,
    default_groups: bool = True,
    locked_only: bool = False,
    frozen: bool = False,
    on_lock: Callable[[ProjectLock], None] = lambda lock: None,
    on_plan: Callable[[Plan], None] = lambda plan: None,
) -> Synchronization:
    """`locked_only` refuses a stale lock, and `frozen` takes the lock without looking at the project."""
    environment, dry_run = locate(session.settings), session.settings.dry_run
    if environment.exists and not (environment.is_venv or environment.is_conda):
        raise BadInput(f"{environment.prefix} is a Python installation, and sync would remove its packages; use a venv")
    lock, relocked = _current_lock(environment, session, locked_only, frozen)
    if relocked:
        on_lock(relocked)
    else:
        made_with = lock.project.settings if lock.project else {}
        given = solving_flags(session)
        unused = (name for name, value in given.items() if encode(value) != made_with.get(name))
        warn_of_unused(unused, f"{LOCK} is installed as it is until gpuresolve lock changes it", session)
    # The lock's files may be in the places that it was made from. Its runtime flags are not recalled.
    recalled = memory.recall_settings(session, lock)[0]
    session = recalled.amended(**{name: getattr(session.settings, name) for name in NO_RUNTIME})
    session = session.with_pip_config()
    always = lock.project.inputs if lock.project else {}
    extras = lock.extras if all_extras else _not_always_installed(extras, always.get("extras", ()))
    groups = lock.groups if all_groups else _not_always_installed(groups, always.get("groups", ()))
    with nullcontext() if dry_run else locked(environment, session.reporter):
        if not dry_run:
            repair_interpreter(environment, session.settings, session.store)
        plan = session.lock_reader.read(
            lock,
            python=environment.python,
            extras=extras,
            groups=(*groups, *(lock.default_groups if default_groups else ())),
            default_groups=False,
            installed={(installed.name, str(installed.version)) for installed in environment.installed()},
        )
        warn_of_other_backend(plan, LOCK, session)
        graph = DependencyGraph(environment, session.rules) if environment.exists else None
        plan = _removing_extraneous(plan, graph, environment) if graph else plan
        plan = with_reinstalls(plan, environment, session.settings, session.installer)
        reinstalls = session.settings.reinstall or session.settings.reinstall_package
        on_plan(_marking_kept(plan, graph.nodes, session.rules) if graph and not reinstalls else plan)
        installation = Installation(plan, environment.prefix) if dry_run else deploy(plan, environment, session)
    return Synchronization(installation, relocked)


def extraneous_packages(plan: Plan, graph: DependencyGraph) -> Iterator[Node]:
    """The installed packages that are not in the plan. Conda packages count only if the plan has some."""
    planned = {(canonicalize_name(package.name), package.record is None) for package in plan.packages}
    for node in graph.nodes:
        is_planned = (canonicalize_name(node.name), bool(node.wheel)) in planned
        if (node.wheel or has_conda_part(plan)) and not is_planned and node not in graph.protected:
            yield node


def _current_lock(
    environment: Environment, session: Session, locked_only: bool, frozen: bool
) -> tuple[Lock, ProjectLock | None]:
    upgrades = session.settings.upgrade or bool(session.settings.upgrade_package)
    if sum((locked_only, frozen, upgrades)) > 1:
        raise BadInput("give only one of --locked, --frozen and an upgrade")
    earlier = earlier_lock(session)
    if frozen and earlier is None:
        raise BadInput(f"--frozen needs a {LOCK}, and this folder has none; run gpuresolve lock")
    # A lock from `resolve` or from another tool does not say what it was made from, and is not ours to replace.
    if earlier and (frozen or not (earlier.project or upgrades)):
        return earlier, None
    if earlier:
        # Flags that name a machine or a runtime choose among the lock's environments, and do not change the lock.
        session = without_flags(session, (*TARGET_SETTINGS, *NO_RUNTIME))
        # Nor is a lock stale because its files are to come from a mirror.
        remembered = Locker(Inputs(), without_flags(session, memory.RESOLVER_SETTINGS), earlier)
        if locked_only:
            remembered.require_current()
        if not (upgrades or remembered.stale_reasons()):
            return earlier, None
    locker = Locker(Inputs(), session, earlier, python=None if earlier else environment.python)
    if locked_only:
        locker.require_current()
    relocked, lock = locker.lock()
    return lock, relocked


def _not_always_installed(names: Sequence[str], always: Sequence[str]) -> tuple[str, ...]:
    """An extra or a group that `lock` was given by name is always installed, so asking for it changes nothing."""
    return tuple(name for name in names if canonicalize_name(name) not in map(canonicalize_name, always))


def _removing_extraneous(plan: Plan, graph: DependencyGraph, environment: Environment) -> Plan:
    """The plan, which now removes every other package. An editable install of the project itself stays."""
    here = Path.cwd().resolve().as_uri()
    removed = [
        node for node in extraneous_packages(plan, graph) if not (node.wheel and editable_folder(node.wheel) == here)
    ]
    notes = plan.notes
    if environment.is_conda and not has_conda_part(plan):
        notes += (f"{LOCK} holds only wheels, so the conda packages of {environment.prefix} stay",)
    return replace(plan, removed=tuple(sorted({node.name for node in removed})), notes=notes)


def _marking_kept(plan: Plan, nodes: Sequence[Node], rules: Rules) -> Plan:
    """The plan for display, in which what needs no change is marked as kept."""
    records = {(node.name, node.version, str(node.record.build)) for node in nodes if node.record}
    wheels = {node.name: node.wheel for node in nodes if node.wheel}
    added = compare(plan, wheels, rules).added

    def is_installed(package: Package) -> bool:
        if package.record is None:
            return package not in added
        return (package.name, package.version, package.record.get("build")) in records

    return replace(plan, packages=tuple(replace(package, kept=is_installed(package)) for package in plan.packages))
