"""NVIDIA's driver and GPUs: from NVML, then libcuda, then /proc and /sys with the table of product names."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from packaging.version import Version

from gpuresolve.host.detect.driver_faults import (
    CUDA_NO_DEVICE,
    PCI_VENDOR,
    driver_problems,
    kernel_driver,
    loaded_libcuda,
    nvidia_pci_devices,
)
from gpuresolve.host.detect.host_facts import Device, HostFacts
from gpuresolve.host.detect.vendors import Detector
from gpuresolve.host.detect.visible import mark_hidden, visible_gpus
from gpuresolve.model.build import Runtime
from gpuresolve.model.detection import Fact, Findings, Gpu, Problem
from gpuresolve.rules.drivers import JETSON_LINUX, ceiling_of
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.products import identify
from gpuresolve.util.errors import BadInput

_VARIABLE = "CUDA_VISIBLE_DEVICES"


def describe(host_facts: HostFacts, rules: Rules, has_other_gpus: bool) -> Findings:
    findings = Findings(gpus=_gpus(host_facts, rules), problems=driver_problems(host_facts))
    driver, via = kernel_driver(host_facts)
    # A Jetson's driver number says nothing about CUDA, and R35's is too short for a tag.
    if driver and not host_facts.jetson:
        findings.record("driver", driver, via)
    _add_max_cuda(host_facts, findings, rules)
    if library := loaded_libcuda(host_facts):
        via = "the loader" if host_facts.answer.cuda_file else "file names"
        findings.facts.append(Fact("libcuda", library.real, via))
    if not findings.problems and (unknown := [gpu for gpu in findings.gpus if not gpu.arch and not gpu.left_out]):
        message = f"the architecture of the GPU {unknown[0].name!r} is not known, and the driver did not say"
        findings.problems.append(Problem("unknown-gpu", message, "Name the architecture, as in --gpu sm_90."))
    if "cuda" not in findings.fields or (findings.gpus and all(gpu.left_out for gpu in findings.gpus)):
        findings.fields |= {"driver": None, "cuda": None}
    return findings


VENDOR = Detector(
    describe,
    pci_vendor=PCI_VENDOR,
    files=(
        "/etc/nv_tegra_release",
        "/proc/device-tree/compatible",
        "/proc/device-tree/model",
        "/sys/firmware/devicetree/base/compatible",
        "/sys/firmware/devicetree/base/model",
        "/sys/module/nvidia/version",
    ),
    devices=("/dev/nvidia[0-9]*",),
    variables=("CUDA_DEVICE_ORDER",),
)


def _gpus(host_facts: HostFacts, rules: Rules) -> list[Gpu]:
    answer = host_facts.answer
    nvml, cuda = _from_devices(answer.nvml_gpus, "NVML", rules), _from_devices(answer.cuda_gpus, "libcuda", rules)
    if cuda and not (nvml and all(device.sm for device in answer.nvml_gpus)):
        return cuda
    gpus = nvml or _from_proc(host_facts, rules) or _from_device_tree(host_facts, rules)
    if not gpus:
        names = (f"NVIDIA device {device.identity}" for device in nvidia_pci_devices(host_facts))
        return [Gpu(name, None, "/sys/bus/pci", index) for index, name in enumerate(names)]
    return _apply_visible_devices(gpus, cuda, host_facts.variables)


def _from_devices(devices: Sequence[Device], via: str, rules: Rules) -> list[Gpu]:
    return [
        Gpu(device.name, f"sm_{device.sm}", via, index, device.uuid)
        if device.sm
        else replace(_by_name(device.name, via, rules), index=index, uuid=device.uuid)
        for index, device in enumerate(devices)
    ]


def _by_name(name: str, via: str, rules: Rules) -> Gpu:
    with suppress(BadInput):
        if (arch := identify(name, rules).arch).startswith("sm_"):
            return Gpu(name, arch, f"{via} and the table of products")
    return Gpu(name, None, via)


def _from_proc(host_facts: HostFacts, rules: Rules) -> list[Gpu]:
    gpus: list[Gpu] = []
    nodes = [path for path in host_facts.devices if path.startswith("/dev/nvidia")]
    for _, text in sorted(host_facts.matching("/proc/driver/nvidia/gpus/.*").items()):
        info = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in text.splitlines())}
        # A container's /proc lists the host's GPUs, and its /dev only those that it was given.
        withheld = nodes and "Device Minor" in info and f"/dev/nvidia{info['Device Minor']}" not in nodes
        if info.get("GPU Excluded") != "Yes" and not withheld:
            gpu = _by_name(info.get("Model", "Unknown"), "/proc/driver/nvidia", rules)
            gpus.append(replace(gpu, index=len(gpus), uuid=info.get("GPU UUID", "")))
    return gpus


def _from_device_tree(host_facts: HostFacts, rules: Rules) -> list[Gpu]:
    """A Jetson's GPU is not on the PCI bus. Its chip names it, or else the board does."""
    if not host_facts.jetson:
        return []
    model = next(filter(None, host_facts.matching(".*/model").values()), "")
    chips = re.findall(r"nvidia,(tegra\d+)", " ".join(host_facts.matching(".*/compatible").values()))
    name = model.rstrip("\0") or "Jetson"
    guesses = [_by_name(text, "the device tree", rules) for text in (*chips, name)]
    return [replace(next((gpu for gpu in guesses if gpu.arch), guesses[-1]), name=name)]


