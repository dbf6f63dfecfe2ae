"""The table that tells an environment's import hook which GPU libraries to load before which packages."""

import os
from pathlib import Path

from gpuresolve.model.build import Runtime
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import read_json
from gpuresolve.util.schema import decode

FORMAT = 1
#: The hook's name in site-packages. No distribution owns its files, so `pip freeze` does not list it.
HOOK_MODULE = "_gpuresolve_preload"
HOOK_FILE, PTH_FILE, TABLE_FILE = f"{HOOK_MODULE}.py", f"{HOOK_MODULE}.pth", f"{HOOK_MODULE}.json"
HOOK_FILES = (HOOK_FILE, PTH_FILE, TABLE_FILE)


@dataclass(frozen=True)
class Preload:
    """What one distribution needs."""

    #: The name of its `.dist-info` folder.
    info: str
    #: The import of any of these loads `libraries`.
    modules: tuple[str, ...]
    #: What it links or opens, whether or not the environment has it. A later install may bring more of them.
    sonames: tuple[str, ...]
    runtime: Runtime | None = None
    #: Relative to site-packages, each after those that it depends on.
    libraries: tuple[str, ...] = ()


@dataclass(frozen=True)
class PreloadTable:
    format: int
    distributions: tuple[Preload, ...]


def read_preloads(site: Path) -> tuple[Preload, ...]:
    """Nothing if the table is missing or damaged. The next install then writes it again."""
    file = site / TABLE_FILE
    if not os.path.isfile(file):
        return ()
    try:
        table = decode(PreloadTable, read_json(file), file)
    except BadInput:
        return ()
    return table.distributions if table.format == FORMAT else ()


def active_preloads(site: Path) -> tuple[Preload, ...]:
    """The entries that take effect when the environment's Python starts."""
    return read_preloads(site) if os.path.isfile(site / HOOK_FILE) and os.path.isfile(site / PTH_FILE) else ()


def info_stem(info: str) -> str:
    """The part of a dist-info's name that the hook compares, which stays the same when pip upgrades a package."""
    return info.partition("-")[0].lower()
