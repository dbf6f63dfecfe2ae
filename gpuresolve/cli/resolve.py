"""`gpuresolve resolve`."""

from pathlib import Path
from typing import Any

import click

from gpuresolve.cli import options
from gpuresolve.cli.changes import changes_json, print_changes
from gpuresolve.cli.output import print_json
from gpuresolve.cli.plans import print_plan, report_remarks
from gpuresolve.commands.resolve import resolve_and_compare


@click.command("resolve")
@click.option("-o", "--output", type=options.FILE, help="Write the lock: pylock.toml, or a .txt for conda's form.")
@options.json_option
@options.planning_options
def command(output: Path | None, as_json: bool, **flags: Any) -> None:
    """Print the plan for some requirements, and write a lock.

    REQ is a stack (torch-stack), a library (cudnn, cupy, jax) or any requirement that pip takes.
    """
    session = options.session_of(flags)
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
