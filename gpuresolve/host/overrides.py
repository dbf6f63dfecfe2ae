"""An environment's record of the releases that overrides chose, so that `doctor` does not take them for mistakes."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from gpuresolve.model.request import Installed
from gpuresolve.util.files import text_or_nothing, write_atomically
from gpuresolve.util.requires_dist import requirement_name

#: One `name==version` a line. Readers skip what they do not know, so that a later format can add to it.
FILE_NAME = ".gpuresolve-overrides"
_HEADER = "# format 1"


def record_overrides(prefix: Path, pins: Iterable[str]) -> None:
    earlier = _recorded(prefix)
    if (recorded := earlier | set(pins)) != earlier:
        write_atomically(prefix / FILE_NAME, "\n".join([_HEADER, *sorted(recorded)]) + "\n")


def without_overridden(distributions: Iterable[Installed], prefix: Path) -> list[Installed]:
    """Drop the versions from requirements on each package that is still at the release that an override chose."""
    distributions, recorded = list(distributions), _recorded(prefix)
    names = {installed.name for installed in distributions if f"{installed.name}=={installed.version}" in recorded}
    if not names:
        return distributions

    def relaxed(line: str) -> str:
        name = requirement_name(line)
        return name + "".join(line.partition(";")[1:]) if name in names else line

    return [replace(installed, requires=tuple(map(relaxed, installed.requires))) for installed in distributions]


def _recorded(prefix: Path) -> set[str]:
    return {line for line in text_or_nothing(prefix / FILE_NAME).splitlines() if "==" in line}
