"""What the refusals of both back ends are made of."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType

from packaging.version import Version

from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.model.build import Runtime
from gpuresolve.model.target import Target, gpus_in
from gpuresolve.model.vendors import VENDOR_NAMES
from gpuresolve.resolver.suggestions import Suggestion
from gpuresolve.resolver.wording import Exclusion
from gpuresolve.util.errors import Cause, Refusal
from gpuresolve.util.wording import listed

MAX_LINES = 5


class Unsolvable(Refusal):
    """A refusal that keeps its grounds as data, so that ways out can be looked for."""

    #: Groups of changes to try first, from a back end that knows better than the general search.
    suggestions: tuple[tuple[Suggestion, ...], ...] = ()
    #: The names of the requirements that fail even without the others. Empty if that is not known.
    culprits: tuple[str, ...] = ()
    #: What wheels require of conda's packages and do not get, each with the wheel that requires it.
    unmet_by_conda: Mapping[str, str] = MappingProxyType({})

    def __init__(
        self,
        message: str,
        reasons: Sequence[Cause],
        incompatibilities: Sequence[Incompatibility] = (),
        nearest: Mapping[str, Sequence[Version]] | None = None,
    ) -> None:
        super().__init__(message, reasons)
        self.incompatibilities = tuple(incompatibilities)
        #: For a name that was asked for, the closest releases that fit.
        self.nearest = dict(nearest or {})
        #: A back end that can tell with one solve that no Python would help spares a solve with each.
        self.python_may_help: Callable[[], bool] = lambda: True


def unsupported(subject: str, exclusions: Sequence[Exclusion], targets: Sequence[Target]) -> str | None:
    """A headline such as "torch unsupported on sm+70". None if no part of the platform is to blame.

    It names what stops the newest release, and every GPU that stops any release.
    """
    newest_first = sorted(exclusions, key=lambda exclusion: exclusion.version, reverse=True)
    reasons = [exclusion.reason for exclusion in newest_first if exclusion.reason.blocker]
    named = reasons[:1] + [reason for reason in reasons if reason.code == "arch-unsupported"]
    blocked = listed(list(dict.fromkeys(reason.blocker for reason in named)))
    gpus = list(map(str, gpus_in(targets)))
    if blocked == "cpu":
        blocked = "the CPU" if gpus else "a machine with no GPU"
    elif blocked in VENDOR_NAMES and gpus:
        blocked = listed(gpus)
    return f"{subject} unsupported on {blocked}" if blocked else None


def with_runtime(runtime: Runtime, cause: Cause) -> Cause:
    return replace(cause, message=f"With {runtime.title}: {cause.message}")


def nearest_releases(releases: Collection[Version], usable: set[Version], bounds: Collection[Version]) -> list[Version]:
    """The two usable releases that are the fewest releases away from the bounds asked for. The newer wins a tie."""
    places = {version: place for place, version in enumerate(sorted(set(releases)))}
    asked = [sum(version < bound for version in places) for bound in bounds]

    def distance(version: Version) -> tuple[int, int]:
        return min(abs(places[version] - place) for place in asked), -places[version]

    return sorted(usable, key=distance)[:2] if asked else []
