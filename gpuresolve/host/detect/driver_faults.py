"""Recognises the ways in which an NVIDIA driver can be broken, and says how to fix each."""

import re
from pathlib import PurePosixPath

from packaging.version import Version

from gpuresolve.host.detect import probe
from gpuresolve.host.detect.host_facts import HostFacts, LibraryFile, PciDevice
from gpuresolve.model.detection import Problem

PCI_VENDOR = "0x10de"
_NVML_NO_PERMISSION, _NVML_NOT_LOADED, _NVML_MISMATCH = 4, 9, 18
_CUDA_STUB, CUDA_NO_DEVICE, _CUDA_NOT_READY, _CUDA_MISMATCH, _CUDA_NO_COMPAT = 34, 100, 802, 803, 804

_VERSION = r"\b[1-9]\d{2,3}(?:\.\d{1,4}){1,2}\b"
_RESTART = "Look for Xid errors in `dmesg`, then reboot, or ask the machine's administrator."


def kernel_driver(host_facts: HostFacts) -> tuple[str | None, str]:
    """The version of the running driver, and where that was read."""
    sources = {"NVML": host_facts.answer.nvml_driver}
    for path in ("/sys/module/nvidia/version", "/proc/driver/nvidia/version"):
        sources[path] = host_facts.files.get(path, "")
    versions = ((re.search(_VERSION, text.partition("\n")[0]), via) for via, text in sources.items())
    return next(((match[0], via) for match, via in versions if match), (None, ""))


def loaded_libcuda(host_facts: HostFacts) -> LibraryFile | None:
    """The libcuda that the dynamic loader chooses."""
    if real := host_facts.answer.cuda_file:
        return next((library for library in host_facts.cuda if library.real == real), LibraryFile(real, real))
    return host_facts.cuda[0] if host_facts.cuda else None


def nvidia_pci_devices(host_facts: HostFacts) -> list[PciDevice]:
    """NVIDIA's GPUs on the PCI bus, less those set aside for virtual machines."""
    devices = (device for device in host_facts.pci if device.vendor == PCI_VENDOR)
    return [device for device in devices if device.driver not in ("vfio-pci", "pci-stub")]


def driver_problems(host_facts: HostFacts) -> list[Problem]:
    """The first fault that applies, since each also brings on the symptoms of those after it."""
    checks = (_stalled, _stub, _linux_driver_in_wsl, _compat, _mismatch, _not_loaded, _unreachable, _failed, _nvml_only)
    return next(([problem] for check in checks if (problem := check(host_facts))), [])


def _has_gpu(host_facts: HostFacts) -> bool:
    listed = host_facts.answer.nvml_gpus or host_facts.answer.cuda_gpus or nvidia_pci_devices(host_facts)
    return bool(listed or kernel_driver(host_facts)[0] or host_facts.jetson)


def _stalled(host_facts: HostFacts) -> Problem | None:
    answer = host_facts.answer
    if answer.hung or host_facts.stuck_file:
        step = answer.busy if answer.hung else f"reading {host_facts.stuck_file}"
        seconds = probe.DRIVER_SECONDS if answer.hung else probe.PROC_SECONDS
        return Problem("driver-hangs", f"the NVIDIA driver hangs: {step} did not return in {seconds:g} s", _RESTART)
    if answer.busy:
        return Problem("driver-crashes", f"the NVIDIA driver crashed in {answer.busy}", "Reinstall the driver.")
    return None


def _stub(host_facts: HostFacts) -> Problem | None:
    library = loaded_libcuda(host_facts)
    if library and (host_facts.answer.cuda_status == _CUDA_STUB or _in_folder(library, "stubs")):
        message = f"{library.path} is the CUDA toolkit's stub, not a driver, and the loader takes it first"
        return Problem("stub-library", message, _take_off_path(library), "error" if _has_gpu(host_facts) else "warning")
    return None


