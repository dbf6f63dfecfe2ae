"""Sets up what `doctor` examines: an environment or a lock, and the machines that it is checked against."""

import os
from collections.abc import Sequence
from pathlib import Path

from gpuresolve.commands.session import Session
from gpuresolve.doctor import examination
from gpuresolve.doctor.findings import Diagnosis
from gpuresolve.doctor.inventory import Inventory
from gpuresolve.doctor.untrusted import is_inside, variables_without
from gpuresolve.host.environment import Environment, locate
from gpuresolve.host.interpreter import find_python, is_version, version_named
from gpuresolve.host.targets import choose_targets, names_a_target
from gpuresolve.model.detection import Problem
from gpuresolve.model.settings import names_python
from gpuresolve.model.target import Target
from gpuresolve.util.errors import BadInput


def examine(session: Session, *, run: bool = False, verify: bool = False) -> tuple[Diagnosis, Inventory, Session]:
    """Check the environment that the settings name, and return the `guarded` session with the result."""
    environment = locate(session.settings)
    session = guarded(session, [environment.prefix], run=run)
    targets, problems = targets_to_check(session, environment.python)
    inventory = session.inventory(environment, targets, verify=verify)
    return examination.examine_for(inventory, problems, run=run), inventory, session


def targets_to_check(session: Session, python: Path | None = None) -> tuple[Sequence[Target], Sequence[Problem]]:
    """The targets that the settings name, or else this machine and the problems of its driver."""
    if names_a_target(session.settings):
        return choose_targets(session.detector, python=python), ()
    detection = session.detector.without_local().detect(python=python)
    return [detection.target], detection.problems


def guarded(session: Session, prefixes: Sequence[Path], *, run: bool) -> Session:
    """A session that starts no program of the environments, unless `run` allows that."""
    if run and names_a_target(session.settings):
        raise BadInput("--run launches on this machine, so it takes no target; use it on the target itself")
    if run:
        return session
    python = session.settings.python
    if python and not is_version(python):
        path = str(find_python(python) or python)
        python = version_named(python) if any(is_inside(path, prefix) for prefix in prefixes) else python
    session = session.amended(python=python)
    session.child_variables = variables_without(*prefixes)
    folders = set(os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    for folder in sorted(folders - set(session.child_variables.get("LD_LIBRARY_PATH", "").split(":"))):
        if os.path.isfile(driver_library := os.path.join(folder, "libcuda.so.1")):
            session.reporter.warn(
                f"{driver_library} is the environment's, so only --run loads it; the machine's own driver is checked"
            )
    return session


def diagnose(
    environment: Environment, targets: Sequence[Target] | None, session: Session, *, run: bool, files: bool
) -> Diagnosis:
    """Check what was just installed, on which the compilers have no bearing. Without `targets`, for this machine."""
    targets, problems = (targets, ()) if targets else targets_to_check(session, environment.python)
    inventory = session.inventory(environment, targets)
    return examination.examine_for(inventory, problems, run=run, compilers=False, files=files)


def examine_lock(
    path: Path,
    session: Session,
    *,
    extras: Sequence[str] = (),
    groups: Sequence[str] = (),
    environments: Sequence[str] = (),
) -> Diagnosis:
    from gpuresolve.doctor.locks.examination import check_lock
    from gpuresolve.doctor.locks.selection import Choices

    session = session.with_pip_config().amended(local="never")
    extras = [name for text in extras for name in text.split(",")]
    choices = Choices(tuple(extras), tuple(groups), tuple(environments), names_python(session.settings))
    return check_lock(path, choices, session.settings, session.detector, session.inspector())
