"""Decides whether a build runs on a target: its C library, its runtime, and then its vendor's own checks."""

from collections.abc import Iterator
from dataclasses import replace

from packaging.version import Version

from gpuresolve.compat import incompatibilities
from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.compat.vendors import vendors
from gpuresolve.compat.vendors.cuda import has_sass
from gpuresolve.model.build import CPU, Build, Runtime
from gpuresolve.model.target import Target
from gpuresolve.rules.libraries import Library
from gpuresolve.rules.loader import Rules


def incompatibilities_of(
    build: Build,
    target: Target,
    rules: Rules,
    *,
    library: Library | None = None,
    version: Version | None = None,
    runtime: Runtime | None = None,
) -> list[Incompatibility]:
    """Every reason why `build` would not run on `target`; none if it would.

    `library` and `version` bring in the vendor's support statements. `runtime` is the one that the environment
    uses; without it, any runtime that drives the target's GPUs will do.
    """
    reasons = list(_check_libc(build, target))
    if build.runtime is None:
        return reasons
    limits = [limit for limit in library.limits if limit.covers(version, build.runtime)] if library and version else []
    wanted = runtime if runtime == CPU else _other_vendors_runtime(build, target) or runtime
    if wrong := _check_runtime(build.runtime, wanted, bool(library and library.exact)):
        reasons.append(wrong)
    if library and library.role == "compiler" and not build.compilers:
        build = replace(build, compilers=(build.runtime,))
    if runtime != CPU and build.runtime and build.runtime.is_gpu:
        reasons += vendors()[build.runtime.kind].check(build, target, rules, limits)
    return reasons


def is_native(build: Build, target: Target, rules: Rules) -> bool:
    """Whether every GPU gets machine code, so that nothing is compiled from PTX at the first launch."""
    return not build.ptx or all(has_sass(build, sm, rules) for sm in target.sm)


def _other_vendors_runtime(build: Build, target: Target) -> Runtime | None:
    """The runtime that the target's GPUs need, if the build is for none of them."""
    kinds = target.kinds
    return Runtime(kinds[0]) if kinds and build.runtime and build.runtime.kind not in kinds else None


def _check_runtime(built: Runtime, wanted: Runtime | None, exact: bool) -> Incompatibility | None:
    if wanted is None or built.agrees(wanted if exact else wanted.line):
        return None
    if built == CPU:
        return incompatibilities.CpuBuild(wanted)
    return incompatibilities.WrongRuntime(built if built.agrees(wanted.line) else built.line, wanted)


def _check_libc(build: Build, target: Target) -> Iterator[Incompatibility]:
    if target.musl and (build.glibc or build.has_device_code):
        yield incompatibilities.NeedsGlibc(target.musl)
    elif build.glibc and target.glibc and build.glibc > target.glibc:
        yield incompatibilities.GlibcTooOld(build.glibc, target.glibc)