def _linux_driver_in_wsl(host_facts: HostFacts) -> Problem | None:
    linux = [library for library in host_facts.cuda if library.version and not _in_folder(library, "wsl")]
    loaded = loaded_libcuda(host_facts)
    is_installed = any(not _in_folder(library, "compat") for library in linux)
    if not (host_facts.wsl and loaded and (loaded in linux or is_installed)):
        return None
    if host_facts.answer.cuda_status == 0 and loaded in linux:
        return None
    copies = ", ".join(library.real + (" (loads)" if library == loaded else "") for library in host_facts.cuda)
    return Problem(
        "wsl-linux-driver",
        f"a Linux NVIDIA driver is installed inside WSL2, where only the libcuda from Windows works; found {copies}",
        "Remove the distribution's NVIDIA driver packages (nvidia-driver-*, libnvidia-compute-*, cuda-drivers). "
        f"Putting {probe.WSL_LIBRARIES} first on LD_LIBRARY_PATH is only a stopgap.",
        "error" if loaded in linux else "warning",
    )


def _compat(host_facts: HostFacts) -> Problem | None:
    """A forward-compatibility libcuda, or any other that is not the kernel module's own, which does not start."""
    library, (driver, _), status = loaded_libcuda(host_facts), kernel_driver(host_facts), host_facts.answer.cuda_status
    if not (library and driver) or library.version == driver or status == 0:
        return None
    if not (_in_folder(library, "compat") or (status == _CUDA_NO_COMPAT and host_facts.answer.nvml_status == 0)):
        return None
    fix = _take_off_path(library)
    subject = f"the forward-compatibility library {library.real}"
    if library.version and Version(library.version) < Version(driver):
        return Problem("stale-compat", f"{subject} is older than the driver, {driver}, and hides its libcuda", fix)
    if status in (_CUDA_MISMATCH, _CUDA_NO_COMPAT):
        obstacle = "on this GPU" if status == _CUDA_NO_COMPAT else f"over driver {driver}"
        return Problem("invalid-compat", f"{subject} does not work {obstacle} (CUDA error {status})", fix)
    return None


def _mismatch(host_facts: HostFacts) -> Problem | None:
    answer, (driver, _), loaded = host_facts.answer, kernel_driver(host_facts), loaded_libcuda(host_facts)
    own = [library for library in (loaded, *host_facts.nvml[:1]) if library and not _in_folder(library, "compat")]
    mismatched = next((library for library in own if library.version not in (None, driver)), None)
    refused = answer.nvml_status == _NVML_MISMATCH or answer.cuda_status in (_CUDA_MISMATCH, _CUDA_NO_COMPAT)
    if not (refused or (driver and mismatched and not host_facts.live and not host_facts.jetson)):
        return None
    libraries = (
        f"its libraries are {mismatched.version} ({mismatched.real})"
        if mismatched
        else "its libraries are another version"
    )
    message = f"the NVIDIA driver is broken: the kernel module is {driver or 'one version'}, and {libraries}"
    if mismatched and driver and any(library.version == driver for library in host_facts.cuda):
        fix = f"The right libraries are installed too. {_take_off_path(mismatched)}"
    elif mismatched and host_facts.module_on_disk == mismatched.version:
        fix = f"Reboot: the kernel module on disk is already {mismatched.version}."
    elif host_facts.module_on_disk:
        fix = f"Reinstall the driver's packages at one version: the module on disk is {host_facts.module_on_disk}."
    else:
        fix = "Reboot if `modinfo nvidia` shows the libraries' version; otherwise reinstall the driver's packages."
    return Problem("driver-mismatch", message, fix, "warning" if answer.cuda_status == 0 else "error")


