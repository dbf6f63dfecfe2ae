"""Finds the prefix of a conda environment by its name, as `conda -n NAME` does."""

import os
import re
from pathlib import Path

from gpuresolve.fetch.conda.condarc import CondaConfig, root_prefixes
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import can_write


def prefix_named(name: str, config: CondaConfig) -> Path:
    """The environment of that name in `envs_dirs`, or else its place in the first of them that can be written."""
    if name in ("base", "root"):
        raise BadInput(f"{name} is conda's own installation; choose another name, or give its folder with --prefix")
    if re.search(r"[/\\\s:#]", name) or not name.strip("."):
        raise BadInput(f"{name!r} cannot be an environment's name; for a folder, use --prefix")
    usual = [*(root / "envs" for root in root_prefixes()), Path(os.path.expanduser("~/.conda/envs"))]
    folders = [folder.absolute() for folder in (*map(Path, config.envs_dirs), *usual)]
    existing = (folder for folder in folders if os.path.isdir(folder / name / "conda-meta"))
    if folder := next(existing, None) or next(filter(can_write, folders), None):
        return folder / name
    raise BadInput(f"none of conda's envs_dirs can be written ({', '.join(map(str, folders))}); use --prefix")
