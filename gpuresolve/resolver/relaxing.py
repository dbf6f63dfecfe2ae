"""What `--relax` means on both back ends: how far a release is from a pin, which change is least, and its wording.

A back end supplies its pins as `Pin` values, a solve that takes the releases nearest to them, and the text of a
requirement that admits the release which was chosen. `with_least_change` then decides which of two clashing pins
moves, and `ranking.ranked` finds the runtime with the least `Cost`.
"""

import copy
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta, timezone
from typing import NamedTuple, Protocol, TypeVar

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuresolve.model.pins import PinChange
from gpuresolve.util.lenient import bounds_in
from gpuresolve.util.wording import counted, listed

#: How many further solves may look for a pin to move in place of others.
MAX_TRADES = 3
#: An older release may lack what the project uses, so a step back counts as this many steps forward.
_BACKWARD_COST = 3
#: The fixes that follow a pinned release within this time still belong to its era.
_GRACE = timedelta(days=30)
#: These hold data that goes out of date, so they always get their newest release.
ALWAYS_NEWEST = frozenset({"certifi", "pytz", "tzdata"})


class Pin(NamedTuple):
    """What a requirement or a conda spec asks for among a package's releases."""

    #: Its version clauses, such as `>=1.2,<2`.
    clauses: str
    releases: Collection[Version]
    admitted: Collection[Version]

    @property
    def origin(self) -> Version:
        """What distances are counted from: the newest release that the pin admits, or else its own bound."""
        return max(self.admitted or bounds_in(self.clauses), default=Version("0"))

    def distance(self, version: Version) -> int:
        return _distances([*self.releases, version], self.origin)[version]


class Cost(NamedTuple):
    """How large a change is. The first part that differs decides."""

    #: How many packages lose their GPU code.
    on_cpu: int
    moved: int
    #: How many releases the pins move by, all together.
    steps: int

    def beats(self, best: "Cost") -> bool:
        return self < best


class Outcome(Protocol):
    """A solution in which some pins were freed."""

    @property
    def moved(self) -> Collection[str]:
        """The names of the pins that it leaves."""

    @property
    def cost(self) -> Cost: ...


OutcomeT = TypeVar("OutcomeT", bound=Outcome)


def with_least_change(
    best: OutcomeT,
    clashes: Callable[[OutcomeT], Mapping[str, set[str]]],
    solve: Callable[[frozenset[str]], OutcomeT | None],
) -> OutcomeT:
    """Which of two clashing pins a solver moves is an accident of its search, so this tries moving the other.

    `clashes` maps a pin to those that cannot hold beside it. `solve` frees the pins given, and holds the rest.
    """
    tried = {frozenset(best.moved)}
    for _ in range(MAX_TRADES):
        moved = frozenset(best.moved)
        trades = [moved - others | {name} for name, others in clashes(best).items() if moved & others]
        freed = min((trade for trade in trades if trade not in tried), key=len, default=None)
        if freed is None:
            break
        tried.add(freed)
        if (traded := solve(freed)) and traded.cost < best.cost:
            best = traded
    return best


def nearest_first(versions: Iterable[Version], origin: Version) -> list[Version]:
    """Other patch releases of the same feature release go before all others. The newer wins a tie."""
    distances, series = _distances(versions, origin), origin.release[:2]
    return sorted(distances, key=lambda version: (version.release[:2] != series, distances[version]))


def _distances(versions: Iterable[Version], origin: Version) -> dict[Version, int]:
    """How many releases each is from the origin, which need not be one of them. Newest first."""
    known = set(versions)
    ordered = sorted(known | {origin}, reverse=True)
    start = ordered.index(origin)
    steps = (max(start - place, (place - start) * _BACKWARD_COST) for place in range(len(ordered)))
    return {version: step for version, step in zip(ordered, steps, strict=True) if version in known}


def with_specifier(requirement: Requirement, specifier: SpecifierSet) -> Requirement:
    changed = copy.copy(requirement)
    changed.specifier = specifier
    return changed


def era_of(pinned: Iterable[datetime], python: Version, now: datetime) -> datetime | None:
    """The time that unpinned packages are kept near: that of the newest pin, if that is in the past.

    It is never before packages had caught up with the Python in use, which came out in the autumn before (PEP 602).
    """
    newest = max(pinned, default=None)
    if newest is None:
        return None
    era = max(newest + _GRACE, datetime(2012 + python.minor, 3, 1, tzinfo=timezone.utc))
    return era if era < now else None


def era_note(era: datetime) -> str:
    return f"unpinned packages are kept near {era:%Y-%m-%d}, the time of the pins; a lock (-o pylock.toml) records them"


def python_change(before: object, after: object, reason: str) -> PinChange:
    """For a Python that came from a flag, a tag or the host, and so is in no file."""
    return PinChange("python", f"python=={before}" if before else "python", f"python=={after}", reason, "target")


def describe(changes: Iterable[PinChange]) -> list[str]:
    """A note for each change. Changes with the same reason share one."""
    groups: dict[tuple[str, bool], list[PinChange]] = {}
    for change in changes:
        groups.setdefault((change.reason, change.after is None), []).append(change)
    return [
        f"{'left out' if is_dropped else 'relaxed'} {listed(list(map(_step, group)))}: {reason}"
        for (reason, is_dropped), group in groups.items()
    ]


def summarize(changes: Sequence[PinChange]) -> str:
    """A few words for a way out."""
    moved = [_brief(change.after) for change in changes if change.after]
    if len(moved) == len(changes) <= 2:
        return f"relax to {listed(moved)}"
    return f"relax {counted(len(changes), 'pin')}"


def _step(change: PinChange) -> str:
    where = "pip's " * (change.source == "conda-to-pip")
    return _brief(change.before) + (f" to {where}{_brief(change.after)}" if change.after else "")


def _brief(requirement: str) -> str:
    return requirement.partition(";")[0]
