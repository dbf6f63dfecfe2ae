"""Whether a locked plan suits a node. It does if its builds run there, whichever machine it was made for."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from packaging.tags import parse_tag
from packaging.version import InvalidVersion, Version

from gpuresolve.compat import incompatibilities
from gpuresolve.compat.fit import incompatibilities_of, jit_incompatibilities
from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.model.build import CPU
from gpuresolve.model.plan import Package, Plan
from gpuresolve.model.platform import wheel_tags
from gpuresolve.model.target import Target
from gpuresolve.rules.libraries import LIBRARIES, Library, library_of
from gpuresolve.rules.loader import Rules
from gpuresolve.util.errors import Cause, Refusal

MAX_CAUSES = 6


@dataclass
class Verdict:
    #: The part of the tag that stands in the way first: (what the lock was made for, what the node has).
    mismatch: tuple[str, str] | None = None
    causes: list[Cause] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def refusal(self, headline: str) -> Refusal:
        causes = list(dict.fromkeys(self.causes))
        if {cause.code for cause in causes} == {incompatibilities.CpuBuild.code}:
            headline += "; add --cpu to install its CPU builds all the same"
        if len(causes) > MAX_CAUSES:
            causes[MAX_CAUSES - 1 :] = [Cause("more", f"And {len(causes) - MAX_CAUSES + 1} more.")]
        return Refusal(headline, causes)


def judge(plan: Plan, targets: Sequence[Target], rules: Rules) -> Verdict:
    """Check `plan`, made for `plan.targets`, against `targets`."""
    verdict = Verdict()
    for target in targets:
        if mismatch := _other_platform(plan.targets[0], target):
            return Verdict(mismatch)
        for package, library, reason in _objections(plan, target, rules):
            sentence = reason.about(f"{package.name} {package.version}")
            if _is_allowed(package, plan, rules):
                verdict.warnings.append(sentence)
            elif library and library.optional and not package.requested and reason.code not in _UNLOADABLE:
                verdict.warnings.append(f"{sentence}; it serves only {library.optional}")
            else:
                verdict.causes.append(Cause(reason.code, f"{sentence}.", package.name))
                verdict.mismatch = verdict.mismatch or _mismatch(reason, plan.targets, target)
    return verdict


def library_in(package: Package, rules: Rules) -> tuple[str, Library] | None:
    """The key and rule of the GPU library that a package belongs to, under either back end's name."""
    if package.record is None:
        return library_of(package.name, rules)
    from gpuresolve.rules.conda import library_keys

    key = library_keys(rules).get(package.name)
    return (key, rules[LIBRARIES][key]) if key and key in rules[LIBRARIES] else None


def gpus_of(targets: Iterable[Target]) -> str:
    """`sm+70,80`, `gfx+90a` or `no GPU`."""
    targets = list(targets)
    sm = ",".join(map(str, sorted({sm for target in targets for sm in target.sm})))
    gfx = ",".join(sorted({gfx for target in targets for gfx in target.gfx}))
    drivers = sorted({str(runtime) for target in targets for runtime in (target.cuda, target.rocm) if runtime})
    return (
        " and ".join([f"{kind}+{found}" for kind, found in (("sm", sm), ("gfx", gfx)) if found] or drivers) or "no GPU"
    )


@dataclass(frozen=True)
class _WrongWheel(Incompatibility):
    code = "wrong-platform"
    tags: str
    libc: str

    @property
    def blocker(self) -> str:
        return self.libc

    def _predicate(self) -> tuple[str, str]:
        return "are", f"locked as a wheel for {self.tags}"


_UNLOADABLE = (_WrongWheel.code, incompatibilities.GlibcTooOld.code, incompatibilities.NeedsGlibc.code)


def _is_allowed(package: Package, plan: Plan, rules: Rules) -> bool:
    """`--allow` takes a package or its library, and extends to what is built on that."""
    key, library = library_in(package, rules) or (None, None)
    return not {package.name, key, library and library.follows}.isdisjoint(plan.allowed)


