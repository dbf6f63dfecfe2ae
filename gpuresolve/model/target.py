"""Describes the machine that an environment is for. Nothing here looks at the host."""

from collections.abc import Iterable, Mapping
from dataclasses import field, replace
from typing import Any, Literal, NamedTuple

from packaging.version import Version

from gpuresolve.model.build import Build, Runtime
from gpuresolve.model.vendors import VENDOR_NAMES, gpu_fields
from gpuresolve.util.dataclass import dataclass


class GpuArch(NamedTuple):
    """A GPU architecture. `str()` spells it as a tag does: `sm+70`."""

    kind: str
    value: Any

    def __str__(self) -> str:
        return f"{VENDOR_NAMES[self.kind].arch_field}+{self.value}"

    @property
    def name(self) -> str:
        """As compilers spell it: `sm_70`, `gfx90a`."""
        return f"{VENDOR_NAMES[self.kind].arch_prefix}{self.value}"


@dataclass(frozen=True)
class LocalLibrary:
    """A GPU library or an MPI that is already installed on a target."""

    #: A key of the `library` or `mpi` rules, such as "cudnn"; "cuda" and "rocm" name whole toolkits.
    name: str
    version: str
    #: The library's main file, or a toolkit's root.
    path: str
    found_via: str = ""
    soname: str | None = None
    #: For an MPI, only the kind of runtime whose buffers it takes: `cpu` for none, and None if that is unknown.
    build: Build = field(default_factory=Build)
    #: Every shared object that belongs to it, under the names that the loader asks for; then an MPI's launcher.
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
    #: The tag fields, by name, of vendors that have no attributes above. Read them with `get`.
    vendor_fields: tuple[tuple[str, Any], ...] = ()

    def get(self, name: str) -> Any:
        """The value of any vendor's tag field, or None."""
        return dict(self.vendor_fields).get(name, getattr(self, name, None))

    def updated(self, fields: Mapping[str, Any]) -> "Target":
        """A copy with these fields replaced, whichever vendor they belong to."""
        changes = {name: value for name, value in fields.items() if hasattr(self, name)}
        rest = dict(changes.pop("vendor_fields", self.vendor_fields))
        rest |= {name: value for name, value in fields.items() if not hasattr(self, name)}
        return replace(self, **changes, vendor_fields=tuple(sorted(pair for pair in rest.items() if pair[1])))

    @property
    def gpus(self) -> list[GpuArch]:
        return [GpuArch(kind, arch) for kind in self.kinds for arch in self.get(VENDOR_NAMES[kind].arch_field) or ()]

    @property
    def kinds(self) -> list[str]:
        """The `Runtime.kind` of each vendor whose GPU, driver or runtime the machine has. Empty on a CPU machine."""
        return [kind for kind, names in VENDOR_NAMES.items() if self.get(kind) or self.get(names.arch_field)]

    @property
    def runtimes(self) -> list[Runtime]:
        """Each vendor's runtime release, where it is known."""
        return list(filter(None, map(self.get, VENDOR_NAMES)))

    def with_gpus_of(self, source: "Target") -> "Target":
        """This machine with the GPUs, drivers and runtimes of `source`."""
        return self.updated({name: source.get(name) for name in gpu_fields()})

    def without_gpus(self) -> "Target":
        return self.with_gpus_of(Target(self.os, self.cpu, self.python))

    def per_gpu(self) -> list["Target"]:
        """This machine once for each kind of GPU that it has."""
        return list(map(self.with_only, self.gpus)) or [self]

    def with_only(self, gpu: GpuArch) -> "Target":
        """This machine with one GPU, and without the other vendors' drivers and runtimes."""
        kept = {name: self.get(name) for name in gpu_fields(gpu.kind)}
        return self.without_gpus().updated(kept | {VENDOR_NAMES[gpu.kind].arch_field: (gpu.value,)})

    @property
    def has_nvidia(self) -> bool:
        return "cuda" in self.kinds

    @property
    def has_amd(self) -> bool:
        return "rocm" in self.kinds

    @property
    def platform(self) -> str:
        """`linux-x86_64`: the part of the tag by which the variant index is keyed."""
        return f"{self.os}-{self.cpu}"

    @property
    def python_minor(self) -> str:
        """`3.12`, or `3.13t` for a free-threaded build."""
        return f"{self.python.major}.{self.python.minor}{'t' if self.free_threaded else ''}"

    def __str__(self) -> str:
        fields = {"glibc": self.glibc, "musl": self.musl, "python": self.python_minor}
        fields |= {name: _tag_value(self.get(name)) for name in gpu_fields()}
        system = f"macos+{self.macos}" if self.macos else self.os
        return "-".join([system, self.cpu, *(f"{name}+{value}" for name, value in fields.items() if value)])


def _tag_value(value: Runtime | tuple[object, ...] | str | None) -> str | None:
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return value.number if isinstance(value, Runtime) else value


def gpus_in(targets: Iterable[Target]) -> list[GpuArch]:
    """Each GPU architecture of these targets once, grouped by vendor."""
    gpus = dict.fromkeys(gpu for target in targets for gpu in target.gpus)
    return [gpu for kind in VENDOR_NAMES for gpu in gpus if gpu.kind == kind]


def kinds_in(targets: Iterable[Target]) -> list[str]:
    """The `Runtime.kind` of each vendor that one of these targets has."""
    kinds = {kind for target in targets for kind in target.kinds}
    return [kind for kind in VENDOR_NAMES if kind in kinds]
