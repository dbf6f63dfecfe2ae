"""The work behind `resolve`, `install` and `explain`, shared by the command line and the Python API."""

import re
import shlex
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gpuresolve.fetch.session import Session
from gpuresolve.model.plan import Plan
from gpuresolve.model.request import Inputs
from gpuresolve.util.errors import BadInput
from gpuresolve.util.reporter import Reporter

if TYPE_CHECKING:
    from gpuresolve.commands.deploy import Installation
    from gpuresolve.host.environment import Environment
    from gpuresolve.lock.compare import Changes, Contents
    from gpuresolve.resolver.explanation import Explanation


def resolve(inputs: Inputs, session: Session, *, lock: Path | None = None) -> Plan:
    """A `lock` whose name ends in .txt is written as conda's explicit file."""
    return resolve_and_compare(inputs, session, lock=lock)[0]


def resolve_and_compare(inputs: Inputs, session: Session, *, lock: Path | None) -> tuple[Plan, "Changes | None"]:
    """The same, with how the plan differs from the lock that it replaces, if there is one."""
    from gpuresolve.commands import planning

    command = shlex.join(["resolve", *(["-o", str(lock)] if lock else [])])
    request, session = planning.make_request(inputs, session, command=command, for_lock=lock is not None)
    is_explicit = lock is not None and lock.suffix == ".txt"
    if is_explicit and session.settings.backend != "conda":
        raise BadInput(f"{lock}: only the conda back end writes a .txt file; name the lock pylock.toml")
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


def _contents(path: Path, session: Session, is_explicit: bool) -> "Contents | None":
    """What the file to be replaced holds. One that is no lock is refused, but `--upgrade` rewrites a damaged lock."""
    from gpuresolve.lock.compare import Contents

    if not path.is_file() or not path.stat().st_size:
        return None
    try:
        return Contents.of_explicit_file(path) if is_explicit else Contents.of_lock(path, session)
    except BadInput as error:
        if not (session.settings.upgrade and path.match("pylock*.toml")):
            raise BadInput(f"{error}; it is left as it is, so move it or name another file") from error
        session.reporter.warn(f"{error}; all that it holds is replaced")
        return None


def _write(plan: Plan, path: Path, session: Session, is_explicit: bool) -> None:
    from gpuresolve.lock.explicit import write_explicit
    from gpuresolve.lock.write import write_lock

    if is_explicit:
        write_explicit(plan, path)
    else:
        write_lock(plan, path, session)


def explain(name: str, inputs: Inputs, session: Session) -> "Explanation":
    from gpuresolve.commands import planning

    inputs = (
        inputs if inputs.requirements or inputs.files or inputs.editables else replace(inputs, requirements=(name,))
    )
    return planning.explain(
        re.split(r"[^\w.-]", name.strip())[0], *planning.make_request(inputs, session, command="resolve")
    )


def install(
    inputs: Inputs,
    session: Session,
    *,
    lock: Path | None = None,
    bundle: Path | None = None,
    on_plan: Callable[[Plan], None] = lambda plan: None,
) -> "Installation":
    """From requirements, a lock or a bundle. `on_plan` sees the plan before anything is downloaded."""
    from gpuresolve.commands.deploy import Installation, deploy
    from gpuresolve.host.environment import locate
    from gpuresolve.installer.reinstall import mend_interpreter, with_reinstalls

    if len(inputs.files) == 1 and inputs.files[0].match("pylock*.toml") and not lock:
        lock, inputs = inputs.files[0], replace(inputs, files=())
    if (lock and bundle) or ((lock or bundle) and replace(inputs, extras=(), groups=()).arguments):
        raise BadInput("give requirements, a lock or a bundle, but only one of these")
    environment = locate(session.settings)
    if session.settings.dry_run:
        with _cache_for(bundle, None, session) as session:
            plan, session = _plan(inputs, lock, bundle, environment, session)
            plan = with_reinstalls(plan, environment, session)
        on_plan(plan)
        return Installation(plan, environment.prefix)
    # A plan rests on what the environment holds, so it is made under the lock too.
    with environment.locked(session.reporter), _cache_for(bundle, environment.prefix, session) as session:
        mend_interpreter(environment, session)
        plan, session = _plan(inputs, lock, bundle, environment, session)
        plan = with_reinstalls(plan, environment, session)
        on_plan(plan)
        return deploy(plan, environment, session)


def _cache_for(bundle: Path | None, prefix: Path | None, session: Session) -> AbstractContextManager[Session]:
    """A bundle has every file already, and a second copy in the home folder would only use up a quota."""
    if bundle is None or session.settings.cache_dir:
        return nullcontext(session)
    from gpuresolve.commands.bundle.scratch import temporary_cache

    return temporary_cache(prefix, session)


def _plan(
    inputs: Inputs, lock: Path | None, bundle: Path | None, environment: "Environment", session: Session
) -> tuple[Plan, Session]:
    if bundle:
        from gpuresolve.commands.bundle.opening import open_bundle

        return open_bundle(bundle, session, python=environment.python)
    if lock:
        from gpuresolve.lock.replay import read_lock
        from gpuresolve.requirements.pip_config import pip_settings

        session = session.amended(**pip_settings(session.settings, Reporter()))
        installed = {(distribution.name, str(distribution.version)) for distribution in environment.installed()}
        plan = read_lock(
            lock, session, python=environment.python, extras=inputs.extras, groups=inputs.groups, installed=installed
        )
        return plan, session
    from gpuresolve.commands import planning

    request, session = planning.make_request(inputs, session, command="install", environment=environment)
    return planning.solve(request, session), session
