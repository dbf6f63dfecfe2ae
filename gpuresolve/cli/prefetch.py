"""`gpuresolve prefetch`."""

import shlex
from pathlib import Path
from typing import Any

import click

from gpuresolve.cli.changes import changes_json, print_changes
from gpuresolve.cli.options import FOLDER, inputs_of, json_option, planning_options, session_of
from gpuresolve.cli.output import print_json, say
from gpuresolve.util.reporter import size


@click.command("prefetch")
@click.option("-o", "--output", required=True, type=FOLDER, metavar="BUNDLE", help="The folder to make or update.")
@click.option("--add", is_flag=True, help="Keep what the bundle holds, and add to it.")
@click.option("--with-gpuresolve", is_flag=True, help="Carry gpuresolve itself, for nodes that lack it.")
@click.option("--with-python", is_flag=True, help="Carry a Python from conda, for nodes that lack the target's.")
@planning_options
@json_option
def command(output: Path, add: bool, with_gpuresolve: bool, with_python: bool, as_json: bool, **flags: Any) -> None:
    """Gather everything that an offline install needs, in one folder.

    \b
      gpuresolve prefetch torch-stack --target v100 --target h100 -o bundle
      gpuresolve install --from bundle        (on a node)
    """
    from gpuresolve.cli.plans import print_plan
    from gpuresolve.commands.bundle.prefetch import prefetch
    from gpuresolve.commands.bundle.tool import LAUNCHER

    session = session_of(flags)
    bundle = prefetch(
        inputs_of(flags), output, session, with_gpuresolve=with_gpuresolve, with_python=with_python, add=add
    )
    if as_json:
        environments = [{"lock": name, **plan.to_json()} for name, plan in bundle.environments.items()]
        print_json(
            {"ok": True, "bundle": str(output), "size": bundle.size, "environments": environments}
            | changes_json(bundle.changes)
        )
        return
    count = len(bundle.environments)
    if count > 1:
        say(f"No one environment suits all the targets; {count} do, and each node picks its own.")
    for name, plan in bundle.environments.items():
        if count > 1:
            say(f"\n{name}:")
        print_plan(plan, session)
    print_changes(bundle.changes, output, session.settings)
    if bundle.size is not None:
        start = ["sh", str(output / LAUNCHER)] if bundle.with_gpuresolve else ["gpuresolve"]
        say(f"\n{output} is complete ({size(bundle.size)}). On a node:")
        say(f"  {shlex.join([*start, 'install', '--from', str(output)])}")
