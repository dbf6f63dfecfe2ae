"""Keeps the programs that `doctor` starts from running or loading anything of the examined environment."""

import os
import re
from pathlib import Path

_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "LD_AUDIT", "COMPILER_PATH")
#: An examination of the system's own Python does not make the whole system suspect.
_SYSTEM_PREFIXES = ("/", "/usr")


def is_inside(path: str, prefix: Path) -> bool:
    """Whether the prefix holds the file, or a link on the way to it."""
    real_prefix = os.path.realpath(prefix)
    if real_prefix in _SYSTEM_PREFIXES:
        return False
    spelt = Path(os.path.abspath(path))
    return any(Path(os.path.realpath(part)).is_relative_to(real_prefix) for part in (spelt, *spelt.parents))


def variables_without(*prefixes: Path) -> dict[str, str]:
    """This process's variables, with the prefixes taken off the search paths for programs and libraries."""
    variables = dict(os.environ)
    for name in variables.keys() & _SEARCH_PATHS:
        entries = re.split("[: ]" if name == "LD_PRELOAD" else os.pathsep, variables[name])
        kept = [entry for entry in entries if not any(is_inside(entry, prefix) for prefix in prefixes)]
        if kept != entries:
            variables[name] = os.pathsep.join(kept) or (os.defpath if name == "PATH" else "")
    return variables
