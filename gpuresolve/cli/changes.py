"""Prints how a lock, a bundle or a build context differs from the one that it replaces."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuresolve.cli.output import say
from gpuresolve.model.settings import Settings

if TYPE_CHECKING:
    from gpuresolve.lock.compare import Changes


def print_changes(changes: "Changes | None", place: Path, settings: Settings) -> None:
    if changes:
        say(f"\n{'Would change' if settings.dry_run else 'Changes'} in {place}:")
        for line in changes.lines():
            say(f"  {line}")


def changes_json(changes: "Changes | None") -> dict[str, Any]:
    """The JSON key `changes` is null when there was no earlier lock."""
    return {"changes": None if changes is None else changes.to_json()}
