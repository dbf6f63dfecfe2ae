"""What changes when one lock replaces another. Plans, locks and conda's explicit files all compare as `Contents`."""

import re
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import groupby
from operator import or_
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from gpuresolve.lock.load import Lock
from gpuresolve.model.plan import Plan
from gpuresolve.rules.loader import Rules
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import read_text

_CONDA_FILE = re.compile(r"([^/]+)-([^/-]+)-([^/-]+)\.(?:conda|tar\.bz2)(?:#\w*)?$")
_NAMES_IN_A_WARNING = 8


@dataclass(frozen=True, order=True)
class Pin:
    #: A wheel's canonical name, or a conda package's name as it is: conda tells `_` from `-`.
    name: str
    version: str
    #: A wheel's variant (`cu128`) or a conda package's build string, if any.
    build: str = ""

    def __str__(self) -> str:
        return f"{self.version} ({self.build})" if self.build else self.version


@dataclass(frozen=True)
class Contents:
    """What a plan or a lock holds. A package may have a pin for each environment, and `|` merges environments."""

    pins: frozenset[Pin] = frozenset()
    #: The names that were asked for. Where a file does not tell, all of them.
    requested: frozenset[str] = frozenset()
    targets: frozenset[str] = frozenset()
    #: What a bundle holds beside its environments, such as `gpuresolve` or `Python 3.12`.
    carried: frozenset[str] = frozenset()

    def __or__(self, more: "Contents") -> "Contents":
        return Contents(**{name: value | getattr(more, name) for name, value in vars(self).items()})

    @classmethod
    def of_plan(cls, plan: Plan) -> "Contents":
        pins, requested = set(), set()
        for package in plan.packages:
            name = package.name if package.record else canonicalize_name(package.name)
            build = "local" if package.local else (package.record or {}).get("build") or package.variant or ""
            pins.add(Pin(name, package.version, build))
            requested |= {name} if package.requested else set()
        names = frozenset(requested or (pin.name for pin in pins))
        return cls(frozenset(pins), names, frozenset(map(str, plan.targets)))

    @classmethod
    def of_loaded(cls, lock: Lock, rules: Rules) -> "Contents":
        if lock.header:
            return reduce(or_, (cls.of_plan(environment.plan(rules)) for environment in lock.environments()))
        return _all_requested(Pin(entry.name, str(entry.version or "")) for entry in lock.standard.packages)

    @classmethod
    def of_explicit_file(cls, path: Path) -> "Contents":
        lines = [line.strip() for line in read_text(path).splitlines()]
        if "@EXPLICIT" not in lines:
            raise BadInput(f"{path} is not conda's explicit file: it has no @EXPLICIT")
        files = filter(None, (_CONDA_FILE.search(line) for line in lines if not line.startswith("#")))
        targets = frozenset(line.removeprefix("# made for ") for line in lines if line.startswith("# made for "))
        return _all_requested((Pin(file[1], file[2], file[3]) for file in files), targets)


@dataclass(frozen=True)
class Change:
    """One package. `old` is empty if it was added, and `new` if it was removed."""

    name: str
    old: tuple[Pin, ...]
    new: tuple[Pin, ...]

    def to_json(self) -> dict[str, Any]:
        sides = {"old": self.old, "new": self.new}
        return {"name": self.name} | {
            side: [{"version": pin.version, "build": pin.build or None} for pin in pins] for side, pins in sides.items()
        }


@dataclass(frozen=True)
class Changes:
    """The differences between two locks. It is false in a condition if there are none."""

    added: tuple[Change, ...] = ()
    removed: tuple[Change, ...] = ()
    changed: tuple[Change, ...] = ()
    added_targets: tuple[str, ...] = ()
    removed_targets: tuple[str, ...] = ()
    added_carried: tuple[str, ...] = ()
    removed_carried: tuple[str, ...] = ()
    #: The names in `removed` that had been asked for, as opposed to dependencies that nothing needs any more.
    removed_requested: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def lines(self) -> Iterator[str]:
        yield from (f"removed {name}" for name in self.removed_carried)
        yield from (f"removed target {target}" for target in self.removed_targets)
        yield from (f"removed {change.name} {_listed(change.old)}" for change in self.removed)
        yield from (f"changed {change.name} {_listed(change.old)} -> {_listed(change.new)}" for change in self.changed)
        yield from (f"added {change.name} {_listed(change.new)}" for change in self.added)
        yield from (f"added target {target}" for target in self.added_targets)
        yield from (f"added {name}" for name in self.added_carried)

    def warning(self, place: Path, *, dry_run: bool) -> str | None:
        """A warning that names the requested packages, targets and tools that were removed, if there are any."""
        names = [*self.removed_carried, *self.removed_requested]
        if len(names) > _NAMES_IN_A_WARNING:
            names[_NAMES_IN_A_WARNING:] = [f"{len(names) - _NAMES_IN_A_WARNING} more"]
        names += [f"the target {target}" for target in self.removed_targets]
        return f"{place} {'would lose' if dry_run else 'no longer holds'} {', '.join(names)}" if names else None

    def to_json(self) -> dict[str, Any]:
        return {
            name: [entry.to_json() if isinstance(entry, Change) else entry for entry in entries]
            for name, entries in vars(self).items()
        }


def compare(old: Contents, new: Contents) -> Changes:
    before, after = (
        {name: tuple(pins) for name, pins in groupby(sorted(side.pins), lambda pin: pin.name)} for side in (old, new)
    )
    changes = [Change(name, before.get(name, ()), after.get(name, ())) for name in sorted(before.keys() | after.keys())]
    staying = set(map(canonicalize_name, after))
    return Changes(
        added=tuple(change for change in changes if not change.old),
        removed=tuple(change for change in changes if not change.new),
        changed=tuple(change for change in changes if change.old and change.new and change.old != change.new),
        added_targets=tuple(sorted(new.targets - old.targets)),
        removed_targets=tuple(sorted(old.targets - new.targets)),
        added_carried=tuple(sorted(new.carried - old.carried)),
        removed_carried=tuple(sorted(old.carried - new.carried)),
        removed_requested=tuple(sorted(name for name in old.requested if canonicalize_name(name) not in staying)),
    )


def _all_requested(pins: Iterable[Pin], targets: frozenset[str] = frozenset()) -> Contents:
    unique = frozenset(pins)
    return Contents(unique, frozenset(pin.name for pin in unique), targets)


def _listed(pins: Iterable[Pin]) -> str:
    return " and ".join(map(str, pins))
