"""`gpuresolve doctor`."""

from pathlib import Path
from typing import Any

import click

from gpuresolve.cli import options
from gpuresolve.cli.findings import print_audit, print_findings, summary_of
from gpuresolve.cli.output import print_json, say
from gpuresolve.commands.flags import warn_of_unused

_LOCK_PARTS = ("extras", "groups", "environments")


@click.command("doctor")
@click.option(
    "--prefix",
    "prefixes",
    multiple=True,
    type=click.Path(path_type=Path, readable=False),
    metavar="DIRECTORY",
    help="An environment; repeatable. Default: the active one, else ./.venv.",
)
@options.name_option
@click.option("--under", multiple=True, type=options.FOLDER, help="Examine every environment below this folder.")
@click.option("--fix", is_flag=True, help="Solve one repair for all findings, show it, ask, and apply it.")
@click.option("-y", "--yes", is_flag=True, help="With --fix: do not ask.")
@click.option("--dry-run", is_flag=True, help="With --fix: show the repair and change nothing.")
@click.option("--verify", is_flag=True, help="Hash every installed file, where otherwise sizes are compared.")
@click.option("--lock", type=options.FILE, help="Check a uv.lock, pylock.toml or pixi.lock, and install nothing.")
@click.option("--extra", "extras", multiple=True, metavar="NAME", help="With --lock: an extra to include.")
@click.option("--group", "groups", multiple=True, metavar="NAME", help="With --lock: a dependency group to include.")
@click.option("--environment", "environments", multiple=True, metavar="NAME", help="With --lock: a pixi environment.")
@click.option("--run", is_flag=True, help="Also launch a matrix product and a convolution in each framework.")
@options.target_options
@click.option("--cpu", is_flag=True, help="The environment is meant to run on the CPU.")
@click.option("--allow", multiple=True, metavar="NAME", help="Turn this package's errors into warnings.")
@options.index_options
@options.json_option
@options.common_options
def command(**flags: Any) -> int:
    """Find why an environment or a lock will not work, on this machine or on a target.

    It reads files and imports nothing, unless --run is given, and changes nothing without --fix.
    The exit code is 1 if it finds an error.
    """
    _check_usage(flags)
    prefixes, checks = flags["prefixes"], {"run": flags["run"], "verify": flags["verify"]}
    is_audit = len(prefixes) > 1 or flags["under"]
    session = options.session_of(flags | {"prefix": prefixes[0] if prefixes and not is_audit else None})
    if is_audit:
        from gpuresolve.commands.audit import audit

        named = [session.settings.prefix] if flags["env_name"] and session.settings.prefix else []
        result = audit([*prefixes, *named], flags["under"], session, **checks)
        print_json(result.to_json()) if flags["as_json"] else print_audit(result)
        return 0 if result.ok else 1
    if flags["fix"]:
        from gpuresolve.cli.repairs import run_repair

        return run_repair(session, yes=flags["yes"], as_json=flags["as_json"], **checks)
    if flags["lock"]:
        from gpuresolve.commands.examination import examine_lock

        warn_of_unused(["name"] if flags["env_name"] else [], "--lock checks a file", session)
        diagnosis = examine_lock(flags["lock"], session, **{name: flags[name] for name in _LOCK_PARTS})
    else:
        from gpuresolve.commands.doctor import doctor

        diagnosis = doctor(session, **checks)
    if flags["run"] and diagnosis.ok and not diagnosis.launches:
        session.reporter.note("--run launched nothing: no framework here can be tried")
    if flags["as_json"]:
        print_json(diagnosis.to_json())
    else:
        print_findings(diagnosis.findings, diagnosis.launches)
        say(summary_of(diagnosis))
    return 0 if diagnosis.ok else 1


def _check_usage(flags: dict[str, Any]) -> None:
    if flags["lock"] and (flags["run"] or flags["prefixes"]):
        raise click.UsageError("--lock checks a file, so it takes neither --run nor --prefix")
    if flags["lock"] and (flags["fix"] or flags["under"] or flags["verify"]):
        raise click.UsageError("--fix, --under and --verify are for environments, and --lock checks a file")
    if any(flags[name] for name in _LOCK_PARTS) and not flags["lock"]:
        raise click.UsageError("--extra, --group and --environment choose parts of a lock, so they need --lock")
    if (flags["yes"] or flags["dry_run"]) and not flags["fix"]:
        raise click.UsageError("--yes and --dry-run need --fix")
    if flags["fix"] and (len(flags["prefixes"]) > 1 or flags["under"]):
        raise click.UsageError("--fix repairs one environment at a time; name it with one --prefix")
