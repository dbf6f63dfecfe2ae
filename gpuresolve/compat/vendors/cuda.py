"""Decides which CUDA builds run on NVIDIA's GPUs and drivers."""

from collections.abc import Iterator, Mapping, Sequence

from packaging.version import Version

from gpuresolve.compat.incompatibilities import (
    ArchUnsupported,
    CompilerLacksArch,
    CompilerNewerThanDriver,
    DriverTooOld,
    Incompatibility,
    VendorDropped,
)
from gpuresolve.compat.vendors import Ranker, Vendor, Workaround
from gpuresolve.model.build import Build, Runtime
from gpuresolve.model.target import Target
from gpuresolve.rules.drivers import drops_a_gpu
from gpuresolve.rules.hardware import SM, branch_for, driver_floor, majors
from gpuresolve.rules.libraries import Limit
from gpuresolve.rules.loader import Rules


def _padded(value: str) -> tuple[int, ...]:
    return (*Runtime.parse(f"cuda+{value}").release, 0)[:2]


def _lower_bound(value: str, target: Target) -> float | None:
    bound = _padded(value)
    return -(bound[0] * 100 + bound[1]) if target.cuda and bound <= (*target.cuda.release, 0)[:2] else None


def _upper_bound(value: str, target: Target) -> float | None:
    bound = _padded(value)
    return bound[0] * 100 + bound[1] if target.cuda and (*target.cuda.release, 0)[:2] < bound else None


