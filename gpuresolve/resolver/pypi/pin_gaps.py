"""Warns of unpinned packages that are too far ahead of the pinned ones."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from gpuresolve.resolver.pypi.model import Candidate, VirtualRequirement
from gpuresolve.resolver.pypi.solver import Solution

#: A gap is worth a warning only if it is this long, and the pinned package had this many feature releases in it.
_LONG_GAP = timedelta(days=540)
_MANY_FEATURE_RELEASES = 15
#: A first number as high as this is a year, and says nothing of features.
_CALENDAR_MAJOR = 20


def gap_warnings(solution: Solution) -> Iterator[str]:
    """For a requested package that depends on a pinned one, is far newer, and does not say what it can work with."""
    solver, chosen = solution.solver, solution.chosen
    pinned = {root.name for root in solver.roots if root.is_pin}
    for root in solver.roots:
        dependent = chosen[root.name]
        if root.name in pinned or not (pins := pinned & solution.edges.get(root.name, frozenset())):
            continue
        bounded = {need.name for need in solver.dependencies.of(dependent) if need.specifier}
        for pin in (chosen[name] for name in sorted(pins - bounded)):
            then, now = pin.uploaded, dependent.uploaded
            if then and now and now - then > _LONG_GAP and _changed_much(pin, now, solution):
                yield (
                    f"{dependent} is from {now:%Y} and may not work with the pinned {pin} from {then:%Y}; "
                    "--relax keeps unpinned packages near the time of the pins"
                )


def _changed_much(pin: Candidate, until: datetime, solution: Solution) -> bool:
    """Packages with no dependencies, like NumPy and setuptools, are foundations whose old releases stay supported."""
    solver = solution.solver
    if pin.version.major >= _CALENDAR_MAJOR or solver.catalog.library(pin.name):
        return False
    if all(isinstance(need, VirtualRequirement) for need in solver.dependencies.of(pin)):
        return False
    later = (release for release in solver.catalog.releases(pin.name, None) if release.version > pin.version)
    series = {release.version.release[:2] for release in later if (release.uploaded or until) < until}
    return len(series) >= _MANY_FEATURE_RELEASES
