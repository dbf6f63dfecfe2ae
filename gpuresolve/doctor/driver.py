"""`driver-broken` from detection, and `driver-too-old` for packages that have the driver compile their PTX."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuresolve.binary.loader import Process
from gpuresolve.compat import incompatibilities
from gpuresolve.compat.fit import incompatibilities_of
from gpuresolve.doctor import fixes
from gpuresolve.doctor.distribution import Distribution
from gpuresolve.doctor.findings import Finding, error_if
from gpuresolve.doctor.inventory import Inventory
from gpuresolve.model.build import Build, Runtime
from gpuresolve.model.detection import Problem
from gpuresolve.rules.doctor import JITS, Jit
from gpuresolve.rules.libraries import Limit

# These keep their own codes: the driver works.
_ABOUT_GPUS = ("unknown-gpu", "gpus-hidden", "integrated-gpu", "gfx-override")
_ABOUT_THE_PATH = ("stub-library", "stale-compat", "invalid-compat")


def broken_driver(problems: Sequence[Problem], inventory: Inventory) -> Iterator[Finding]:
    """It is an error only for an environment that would use the driver."""
    is_used = inventory.runtime is not None and not inventory.session.settings.cpu
    for problem in problems:
        message, fix = f"{problem.message[0].upper()}{problem.message[1:]}.", problem.fix
        libcuda = next(Process(inventory.disk).search("libcuda.so.1", None), None)
        if problem.code in _ABOUT_THE_PATH and libcuda and libcuda.step == "LD_LIBRARY_PATH":
            fix = fixes.take_off_path(libcuda, inventory)
        code = problem.code if problem.code in _ABOUT_GPUS else "driver-broken"
        yield Finding(code, error_if(is_used and problem.severity == "error"), message, fix)


def ptx_too_new(inventory: Inventory) -> Iterator[Finding]:
    for distribution in inventory.distributions:
        jit = inventory.session.rules[JITS].get(distribution.key or "")
        if inventory.wants_gpu and jit and distribution.library and not inventory.named(jit.replaced_by):
            for key in distribution.library.driver_jit:
                if compiler := _compiler(key, jit, inventory):
                    yield from _against_driver(distribution, jit, *compiler, inventory)


def _compiler(key: str, jit: Jit, inventory: Inventory) -> tuple[str, Runtime] | None:
    """The environment's own, else that of the toolkit which a variable names, else the machine's first."""
    from gpuresolve.host.local.find import find_libraries

    for distribution in (*inventory.of_library(key), inventory.named("cudatoolkit")):
        if distribution and (runtime := inventory.runtime_of(distribution)):
            return f"{distribution} ({distribution.place})", runtime
    homes = [os.path.realpath(home) for name in jit.variables if (home := os.environ.get(name))]
    toolkits = [found for found in find_libraries(inventory.session, coverage=False) if found.name in (key, "cuda")]
    chosen = [found for found in toolkits if not homes or Path(found.path).is_relative_to(homes[0])]
    chosen.sort(key=lambda found: found.name != key)
    return next(((found.path, found.build.runtime) for found in chosen if found.build.runtime), None)


def _against_driver(
    distribution: Distribution, jit: Jit, where: str, release: Runtime, inventory: Inventory
) -> Iterator[Finding]:
    assert distribution.library
    library = dataclasses.replace(distribution.library, limits=(Limit(driver_cuda=release, source=jit.source),))
    for target in inventory.targets:
        driver_only = dataclasses.replace(target, sm=())
        found = incompatibilities_of(
            Build(release), driver_only, inventory.session.rules, library=library, version=distribution.version
        )
        if too_old := [reason for reason in found if isinstance(reason, incompatibilities.DriverTooOld)]:
            reason = too_old[-1]
            message = (
                f"{reason.about(str(distribution))}. It hands the driver PTX from {where}, "
                "and minor-version compatibility "
                f"does not extend to PTX. Use compiler parts no newer than {reason.ceiling.title}, a newer driver, "
                f"or {jit.replaced_by}, which links the PTX itself."
            )
            fix = fixes.install(inventory, [jit.replaced_by or distribution.name])
            yield Finding(
                reason.code, error_if(any(map(inventory.named, jit.meant_with))), message, fix, (distribution.name,)
            )
            return
