"""`shadowed-package`: PYTHONPATH or the user's site-packages hides a package of the environment."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from gpuresolve.doctor.distribution import Distribution
from gpuresolve.doctor.findings import Finding, error_if
from gpuresolve.doctor.inventory import Inventory
from gpuresolve.host.distributions import read_folder
from gpuresolve.host.interpreter_files import sees_system_site, venv_config
from gpuresolve.util.wording import listing

CODE = "shadowed-package"

_MODULE = re.compile(r"(\w+)\.(?:py|(?:[\w-]+\.)?so)")
_TOP_LEVEL = re.compile(r"^(\w+)(?:/|\.py,|\.[\w.-]*so,)", re.ASCII | re.MULTILINE)
#: Projects leave these at the top of site-packages by mistake, and nobody imports them from there.
_STRAYS = {"test", "tests", "docs", "examples", "benchmarks", "scripts", "tools", "utils", "setup", "conftest"}


def shadowed_packages(inventory: Inventory) -> Iterator[Finding]:
    """One finding for each folder that comes before the environment's own and hides some of its packages."""
    environment = inventory.environment
    if environment.python is None:
        return
    entries = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    # An empty entry means the folder that Python is started in, which is not known here.
    hiding = {entry: _hidden_by(Path(entry), inventory.distributions) for entry in entries if entry}
    rest = os.pathsep.join(entry for entry in entries if not hiding.get(entry))
    fix = f"export PYTHONPATH={shlex.quote(rest)}" if rest else "unset PYTHONPATH"
    for entry, hidden in hiding.items():
        if hidden:
            yield _finding(f"{entry} is on PYTHONPATH", hidden, fix)
    if user_site := _user_site(inventory):
        # A virtual environment's own packages come before the user's, and those that it inherits come after.
        later = inventory.distributions
        if environment.is_venv:
            later = tuple(package for package in later if not package.site.is_relative_to(environment.prefix))
        if hidden := _hidden_by(user_site, later):
            yield _finding(f"{user_site} is the user's site-packages", hidden, "export PYTHONNOUSERSITE=1")


def _user_site(inventory: Inventory) -> Path | None:
    environment = inventory.environment
    if os.environ.get("PYTHONNOUSERSITE") or not sees_system_site(venv_config(environment.prefix)):
        return None
    base = os.environ.get("PYTHONUSERBASE") or os.path.expanduser("~/.local")
    return Path(base, "lib", environment.interpreter.paths["stdlib"].name, "site-packages")


def _hidden_by(folder: Path, distributions: tuple[Distribution, ...]) -> dict[Distribution, str]:
    """Each distribution whose module the folder has too, with the folder's version of it if that is known."""
    modules = _modules_in(folder) - _STRAYS
    if not modules:
        return {}
    versions = {installed.name: installed.version for installed in read_folder(folder, inherited=True)}
    hidden = {}
    for distribution in distributions:
        if versions.get(distribution.name) == distribution.version and not distribution.key:
            continue
        own = set(_TOP_LEVEL.findall(distribution.record.text))
        if distribution.conda_files is not None and distribution.key:
            own.add(distribution.key)
        if any(_differs(name, folder, distribution.site) for name in own & modules):
            hidden[distribution] = str(versions.get(distribution.name, ""))
    return hidden


def _modules_in(folder: Path) -> set[str]:
    """A folder without `__init__.py` is part of a namespace package, and hides nothing."""
    names = os.listdir(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else []
    packages = {name for name in names if os.path.isfile(folder / name / "__init__.py")}
    return packages | {match[1] for match in map(_MODULE.fullmatch, names) if match}


def _differs(name: str, folder: Path, site: Path) -> bool:
    return os.path.realpath(folder / name) != os.path.realpath(site / name)


def _finding(cause: str, hidden: dict[Distribution, str], fix: str) -> Finding:
    ordered = sorted(hidden, key=lambda distribution: (not distribution.key, distribution.role != "framework"))
    names = [f"{package} (by {hidden[package]})" if hidden[package] else str(package) for package in ordered]
    message = f"{cause}, so Python looks there first. It hides the environment's {listing(names, limit=5)}."
    # The same release may still be another build, which nothing here has checked.
    essential = [
        package.name
        for package in ordered
        if package.key and not package.optional and hidden[package] != str(package.version)
    ]
    return Finding(CODE, error_if(essential), message, fix, tuple(essential))
