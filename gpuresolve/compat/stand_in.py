"""Finds stand-ins: local libraries that can replace a distribution, and says why one would not run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from gpuresolve.compat.fit import incompatibilities_of
from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.model.build import Runtime
from gpuresolve.model.target import LocalLibrary, Target
from gpuresolve.model.vendors import VENDOR_NAMES
from gpuresolve.rules.libraries import LIBRARIES, key_of
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.local import LAYOUTS, TOOLKITS, Layout, distribution_for, is_whole_toolkit, layouts_of, title_of
from gpuresolve.util.dataclass import dataclass


@dataclass(frozen=True)
class StandIn:
    #: What its dist-info will say: the pin that it meets, or else its own version, with `+local`.
    version: Version
    library: LocalLibrary
    #: What it links or opens. Each may come as a download or as another stand-in.
    requires: tuple[str, ...] = ()


def can_stand_in(library_key: str, rules: Rules) -> bool:
    """Whether this is a library that machines have installed, and so one that `--local only` never downloads."""
    return library_key in rules[LAYOUTS]


def stand_ins(
    distribution: str, wanted: SpecifierSet, runtime: Runtime | None, targets: Sequence[Target], rules: Rules
) -> list[StandIn]:
    """The stand-ins for a distribution that every target has at the same path, in the order of preference."""
    key = key_of(distribution, rules) or ""
    if not can_stand_in(key, rules):
        return []
    name, result = canonicalize_name(distribution), []
    for library in shared_by(targets, key, rules):
        version = version_for(library, wanted, rules[LAYOUTS][key])
        if version and serves(library, runtime) and _is_its_distribution(name, library, rules):
            result.append(StandIn(version, library, stand_in_requirements(name, version, library, rules)))
    return result


def shared_by(targets: Sequence[Target], key: str, rules: Rules) -> list[LocalLibrary]:
    first, *rest = [list(installs_of(target.local, key, rules)) for target in targets] or [[]]
    return [library for library in first if all(_identity(library) in map(_identity, libraries) for libraries in rest)]


def is_on_every_target(library: LocalLibrary, targets: Sequence[Target], rules: Rules) -> bool:
    """Whether each target has this release at this path. The login node that installs for them may lack it."""
    per_target = (installs_of(target.local, library.name, rules) for target in targets)
    wanted = library.path, library.version
    return all(any((install.path, install.version) == wanted for install in installs) for installs in per_target)


def _identity(library: LocalLibrary) -> tuple[object, ...]:
    return library.path, library.version, library.files, library.build.runtime


def installs_of(libraries: Sequence[LocalLibrary], key: str, rules: Rules) -> Iterator[LocalLibrary]:
    """A machine's installs of one library. A toolkit such as ROCm is listed once for each rocBLAS build in it."""
    for library in (library for library in libraries if library.name == key):
        yield from _with_each_coverage(library, libraries, rules) if is_whole_toolkit(key, rules) else [library]


def _with_each_coverage(
    toolkit: LocalLibrary, libraries: Sequence[LocalLibrary], rules: Rules
) -> Iterator[LocalLibrary]:
    """One copy of the toolkit for each build of its kernels. Its other libraries come from that folder if possible."""
    keys = [key for key, layout in layouts_of(toolkit.name, rules).items() if not layout.part]
    runtime = toolkit.build.runtime
    members = [
        member
        for member in libraries
        if member.name in keys and runtime and member.build.runtime and member.build.runtime.agrees(runtime)
    ]
    for main in (member for member in members if member.name == rules[TOOLKITS][toolkit.name].coverage_from):
        folder = main.path.rpartition("/")[0]
        chosen = {main.name: main}
        for member in sorted(members, key=lambda member: member.path.rpartition("/")[0] != folder):
            chosen.setdefault(member.name, member)
        files = (*toolkit.files, *(file for member in chosen.values() for file in member.files))
        yield replace(toolkit, path=main.path, files=files, build=replace(main.build, runtime=runtime))


