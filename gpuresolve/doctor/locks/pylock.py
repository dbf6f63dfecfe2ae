"""Selects from a pylock.toml, whether gpuresolve or another tool wrote it."""

from collections.abc import Iterator
from pathlib import Path

from packaging import pylock

from gpuresolve.doctor.locks.selection import Choices, Selection, with_pythons
from gpuresolve.lock.load import Lock, Source
from gpuresolve.lock.node import Node, with_python_of
from gpuresolve.lock.replay import best_first
from gpuresolve.lock.tables import url_of
from gpuresolve.model.plan import Artifact, Package
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import Target
from gpuresolve.requirements.locations import file_name
from gpuresolve.rules.loader import Rules


class Pylock:
    def __init__(self, path: Path, settings: Settings, rules: Rules) -> None:
        self._lock, self._settings, self._rules = Lock.load(path), settings, rules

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
        errors = []
        for candidate in with_pythons(target, choices):
            try:
                packages = self._packages(candidate, choices)
            except pylock.PylockSelectError as error:
                errors.append(str(error))
                continue
            yield Selection(candidate, packages, unselected=tuple(self._unselected(candidate, packages)))
            return
        yield Selection(target, unsupported=errors[0][0].lower() + errors[0][1:])

    def _packages(self, target: Target, choices: Choices) -> tuple[Package, ...]:
        selected = self._lock.select(target, choices.extras, self._lock.selected_groups(choices.groups))
        return tuple(Package(entry.name, str(entry.version or "0"), file=self._wheel(file)) for entry, file in selected)

    def _unselected(self, target: Target, packages: tuple[Package, ...]) -> Iterator[tuple[str, frozenset[str]]]:
        options = {f"--extra {name}": Choices(extras=(name,)) for name in self._lock.extras}
        options |= {f"--group {name}": Choices(groups=(name,)) for name in self._lock.groups}
        for option, choices in options.items():
            try:
                names = frozenset(package.name for package in self._packages(target, choices))
            except pylock.PylockSelectError:
                continue
            yield option, names - {package.name for package in packages}

    def _wheel(self, source: Source) -> Artifact | None:
        if not isinstance(source, pylock.PackageWheel | pylock.PackageArchive):
            return None
        url = url_of(source.url, source.path, self._lock.path.parent.resolve())
        filename = source.filename if isinstance(source, pylock.PackageWheel) else file_name(url)
        return Artifact(filename, url, source.hashes.get("sha256"), source.size) if filename.endswith(".whl") else None
