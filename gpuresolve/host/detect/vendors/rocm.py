"""AMD's GPUs, from the kernel's KFD topology, which is there with no ROCm installed; on Windows, by their names."""

import re
from contextlib import suppress
from dataclasses import replace

from gpuresolve.host.detect.host_facts import HostFacts
from gpuresolve.host.detect.vendors import Detector
from gpuresolve.host.detect.visible import mark_hidden, visible_gpus
from gpuresolve.model.build import Runtime
from gpuresolve.model.detection import Findings, Gpu, Problem
from gpuresolve.rules.hardware import GFX_OVERRIDE
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.products import identify, is_integrated
from gpuresolve.util.errors import BadInput

_BASE_VARIABLE = "ROCR_VISIBLE_DEVICES"
#: HIP takes the first that is set, and counts among the GPUs that the base runtime has left.
#: GPU_DEVICE_ORDINAL is not among them: only OpenCL reads it.
_HIP_VARIABLES = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


def describe(host_facts: HostFacts, rules: Rules, has_other_gpus: bool) -> Findings:
    if host_facts.amd_adapters:
        return _from_adapters(host_facts.amd_adapters, rules, has_other_gpus)
    nodes = _from_topology(host_facts, rules)
    gpus = list(nodes.values())
    if not gpus:
        return Findings(problems=[] if has_other_gpus else _without_topology(host_facts))
    shown = visible_gpus(gpus, host_facts.variables[_BASE_VARIABLE]) if _BASE_VARIABLE in host_facts.variables else gpus
    findings = Findings(gpus=mark_hidden(gpus, shown, _BASE_VARIABLE))
    if variable := next((name for name in _HIP_VARIABLES if name in host_facts.variables), None):
        shown = visible_gpus(shown, host_facts.variables[variable])
        findings.gpus = mark_hidden(findings.gpus, shown, variable)
    if has_other_gpus or not all(gpu.integrated for gpu in shown):
        _leave_out_integrated(findings, shown)
    if any(not gpu.left_out for gpu in findings.gpus):
        findings.gpus = [
            _overridden(gpu, node, host_facts, rules, findings) for node, gpu in zip(nodes, findings.gpus, strict=True)
        ]
        findings.problems = list(dict.fromkeys(findings.problems))
        _add_rocm(host_facts, findings)
        findings.problems += _gpu_problems(host_facts, findings.gpus)
    return findings


VENDOR = Detector(
    describe,
    pci_vendor="0x1002",
    files=(
        "/sys/class/kfd/kfd/topology/nodes/*/properties",
        "/sys/class/kfd/kfd/topology/nodes/*/name",
        "/sys/devices/virtual/kfd/kfd/topology/nodes/*/properties",
        "/sys/devices/virtual/kfd/kfd/topology/nodes/*/name",
        "/sys/class/drm/renderD*/device/product_name",
        "/opt/rocm*/.info/version",
        "/opt/rocm/core*/.info/version",
        "/usr/include/rocm_version.h",
        "/usr/include/rocm-core/rocm_version.h",
        "$ROCM_PATH/.info/version",
    ),
    devices=("/dev/kfd", "/dev/dri/renderD*"),
    variables=("HSA_OVERRIDE_GFX*", "ROCM_PATH"),
)


def _from_adapters(names: tuple[str, ...], rules: Rules, has_other_gpus: bool) -> Findings:
    """Many processors call their graphics just `AMD Radeon Graphics`, so a name that is not known is no error."""
    findings, via = Findings(), "the display adapter's name and the table of products"
    for index, name in enumerate(names):
        arch = _arch(None, name, rules)
        findings.gpus.append(Gpu(name, arch, via, index, "", is_integrated(arch or "", rules)))
    if has_other_gpus or any(gpu.arch and not gpu.integrated for gpu in findings.gpus):
        _leave_out_integrated(findings, findings.gpus)
        findings.gpus = [gpu for gpu in findings.gpus if gpu.arch]
    elif unknown := [gpu for gpu in findings.gpus if not gpu.arch]:
        message = f"the name {unknown[0].name!r} does not tell the GPU's architecture, so builds are not chosen for it"
        findings.problems.append(Problem("unknown-gpu", message, "Name it, as in --gpu gfx1100.", "warning"))
    return findings


