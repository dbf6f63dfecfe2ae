"""The target value. Nothing here looks at the host."""

from dataclasses import dataclass, field
from typing import Literal

from packaging.version import Version

from gpuresolve.model.build import Build, Runtime


@dataclass(frozen=True)
class LocalLibrary:
    """A GPU library that is already installed on a target."""

    #: A key of the `library` rules, such as "cudnn"; "cuda" and "rocm" name whole toolkits.
    name: str
    version: str
    #: The library's main file, or a toolkit's root.
    path: str
    found_via: str = ""
    soname: str | None = None
    build: Build = field(default_factory=Build)
    #: Every shared object that belongs to it, under the names that the loader asks for.
    files: tuple[str, ...] = ()
    include: str | None = None


@dataclass(frozen=True)
class Target:
    """A machine that an environment must run on. `str(target)` is its platform tag."""

    os: Literal["linux", "windows", "macos"]
    cpu: str
    #: 3.12, or 3.12.3 where the interpreter is known. The tag keeps two numbers.
    python: Version
    free_threaded: bool = False
    glibc: Version | None = None
    musl: Version | None = None
    macos: Version | None = None
    #: As the driver spells it, leading zeros included; it may be just a branch.
    driver: str | None = None
    #: The newest CUDA that the driver supports.
    cuda: Runtime | None = None
    sm: tuple[int, ...] = ()
    #: The installed ROCm, if any.
    rocm: Runtime | None = None
    #: Without the prefix: "90a", "1100".
    gfx: tuple[str, ...] = ()
    local: tuple[LocalLibrary, ...] = ()

    @property
    def has_nvidia(self) -> bool:
        return bool(self.sm or self.cuda)

    @property
    def has_amd(self) -> bool:
        return bool(self.gfx or self.rocm)

    @property
    def platform(self) -> str:
        """`linux-x86_64`: the part of the tag by which the variant index is keyed."""
        return f"{self.os}-{self.cpu}"

    @property
    def python_minor(self) -> str:
        """`3.12`, or `3.13t` for a free-threaded build."""
        return f"{self.python.major}.{self.python.minor}{'t' if self.free_threaded else ''}"

    def __str__(self) -> str:
        fields = {
            "glibc": self.glibc,
            "musl": self.musl,
            "python": self.python_minor,
            "driver": self.driver,
            "cuda": self.cuda and self.cuda.number,
            "sm": ",".join(map(str, self.sm)),
            "rocm": self.rocm and self.rocm.number,
            "gfx": ",".join(self.gfx),
        }
        system = f"macos+{self.macos}" if self.macos else self.os
        return "-".join([system, self.cpu, *(f"{name}+{value}" for name, value in fields.items() if value)])
