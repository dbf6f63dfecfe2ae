"""The results of `doctor`: findings, the remedies for them, and the diagnosis that holds them."""

from pathlib import Path
from typing import Any, Literal

from gpuresolve.model.build import Runtime
from gpuresolve.util.dataclass import dataclass

Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Remedy:
    """What must change in an environment's packages to fix a finding. All names are those of installed packages."""

    #: Each must be replaced by another build or release.
    replace: tuple[str, ...] = ()
    #: Each must get what it depends on. It moves to another release only if nothing else helps.
    keep: tuple[str, ...] = ()
    #: Replacing a package of `keep` would do as well, as when an extension and its framework do not match.
    either: bool = False
    #: Requirements to install, in the words that `install` takes.
    add: tuple[str, ...] = ()
    reinstall: tuple[str, ...] = ()
    remove: tuple[str, ...] = ()
    #: Each needs the import hook that loads its libraries, which any install of it writes.
    preload: tuple[str, ...] = ()
    #: The runtime to stay on, unless a framework has to be replaced.
    runtime: Runtime | None = None
    #: `add` and `reinstall` name conda packages.
    conda: bool = False
    #: The finding's `fix` if no change of packages solves.
    otherwise: str = ""


@dataclass(frozen=True)
class Finding:
    """One problem, with its cause and the command that fixes it."""

    code: str
    severity: Severity
    #: The files and the cause.
    message: str
    #: A command for a POSIX shell. Empty for a warning that nothing could fix. With a `remedy`, it is filled in
    #: after the check.
    fix: str
    #: The distributions at fault, any of which `--allow` may name.
    packages: tuple[str, ...] = ()
    #: The policy chose its severity, so `--allow` is already taken into account.
    decided: bool = False
    remedy: Remedy | None = None
    #: Whether `fix` was solved against the indexes. None for one that installs nothing, such as an `export`.
    solved: bool | None = None
    #: The GPU lacks the feature anyway, so plans and installs do not mention it. Only `doctor` does.
    quiet: bool = False

    def to_json(self) -> dict[str, Any]:
        keys = ("code", "severity", "message", "fix", "solved")
        return {key: getattr(self, key) for key in keys}


@dataclass(frozen=True)
class Launch:
    """A framework that computed the right answers."""

    framework: str
    device: str


@dataclass(frozen=True)
class Diagnosis:
    """All that `doctor` found in one environment or lock."""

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
            "findings": [finding.to_json() for finding in self.findings],
            "launches": [{"framework": launch.framework, "device": launch.device} for launch in self.launches],
        }


def error_if(certain: object) -> Severity:
    return "error" if certain else "warning"
