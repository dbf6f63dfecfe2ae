"""`gpuresolve lock`."""

from typing import Any

import click

from gpuresolve.cli import options
from gpuresolve.cli.output import print_json, say
from gpuresolve.cli.plans import print_changes, print_plan
from gpuresolve.commands.project.locking import lock_project


@click.command("lock")
@click.option("--check", is_flag=True, help="Change nothing, and fail if the lock is missing or stale.")
@click.option("--add-target", multiple=True, metavar="TAG|FILE|NAME", help="Lock for this machine too; repeatable.")
@click.option("--fresh", is_flag=True, help="Forget the inputs, flags and targets that the lock remembers.")
@options.json_option
@options.planning_options
def command(check: bool, add_target: tuple[str, ...], fresh: bool, as_json: bool, **flags: Any) -> None:
    """Lock the project in this folder for all its targets, in pylock.toml.

    The project is its pyproject.toml, environment.yml or requirements.txt, unless REQ or -r name something else.
    A later run remembers the inputs, flags and targets, and keeps the locked versions.
    """
    session = options.session_of(flags)
    locked = lock_project(options.inputs_of(flags), session, check=check, add_targets=add_target, fresh=fresh)
    for plan in locked.plans:
        # A first lock is shown whole, and a later one by what changed.
        if as_json or locked.changes or (locked.changes is None and not check):
            print_plan(plan, session, table=not as_json and locked.changes is None)
    if as_json:
        print_json(locked.to_json())
    elif check:
        say(f"{locked.path} is up to date")
    else:
        print_changes(locked.changes, locked.path, session.settings)
        if locked.changed:
            say(f"Wrote {locked.path}")
        elif locked.changes is not None and not locked.changes:
            say(f"No package changes in {locked.path}")
