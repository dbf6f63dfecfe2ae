"""`gpuresolve install`."""

import os
import shlex
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpuresolve.cli import options
from gpuresolve.cli.findings import print_findings
from gpuresolve.cli.output import print_json, say
from gpuresolve.cli.plans import print_plan
from gpuresolve.commands.install import install
from gpuresolve.commands.session import Session

if TYPE_CHECKING:
    from gpuresolve.commands.deploy import Installation

# Warnings that the plan has given already, or that come with the vendors' wheels as they are published.
_NOT_REPEATED = ("arch-unsupported", "duplicate-library")


@click.command("install")
@click.option("--lock", type=options.FILE, help="Install exactly what this lock holds.")
@click.option("--from", "bundle", type=options.FOLDER, help="Install from a bundle, with no network.")
@options.install_options
@options.json_option
@options.planning_options
def command(lock: Path | None, bundle: Path | None, as_json: bool, **flags: Any) -> int:
    """Install packages whose builds run on the target's GPUs.

    REQ is a stack (torch-stack), a library (cudnn, cupy, jax) or any requirement that pip takes.
    """
    session = options.session_of(flags)
    show = partial(print_plan, session=session, table=not as_json)
    result = install(options.inputs_of(flags), session, lock=lock, bundle=bundle, on_plan=show)
    return report_installation(result, result.to_json() if as_json else None, session)


def report_installation(result: "Installation", document: dict[str, Any] | None, session: Session) -> int:
    """Print the JSON `document` or else the outcome, then what `doctor` found, and return the exit code."""
    if document:
        print_json(document)
    elif not session.settings.dry_run:
        say(_outcome(result))
    if result.diagnosis:
        findings = result.diagnosis.findings
        shown = [finding for finding in findings if finding.severity == "error" or finding.code not in _NOT_REPEATED]
        print_findings(shown, result.diagnosis.launches, err=True)
    return 0 if result.ok else 1


def _outcome(result: "Installation") -> str:
    place = result.prefix.relative_to(Path.cwd()) if result.prefix.is_relative_to(Path.cwd()) else result.prefix
    if not result.ok:
        return f"{'Installed into' if result.changed else 'Nothing to change in'} {place}, but the check of it failed:"
    if not result.changed:
        return f"Nothing to change in {place}"
    if os.name == "nt" and (place / "Scripts" / "activate.bat").exists():
        return f"Installed into {place}; to use it, run {place / 'Scripts' / 'activate'}"
    activate = place / "bin" / "activate"
    is_active = str(result.prefix) in (os.environ.get("VIRTUAL_ENV"), os.environ.get("CONDA_PREFIX"))
    has_python = (place / "bin" / "python").exists()
    run = ["gpuresolve", "run", "--prefix", str(place), "--", "python" if has_python else "COMMAND"]
    use = ["source", str(activate)] if activate.exists() else run
    return f"Installed into {place}" + ("" if is_active else f"; to use it: {shlex.join(use)}")
