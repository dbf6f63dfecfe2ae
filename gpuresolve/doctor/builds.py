"""Applies the fit rule to every build that an environment would run, and reports the incompatibilities."""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from packaging.version import Version

from gpuresolve.binary.dynamic_loader import SharedObject
from gpuresolve.compat import incompatibilities
from gpuresolve.compat.fit import incompatibilities_of
from gpuresolve.compat.gpu_use import gpu_is_optional
from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.compat.vendors.rocm import gfx_runs
from gpuresolve.doctor import fixes
from gpuresolve.doctor.distribution import Distribution
from gpuresolve.doctor.findings import Finding, Remedy, error_if
from gpuresolve.doctor.inventory import Inventory
from gpuresolve.doctor.startup import Program
from gpuresolve.model.build import CPU, Build, Runtime
from gpuresolve.model.target import LocalLibrary, Target
from gpuresolve.rules.doctor import JITS
from gpuresolve.rules.hardware import GFX_OVERRIDE
from gpuresolve.rules.libraries import LIBRARIES, Library
from gpuresolve.rules.local import LAYOUTS
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.reporter import Reporter
from gpuresolve.util.wording import listing

#: The architecture given to a library whose folder of kernels is missing, so that it matches no GPU.
_NO_KERNELS = "none"


@dataclass(frozen=True)
class Component:
    """A distribution, or a library from outside the environment that it loads."""

    name: str
    location: str
    #: What to ask `install` for in its place.
    request: str
    build: Build
    library: Library | None
    version: Version | None
    #: A fault in it stops the work, rather than one feature.
    essential: bool
    #: The name of the distribution, or the key of a library from outside.
    package: str
    key: str | None = None
    runs_on_cpu: bool = False
    is_scanned: bool = False

    @property
    def uses_gpu_libraries(self) -> bool:
        """Whether it uses GPU libraries rather than being one. Extensions and packages without a rule count."""
        return self.is_scanned or not self.library or self.library.is_framework_or_extension

    @property
    def is_binding(self) -> bool:
        return bool(self.library and self.library.role == "binding")

    @property
    def group(self) -> str | None:
        """Components of one group that have the same incompatibility share a finding."""
        if self.essential and not self.uses_gpu_libraries:
            return None
        return (self.library.follows if self.library else None) or self.key or self.name


def incompatible_builds(
    programs: Sequence[Program], reported: Collection[str], inventory: Inventory
) -> Iterator[Finding]:
    """For each incompatibility, one finding for each framework with its extensions, and one for all the libraries.

    `reported` names the packages to skip, because an earlier finding already has them replaced.
    """
    if not inventory.wants_gpu:
        return
    groups: dict[tuple[str | None, str, str], list[tuple[Component, Incompatibility]]] = defaultdict(list)
    components = [*_packages(reported, inventory), *_external_libraries(programs, inventory)]
    lines = {
        each.build.runtime.line for each in components if each.build.runtime and each.essential and not each.is_binding
    }
    has_framework = any(framework.role != "binding" for framework in inventory.frameworks.values())
    for component in components:
        # A binding holds no code, so it is checked only where no essential package of its runtime is.
        if component.is_binding and (not component.build.runtime or component.build.runtime.line in lines):
            continue
        for reason in dict.fromkeys(
            reason for target in inventory.targets for reason in _incompatibilities(component, target, inventory)
        ):
            # Another vendor's libraries are never used. The finding belongs to the framework that was built for them.
            is_unused = has_framework and isinstance(reason, incompatibilities.WrongRuntime)
            if component.uses_gpu_libraries or not is_unused:
                groups[component.group, reason.code, reason.blocker].append((component, reason))
    blocked = {key[1:] for key, group in groups.items() if group[0][0].essential and group[0][0].uses_gpu_libraries}
    for key, group in sorted(groups.items(), key=lambda item: not item[1][0][0].uses_gpu_libraries):
        group.sort(key=lambda pair: bool(pair[0].library and pair[0].library.follows))
        # The loss of one feature is not reported where the same cause stops a framework.
        if group[0][0].essential or key[1:] not in blocked:
            yield _finding([component for component, _ in group], group[0][1], inventory)


