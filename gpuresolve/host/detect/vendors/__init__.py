"""Finds each GPU vendor's devices and runtime. A vendor's module here sets `VENDOR` to its `Detector`."""

from collections.abc import Callable
from typing import NamedTuple

from gpuresolve.host.detect.host_facts import HostFacts
from gpuresolve.model.detection import Findings
from gpuresolve.model.vendors import load_vendors
from gpuresolve.rules.loader import Rules


class Detector(NamedTuple):
    """What the probe reads for a vendor, and how that is interpreted, which may happen on another machine."""

    #: Its last argument says whether a vendor that comes earlier in the table has GPUs on the machine.
    describe: Callable[[HostFacts, Rules, bool], Findings]
    #: Its PCI vendor ID, as /sys spells it.
    pci_vendor: str
    #: Shell patterns for the files to read, which may begin with one of `variables`, and for its device nodes.
    files: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    #: Shell patterns for the environment variables to record, besides every `*_VISIBLE_DEVICES`.
    variables: tuple[str, ...] = ()


def detectors() -> dict[str, Detector]:
    return load_vendors(__name__)


def probe_request() -> dict[str, list[str]]:
    """What all the vendors want read, as the plain data that `probe.gather` takes."""
    vendors = detectors().values()
    request = {
        name: [pattern for vendor in vendors for pattern in getattr(vendor, name)]
        for name in ("files", "devices", "variables")
    }
    return request | {"pci_vendors": [vendor.pci_vendor for vendor in vendors]}
