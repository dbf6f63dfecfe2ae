"""What the scanner says about one file."""

from dataclasses import field
from typing import Any, Literal

from packaging.version import Version

from gpuresolve.model.build import Runtime
from gpuresolve.util.dataclass import dataclass


@dataclass(frozen=True)
class FileReport:
    #: On disk, or inside the package that was scanned.
    path: str
    #: A host library or program, a file of device code alone, or a folder of rocBLAS's or hipBLASLt's kernels.
    kind: Literal["library", "device", "tensile"] = "library"
    #: Image counts by target: "90a" for NVIDIA, "gfx90a:xnack-" for AMD.
    sass: dict[str, int] = field(default_factory=dict)
    ptx: dict[str, int] = field(default_factory=dict)
    gfx: dict[str, int] = field(default_factory=dict)
    #: The release whose compiler made most of the machine code.
    toolkit: Runtime | None = None
    #: Targets whose only cubin holds no function. nvcc's link step leaves one, for its default target if given none.
    empty: tuple[str, ...] = ()
    #: Where a split ROCm library looks for its device code.
    kpack: tuple[str, ...] = ()
    soname: str | None = None
    needed: tuple[str, ...] = ()
    opened: tuple[str, ...] = ()
    glibc: Version | None = None
    glibcxx: Version | None = None
    #: Why it could not be read. Only a file inside a folder or a package gets this; one named directly is an error.
    error: str | None = None
    #: The newest version of the PTX instruction set in it, which tells the compiler where there is no machine code.
    ptx_isa: Version | None = None
    #: Whether Python can import it.
    is_module: bool = False
    #: The symbols of torch that it needs, and the hashes of those that it defines in torch's namespaces.
    torch_imports: tuple[str, ...] = ()
    torch_exports: tuple[int, ...] = ()
    #: Image counts by architecture, for a vendor that has no field above. `toolkit` then names its runtime.
    archs: dict[str, int] = field(default_factory=dict)

    @property
    def has_device_code(self) -> bool:
        return bool(self.gfx or self.archs or self.kernels(self.sass) or self.kernels(self.ptx))

    def kernels(self, counts: dict[str, int]) -> dict[str, int]:
        """`sass` or `ptx` without what the link step left."""
        return {target: count for target, count in counts.items() if count > 1 or target not in self.empty}

    def to_json(self) -> dict[str, Any]:
        hidden = ("torch_exports",) if self.archs else ("torch_exports", "archs")
        values = (pair for pair in vars(self).items() if pair[0] not in hidden)
        return {name: str(value) if isinstance(value, Version | Runtime) else value for name, value in values}