def gfx_name(version: int) -> str:
    """KFD's 90010 is gfx90a: two decimal digits a field, of which the last two fields are written in hex."""
    return f"gfx{version // 10000 % 100}{version // 100 % 100:x}{version % 100:x}"


def _overridden(gpu: Gpu, node: int, host_facts: HostFacts, rules: Rules, findings: Findings) -> Gpu:
    """The GPU as the runtime presents it, which is the architecture that programs then need code for."""
    variable = next((name for name in (f"{_OVERRIDE}_{node}", _OVERRIDE) if name in host_facts.variables), None)
    if variable is None or gpu.left_out:
        return gpu
    value = host_facts.variables[variable]
    numbers = re.fullmatch(r"([1-9]\d?)\.(\d|1[0-5])\.(\d|1[0-5])", value.lstrip(), re.ASCII)
    if not numbers:
        message = f"{variable} is {value!r:.40}, which names no architecture, so ROCm cannot use the GPU"
        fix = f"Unset {variable}, or give three decimal numbers: 10.3.0 is gfx1030, and 9.0.10 is gfx90a."
        findings.problems.append(Problem("gfx-override", message, fix))
        return gpu
    arch = gfx_name(int(numbers[1]) * 10000 + int(numbers[2]) * 100 + int(numbers[3]))
    if arch == gpu.arch:
        return gpu
    known = rules[GFX_OVERRIDE].get((gpu.arch or "").removeprefix("gfx"))
    if not (known and f"gfx{known.runs_as}" == arch):
        message = f"{variable}={value} makes ROCm run {arch} code on {gpu.arch or gpu.name}, which may not work"
        fix = f"Builds are judged for {arch}; unset {variable} to use the GPU as what it is."
        findings.problems.append(Problem("gfx-override", message, fix, "warning"))
    return replace(gpu, arch=arch, found_via=f"{variable}={value}; {gpu.arch or 'unknown'} in {gpu.found_via}")


def _from_topology(host_facts: HostFacts, rules: Rules) -> dict[int, Gpu]:
    """The GPUs by ROCm's node numbers. Those count CPUs too, and skip the GPUs that a container was not given."""
    nodes = {int(path.split("/")[-2]): path for path in host_facts.matching(r".*/topology/nodes/\d+/properties")}
    render_nodes = [path for path in host_facts.devices if "renderD" in path]
    gpus: dict[int, Gpu] = {}
    node = 0
    for _, path in sorted(nodes.items()):
        values = {name: int(value) for name, value in re.findall(r"(?m)^(\w+) +(\d{1,20})\s*$", host_facts.files[path])}
        render = f"renderD{values.get('drm_render_minor')}"
        # A container's /sys lists the host's GPUs, and its /dev only those that it was given.
        withheld = render_nodes and "drm_render_minor" in values and f"/dev/dri/{render}" not in render_nodes
        is_gpu = values.get("simd_count", values.get("gfx_target_version"))
        if is_gpu and withheld:
            continue
        if is_gpu:
            chip = host_facts.files.get(path.removesuffix("properties") + "name", "")
            product = host_facts.files.get(f"/sys/class/drm/{render}/device/product_name")
            arch = _arch(values.get("gfx_target_version"), chip, rules)
            uuid = f"GPU-{values['unique_id']:016x}" if values.get("unique_id") else ""
            name = product or f"AMD device 1002:{values.get('device_id', 0):04x}"
            gpus[node] = Gpu(name, arch, "the KFD topology", len(gpus), uuid, is_integrated(arch or "", rules))
        node += 1
    return gpus


