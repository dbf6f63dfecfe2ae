"""What a repair does to each package, for the user to approve."""

from collections.abc import Collection, Iterator
from typing import Literal

from gpuresolve.commands.repair.requirements import dependents_of
from gpuresolve.doctor.inventory import Inventory
from gpuresolve.model.plan import Package, Plan, has_conda_part
from gpuresolve.util.dataclass import dataclass


@dataclass(frozen=True)
class RepairStep:
    """One change to one package. `preload` writes the import hook that loads its libraries."""

    action: Literal["replace", "install", "reinstall", "remove", "preload"]
    name: str
    #: Versions, each with its build where that is known.
    old: str | None = None
    new: str | None = None
    size: int | None = None
    #: For a removal: the installed packages that depend on it.
    dependents: tuple[str, ...] = ()


def steps_of(plan: Plan, preload: Collection[str], inventory: Inventory) -> tuple[RepairStep, ...]:
    wheels = {installed.name: str(installed.version) for installed in inventory.environment.installed()}
    incoming = [package for package in plan.packages if not package.kept]
    steps = [_wheel_step(package, wheels.get(package.name), inventory) for package in incoming if not package.record]
    for name in plan.removed:
        dependents = tuple(map(str, dependents_of(name, inventory)))
        steps.append(RepairStep("remove", name, wheels.get(name), dependents=dependents))
    if has_conda_part(plan):
        steps += _conda_steps(plan, inventory)
    changed = {step.name for step in steps}
    steps += [RepairStep("preload", name, wheels.get(name)) for name in preload if name not in changed]
    order = ("replace", "install", "reinstall", "remove", "preload")
    requested = {package.name for package in plan.packages if package.requested}
    return tuple(sorted(steps, key=lambda step: (order.index(step.action), step.name not in requested, step.name)))


def _wheel_step(package: Package, old: str | None, inventory: Inventory) -> RepairStep:
    installed = inventory.named(package.name)
    runtime = inventory.runtime_of(installed) if installed and installed.key and package.variant else None
    is_same_build = not (runtime and package.runtime) or runtime.agrees(package.runtime)
    new = _labelled(package.version, package.variant)
    if old == package.version and is_same_build:
        return _step(package, new, new)
    return _step(package, old and _labelled(old, runtime.variant if runtime else None), new)


def _labelled(version: str, label: str | None) -> str:
    return f"{version} ({label})" if label and "+" not in version else version


def _step(package: Package, old: str | None, new: str) -> RepairStep:
    size = package.file.size if package.file else None
    return RepairStep("install" if not old else "reinstall" if old == new else "replace", package.name, old, new, size)


def _conda_steps(plan: Plan, inventory: Inventory) -> Iterator[RepairStep]:
    from gpuresolve.fetch.conda.records import name_in, name_of, restore
    from gpuresolve.host.conda_prefix import installed_records, unlisted_packages

    prefix, planned = inventory.environment.prefix, [package for package in plan.packages if package.record]
    records = {name_of(record): record for record in installed_records(prefix)}
    versions = {name: f"{record.version} ({record.build})" for name, record in records.items()}
    for package in planned:
        if package.record and not package.kept:
            yield _step(package, versions.get(package.name), f"{package.version} ({package.record['build']})")
    staying = {package.name for package in planned} | unlisted_packages(prefix, restore(planned), inventory.rules)
    for name in records.keys() - staying:
        users = (user for user, record in records.items() if name in map(name_in, record.depends))
        dependents = tuple(f"{user} {records[user].version}" for user in users)
        yield RepairStep("remove", name, versions[name], dependents=dependents)
