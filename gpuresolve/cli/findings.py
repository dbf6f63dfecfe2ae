"""Prints what `doctor` found."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpuresolve.cli.output import print_table, say
from gpuresolve.util.wording import counted, listing

if TYPE_CHECKING:
    from gpuresolve.commands.audit import Audit, AuditEntry
    from gpuresolve.doctor.findings import Diagnosis, Finding, Launch


def print_findings(findings: Sequence["Finding"], launches: Sequence["Launch"] = (), *, err: bool = False) -> None:
    for finding in findings:
        say(headline_of(finding), err=err)
        if finding.fix.startswith("# "):
            say(f"  {finding.fix.removeprefix('# ')}", err=err)
        elif finding.fix:
            say(f"  fix{' (not checked)' * (finding.solved is False)}: {finding.fix}", err=err)
    for launch in launches:
        say(f"{launch.framework} ran a matrix product and a convolution on {launch.device}", err=err)


def headline_of(finding: "Finding") -> str:
    return f"{finding.severity} [{finding.code}]: {finding.message}"


def _counts(diagnosis: "Diagnosis") -> str:
    """`1 error and 2 warnings`, or nothing."""
    severities = [finding.severity for finding in diagnosis.findings]
    counts = [(severities.count(word), word) for word in ("error", "warning")]
    return " and ".join(counted(count, word) for count, word in counts if count)


def summary_of(diagnosis: "Diagnosis") -> str:
    return f"{_counts(diagnosis) or 'No problems'} in {diagnosis.prefix} for {' and '.join(diagnosis.targets)}"


def print_audit(audit: "Audit") -> None:
    print_table([("ENVIRONMENT", "RESULT", "CAUSES"), *map(_audit_row, audit.environments)])
    total = len(audit.environments)
    unread = sum(entry.diagnosis is None for entry in audit.environments)
    failing = sum(not entry.ok for entry in audit.environments) - unread
    summary = f"Errors in {failing} of {counted(total, 'environment')} for {' and '.join(audit.targets)}"
    say(f"\n{summary}" + f"; {unread} could not be examined" * bool(unread))
    if failing:
        say("For the details and the repair of one, give it as the only --prefix.")


def _audit_row(entry: "AuditEntry") -> tuple[str, str, str]:
    if entry.diagnosis is None:
        return str(entry.prefix), "not examined", entry.error or ""
    packages: dict[str, list[str]] = {}
    for finding in entry.diagnosis.findings:
        if entry.ok or finding.severity == "error":
            packages.setdefault(finding.code, []).extend(finding.packages)
    causes = (
        f"{code}: {listing(list(dict.fromkeys(names)), limit=2)}" if names else code for code, names in packages.items()
    )
    return str(entry.prefix), _counts(entry.diagnosis) or "ok", "; ".join(causes)
