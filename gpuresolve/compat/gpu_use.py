"""Decides how much a package depends on its GPU code, and on the CUDA libraries of its environment."""

import re

from gpuresolve.model.build import CPU, Runtime
from gpuresolve.model.linkage import Linkage
from gpuresolve.model.vendors import GPU_WORDS
from gpuresolve.rules.libraries import Library

_GPU_WORD = re.compile(f"{GPU_WORDS}|tensorrt")


def has_gpu_name(name: str) -> bool:
    """Whether the name says that GPU code is the package's purpose, as `faiss-gpu` and `spconv-cu120` do."""
    return Runtime.from_label(name) not in (None, CPU) or bool(_GPU_WORD.search(name))


def needs_torch(linkage: Linkage | None) -> bool:
    """Whether the package cannot be imported without a torch that exports its symbols."""
    return bool(linkage and linkage.torch_symbols and not (linkage.torch_is_optional or linkage.is_plugin))


def gpu_is_optional(name: str, linkage: Linkage | None, library: Library | None) -> bool:
    """Whether the package falls back to the CPU if its GPU code cannot run. That gives a warning, not a rejection.

    Frameworks are left out: they have CPU builds, and a GPU target is never given one unasked.
    """
    if needs_torch(linkage) or (library and library.role not in ("library", "binding")):
        return False
    if library and library.runs_on_cpu:
        return True
    if library or linkage is None or linkage.read_from == "names" or has_gpu_name(name):
        return False
    return linkage.is_plugin or linkage.torch_is_optional


def loads_without_gpu(name: str, linkage: Linkage | None, library: Library | None) -> bool:
    """Whether the package links no GPU library, so that it can be imported on a machine without its kind of GPU."""
    is_read = linkage is not None and linkage.read_from != "names" and not linkage.links
    return is_read and not (library or has_gpu_name(name) or needs_torch(linkage))


def is_self_contained(linkage: Linkage | None) -> bool:
    """Whether its GPU code needs only the driver, so that it runs beside libraries of any CUDA major."""
    return bool(linkage and linkage.read_from != "names" and not (linkage.requires or linkage.torch_symbols))
