"""Says what a newer driver, glibc or Python would bring to a plan that one of them holds back."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from packaging.version import Version

from gpuresolve.compat.incompatibilities import DriverTooOld, GlibcTooOld
from gpuresolve.model.plan import Plan
from gpuresolve.model.request import Request
from gpuresolve.resolver.wording import PassedOver
from gpuresolve.rules.conda import library_key
from gpuresolve.rules.drivers import drops_a_gpu
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.pythons import PYTHONS
from gpuresolve.util.errors import GpuresolveError
from gpuresolve.util.lenient import version_or_none
from gpuresolve.util.wording import listed

_MAX_NAMED = 3


def with_upgrade_note(plan: Plan, request: Request, rules: Rules, solve_with: Callable[[dict[str, str]], Plan]) -> Plan:
    """Merge the notes on one part of the platform into a note on what upgrading it would bring, if anything.

    A plan that nothing holds back costs no solve.
    """
    passed_over = [note for note in plan.notes if isinstance(note, PassedOver)]
    for title, settings, notes in _steps(passed_over, request, rules):
        try:
            gains = _gains(plan, solve_with(settings), {note.package for note in notes})
        except GpuresolveError:
            continue
        if gains:
            merged = f"{notes[0]}. With {title} the plan would have {gains}"
            kept = (merged if note == notes[0] else note for note in plan.notes if note not in notes[1:])
            plan = replace(plan, notes=tuple(kept))
            break
    return replace(plan, notes=tuple(map(str, plan.notes)))


def _steps(
    notes: Sequence[PassedOver], request: Request, rules: Rules
) -> Iterator[tuple[str, dict[str, str], list[PassedOver]]]:
    """Each possible upgrade: its title, the settings that simulate it, and the notes that it would resolve."""
    drivers = {note: note.reason.needed for note in notes if isinstance(note.reason, DriverTooOld)}
    drivers = {note: new for note, new in drivers.items() if new and not drops_a_gpu(new, request.targets, rules)}
    glibcs = {note: note.reason.needed for note in notes if isinstance(note.reason, GlibcTooOld)}
    for setting, needs in (("driver", drivers), ("glibc", glibcs)):
        if held := {note: str(needed) for note, needed in needs.items() if needed}:
            least = min(held.values(), key=Version)
            yield f"{setting} {least}", {setting: least}, list(held)
    # An older Python holds back NumPy and its like in most plans, which is not worth a second solve.
    for_python = [note for note in notes if note.reason.code == "wrong-python" and library_key(note.package, rules)]
    later = [release.version for release in rules[PYTHONS].values() if release.version > request.targets[0].python]
    if for_python and later and request.prefix is None:
        yield f"Python {min(later)}", {"python": str(min(later))}, for_python


def _gains(before: Plan, after: Plan, held: set[str]) -> str:
    """The newer releases of what was asked for or held back, and the newer runtime. Empty if there are none."""
    # conda's plans hold Python itself, which is the price of the upgrade and no gain.
    old = {package.name: package.version for package in before.packages if package.name != "python"}
    newer = [
        f"{package.name} {package.version}"
        for package in sorted(after.packages, key=lambda package: package.name not in held)
        if (package.requested or package.name in held) and _is_newer(package.version, old.get(package.name))
    ]
    if len(newer) > _MAX_NAMED + 1:
        newer[_MAX_NAMED:] = [f"{len(newer) - _MAX_NAMED} more newer releases"]
    if before.runtime and after.runtime and after.runtime.release > before.runtime.release:
        return f"{listed(newer) or 'builds'} for {after.runtime.title}"
    return listed(newer)


def _is_newer(version: str, old: str | None) -> bool:
    """False where one of conda's versions cannot be compared this way."""
    after, before = (version_or_none(text.partition("+")[0]) for text in (version, old or ""))
    return bool(after and before and after > before)
