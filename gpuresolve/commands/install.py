"""`install`: makes a plan from requirements, a lock or a bundle, and installs it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gpuresolve.commands.flags import solving_flags, warn_of_idle_upgrades, warn_of_other_backend, warn_of_unused
from gpuresolve.commands.session import Session
from gpuresolve.model.plan import Plan
from gpuresolve.model.request import Inputs
from gpuresolve.util.errors import BadInput
from gpuresolve.util.wording import listing

if TYPE_CHECKING:
    from gpuresolve.commands.deploy import Installation
    from gpuresolve.host.environment import Environment


def install(
    inputs: Inputs,
    session: Session,
    *,
    lock: Path | None = None,
    bundle: Path | None = None,
    on_plan: Callable[[Plan], None] = lambda plan: None,
) -> "Installation":
    """Install requirements, a lock or a bundle.

    `on_plan` is called with the plan before anything is downloaded, and again if a scan of the wheels changes it.
    """
    from gpuresolve.commands.deploy import Installation, deploy
    from gpuresolve.host.environment import locate
    from gpuresolve.installer.locking import locked
    from gpuresolve.installer.reinstall import repair_interpreter, with_reinstalls

    if len(inputs.files) == 1 and inputs.files[0].match("pylock*.toml") and not lock:
        lock, inputs = inputs.files[0], replace(inputs, files=())
    if (lock and bundle) or ((lock or bundle) and replace(inputs, extras=(), groups=()).arguments):
        raise BadInput("give requirements, a lock or a bundle, but only one of these")
    if lock or bundle:
        parts = [*["extra"] * bool(inputs.extras), *["group"] * bool(inputs.groups)] if bundle else []
        unused = [*solving_flags(session), *parts]
        warn_of_unused(unused, f"{lock or bundle} is installed as it is", session)
    environment = locate(session.settings)
    if session.settings.dry_run:
        with _with_cache_for(bundle, None, session) as session:
            plan, session = _plan(inputs, lock, bundle, environment, session)
            plan = with_reinstalls(plan, environment, session.settings, session.installer)
        on_plan(plan)
        return Installation(plan, environment.prefix)
    # The plan depends on what is installed, so the environment is locked while planning too.
    with locked(environment, session.reporter), _with_cache_for(bundle, environment.prefix, session) as session:
        repair_interpreter(environment, session.settings, session.store)
        plan, amended = _plan(inputs, lock, bundle, environment, session)
        plan = with_reinstalls(plan, environment, amended.settings, amended.installer)
        on_plan(plan)

        def solve_again() -> Plan:
            solved = with_reinstalls(
                _plan(inputs, None, None, environment, session)[0], environment, amended.settings, amended.installer
            )
            if _files(solved) != _files(plan) or set(solved.warnings) - set(plan.warnings):
                session.reporter.note(
                    "the binaries of the downloaded packages change the plan; nothing is installed yet"
                )
                on_plan(solved)
            return solved

        return deploy(plan, environment, amended, solve_again=None if lock or bundle else solve_again)


def _files(plan: Plan) -> set[tuple[str, str, str | None]]:
    return {
        (package.name, package.version, package.file.filename if package.file else None) for package in plan.packages
    }


def _with_cache_for(bundle: Path | None, prefix: Path | None, session: Session) -> AbstractContextManager[Session]:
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

        plan, amended = open_bundle(bundle, session, python=environment.python)
        warn_of_other_backend(plan, bundle, session)
        return plan, amended
    if lock:
        session = session.with_pip_config()
        installed = {(distribution.name, str(distribution.version)) for distribution in environment.installed()}
        plan = session.lock_reader.read(
            lock, python=environment.python, extras=inputs.extras, groups=inputs.groups, installed=installed
        )
        warn_of_other_backend(plan, lock, session)
        return _with_extraneous_note(plan, environment, session), session
    from gpuresolve.commands import planning

    request, session = planning.make_request(inputs, session, command="install", environment=environment)
    if session.settings.backend == "conda" and not session.settings.dry_run:
        from gpuresolve.installer.conda.install import check_host

        check_host()
    plan = planning.solve(request, session)
    warn_of_idle_upgrades([plan], session)
    return plan, session


def _with_extraneous_note(plan: Plan, environment: "Environment", session: Session) -> Plan:
    """Adds a note on the installed packages that are not in the lock, since `install` leaves them in place."""
    if plan.partial or not environment.exists:
        return plan
    from gpuresolve.commands.sync import extraneous_packages
    from gpuresolve.installer.dependents import DependencyGraph

    names = sorted(
        node.name
        for node in extraneous_packages(plan, DependencyGraph(environment, session.rules))
        if node.wheel or node.requested
    )
    if not names:
        return plan
    note = f"not in the lock, and left installed: {listing(names, limit=6)}; gpuresolve sync removes such packages"
    return replace(plan, notes=(*plan.notes, note))
