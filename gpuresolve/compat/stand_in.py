"""Finds stand-ins: local libraries that can replace a distribution. `compat` decides whether they fit the GPUs."""

import dataclasses
from collections.abc import Iterator, Sequence

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from gpuresolve.model.build import Runtime
from gpuresolve.model.target import LocalLibrary, Target
from gpuresolve.rules.libraries import LIBRARIES, library_of
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.local import LAYOUTS, Layout, distribution_for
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
    key, _ = library_of(distribution, rules) or ("", None)
    if not can_stand_in(key, rules):
        return []
    name, offers = canonicalize_name(distribution), []
    for library in shared_by(targets, key, rules):
        version = version_for(library, wanted, rules[LAYOUTS][key])
        if version and serves(library, runtime) and _is_named(name, library, rules):
            offers.append(StandIn(version, library, requirements(name, version, library, rules)))
    return offers


def shared_by(targets: Sequence[Target], key: str, rules: Rules) -> list[LocalLibrary]:
    first, *others = [list(installed(target.local, key, rules)) for target in targets] or [[]]
    return [library for library in first if all(_identity(library) in map(_identity, theirs) for theirs in others)]


def _identity(library: LocalLibrary) -> tuple[object, ...]:
    return library.path, library.version, library.files, library.build.runtime


def installed(libraries: Sequence[LocalLibrary], key: str, rules: Rules) -> Iterator[LocalLibrary]:
    """A machine's installs of one library. ROCm counts once with each of its rocBLAS builds."""
    for library in (library for library in libraries if library.name == key):
        yield from _with_rocblas(library, libraries, rules) if key == "rocm" else [library]


def _with_rocblas(rocm: LocalLibrary, libraries: Sequence[LocalLibrary], rules: Rules) -> Iterator[LocalLibrary]:
    """rocBLAS gives the path and the coverage. The other libraries come from its folder where they can."""
    keys = [key for key, layout in rules[LAYOUTS].items() if layout.toolkit == "rocm" and not layout.part]
    own = rocm.build.runtime
    members = [m for m in libraries if m.name in keys and own and m.build.runtime and m.build.runtime.agrees(own)]
    for rocblas in (member for member in members if member.name == "rocblas"):
        folder = rocblas.path.rpartition("/")[0]
        chosen = {"rocblas": rocblas}
        for member in sorted(members, key=lambda member: member.path.rpartition("/")[0] != folder):
            chosen.setdefault(member.name, member)
        files = (*rocm.files, *(file for member in chosen.values() for file in member.files))
        yield dataclasses.replace(
            rocm, path=rocblas.path, files=files, build=dataclasses.replace(rocblas.build, runtime=own)
        )


def serves(library: LocalLibrary, runtime: Runtime | None) -> bool:
    """Whether a library was built for this runtime. False if its own runtime is unknown."""
    built = library.build.runtime
    return bool(built and built.release) and (runtime is None or bool(built and built.agrees(runtime.line)))


def _is_named(distribution: str, library: LocalLibrary, rules: Rules) -> bool:
    assert library.build.runtime
    return library.name == "rocm" or distribution == distribution_for(
        library.name, library.build.runtime.release[0], rules
    )


def version_for(library: LocalLibrary, wanted: SpecifierSet, layout: Layout) -> Version | None:
    """The version under which a library meets `wanted`: its own, or a pin with its soname that is not newer."""
    real = Version(library.version)
    options = [real]
    for specifier in sorted(wanted, key=str):
        try:
            bound = Version(specifier.version.removesuffix(".*"))
        except InvalidVersion:
            continue
        if _may_be(real, bound) or (specifier.operator == "==" and _replaces(real, bound, layout)):
            options.append(bound)
    labelled = (Version(f"{option.public}+local") for option in options)
    return next((version for version in labelled if wanted.contains(version, prereleases=True)), None)


def _may_be(real: Version, bound: Version) -> bool:
    """Files state fewer numbers than wheels do: cuDNN 9.10.2 is the wheel 9.10.2.21. A bare major says too little."""
    return len(real.release) > 1 and bound.release[: len(real.release)] == real.release


def _replaces(real: Version, pin: Version, layout: Layout) -> bool:
    return real.major == pin.major and real >= pin and not any(pin < release <= real for release in layout.renamed_at)


def requirements(distribution: str, version: Version, library: LocalLibrary, rules: Rules) -> tuple[str, ...]:
    if library.name == "rocm":
        return () if distribution == "rocm" else ("rocm",)
    layout, runtime = rules[LAYOUTS][library.name], library.build.runtime
    assert runtime
    # A toolkit's part may use symbols of its own release's nvJitLink. One that meets a pin cannot ask for that, since
    # the same pins hold nvJitLink back; there the local nvJitLink stands in too, and `verify` makes sure of it.
    is_itself = _may_be(Version(library.version), version)
    lines = []
    for key in layout.needs:
        if name := distribution_for(key, runtime.release[0], rules):
            floor = layout.part and is_itself and rules[LIBRARIES][key].role == "compiler"
            lines.append(f"{name}>={runtime.number}" if floor else name)
    return tuple(lines)
