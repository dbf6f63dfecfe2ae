"""Acme's kernel driver gives each card's architecture in /sys."""

from gpuresolve.host.detect.vendors import Detector
from gpuresolve.model.detection import Findings, Gpu, Problem


def describe(host_facts, rules, beside_others):
    cards = host_facts.matching(r"/sys/class/acme/.*").items()
    gpus = [Gpu("Acme", f"npu{arch}", path, index) for index, (path, arch) in enumerate(cards)]
    ageing = Problem("old-gpu", "npu20 is at the end of its life", "Replace it.", "warning")
    return Findings(gpus=gpus, problems=[ageing for gpu in gpus if gpu.arch == "npu20"])


VENDOR = Detector(describe, pci_vendor="0xac3e", files=("/sys/class/acme/*/arch",))