def _arch(version: int | None, chip: str, rules: Rules) -> str | None:
    """Old kernels give no target version, only the chip's code name."""
    if version and re.fullmatch(r"gfx[1-9]\d?[0-9a-f]{2}", gfx_name(version)):
        return gfx_name(version)
    with suppress(BadInput):
        return arch if (arch := identify(chip, rules).arch).startswith("gfx") else None
    return None


def _leave_out_integrated(findings: Findings, shown: list[Gpu]) -> None:
    reason = "integrated, beside a separate card"
    findings.gpus = [replace(gpu, left_out=reason) if gpu.integrated and gpu in shown else gpu for gpu in findings.gpus]
    cards = [gpu for gpu in shown if not gpu.integrated]
    if cards and (integrated := next((gpu for gpu in shown if gpu.integrated), None)):
        numbers = ",".join(str(gpu.index) for gpu in cards)
        message = f"GPU {integrated.index} ({integrated.arch}) is integrated, and programs fail if they pick it"
        fix = f"Set either {_BASE_VARIABLE}={numbers} or {_HIP_VARIABLES[0]}={numbers}, and no other such variable."
        findings.problems.append(Problem("integrated-gpu", message, fix, "warning"))


def _gpu_problems(host_facts: HostFacts, gpus: list[Gpu]) -> list[Problem]:
    if unknown := [gpu for gpu in gpus if not gpu.arch and not gpu.left_out]:
        message = f"the kernel does not give the architecture of {unknown[0].name}"
        return [Problem("unknown-gpu", message, "Name the architecture, as in --gpu gfx90a.")]
    if host_facts.live and not host_facts.devices.get("/dev/kfd"):
        if "/dev/kfd" in host_facts.devices:
            message, fix = "this user may not open /dev/kfd", "Join the groups render and video, then log in again."
        else:
            message, fix = "/dev/kfd is missing", "Start a container with --device /dev/kfd --device /dev/dri."
        return [Problem("no-gpu-access", f"{message}, so ROCm cannot use the GPU", fix, "warning")]
    return []


def _without_topology(host_facts: HostFacts) -> list[Problem]:
    # Cards under the `radeon` driver are from before ROCm.
    devices = [
        device for device in host_facts.pci if device.vendor == VENDOR.pci_vendor and device.driver in ("", "amdgpu")
    ]
    if not devices:
        return []
    message = f"the AMD GPU at {devices[0].address} ({devices[0].identity}) is not offered for computing by the kernel"
    fix = "Load the amdgpu driver; `dmesg | grep -e kfd -e amdgpu` says why it left the GPU out."
    return [Problem("driver-not-loaded", message, fix, "warning")]


def _add_rocm(host_facts: HostFacts, findings: Findings) -> None:
    """Record the release that ROCM_PATH or /opt/rocm leads to, else the newest that is installed."""
    releases = {path: release for path, text in host_facts.files.items() if (release := _rocm_release(path, text))}
    defaults = (
        f"{root}/.info/version" for root in (host_facts.variables.get("ROCM_PATH"), "/opt/rocm", "/opt/rocm/core")
    )
    newest = sorted(releases, key=releases.__getitem__, reverse=True)
    if path := next((path for path in (*defaults, *newest) if path in releases), None):
        findings.record("rocm", Runtime("rocm", releases[path]), path)


def _rocm_release(path: str, text: str) -> tuple[int, ...]:
    if path.endswith("rocm_version.h"):
        match = re.search(r"(?s)define +ROCM_VERSION_MAJOR +(\d\d?).*?define +ROCM_VERSION_MINOR +(\d\d?)", text)
    else:
        match = re.match(r"(\d\d?)\.(\d\d?)\b", text) if path.endswith(".info/version") else None
    return tuple(map(int, match.groups())) if match else ()
