"""Simulates the dynamic loader: one process for each framework, and one for each other package with GPU code."""

import glob
import os
import re
from collections.abc import Iterator

from gpuresolve.binary.dynamic_loader import LoadedObject, Process, SharedObject
from gpuresolve.binary.signs import sign_in_metadata
from gpuresolve.doctor.distribution import Distribution
from gpuresolve.doctor.inventory import Inventory
from gpuresolve.host.preloads import info_stem
from gpuresolve.model.build import CPU, Runtime
from gpuresolve.rules.doctor import STARTUPS, Startup, Step
from gpuresolve.rules.local import stem_of
from gpuresolve.rules.measure import method_of
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.files import text_or_nothing
from gpuresolve.util.requires_dist import is_for_extra

_LOADS_WHEELS = re.compile(
    r"""import nvidia|from nvidia|["'/]nvidia["'/.]|pathfinder|load_library\(\)|^import (torch|cupy)""", re.MULTILINE
)


@dataclass(frozen=True, eq=False)
class Program:
    """A process, and the distribution that it was started for."""

    process: Process
    distribution: Distribution
    #: None unless it is a framework whose start is known.
    startup: Startup | None = None


def simulate(inventory: Inventory) -> list[Program]:
    """Frameworks come first. A package that links a framework is loaded into that framework's process."""
    programs = {key: _start(key, framework, inventory) for key, framework in inventory.frameworks.items()}
    others = []
    for distribution in inventory.distributions:
        roots = [] if distribution.key in programs else _entry_files(distribution, inventory)
        roots = [file for file in roots if not any(file.identity in run.process.loaded for run in programs.values())]
        if not roots:
            continue
        linked = {inventory.families.key(name) for file in roots for name in file.elf.needed}
        host = next((program for key, program in programs.items() if key in linked), None)
        process = host.process if host else Process(inventory.disk, inventory.python)
        process.fallback_paths = inventory.paths_by_name if host or _finds_wheels(distribution, inventory) else {}
        _preload(distribution, process, inventory)
        for file in roots:
            loaded = process.load(file)
            for name in _required_names_opened(file, distribution, inventory):
                process.open(name, loaded)
            _open_named_libraries(process, inventory)
        if not host:
            others.append(Program(process, distribution))
    return [*programs.values(), *others]


def _start(key: str, framework: Distribution, inventory: Inventory) -> Program:
    startup = inventory.rules[STARTUPS][key]
    # A package that serves every runtime, as numba-cuda does, uses that of the packages beside it.
    process, runtime = Process(inventory.disk, inventory.python), inventory.runtime_of(framework) or inventory.runtime
    if startup.finds_wheels:
        process.fallback_paths = inventory.paths_by_name
    _preload(framework, process, inventory)
    for step in startup.steps:
        if step.covers(framework.version, runtime):
            _run_step(step, process, framework, runtime, inventory)
    _open_named_libraries(process, inventory)
    return Program(process, framework, startup)


def _preload(distribution: Distribution, process: Process, inventory: Inventory) -> None:
    """Load the libraries that gpuresolve's import hook would load before the distribution."""
    for file in filter(None, map(inventory.disk.file, inventory.preloads.get(info_stem(distribution.info.name), ()))):
        process.load(file)


def _finds_wheels(distribution: Distribution, inventory: Inventory) -> bool:
    """Whether a package may load libraries from the environment's wheels itself. If in doubt, it is taken to.

    One that depends on no GPU package, and whose Python code never names NVIDIA's wheels or a loader for them, cannot.
    """
    facts = inventory.inspection_of(distribution).facts
    # Variants list their needs themselves. Such a package chooses among them by a framework that it imports first.
    if not (distribution.is_scanned and facts and facts.linkage and facts.linkage.requires):
        return True
    required = [line for line in distribution.requires if not is_for_extra(line)]
    if sign_in_metadata("", distribution.version, required, inventory.rules):
        return True
    for path in distribution.record.paths(".py"):
        if path.endswith(".py") and _LOADS_WHEELS.search(text_or_nothing(distribution.site / path)):
            return True
    return False


def _required_names_opened(file: SharedObject, distribution: Distribution, inventory: Inventory) -> list[str]:
    """The sonames that the package's GPU code cannot work without, and that this file opens instead of linking."""
    linkage = inventory.linkage_of(distribution)
    wanted = [name for name in linkage.requires if name not in linkage.links and not linkage.holds(name)]
    if not (wanted and inventory.wants_gpu):
        return []
    stems = set(map(stem_of, inventory.symbols.names_opened(file.path)))
    # A rule does not say which file opens the names that it lists, so the largest stands for the package.
    stated = method_of(distribution.name, distribution.key, inventory.rules).opens
    if stated and file is max(inventory.files(distribution), key=lambda other: other.size):
        stems.update(map(stem_of, stated))
    return [name for name in wanted if stem_of(name) in stems]


