"""Reads requirement lines, such as a package's Requires-Dist. Most questions are answered without parsing the line."""

import re
from collections.abc import Iterable, Iterator, Mapping

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpuresolve.util.lenient import lenient_requirement

EXTRA_TEST = r"""extra\s*==\s*["']([^"']+)"""


def requirement_name(line: str) -> str:
    """The canonical name that a requirement begins with. The rest of the line need not be valid."""
    return canonicalize_name(re.split(r"[^\w.-]", line.lstrip(), maxsplit=1)[0])


def is_for_extra(line: str) -> bool:
    return "extra" in line.partition(";")[2]


def extras_in(lines: Iterable[str]) -> set[str]:
    """The canonical names of the extras that the lines' markers test for."""
    return set(map(canonicalize_name, re.findall(EXTRA_TEST, "\n".join(lines))))


def applies(requirement: Requirement, markers: Mapping[str, str], extra: str = "") -> bool:
    """Whether the requirement's marker holds in the environment that `markers` describes."""
    return requirement.marker is None or requirement.marker.evaluate({**markers, "extra": extra})


def applicable_requirements(lines: Iterable[str], markers: Mapping[str, str], extra: str = "") -> Iterator[Requirement]:
    """For a package that is already built or installed. It is too late to reject it, so invalid lines are skipped."""
    for line in lines:
        try:
            requirement = lenient_requirement(line)
            if applies(requirement, markers, extra):
                yield requirement
        except (InvalidRequirement, UndefinedComparison, UndefinedEnvironmentName):
            continue
