"""Rules on the GPU vendors' shared libraries: which names they are, and which runtime each version belongs to."""

import functools
import re
from collections.abc import Iterable
from dataclasses import field
from typing import Literal, NamedTuple

from gpuresolve.model.build import Runtime
from gpuresolve.model.vendors import VENDOR_NAMES
from gpuresolve.rules.loader import Rules, Section
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.globs import matches_any

# auditwheel renames its copies to `libcudart-5a077122.so.12.0.107`, and torchvision to `libcudart.3eda8113.so.13`.
_NAME = re.compile(r"(?P<stem>lib[\w+-]+?)(?P<hash>(?:[-.][0-9a-f]{8})*)\.so(?:\.(?P<version>.*))?")
# `cublas64_12.dll`, `nvrtc64_120_0.dll`, `nvJitLink_120_0.dll`; delvewheel adds a hash to its copies.
_DLL = re.compile(r"(?P<stem>[\w-]+?)(?:_(?P<version>\d+)(?:_0)?)?(?P<hash>[-.][0-9a-f]{8,32})?\.(?i:dll)")
_DRIVER_DLLS = {"nvcuda": "cuda", "nvml": "nvidia-ml"}


@dataclass(frozen=True)
class SonameRule:
    """`[soname.<any name>]`: the shared libraries of one product."""

    source: str
    #: Shell patterns for the part of a name before `.so`.
    stems: tuple[str, ...]
    #: When a wheel that uses it is taken to require it. `driver`: never, since no package supplies it. `add-on`: if
    #: the wheel's kernels link it. `toolkit`: if any of its files does. `core`: also if its kernels open it by name.
    role: Literal["driver", "add-on", "toolkit", "core"]
    runtime: str = "cuda"
    #: The vendor's distribution that holds it, without the `-cu12` at the end.
    distribution: str | None = None
    #: A major release of the runtime to what follows `.so.` in it.
    versions: dict[str, str] = field(default_factory=dict)
    #: The library only opens those that match this pattern, so a copy of it is of no use without them.
    front_for: str | None = None
    #: Kernels have it linked in statically, so a wheel that opens it by name does not require it.
    linked_statically: bool = False

    def __post_init__(self) -> None:
        if self.runtime not in VENDOR_NAMES:
            raise ValueError(f"runtime should be one of {', '.join(VENDOR_NAMES)}, not {self.runtime!r}")
        for runtime in self.versions:
            Runtime.parse(runtime)

    @functools.cached_property
    def is_numbered_by_release(self) -> bool:
        """Whether its soname always has the runtime's major, as cuBLAS's has and cuFFT's has not."""
        majors = ((Runtime.parse(line).number, known.partition(".")[0]) for line, known in self.versions.items())
        return bool(self.versions) and all(ours == theirs for ours, theirs in majors)


SONAMES = Section("soname", SonameRule)


class Soname(NamedTuple):
    """The name of a vendor's library, taken apart."""

    rule: SonameRule
    stem: str
    #: What follows `.so.`; None if the name ends in `.so`.
    version: str | None
    #: Whether it has a hash in it, so that only the wheel that made the copy links it.
    is_renamed: bool
    #: A DLL has the stem and the version that the library has on Linux.
    is_dll: bool = False

    @property
    def runtimes(self) -> set[Runtime]:
        """The major releases that have this version of the library; none if the version does not tell."""
        major = (self.version or "").partition(".")[0]
        if self.rule.is_numbered_by_release and re.fullmatch(r"[12]\d", major):
            return {Runtime(self.rule.runtime, (int(major),))}
        return {Runtime.parse(line) for line, known in self.rule.versions.items() if known.partition(".")[0] == major}

    @property
    def is_template(self) -> bool:
        """Whether a program adds the version as it runs, as to `libnvrtc.so.%d` and `libnvrtc.so.`."""
        return self.version is not None and bool(re.search(r"^$|[%{]", self.version))

    def name_in(self, runtime: Runtime) -> str | None:
        """What the library is called in a release of the runtime."""
        version = self.rule.versions.get(str(runtime.line))
        return f"{self.stem}.so.{version}" if version else None


@functools.lru_cache(maxsize=1024)
def parse_soname(name: str, rules: Rules) -> Soname | None:
    """None for a library that is not a GPU vendor's."""
    if match := _NAME.fullmatch(name):
        for rule in rules[SONAMES].values():
            if matches_any(match["stem"], rule.stems):
                return Soname(rule, match["stem"], match["version"], bool(match["hash"]))
    return _parse_dll(name, rules)


def linked_major(names: Iterable[str], rules: Rules) -> Runtime | None:
    """The major release of a runtime that these library names belong to. None if they do not tell, or disagree.

    Those that are numbered by release decide, since the others may change within one, as cuSOLVER did in CUDA 11.1.
    """
    sonames = [soname for name in names if (soname := parse_soname(name, rules)) and soname.runtimes]
    deciding = [soname for soname in sonames if soname.rule.is_numbered_by_release] or sonames
    common = set.intersection(*(soname.runtimes for soname in deciding)) if deciding else set()
    return common.pop() if len(common) == 1 else None


def _parse_dll(name: str, rules: Rules) -> Soname | None:
    match = _DLL.fullmatch(name)
    if match is None:
        return None
    named = _DRIVER_DLLS.get(match["stem"].lower(), match["stem"])
    # Three digits are a major and a minor release.
    version = match["version"] and re.sub(r"^(\d\d)(\d)$", r"\1.\2", match["version"])
    for stem in (f"lib{named.removesuffix('64')}", f"lib{named}"):
        for rule in rules[SONAMES].values():
            # The driver's `libcuda` is not any `cuda.dll`.
            if matches_any(stem, rule.stems) and (rule.role != "driver" or match["stem"].lower().startswith("nv")):
                return Soname(rule, stem, version, bool(match["hash"]), is_dll=True)
    return None


def without_runtime_suffix(distribution: str) -> str:
    """`nvidia-cublas` for `nvidia-cublas-cu12`."""
    return re.sub(r"-cu\d+$", "", distribution)
