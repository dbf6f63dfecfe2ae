"""Prints what `doctor` found."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpuresolve.cli.output import say
from gpuresolve.util.wording import counted

if TYPE_CHECKING:
    from gpuresolve.doctor.findings import Diagnosis, Finding


def print_findings(diagnosis: "Diagnosis", *, err: bool = False) -> None:
    print_with_fixes(diagnosis.findings, err=err)
    for launch in diagnosis.launches:
        say(f"{launch.framework} ran a matrix product and a convolution on {launch.device}", err=err)


def print_with_fixes(findings: Sequence["Finding"], *, err: bool = False) -> None:
    for finding in findings:
        say(headline_of(finding), err=err)
        if finding.fix.startswith("# "):
            say(f"  {finding.fix.removeprefix('# ')}", err=err)
        elif finding.fix:
            say(f"  fix{' (not checked)' * (finding.solved is False)}: {finding.fix}", err=err)


def headline_of(finding: "Finding") -> str:
    return f"{finding.severity} [{finding.code}]: {finding.message}"


def error_counts(diagnosis: "Diagnosis") -> str:
    """`1 error and 2 warnings`, or nothing."""
    severities = [finding.severity for finding in diagnosis.findings]
    counts = [(severities.count(word), word) for word in ("error", "warning")]
    return " and ".join(counted(count, word) for count, word in counts if count)


def summary_of(diagnosis: "Diagnosis") -> str:
    return f"{error_counts(diagnosis) or 'No problems'} in {diagnosis.prefix} for {' and '.join(diagnosis.targets)}"
