"""Runs the checks of `doctor`, in an order that reports each cause before its symptoms."""

import dataclasses
from collections.abc import Iterator, Sequence

from gpuresolve.doctor import (
    driver,
    duplicates,
    fixes,
    import_path,
    integrity,
    location,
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
from gpuresolve.model.detection import Problem


def examine_for(
    inventory: Inventory, problems: Sequence[Problem], *, run: bool = False, compilers: bool = True, files: bool = True
) -> Diagnosis:
    """`problems` are those of this machine's driver. No fix is solved yet.

    `compilers` and `files` turn on the checks of the toolchain and of the installed files' sizes.
    """
    findings = [*driver.broken_driver(problems, inventory), *_static_checks(inventory, files)]
    findings += toolchain.unsuitable_compilers(inventory) if compilers else ()
    launches: list[Launch] = []
    if run:
        from gpuresolve.doctor.launch import launch_all

        results = launch_all(inventory, findings)
        findings += [result for result in results if isinstance(result, Finding)]
        launches += [result for result in results if isinstance(result, Launch)]
    distinct = dict.fromkeys(_with_unsolved_fix(_apply_allow(finding, inventory), inventory) for finding in findings)
    ordered = sorted(distinct, key=lambda finding: finding.severity != "error")
    return Diagnosis(inventory.environment.prefix, tuple(map(str, inventory.targets)), tuple(ordered), tuple(launches))


def _static_checks(inventory: Inventory, files: bool) -> Iterator[Finding]:
    if inventory.environment.is_interrupted:
        message = f"An install into {inventory.environment.prefix} is under way, or was killed. The next one undoes it."
        yield Finding("interrupted-install", "warning", message, "", remedy=Remedy())
    yield from location.moved_environment(inventory.environment.prefix)
    yield from integrity.unreadable_configuration(inventory)
    yield from integrity.unreadable_packages(inventory)
    yield from system.wrong_processor(inventory)
    programs = simulate(inventory)
    clashes = [*overwritten.overwritten_files(inventory), *mixed_builds.mismatched_extensions(inventory)]
    clashes += mixed_builds.mismatched_libraries(programs, _packages_in(clashes), inventory)
    clashes += mixed_builds.mismatched_plugins(inventory)
    clashes += torch_symbols.undefined_torch_symbols(_packages_in(clashes), inventory)
    yield from clashes
    yield from mixed_builds.missing_variants(inventory)
    # A package that has to be replaced anyway gets no findings on what it holds or would load.
    replaced = _packages_in(clashes)
    lost = list(missing.lost_files(inventory))
    yield from lost
    if files:
        yield from integrity.damaged_files(replaced | _packages_in(lost), inventory)
    yield from import_path.shadowed_packages(inventory)
    unfit = list(incompatible_builds(programs, replaced, inventory))
    yield from unfit
    # No library would help a package whose own kernels cannot run.
    replaced |= _packages_in(unfit) & {package.name for package in inventory.distributions if package.is_scanned}
    rejected = _packages_in([finding for finding in unfit if finding.severity == "error"])
    replaced |= rejected & {package.name for package in inventory.frameworks.values()}
    yield from system.glibc_too_old(programs, inventory)
    yield from driver.ptx_too_new(inventory)
    yield from shadowing.shadowed_libraries(programs, inventory)
    yield from missing.missing_libraries(programs, replaced, inventory)
    yield from mpi.unloadable_mpi(inventory)
    yield from duplicates.duplicate_libraries(programs, inventory)
    yield from system.unchecked(inventory)


def _packages_in(findings: Sequence[Finding]) -> set[str]:
    return {name for finding in findings for name in finding.packages}


def _with_unsolved_fix(finding: Finding, inventory: Inventory) -> Finding:
    """Until a remedy is solved, its fix is the command that would solve it."""
    if finding.remedy:
        return dataclasses.replace(finding, fix=fixes.repair(inventory), solved=False)
    return dataclasses.replace(finding, solved=False) if finding.fix.startswith("gpuresolve ") else finding


def _apply_allow(finding: Finding, inventory: Inventory) -> Finding:
    """`--allow` also covers findings that are not incompatibilities, such as a missing library."""
    keys = {distribution.name: distribution.key for distribution in inventory.distributions}
    allowed = all(inventory.policy.allows(name, keys.get(name)) for name in finding.packages)
    if finding.packages and allowed and not (finding.decided and finding.severity == "error"):
        # A repair does not replace what the user has allowed.
        return dataclasses.replace(finding, severity="warning", remedy=None)
    return finding
