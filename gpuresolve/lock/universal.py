"""Writes a universal lock: one pylock.toml for several environments.

Every package gets a marker for the environments that hold it. Markers know nothing of GPUs, so of the environments that
share a system, a CPU and a Python only the first is in `packages`. What the rest add is in gpuresolve's own table.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any

from gpuresolve.lock.tables import FORMAT, TOOL, Header
from gpuresolve.lock.write import (
    environment_table,
    lock_document,
    package_table,
    platform_marker,
    publishable,
    single_document,
)
from gpuresolve.model.plan import Plan
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import Target
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.schema import encode


@dataclass(frozen=True)
class Selection:
    """Some extras and dependency groups. False if there are none."""

    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.extras or self.groups)

    def __or__(self, more: "Selection") -> "Selection":
        return Selection((*self.extras, *more.extras), (*self.groups, *more.groups))

    def each(self) -> dict[str, "Selection"]:
        """One selection for each extra and group, under a title such as `extra plots`."""
        extras = {f"extra {name}": Selection(extras=(name,)) for name in self.extras}
        return extras | {f"group {name}": Selection(groups=(name,)) for name in self.groups}


@dataclass(frozen=True)
class LockedEnvironment:
    plan: Plan
    #: For each package that the project itself does not need, the extras and groups that do.
    optional: Mapping[str, Selection] = field(default_factory=dict)


def universal_document(
    environments: Sequence[LockedEnvironment],
    declared: Selection,
    default_groups: Sequence[str],
    folder: Path,
    settings: Settings,
) -> dict[str, Any]:
    """The lock as TOML data. It has format 1 unless there are several environments, extras or groups."""
    if len(environments) == 1 and not declared:
        return single_document(environments[0].plan, folder, settings)
    folder, plans = folder.resolve(), [environment.plan for environment in environments]
    markers = [environment_marker(plan.targets[0]) for plan in plans]
    visible = {markers.index(marker): marker for marker in markers}
    packages, alternatives = [], []
    for table, selection, positions in _merged_packages(environments, folder):
        table["tool"] = {TOOL: table.pop("tool", {}).get(TOOL, {}) | {"environments": positions} | encode(selection)}
        own_markers = [visible[position] for position in positions if position in visible]
        conditions = [_any_of(own_markers) if len(own_markers) < len(visible) else "", _selection_marker(selection)]
        marker = " and ".join(filter(None, conditions)) or None
        if own_markers:
            packages.append({"name": table["name"], "version": None, "marker": marker} | table)
        else:
            alternatives.append(table)
    header = Header(
        format=FORMAT,
        targets=tuple(str(target) for plan in plans for target in plan.targets),
        environments=tuple(environment_table(plan, folder, settings) for plan in plans),
        alternatives=tuple(alternatives),
    )
    minors = [plan.targets[0].python.minor for plan in plans]
    scope = {
        "environments": list(visible.values()),
        "requires-python": f">=3.{min(minors)},<3.{max(minors) + 1}",
        "extras": list(declared.extras) or None,
        "dependency-groups": list(declared.groups) or None,
        "default-groups": list(default_groups) or None,
    }
    return lock_document(scope, packages, header, plans)


def environment_marker(target: Target) -> str:
    """A marker for the target's system, CPU and Python. Markers cannot express GPUs."""
    return f"{platform_marker(target)} and python_version == '3.{target.python.minor}'"


def _merged_packages(
    environments: Sequence[LockedEnvironment], folder: Path
) -> list[tuple[dict[str, Any], Selection, list[int]]]:
    """Each package's table once, with what selects it and the positions of the environments that hold it."""
    distinct: dict[tuple[str, Selection], tuple[dict[str, Any], Selection, list[int]]] = {}
    for position, environment in enumerate(environments):
        for package in environment.plan.packages:
            if package.source == "index":
                table = publishable(package_table(package, folder))
                selection = environment.optional.get(package.name, Selection())
                distinct.setdefault((json.dumps(table), selection), (table, selection, []))[2].append(position)
    return sorted(distinct.values(), key=lambda entry: str(entry[0]["name"]))


def _selection_marker(selection: Selection) -> str:
    extras = (f"'{name}' in extras" for name in selection.extras)
    return _any_of([*extras, *(f"'{name}' in dependency_groups" for name in selection.groups)])


def _any_of(markers: Iterable[str]) -> str:
    marker = " or ".join(markers)
    return f"({marker})" if " or " in marker else marker
