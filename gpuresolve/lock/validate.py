"""Checks that the builds in a locked plan run on a node, whichever machine the lock was made for."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from packaging.tags import parse_tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.compat import incompatibilities
from gpuresolve.compat.driver_jit import driver_jit_compilers
from gpuresolve.compat.fit import incompatibilities_of
from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.compat.policy import Policy
from gpuresolve.compat.unavailable import WrongWheelTags
from gpuresolve.compat.vendors.cuda import jit_incompatibilities
from gpuresolve.model.build import CPU
from gpuresolve.model.plan import Package, Plan
from gpuresolve.model.platform import wheel_tags
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import GpuArch, Target, gpus_in
from gpuresolve.rules.conda import jit_keys, library_keys
from gpuresolve.rules.libraries import LIBRARIES, Library, library_of
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.mpi import MPIS
from gpuresolve.util.errors import BadInput, Cause, Refusal
from gpuresolve.util.lenient import version_or_none

MAX_CAUSES = 6


@dataclass
class Validation:
    #: The first part of the tag that rejects the lock, as (what it was made for, what the node has). None if it runs.
    mismatch: tuple[str, str] | None = None
    causes: list[Cause] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    #: Some framework is built for a GPU, which `--cpu` would leave unchecked.
    has_gpu_framework: bool = False

    def refusal(self, headline: str) -> Refusal:
        causes = list(dict.fromkeys(self.causes))
        if {cause.code for cause in causes} == {incompatibilities.CpuBuild.code}:
            option = f"--allow {causes[0].package}" if self.has_gpu_framework else "--cpu"
            headline += f"; add {option} to install its CPU builds all the same"
        if len(causes) > MAX_CAUSES:
            causes[MAX_CAUSES - 1 :] = [Cause("more", f"And {len(causes) - MAX_CAUSES + 1} more.")]
        return Refusal(headline, causes)


def validate(plan: Plan, targets: Sequence[Target], rules: Rules) -> Validation:
    """Check `plan`, made for `plan.targets`, against `targets`."""
    validation, policy = Validation(), Policy(rules, plan.allowed)
    for target in targets:
        if mismatch := _platform_mismatch(plan.targets[0], target):
            return Validation(mismatch)
        for package, key, reason in _incompatibilities(plan, target, rules):
            subject = f"{package.name} {package.version}"
            decision = policy.decide(
                package.name, key, [reason], requested=package.requested, runs_on_cpu=package.gpu_is_optional
            )
            validation.warnings += decision.warnings(subject)
            if decision.is_rejected:
                validation.causes.append(Cause(reason.code, f"{reason.about(subject)}.", package.name))
                validation.mismatch = validation.mismatch or _mismatched_tag_part(reason, plan.targets, target)
    return validation


def library_in(package: Package, rules: Rules) -> tuple[str, Library] | None:
    """The key and rule of the GPU library that a package belongs to, under either back end's name."""
    if package.record is None:
        return library_of(package.name, rules)
    key = library_keys(rules).get(package.name)
    return (key, rules[LIBRARIES][key]) if key and key in rules[LIBRARIES] else None


def rule_in(package: Package, rules: Rules) -> Library | None:
    known = library_in(package, rules)
    return known[1] if known else None


def describe_gpus(targets: Iterable[Target]) -> str:
    """`sm+70,80`, `gfx+90a` or `no GPU`."""
    targets = list(targets)
    by_vendor = groupby(sorted(gpus_in(targets)), key=lambda gpu: gpu.kind)
    lists = [str(GpuArch(kind, ",".join(str(gpu.value) for gpu in gpus))) for kind, gpus in by_vendor]
    runtimes = sorted({str(runtime) for target in targets for runtime in target.runtimes})
    return " and ".join(lists or runtimes) or "no GPU"


def _platform_mismatch(locked: Target, target: Target) -> tuple[str, str] | None:
    if locked.platform != target.platform:
        return locked.platform, target.platform
    if locked.python_minor != target.python_minor:
        return f"python+{locked.python_minor}", f"python+{target.python_minor}"
    return None


def _incompatibilities(
    plan: Plan, target: Target, rules: Rules
) -> Iterator[tuple[Package, str | None, Incompatibility]]:
    """Yields each incompatibility with its package and that package's library key.

    The first becomes the headline, so the operating system comes before the GPU, and requested packages first.
    """
    packages = sorted(plan.packages, key=lambda package: not package.requested)
    tags = frozenset(wheel_tags(target))
    for package in packages:
        if package.source == "conda":
            yield from ((package, None, reason) for reason in _conda_libc(package, target))
        elif package.file and package.file.filename.endswith(".whl"):
            wheel_tag = _wheel_tags(package.file.filename)
            if tags.isdisjoint(parse_tag(wheel_tag)):
                yield package, None, WrongWheelTags(_libc(target), wheel_tag)
    libraries = [library_in(package, rules) or (None, None) for package in packages]
    keys = {key for key, _ in libraries if key}
    keys |= jit_keys((package.name for package in packages if package.record is not None), rules)
    compilers = driver_jit_compilers(keys, {package.name for package in packages}, rules)
    for package, (key, library) in zip(packages, libraries, strict=True):
        reasons = list(_gpu_incompatibilities(package, library, plan, target, rules))
        if key in compilers and not reasons and package.runtime:
            reasons += jit_incompatibilities(package.runtime, target, rules)
        yield from ((package, key, reason) for reason in reasons)


