"""`lock`: solves the project in the current folder for all its targets, unless the lock is only to be checked."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomli_w

from gpuresolve.commands.flags import warn_of_idle_upgrades
from gpuresolve.commands.project import memory
from gpuresolve.commands.project.layout import LOCK, find_project
from gpuresolve.commands.project.summary import summarize
from gpuresolve.commands.session import Session
from gpuresolve.commands.targets import for_targets
from gpuresolve.host.environment import locate
from gpuresolve.host.targets import choose_targets
from gpuresolve.lock.compare import Changes, Contents, compare
from gpuresolve.lock.load import Lock
from gpuresolve.lock.tables import PROJECT_FORMAT, PROJECT_TOOL, ProjectTable
from gpuresolve.lock.universal import environment_marker, universal_document
from gpuresolve.lock.write import publishable, report_limits
from gpuresolve.model.plan import Plan
from gpuresolve.model.request import Inputs
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput, Cause, Refusal
from gpuresolve.util.files import write_atomically
from gpuresolve.util.reporter import Reporter
from gpuresolve.util.schema import encode

_MAX_REASONS = 8


@dataclass(frozen=True)
class ProjectLock:
    """A project's lock, after `lock` has written or checked it."""

    path: Path
    #: One for each environment, with all extras and groups.
    plans: tuple[Plan, ...]
    #: How it differs from the lock that it replaced. None if there was none, or if it was only checked.
    changes: Changes | None = None
    #: Whether the file differs from before. False under `dry_run`.
    changed: bool = False

    def to_json(self) -> dict[str, Any]:
        environments = [plan.to_json() for plan in self.plans]
        packages = {str(package): package for plan in environments for package in plan["packages"]}
        return {
            "ok": True,
            "lock": str(self.path),
            "changed": self.changed,
            "targets": [tag for plan in environments for tag in plan["targets"]],
            "packages": list(packages.values()),
            "environments": environments,
            "changes": None if self.changes is None else self.changes.to_json(),
        }


def lock_project(
    inputs: Inputs, session: Session, *, check: bool = False, add_targets: Sequence[str] = (), fresh: bool = False
) -> ProjectLock:
    """Write pylock.toml. With `check`, raise Refusal if it is stale. `fresh` forgets its inputs, flags and targets."""
    if check and (session.settings.upgrade or session.settings.upgrade_package):
        raise BadInput("--check changes nothing, so it takes no upgrade; --dry-run shows what one would change")
    earlier = earlier_lock(session)
    locker = Locker(
        inputs, session, earlier, add_targets=add_targets, fresh=fresh, python=locate(session.settings).python
    )
    if not check:
        return locker.lock()[0]
    locker.require_current()
    assert earlier
    return ProjectLock(LOCK, tuple(environment.plan(session.rules) for environment in earlier.environments()))


def earlier_lock(session: Session) -> Lock | None:
    """The folder's lock. A damaged one is refused, because it holds the targets, unless `--upgrade` is given."""
    if not LOCK.is_file() or not LOCK.stat().st_size:
        return None
    try:
        return Lock.load(LOCK)
    except BadInput as error:
        if not session.settings.upgrade:
            raise BadInput(f"{error}; it is left as it is, so restore it or delete it") from error
        session.reporter.warn(f"{error}; all that it holds is replaced")
        return None


