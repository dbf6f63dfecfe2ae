"""Why a build does not run on a target. Incompatibilities are values, so forty builds rejected alike become one line.

A class holds all that the rest of the program needs to know of its kind: its code, its sentence, and when `Policy`
may waive it. Only a kind that adds fields has to be a dataclass.
"""

import enum
from dataclasses import field
from typing import ClassVar

from packaging.version import Version

from gpuresolve.model.build import Runtime
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.wording import counted

_SINGULAR = {"are": "is", "have": "has"}


class Waivable(enum.IntEnum):
    """When an incompatibility gives a warning instead of a rejection. Each level includes the cases of the last."""

    #: The package could not be installed or loaded at all.
    NEVER = enum.auto()
    #: When `--allow` covers the package, since our facts about it may be wrong.
    WITH_ALLOW = enum.auto()
    #: Also in an optional library that was not requested: it still loads, and only its own GPU code fails.
    IF_OPTIONAL = enum.auto()


@dataclass(frozen=True)
class Incompatibility:
    code: ClassVar[str]
    #: The code of the finding in `doctor`, where it differs from `code`.
    doctor_code: ClassVar[str | None] = None
    waivable: ClassVar[Waivable] = Waivable.NEVER
    #: It stops only the GPU code, so a package that also works on the CPU can still be used.
    is_about_gpu: ClassVar[bool] = False
    #: Format strings over the fields: the `blocker`, the sentence after a plural subject, and a remark to put in
    #: parentheses unless it is empty. A kind that needs more than these overrides what uses them, below.
    blocker_template: ClassVar[str] = ""
    predicate_template: ClassVar[str]
    remark_template: ClassVar[str] = ""

    @property
    def blocker(self) -> str:
        """The part of the platform tag that causes the incompatibility. Empty if the platform is not the cause."""
        return self.blocker_template.format_map(vars(self))

    @property
    def remark(self) -> str:
        """A detail in which equal incompatibilities may differ."""
        return self.remark_template.format_map(vars(self))

    def _predicate(self) -> tuple[str, str]:
        """A verb in the plural, and the rest of the sentence."""
        verb, _, rest = self.predicate_template.format_map(vars(self)).partition(" ")
        return verb, rest

    def about(self, subject: str, *, plural: bool = False, remark: str | None = None) -> str:
        """A sentence without its full stop: `torch 2.11.0 has no code for sm+70`. `remark` replaces its own."""
        verb, rest = self._predicate()
        remark = self.remark if remark is None else remark
        sentence = f"{subject} {verb if plural else _SINGULAR.get(verb, verb + 's')} {rest}"
        return f"{sentence} ({remark})" if remark else sentence


@dataclass(frozen=True)
class WrongRuntime(Incompatibility):
    code = "wrong-runtime"
    doctor_code = "arch-unsupported"
    is_about_gpu = True
    blocker_template = "{wanted}"
    predicate_template = "are built for {built_for.title} only"
    built_for: Runtime
    wanted: Runtime
    #: A library that it needs, and that ties it to its runtime.
    soname: str | None = field(default=None, compare=False)

    @property
    def is_other_vendor(self) -> bool:
        return self.built_for.kind != self.wanted.kind

    @property
    def remark(self) -> str:
        return f"needing {self.soname}" if self.soname else ""


@dataclass(frozen=True)
class CpuBuild(Incompatibility):
    code = "cpu-build"
    waivable = Waivable.WITH_ALLOW
    blocker_template = "{wanted}"
    predicate_template = "are built for the CPU only"
    wanted: Runtime = field(compare=False)


@dataclass(frozen=True)
class DriverTooOld(Incompatibility):
    code = "driver-too-old"
    is_about_gpu = True
    waivable = Waivable.IF_OPTIONAL
    #: What asks for the driver: "CUDA 13", "sm+120", "the PTX that serves sm+120".
    purpose: str
    needed: str | None
    installed: str | None
    ceiling: Runtime

    @property
    def blocker(self) -> str:
        return f"driver+{self.installed}" if self.installed else str(self.ceiling)

    def _predicate(self) -> tuple[str, str]:
        needed = f"driver {self.needed} or newer" if self.needed else "a newer driver"
        installed = f"{self.installed} ({self.ceiling.title})" if self.installed else f"one for {self.ceiling.title}"
        return "need", f"{needed} for {self.purpose}; the target has {installed}"


class CompilerNewerThanDriver(DriverTooOld):
    """The driver cannot read this compiler's PTX. Only packages that hand it that PTX, such as Numba, are affected."""

    waivable = Waivable.WITH_ALLOW


@dataclass(frozen=True)
class ArchUnsupported(Incompatibility):
    code = "arch-unsupported"
    is_about_gpu = True
    waivable = Waivable.IF_OPTIONAL
    blocker_template = "{arch}"
    predicate_template = "have no code for {arch}"
    remark_template = "{instead}"
    #: "sm+70" or "gfx+803".
    arch: str
    #: What the build covers instead, or the vendor's limit. Reasons that differ only in this are equal.
    instead: str = field(default="", compare=False)


class VendorDropped(ArchUnsupported):
    predicate_template = "are not supported on {arch}"


class CompilerLacksArch(ArchUnsupported):
    predicate_template = "have no compiler that knows {arch}"


@dataclass(frozen=True)
class GlibcTooOld(Incompatibility):
    code = "glibc-too-old"
    waivable = Waivable.WITH_ALLOW
    blocker_template = "glibc+{installed}"
    predicate_template = "need glibc {needed}; the target has {installed}"
    needed: Version
    installed: Version


class DeclaredGlibcTooOld(GlibcTooOld):
    """The package's own tag or metadata requires the newer glibc, so `--allow` cannot waive it."""

    waivable = Waivable.NEVER


@dataclass(frozen=True)
class NeedsGlibc(Incompatibility):
    code = "needs-glibc"
    doctor_code = "glibc-too-old"
    blocker_template = "musl+{musl}"
    predicate_template = "need glibc; the target has musl"
    musl: Version


@dataclass(frozen=True)
class NeedsSystemRocm(Incompatibility):
    code = "needs-system-rocm"
    doctor_code = "missing-library"
    waivable = Waivable.WITH_ALLOW
    needed: Runtime
    installed: Runtime | None

    @property
    def blocker(self) -> str:
        return str(self.installed or "a machine without ROCm")

    def _predicate(self) -> tuple[str, str]:
        return (
            "need",
            f"an installed {self.needed.title}; the target has {self.installed.title if self.installed else 'none'}",
        )


@dataclass(frozen=True)
class MissingSoname(Incompatibility):
    code = "missing-library"
    waivable = Waivable.WITH_ALLOW
    is_about_gpu = True
    predicate_template = "need {soname}, which no package supplies"
    soname: str


@dataclass(frozen=True)
class MissingTorchSymbols(Incompatibility):
    """Importing the extension would end in `undefined symbol`."""

    code = "torch-mismatch"
    waivable = Waivable.WITH_ALLOW
    #: "torch 2.7.1".
    torch: str
    symbols: tuple[str, ...]
    abi_differs: bool = False

    def _predicate(self) -> tuple[str, str]:
        count, example = len(self.symbols), min(self.symbols, key=len)
        cause = "; it was compiled with the other C++ string ABI" if self.abi_differs else ""
        return "import", f"{counted(count, 'symbol')} that {self.torch} lacks, such as {example}{cause}"
