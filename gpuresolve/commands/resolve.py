"""`resolve`: makes a plan without installing it, and writes its lock."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gpuresolve.commands.session import Session
from gpuresolve.model.plan import Plan
from gpuresolve.model.request import Inputs, Request
from gpuresolve.util.errors import BadInput

if TYPE_CHECKING:
    from gpuresolve.lock.compare import Changes, Contents


def resolve(inputs: Inputs, session: Session, *, lock: Path | None = None) -> Plan:
    """Make a plan and write it to `lock`, if given. A .txt gets pins, or conda's explicit format."""
    return resolve_and_compare(inputs, session, lock=lock)[0]


def resolve_and_compare(inputs: Inputs, session: Session, *, lock: Path | None) -> tuple[Plan, "Changes | None"]:
    """Like `resolve`, and also return how the plan differs from the lock that it replaces, if there is one."""
    from gpuresolve.commands import planning

    command = shlex.join(["resolve", *(["-o", str(lock)] if lock else [])])
    request, session = planning.make_request(inputs, session, command=command, for_lock=lock is not None)
    is_explicit = lock is not None and lock.suffix == ".txt"
    if lock and is_explicit and session.settings.backend != "conda":
        return _export_pins(request, session, lock), None
    earlier = _contents(lock, session, is_explicit) if lock else None
    if lock and earlier and not is_explicit and not session.settings.upgrade:
        from gpuresolve.lock.load import locked_versions

        request = replace(request, preferred=locked_versions(lock))
    plan = planning.solve(request, session)
    if lock and not session.settings.dry_run:
        _write(plan, lock, session, is_explicit)
    if not (lock and earlier):
        return plan, None
    from gpuresolve.lock.compare import Contents, compare

    written = tuple(package for package in plan.packages if package.source == "conda" or not is_explicit)
    changes = compare(earlier, Contents.of_plan(replace(plan, packages=written)))
    if warning := changes.warning(lock, dry_run=session.settings.dry_run):
        plan = replace(plan, warnings=(*plan.warnings, f"{warning}; a lock holds only what its last command named"))
    return plan, changes


def resolve_for_uv(inputs: Inputs, session: Session) -> tuple[Plan, str]:
    """Make a plan, and the `[tool.uv]` entries that make uv choose its builds."""
    from gpuresolve.commands import planning
    from gpuresolve.commands.export.origins import local_warnings
    from gpuresolve.commands.export.uv_tables import uv_tables

    request, session = planning.make_request(inputs, session, command="resolve --format uv", for_lock=True)
    if session.settings.backend == "conda":
        raise BadInput("uv cannot install conda packages; leave out --format uv, or use --backend pip")
    plan = planning.solve(request, session)
    return replace(plan, warnings=(*plan.warnings, *local_warnings(plan))), uv_tables(plan, session)


def _export_pins(request: Request, session: Session, path: Path) -> Plan:
    """As with a lock, the versions that the file already has are kept where they still fit."""
    from gpuresolve.commands import planning
    from gpuresolve.commands.export.pins import earlier_pins, pin_warnings, write_pins

    earlier = earlier_pins(path, request.inputs)
    plan = planning.solve(request if session.settings.upgrade else replace(request, preferred=earlier), session)
    if not session.settings.dry_run:
        write_pins(plan, path, session)
    return replace(plan, warnings=(*plan.warnings, *pin_warnings(plan)))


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


def _write(plan: Plan, path: Path, session: Session, is_explicit: bool) -> None:
    from gpuresolve.lock.explicit import write_explicit
    from gpuresolve.lock.write import write_lock

    if is_explicit:
        write_explicit(plan, path)
    else:
        write_lock(plan, path, session)
