"""`gpuresolve install`."""

import os
import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpuresolve.cli import options
from gpuresolve.cli.output import print_json, say
from gpuresolve.cli.plans import print_plan, report_remarks
from gpuresolve.commands.install import install
from gpuresolve.commands.session import Session

if TYPE_CHECKING:
    from gpuresolve.commands.deploy import Installation

# Warnings that the plan has given already, or that come with the vendors' wheels as they are published.
_NO_NEWS = ("arch-unsupported", "duplicate-library")


@click.command("install")
@click.option("--lock", type=options.FILE, help="Install exactly what this lock holds.")
@click.option("--from", "bundle", type=options.FOLDER, help="Install from a bundle, with no network.")
@click.option("--compile-bytecode", is_flag=True, help="Compile the environment's modules after installing.")
@click.option("--reinstall", is_flag=True, help="Install the packages again even if they are installed.")
@click.option("--reinstall-package", multiple=True, metavar="NAME", help="Install this package again; repeatable.")
@options.prefix_option
@options.link_scripts_option
@options.json_option
@options.planning_options
def command(lock: Path | None, bundle: Path | None, as_json: bool, **flags: Any) -> int:
    """Install packages whose builds run on the target's GPUs.

    REQ is a stack (torch-stack), a library (cudnn, cupy, jax) or any requirement that pip takes.
    """
    session = options.session_of(flags)
    show = partial(report_remarks if as_json else print_plan, session=session)
    done = install(options.inputs_of(flags), session, lock=lock, bundle=bundle, on_plan=show)
    return report_installation(done, done.to_json() if as_json else None, session)


def report_installation(done: "Installation", as_json: dict[str, Any] | None, session: Session) -> int:
    """Print the outcome and what the check found, and return the exit code."""
    if as_json:
        print_json(as_json)
    elif not session.settings.dry_run:
        say(_outcome(done))
    if done.diagnosis:
        from gpuresolve.cli.findings import print_findings

        news = (
            finding
            for finding in done.diagnosis.findings
            if finding.severity == "error" or finding.code not in _NO_NEWS
        )
        print_findings(replace(done.diagnosis, findings=tuple(news)), err=True)
    return 0 if done.ok else 1


def _outcome(done: "Installation") -> str:
    place = done.prefix.relative_to(Path.cwd()) if done.prefix.is_relative_to(Path.cwd()) else done.prefix
    if not done.ok:
        return f"{'Installed into' if done.changed else 'Nothing to change in'} {place}, but the check of it failed:"
    if not done.changed:
        return f"Nothing to change in {place}"
    if os.name == "nt" and (place / "Scripts" / "activate.bat").exists():
        return f"Installed into {place}; to use it, run {place / 'Scripts' / 'activate'}"
    activate = place / "bin" / "activate"
    is_active = str(done.prefix) in (os.environ.get("VIRTUAL_ENV"), os.environ.get("CONDA_PREFIX"))
    use = (
        ["source", str(activate)]
        if activate.exists()
        else ["gpuresolve", "run", "--prefix", str(place), "--", "python"]
    )
    return f"Installed into {place}" + ("" if is_active else f"; to use it: {shlex.join(use)}")
