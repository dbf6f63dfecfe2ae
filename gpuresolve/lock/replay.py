"""Turns a lock into the plan to install, once it is known to run on the node."""

from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from gpuresolve.build.permission import check_plan_builds
from gpuresolve.fetch.session import Session
from gpuresolve.lock.load import Lock
from gpuresolve.lock.node import Node, has_gpu
from gpuresolve.lock.relocate import relocate
from gpuresolve.lock.validate import gpus_of, validate
from gpuresolve.model.build import CPU
from gpuresolve.model.plan import Plan
from gpuresolve.model.settings import Settings
from gpuresolve.util.errors import BadInput, Refusal


def read_lock(
    path: Path,
    session: Session,
    *,
    python: Path | None = None,
    extras: Sequence[str] = (),
    groups: Sequence[str] = (),
    installed: Container[tuple[str, str]] = (),
) -> Plan:
    """The locked plan, with the machines that it was checked against as its targets.

    `python` is the interpreter of the environment, if that exists. `extras` and `groups` choose among those that
    another tool's lock declares. `installed` holds the names and versions that need no file.
    """
    lock = Lock.load(path)
    if lock.header is None:
        from gpuresolve.lock.foreign import read_foreign

        return read_foreign(lock, session, python, extras, groups, installed)
    if extras or groups:
        raise BadInput(f"{path} declares no extras or dependency groups")
    checked = CheckedLock(lock, Node.find(session, python), session)
    if checked.validation.mismatch:
        raise checked.refusal(str(path))
    plan = checked.accepted(str(path))
    check_plan_builds(plan, session.settings)
    return relocate(plan, session, installed)


class CheckedLock:
    """A lock that gpuresolve wrote, with the result of validating it on a node."""

    def __init__(self, lock: Lock, node: Node, session: Session) -> None:
        assert lock.header
        settings = session.settings
        self.lock, self.node, self._session = lock, node, session
        self.made = with_allowed(lock.plan(session.rules), settings)
        self.targets = node.targets_for(self.made, cpu=settings.cpu or lock.header.cpu)
        self.validation = validate(self.made, self.targets, session.rules)

    def refusal(self, subject: str) -> Refusal:
        assert self.validation.mismatch
        made, present = self.validation.mismatch
        return self.validation.refusal(f"{subject} was made for {made}, {self.node.title} has {present}")

    def accepted(self, subject: str) -> Plan:
        """The plan to install. Says what it is installed for, and checks the local libraries that it relies on."""
        plan = replace(self.made, targets=self.targets, warnings=tuple(dict.fromkeys(self.validation.warnings)))
        plan = replace(plan, on_cpu=is_on_cpu(plan))
        require_runtime(plan, subject, self._session.settings)
        made, note = gpus_of(self.made.targets), self._session.reporter.note
        if self.node.sees_gpu and plan.on_cpu and not self._session.settings.cpu:
            self._session.reporter.warn(f"{subject} was made for the CPU, so it was not checked against any GPU")
        elif self.node.named:
            note(f"taking {subject} for {', '.join(map(str, self.targets))}")
        elif not self.node.sees_gpu and any(map(has_gpu, self.targets)):
            note(f"no GPU in sight: installing for {made}, which {subject} was made for")
        elif self.node.sees_gpu and plan.runtime and not plan.on_cpu and gpus_of(self.targets) != made:
            note(f"{subject} was made for {made}, and runs on this node's {gpus_of(self.node.targets)}")
        if any(package.local for package in plan.packages):
            from gpuresolve.host.local.verification import verify

            verify(plan, self._session)
        return plan


def is_on_cpu(plan: Plan) -> bool:
    return bool(plan.runtime) and not any(target.kinds for target in plan.targets)


def with_allowed(plan: Plan, settings: Settings) -> Plan:
    return replace(plan, allowed=tuple(sorted({*plan.allowed, *map(canonicalize_name, settings.allow)})))


def require_runtime(plan: Plan, subject: str, settings: Settings) -> None:
    """Refuse a lock whose runtime is not the one that `--cuda` or `--rocm` names. The flags cannot change a lock."""
    wanted = settings.runtime
    if wanted and wanted != CPU and plan.runtime and not plan.runtime.agrees(wanted):
        raise Refusal(f"{subject} holds builds for {plan.runtime}, not the {wanted} that was asked for")
