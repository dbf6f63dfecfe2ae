"""Turns a lock into the plan to install, once it is known to run on the node."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gpuresolve.build.permission import check_plan_builds
from gpuresolve.host.detect.machine import HostDetector
from gpuresolve.host.targets import choose_targets
from gpuresolve.lock.load import Lock
from gpuresolve.lock.newer_builds import newer_builds_hint
from gpuresolve.lock.node import Node, gpu_tag
from gpuresolve.lock.validate import describe_gpus, is_on_cpu, require_runtime, validate, with_allowed
from gpuresolve.model.build import CPU
from gpuresolve.model.plan import Plan
from gpuresolve.model.settings import Settings, names_python
from gpuresolve.model.target import gpus_in, kinds_in
from gpuresolve.resolver.unchecked import with_unchecked_warnings
from gpuresolve.rules.index import VariantIndex
from gpuresolve.rules.loader import Rules
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import Cause, Refusal
from gpuresolve.util.reporter import Reporter

if TYPE_CHECKING:
    from gpuresolve.fetch.inspection import Inspector


class CheckedLock:
    """A lock that gpuresolve wrote, with the result of validating it on a node."""

    def __init__(self, lock: Lock, node: Node, settings: Settings, rules: Rules) -> None:
        assert lock.header
        self.lock, self.node, self._settings = lock, node, settings
        self.locked = with_allowed(lock.plan(rules), settings)
        self.targets = node.targets_for(self.locked, cpu=settings.cpu or lock.header.cpu)
        self.validation = validate(self.locked, self.targets, rules)

    @property
    def leaves_gpu_unused(self) -> bool:
        """Whether the node has a GPU, and only the lock says that it is to be ignored. That is worth a warning."""
        return self.node.sees_gpu and not self._settings.cpu and is_on_cpu(replace(self.locked, targets=self.targets))

    def distance(self) -> tuple[int, ...]:
        """A sort key: of a lock's or a bundle's environments, the one made for the most similar machine comes first."""
        plan, node, settings = self.locked, self.node, self._settings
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
        refusal = self.validation.refusal(f"{subject} was made for {made_for}, {self.node.title} has {present}")
        if present.startswith("python+") and not (self._settings.python or self._settings.target):
            advice = (
                "That is the existing environment's Python. Delete the environment, or name a new one with --prefix."
            )
            refusal.reasons += (Cause("python", advice),)
        return refusal


def best_first(environments: Iterable[Lock], node: Node, settings: Settings, rules: Rules) -> list[CheckedLock]:
    """Those that run on the node, and then the rest. `install` takes the first, and `doctor` reports on it."""
    checked = (CheckedLock(environment, node, settings, rules) for environment in environments)
    return sorted(checked, key=lambda each: (bool(each.validation.mismatch), each.distance()))


@dataclass(frozen=True)
class LockReader:
    settings: Settings
    rules: Rules
    index: VariantIndex
    reporter: Reporter
    detector: HostDetector
    #: `Relocator.relocate`.
    relocate: Callable[[Plan, Container[tuple[str, str]]], Plan]
    #: It is called only for another tool's lock, which says nothing about GPUs.
    inspector: Callable[[], "Inspector"]

    def read(
        self,
        path: Path | Lock,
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
        groups = lock.selected_groups(groups) if default_groups else groups
        lock.check_declared(extras, groups)
        if lock.header is None:
            from gpuresolve.lock.foreign import select_foreign, validate_foreign

            targets = choose_targets(self.detector, python=python)
            plan = select_foreign(lock, targets, extras, groups, any_python=not (python or names_python(self.settings)))
            check_plan_builds(plan, self.settings)
            return validate_foreign(self.relocate(plan, installed), lock, self.settings, self.inspector())
        checked = self._environment_for_node(lock, extras, groups, Node.find(self.detector, python))
        plan = self.accept(checked, str(lock.path))
        check_plan_builds(plan, self.settings)
        return self.relocate(plan, installed)

    def _environment_for_node(
        self, lock: Lock, extras: Sequence[str], groups: Sequence[str], node: Node
    ) -> CheckedLock:
        """The environment that suits the node best. If none runs there, the refusal is that of the nearest one."""
        environments = best_first(lock.environments(extras, groups), node, self.settings, self.rules)
        usable = [checked for checked in environments if not checked.validation.mismatch]
        if not usable:
            refusal = environments[0].refusal(str(lock.path))
            if lock.project:
                additions = " ".join(f"--add-target {target}" for target in node.targets)
                refusal.reasons += (Cause("no-target", f"To lock for {node.title} too: gpuresolve lock {additions}"),)
            raise refusal
        mixes_cpu_and_gpu = len({bool(kinds_in(checked.locked.targets)) for checked in usable}) > 1
        if mixes_cpu_and_gpu and not (node.named or node.sees_gpu):
            # On a login node either the CPU or a GPU environment may be meant, and this stops to ask which.
            choose_targets(self.detector.without_local())
        return usable[0]

    def accept(self, checked: CheckedLock, subject: str) -> Plan:
        """The plan to install. Says what it is installed for, and checks the local libraries that it relies on."""
        node, warnings = checked.node, tuple(dict.fromkeys(checked.validation.warnings))
        plan = replace(checked.locked, targets=checked.targets, warnings=warnings)
        plan = with_unchecked_warnings(replace(plan, on_cpu=is_on_cpu(plan)), self.settings)
        require_runtime(plan, subject, self.settings)
        made_for, note = describe_gpus(checked.locked.targets), self.reporter.note
        if checked.leaves_gpu_unused:
            self.reporter.warn(f"{subject} was made for the CPU, so it was not checked against any GPU")
        elif node.named:
            note(f"taking {subject} for {', '.join(map(str, checked.targets))}")
        elif not node.sees_gpu and gpus_in(checked.targets):
            note(f"no GPU in sight: installing for {made_for}, which {subject} was made for")
        elif node.sees_gpu and plan.runtime and not plan.on_cpu and describe_gpus(checked.targets) != made_for:
            note(f"{subject} was made for {made_for}, and runs on this node's {describe_gpus(node.targets)}")
        if (node.sees_gpu or node.named) and (
            hint := newer_builds_hint(checked.locked, checked.targets, self.index, self.rules)
        ):
            note(hint)
        if any(package.local for package in plan.packages):
            from gpuresolve.host.verification import verify

            verify(plan, self.detector)
        return plan