def _run_step(
    step: Step, process: Process, framework: Distribution, runtime: Runtime | None, inventory: Inventory
) -> None:
    disk, families = inventory.disk, inventory.families
    for name in step.preloads_in(framework.site):
        path = _wheel_copy(name, runtime, inventory)
        if path and (file := disk.file(os.path.realpath(path) if step.real_paths else path)):
            process.load(file)
    paths = (path for pattern in step.loads for path in sorted(glob.glob(pattern, root_dir=framework.site)))
    loaded = [process.load(file) for path in paths if (file := disk.file(f"{framework.site}/{path}"))]
    homes = [home for variable in step.homes if (home := disk.loader_path.environ.get(variable))]
    for name in filter(None, (families.soname(name, runtime) for name in step.opens if loaded)):
        places = (f"{home}/{folder}/{name}" for home in homes for folder in ("lib64", "lib"))
        if place := next(filter(os.path.isfile, places), None):
            process.fallback_paths = {**process.fallback_paths, name: place}
        process.open(name, loaded[0])


def _wheel_copy(name: str, runtime: Runtime | None, inventory: Inventory) -> str | None:
    """The file that a framework finds by looking through site-packages for the wheel of its own runtime."""
    for distribution in inventory.distributions:
        library, implied = distribution.library, distribution.implied_runtime
        if distribution.conda or not (library and runtime and implied) or distribution.is_framework_or_extension:
            continue
        # The wheels of an exclusive library use the same paths for every major, so there is no choosing.
        if implied.agrees(Runtime(runtime.kind) if library.exclusive else runtime.line):
            paths = [path for path in distribution.shared_objects if os.path.basename(path).startswith(f"{name}.so.")]
            if paths:
                return min(paths, key=len)
    return None


def _entry_files(distribution: Distribution, inventory: Inventory) -> list[SharedObject]:
    """The files through which a program enters a distribution's GPU code."""
    families, files = inventory.families, inventory.files(distribution)
    entries = [file for file in files if families.is_entry(file.name, distribution.key)]
    if not (entries and distribution.key):
        entries += [file for file in files if not families.key(file.name) and _uses_gpu(file, distribution, inventory)]
    # Of several names for one library, a program uses the soname. It starts with the main file, whose name is shortest.
    entries.sort(key=lambda file: (file.name != file.elf.soname, len(file.name)))
    distinct: dict[tuple[str, str], SharedObject] = {}
    for file in entries:
        distinct.setdefault((os.path.dirname(file.path), file.elf.soname or file.name), file)
    return list(distinct.values())


def _uses_gpu(file: SharedObject, distribution: Distribution, inventory: Inventory) -> bool:
    linkage, facts = inventory.linkage_of(distribution), inventory.inspection_of(distribution).facts
    variants = inventory.variants_of(distribution)
    if variants and "cpu" in file.name and (not inventory.wants_gpu or inventory.variant_runtime in (None, CPU)):
        # The CPU's library is the variant that loads here.
        return True
    of_other_variants = {name for variant in variants if variant.linkage for name in variant.linkage.links}
    if (of_other_variants - {*linkage.links}).intersection(file.elf.needed):
        return False
    is_linked = any(inventory.families.key(name) or name in linkage.requires for name in file.elf.needed)
    # An extension with kernels may link CUDA's runtime statically, and still needs its other libraries.
    is_gpu_module = distribution.is_scanned and file.is_module and bool(facts and facts.has_gpu_code)
    return is_linked or is_gpu_module or bool(_required_names_opened(file, distribution, inventory))


def _open_named_libraries(process: Process, inventory: Inventory) -> None:
    """Open what the loaded libraries open by name, and what those open in turn."""
    done = {lookup.by for lookup in process.lookups if lookup.opened and inventory.families.key(lookup.by.file.name)}
    while waiting := [loaded for loaded in process.loaded.values() if loaded not in done]:
        done.update(waiting)
        for loaded in waiting:
            for name in _names_opened(loaded, inventory):
                process.open(name, loaded)


def _names_opened(loaded: LoadedObject, inventory: Inventory) -> Iterator[str]:
    """Reading names means reading all of a file's constants, so only libraries known to depend on them are read."""
    families, file = inventory.families, loaded.file
    if not families.rule(file.name).opens:
        return
    major = re.search(r"\.so\.(\d+)", file.elf.soname or file.name)
    for name in filter(families.key, inventory.symbols.names_opened(file.path)):
        is_other_part = families.key(name) == families.key(file.name) and stem_of(name) != stem_of(file.name)
        if name[-1].isdigit():
            yield name
        elif name.endswith(".so") and major and is_other_part:
            # cuDNN holds only `libcudnn_ops.so`, and appends its own version.
            yield f"{name}.{major[1]}"
