"""`mixed-builds`: packages that each work, but not together."""

from collections.abc import Collection, Iterator, Sequence

from gpuresolve.doctor.distribution import Distribution
from gpuresolve.doctor.findings import Finding, Remedy
from gpuresolve.doctor.inventory import Inventory
from gpuresolve.doctor.startup import Program
from gpuresolve.model.build import CPU, Runtime
from gpuresolve.rules.doctor import STARTUPS
from gpuresolve.util.wording import listing

CODE = "mixed-builds"


def mismatched_extensions(inventory: Inventory) -> Iterator[Finding]:
    """Extensions such as torchvision that were built for another runtime or release of their framework."""
    for distribution in inventory.distributions:
        framework = inventory.frameworks.get(distribution.library.follows or "") if distribution.library else None
        if framework is None:
            continue
        cause = _runtime_mismatch(distribution, framework, inventory)
        if cause := cause or _release_mismatch(distribution, framework, inventory):
            # No build of the extension may exist for this one of the framework, so either may move.
            remedy = Remedy(replace=(distribution.name,), keep=(framework.name,), either=True)
            yield distribution.finding(CODE, f"{distribution} ({distribution.location}) {cause}.", remedy)


def _runtime_mismatch(distribution: Distribution, framework: Distribution, inventory: Inventory) -> str | None:
    own, wanted = inventory.runtime_of(distribution), inventory.runtime_of(framework)
    if not (own and wanted and distribution.library):
        return None
    suits = distribution.library.suits_framework(distribution.version, own, wanted)
    # conda's own metadata keeps its packages compatible, and they skip the check at import.
    if suits or (distribution.conda and own.line.agrees(wanted)):
        return None
    return f"is built for {_title(own)}, and {framework} for {_title(wanted)}"


def _release_mismatch(distribution: Distribution, framework: Distribution, inventory: Inventory) -> str | None:
    pin = distribution.requirement_on(framework.name)
    # conda's metadata has its own pins, which a package's dist-info need not repeat.
    if distribution.library and not distribution.conda and not (pin and pin.specifier):
        pin = distribution.library.framework_requirement(distribution.version, inventory.runtime_of(distribution))
    # Sites and base images build their own pre-releases of the framework, with extensions to match.
    if pin is None or framework.version.is_prerelease or pin.specifier.contains(framework.version):
        return None
    return f"is built against {framework.name}{pin.specifier}, and the environment has {framework}"


def _title(runtime: Runtime) -> str:
    return "the CPU only" if runtime == CPU else runtime.title


def mismatched_libraries(
    programs: Sequence[Program], reported: Collection[str], inventory: Inventory
) -> Iterator[Finding]:
    """Some libraries, such as cuDNN, keep their soname across CUDA majors, so the loader accepts the wrong build."""
    for program in programs:
        framework = program.distribution
        wanted = inventory.runtime_of(framework) if program.startup else None
        if wanted is None or wanted == CPU:
            continue
        used = {inventory.owner(loaded.file): loaded.file for loaded in reversed(program.process.loaded.values())}
        for distribution, file in used.items():
            is_exclusive = distribution and distribution.library and distribution.library.exclusive
            if distribution and is_exclusive and distribution.name not in reported:
                built = inventory.runtime_of(distribution)
                if built and not built.agrees(wanted.line):
                    loads = f"loads {file.path} of {distribution}, for {built.title}"
                    message = f"{framework} is built for {wanted.title}, and {loads}."
                    remedy = Remedy(replace=(distribution.name,), keep=(framework.name,), runtime=wanted.line)
                    yield distribution.finding(CODE, message, remedy, error=not distribution.optional)


def missing_variants(inventory: Inventory) -> Iterator[Finding]:
    """A package with one library for each runtime release loads the one that is named for the framework's."""
    runtime = inventory.variant_runtime
    if runtime is None or runtime == CPU or not inventory.wants_gpu:
        return
    for distribution in inventory.distributions:
        if not (variants := inventory.variants_of(distribution)):
            continue
        offered = [variant.build.runtime for variant in variants if variant.build.runtime]
        same_major = [release for release in offered if release.agrees(runtime.line)]
        if len(same_major) == 1 or any(release.agrees(runtime) for release in same_major):
            continue
        titles = listing([release.title for release in same_major or offered], limit=20)
        message = f"{distribution} ({distribution.location}) has no library for {runtime.title}, only for {titles}."
        message += " It works on the GPU only if it falls back on one of those." * bool(same_major)
        is_certain = not same_major and inventory.is_for_gpus(distribution)
        frameworks = tuple(framework.name for framework in inventory.frameworks.values())
        remedy = Remedy(replace=(distribution.name,), keep=frameworks, runtime=runtime.line)
        yield distribution.finding(CODE, message, remedy, error=is_certain)


def mismatched_plugins(inventory: Inventory) -> Iterator[Finding]:
    """JAX's GPU plug-ins work only with the jaxlib of their own release, and declare no dependency on it."""
    for key, framework in inventory.frameworks.items():
        host = inventory.named(inventory.rules[STARTUPS][key].cpu_part)
        plugins = [plugin for plugin in inventory.of_library(key) if plugin is not host and not plugin.conda]
        # Builds from source are numbered freely.
        if host is None or host.version.is_devrelease:
            continue
        if wrong := [plugin for plugin in plugins if plugin.version.release[:3] != host.version.release[:3]]:
            message = (
                f"{listing(list(map(str, wrong)))} cannot be used with {host}: "
                f"the GPU plug-in must be of the same release as {host.name}."
            )
            runtime = inventory.runtime_of(framework)
            remedy = Remedy(add=(f"{key}=={host.version.public}",), runtime=runtime.line if runtime else None)
            yield Finding(CODE, "error", message, "", tuple(plugin.name for plugin in wrong), remedy=remedy)
