"""The data that both back ends put into a refusal: its incompatibilities, and changes to suggest."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import field
from types import MappingProxyType
from typing import Any

from packaging.requirements import Requirement
from packaging.version import Version

from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.model.plan import Plan
from gpuresolve.model.request import Inputs
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import Cause, Refusal

MAX_LINES = 5


@dataclass(frozen=True)
class Suggestion:
    #: The change in words. A function is given the plan that it led to, and returns None if that is not worth offering.
    summary: str | Callable[[Plan], str | None]
    inputs: Inputs
    settings: dict[str, Any] = field(default_factory=dict)
    #: Requirements to change where they are written in a file. None takes one out.
    edits: dict[Requirement, Requirement | None] = field(default_factory=dict)
    #: Gives a more exact suggestion from the plan, such as a pin for an open range. It is used if it solves too.
    refine: Callable[[Plan], "Suggestion | None"] = lambda plan: None


class Unsolvable(Refusal):
    """A refusal that keeps its incompatibilities as data, so that ways out can be derived from them."""

    #: Groups of changes to try first, from a back end that knows better than the general search.
    suggestions: tuple[tuple[Suggestion, ...], ...] = ()
    #: The names of the requirements that fail even without the others. Empty if that is not known.
    culprits: tuple[str, ...] = ()
    #: Maps each unmet requirement of a wheel on a conda package to the wheel that has it.
    unmet_by_conda: Mapping[str, str] = MappingProxyType({})

    def __init__(
        self, message: str, reasons: Sequence[Cause], incompatibilities: Sequence[Incompatibility] = ()
    ) -> None:
        super().__init__(message, reasons)
        self.incompatibilities = tuple(incompatibilities)
        #: For a name that was asked for, the closest releases that fit.
        self.nearest: dict[str, Sequence[Version]] = {}

    @property
    def is_about_python(self) -> bool:
        return any(reason.code == "wrong-python" for reason in self.incompatibilities)


def nearest_releases(releases: Collection[Version], usable: set[Version], bounds: Collection[Version]) -> list[Version]:
    """The two usable releases that are the fewest releases away from the bounds asked for. The newer wins a tie."""
    places = {version: place for place, version in enumerate(sorted(set(releases)))}
    asked = [sum(version < bound for version in places) for bound in bounds]

    def distance(version: Version) -> tuple[int, int]:
        return min(abs(places[version] - place) for place in asked), -places[version]

    return sorted(usable, key=distance)[:2] if asked else []
