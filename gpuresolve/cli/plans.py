"""Prints a plan, and how a lock, bundle or build context differs from the one that it replaces."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuresolve.cli.output import print_table, say
from gpuresolve.commands.session import Session
from gpuresolve.model.build import CPU
from gpuresolve.model.plan import Package, Plan
from gpuresolve.model.settings import Settings
from gpuresolve.util.reporter import size
from gpuresolve.util.wording import counted

if TYPE_CHECKING:
    from gpuresolve.lock.compare import Changes


def print_plan(plan: Plan, session: Session, *, table: bool = True) -> None:
    """The table goes to stdout, so `--json` leaves it out. Notes and warnings always go to stderr."""
    if table:
        _print_table(plan, session.settings)
    for note in plan.notes:
        session.reporter.note(note)
    for warning in plan.warnings:
        session.reporter.warn(warning)


def _print_table(plan: Plan, settings: Settings) -> None:
    say(_headline(plan, settings))
    # Requested packages come first and GPU packages second, because readers look for those.
    ordered = sorted(plan.packages, key=lambda package: (not package.requested, package.build is None, package.name))
    print_table(
        [[package.name, package.version, package.variant or "", _origin(package)] for package in ordered], indent="  "
    )
    if plan.removed:
        say(f"Removes {', '.join(plan.removed)}")
    kept = sum(package.kept for package in plan.packages)
    parts = [counted(len(plan.packages), "package"), f"{kept} already installed" * bool(kept)]
    say(", ".join(filter(None, [*parts, _total(plan)])))


def _total(plan: Plan) -> str:
    unsized = sum(package.file.size is None for package in plan.packages if package.file and not package.kept)
    if not plan.download_size:
        return "size unknown" if unsized else ""
    return f"at least {size(plan.download_size)} ({unsized} of unknown size)" if unsized else size(plan.download_size)


def _headline(plan: Plan, settings: Settings) -> str:
    targets = " and ".join(map(str, plan.targets))
    if plan.on_cpu or plan.runtime == CPU:
        is_asked = settings.cpu or any(target.kinds for target in plan.targets)
        if plan.runtime in (None, CPU):
            return f"{'As asked' if is_asked else 'No GPU'}: CPU builds for {targets}"
        # Whether these run on the CPU differs between packages, and the plan's warning says it.
        return f"{'Ignoring GPUs, as asked' if is_asked else 'No GPU'}: {plan.runtime} builds for {targets}"
    return f"{plan.runtime} for {targets}" if plan.runtime else f"Packages for {targets}"


def _origin(package: Package) -> str:
    if package.local:
        return f"local: {package.local.path}"
    if package.kept:
        return "installed"
    built = " (source)" * package.needs_building
    if package.file:
        return (size(package.file.size) if package.file.size else "") + built
    return package.direct.url if package.direct else ""


def print_changes(changes: "Changes | None", place: Path, settings: Settings) -> None:
    if changes:
        say(f"\n{'Would change' if settings.dry_run else 'Changes'} in {place}:")
        for line in changes.lines():
            say(f"  {line}")


def changes_json(changes: "Changes | None") -> dict[str, Any]:
    """The JSON key `changes` is null when there was no earlier lock."""
    return {"changes": None if changes is None else changes.to_json()}
