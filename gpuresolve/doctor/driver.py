"""`driver-broken` from detection, and `driver-too-old` for packages that have the driver compile their PTX."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuresolve.binary.dynamic_loader import Process
from gpuresolve.compat.driver_jit import driver_jit_compilers
from gpuresolve.compat.vendors.cuda import jit_incompatibilities
from gpuresolve.doctor import fixes
from gpuresolve.doctor.distribution import Distribution
from gpuresolve.doctor.findings import Finding, Remedy, error_if
from gpuresolve.doctor.inventory import Inventory
from gpuresolve.model.build import Runtime
from gpuresolve.model.detection import Problem
from gpuresolve.rules.doctor import JITS, Jit

# These keep their own codes: the driver works.
_ABOUT_GPUS = ("unknown-gpu", "gpus-hidden", "integrated-gpu", "gfx-override")
_ABOUT_THE_PATH = ("stub-library", "stale-compat", "invalid-compat")
_NO_RULE = Jit(variables=(), source="")


def broken_driver(problems: Sequence[Problem], inventory: Inventory) -> Iterator[Finding]:
    """A broken driver is an error only for an environment that would use it."""
    is_used = inventory.runtime is not None and not inventory.settings.cpu
    for problem in problems:
        message, fix = f"{problem.message[0].upper()}{problem.message[1:]}.", problem.fix
        libcuda = next(Process(inventory.disk).search("libcuda.so.1", None), None)
        if problem.code in _ABOUT_THE_PATH and libcuda and libcuda.found_via == "LD_LIBRARY_PATH":
            fix = fixes.take_off_path([libcuda], inventory)
        code = problem.code if problem.code in _ABOUT_GPUS else "driver-broken"
        yield Finding(code, error_if(is_used and problem.severity == "error"), message, fix)


def ptx_too_new(inventory: Inventory) -> Iterator[Finding]:
    """Find packages that compile PTX as they run, with a compiler that is newer than the driver."""
    rules, names = inventory.rules, {distribution.name for distribution in inventory.distributions}
    for distribution in inventory.distributions if inventory.wants_gpu else ():
        jit = rules[JITS].get(distribution.key or "", _NO_RULE)
        for key in sorted(driver_jit_compilers([distribution.key], names, rules)):
            if compiler := _compiler(key, jit, inventory):
                yield from _against_driver(distribution, jit, *compiler, inventory)


def _compiler(key: str, jit: Jit, inventory: Inventory) -> tuple[str, Runtime, Distribution | None] | None:
    """The compiler's place, release and package: the environment's, else the one in CUDA_HOME, else the machine's."""
    for distribution in (*inventory.of_library(key), inventory.named("cudatoolkit")):
        if distribution and (runtime := inventory.runtime_of(distribution)):
            return f"{distribution} ({distribution.location})", runtime, distribution
    if jit is _NO_RULE:
        return None  # Only a rule can say that the package looks outside the environment.
    homes = [os.path.realpath(home) for name in jit.variables if (home := os.environ.get(name))]
    toolkits = [library for library in inventory.library_finder.find(coverage=False) if library.name in (key, "cuda")]
    chosen = [library for library in toolkits if not homes or Path(library.path).is_relative_to(homes[0])]
    chosen.sort(key=lambda library: library.name != key)
    return next(((library.path, library.build.runtime, None) for library in chosen if library.build.runtime), None)


def _against_driver(
    distribution: Distribution, jit: Jit, where: str, release: Runtime, owner: Distribution | None, inventory: Inventory
) -> Iterator[Finding]:
    rules = inventory.rules
    reasons = (reason for target in inventory.targets for reason in jit_incompatibilities(release, target, rules))
    if reason := next(reasons, None):
        other_ways = "or a newer driver"
        if jit.replaced_by:
            other_ways = f"a newer driver, or {jit.replaced_by}, which links the PTX itself"
        message = (
            f"{distribution} hands the driver PTX from {where}, and {reason.about('that compiler')}. "
            "Minor-version compatibility does not extend to PTX. "
            f"Use compiler parts no newer than {reason.ceiling.title}, {other_ways}."
        )
        # A toolkit that merely lies on the machine goes unused, unless a package such as cuda-python is there too.
        unused = owner is None and bool(jit.meant_with) and not any(map(inventory.named, jit.meant_with))
        subject = owner if owner and inventory.policy.allows(owner.name, owner.key) else distribution
        decision = inventory.policy.decide(subject.name, subject.key, [reason], unused=unused)
        if jit.replaced_by:
            remedy = Remedy(keep=(distribution.name,), add=(jit.replaced_by,), conda=distribution.conda)
        else:
            remedy = Remedy(keep=(distribution.name,), replace=(owner.name,) if owner else ())
        yield distribution.finding(reason.code, message, remedy, error=decision.is_rejected)
