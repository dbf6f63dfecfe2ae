"""`gpuresolve sync`."""

from typing import TYPE_CHECKING, Any

import click

from gpuresolve.cli import options
from gpuresolve.cli.changes import print_changes
from gpuresolve.cli.install import report_installation
from gpuresolve.cli.output import say
from gpuresolve.cli.plans import print_plan, report_remarks
from gpuresolve.commands.sync import sync
from gpuresolve.util.errors import BadInput

if TYPE_CHECKING:
    from gpuresolve.commands.project.locking import ProjectLock


@click.command("sync")
@click.option("--all-extras", is_flag=True, help="Install every extra in the lock.")
@click.option("--all-groups", is_flag=True, help="Install every dependency group in the lock.")
@click.option("--no-default-groups", "--no-dev", is_flag=True, help="Leave out the default groups, such as dev.")
@click.option("--locked", is_flag=True, help="Fail if the lock is missing or stale.")
@click.option("--frozen", is_flag=True, help="Install the lock as it is, even if it is stale.")
@click.option("--compile-bytecode", is_flag=True, help="Compile the environment's modules after installing.")
@click.option("--reinstall", is_flag=True, help="Install the packages again even if they are installed.")
@click.option("--reinstall-package", multiple=True, metavar="NAME", help="Install this package again; repeatable.")
@options.prefix_option
@options.link_scripts_option
@options.json_option
@options.planning_options
def command(as_json: bool, **flags: Any) -> int:
    """Make the environment exactly the project's pylock.toml, and lock first if that is missing or stale."""
    session, inputs = options.session_of(flags), options.inputs_of(flags)
    if any(value for name, value in vars(inputs).items() if name not in ("extras", "groups")):
        raise BadInput("sync installs the lock and takes no requirements or files; give those to gpuresolve lock")

    def on_lock(locked: "ProjectLock") -> None:
        for plan in locked.plans:
            report_remarks(plan, session)
        if not as_json:
            print_changes(locked.changes, locked.path, session.settings)
            if locked.changed:
                say(f"Wrote {locked.path}")

    done = sync(
        session,
        extras=[name for text in inputs.extras for name in text.split(",")],
        groups=inputs.groups,
        all_extras=flags["all_extras"],
        all_groups=flags["all_groups"],
        default_groups=not flags["no_default_groups"],
        locked_only=flags["locked"],
        frozen=flags["frozen"],
        on_lock=on_lock,
        on_plan=lambda plan: (report_remarks if as_json else print_plan)(plan, session),
    )
    return report_installation(done.installation, done.to_json() if as_json else None, session)
