"""What the solver knows of a package before it is compiled: what it will be built for, and what it will link."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from packaging.requirements import Requirement as PackagingRequirement

from gpuresolve.compat.incompatibilities import VendorDropped
from gpuresolve.model.build import Build
from gpuresolve.model.target import gpus_in
from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.files import wheel_name
from gpuresolve.resolver.pypi.model import Candidate, RuntimeFork
from gpuresolve.rules.libraries import LIBRARIES
from gpuresolve.rules.source_builds import GpuBuild, recipe_for
from gpuresolve.rules.vendor_indexes import VENDORS, Vendor

#: By the target's system: how the platform tags of its wheels begin.
_PLATFORM_TAGS = {"linux": ("linux", "manylinux", "musllinux"), "macos": ("macosx",), "windows": ("win",)}


def as_built(candidate: Candidate, catalog: Catalog, fork: RuntimeFork) -> Candidate:
    """Give a source, or a prebuilt wheel that was not read, the facts that its build will have in this fork."""
    is_read = candidate.basis in ("measured", "no-gpu-code")
    if is_read or not (candidate.needs_building or _is_prebuilt(candidate, catalog)):
        return candidate
    if candidate.basis and (vendor := _stub_vendor(candidate, catalog)):
        reason = f"it is a stub, whose build downloads a wheel from {vendor.title} that was not seen"
        return replace(candidate, basis="unchecked", unchecked_reason=reason)
    if fork.on_cpu:
        return candidate
    gpu_build = recipe_for(candidate.name, catalog.rules).gpu_build(candidate.version, fork.runtime)
    if gpu_build is None:
        return candidate
    floor = gpu_build.min_sm or 0
    too_old = sorted({sm for target in catalog.request.targets for sm in target.sm if sm < floor})
    reasons = (VendorDropped(f"sm+{sm}", f"the vendor's floor is sm+{floor}") for sm in too_old)
    if candidate.basis and candidate.needs_building:
        candidate = replace(
            candidate, basis="unchecked", unchecked_reason="it can be checked only once it has been compiled"
        )
    build = candidate.build or Build(fork.runtime.line, origin="inferred")
    new_reasons = (reason for reason in reasons if reason not in candidate.incompatibilities)
    return replace(candidate, build=build).with_incompatibilities(*new_reasons)


def _is_prebuilt(candidate: Candidate, catalog: Catalog) -> bool:
    return candidate.is_wheel and candidate.file in catalog.replacements.get(candidate.name, ())


def implied_requirements(candidate: Candidate, catalog: Catalog) -> list[PackagingRequirement]:
    """The libraries that its recipe says it links, and the framework that a prebuilt wheel was compiled against."""
    is_prebuilt, rules = _is_prebuilt(candidate, catalog), catalog.rules
    gpu_build = _gpu_build(candidate, catalog) if is_prebuilt or candidate.needs_building else None
    names = [name for name in (gpu_build.links if gpu_build else ()) if name in rules[LIBRARIES]]
    for vendor in rules[VENDORS].values() if is_prebuilt else ():
        names += [rule.framework for rule in vendor.prebuilt if rule.framework and candidate.name in rule.packages]
    return [PackagingRequirement(name) for name in dict.fromkeys(names)]


def _stub_vendor(candidate: Candidate, catalog: Catalog) -> Vendor | None:
    """The vendor from whose index this source distribution would only download a wheel."""
    vendors = catalog.rules[VENDORS].values() if candidate.is_sdist else ()
    return next((vendor for vendor in vendors if vendor.stubs and vendor.serves(candidate.name)), None)


def is_cpu_wheel(candidate: Candidate, catalog: Catalog) -> bool:
    """Whether it is an index's CPU build of a project that can be compiled for a GPU."""
    file = candidate.file
    if not (file and file.is_wheel and file.url.startswith("http")) or candidate.direct or candidate.is_for_gpu:
        return False
    is_default = file.index_url not in catalog.indexes.named_folders and not candidate.version.local
    return is_default and recipe_for(candidate.name, catalog.rules).cpu_by_default


def build_notes(chosen: Iterable[Candidate], catalog: Catalog) -> Iterator[str]:
    gpus = ", ".join(map(str, gpus_in(catalog.request.targets)))
    for candidate in chosen:
        if candidate.needs_building and candidate.runtime and _gpu_build(candidate, catalog):
            compiler = "; nvcc is fetched if the machine has none that suits" * (candidate.runtime.kind == "cuda")
            yield f"{candidate} will be compiled with {candidate.runtime.title}{f' for {gpus}' * bool(gpus)}{compiler}"


def build_warnings(chosen: Iterable[Candidate], catalog: Catalog, fork: RuntimeFork) -> Iterator[str]:
    for candidate in chosen:
        if candidate.is_sdist and not candidate.direct and _is_for_other_systems(candidate.name, catalog, fork):
            lacking = f"no release of {candidate.name} has a wheel for {catalog.platform.os}"
            yield f"{lacking}, only for other systems, so it may not build or run there"
        recipe = recipe_for(candidate.name, catalog.rules)
        if fork.on_cpu and recipe.needs_gpu:
            yield f"{candidate} has no kernels for the CPU, and needs a GPU to do its work"
        if fork.on_cpu or not recipe.cpu_by_default or candidate.is_for_gpu:
            continue
        runtime = fork.runtime.line.title
        if candidate.needs_building:
            yield f"{candidate} will be built for the CPU only: no rule says how to build it for {runtime}"
        elif is_cpu_wheel(candidate, catalog) or candidate.installed:
            change = f"--no-binary {candidate.name}" if candidate.file else "uninstalling it and installing it again"
            remedy = f"; {change} builds it for {runtime}" * bool(recipe.gpu_build(candidate.version, fork.runtime))
            yield f"{candidate} is a CPU build, and will not use the GPU{remedy}"


def _is_for_other_systems(name: str, catalog: Catalog, fork: RuntimeFork) -> bool:
    """Whether the project publishes wheels for Linux, and never did for the target's operating system.

    Other wheels say nothing: mysqlclient has them for Windows and annoy for macOS, and both expect the rest to compile.
    """
    wheels = (file for release in catalog.releases(name, fork.wanted) for file in release.files if file.is_wheel)
    platforms = {platform for wheel in wheels for _, _, platform in wheel_name(wheel.filename).tags}
    systems = {system for system, tags in _PLATFORM_TAGS.items() if any(each.startswith(tags) for each in platforms)}
    return "linux" in systems and catalog.platform.os not in systems and "any" not in platforms


def _gpu_build(candidate: Candidate, catalog: Catalog) -> GpuBuild | None:
    return recipe_for(candidate.name, catalog.rules).gpu_build(candidate.version, candidate.runtime)