def _not_loaded(host_facts: HostFacts) -> Problem | None:
    answer, devices = host_facts.answer, nvidia_pci_devices(host_facts)
    if kernel_driver(host_facts)[0] or answer.nvml_gpus or answer.cuda_gpus or host_facts.jetson:
        return None
    if devices:
        holder = f"is driven by {devices[0].driver}" if devices[0].driver else "has no driver loaded"
        message = f"the NVIDIA GPU at {devices[0].address} {holder}, so CUDA cannot use it"
        fix = "Install NVIDIA's driver. If it is installed, `modprobe nvidia` and `dmesg` say why it does not load."
        return Problem("driver-not-loaded", message, fix)
    if answer.nvml_status == _NVML_NOT_LOADED or answer.cuda_status == CUDA_NO_DEVICE:
        message = "the NVIDIA driver's libraries are installed, but the driver is not loaded and no GPU is in sight"
        return Problem("driver-not-loaded", message, "If this machine has a GPU, run `modprobe nvidia`.", "warning")
    return None


def _unreachable(host_facts: HostFacts) -> Problem | None:
    if not (host_facts.live and _has_gpu(host_facts) and host_facts.answer.cuda_version is None):
        return None
    if host_facts.cuda and not host_facts.answer.cuda_error:
        return None
    cause = f"does not load ({host_facts.answer.cuda_error})" if host_facts.cuda else "is not on the loader's path"
    return Problem(
        "no-driver-library",
        f"this machine has an NVIDIA GPU, but {probe.CUDA} {cause}",
        "Start a container with its GPUs (--gpus all, --nv) and `compute` in NVIDIA_DRIVER_CAPABILITIES. "
        "Elsewhere, install the driver's libraries.",
        # With NVML's answer the target is known, so an environment can be made and the library repaired later.
        "warning" if host_facts.answer.nvml_gpus else "error",
    )


def _failed(host_facts: HostFacts) -> Problem | None:
    answer = host_facts.answer
    if answer.nvml_lost:
        message = f"the NVIDIA driver has lost a GPU (NVML error {answer.nvml_lost})"
        return Problem("driver-fails", message, _RESTART, "warning" if answer.nvml_gpus else "error")
    hidden = answer.cuda_status == CUDA_NO_DEVICE and "CUDA_VISIBLE_DEVICES" in host_facts.variables
    if answer.cuda_status and not hidden:
        call = f"cuInit gives error {answer.cuda_status}"
    elif answer.nvml_status and answer.cuda_status is None:
        call = f"nvmlInit gives error {answer.nvml_status}"
    else:
        return None
    if answer.nvml_status == _NVML_NO_PERMISSION:
        fix = "Get access to /dev/nvidia*, which a group or a job's allocation usually gives."
    elif answer.cuda_status == CUDA_NO_DEVICE:
        fix = "In a batch job, ask for a GPU (--gres=gpu:1); in a container, pass one in. Otherwise see `dmesg`."
    else:
        fix = "Start nvidia-fabricmanager." if answer.cuda_status == _CUDA_NOT_READY else _RESTART
    return Problem("driver-fails", f"the NVIDIA driver does not start: {call}", fix)


def _nvml_only(host_facts: HostFacts) -> Problem | None:
    """CUDA programs can do without NVML, but NCCL cannot. Older Jetsons have none."""
    answer = host_facts.answer
    if host_facts.nvml and not host_facts.jetson and (answer.nvml_error or answer.nvml_status):
        cause = answer.nvml_error or f"nvmlInit gives error {answer.nvml_status}"
        return Problem("nvml-fails", f"NVML does not work: {cause}", "Reinstall the driver's libraries.", "warning")
    return None


def _take_off_path(library: LibraryFile) -> str:
    folder = PurePosixPath(library.path).parent
    return f"Take {folder} out of LD_LIBRARY_PATH, or out of /etc/ld.so.conf.d and run ldconfig."


def _in_folder(library: LibraryFile, word: str) -> bool:
    """Whether a folder just above the file has this word in its name: `compat`, `cuda-compat`, `compat_orin`."""
    folders = (*PurePosixPath(library.path).parts[-4:-1], *PurePosixPath(library.real).parts[-4:-1])
    return any(re.fullmatch(rf"(cuda-)?{word}(_orin|-[\d.-]+)?", folder) for folder in folders)
