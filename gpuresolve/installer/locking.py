"""Lets one install at a time change an environment."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from gpuresolve.fetch.cache.disk import holding, writing_to
from gpuresolve.host.environment import OLD_UNDO_FOLDER, TEMP_PREFIX, Environment
from gpuresolve.installer.signals import uninterrupted
from gpuresolve.installer.transaction import REMEDY, Transaction, remove_if_empty
from gpuresolve.util.errors import BadInput
from gpuresolve.util.reporter import Reporter


@contextmanager
def locked(environment: Environment, reporter: Reporter) -> Iterator[None]:
    """Lock the environment, and roll back any install that was killed. The lock is re-entrant.

    Hold it while planning too, since a plan depends on what is installed.
    """
    if environment.is_locked:
        yield
        return
    prefix = environment.prefix
    if os.path.lexists(prefix) and not prefix.is_dir():
        raise BadInput(f"{prefix} is not a folder")
    with ExitStack() as stack:
        # Folders that are made only to hold the lock are removed again.
        stack.callback(remove_if_empty, [folder for folder in (prefix, *prefix.parents) if not folder.exists()])
        with writing_to(prefix, REMEDY):
            prefix.mkdir(parents=True, exist_ok=True)
            waiting = partial(reporter.note, f"waiting for another install into {prefix}")
            stack.enter_context(holding(prefix / f"{TEMP_PREFIX}lock", waiting))
            with uninterrupted():
                _recover(prefix, reporter)
        environment.forget()
        environment.is_locked = True
        try:
            yield
        finally:
            environment.is_locked = False


def _recover(prefix: Path, reporter: Reporter) -> None:
    for work in prefix.glob(f"{TEMP_PREFIX}work-*"):
        if Transaction(prefix, work).clean_up():
            reporter.note(f"undid an interrupted install in {prefix}")
    if (prefix / OLD_UNDO_FOLDER).is_dir():
        from gpuresolve.installer.old_journal import roll_back

        roll_back(prefix, reporter)
