"""Checks the processor and glibc that binaries need, from their ELF headers: a wheel's tag can understate glibc."""

from collections.abc import Iterator, Sequence
from itertools import chain

from packaging.version import Version

from gpuresolve.binary.dynamic_loader import SharedObject
from gpuresolve.compat.fit import incompatibilities_of
from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.doctor import fixes
from gpuresolve.doctor.distribution import Distribution
from gpuresolve.doctor.findings import Finding, Remedy, error_if
from gpuresolve.doctor.inventory import Inventory
from gpuresolve.doctor.startup import Program
from gpuresolve.model.build import Build
from gpuresolve.util.wording import listing

_NONE = Version("0")


def wrong_processor(inventory: Inventory) -> Iterator[Finding]:
    """One finding at most. An environment is made for one processor throughout, so its first native package tells."""
    for package in inventory.distributions:
        if files := [file for file in inventory.files(package) if package.key or file.is_module]:
            break
    else:
        return
    # Some wheels hold a module for each of several processors.
    processors = {file.elf.machine for file in files}
    if wrong := next((target.cpu for target in inventory.targets if target.cpu not in processors), None):
        file = files[0]
        message = f"{package} ({file.path}) is built for {file.elf.machine} processors, and the target has {wrong}."
        frameworks = [framework.request for framework in inventory.frameworks.values()]
        yield Finding("arch-unsupported", "error", message, fixes.bundle(inventory, frameworks or [package.request]))


def unchecked(inventory: Inventory) -> Iterator[Finding]:
    """Says what could not be checked: binaries that were not read, and the loader on Windows."""
    if not inventory.wants_gpu:
        return
    for package in inventory.distributions:
        inspection = inventory.inspection_of(package)
        if package.is_scanned and inspection.basis == "unchecked":
            message = f"The GPU code of {package} ({package.location}) was not checked: {inspection.reason}."
            yield package.finding("unchecked", message, error=False)
    is_windows = any(target.os == "windows" for target in inventory.targets)
    if is_windows and any(package.binaries for package in inventory.distributions):
        message = (
            "On Windows, builds are checked against the GPUs and the driver. These are not checked: whether each DLL"
            " is found and which copy loads, the Visual C++ runtime, an extension's symbols from torch, and compilers."
        )
        yield Finding("unchecked", "warning", message, "")


def glibc_too_old(programs: Sequence[Program], inventory: Inventory) -> Iterator[Finding]:
    """One finding for all packages, since they share one fix."""
    failing: list[tuple[Distribution, SharedObject, Incompatibility]] = []
    for distribution in inventory.distributions:
        if file := _needing_newest_glibc(distribution, programs, inventory):
            build = Build(glibc=file.elf.glibc)
            reasons = chain(*(incompatibilities_of(build, target, inventory.rules) for target in inventory.targets))
            if reason := next(reasons, None):
                failing.append((distribution, file, reason))
    if not failing:
        return
    failing.sort(key=lambda item: (bool(item[0].optional), not item[0].is_framework_or_extension))
    (first, file, reason), packages = failing[0], [package for package, _, _ in failing]
    message = f"{reason.about(f'{first} ({file.path})')}."
    if others := [str(package) for package in packages[1:]]:
        message += f" The same goes for {listing(others, limit=20)}."
    message += " Never replace a system's libc: use builds for an older glibc, or a container."
    frameworks = [package for package in inventory.distributions if package.is_framework_or_extension]
    container = fixes.container(inventory, dict.fromkeys(package.release for package in (*frameworks, first)))
    names = tuple(package.name for package in packages)
    decide = inventory.policy.decide
    rejected = any(decide(p.name, p.key, [reason], unused=bool(p.optional)).is_rejected for p in packages)
    remedy = Remedy(replace=names, otherwise=container)
    yield Finding(
        reason.doctor_code or reason.code, error_if(rejected), message, "", names, decided=True, remedy=remedy
    )


def _needing_newest_glibc(
    distribution: Distribution, programs: Sequence[Program], inventory: Inventory
) -> SharedObject | None:
    """The loaded file that needs the newest glibc. Test programs and plug-ins that never load do not count."""
    files = inventory.files(distribution)
    used = [file for file in files if file.is_module or any(file.identity in run.process.loaded for run in programs)]
    return max(used or (files if distribution.key else ()), key=lambda file: file.elf.glibc or _NONE, default=None)