def _apply_visible_devices(gpus: list[Gpu], seen_by_cuda: list[Gpu], variables: dict[str, str]) -> list[Gpu]:
    """Apply CUDA_VISIBLE_DEVICES, whose numbers follow CUDA's own order: the fastest GPU first, unless told."""
    if _VARIABLE not in variables:
        return gpus
    shown = visible_gpus(gpus, variables[_VARIABLE])
    numbered = re.search(r"(^|,)\s*\d", variables[_VARIABLE]) and variables.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
    if shown and numbered and len({gpu.arch for gpu in gpus}) > 1:
        # Unless libcuda said which GPUs the numbers mean, builds must suit them all.
        shown = [gpu for gpu in gpus if gpu.arch in {seen.arch for seen in seen_by_cuda or gpus}]
    return mark_hidden(gpus, shown, _VARIABLE)


def _add_max_cuda(host_facts: HostFacts, findings: Findings, rules: Rules) -> None:
    """Record the newest CUDA that the driver supports.

    A libcuda of another release than the driver counts only if cuInit succeeded. NVML repeats its version unchecked.
    """
    answer, library, driver = host_facts.answer, loaded_libcuda(host_facts), findings.fields.get("driver")
    foreign = bool(library and library.version and driver and library.version != driver)
    running = driver or answer.nvml_status == 0
    trusted = answer.cuda_status == 0 or (running and not foreign and answer.cuda_status in (None, CUDA_NO_DEVICE))
    if answer.cuda_version and answer.cuda_status == 0 and (foreign or answer.cuda_version != answer.nvml_cuda):
        via = f"forward compatibility: {library.real} started" if library and foreign else "libcuda"
        findings.record("cuda", _release(answer.cuda_version), via)
    elif trusted and (number := answer.nvml_cuda or answer.cuda_version):
        findings.record("cuda", _release(number), "NVML" if answer.nvml_cuda else "libcuda")
    elif driver and (ceiling := ceiling_of(driver, rules)):
        findings.record("cuda", ceiling, "the table of drivers")
    if host_facts.jetson:
        _add_jetson(host_facts, findings, rules)


def _add_jetson(host_facts: HostFacts, findings: Findings, rules: Rules) -> None:
    text = host_facts.files.get("/etc/nv_tegra_release", "")
    named = re.search(r"R(\d+) \(release\), REVISION: (\d+(?:\.\d+)*)", text)
    release = Version(f"{named[1]}.{named[2]}") if named else None
    findings.facts.append(Fact("jetson", f"Jetson Linux {release or ''}".strip(), str(host_facts.jetson)))
    earlier = [key for key in rules[JETSON_LINUX] if release and Version(key) <= release]
    if earlier and "cuda" not in findings.fields:
        findings.record("cuda", rules[JETSON_LINUX][max(earlier, key=Version)].cuda, "the table of Jetson releases")


def _release(number: int) -> Runtime:
    return Runtime("cuda", (number // 1000, number % 1000 // 10))
