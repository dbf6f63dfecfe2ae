"""`gpuresolve doctor`."""

from typing import TYPE_CHECKING, Any

import click

from gpuresolve.cli import options
from gpuresolve.cli.output import print_json, say

if TYPE_CHECKING:
    from gpuresolve.doctor.findings import Diagnosis


@click.command("doctor")
@options.prefix_option
@click.option("--lock", type=options.FILE, help="Check a uv.lock, pylock.toml or pixi.lock, and install nothing.")
@click.option("--extra", "extras", multiple=True, metavar="NAME", help="With --lock: an extra to include.")
@click.option("--group", "groups", multiple=True, metavar="NAME", help="With --lock: a dependency group to include.")
@click.option("--environment", "environments", multiple=True, metavar="NAME", help="With --lock: a pixi environment.")
@click.option("--run", is_flag=True, help="Also launch a matrix product and a convolution in each framework.")
@options.target_options
@click.option("--cpu", is_flag=True, help="The environment is meant to run on the CPU.")
@click.option("--allow", multiple=True, metavar="NAME", help="Turn this package's errors into warnings.")
@options.network_options
@options.json_option
@options.common_options
def command(**flags: Any) -> int:
    """Find why an environment or a lock will not work, on this machine or on a target.

    It reads files and imports nothing, unless --run is given. The exit code is 1 if it finds an error.
    """
    from gpuresolve.doctor.examination import examine
    from gpuresolve.doctor.locks.examination import examine_lock

    session = options.session_of(flags)
    parts = {name: flags[name] for name in ("extras", "groups", "environments")}
    if flags["lock"] and (flags["run"] or flags["prefix"]):
        raise click.UsageError("--lock checks a file, so it takes neither --run nor --prefix")
    if any(parts.values()) and not flags["lock"]:
        raise click.UsageError("--extra, --group and --environment choose parts of a lock, so they need --lock")
    diagnosis = examine_lock(flags["lock"], session, **parts) if flags["lock"] else examine(session, run=flags["run"])
    if flags["run"] and diagnosis.ok and not diagnosis.launches:
        session.reporter.note("--run launched nothing: no framework here can be tried")
    if flags["as_json"]:
        print_json(diagnosis.to_json())
    else:
        print_findings(diagnosis)
        say(_summary(diagnosis))
    return 0 if diagnosis.ok else 1


def print_findings(diagnosis: "Diagnosis", *, err: bool = False) -> None:
    for finding in diagnosis.findings:
        say(f"{finding.severity} [{finding.code}]: {finding.message}", err=err)
        if finding.fix:
            say(f"  fix: {finding.fix}", err=err)
    for launch in diagnosis.launches:
        say(f"{launch.framework} ran a matrix product and a convolution on {launch.device}", err=err)


def _summary(diagnosis: "Diagnosis") -> str:
    severities = [finding.severity for finding in diagnosis.findings]
    counts = [(severities.count(word), word) for word in ("error", "warning")]
    summary = " and ".join(f"{count} {word}{'s' * (count > 1)}" for count, word in counts if count)
    return f"{summary or 'No problems'} in {diagnosis.prefix} for {' and '.join(diagnosis.targets)}"