def fits_by_name(inventory: Inventory) -> dict[str, bool]:
    """For each package with a GPU build, whether that runs on every target, even if doctor would only warn of it."""
    return {
        component.package: not any(_incompatibilities(component, target, inventory) for target in inventory.targets)
        for component in (_packages((), inventory) if inventory.wants_gpu else ())
        if component.build.runtime or component.build.has_device_code
    }


def _packages(reported: Collection[str], inventory: Inventory) -> Iterator[Component]:
    # A binding is essential only where no library or framework is there to be checked in its place.
    others = [distribution for distribution in inventory.distributions if distribution.role != "binding"]
    builds = (_build(distribution, inventory) for distribution in others)
    is_covered = inventory.frameworks or any(build and build.runtime for build in builds)
    for distribution in inventory.distributions:
        if distribution.role == "binding" and not distribution.binaries:
            continue  # Such as conda's cuda-version, which is only a number.
        is_beside_others = is_covered and distribution.role == "binding"
        if distribution.name not in reported and (build := _build(distribution, inventory)):
            linkage = inventory.linkage_of(distribution)
            runs_on_cpu = distribution.is_scanned and gpu_is_optional(distribution.name, linkage, distribution.library)
            essential = inventory.is_for_gpus(distribution) and not (
                runs_on_cpu or is_beside_others or _is_program(distribution, inventory)
            )
            yield Component(
                name=str(distribution),
                location=distribution.location,
                request=distribution.request,
                build=build,
                library=distribution.library,
                version=distribution.version,
                essential=essential,
                package=distribution.name,
                key=distribution.key,
                runs_on_cpu=runs_on_cpu,
                is_scanned=distribution.is_scanned,
            )
    for key, framework in inventory.frameworks.items():
        if not framework.key:
            # Beside a framework that does use the GPU, one without its plug-in is most likely meant for the CPU.
            alone = not any(map(inventory.drives_gpu, inventory.frameworks.values()))
            yield Component(str(framework), framework.location, key, Build(CPU), None, None, alone, framework.name, key)


def _build(distribution: Distribution, inventory: Inventory) -> Build | None:
    build = inventory.build_of(distribution)
    if not build or distribution.is_neutral:
        return None
    if build.runtime == CPU and not distribution.is_framework_or_extension:
        return None
    jit = inventory.rules[JITS].get(distribution.key or "")
    has_other_compiler = jit and any(map(os.environ.get, jit.variables))
    return dataclasses.replace(build, compilers=()) if has_other_compiler else build


def _is_program(distribution: Distribution, inventory: Inventory) -> bool:
    """Whether the package is a program, such as nvcc. It matters only when something is compiled."""
    layout = inventory.rules[LAYOUTS].get(distribution.key or "")
    return bool(layout and layout.program)


def _external_libraries(programs: Sequence[Program], inventory: Inventory) -> Iterator[Component]:
    """Libraries that load from outside the environment, and those whose kernels lie in files beside them."""
    rules = inventory.rules
    groups: dict[tuple[str, str], dict[str, SharedObject]] = defaultdict(dict)
    for file in (loaded.file for program in programs for loaded in program.process.loaded.values()):
        key = inventory.families.key(file.name) or ""
        layout = rules[LAYOUTS].get(key)
        if layout and key in rules[LIBRARIES] and (layout.kernels or not inventory.owner(file)):
            groups[key, os.path.dirname(file.real_path)][file.path] = file
    for (key, _), files in groups.items():
        if (library := rules[LIBRARIES][key]).role != "binding":
            yield _local_component(key, library, list(files.values()), inventory)


def _local_component(key: str, library: Library, files: list[SharedObject], inventory: Inventory) -> Component:
    from gpuresolve.host.local.coverage import with_coverage

    main, layout = files[0], inventory.rules[LAYOUTS][key]
    version, paths = inventory.version_of(main), tuple(file.path for file in files)
    local = LocalLibrary(key, str(version), main.path, soname=main.name, files=paths)
    # The result is empty if its kernels are missing or its files cannot be read.
    measured = with_coverage([local], os.environ, inventory.rules, Reporter(), inventory.library_finder.cache_dir)
    build = measured[0].build if measured else Build(gfx=(_NO_KERNELS,) if layout.kernels else ())
    # A compiler is numbered like its toolkit.
    release = version.release[:2] if version and library.role == "compiler" else ()
    build = dataclasses.replace(build, runtime=build.runtime or Runtime(layout.toolkit, release))
    name = f"{library.title} {version}" if version else library.title
    request = fixes.request_for(key, build.runtime, inventory, conda=inventory.environment.is_conda)
    return Component(name, main.path, request, build, library, version, not library.optional, key, key)


