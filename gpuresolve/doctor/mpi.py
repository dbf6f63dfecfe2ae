"""Finds an MPI binding, such as mpi4py, that cannot load any MPI."""

import os
from collections.abc import Iterator

from gpuresolve.binary.dynamic_loader import LoadedObject, Process, SharedObject
from gpuresolve.compat.mpi import shared_mpis
from gpuresolve.doctor.distribution import Distribution
from gpuresolve.doctor.findings import Finding, Remedy
from gpuresolve.doctor.inventory import Inventory
from gpuresolve.doctor.missing import CODE
from gpuresolve.host.targets import names_a_target
from gpuresolve.rules.mpi import MPI_BINDINGS, MPIS, MpiBinding, mpi_distributions
from gpuresolve.util.wording import listing


def unloadable_mpi(inventory: Inventory) -> Iterator[Finding]:
    for name, binding in inventory.rules[MPI_BINDINGS].items():
        if not (package := inventory.named(name)):
            continue
        paths = sorted(package.site.glob(f"{binding.module}.*so"))
        modules = list(filter(None, map(inventory.disk.file, map(str, paths))))
        if not modules or _is_on_targets(modules, inventory):
            continue
        # The project's own wheels have a module for each ABI, and open an MPI to see which one they need.
        takes_any = any(f".{binding.download}." in module.name for module in modules)
        cause = _failed_search(modules, binding, inventory) if takes_any else _failed_link(modules[0], None, inventory)
        if cause is None:
            continue
        message = f"{package} cannot load an MPI: {cause}."
        if takes_any and inventory.disk.loader_path.environ.get(binding.variable):
            yield Finding(CODE, "error", message, f"unset {binding.variable}", (package.name,))
        else:
            remedy = _remedy(package, takes_any, modules, inventory)
            yield package.finding(CODE, f"{message} If its MPI comes from a module, load that.", remedy)


def _is_on_targets(modules: list[SharedObject], inventory: Inventory) -> bool:
    """Whether saved targets have the MPI that it would use. A login node may lack that itself."""
    if not names_a_target(inventory.settings):
        return False
    if own := _installed_mpis(inventory):
        return all(map(inventory.stands_in_on_targets, own))
    sonames = {library.soname for library in shared_mpis(inventory.targets, inventory.rules)}
    return any(sonames.intersection(module.elf.needed) for module in modules)


def _installed_mpis(inventory: Inventory) -> list[Distribution]:
    return list(filter(None, map(inventory.named, mpi_distributions(inventory.rules))))


def _failed_search(modules: list[SharedObject], binding: MpiBinding, inventory: Inventory) -> str | None:
    """Follows the binding's own search, which takes the first library that loads."""
    causes = []
    for library in _tried(binding, inventory):
        process = Process(inventory.disk, inventory.python)
        process.load(library)
        if cause := _unresolved(process, inventory):
            causes.append(cause)
            continue
        rule = next((rule for rule in inventory.rules[MPIS].values() if library.elf.soname in rule.files), None)
        module = next((module for module in modules if rule and rule.soname in module.elf.needed), None)
        cause = _failed_link(module, library, inventory) if module else None
        return f"it opens {library.path}, and then {cause}" if cause else None
    if causes:
        return causes[0]
    if named := inventory.disk.loader_path.environ.get(binding.variable):
        return f"{binding.variable} is {named}, where there is none"
    return f"none of {listing(binding.opens)} is in {inventory.environment.prefix / 'lib'} or on the loader's path"


def _tried(binding: MpiBinding, inventory: Inventory) -> Iterator[SharedObject]:
    """The MPI libraries that the binding would try to open, in its order."""
    process = Process(inventory.disk, inventory.python)
    yield from (loaded.file for loaded in process.loaded.values() if loaded.file.name.startswith("libmpi"))
    if named := inventory.disk.loader_path.environ.get(binding.variable):
        places = [os.path.expanduser(os.path.expandvars(place)) for place in named.split(os.pathsep)]
    else:
        # Each prefix whose packages the interpreter sees, and then the loader's own search.
        folders = (package.site.parent.parent for package in inventory.distributions)
        places = [*map(str, dict.fromkeys([inventory.environment.prefix / "lib", *folders])), ""]
    program = LoadedObject(inventory.python, "") if inventory.python else None
    for place in places:
        is_folder = not place or os.path.isdir(place)
        for name in [os.path.join(place, name) for name in binding.opens] if is_folder else [place]:
            if hit := next(process.search(name, program), None):
                yield hit.file


def _failed_link(module: SharedObject, opened: SharedObject | None, inventory: Inventory) -> str | None:
    process = Process(inventory.disk, inventory.python)
    for file in filter(None, (opened, module)):
        process.load(file)
    return _unresolved(process, inventory)


def _unresolved(process: Process, inventory: Inventory) -> str | None:
    for lookup in process.lookups:
        # A GPU-aware MPI may link the driver, which the nodes have and a login node lacks.
        is_driver = inventory.families.rule(lookup.name).driver
        if lookup.found is None and not is_driver and lookup.by.root.file != inventory.python:
            fault = "is gone" if "/" in lookup.name else "is not on the loader's path"
            return f"{lookup.by.file.path} needs {lookup.name}, which {fault}"
    return None


def _remedy(package: Distribution, takes_any: bool, modules: list[SharedObject], inventory: Inventory) -> Remedy:
    if package.conda:
        linked = (rule.distribution for rule in inventory.rules[MPIS].values() if rule.soname in modules[0].elf.needed)
        # The builds that hold an MPI are named by a hash, and the empty ones `external`.
        names = tuple(dict.fromkeys(linked))
        return Remedy(add=tuple(f"{name}=*=h*" for name in names), reinstall=names, conda=True)
    if not takes_any:
        return Remedy(replace=(package.name,))
    wheels = tuple(mpi.name for mpi in _installed_mpis(inventory) if not mpi.stand_in)
    return Remedy(keep=(package.name,), reinstall=wheels)
