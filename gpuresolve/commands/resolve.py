"""`resolve`: makes a plan without installing it, and writes its lock."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gpuresolve.commands import planning
from gpuresolve.commands.flags import warn_of_idle_upgrades
from gpuresolve.commands.session import Session
from gpuresolve.model.plan import Plan
from gpuresolve.model.request import Inputs
from gpuresolve.util.errors import BadInput

if TYPE_CHECKING:
    from gpuresolve.lock.compare import Changes, Contents


def resolve(inputs: Inputs, session: Session, *, lock: Path | None) -> tuple[Plan, "Changes | None"]:
    """Make a plan, write it to `lock` if that is given, and say how it differs from the lock that it replaces.

    A .txt gets pins, or conda's explicit format.
    """
    plan, changes = _resolve(inputs, session, lock)
    warn_of_idle_upgrades([plan], session)
    return plan, changes


def _resolve(inputs: Inputs, session: Session, lock: Path | None) -> tuple[Plan, "Changes | None"]:
    command = shlex.join(["resolve", *(["-o", str(lock)] if lock else [])])
    request, session = planning.make_request(inputs, session, command=command, for_lock=lock is not None)
    if lock is None:
        return planning.solve(request, session), None
    is_explicit = lock.suffix == ".txt"
    if is_explicit and session.settings.backend != "conda":
        from gpuresolve.commands.export.pins import resolve_to_pins

        return resolve_to_pins(request, session, lock), None
    from gpuresolve.lock.compare import Contents, compare
    from gpuresolve.lock.load import Lock, locked_versions

    earlier = _contents(lock, session, is_explicit)
    if earlier and not is_explicit and not session.settings.upgrade:
        locked = Lock.load(lock)
        request = replace(request, preferred=locked_versions(locked), preferred_files=locked.conda_filenames)
    plan = planning.solve(request, session)
    if is_explicit and not session.settings.dry_run:
        from gpuresolve.commands.export.explicit import write_explicit

        write_explicit(plan, lock)
    elif not session.settings.dry_run:
        session.write_lock(plan, lock)
    if earlier is None:
        return plan, None
    written = tuple(package for package in plan.packages if package.source == "conda" or not is_explicit)
    changes = compare(earlier, Contents.of_plan(replace(plan, packages=written)))
    if warning := changes.warning(lock, dry_run=session.settings.dry_run):
        plan = replace(plan, warnings=(*plan.warnings, f"{warning}; a lock holds only what its last command named"))
    return plan, changes


def _contents(path: Path, session: Session, is_explicit: bool) -> "Contents | None":
    """What the file to be replaced holds. One that is no lock is refused, but `--upgrade` rewrites a damaged lock."""
    from gpuresolve.lock.compare import Contents
    from gpuresolve.lock.load import Lock

    if not path.is_file() or not path.stat().st_size:
        return None
    try:
        if is_explicit:
            return Contents.of_explicit_file(path)
        lock = Lock.load(path)
        contents = Contents.of_loaded(lock, session.rules)
    except BadInput as error:
        if not (session.settings.upgrade and path.match("pylock*.toml")):
            raise BadInput(f"{error}; it is left as it is, so move it or name another file") from error
        session.reporter.warn(f"{error}; all that it holds is replaced")
        return None
    if lock.project:
        raise BadInput(f"{path} is a project's lock, which `gpuresolve lock` updates; name another file with -o")
    return contents
