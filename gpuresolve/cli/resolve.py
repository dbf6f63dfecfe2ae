"""`gpuresolve resolve`."""

from pathlib import Path
from typing import Any

import click

from gpuresolve.cli import options
from gpuresolve.cli.output import print_json, say
from gpuresolve.cli.plans import changes_json, print_changes, print_plan


@click.command("resolve")
@click.option("-o", "--output", type=options.FILE, help="Write a pylock.toml, or a .txt of pins for pip, uv or conda.")
@click.option("--format", "form", type=click.Choice(["uv"]), help="Print the [tool.uv] entries for the plan's builds.")
@options.json_option
@options.planning_options
def command(output: Path | None, form: str | None, as_json: bool, **flags: Any) -> None:
    """Print the plan for some requirements, and write a lock.

    REQ is a stack (torch-stack), a library (cudnn, cupy, jax) or any requirement that pip takes.
    """
    session, inputs = options.session_of(flags), options.inputs_of(flags)
    if form and output:
        raise click.UsageError("--format uv prints entries for you to add to pyproject.toml, so it takes no -o")
    if form:
        from gpuresolve.commands.export.uv_tables import resolve_for_uv

        (plan, tables), changes = resolve_for_uv(inputs, session), None
        for line in () if as_json else tables.splitlines():
            say(line)
    else:
        from gpuresolve.commands.resolve import resolve

        plan, changes = resolve(inputs, session, lock=output)
    print_plan(plan, session, table=not (as_json or form))
    if as_json:
        print_json(plan.to_json() | ({"uv": tables} if form else changes_json(changes) if output else {}))
    elif output:
        print_changes(changes, output, session.settings)
    if output and not session.settings.dry_run:
        session.reporter.note(f"wrote {output}")
