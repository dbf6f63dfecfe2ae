"""`gpuresolve prefetch`."""

import shlex
from pathlib import Path
from typing import Any

import click

from gpuresolve.cli import options
from gpuresolve.cli.output import print_json, say
from gpuresolve.cli.plans import changes_json, print_changes, print_plan
from gpuresolve.util.reporter import size


@click.command("prefetch")
@click.option(
    "-o", "--output", required=True, type=options.FOLDER, metavar="BUNDLE", help="The folder to make or update."
)
@click.option("--add", is_flag=True, help="Keep what the bundle holds, and add to it.")
@click.option("--with-gpuresolve", is_flag=True, help="Carry gpuresolve itself, for nodes that lack it.")
@click.option("--with-python", is_flag=True, help="Carry a Python from conda, for nodes that lack the target's.")
@options.planning_options
@options.json_option
def command(output: Path, add: bool, with_gpuresolve: bool, with_python: bool, as_json: bool, **flags: Any) -> None:
    """Gather everything that an offline install needs, in one folder.

    \b
      gpuresolve prefetch torch-stack --target v100 --target h100 -o bundle
      gpuresolve install --from bundle        (on a node)
    """
    from gpuresolve.commands.bundle.prefetch import prefetch
    from gpuresolve.commands.bundle.tool import LAUNCHER

    session = options.session_of(flags)
    bundle = prefetch(
        options.inputs_of(flags), output, session, with_gpuresolve=with_gpuresolve, with_python=with_python, add=add
    )
    has_several = len(bundle.environments) > 1 and not as_json
    if has_several:
        say(f"No one environment suits all the targets; {len(bundle.environments)} do, and each node picks its own.")
    for name, plan in bundle.environments.items():
        if has_several:
            say(f"\n{name}:")
        print_plan(plan, session, table=not as_json)
    if as_json:
        environments = [{"lock": name, **plan.to_json()} for name, plan in bundle.environments.items()]
        contents = {"bundle": str(output), "size": bundle.size, "environments": environments}
        print_json({"ok": True, **contents, **changes_json(bundle.changes)})
        return
    print_changes(bundle.changes, output, session.settings)
    if bundle.size is not None:
        start = ["sh", str(output / LAUNCHER)] if bundle.with_gpuresolve else ["gpuresolve"]
        say(f"\n{output} is complete ({size(bundle.size)}). On a node:")
        say(f"  {shlex.join([*start, 'install', '--from', str(output)])}")