def _other_platform(made: Target, target: Target) -> tuple[str, str] | None:
    if made.platform != target.platform:
        return made.platform, target.platform
    if made.python_minor != target.python_minor:
        return f"python+{made.python_minor}", f"python+{target.python_minor}"
    return None


def _objections(plan: Plan, target: Target, rules: Rules) -> Iterator[tuple[Package, Library | None, Incompatibility]]:
    """The system's objections first, then those to what was asked for: they make the better headline."""
    packages = sorted(plan.packages, key=lambda package: not package.requested)
    tags = frozenset(wheel_tags(target))
    for package in packages:
        if package.source == "conda":
            yield from ((package, None, reason) for reason in _conda_libc(package, target))
        elif package.file and package.file.filename.endswith(".whl"):
            spelt = _wheel_tags(package.file.filename)
            if tags.isdisjoint(parse_tag(spelt)):
                yield package, None, _WrongWheel(spelt, _libc(target))
    libraries = {(package.source, package.name): library_in(package, rules) for package in packages}
    compilers = {key for found in libraries.values() if found for key in found[1].driver_jit}
    for package in packages:
        key, library = libraries[package.source, package.name] or (None, None)
        found = list(_gpu_incompatibilities(package, library, plan, target, rules))
        if key in compilers and not found and package.build and package.build.runtime:
            found += jit_incompatibilities(package.build.runtime, target, rules)
        yield from ((package, library, reason) for reason in found)


def _wheel_tags(filename: str) -> str:
    """A build number starts with a digit, and a variant label follows the tags."""
    parts = filename.removesuffix(".whl").split("-")[2:]
    return "-".join((parts[1:] if parts and parts[0][:1].isdigit() else parts)[:3])


def _conda_libc(package: Package, target: Target) -> Iterator[Incompatibility]:
    for spec in (package.record or {}).get("depends", ()):
        if found := re.match(r"__glibc\s*>=\s*(\d+(?:\.\d+)*)", str(spec)):
            if target.musl:
                yield incompatibilities.NeedsGlibc(target.musl)
            elif target.glibc and target.glibc < Version(found[1]):
                yield incompatibilities.GlibcTooOld(Version(found[1]), target.glibc)


def _gpu_incompatibilities(
    package: Package, library: Library | None, plan: Plan, target: Target, rules: Rules
) -> Iterator[Incompatibility]:
    locked_gfx = {gfx for made in plan.targets for gfx in made.gfx}
    if any(re.search(rf"-gfx{re.escape(gfx)}\b", package.name) for gfx in locked_gfx):
        # One of a set of packages that each hold the code for one AMD GPU: only the set can cover a node.
        held = f"the lock has device packages for {gpus_of(plan.targets)}"
        yield from (
            incompatibilities.ArchUnsupported(f"gfx+{gfx}", held) for gfx in target.gfx if gfx not in locked_gfx
        )
        return
    build = package.build or (package.local.build if package.local else None)
    if build is None:
        return
    # A solve may take a part for another runtime beside the right one, where their files do not clash.
    if plan.runtime and build.runtime and plan.runtime != CPU and not build.runtime.agrees(plan.runtime.line):
        return
    version = _version(package.local.version if package.local else package.version)
    yield from incompatibilities_of(build, target, rules, library=library, version=version)


def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


def _libc(target: Target) -> str:
    fields = {"glibc": target.glibc, "musl": target.musl, "macos": target.macos}
    return next((f"{name}+{version}" for name, version in fields.items() if version), target.platform)


def _mismatch(reason: Incompatibility, made: Sequence[Target], target: Target) -> tuple[str, str]:
    def named(values: Iterable[object]) -> str:
        return " and ".join(dict.fromkeys(str(value) for value in values if value)) or gpus_of(made)

    if reason.code in _UNLOADABLE:
        return named(map(_libc, made)), _libc(target)
    if isinstance(reason, incompatibilities.DriverTooOld):
        return named(f"driver+{target.driver}" if target.driver else target.cuda for target in made), reason.blocker
    if isinstance(reason, incompatibilities.NeedsSystemRocm):
        return str(reason.needed), str(target.rocm or "no ROCm")
    return gpus_of(made), gpus_of([target])