class Locker:
    """Compares the project with its lock, and locks it. `python` is its environment's interpreter, if there is one."""

    def __init__(
        self,
        inputs: Inputs,
        session: Session,
        earlier: Lock | None,
        *,
        add_targets: Sequence[str] = (),
        fresh: bool = False,
        python: Path | None = None,
    ) -> None:
        remembered = None if fresh else earlier
        inputs = memory.recall_inputs(inputs, remembered)
        self._earlier, self._project = earlier, find_project(inputs)
        self.session, flags = memory.recall_settings(session, remembered)
        self._machines = memory.recall_targets(self._project, self.session, remembered, add_targets, python)
        tags = tuple(self._machines)
        quiet = for_targets(self.session, tags).amended(local="never").reporting_to(Reporter())
        self._table = ProjectTable(
            format=PROJECT_FORMAT,
            targets=tags,
            inputs=memory.inputs_to_remember(inputs),
            settings=flags,
            summary=summarize(self._project, choose_targets(quiet.detector), self.session),
        )

    def stale_reasons(self) -> list[str]:
        """How the project differs from what was locked. New releases on an index do not make a lock stale."""
        if self._earlier is None:
            return [f"There is no {LOCK}."]
        if self._earlier.project is None:
            return ["It was not written by gpuresolve lock, so it does not say what it was made from."]
        old, new = set(_facts(self._earlier.project)), set(_facts(self._table))
        return [*(f"New: {fact}" for fact in sorted(new - old)), *(f"Gone: {fact}" for fact in sorted(old - new))]

    def require_current(self) -> None:
        if reasons := self.stale_reasons():
            if len(reasons) > _MAX_REASONS:
                reasons[_MAX_REASONS - 1 :] = [f"And {len(reasons) - _MAX_REASONS + 1} more."]
            causes = [Cause("stale-lock", reason) for reason in reasons]
            raise Refusal(f"{LOCK} is {'stale' if self._earlier else 'missing'}; run gpuresolve lock", causes)

    def lock(self) -> tuple[ProjectLock, Lock]:
        from gpuresolve.commands.project.solving import ProjectSolver

        session, project, earlier = self.session, self._project, self._earlier
        solved = ProjectSolver(project, self._machines, earlier, session).environments()
        environments = [replace(environment, plan=session.with_hashes(environment.plan)) for environment in solved]
        plans = tuple(environment.plan for environment in environments)
        document = universal_document(environments, project.optional, project.default_groups, Path(), session.settings)
        document["tool"][PROJECT_TOOL] = publishable(encode(self._table))
        lock, text = Lock.parse(document, LOCK), tomli_w.dumps(document).encode()
        changes = None
        if earlier:
            changes = compare(Contents.of_loaded(earlier, session.rules), Contents.of_loaded(lock, session.rules))
            if len(self._table.targets) < len(memory.targets_in(earlier)):
                session.reporter.warn(f"{LOCK} loses targets; --add-target adds one and keeps the others")
        is_new = not (LOCK.is_file() and LOCK.read_bytes().replace(b"\r\n", b"\n") == text)
        if changed := is_new and not session.settings.dry_run:
            write_atomically(LOCK, text)
            report_limits([package for plan in plans for package in plan.packages], LOCK, session.reporter)
        self._report(plans)
        return ProjectLock(LOCK, plans, changes, changed), lock

    def _report(self, plans: Sequence[Plan]) -> None:
        from gpuresolve.commands.project.alignment import differences

        reporter, rules, conflicting = self.session.reporter, self.session.rules, self._project.conflicting
        if self._project.is_package and self._earlier is None and not self._project.inputs.editables:
            reporter.note("the project itself is not locked, only its dependencies; gpuresolve lock -e . adds it")
        if conflicting:
            flags = ", ".join(f"--{name}" for name in conflicting.each())
            reporter.warn(f"extras and groups that conflict are not locked; to lock one, choose from {flags}")
        warn_of_idle_upgrades(plans, self.session, "locked")
        for name, versions in differences(plans, rules).items():
            reporter.note(f"the targets have no {name} in common, and get {' and '.join(map(str, sorted(versions)))}")
        first: dict[str, Plan] = {}
        for plan in plans:
            if (shown := first.setdefault(environment_marker(plan.targets[0]), plan)) is not plan:
                reporter.note(
                    f"pip and uv cannot tell {plan.targets[0]} from {shown.targets[0]}, whose builds they take"
                )


def _facts(table: ProjectTable) -> Iterator[str]:
    yield from table.summary
    yield from ("target " + re.sub(r"(python\+3\.\d+)\.\d+", r"\1", tag) for tag in table.targets)
    yield from (f"--{name.replace('_', '-')} {value}" for name, value in table.settings.items())
