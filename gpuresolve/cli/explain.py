"""`gpuresolve explain`."""

from typing import Any

import click

from gpuresolve.cli import options
from gpuresolve.cli.output import print_json, say


@click.command("explain")
@click.argument("name")
@options.prefix_option
@options.json_option
@options.planning_options
def command(name: str, as_json: bool, **flags: Any) -> None:
    """Say why NAME gets the build that it does, and why each newer one was rejected.

    The requirements default to NAME itself. If NAME is installed, the answer is about that release.
    """
    from gpuresolve.commands.explain import explain

    session = options.session_of(flags)
    explanation = explain(name, options.inputs_of(flags), session)
    if as_json:
        print_json(explanation.to_json())
        return
    package, targets = explanation.package, " and ".join(map(str, explanation.plan.targets))
    say(f"{package.name} {package.version}{f' ({package.variant})' if package.variant else ''} for {targets}")
    for line in explanation.why:
        say(f"  {line}")
    say("Not taken:" if explanation.rejected else "No build is newer.")
    for cause in explanation.rejected:
        say(f"  {cause.message}")
    for warning in explanation.plan.warnings:
        session.reporter.warn(warning)
