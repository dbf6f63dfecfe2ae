"""Turns a lock into the plan to install, once it is known to run on the node."""

from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from gpuresolve.build.permission import check_plan_builds
from gpuresolve.fetch.session import Session
from gpuresolve.host.targets import choose_targets
from gpuresolve.lock.load import Lock
from gpuresolve.lock.newer_builds import newer_builds_hint
from gpuresolve.lock.node import Node, gpu_tag
from gpuresolve.lock.relocate import relocate
from gpuresolve.lock.validate import gpus_of, validate
from gpuresolve.model.build import CPU
from gpuresolve.model.plan import Plan
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import gpus_in, kinds_in
from gpuresolve.resolver.unchecked import reporting_unchecked
from gpuresolve.util.errors import BadInput, Cause, Refusal


def read_lock(
    path: Path | Lock,
    session: Session,
    *,
    python: Path | None = None,
    extras: Sequence[str] = (),
    groups: Sequence[str] = (),
    default_groups: bool = True,
    installed: Container[tuple[str, str]] = (),
) -> Plan:
    """The locked plan, with the machines that it was checked against as its targets.

    `python` is the interpreter of the environment, if that exists. `extras` and `groups` choose among those that
    the lock declares; with no `groups`, `default_groups` takes the lock's. `installed` holds the names and versions
    that need no file.
    """
    lock = path if isinstance(path, Lock) else Lock.load(path)
    groups = groups or (lock.default_groups if default_groups else ())
    if lock.header is None:
        from gpuresolve.lock.foreign import read_foreign

        return read_foreign(lock, session, python, extras, groups, installed)
    if (extras or groups) and not (lock.extras or lock.groups):
        raise BadInput(f"{lock.path} declares no extras or dependency groups")
    lock.check_declared(extras, groups)
    plan = _environment_for_node(lock, extras, groups, Node.find(session, python), session).accepted(str(lock.path))
    check_plan_builds(plan, session.settings)
    return relocate(plan, session, installed)


def _environment_for_node(
    lock: Lock, extras: Sequence[str], groups: Sequence[str], node: Node, session: Session
) -> "CheckedLock":
    """The environment that suits the node best. If none runs there, the refusal is that of the nearest one."""
    environments = [CheckedLock(environment, node, session) for environment in lock.environments(extras, groups)]
    environments.sort(key=CheckedLock.distance)
    usable = [checked for checked in environments if not checked.validation.mismatch]
    if not usable:
        refusal = environments[0].refusal(str(lock.path))
        if lock.project:
            additions = " ".join(f"--add-target {target}" for target in node.targets)
            refusal.reasons += (Cause("no-target", f"To lock for {node.title} too: gpuresolve lock {additions}"),)
        raise refusal
    if not (node.named or node.sees_gpu) and len({bool(kinds_in(checked.locked.targets)) for checked in usable}) > 1:
        # On a login node either the CPU or a GPU environment may be meant, and this stops to ask which.
        choose_targets(session.detector.without_local())
    return usable[0]


class CheckedLock:
    """A lock that gpuresolve wrote, with the result of validating it on a node."""

    def __init__(self, lock: Lock, node: Node, session: Session) -> None:
        assert lock.header
        settings = session.settings
        self.lock, self.node, self._session = lock, node, session
        self.locked = with_allowed(lock.plan(session.rules), settings)
        self.targets = node.targets_for(self.locked, cpu=settings.cpu or lock.header.cpu)
        self.validation = validate(self.locked, self.targets, session.rules)

    def distance(self) -> tuple[int, ...]:
        """A sort key: of a lock's or a bundle's environments, the one made for the most similar machine comes first."""
        plan, node, settings = self.locked, self.node, self._session.settings
        locked, target, runtime = plan.targets[0], node.targets[0], settings.runtime
        kinds = kinds_in(node.targets) if node.sees_gpu and not settings.cpu else []
        if runtime and runtime != CPU:
            kinds = [runtime.kind]
        has_other_python = locked.python_minor != target.python_minor
        return (
            locked.platform != target.platform,
            bool(locked.musl) != bool(target.musl),
            has_other_python and node.fixes_python,
            kinds_in(plan.targets) != kinds,
            bool(runtime and plan.runtime and not plan.runtime.agrees(runtime)),
            not set(gpus_in(node.targets)) <= set(gpus_in(plan.targets)),
            gpu_tag(target) not in map(gpu_tag, plan.targets),
            len(self.validation.warnings),
            has_other_python,
        )

    def refusal(self, subject: str) -> Refusal:
        assert self.validation.mismatch
        made_for, present = self.validation.mismatch
        return self.validation.refusal(f"{subject} was made for {made_for}, {self.node.title} has {present}")

    def accepted(self, subject: str) -> Plan:
        """The plan to install. Says what it is installed for, and checks the local libraries that it relies on."""
        plan = replace(self.locked, targets=self.targets, warnings=tuple(dict.fromkeys(self.validation.warnings)))
        plan = reporting_unchecked(replace(plan, on_cpu=is_on_cpu(plan)), self._session.settings)
        require_runtime(plan, subject, self._session.settings)
        made_for, note = gpus_of(self.locked.targets), self._session.reporter.note
        if self.node.sees_gpu and plan.on_cpu and not self._session.settings.cpu:
            self._session.reporter.warn(f"{subject} was made for the CPU, so it was not checked against any GPU")
        elif self.node.named:
            note(f"taking {subject} for {', '.join(map(str, self.targets))}")
        elif not self.node.sees_gpu and gpus_in(self.targets):
            note(f"no GPU in sight: installing for {made_for}, which {subject} was made for")
        elif self.node.sees_gpu and plan.runtime and not plan.on_cpu and gpus_of(self.targets) != made_for:
            note(f"{subject} was made for {made_for}, and runs on this node's {gpus_of(self.node.targets)}")
        if (self.node.sees_gpu or self.node.named) and (
            hint := newer_builds_hint(self.locked, self.targets, self._session.index, self._session.rules)
        ):
            note(hint)
        if any(package.local for package in plan.packages):
            from gpuresolve.host.verification import verify

            verify(plan, self._session.detector)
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
