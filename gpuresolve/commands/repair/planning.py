"""Solves a diagnosis's remedies, and words each finding's `fix` from the result."""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from gpuresolve.commands.session import Session
from gpuresolve.doctor import fixes
from gpuresolve.doctor.findings import Diagnosis, Finding
from gpuresolve.doctor.inventory import Inventory
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import GpuresolveError, Refusal

if TYPE_CHECKING:
    from gpuresolve.commands.repair.solving import Solved
    from gpuresolve.commands.repair.steps import RepairStep


@dataclass(frozen=True)
class Repair:
    """One change of packages for all that `doctor` found, and what came of it."""

    before: Diagnosis
    steps: tuple["RepairStep", ...] = ()
    #: The findings that it is meant to repair.
    mends: tuple[Finding, ...] = ()
    #: The check of the result. None if nothing was changed.
    after: Diagnosis | None = None

    @property
    def left(self) -> tuple[Finding, ...]:
        """The findings that it cannot repair."""
        return tuple(finding for finding in self.before.findings if finding not in self.mends)

    @property
    def ok(self) -> bool:
        """Whether the environment, as it is now, has no error."""
        return (self.after or self.before).ok

    def to_json(self) -> dict[str, Any]:
        repair = {
            "applied": self.after is not None,
            "steps": list(map(asdict, self.steps)),
            "mends": [finding.to_json() for finding in self.mends],
            "left": [finding.to_json() for finding in self.left],
        }
        return (self.after or self.before).to_json() | {"repair": repair}


def plan_repair(
    diagnosis: Diagnosis, inventory: Inventory, session: Session, *, time_limit: float | None = None
) -> tuple[Repair, "Solved | None"]:
    """Nothing is solved, and no index is asked, unless a finding has a remedy."""
    findings = [finding for finding in diagnosis.findings if finding.remedy]
    if inventory.environment.is_interrupted:
        # The other findings may be about a half-made change, so undoing that comes first and alone.
        interrupted = next(finding for finding in findings if finding.code == "interrupted-install")
        undone = replace(interrupted, fix=fixes.repair(inventory, "--yes"), solved=None)
        return Repair(_reworded(diagnosis, {interrupted: undone}), mends=(undone,)), None
    if not findings:
        return Repair(diagnosis), None
    from gpuresolve.commands.repair.solving import RepairSolver
    from gpuresolve.commands.repair.steps import steps_of

    with session.reporter.progress("Solving a repair", None):
        outcome = RepairSolver(inventory, session, time_limit=time_limit).solve(findings)
    worded = {finding: _refused(finding, refusal) for finding, refusal in outcome.refused.items()}
    steps: tuple[RepairStep, ...] = ()
    if solved := outcome.solved:
        if solved.install_settings is None:
            command = fixes.repair(inventory, "--yes")
        else:
            command = fixes.install(inventory, map(str, solved.roots), **solved.install_settings)
        worded |= {finding: replace(finding, fix=command, solved=True) for finding in outcome.repaired}
        preload = {name for finding in outcome.repaired if finding.remedy for name in finding.remedy.preload}
        steps = steps_of(solved.plan, preload, inventory)
    return Repair(_reworded(diagnosis, worded), steps, tuple(worded[finding] for finding in outcome.repaired)), solved


def _reworded(diagnosis: Diagnosis, worded: dict[Finding, Finding]) -> Diagnosis:
    return replace(diagnosis, findings=tuple(worded.get(finding, finding) for finding in diagnosis.findings))


def _refused(finding: Finding, refusal: GpuresolveError) -> Finding:
    assert finding.remedy
    if not isinstance(refusal, Refusal):
        return replace(finding, message=f"{finding.message} No repair was found: {refusal}.")
    because = "".join(f" {reason.message}" for reason in refusal.reasons[:1])
    reason = f"No change of packages here mends it: {refusal}.{because}"
    if finding.remedy.otherwise:
        return replace(
            finding,
            message=f"{finding.message} {reason}",
            fix=finding.remedy.otherwise,
            solved=False if finding.remedy.otherwise.startswith("gpuresolve ") else None,
        )
    return replace(finding, fix=f"# {' '.join(reason.split())}", solved=None)
