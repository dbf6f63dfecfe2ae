"""Finds the environment that a command works on, and lists its installed distributions."""

import os
import re
from functools import cached_property
from pathlib import Path

from gpuresolve.host import distributions
from gpuresolve.host.interpreter import find_python, inspect_python, is_version
from gpuresolve.host.interpreter_files import Interpreter, read_python
from gpuresolve.model.request import Installed
from gpuresolve.model.settings import Settings
from gpuresolve.rules.libraries import rule_of
from gpuresolve.rules.loader import Rules
from gpuresolve.util.errors import BadInput

#: gpuresolve's own temporary entries in a prefix start with this.
TEMP_PREFIX = ".gpuresolve-"
#: What a killed conda install of version 1 left in a prefix, to undo it with.
OLD_UNDO_FOLDER = f"{TEMP_PREFIX}undo"
SCRIPTS = "Scripts" if os.name == "nt" else "bin"
PYTHON = "Scripts/python.exe" if os.name == "nt" else "bin/python"
_PYTHONS = (PYTHON, "bin/python3", "python.exe")
_VITAL = re.compile(
    r"pyvenv\.cfg|lib(64)?|conda-meta(/.*)?|((bin|Scripts)/)?pythonw?[\d.]*t?(\.exe)?|lib(64)?/libpython[\d.]+t?\.[^/]+"
    r"|(bin|Scripts)/([aA]|dea)ctivate(\.(csh|fish|ps1|bat))?",
    re.IGNORECASE if os.name == "nt" else 0,
)


class Environment:
    """A virtual environment, a conda prefix or a Python installation. It need not exist yet.

    If it has to be created, it will have the packages of the interpreter `inherits` as system site-packages.
    """

    def __init__(self, prefix: Path, *, inherits: Interpreter | None = None) -> None:
        self.prefix = Path(os.path.abspath(os.path.expanduser(prefix)))
        self.inherits = inherits
        #: Whether this process holds the install lock. Only then may the environment's Python be run.
        self.is_locked = False

    def __repr__(self) -> str:
        return f"Environment({str(self.prefix)!r})"

    @property
    def exists(self) -> bool:
        return self.is_venv or self.is_conda or self.python is not None

    @property
    def is_venv(self) -> bool:
        return os.path.isfile(self.prefix / "pyvenv.cfg")

    @property
    def is_conda(self) -> bool:
        return os.path.isdir(self.prefix / "conda-meta")

    @property
    def is_interrupted(self) -> bool:
        """Whether an install is changing it now, or was killed while doing so. The next install repairs that."""
        return bool(unfinished_installs(self.prefix))

    @property
    def python(self) -> Path | None:
        return next((self.prefix / name for name in _PYTHONS if os.path.isfile(self.prefix / name)), None)

    @property
    def site_packages(self) -> Path:
        """The folder that packages go into. The interpreter is consulted only if the layout leaves a doubt."""
        folders = site_folders(self.prefix) if self.is_venv or self.is_conda else []
        return folders[0] if len(folders) == 1 else self.path("platlib")

    def path(self, kind: str) -> Path:
        """One of sysconfig's paths, normalised to start with this prefix and to have a `lib64` link resolved."""
        named, real_prefix = self.interpreter.paths[kind], self.prefix.resolve()
        real = named.resolve()
        return self.prefix / real.relative_to(real_prefix) if real.is_relative_to(real_prefix) else named

    @cached_property
    def interpreter(self) -> Interpreter:
        """The environment's Python. It may be untrusted, so it is run only in an install; otherwise files are read."""
        if self.python is not None:
            return inspect_python(self.python) if self.is_locked else read_python(self.python)
        if self.is_venv:
            raise BadInput(f"the Python of {self.prefix} is gone; load it again, or delete the environment")
        raise BadInput(f"{self.prefix} holds no Python environment")

    def installed(self) -> tuple[Installed, ...]:
        """One distribution of each name: the one that Python would import."""
        if self.python is None:
            return _distributions((), self.inherits.sys_path, frozenset()) if self.inherits else ()
        own = (self.path("purelib"), self.path("platlib"))
        return _distributions(own, self.interpreter.sys_path, distributions.conda_infos(self.prefix))

    def forget(self) -> None:
        """Drop the cached `interpreter`, because the environment may have changed."""
        vars(self).pop("interpreter", None)


def locate(settings: Settings) -> Environment:
    """`--prefix`, else the active environment, else `./.venv`."""
    environment = Environment(settings.prefix or _active() or Path(".venv"))
    if not environment.exists:
        environment.inherits = _site_python(settings)
    return environment


def unfinished_installs(prefix: Path) -> list[Path]:
    """The work folders of installs that are running or were killed. Each holds the files that its install replaced."""
    journals = prefix.glob(f"{TEMP_PREFIX}work-*/journal.json")
    return [*filter(os.path.isdir, [prefix / OLD_UNDO_FOLDER]), *(journal.parent for journal in journals)]


def is_protected(path: str) -> bool:
    """Whether a path in a prefix belongs to the environment itself, so that no wheel may replace or remove it."""
    return path.startswith(TEMP_PREFIX) or bool(_VITAL.fullmatch(path))


def site_folders(prefix: Path) -> list[Path]:
    """The site-packages folders of a prefix. Conda's link from python3.1 to python3.12 does not count as one."""
    pattern = "Lib/site-packages" if os.name == "nt" else "lib/python3*/site-packages"
    return [folder for folder in prefix.glob(pattern) if not folder.parent.is_symlink()]


def _active() -> Path | None:
    if venv := os.environ.get("VIRTUAL_ENV"):
        return Path(venv)
    conda = os.environ.get("CONDA_PREFIX")
    if not conda or os.environ.get("CONDA_DEFAULT_ENV") == "base" or os.path.isdir(Path(conda, "condabin")):
        return None
    return Path(conda)


def _site_python(settings: Settings) -> Interpreter | None:
    """The interpreter that `--python` names, if local installs are preferred and it has a GPU framework."""
    if not settings.prefers_local or not settings.python or is_version(settings.python):
        return None
    if (python := find_python(settings.python)) is None:
        return None
    interpreter, rules = inspect_python(python), Rules(settings.rules)
    libraries = (rule_of(installed.name, rules) for installed in _distributions((), interpreter.sys_path, frozenset()))
    return interpreter if any(library and library.is_framework for library in libraries) else None


def _distributions(own: tuple[Path, ...], path: tuple[Path, ...], conda: frozenset[str]) -> tuple[Installed, ...]:
    by_name: dict[str, Installed] = {}
    for folder in dict.fromkeys((*own, *path)):
        for installed in distributions.read_folder(folder, conda, inherited=folder not in own):
            by_name.setdefault(installed.name, installed)
    return tuple(by_name[name] for name in sorted(by_name))
