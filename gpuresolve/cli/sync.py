"""`gpuresolve sync`."""

from typing import Any

import click

from gpuresolve.cli import options
from gpuresolve.cli.install import report_installation
from gpuresolve.cli.output import say
from gpuresolve.cli.plans import print_changes, print_plan
from gpuresolve.commands.project.locking import ProjectLock
from gpuresolve.commands.sync import sync
from gpuresolve.util.errors import BadInput


@click.command("sync")
@click.option("--all-extras", is_flag=True, help="Install every extra in the lock.")
@click.option("--all-groups", is_flag=True, help="Install every dependency group in the lock.")
@click.option("--no-default-groups", "--no-dev", is_flag=True, help="Leave out the default groups, such as dev.")
@click.option("--locked", is_flag=True, help="Fail if the lock is missing or stale.")
@click.option("--frozen", is_flag=True, help="Install the lock as it is, even if it is stale.")
@options.install_options
@options.json_option
@options.planning_options
def command(as_json: bool, **flags: Any) -> int:
    """Make the environment exactly the project's pylock.toml, and lock first if that is missing or stale."""
    session, inputs = options.session_of(flags), options.inputs_of(flags)
    if any(value for name, value in vars(inputs).items() if name not in ("extras", "groups")):
        raise BadInput("sync installs the lock and takes no requirements or files; give those to gpuresolve lock")

    def on_lock(locked: ProjectLock) -> None:
        for plan in locked.plans:
            print_plan(plan, session, table=False)
        if not as_json:
            print_changes(locked.changes, locked.path, session.settings)
            if locked.changed:
                say(f"Wrote {locked.path}")

    result = sync(
        session,
        extras=inputs.extras,
        groups=inputs.groups,
        all_extras=flags["all_extras"],
        all_groups=flags["all_groups"],
        default_groups=not flags["no_default_groups"],
        locked_only=flags["locked"],
        frozen=flags["frozen"],
        on_lock=on_lock,
        on_plan=lambda plan: print_plan(plan, session, table=not as_json),
    )
    return report_installation(result.installation, result.to_json() if as_json else None, session)
