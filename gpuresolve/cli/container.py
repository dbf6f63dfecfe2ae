"""`gpuresolve container`."""

import shlex
from pathlib import Path
from typing import Any, Literal

import click

from gpuresolve.cli.changes import changes_json, print_changes
from gpuresolve.cli.options import FOLDER, inputs_of, json_option, planning_options, session_of
from gpuresolve.cli.output import print_json, say


@click.command("container")
@click.option("-o", "--output", required=True, type=FOLDER, metavar="DIR", help="The folder to make or update.")
@click.option(
    "--format",
    "kind",
    type=click.Choice(["containerfile", "apptainer"]),
    default="containerfile",
    help="The kind of recipe. Default: containerfile.",
)
@click.option(
    "--base-image", metavar="IMAGE", help="Default: python:X.Y-slim-bookworm; for conda, debian:bookworm-slim."
)
@click.option("--with-python", is_flag=True, help="Take Python from conda, for a base image that has none.")
@planning_options
@json_option
def command(
    output: Path, kind: Literal["containerfile", "apptainer"], with_python: bool, as_json: bool, **flags: Any
) -> None:
    """Write a build context, with recipe and lock, for an image that is built with no GPU.

    \b
      gpuresolve container torch-stack --gpu V100 --driver 535 -o image
      docker build -f image/Containerfile -t train image
    """
    from gpuresolve.cli.plans import print_plan
    from gpuresolve.commands.container.writing import write_context

    session = session_of(flags)
    written = write_context(inputs_of(flags), output, session, format=kind, with_python=with_python)
    if as_json:
        print_json(
            {**written.plan.to_json(), "base_image": written.image, "recipe": str(written.recipe)}
            | changes_json(written.changes)
        )
        return
    print_plan(written.plan, session)
    print_changes(written.changes, output, session.settings)
    if not session.settings.dry_run:
        say(f"\nWrote {written.recipe}, on {written.image}. To build it:")
        if kind == "apptainer":
            say(f"  cd {shlex.quote(str(output))} && apptainer build image.sif {written.recipe.name}")
        else:
            say("  " + shlex.join(["docker", "build", "-f", str(written.recipe), str(output)]))
