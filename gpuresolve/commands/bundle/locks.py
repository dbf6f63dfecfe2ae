"""Reads the lock that a bundle or a build context is made from, and the locks that it replaces."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from gpuresolve.commands.flags import solving_flags, warn_of_unused
from gpuresolve.commands.session import Session
from gpuresolve.commands.targets import by_platform, for_targets, merged
from gpuresolve.host.targets import choose_targets, names_a_target
from gpuresolve.lock.compare import Contents
from gpuresolve.lock.load import Lock, locked_versions
from gpuresolve.model.plan import Plan
from gpuresolve.model.request import Inputs
from gpuresolve.model.target import Target
from gpuresolve.util.errors import BadInput


def lock_among(inputs: Inputs) -> Path | None:
    """The lock, if that is what was given in place of requirements."""
    locks = [file for file in inputs.files if file.match("pylock*.toml")]
    if locks and replace(inputs, extras=(), groups=()) != Inputs(files=(locks[0],)):
        raise BadInput(f"{locks[0]} is a lock, which cannot be combined with other requirements")
    return locks[0] if locks else None


def locked_targets(path: Path, session: Session) -> tuple[tuple[Target, ...], Session]:
    """The targets that the settings name, else those the lock was made for, and the session to fetch it with."""
    lock = Lock.load(path)
    warn_of_unused(solving_flags(session), f"{path} is taken as it is", session)
    session = session.with_pip_config(session.reporter)
    if lock.header is None:
        return choose_targets(session.detector), session
    environments, settings = lock.environments(), session.settings
    locked = tuple(target for environment in environments for target in environment.plan(session.rules).targets)
    cpu = settings.cpu or all(environment.header and environment.header.cpu for environment in environments)
    pythons = {target.python_minor for target in locked}
    session = session.amended(cpu=cpu, python=settings.python or (pythons.pop() if len(pythons) == 1 else None))
    return (choose_targets(session.detector) if names_a_target(settings) else locked), session


def plans_of_lock(path: Path, inputs: Inputs, targets: Sequence[Target], session: Session) -> list[Plan]:
    """The plans that a lock has for these targets: one for each of its environments that some of them need."""
    if len(Lock.load(path).environments()) == 1:
        return [plan_of_lock(path, inputs, group, session) for group in by_platform(targets)]

    def join(first: Plan, second: Plan) -> Plan | None:
        return replace(first, targets=first.targets + second.targets) if first.packages == second.packages else None

    return merged((plan_of_lock(path, inputs, [target], session) for target in targets), join)


def plan_of_lock(path: Path, inputs: Inputs, targets: Iterable[Target], session: Session) -> Plan:
    return for_targets(session, targets).lock_reader.read(path, extras=inputs.extras, groups=inputs.groups)


def earlier_contents(locks: Iterable[Path], session: Session) -> Contents:
    """What a folder's existing locks hold. A missing or damaged lock counts as empty, since it is being replaced."""
    contents = Contents()
    for lock in locks:
        with suppress(BadInput):
            contents |= Contents.of_loaded(Lock.load(lock), session.rules)
    return contents


def earlier_versions(locks: Iterable[Path], session: Session) -> dict[str, Version]:
    """The versions of an earlier run, which are preferred so that little is fetched or rebuilt."""
    preferred: dict[str, Version] = {}
    for lock in () if session.settings.upgrade else filter(Path.exists, locks):
        try:
            preferred |= locked_versions(Lock.load(lock))
        except BadInput as error:
            session.reporter.note(f"{error}; writing it anew")
    return preferred
