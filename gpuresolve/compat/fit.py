"""The fit rule itself."""

from collections.abc import Iterator, Sequence

from packaging.version import Version

from gpuresolve.compat import incompatibilities
from gpuresolve.compat.arch import compiler_knows, gfx_runs, ptx_compiles, sass_runs, split_sm
from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.model.build import CPU, Build, Runtime
from gpuresolve.model.target import Target
from gpuresolve.rules.hardware import SM, driver_floor, driver_for
from gpuresolve.rules.libraries import Library, Limit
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
    found = list(_libc(build, target))
    if build.runtime is None:
        return found
    limits = [limit for limit in library.limits if limit.covers(version, build.runtime)] if library and version else []
    wanted = runtime if runtime == CPU else _other_vendors_runtime(build, target) or runtime
    if wrong := _runtime(build.runtime, wanted, bool(library and library.exact)):
        found.append(wrong)
    if build.runtime.kind == "cuda" and runtime != CPU:
        found += _driver(build.runtime, limits, target, rules)
        compilers = build.compilers or ((build.runtime,) if library and library.role == "compiler" else ())
        found += filter(None, (_nvidia_gpu(build, compilers, limits, sm, target, rules) for sm in target.sm))
    elif build.runtime.kind == "rocm" and runtime != CPU:
        found += _amd(build, build.runtime, limits, target, rules)
    return found


def jit_incompatibilities(compiler: Runtime, target: Target, rules: Rules) -> list[Incompatibility]:
    """The further limit on a compiler whose PTX some package hands to the driver."""
    if target.cuda is None or compiler.release <= target.cuda.release:
        return []
    needed = _branch(driver_for(compiler, rules))
    return [incompatibilities.DriverTooOld("the PTX that it writes", needed, target.driver, target.cuda)]


def is_native(build: Build, target: Target, rules: Rules) -> bool:
    """Whether every GPU gets machine code, so that nothing is compiled from PTX at the first launch."""
    return not build.ptx or all(_has_sass(build, sm, rules) for sm in target.sm)


def _other_vendors_runtime(build: Build, target: Target) -> Runtime | None:
    """The runtime that the target's GPUs need, if the build is for none of them."""
    kinds = [kind for kind, present in (("cuda", target.has_nvidia), ("rocm", target.has_amd)) if present]
    return Runtime(kinds[0]) if kinds and build.runtime and build.runtime.kind not in kinds else None


def _runtime(built: Runtime, wanted: Runtime | None, exact: bool) -> Incompatibility | None:
    if wanted is None or built.agrees(wanted if exact else wanted.line):
        return None
    if built == CPU:
        return incompatibilities.CpuBuild(wanted)
    return incompatibilities.WrongRuntime(built if built.agrees(wanted.line) else built.line, wanted)


def _libc(build: Build, target: Target) -> Iterator[Incompatibility]:
    if target.musl and (build.glibc or build.sass or build.ptx or build.gfx):
        yield incompatibilities.NeedsGlibc(target.musl)
    elif build.glibc and target.glibc and build.glibc > target.glibc:
        yield incompatibilities.GlibcTooOld(build.glibc, target.glibc)


def _driver(built: Runtime, limits: Sequence[Limit], target: Target, rules: Rules) -> Iterator[Incompatibility]:
    if target.cuda is None:
        return
    floor = driver_floor(built, rules)
    if built.release[:1] > target.cuda.release[:1]:
        yield incompatibilities.DriverTooOld(built.line.title, _branch(floor), target.driver, target.cuda)
    elif built.release > target.cuda.release and floor and _below(target, floor):
        yield incompatibilities.DriverTooOld(built.title, floor, target.driver, target.cuda)
    for needed in (limit.driver_cuda for limit in limits):
        if needed and needed.release > target.cuda.release:
            yield incompatibilities.DriverTooOld(
                needed.title, _branch(driver_for(needed, rules)), target.driver, target.cuda
            )


def _below(target: Target, floor: str) -> bool:
    """Only within the floor's own branch: across branches the ceiling decides, which forward compatibility raises."""
    found, needed = Version(target.driver or "0"), Version(floor)
    return target.os == "linux" and len(found.release) > 1 and found.major == needed.major and found < needed


def _branch(driver: str | None) -> str | None:
    return driver and driver.partition(".")[0]


def _has_sass(build: Build, sm: int, rules: Rules) -> bool:
    return any(sass_runs(code, sm, build.runtime, rules) for code in build.sass)


def _nvidia_gpu(
    build: Build, compilers: Sequence[Runtime], limits: Sequence[Limit], sm: int, target: Target, rules: Rules
) -> Incompatibility | None:
    assert build.runtime
    arch, device = f"sm+{sm}", rules[SM].get(str(sm))
    if (lowest := max((limit.min_sm or 0 for limit in limits), default=0)) > sm:
        return incompatibilities.VendorDropped(arch, f"the vendor's floor is sm+{lowest}")
    if compilers and not any(compiler_knows(compiler, sm, rules) for compiler in compilers):
        return incompatibilities.CompilerLacksArch(arch, ", ".join(compiler.title for compiler in compilers))
    needs_jit = bool(build.sass or build.ptx) and not _has_sass(build, sm, rules)
    if needs_jit and not any(ptx_compiles(code, sm) for code in build.ptx):
        covered = sorted({split_sm(code)[0] for code in build.sass or build.ptx})
        return incompatibilities.ArchUnsupported(arch, f"only sm+{','.join(map(str, covered))}")
    if device and device.last and build.runtime.release[:1] > device.last.release:
        return incompatibilities.VendorDropped(arch, f"{device.last.title} is the last for {device.generation}")
    if target.cuda is None:
        return None
    # Minor-version compatibility covers machine code only: the driver reads no PTX that is newer than itself.
    if needs_jit and build.runtime.release > target.cuda.release:
        needed = _branch(driver_for(build.runtime, rules))
        return incompatibilities.DriverTooOld(f"the PTX that serves {arch}", needed, target.driver, target.cuda)
    if device and not device.also and device.first.release > target.cuda.release:
        return incompatibilities.DriverTooOld(
            arch, _branch(driver_for(device.first, rules)), target.driver, target.cuda
        )
    return None


def _amd(
    build: Build, built: Runtime, limits: Sequence[Limit], target: Target, rules: Rules
) -> Iterator[Incompatibility]:
    if any(limit.system_rocm for limit in limits) and not (target.rocm and target.rocm.agrees(built.line)):
        yield incompatibilities.NeedsSystemRocm(built.line, target.rocm)
    for gfx in target.gfx:
        if build.gfx and not any(gfx_runs(code, gfx, rules) for code in build.gfx):
            covered = dict.fromkeys(code.partition(":")[0].removeprefix("gfx") for code in build.gfx)
            yield incompatibilities.ArchUnsupported(f"gfx+{gfx}", f"only gfx+{','.join(covered)}")
