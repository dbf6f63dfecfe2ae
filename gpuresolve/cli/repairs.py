"""`doctor --fix`: shows the repair, asks, and reports on the result."""

import sys
from functools import partial

import click

from gpuresolve.cli.findings import headline_of, print_findings, summary_of
from gpuresolve.cli.output import print_json, print_table, say
from gpuresolve.commands.doctor import repair
from gpuresolve.commands.repair.planning import Repair
from gpuresolve.commands.repair.steps import RepairStep
from gpuresolve.commands.session import Session
from gpuresolve.util.errors import BadInput
from gpuresolve.util.reporter import size
from gpuresolve.util.wording import listing


def run_repair(session: Session, *, yes: bool, as_json: bool, run: bool, verify: bool) -> int:
    confirm = not (yes or session.settings.dry_run)
    result = repair(session, run=run, verify=verify, approve=partial(_approve, confirm=confirm, as_json=as_json))
    if as_json:
        print_json(result.to_json())
    elif result.after:
        say("\nApplied the repair and checked again:")
        print_findings(result.after.findings, result.after.launches)
        say(summary_of(result.after))
    else:
        say(("\nNothing was changed. " if result.before.findings else "") + summary_of(result.before))
    return 0 if result.ok else 1


def _approve(planned: Repair, *, confirm: bool, as_json: bool) -> bool:
    if confirm or not as_json:
        _print_plan(planned, err=as_json)
    if not (confirm and planned.mends):
        return True
    if not (sys.stdin and sys.stdin.isatty()):
        raise BadInput("there is no terminal to ask on, so nothing was changed; pass --yes to apply this repair")
    return click.confirm("Apply this repair?", err=True)


def _print_plan(planned: Repair, *, err: bool) -> None:
    for finding in planned.mends:
        say(headline_of(finding), err=err)
    if planned.steps:
        download = sum(step.size or 0 for step in planned.steps)
        cost = f" (up to {size(download)} to download)" if download else ""
        say(f"\nThe repair of {planned.before.prefix}{cost}:", err=err)
        print_table([(step.action, step.name, _detail(step)) for step in planned.steps], indent="  ", err=err)
    elif planned.mends:
        say("\nThe repair undoes the interrupted install. The environment is then examined again.", err=err)
        return
    if planned.left:
        say("\nLeft for you to do:" if planned.mends else "No repair of packages was found for:", err=err)
        print_findings(planned.left, err=err)


def _detail(step: RepairStep) -> str:
    if step.action == "replace":
        return f"{step.old} -> {step.new}"
    if step.action == "preload":
        return f"{step.old}: its GPU libraries will be loaded when it is imported"
    whose = f", a dependency of {listing(step.dependents, limit=6)}" if step.dependents else ""
    return f"{step.new or step.old}{whose}"
