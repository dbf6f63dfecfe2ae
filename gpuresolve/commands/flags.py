"""Tells a command's own flags from the configured settings, and warns of flags that have no effect."""

from collections.abc import Iterable, Sequence
from typing import Any

from gpuresolve.commands.session import Session
from gpuresolve.model.settings import configured_settings
from gpuresolve.util.wording import listing

#: The settings that act only on a solve, which the replay of a lock does without.
SOLVE_SETTINGS = (
    "upgrade",
    "upgrade_package",
    "pre",
    "exclude_newer",
    "no_binary",
    "retarget",
    "relax",
    "write_relaxed",
)


def flags_given(session: Session, names: Sequence[str]) -> dict[str, Any]:
    """Those of these settings that come from the command, and not from variables or files."""
    values = {name: value for name in names if (value := getattr(session.settings, name))}
    configured = configured_settings() if values else None
    return {name: value for name, value in values.items() if value != getattr(configured, name)}


def without_flags(session: Session, names: Sequence[str]) -> Session:
    """The session as if the command had not been given these settings."""
    configured = configured_settings()
    return session.amended(**{name: getattr(configured, name) for name in names})


def warn_of_unused(names: Iterable[str], reason: str, session: Session) -> None:
    """Such a command line is not refused, because scripts may rely on it."""
    if flags := [f"--{name.replace('_', '-')}" for name in names]:
        session.reporter.warn(f"{reason}, so {listing(flags)} {'have' if flags[1:] else 'has'} no effect on it")
