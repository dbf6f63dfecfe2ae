"""Tells a command's own flags from the configured settings, and warns of flags that have no effect."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from gpuresolve.commands.session import Session
from gpuresolve.model.plan import Plan, has_conda_part
from gpuresolve.model.settings import Settings, configured_settings
from gpuresolve.util.wording import listing

#: The settings that act only on a solve, which the replay of a lock does without.
_FOR_SOLVING = ("upgrade", "upgrade_package", "pre", "exclude_newer", "no_binary", "retarget", "relax", "write_relaxed")


def flags_given(session: Session, names: Sequence[str]) -> dict[str, Any]:
    """Those of these settings that come from the command, and not from variables or files."""
    return _differing(session.settings, configured_settings(), names)


def solving_flags(session: Session) -> dict[str, Any]:
    """The flags given that act only on a solve. No file is read for a program that gave the settings itself."""
    return _differing(session.settings, session.configured, _FOR_SOLVING)


def _differing(settings: Settings, configured: Settings, names: Sequence[str]) -> dict[str, Any]:
    values = {name: getattr(settings, name) for name in names}
    return {name: value for name, value in values.items() if value and value != getattr(configured, name)}


def without_flags(session: Session, names: Sequence[str]) -> Session:
    """The session as if the command had not been given these settings."""
    configured = configured_settings()
    return session.amended(**{name: getattr(configured, name) for name in names})


def warn_of_unused(names: Iterable[str], reason: str, session: Session) -> None:
    """Such a command line is not refused, because scripts may rely on it."""
    if flags := [f"--{name.replace('_', '-')}" for name in names]:
        session.reporter.warn(f"{reason}, so {listing(flags)} {'have' if flags[1:] else 'has'} no effect on it")


def warn_of_other_backend(plan: Plan, source: Path, session: Session) -> None:
    """A lock or a bundle is installed with the back end that made it."""
    made_with, chosen = "conda" if has_conda_part(plan) else "pip", session.settings.backend
    if chosen not in (None, made_with, session.configured.backend):
        session.reporter.warn(f"{source} was made with the {made_with} back end, so choosing {chosen} has no effect")


def warn_of_idle_upgrades(plans: Sequence[Plan], session: Session, place: str = "in the plan") -> None:
    from gpuresolve.resolver.upgrades import Upgrades

    for text in session.settings.upgrade_package:
        upgrades = Upgrades(session.amended(upgrade_package=(text,)).settings, session.rules)
        if not any(package.name in upgrades for plan in plans for package in plan.packages):
            session.reporter.warn(f"--upgrade-package {text} names nothing that is {place}")
