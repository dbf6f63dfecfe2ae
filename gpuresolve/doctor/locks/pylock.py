"""Selects from a pylock.toml, whether gpuresolve or another tool wrote it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpuresolve.doctor.locks.selection import Choices, Selection
from gpuresolve.lock.foreign import select_foreign
from gpuresolve.lock.load import Lock
from gpuresolve.lock.node import Node, with_python_of
from gpuresolve.lock.replay import best_first
from gpuresolve.model.plan import Plan
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import Target
from gpuresolve.rules.loader import Rules
from gpuresolve.util.errors import Refusal


class Pylock:
    def __init__(self, path: Path, settings: Settings, rules: Rules) -> None:
        lock = Lock.load(path)
        # Another tool may install a lock that gpuresolve would not. Of our own, `install` must accept every file.
        self._lock = lock if lock.header else replace(lock, to_install=False)
        self._settings, self._rules = settings, rules

    def select(self, target: Target, choices: Choices) -> Iterator[Selection]:
        self._lock.check_declared(choices.extras, choices.groups)
        yield from (self._own if self._lock.header else self._foreign)(target, choices)

    def _own(self, target: Target, choices: Choices) -> Iterator[Selection]:
        environments = self._lock.environments(choices.extras, self._lock.selected_groups(choices.groups))
        checked = best_first(environments, Node.of((target,), self._settings), self._settings, self._rules)
        best = checked[0]
        if best.validation.mismatch and not best.validation.causes:
            locked = (each.locked.targets[0] for each in checked)
            made = dict.fromkeys(f"{each.platform}-python+{each.python_minor}" for each in locked)
            yield Selection(target, unsupported=f"it was made for {' and '.join(made)}")
        else:
            yield Selection(with_python_of(best.targets[0], target), best.locked.packages, own=best)

    def _foreign(self, target: Target, choices: Choices) -> Iterator[Selection]:
        try:
            plan = self._plan(target, choices, any_python=not choices.names_python)
        except Refusal as refusal:
            reason = refusal.reasons[0].message.removesuffix(".")
            yield Selection(target, unsupported=reason[0].lower() + reason[1:])
        else:
            yield Selection(plan.targets[0], plan.packages, unselected=tuple(self._unselected(plan)))

    def _plan(self, target: Target, choices: Choices, *, any_python: bool = False) -> Plan:
        groups = self._lock.selected_groups(choices.groups)
        return select_foreign(self._lock, (target,), choices.extras, groups, any_python=any_python)

    def _unselected(self, plan: Plan) -> Iterator[tuple[str, frozenset[str]]]:
        options = {f"--extra {name}": Choices(extras=(name,)) for name in self._lock.extras}
        options |= {f"--group {name}": Choices(groups=(name,)) for name in self._lock.groups}
        for option, choices in options.items():
            with suppress(Refusal):
                names = frozenset(package.name for package in self._plan(plan.targets[0], choices).packages)
                yield option, names - {package.name for package in plan.packages}
