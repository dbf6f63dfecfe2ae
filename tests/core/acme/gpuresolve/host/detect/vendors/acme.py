"""Acme's kernel driver gives each card's architecture in /sys."""

from gpuresolve.host.detect.vendors import Detector
from gpuresolve.model.detection import Findings, Gpu


def describe(host_facts, rules, beside_others):
    cards = host_facts.matching(r"/sys/class/acme/.*").items()
    return Findings(gpus=[Gpu("Acme", f"npu{arch}", path, index) for index, (path, arch) in enumerate(cards)])


VENDOR = Detector(describe, pci_vendor="0xac3e", files=("/sys/class/acme/*/arch",))
