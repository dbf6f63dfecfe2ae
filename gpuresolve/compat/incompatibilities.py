"""Why a build does not fit. Reasons are values, so that forty builds rejected alike become one line."""

from dataclasses import dataclass, field
from typing import ClassVar

from packaging.version import Version

from gpuresolve.model.build import Runtime

_SINGULAR = {"are": "is", "have": "has"}


@dataclass(frozen=True)
class Incompatibility:
    code: ClassVar[str]

    @property
    def blocker(self) -> str:
        """The part of the platform tag that stands in the way."""
        raise NotImplementedError

    def _predicate(self) -> tuple[str, str]:
        """A verb in the plural, and the rest of the sentence."""
        raise NotImplementedError

    def about(self, subject: str, *, plural: bool = False) -> str:
        """A sentence without its full stop: `torch 2.11.0 has no code for sm+70`."""
        verb, rest = self._predicate()
        return f"{subject} {verb if plural else _SINGULAR.get(verb, verb + 's')} {rest}"


@dataclass(frozen=True)
class WrongRuntime(Incompatibility):
    code = "wrong-runtime"
    built_for: Runtime
    wanted: Runtime

    @property
    def blocker(self) -> str:
        return str(self.wanted)

    def _predicate(self) -> tuple[str, str]:
        return "are", f"built for {self.built_for.title} only"


@dataclass(frozen=True)
class CpuBuild(Incompatibility):
    code = "cpu-build"
    wanted: Runtime = field(compare=False)

    @property
    def blocker(self) -> str:
        return str(self.wanted)

    def _predicate(self) -> tuple[str, str]:
        return "are", "built for the CPU only"


@dataclass(frozen=True)
class DriverTooOld(Incompatibility):
    code = "driver-too-old"
    #: What asks for the driver: "CUDA 13", "sm+120", "the PTX that serves sm+120".
    purpose: str
    needed: str | None
    found: str | None
    ceiling: Runtime

    @property
    def blocker(self) -> str:
        return f"driver+{self.found}" if self.found else str(self.ceiling)

    def _predicate(self) -> tuple[str, str]:
        needed = f"driver {self.needed} or newer" if self.needed else "a newer driver"
        found = f"{self.found} ({self.ceiling.title})" if self.found else f"one for {self.ceiling.title}"
        return "need", f"{needed} for {self.purpose}; the target has {found}"


@dataclass(frozen=True)
class ArchUnsupported(Incompatibility):
    code = "arch-unsupported"
    #: "sm+70" or "gfx+803".
    arch: str
    #: What the build covers instead, or the vendor's limit. Reasons that differ only in this are equal.
    instead: str = field(default="", compare=False)

    @property
    def blocker(self) -> str:
        return self.arch

    def _predicate(self) -> tuple[str, str]:
        return "have", f"no code for {self.arch}" + (f" ({self.instead})" if self.instead else "")


@dataclass(frozen=True)
class VendorDropped(ArchUnsupported):
    def _predicate(self) -> tuple[str, str]:
        return "are", f"not supported on {self.arch} ({self.instead})"


@dataclass(frozen=True)
class CompilerLacksArch(ArchUnsupported):
    def _predicate(self) -> tuple[str, str]:
        return "have", f"no compiler that knows {self.arch} ({self.instead})"


@dataclass(frozen=True)
class GlibcTooOld(Incompatibility):
    code = "glibc-too-old"
    needed: Version
    found: Version

    @property
    def blocker(self) -> str:
        return f"glibc+{self.found}"

    def _predicate(self) -> tuple[str, str]:
        return "need", f"glibc {self.needed}; the target has {self.found}"


@dataclass(frozen=True)
class NeedsGlibc(Incompatibility):
    code = "needs-glibc"
    musl: Version

    @property
    def blocker(self) -> str:
        return f"musl+{self.musl}"

    def _predicate(self) -> tuple[str, str]:
        return "need", "glibc; the target has musl"


@dataclass(frozen=True)
class NeedsSystemRocm(Incompatibility):
    code = "needs-system-rocm"
    needed: Runtime
    found: Runtime | None

    @property
    def blocker(self) -> str:
        return str(self.found or "a machine without ROCm")

    def _predicate(self) -> tuple[str, str]:
        return "need", f"an installed {self.needed.title}; the target has {self.found.title if self.found else 'none'}"
