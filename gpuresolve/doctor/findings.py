"""What a diagnosis consists of."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    #: The files and the cause.
    message: str
    #: A command for a POSIX shell. Empty for a warning that nothing could mend.
    fix: str
    #: The distributions at fault, any of which `--allow` may name.
    packages: tuple[str, ...] = ()
    #: The policy chose its severity, so `--allow` is already taken into account.
    decided: bool = False


@dataclass(frozen=True)
class Launch:
    """A framework that computed the right answers."""

    framework: str
    device: str


@dataclass(frozen=True)
class Diagnosis:
    prefix: Path
    targets: tuple[str, ...]
    #: Errors first.
    findings: tuple[Finding, ...]
    launches: tuple[Launch, ...] = ()

    @property
    def ok(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)

    def to_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "targets": list(self.targets),
            "findings": [
                {"code": finding.code, "severity": finding.severity, "message": finding.message, "fix": finding.fix}
                for finding in self.findings
            ],
            "launches": [{"framework": launch.framework, "device": launch.device} for launch in self.launches],
        }


def error_if(certain: object) -> Severity:
    return "error" if certain else "warning"


def listing(items: Sequence[str], *, limit: int = 3) -> str:
    """`a, b and c`, or `a, b, c and 4 more`."""
    shown = [*items[:limit], f"{len(items) - limit} more"] if len(items) > limit else list(items)
    return " and ".join(filter(None, (", ".join(shown[:-1]), shown[-1])))
