"""`gpuresolve resolve`."""

from pathlib import Path
from typing import Any

import click

from gpuresolve.cli import options
from gpuresolve.cli.changes import changes_json, print_changes
from gpuresolve.cli.output import print_json, say
from gpuresolve.cli.plans import print_plan, report_remarks
from gpuresolve.commands.resolve import resolve_and_compare, resolve_for_uv
from gpuresolve.commands.session import Session
from gpuresolve.model.request import Inputs


@click.command("resolve")
@click.option("-o", "--output", type=options.FILE, help="Write a pylock.toml, or a .txt of pins for pip, uv or conda.")
@click.option("--format", "form", type=click.Choice(["uv"]), help="Print the [tool.uv] entries for the plan's builds.")
@options.json_option
@options.planning_options
def command(output: Path | None, form: str | None, as_json: bool, **flags: Any) -> None:
    """Print the plan for some requirements, and write a lock.

    REQ is a stack (torch-stack), a library (cudnn, cupy, jax) or any requirement that pip takes.
    """
    session = options.session_of(flags)
    if form:
        if output:
            raise click.UsageError("--format uv prints entries for you to add to pyproject.toml, so it takes no -o")
        _print_for_uv(options.inputs_of(flags), session, as_json)
        return
    plan, changes = resolve_and_compare(options.inputs_of(flags), session, lock=output)
    if as_json:
        print_json(plan.to_json() | (changes_json(changes) if output else {}))
        report_remarks(plan, session)
    else:
        print_plan(plan, session)
        if output:
            print_changes(changes, output, session.settings)
    if output and not session.settings.dry_run:
        session.reporter.note(f"wrote {output}")


def _print_for_uv(inputs: Inputs, session: Session, as_json: bool) -> None:
    plan, tables = resolve_for_uv(inputs, session)
    if as_json:
        print_json(plan.to_json() | {"uv": tables})
    else:
        for line in tables.splitlines():
            say(line)
    report_remarks(plan, session)