def _incompatibilities(component: Component, target: Target, inventory: Inventory) -> list[Incompatibility]:
    build = dataclasses.replace(component.build, glibc=None)
    target = dataclasses.replace(_as_overridden(target, inventory), musl=None)
    return incompatibilities_of(build, target, inventory.rules, library=component.library, version=component.version)


def _as_overridden(target: Target, inventory: Inventory) -> Target:
    """The target as ROCm sees it, if HSA_OVERRIDE_GFX_VERSION has a value that is known to work on its GPUs."""
    value = os.environ.get("HSA_OVERRIDE_GFX_VERSION")
    known = {gfx: rule.runs_as for gfx, rule in inventory.rules[GFX_OVERRIDE].items() if rule.value == value}
    return dataclasses.replace(target, gfx=tuple(known.get(gfx, gfx) for gfx in target.gfx))


def _finding(components: list[Component], reason: Incompatibility, inventory: Inventory) -> Finding:
    first, rules = components[0], inventory.rules
    message = f"{reason.about(f'{first.name} ({first.location})')}."
    if others := [component.name for component in components[1:]]:
        message += f" The same goes for {listing(others, limit=20)}."
    if first.library and first.library.optional:
        message += f" Only {first.library.optional} will not work."
    elif first.runs_on_cpu:
        message += " It will run on the CPU only."
    code = reason.doctor_code or reason.code
    remedy: Remedy | None = _replacement(components, inventory)
    if isinstance(reason, incompatibilities.CompilerLacksArch) and not first.essential:
        code = "toolchain"
        if jit := rules[JITS].get(first.key or ""):
            message += f" Upgrade it, or point {' or '.join(jit.variables)} to a ptxas that knows this GPU."
    if not first.essential and first.library and _no_release_supports(first.library, inventory):
        message, remedy = f"{message} No release of it supports this GPU, so there is nothing to change.", None
    if isinstance(reason, incompatibilities.ArchUnsupported) and reason.arch.startswith("gfx"):
        message = _for_amd(message, first, reason.arch, inventory)
    decisions = [
        inventory.policy.decide(
            component.package, component.key, [reason], unused=not first.essential, runs_on_cpu=component.runs_on_cpu
        )
        for component in components
    ]
    severity = error_if(any(decision.is_rejected for decision in decisions))
    quiet = all(decision.quiet for decision in decisions)
    names = tuple(component.package for component in components)
    return Finding(code, severity, message, "", names, decided=True, remedy=remedy, quiet=quiet)


def _no_release_supports(library: Library, inventory: Inventory) -> bool:
    floors = [limit.min_sm for limit in library.limits if limit.min_sm and not (limit.versions or limit.runtime)]
    return any(sm < floor for floor in floors for target in inventory.targets for sm in target.sm)


def _for_amd(message: str, component: Component, arch: str, inventory: Inventory) -> str:
    """rocBLAS reports an unsupported GPU as an unreadable file, so the message says that the install is intact."""
    if component.build.gfx == (_NO_KERNELS,):
        return f"{component.name} ({component.location}) has no Tensile files beside it, for {arch} or any other GPU."
    message += " The files are intact: this GPU was left out of the build."
    rules = inventory.rules
    override = rules[GFX_OVERRIDE].get(arch.removeprefix("gfx+"))
    if override and any(gfx_runs(code, override.runs_as, rules) for code in component.build.gfx):
        message += (
            f" Short of a build for it, HSA_OVERRIDE_GFX_VERSION={override.value} is unofficial but known to work."
        )
    return message


def _replacement(components: list[Component], inventory: Inventory) -> Remedy:
    """A package is replaced, a framework gets its missing plug-in, and a library from outside is installed."""
    replace, keep, add = [], [], []
    for component in components:
        package = inventory.named(component.package)
        if package is None:
            add.append(component.request)
        elif package.key == component.key:
            replace.append(package.name)
        else:
            keep.append(package.name)
    keep += [framework.name for framework in inventory.frameworks.values() if add and framework.key]
    return Remedy(tuple(replace), tuple(keep), add=tuple(add), conda=inventory.environment.is_conda)