def _sm_arch(value: str, target: Target) -> float | None:
    for sm in target.sm:
        offered = [*(f"{real}_real" for real in range(sm, sm // 10 * 10 - 1, -1)), f"{sm // 10 * 10}_virtual"]
        return offered.index(value) if value in offered else None
    return None


class Cuda(Vendor):
    variant_providers = ("nvidia-variant-provider",)
    variant_features: Mapping[str, Ranker] = {
        "cuda_version_lower_bound": _lower_bound,
        "cuda_version_upper_bound": _upper_bound,
        "sm_arch": _sm_arch,
    }

    def check(self, build: Build, target: Target, rules: Rules, limits: Sequence[Limit]) -> Iterator[Incompatibility]:
        assert build.runtime
        yield from _check_driver(build.runtime, limits, target, rules)
        yield from filter(None, (_check_gpu(build, limits, sm, target, rules) for sm in target.sm))

    def workarounds(
        self, targets: Sequence[Target], rules: Rules, reasons: Sequence[Incompatibility]
    ) -> Iterator[Workaround]:
        needed = {reason.needed for reason in reasons if isinstance(reason, DriverTooOld) and reason.needed}
        ceiling = min((target.cuda.release for target in targets if target.cuda), default=None)
        if ceiling and any(reason.code == "wrong-runtime" for reason in reasons):
            later = (Runtime("cuda", (major,)) for major in majors("cuda", rules) if (major,) > ceiling)
            needed |= {branch for runtime in later if (branch := branch_for(runtime, rules))}
        for driver in sorted(needed, key=Version):
            if not drops_a_gpu(driver, targets, rules):
                yield f"update the driver to {driver}", {"driver": driver}

    def virtual_packages(self, targets: Sequence[Target], runtime: Runtime) -> dict[str, str]:
        # With no driver to go by, the runtime was asked for outright, and any release of its line will do.
        ceiling = min((target.cuda.release for target in targets if target.cuda), default=(*runtime.line.release, 99))
        versions = {"__cuda": ".".join(map(str, ceiling))}
        if lowest := min((sm for target in targets for sm in target.sm), default=0):
            versions["__cuda_arch"] = f"{lowest // 10}.{lowest % 10}"
        return versions

    def variant_release(self, features: Mapping[str, list[str]]) -> tuple[int, ...]:
        return min(map(_padded, features.get("cuda_version_lower_bound", ())), default=())[:1]


VENDOR = Cuda()


def jit_incompatibilities(compiler: Runtime, target: Target, rules: Rules) -> list[CompilerNewerThanDriver]:
    """A compiler whose PTX is handed to the driver must not be newer than that driver."""
    if target.cuda is None or compiler.release <= target.cuda.release:
        return []
    return [CompilerNewerThanDriver("the PTX that it writes", branch_for(compiler, rules), target.driver, target.cuda)]


def _check_driver(built: Runtime, limits: Sequence[Limit], target: Target, rules: Rules) -> Iterator[Incompatibility]:
    if target.cuda is None:
        return
    floor = driver_floor(built, rules)
    if built.release[:1] > target.cuda.release[:1]:
        yield DriverTooOld(built.line.title, floor and floor.partition(".")[0], target.driver, target.cuda)
    elif built.release > target.cuda.release and floor and _is_older_in_branch(target, floor):
        yield DriverTooOld(built.title, floor, target.driver, target.cuda)
    for needed in (limit.driver_cuda for limit in limits):
        if needed and needed.release > target.cuda.release:
            yield DriverTooOld(needed.title, branch_for(needed, rules), target.driver, target.cuda)


def _is_older_in_branch(target: Target, floor: str) -> bool:
    """Compares only within one driver branch. Across branches `target.cuda` decides, as compat packages raise it."""
    installed, needed = Version(target.driver or "0"), Version(floor)
    return (
        target.os == "linux" and len(installed.release) > 1 and installed.major == needed.major and installed < needed
    )


def has_sass(build: Build, sm: int, rules: Rules) -> bool:
    return any(sass_runs(code, sm, build.runtime, rules) for code in build.sass)


def has_code_for(build: Build, sm: int, rules: Rules) -> bool:
    """Whether it has machine code for a GPU, or PTX that a new enough driver compiles for it."""
    return has_sass(build, sm, rules) or any(ptx_compiles(code, sm) for code in build.ptx)


def _describe_coverage(codes: Sequence[str]) -> str:
    """`80,90,100a`. The suffix stays where a GPU has only that code, as `100` would also serve sm+103."""
    targets = sorted(map(split_sm, codes))
    general = {number for number, suffix in targets if suffix != "a"}
    return ",".join(dict.fromkeys(str(number) if number in general else f"{number}a" for number, _ in targets))


def _check_gpu(build: Build, limits: Sequence[Limit], sm: int, target: Target, rules: Rules) -> Incompatibility | None:
    assert build.runtime
    arch, device = f"sm+{sm}", rules[SM].get(str(sm))
    if (lowest := max((limit.min_sm or 0 for limit in limits), default=0)) > sm:
        return VendorDropped(arch, f"the vendor's floor is sm+{lowest}")
    if build.compilers and not any(compiler_knows(compiler, sm, rules) for compiler in build.compilers):
        return CompilerLacksArch(arch, ", ".join(compiler.title for compiler in build.compilers))
    needs_jit = bool(build.sass or build.ptx) and not has_sass(build, sm, rules)
    if needs_jit and not any(ptx_compiles(code, sm) for code in build.ptx):
        return ArchUnsupported(arch, f"only sm+{_describe_coverage(build.sass or build.ptx)}")
    if needs_jit and any(limit.machine_code_only for limit in limits):
        return VendorDropped(arch, f"only sm+{_describe_coverage(build.sass)}; its PTX does not serve later GPUs")
    if device and device.last and build.runtime.release[:1] > device.last.release:
        return VendorDropped(arch, f"{device.last.title} is the last for {device.generation}")
    if target.cuda is None:
        return None
    # Minor-version compatibility covers machine code only: the driver reads no PTX that is newer than itself.
    if needs_jit and build.runtime.release > target.cuda.release:
        return DriverTooOld(f"the PTX that serves {arch}", branch_for(build.runtime, rules), target.driver, target.cuda)
    if device and not device.also and device.first.release > target.cuda.release:
        return DriverTooOld(arch, branch_for(device.first, rules), target.driver, target.cuda)
    return None


def split_sm(code: str) -> tuple[int, str]:
    """`90a` is (90, "a")."""
    digits = code.rstrip("af")
    return int(digits), code[len(digits) :]


def sass_runs(code: str, sm: int, toolkit: Runtime | None, rules: Rules) -> bool:
    """Whether machine code for `code`, built with `toolkit`, loads on a device."""
    built, suffix = split_sm(code)
    device, origin = rules[SM].get(str(sm)), rules[SM].get(str(built))
    if built == sm or (device and device.also == built):
        return True
    if suffix == "a" or built // 10 != sm // 10 or built > sm or (origin and origin.tegra):
        return False
    if device and device.tegra:
        return bool(device.shares_from and toolkit and toolkit.release >= device.shares_from.release)
    return True


def ptx_compiles(code: str, sm: int) -> bool:
    """Whether a new enough driver can compile PTX for `code` to a device."""
    built, suffix = split_sm(code)
    if suffix == "a":
        return built == sm
    return built <= sm and (not suffix or built // 10 == sm // 10)


def compiler_knows(toolkit: Runtime, sm: int, rules: Rules) -> bool:
    """Whether a CUDA release's compilers can produce code for a device. Unknown devices are accepted."""
    device = rules[SM].get(str(sm))
    if device is None:
        return True
    depth = len(toolkit.release)
    return any(
        rule.first.release[:depth] <= toolkit.release and (not rule.last or toolkit.release[:1] <= rule.last.release)
        for rule in (device, rules[SM].get(str(device.also), device))
    )
