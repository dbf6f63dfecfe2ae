"""The raw facts that `probe` gathers from this machine, a folder or a cluster node."""

import re
from collections.abc import Mapping
from dataclasses import field
from pathlib import Path

from gpuresolve.host.detect import probe, windows
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.schema import decode


@dataclass(frozen=True)
class Device:
    """A GPU as one of the driver's libraries describes it."""

    name: str
    sm: int | None = None
    uuid: str = ""


@dataclass(frozen=True)
class DriverResponse:
    """What NVML and libcuda said. A status is that of the library's first call; None if it was not made."""

    #: The call that never returned, because it `hung` or else because it crashed.
    busy: str | None = None
    hung: bool = False
    nvml_error: str | None = None
    nvml_status: int | None = None
    nvml_driver: str = ""
    nvml_cuda: int | None = None
    nvml_gpus: tuple[Device, ...] = ()
    #: The status for a GPU that NVML counts and cannot open.
    nvml_lost: int | None = None
    cuda_error: str | None = None
    cuda_file: str | None = None
    cuda_version: int | None = None
    cuda_status: int | None = None
    #: Only those that CUDA_VISIBLE_DEVICES leaves.
    cuda_gpus: tuple[Device, ...] = ()


@dataclass(frozen=True)
class LibraryFile:
    path: str
    #: With links followed.
    real: str

    @property
    def version(self) -> str | None:
        """The driver release that the file is named for."""
        match = re.search(r"\.so\.(\d{3,4}(?:\.\d+){1,2})$", self.real)
        return match[1] if match else None


@dataclass(frozen=True)
class PciDevice:
    address: str
    vendor: str
    device: str
    driver: str

    @property
    def identity(self) -> str:
        return f"{self.vendor.removeprefix('0x')}:{self.device.removeprefix('0x')}"


@dataclass(frozen=True)
class HostFacts:
    #: False for a folder, of which nothing was run or loaded.
    live: bool
    system: str
    machine: str
    macos: str
    libc: str
    variables: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    pci: tuple[PciDevice, ...] = ()
    #: Each GPU device node, and whether this user may open it.
    devices: dict[str, bool] = field(default_factory=dict)
    nvml: tuple[LibraryFile, ...] = ()
    cuda: tuple[LibraryFile, ...] = ()
    answer: DriverResponse = field(default_factory=DriverResponse)
    module_on_disk: str = ""
    stuck_file: str | None = None
    #: On Windows, the names of AMD's display adapters.
    amd_adapters: tuple[str, ...] = ()

    def matching(self, pattern: str) -> dict[str, str]:
        return {path: text for path, text in self.files.items() if re.fullmatch(pattern, path)}

    @property
    def wsl(self) -> str | None:
        """The path of the file that shows this machine to be WSL2, if it is."""
        kernels = self.matching("/proc/version|/proc/sys/kernel/osrelease")
        signs = [path for path, text in kernels.items() if "microsoft" in text.lower()]
        return "/dev/dxg" if "/dev/dxg" in self.devices else next(iter(signs), None)

    @property
    def jetson(self) -> str | None:
        """The path of the file that shows this machine to be a Jetson, if it is."""
        chips = [path for path, text in self.matching(".*/compatible").items() if "nvidia,tegra" in text]
        return "/etc/nv_tegra_release" if "/etc/nv_tegra_release" in self.files else next(iter(chips), None)


def source_of(module: str) -> str:
    """The text of one of the two programs that run outside this process."""
    return Path(__file__).with_name(f"{module}.py").read_text(encoding="utf-8")


def gather_host_facts(
    root: Path | None, request: dict[str, list[str]], environ: Mapping[str, str] | None = None
) -> HostFacts:
    folder, variables = str(root.absolute()) if root else None, None if environ is None else dict(environ)
    gathered = probe.gather(folder, request, source_of("ask_driver"), variables)
    return decode(HostFacts, gathered | {"amd_adapters": [] if root else windows.amd_adapters()}, "the probe")
