"""Runs the checks of `doctor`, in an order that reports each cause before its symptoms."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuresolve.doctor import (
    driver,
    duplicates,
    fixes,
    import_path,
    integrity,
    missing,
    mixed_builds,
    mpi,
    overwritten,
    shadowing,
    system,
    toolchain,
    torch_symbols,
)
from gpuresolve.doctor.builds import incompatible_builds
from gpuresolve.doctor.findings import Diagnosis, Finding, Launch, Remedy
from gpuresolve.doctor.inventory import Inventory
from gpuresolve.doctor.startup import simulate
from gpuresolve.doctor.untrusted import is_inside, variables_without
from gpuresolve.fetch.session import Session
from gpuresolve.host.environment import Environment, locate
from gpuresolve.host.interpreter import find_python, is_version, version_named
from gpuresolve.host.targets import choose_targets, names_a_target
from gpuresolve.model.detection import Problem
from gpuresolve.model.target import Target
from gpuresolve.util.errors import BadInput


def examine(session: Session, *, run: bool = False, verify: bool = False) -> tuple[Diagnosis, Inventory]:
    """Check the environment that the settings name, against the targets that they name or else this machine."""
    environment = locate(session.settings)
    session = guarded(session, [environment.prefix], run=run)
    targets, problems = targets_to_check(session, environment.python)
    return examine_for(environment, targets, problems, session, run=run, verify=verify)


def targets_to_check(session: Session, python: Path | None = None) -> tuple[Sequence[Target], Sequence[Problem]]:
    """The targets that the settings name, or else this machine with the problems of its driver."""
    if names_a_target(session.settings):
        return choose_targets(session.detector, python=python), ()
    detection = session.detector.without_local().detect(python=python)
    return [detection.target], detection.problems


def guarded(session: Session, prefixes: Sequence[Path], *, run: bool) -> Session:
    """A session that starts no program of the environments, unless `run` allows that."""
    if run and names_a_target(session.settings):
        raise BadInput("--run launches on this machine, so it takes no target; use it on the target itself")
    if run:
        return session
    python = session.settings.python
    if python and not is_version(python):
        path = str(find_python(python) or python)
        python = version_named(python) if any(is_inside(path, prefix) for prefix in prefixes) else python
    session = session.amended(python=python)
    session.child_variables = variables_without(*prefixes)
    folders = set(os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    for folder in sorted(folders - set(session.child_variables.get("LD_LIBRARY_PATH", "").split(":"))):
        if os.path.isfile(driver_library := os.path.join(folder, "libcuda.so.1")):
            session.reporter.warn(
                f"{driver_library} is the environment's, so only --run loads it; the machine's own driver is checked"
            )
    return session


def diagnose(
    environment: Environment,
    targets: Sequence[Target] | None,
    session: Session,
    *,
    run: bool = False,
    compilers: bool = True,
) -> Diagnosis:
    """Without `targets`, check against this machine and check its driver too. `run` launches each framework here."""
    targets, problems = (targets, ()) if targets else targets_to_check(session, environment.python)
    return examine_for(environment, targets, problems, session, run=run, compilers=compilers)[0]


def examine_for(
    environment: Environment,
    targets: Sequence[Target],
    problems: Sequence[Problem],
    session: Session,
    *,
    run: bool = False,
    verify: bool = False,
    compilers: bool = True,
) -> tuple[Diagnosis, Inventory]:
    """`problems` are those of this machine's driver. No fix is solved yet."""
    if not environment.exists:
        raise BadInput(f"{environment.prefix} is not a Python environment; name one with --prefix")
    if environment.is_venv and environment.python is None:
        raise BadInput(f"the Python of {environment.prefix} is gone; load its module, or make the environment again")
    inventory = Inventory(environment, targets, session, verify=verify)
    findings = [*driver.broken_driver(problems, inventory), *_static_checks(inventory)]
    findings += toolchain.compilers(inventory) if compilers else ()
    launches: list[Launch] = []
    if run:
        from gpuresolve.doctor.launch import launch_all

        results = launch_all(inventory, findings)
        findings += [result for result in results if isinstance(result, Finding)]
        launches += [result for result in results if isinstance(result, Launch)]
    distinct = dict.fromkeys(_unsolved(_unless_allowed(finding, inventory), inventory) for finding in findings)
    ordered = sorted(distinct, key=lambda finding: finding.severity != "error")
    return Diagnosis(environment.prefix, tuple(map(str, targets)), tuple(ordered), tuple(launches)), inventory


def _static_checks(inventory: Inventory) -> Iterator[Finding]:
    if inventory.environment.is_interrupted:
        message = f"An install into {inventory.environment.prefix} is under way, or was killed. The next one undoes it."
        yield Finding("interrupted-install", "warning", message, "", remedy=Remedy())
    yield from system.for_another_processor(inventory)
    programs = simulate(inventory)
    clashes = [*overwritten.clashes(inventory), *mixed_builds.mismatched_extensions(inventory)]
    clashes += mixed_builds.mismatched_libraries(programs, _packages_in(clashes), inventory)
    clashes += mixed_builds.mismatched_plugins(inventory)
    clashes += torch_symbols.undefined_torch_symbols(_packages_in(clashes), inventory)
    yield from clashes
    yield from mixed_builds.missing_variants(inventory)
    # A package that has to be replaced anyway gets no findings on what it holds or would load.
    replaced = _packages_in(clashes)
    lost = list(missing.lost_files(inventory))
    yield from lost
    yield from integrity.damaged_files(replaced | _packages_in(lost), inventory)
    yield from import_path.shadowed_packages(inventory)
    unfit = list(incompatible_builds(programs, replaced, inventory))
    yield from unfit
    # No library would help a package whose own kernels cannot run.
    replaced |= _packages_in(unfit) & {package.name for package in inventory.distributions if package.is_scanned}
    yield from system.needing_newer_libc(programs, inventory)
    yield from driver.ptx_too_new(inventory)
    yield from shadowing.wrong_copies(programs, inventory)
    yield from missing.unresolved(programs, replaced, inventory)
    yield from mpi.unloadable_mpi(inventory)
    yield from duplicates.copies(programs, inventory)
    yield from system.unchecked(inventory)


def _packages_in(findings: Sequence[Finding]) -> set[str]:
    return {name for finding in findings for name in finding.packages}


def _unsolved(finding: Finding, inventory: Inventory) -> Finding:
    """Until a remedy is solved, its fix is the command that would solve it."""
    if finding.remedy:
        return dataclasses.replace(finding, fix=fixes.repair(inventory), solved=False)
    return dataclasses.replace(finding, solved=False) if finding.fix.startswith("gpuresolve ") else finding


def _unless_allowed(finding: Finding, inventory: Inventory) -> Finding:
    """`--allow` also covers findings that are not incompatibilities, such as a missing library."""
    keys = {distribution.name: distribution.key for distribution in inventory.distributions}
    allowed = all(inventory.policy.allows(name, keys.get(name)) for name in finding.packages)
    if finding.packages and allowed and not (finding.decided and finding.severity == "error"):
        # A repair does not replace what the user has allowed.
        return dataclasses.replace(finding, severity="warning", remedy=None)
    return finding
