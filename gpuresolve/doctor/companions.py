"""`mixed-builds`: packages that each work, but not together."""

from collections.abc import Collection, Iterator, Sequence

from gpuresolve.doctor.distribution import Distribution
from gpuresolve.doctor.findings import Finding, Remedy, error_if
from gpuresolve.doctor.inventory import Inventory
from gpuresolve.doctor.startup import Program
from gpuresolve.model.build import CPU, Runtime

CODE = "mixed-builds"


def mismatched_extensions(inventory: Inventory) -> Iterator[Finding]:
    for distribution in inventory.distributions:
        framework = inventory.frameworks.get(distribution.library.follows or "") if distribution.library else None
        if framework is None:
            continue
        cause = _runtime_mismatch(distribution, framework, inventory)
        if cause := cause or _release_mismatch(distribution, framework, inventory):
            # No build of the extension may exist for this one of the framework, so either may move.
            names = (distribution.name,)
            remedy = Remedy(replace=names, keep=(framework.name,), either=True)
            yield Finding(CODE, "error", f"{distribution} ({distribution.place}) {cause}.", "", names, remedy=remedy)


def _runtime_mismatch(distribution: Distribution, framework: Distribution, inventory: Inventory) -> str | None:
    own, wanted = inventory.runtime_of(distribution), inventory.runtime_of(framework)
    if not (own and wanted and distribution.library):
        return None
    loosely = distribution.library.follows_loosely
    # conda's own metadata keeps its packages compatible, and they skip the check at import.
    is_loose = distribution.conda or (loosely is not None and loosely.contains(distribution.version, prereleases=True))
    if own.agrees(wanted.line if is_loose else wanted):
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
    programs: Sequence[Program], explained: Collection[str], inventory: Inventory
) -> Iterator[Finding]:
    """Some libraries, such as cuDNN, keep their soname across CUDA majors, so the loader accepts the wrong build."""
    for program in programs:
        framework = program.distribution
        wanted = inventory.runtime_of(framework) if program.startup else None
        if wanted is None or wanted == CPU:
            continue
        used = {inventory.owner(loaded.file): loaded.file for loaded in reversed(program.process.loaded.values())}
        for distribution, file in used.items():
            if (
                not (distribution and distribution.library and distribution.library.exclusive)
                or distribution.name in explained
            ):
                continue
            if (built := inventory.runtime_of(distribution)) and not built.agrees(wanted.line):
                message = (
                    f"{framework} is built for {wanted.title}, and loads {file.path} of {distribution}, "
                    f"for {built.title}."
                )
                remedy = Remedy(replace=(distribution.name,), keep=(framework.name,), runtime=wanted.line)
                yield Finding(
                    CODE, error_if(not distribution.optional), message, "", (distribution.name,), remedy=remedy
                )
