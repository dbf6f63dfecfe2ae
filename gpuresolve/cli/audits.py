"""Prints an audit: one row for each environment."""

from gpuresolve.cli.findings import error_counts
from gpuresolve.cli.output import print_table, say
from gpuresolve.doctor.audit import Audit, AuditEntry
from gpuresolve.util.wording import counted, listing


def print_audit(audit: Audit) -> None:
    print_table([("ENVIRONMENT", "RESULT", "CAUSES"), *map(_row, audit.environments)])
    total = len(audit.environments)
    unread = sum(entry.diagnosis is None for entry in audit.environments)
    failing = sum(not entry.ok for entry in audit.environments) - unread
    summary = f"Errors in {failing} of {counted(total, 'environment')} for {' and '.join(audit.targets)}"
    say(f"\n{summary}" + f"; {unread} could not be examined" * bool(unread))
    if failing:
        say("For the details and the repair of one, give it as the only --prefix.")


def _row(entry: AuditEntry) -> tuple[str, str, str]:
    if entry.diagnosis is None:
        return str(entry.prefix), "not examined", entry.error or ""
    packages: dict[str, list[str]] = {}
    for finding in entry.diagnosis.findings:
        if entry.ok or finding.severity == "error":
            packages.setdefault(finding.code, []).extend(finding.packages)
    causes = (
        f"{code}: {listing(list(dict.fromkeys(names)), limit=2)}" if names else code for code, names in packages.items()
    )
    return str(entry.prefix), error_counts(entry.diagnosis) or "ok", "; ".join(causes)