def describe(library: LocalLibrary, rules: Rules) -> str:
    return f"{title_of(library.name, rules)} {library.version} at {library.path}"


def local_incompatibilities(
    library: LocalLibrary, targets: Sequence[Target], rules: Rules, runtime: Runtime | None = None
) -> list[Incompatibility]:
    """Why a local library would not run on the targets, judged by its real version."""
    rule, version = rules[LIBRARIES].get(library.name), Version(library.version)
    per_target = (
        incompatibilities_of(library.build, target, rules, library=rule, version=version, runtime=runtime)
        for target in targets
    )
    return [reason for reasons in per_target for reason in reasons]


def coverage_gap(kind: str, target: Target, rules: Rules) -> str | None:
    """A warning if a machine has builds of a toolkit's kernels, and none of them supports all of its GPUs."""
    key, archs = rules[TOOLKITS][kind].coverage_from or "", VENDOR_NAMES[kind].arch_field
    builds = (library for library in target.local if library.name == key and library.build.has_device_code)
    reasons = {library.path: local_incompatibilities(library, [target], rules) for library in builds}
    if not (target.get(archs) and reasons and all(reasons.values())):
        return None
    lacking = "; ".join(first.about(path) for path, (first, *_) in reasons.items())
    return f"no local {title_of(key, rules)} covers all of {archs}+{','.join(map(str, target.get(archs)))}: {lacking}"


def serves(library: LocalLibrary, runtime: Runtime | None) -> bool:
    """Whether a library was built for this runtime. False if its own runtime is unknown."""
    built = library.build.runtime
    return bool(built and built.release) and (runtime is None or bool(built and built.agrees(runtime.line)))


def _is_its_distribution(distribution: str, library: LocalLibrary, rules: Rules) -> bool:
    assert library.build.runtime
    major = library.build.runtime.release[0]
    return is_whole_toolkit(library.name, rules) or distribution == distribution_for(library.name, major, rules)


def version_for(library: LocalLibrary, wanted: SpecifierSet, layout: Layout) -> Version | None:
    """The version to record for a local library so that it meets `wanted`: its own, or an older pin of its soname."""
    real = Version(library.version)
    options = [real]
    for specifier in sorted(wanted, key=str):
        try:
            bound = Version(specifier.version.removesuffix(".*"))
        except InvalidVersion:
            continue
        if _is_same_release(real, bound) or (specifier.operator == "==" and _can_replace(real, bound, layout)):
            options.append(bound)
    labelled = (Version(f"{option.public}+local") for option in options)
    return next((version for version in labelled if wanted.contains(version, prereleases=True)), None)


def _is_same_release(real: Version, bound: Version) -> bool:
    """Wheels have longer versions than files: cuDNN 9.10.2 is the wheel 9.10.2.21. A bare major is not enough."""
    return len(real.release) > 1 and bound.release[: len(real.release)] == real.release


def _can_replace(real: Version, pin: Version, layout: Layout) -> bool:
    return real.major == pin.major and real >= pin and not any(pin < release <= real for release in layout.renamed_at)


def stand_in_requirements(distribution: str, version: Version, library: LocalLibrary, rules: Rules) -> tuple[str, ...]:
    if is_whole_toolkit(library.name, rules):
        return () if distribution == library.name else (library.name,)
    layout, runtime = rules[LAYOUTS][library.name], library.build.runtime
    assert runtime
    # A toolkit's part may use symbols of its own release's nvJitLink. One that meets a pin cannot ask for that, since
    # the same pins hold nvJitLink back; there the local nvJitLink stands in too, and `verify` makes sure of it.
    is_own_version = _is_same_release(Version(library.version), version)
    lines = []
    for key in layout.needs:
        if name := distribution_for(key, runtime.release[0], rules):
            floor = layout.part and is_own_version and rules[LIBRARIES][key].role == "compiler"
            lines.append(f"{name}>={runtime.number}" if floor else name)
    return tuple(lines)
