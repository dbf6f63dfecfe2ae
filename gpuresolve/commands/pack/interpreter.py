"""The files of a virtual environment's base Python, which a pack carries if they can move."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from gpuresolve.fetch.conda.records import name_in
from gpuresolve.host.conda_prefix import installed_records
from gpuresolve.host.environment import Environment
from gpuresolve.host.interpreter_files import sees_system_site, venv_config
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.graphs import reachable

#: Where a pack keeps it.
CARRIED = ".python"
_SYSTEM_PREFIXES = (Path("/"), Path("/usr"))
_NOT_NEEDED = re.compile(r"(share/(man|doc|info)|lib/python[^/]+/(test|site-packages))/.*|.*\.(a|opt-\d\.pyc)")


@dataclass(frozen=True)
class BasePython:
    executable: Path
    #: Relative to `prefix`. Empty if it cannot be carried.
    files: tuple[str, ...]

    @property
    def prefix(self) -> Path:
        return self.executable.parents[1]


def base_python(environment: Environment) -> BasePython:
    """A distribution's Python is part of the system, and one whose packages the environment sees must stay whole."""
    assert environment.python
    config, executable = venv_config(environment.prefix), environment.python.resolve()
    if not environment.python.is_symlink() and config.get("home"):
        executable = Path(config["home"], environment.site_packages.parent.name).resolve()
    prefix, library = executable.parents[1], f"lib/{environment.site_packages.parent.name}"
    if sees_system_site(config) or prefix in _SYSTEM_PREFIXES or not (prefix / library / "os.py").is_file():
        return BasePython(executable, ())
    if Environment(prefix).is_conda:
        files = list(_conda_files(prefix))
    else:
        roots = [prefix / library, *prefix.glob(f"include/{Path(library).name}*"), *prefix.glob("lib/libpython3*.so*")]
        files = [str(path.relative_to(prefix)) for root in (executable, *roots) for path in _files_at(root)]
    wanted = (name for name in files if not _NOT_NEEDED.fullmatch(name) and os.path.lexists(prefix / name))
    return BasePython(executable, tuple(sorted(set(wanted))))


def _files_at(root: Path) -> Iterator[Path]:
    if not root.is_dir():
        yield root
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if name != "site-packages"]
        yield from (Path(folder, name) for name in names)


def _conda_files(prefix: Path) -> Iterator[str]:
    """Python's and those of what it depends on. The prefix may be a large base environment."""
    records = {record.name.normalized: record for record in installed_records(prefix)}
    needs = {name: set(map(name_in, record.depends)) - {"pip"} for name, record in records.items()}
    for name in records.keys() & reachable(["python"], lambda name: needs.get(name, ())):
        yield from map(str, records[name].files)
