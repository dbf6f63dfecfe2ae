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
@click.option("--pin-base/--no-pin-base", default=None, help="Look up the base image's digest, and build on that.")
@click.option("--registry", metavar="URL", help="The registry or mirror in which to look the digest up.")
@click.option("--user", metavar="UID[:GID]", help="The user that the image runs as, or root. Default: 1000.")
@click.option(
    "--system-package", "system_packages", multiple=True, metavar="NAME", help="Install this with apt, dnf or the like."
)
@click.option(
    "--cache-mounts/--no-cache-mounts", default=None, help="Keep downloads from one build to the next. Default: yes."
)
@planning_options
@json_option
def command(
    output: Path,
    kind: Literal["containerfile", "apptainer"],
    with_python: bool,
    pin_base: bool | None,
    registry: str | None,
    user: str | None,
    system_packages: tuple[str, ...],
    cache_mounts: bool | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Write a build context, with recipe and lock, for an image that is built with no GPU.

    \b
      gpuresolve container torch-stack --gpu V100 --driver 535 -o image
      docker build -f image/Containerfile -t train image
    """
    from gpuresolve.cli.plans import print_plan
    from gpuresolve.commands.container.writing import write_context

    session = session_of(flags)
    written = write_context(
        inputs_of(flags),
        output,
        session,
        format=kind,
        with_python=with_python,
        user=user,
        system_packages=system_packages or None,
        cache_mounts=cache_mounts,
        pin_base=pin_base,
        registry=registry,
    )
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
