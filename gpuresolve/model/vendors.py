"""The table of GPU vendors, which shared code loops over, and the way to each vendor's modules."""

import functools
import importlib
import re
from typing import Any, NamedTuple


class VendorNames(NamedTuple):
    """How a vendor's runtime, architectures and packages are spelt."""

    #: The runtime's name in prose.
    title: str
    #: The company, in lower case. It is also the namespace of its wheel variants.
    maker: str
    #: A regular expression for the word that starts a version label such as `cu128`.
    label_pattern: str
    release_example: str
    #: The tag field that lists GPUs (`sm+70`), and the prefix that compilers give an architecture (`sm_70`).
    arch_field: str
    arch_prefix: str
    arch_pattern: str
    arch_examples: tuple[str, str]
    arch_type: type = str
    #: The tag field for the driver's version, if the driver limits the runtime. The release in a tag is then the newest
    #: that the driver supports. Otherwise it is the release that is installed.
    driver_field: str | None = None
    #: The conda packages whose version is an environment's release of the runtime, and to which a solve is pinned.
    conda_markers: tuple[str, ...] = ()
    #: Other conda packages that are numbered like the runtime.
    conda_pins: tuple[str, ...] = ()
    #: How the names of the toolkit's conda packages begin.
    conda_prefixes: tuple[str, ...] = ()
    #: A regular expression for the runtime in a conda build string. Its groups are the numbers of the release.
    conda_build_pattern: str | None = None


#: The key is `Runtime.kind`. It also names the vendor's flag, its tag field for the runtime's release, and its modules.
#: Tags list vendors in this order.
VENDOR_NAMES = {
    "cuda": VendorNames(
        title="CUDA",
        maker="nvidia",
        label_pattern="cuda|cu",
        release_example="12.2",
        arch_field="sm",
        arch_prefix="sm_",
        arch_pattern=r"[1-9]\d{1,2}",
        arch_examples=("70", "80"),
        arch_type=int,
        driver_field="driver",
        conda_markers=("cuda-version", "cudatoolkit"),
        conda_pins=("pytorch-cuda",),
        conda_prefixes=("cuda-", "cudatoolkit", "libnv", "libnpp", "libcuobj", "gds-", "nsight-"),
        # cuda129, cuda_130, cuda11.8 and cu118; `cuda12` alone is a whole line.
        conda_build_pattern=r"(?:cuda_?|(?<![a-z])cu(?=\d{3}))(?:(9|1\d|2\d)\.?(\d)?)?",
    ),
    "rocm": VendorNames(
        title="ROCm",
        maker="amd",
        label_pattern="(?:dev)?rocm",
        release_example="6.4",
        arch_field="gfx",
        arch_prefix="gfx",
        arch_pattern=r"[1-9]\d?[0-9a-f]{2}",
        arch_examples=("90a", "1100"),
        conda_markers=("hip-runtime-amd",),
        conda_pins=("rocm-core",),
        conda_prefixes=("hip-", "rocm-"),
        conda_build_pattern=r"rocm|(?<![a-z])hip",
    ),
}
#: The kinds of runtime whose release in a tag is the one that is installed, and not a driver's limit.
INSTALLED_RUNTIMES = tuple(kind for kind, names in VENDOR_NAMES.items() if not names.driver_field)
#: A regular expression for the words that mark a name as that of GPU software.
GPU_WORDS = "|".join(["gpu", "nvidia", *VENDOR_NAMES])
#: A regular expression for any vendor's architecture. The group that matches is named for the kind of runtime.
ARCH_PATTERN = "|".join(f"(?P<{kind}>{names.arch_prefix}{names.arch_pattern})" for kind, names in VENDOR_NAMES.items())


@functools.cache
def load_vendors(package: str) -> dict[str, Any]:
    """The object `VENDOR` of each vendor's module in a package, by `Runtime.kind`.

    Each layer that vendors differ in has such a package, and passes only its own name, so no import crosses layers.
    """
    return {kind: importlib.import_module(f"{package}.{kind}").VENDOR for kind in VENDOR_NAMES}


def gpu_fields(*kinds: str) -> list[str]:
    """The names of the tag fields that belong to these vendors, or to all vendors if none is given."""
    vendors = ((kind, VENDOR_NAMES[kind]) for kind in kinds or VENDOR_NAMES)
    return [field for kind, names in vendors for field in (names.driver_field, kind, names.arch_field) if field]


def arch_kind(arch: str) -> str | None:
    """The runtime for an architecture such as `sm_70` or `gfx90a`, or None if it is no vendor's."""
    match = re.fullmatch(ARCH_PATTERN, arch, re.ASCII)
    return match.lastgroup if match else None
