"""Carries a plan out: the conda part, source builds, a scan of the wheels, their install, and a check of the result."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuresolve.commands.recheck import NewFacts, Recheck
from gpuresolve.commands.session import Session
from gpuresolve.host.environment import Environment
from gpuresolve.host.overrides import record_overrides
from gpuresolve.host.targets import names_a_target
from gpuresolve.installer import venvs
from gpuresolve.installer.bytecode import compile_bytecode
from gpuresolve.installer.locking import locked
from gpuresolve.installer.reinstall import names_to_reinstall
from gpuresolve.installer.requested import mark_requested
from gpuresolve.model.plan import Plan, has_conda_part
from gpuresolve.rules.loader import Rules
from gpuresolve.util.dataclass import dataclass

if TYPE_CHECKING:
    from gpuresolve.doctor.findings import Diagnosis


@dataclass(frozen=True)
class Installation:
    """What an install did."""

    plan: Plan
    prefix: Path
    #: Whether the environment differs from before. False under `dry_run`.
    changed: bool = False
    #: `doctor`'s verdict on the result, if it was asked for one.
    diagnosis: "Diagnosis | None" = None

    @property
    def ok(self) -> bool:
        return self.diagnosis is None or self.diagnosis.ok

    def to_json(self) -> dict[str, Any]:
        findings = self.diagnosis.to_json()["findings"] if self.diagnosis else []
        own = {"ok": self.ok, "prefix": str(self.prefix), "changed": self.changed, "findings": findings}
        return self.plan.to_json() | own


def deploy(
    plan: Plan,
    environment: Environment,
    session: Session,
    *,
    solve_again: Callable[[], Plan] | None = None,
    check: bool = True,
) -> Installation:
    """`solve_again` is called when a scan of the wheels brings new facts. Without it, an unfit plan is refused."""
    recheck = Recheck(environment, session, can_solve_again=solve_again is not None)
    with locked(environment, session.reporter):
        is_new = not environment.exists
        while True:
            try:
                changed = _install(plan, environment, session, recheck)
                break
            except NewFacts:
                assert solve_again
                environment.forget()
                plan = solve_again()
        plan = recheck.with_scanned_facts(plan)
        has_gpu_code = recheck.has_torch_extensions(plan) or any(package.build for package in plan.packages)
        record_overrides(environment.prefix, plan.overridden)
        if is_new:
            # Its files say all about a new environment, so its Python need not be started.
            environment = Environment(environment.prefix)
        else:
            mark_requested(plan, environment)
        if session.settings.compile_bytecode:
            compile_bytecode(environment, session.reporter)
        should_check = check and has_gpu_code and not plan.partial
        diagnosis = _check(plan, environment, session, changed=changed, is_new=is_new) if should_check else None
    return Installation(plan, environment.prefix, changed, diagnosis)


def _install(plan: Plan, environment: Environment, session: Session, recheck: Recheck) -> bool:
    if any(package.local for package in plan.packages):
        from gpuresolve.host.verification import verify

        verify(plan, session.detector)
    return (_install_conda_and_wheels if has_conda_part(plan) else _install_wheels)(plan, environment, session, recheck)


def _install_conda_and_wheels(plan: Plan, environment: Environment, session: Session, recheck: Recheck) -> bool:
    """Wheels are verified before the conda part changes. Builds need that part, so it is undone if one fails."""
    from gpuresolve.installer.conda.install import installing as installing_conda

    venvs.check_platform(plan)
    reinstall = names_to_reinstall(plan, session.settings)
    has_wheels = plan.removed or any(package.record is None for package in plan.packages)
    recheck.check_conda(plan)
    if has_wheels:
        recheck.check(plan)
    store, run_scripts = session.conda_store(plan.conda_files), session.settings.run_link_scripts
    with installing_conda(
        plan, environment, store, session.rules, reinstall=reinstall, run_scripts=run_scripts
    ) as changed:
        if not has_wheels:
            return changed
        plan = _built(plan, session.choose_python(plan, environment), session, recheck)
    return bool(session.installer.install(plan, environment, reinstall=reinstall, fetched=recheck.fetched)) or changed


def _install_wheels(plan: Plan, environment: Environment, session: Session, recheck: Recheck) -> bool:
    python = session.choose_python(plan, environment)
    reinstall = names_to_reinstall(plan, session.settings)
    # Before any build, since a build may take an hour and be against a torch that the scan rules out.
    recheck.check(plan)
    plan = _built(plan, python, session, recheck)
    return bool(
        session.installer.install(plan, environment, python=python, reinstall=reinstall, fetched=recheck.fetched)
    )


def _built(plan: Plan, python: Path, session: Session, recheck: Recheck) -> Plan:
    if not any(package.needs_building for package in plan.packages):
        return plan

    built = session.build_wheels(plan, python=python)
    recheck.check(plan, built)
    return built


def _check(plan: Plan, environment: Environment, session: Session, *, changed: bool, is_new: bool) -> "Diagnosis":
    """The static check, and a launch too when something changed and the GPUs meant are this machine's."""
    from gpuresolve.commands.examination import diagnose

    # The plan has warned of those that lose only their GPU code.
    waived = (*plan.allowed, *(package.name for package in plan.packages if package.gpu_is_optional))
    as_planned = session.amended(cpu=plan.on_cpu or session.settings.cpu, allow=(*session.settings.allow, *waived))
    is_here = not names_a_target(session.settings) and _has_local_gpus(plan, session.rules)
    # Every file of a new virtual environment has just been compared with the cache's manifest.
    files = not (is_new and environment.is_venv)
    targets = None if is_here else plan.targets
    diagnosis = diagnose(environment, targets, as_planned, run=is_here and changed, files=files)
    return replace(diagnosis, findings=tuple(finding for finding in diagnosis.findings if not finding.quiet))


def _has_local_gpus(plan: Plan, rules: Rules) -> bool:
    """Whether this machine has the GPUs. If it has none, a lock's targets are the machines that it was made for."""
    from gpuresolve.host.detect.machine import detect_platform
    from gpuresolve.host.interpreter import python_fields

    if plan.on_cpu or not any(target.gpus for target in plan.targets):
        return False
    host = detect_platform(rules, python_fields(None, None)).target
    return bool(host.gpus)
