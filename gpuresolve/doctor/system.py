"""The processor and the glibc that the binaries need. They are read, since a wheel's tag can understate the latter."""

from collections.abc import Iterator, Sequence

from packaging.version import Version

from gpuresolve.binary.loader import SharedObject
from gpuresolve.compat.fit import incompatibilities_of
from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.doctor import fixes
from gpuresolve.doctor.distribution import Distribution
from gpuresolve.doctor.findings import Finding, error_if, listing
from gpuresolve.doctor.inventory import Inventory
from gpuresolve.doctor.startup import Program
from gpuresolve.model.build import Build

_NONE = Version("0")


def for_another_processor(inventory: Inventory) -> Iterator[Finding]:
    """One finding at most: an environment is made for one processor throughout."""
    modules = (
        (one, file) for one in inventory.distributions for file in inventory.files(one) if one.key or file.is_module
    )
    distribution, file = next(modules, (None, None))
    other = next((target for target in inventory.targets if file and target.cpu != file.elf.machine), None)
    if distribution and file and other:
        message = (
            f"{distribution} ({file.path}) is built for {file.elf.machine} processors, and the target has {other.cpu}."
        )
        leaders = [framework.request for framework in inventory.frameworks.values()]
        yield Finding("arch-unsupported", "error", message, fixes.bundle(inventory, leaders or [distribution.request]))


def needing_newer_libc(programs: Sequence[Program], inventory: Inventory) -> Iterator[Finding]:
    """One finding for all packages, since one cure serves them all."""
    failing: list[tuple[Distribution, SharedObject, Incompatibility]] = []
    for distribution in inventory.distributions:
        if file := _most_demanding(distribution, programs, inventory):
            build = Build(glibc=file.elf.glibc)
            found = [
                reason
                for target in inventory.targets
                for reason in incompatibilities_of(build, target, inventory.session.rules)
            ]
            failing += [(distribution, file, reason) for reason in found[:1]]
    if not failing:
        return
    failing.sort(key=lambda item: (bool(item[0].optional), item[0].role not in ("framework", "extension")))
    (first, file, reason), packages = failing[0], [one for one, _, _ in failing]
    message = f"{reason.about(f'{first} ({file.path})')}."
    if others := [str(one) for one in packages[1:]]:
        message += f" Nor does it suit {listing(others, limit=20)}."
    message += " Never replace a system's libc: use builds for an older one, or a container."
    leaders = [one for one in inventory.distributions if one.role in ("framework", "extension")]
    fix = fixes.container(inventory, dict.fromkeys(one.release for one in (*leaders, first)))
    names = tuple(package.name for package in packages)
    yield Finding("glibc-too-old", error_if(not first.optional), message, fix, names)


def _most_demanding(
    distribution: Distribution, programs: Sequence[Program], inventory: Inventory
) -> SharedObject | None:
    """Among the files that get loaded. Packages also carry test programs and plug-ins that never do."""
    files = inventory.files(distribution)
    used = [file for file in files if file.is_module or any(file.identity in run.process.loaded for run in programs)]
    return max(used or (files if distribution.key else ()), key=lambda file: file.elf.glibc or _NONE, default=None)
