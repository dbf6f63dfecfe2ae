"""`gpuresolve container`."""

import shlex
from pathlib import Path
from typing import Any

import click

from gpuresolve.cli import options
from gpuresolve.cli.output import print_json, say
from gpuresolve.cli.plans import changes_json, print_changes, print_plan

_FORMATS = click.Choice(["containerfile", "apptainer"])
_IMAGE_FLAGS = ("format", "with_python", "user", "cache_mounts", "pin_base", "registry")


@click.command("container")
@click.option("-o", "--output", required=True, type=options.FOLDER, metavar="DIR", help="The folder to make or update.")
@click.option("--format", type=_FORMATS, default="containerfile", help="The kind of recipe. Default: containerfile.")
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
@options.planning_options
@options.json_option
def command(output: Path, as_json: bool, **flags: Any) -> None:
    """Write a build context, with recipe and lock, for an image that is built with no GPU.

    \b
      gpuresolve container torch-stack --gpu V100 --driver 535 -o image
      docker build -f image/Containerfile -t train image
    """
    from gpuresolve.commands.container.writing import write_context

    session = options.session_of(flags)
    choices = {name: flags[name] for name in _IMAGE_FLAGS}
    choices["system_packages"] = flags["system_packages"] or None
    written = write_context(options.inputs_of(flags), output, session, **choices)
    print_plan(written.plan, session, table=not as_json)
    if as_json:
        image = {"base_image": written.image, "recipe": str(written.recipe)}
        print_json(written.plan.to_json() | image | changes_json(written.changes))
        return
    print_changes(written.changes, output, session.settings)
    if not session.settings.dry_run:
        say(f"\nWrote {written.recipe}, on {written.image}. To build it:")
        if flags["format"] == "apptainer":
            say(f"  cd {shlex.quote(str(output))} && apptainer build image.sif {written.recipe.name}")
        else:
            say("  " + shlex.join(["docker", "build", "-f", str(written.recipe), str(output)]))