def _wheel_tags(filename: str) -> str:
    """The three tags in a wheel's name, without the build number before them or the variant label after them."""
    tag = r"\w+(?:\.\w+)*"
    if match := re.fullmatch(rf"[^-]+-[^-]+(?:-\d[^-]*)?-({tag}-{tag}-{tag})(?:-[^-]+)?\.whl", filename):
        return match[1]
    raise BadInput(f"{filename} is not named as a wheel should be: name-version-python-abi-platform.whl")


def _conda_libc(package: Package, target: Target) -> Iterator[Incompatibility]:
    for spec in (package.record or {}).get("depends", ()):
        if floor := re.match(r"__glibc\s*>=\s*(\d+(?:\.\d+)*)", str(spec)):
            if target.musl:
                yield incompatibilities.NeedsGlibc(target.musl)
            elif target.glibc and target.glibc < Version(floor[1]):
                yield incompatibilities.DeclaredGlibcTooOld(Version(floor[1]), target.glibc)


def _gpu_incompatibilities(
    package: Package, library: Library | None, plan: Plan, target: Target, rules: Rules
) -> Iterator[Incompatibility]:
    locked_gfx = {gfx for locked in plan.targets for gfx in locked.gfx}
    if any(re.search(rf"-gfx{re.escape(gfx)}\b", package.name) for gfx in locked_gfx):
        # One of a set of packages that each hold the code for one AMD GPU: only the set can cover a node.
        detail = f"the lock has device packages for {describe_gpus(plan.targets)}"
        yield from (
            incompatibilities.ArchUnsupported(f"gfx+{gfx}", detail) for gfx in target.gfx if gfx not in locked_gfx
        )
        return
    build = package.build or (package.local.build if package.local and package.local.name not in rules[MPIS] else None)
    # A plan has no runtime when its CPU builds, like conda's onnxruntime, were never meant to use a GPU.
    if build is None or (plan.runtime is None and build.runtime == CPU):
        return
    # A solve may take a part for another runtime beside the right one, where their files do not clash.
    if plan.runtime and build.runtime and plan.runtime != CPU and not build.runtime.agrees(plan.runtime.line):
        # A wheel that links CUDA statically may be for another major too, and still has to run.
        is_part = package.record or (library and not package.gpu_is_optional)
        if is_part or build.runtime.kind != plan.runtime.kind:
            return
    version = version_or_none(package.local.version if package.local else package.version)
    yield from incompatibilities_of(build, target, rules, library=library, version=version)


def _libc(target: Target) -> str:
    fields = {"glibc": target.glibc, "musl": target.musl, "macos": target.macos}
    return next((f"{name}+{version}" for name, version in fields.items() if version), target.platform)


def _mismatched_tag_part(reason: Incompatibility, locked: Sequence[Target], target: Target) -> tuple[str, str]:
    def joined(values: Iterable[object]) -> str:
        return " and ".join(dict.fromkeys(str(value) for value in values if value)) or describe_gpus(locked)

    if isinstance(reason, WrongWheelTags | incompatibilities.GlibcTooOld | incompatibilities.NeedsGlibc):
        return joined(map(_libc, locked)), _libc(target)
    if isinstance(reason, incompatibilities.DriverTooOld):
        return joined(f"driver+{target.driver}" if target.driver else target.cuda for target in locked), reason.blocker
    if isinstance(reason, incompatibilities.NeedsSystemRocm):
        return str(reason.needed), str(target.rocm or "no ROCm")
    return describe_gpus(locked), describe_gpus([target])


def is_on_cpu(plan: Plan) -> bool:
    return bool(plan.runtime) and not any(target.kinds for target in plan.targets)


def with_allowed(plan: Plan, settings: Settings) -> Plan:
    return replace(plan, allowed=tuple(sorted({*plan.allowed, *map(canonicalize_name, settings.allow)})))


def require_runtime(plan: Plan, subject: str, settings: Settings) -> None:
    """Refuse a lock whose runtime is not the one that `--cuda` or `--rocm` names. The flags cannot change a lock."""
    wanted = settings.runtime
    if wanted and wanted != CPU and plan.runtime and not plan.runtime.agrees(wanted):
        raise Refusal(f"{subject} holds builds for {plan.runtime}, not the {wanted} that was asked for")
