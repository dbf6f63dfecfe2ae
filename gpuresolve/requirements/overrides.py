"""Overrides, as in uv: they replace every requirement on a package, whatever its version, extras and marker."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from packaging.requirements import Requirement

from gpuresolve.requirements.entries import Entry


def with_overrides(entries: list[Entry]) -> Iterator[Entry]:
    """Apply the overrides among `entries` to the requirements among them. Constraints stay as they are."""
    overrides = [entry for entry in entries if entry.override]
    names = {override.name for override in overrides if override.named}
    for entry in entries:
        if entry.constraint or entry.name not in names:
            yield entry
            continue
        for override in overrides:
            if override.name == entry.name:
                # Its hashes were those of another version. A path or URL stays, unless the override gives one.
                location = None if override.location else entry.location
                yield replace(entry, requirement=override.requirement, hashes=frozenset(), location=location)


def by_name(overrides: Iterable[Entry], applicable: Iterable[Entry]) -> dict[str, tuple[Requirement, ...]]:
    """A package whose overrides all have false markers gets none, and is thereby removed from every dependent."""
    grouped: dict[str, tuple[Requirement, ...]] = {entry.name: () for entry in overrides if entry.named}
    for entry in applicable:
        grouped[entry.name] = (*grouped.get(entry.name, ()), entry.requirement)
    return grouped
