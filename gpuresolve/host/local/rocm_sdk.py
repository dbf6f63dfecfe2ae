"""What frameworks call of AMD's `rocm_sdk` module, served from the installed ROCm that this environment links to.

This file is copied into environments, so it must run on Python 3.7 and import nothing of gpuresolve.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from pathlib import Path

_LINKS = Path(__file__).parent.parent / "_rocm_sdk_libraries" / "lib"


def find_libraries(*shortnames: str) -> list[Path]:
    """Real paths, from which each library finds the rest of its ROCm. Names that this ROCm lacks are left out."""
    links = {link.name.partition(".so")[0].lower(): link for link in _LINKS.glob("lib*.so*")}
    return [links[stem].resolve() for stem in (f"lib{name}".lower() for name in shortnames) if stem in links]


def preload_libraries(*shortnames: str, rtld_global: bool = True) -> None:
    for path in find_libraries(*shortnames):
        ctypes.CDLL(str(path), mode=ctypes.RTLD_GLOBAL if rtld_global else ctypes.RTLD_LOCAL)


def initialize_process(
    *, preload_shortnames: Iterable[str] | None = None, rtld_global: bool = True, **_: object
) -> None:
    """The version check that callers ask for was made when the environment was resolved."""
    preload_libraries(*preload_shortnames or (), rtld_global=rtld_global)
