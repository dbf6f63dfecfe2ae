"""`doctor`: examines an environment and solves its fixes. With `--fix` it applies them."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gpuresolve.commands.examination import examine
from gpuresolve.commands.repair.planning import Repair, plan_repair
from gpuresolve.commands.session import Session
from gpuresolve.doctor.findings import Diagnosis
from gpuresolve.host.environment import Environment
from gpuresolve.util.errors import Fault, GpuresolveError

if TYPE_CHECKING:
    from gpuresolve.commands.repair.solving import Solved

#: Seconds that a diagnosis waits for a server, and after which it starts no further solve.
NETWORK_TIMEOUT, TIME_LIMIT = 3, 60


def doctor(session: Session, *, run: bool = False, verify: bool = False) -> Diagnosis:
    """A fault of the network costs only the check of the fixes, never the diagnosis."""
    diagnosis, inventory, guarded = examine(session, run=run, verify=verify)
    impatient = guarded.amended(retries=0, timeout=min(session.settings.timeout, NETWORK_TIMEOUT))
    try:
        return plan_repair(diagnosis, inventory, impatient, time_limit=TIME_LIMIT)[0].before
    except GpuresolveError as error:
        session.reporter.warn(f"the fixes that change packages could not be checked: {error}")
        return diagnosis


def repair(
    session: Session, *, run: bool = False, verify: bool = False, approve: Callable[[Repair], bool] = lambda _: True
) -> Repair:
    """`approve` is shown the repair before anything is downloaded, also when there is nothing to do."""
    diagnosis, inventory, guarded = examine(session, run=run, verify=verify)
    contents = _contents(inventory.environment)
    planned, solved = plan_repair(diagnosis, inventory, guarded)
    if not approve(planned) or not planned.mends or session.settings.dry_run:
        return planned
    _apply(solved, inventory.environment, contents, session)
    if solved is None:
        # An interrupted install was undone, and only now can the environment be examined.
        rest = repair(session, run=run, verify=verify, approve=approve)
        return replace(rest, mends=(*planned.mends, *rest.mends), after=rest.after or rest.before)
    return replace(planned, after=doctor(session, run=run, verify=verify))


def _contents(environment: Environment) -> set[Path]:
    """The records of the installed packages, whose names hold their versions."""
    patterns = ("conda-meta/*.json", "lib/python3*/site-packages/*-info", "Lib/site-packages/*-info")
    return {path for pattern in patterns for path in environment.prefix.glob(pattern)}


def _apply(solved: "Solved | None", environment: Environment, contents: set[Path], session: Session) -> None:
    from gpuresolve.commands.deploy import deploy
    from gpuresolve.installer.locking import locked
    from gpuresolve.installer.reinstall import repair_interpreter

    # No lock is held while the user decides, and taking it undoes an interrupted install.
    with locked(environment, session.reporter):
        if solved is None:
            return
        installing = solved.session.reporting_to(session.reporter)
        installing.child_variables = session.child_variables
        repair_interpreter(environment, installing.settings, installing.store)
        if contents != _contents(environment):
            raise Fault(f"{environment.prefix} changed while the repair was being planned; run doctor --fix again")
        for warning in solved.plan.warnings:
            session.reporter.warn(warning)
        deploy(solved.plan, environment, installing, check=False)
