"""A change that `--relax` or `--retarget` made to a requirement."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

from gpuresolve.util.dataclass import dataclass


@dataclass(frozen=True)
class PinChange:
    name: str
    #: The requirement or conda spec as it was given, and as it was solved. None if it was left out.
    before: str
    after: str | None
    reason: str
    #: What kind of pin it is: a Python requirement, a conda spec, or the Python of the target.
    #: `conda-to-pip` is a conda spec that became a Python requirement.
    source: Literal["index", "conda", "conda-to-pip", "target"] = "index"


def chained(first: Iterable[PinChange], second: Iterable[PinChange]) -> tuple[PinChange, ...]:
    """Both lists of changes, with one change for a pin that is in both."""
    earlier, later = list(first), {change.before: change for change in second}
    joined = [
        replace(later[change.after], before=change.before) if change.after in later else change for change in earlier
    ]
    absorbed = {change.after for change in earlier}
    return (*joined, *(change for change in later.values() if change.before not in absorbed))
