"""How each GPU vendor's runtime and architectures are spelt. `compat.vendors` decides what runs on them."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class VendorNames:
    #: The runtime's name in prose.
    title: str
    #: A regular expression for the word that starts a version label such as `cu128`.
    label_pattern: str
    release_example: str
    #: The tag field that lists GPUs (`sm+70`), and the prefix that compilers give an architecture (`sm_70`).
    arch_field: str
    arch_prefix: str
    arch_pattern: str
    arch_examples: tuple[str, str]
    arch_type: type = str
    #: Further tag fields that only this vendor has.
    own_fields: tuple[str, ...] = ()


#: The key is `Runtime.kind`, which is also the tag field for the runtime's release. Tags list vendors in this order.
VENDOR_NAMES = {
    "cuda": VendorNames("CUDA", "cuda|cu", "12.2", "sm", "sm_", r"[1-9]\d{1,2}", ("70", "80"), int, ("driver",)),
    "rocm": VendorNames("ROCm", "(?:dev)?rocm", "6.4", "gfx", "gfx", r"[1-9]\d?[0-9a-f]{2}", ("90a", "1100")),
}


def gpu_fields(*kinds: str) -> list[str]:
    """The names of the tag fields that belong to these vendors, or to all vendors if none is given."""
    vendors = ((kind, VENDOR_NAMES[kind]) for kind in kinds or VENDOR_NAMES)
    return [field for kind, names in vendors for field in (*names.own_fields, kind, names.arch_field)]


def arch_kind(arch: str) -> str | None:
    """The runtime for an architecture such as `sm_70` or `gfx90a`, or None if it is no vendor's."""
    patterns = {kind: names.arch_prefix + names.arch_pattern for kind, names in VENDOR_NAMES.items()}
    return next((kind for kind, pattern in patterns.items() if re.fullmatch(pattern, arch, re.ASCII)), None)
