"""Describes an interpreter from the files around it, for when it may not be run."""

import ast
import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from packaging.version import Version

from gpuresolve.rules.tags import cpu_name
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import text_or_nothing

_MAX_LENGTH = 64 << 20
#: Releases whose folder of headers ends in `m`.
_PYMALLOC = ("3.6", "3.7")
#: The name of an interpreter, or of its folder under lib.
_NAME = re.compile(r"python(\d\.\d{1,3})(t?)m?")
#: The usual way in which a .pth file makes another environment's packages visible.
_ADD_SITE = re.compile(r"""site\.addsitedir\(\s*(r?'[^']*'|r?"[^"]*")\s*\)""")


@dataclass(frozen=True)
class Interpreter:
    executable: Path
    #: With its patch release.
    version: Version
    free_threaded: bool
    cpu: str
    prefix: Path
    is_venv: bool
    externally_managed: bool
    #: `sysconfig.get_paths()`: "purelib", "platlib", "scripts", "data", "include", "stdlib" and the rest.
    paths: dict[str, Path]
    #: In isolated mode, so without PYTHONPATH and the user's site-packages.
    sys_path: tuple[Path, ...]


def read_python(path: Path) -> Interpreter:
    """What `inspect_python` would say, as far as files tell. Nothing is run or imported."""
    path = Path(os.path.abspath(path))
    home = path.parent.parent if path.parent.name in ("bin", "Scripts") else path.parent
    is_venv = os.path.isfile(home / "pyvenv.cfg")
    config = venv_config(home)
    real = Path(os.path.realpath(path))
    if real.name.startswith(("pypy", "graalpy")) or config.get("implementation", "CPython").lower() != "cpython":
        raise BadInput(f"{path} is not CPython, which GPU packages are built for")

    # A venv that was made with copies leads to its base only through pyvenv.cfg.
    is_copy = is_venv and real.is_relative_to(os.path.realpath(home)) and "home" in config
    # Before Python 3.11, `home` may be the folder of another venv, whose interpreter links to the base.
    programs = Path(os.path.realpath(Path(config["home"], real.name))).parent if is_copy else real.parent
    base = programs.parent if programs.name == "bin" else programs
    prefix = home if is_venv or os.path.isdir(home / "conda-meta") or home.resolve() == base else base
    stated = _stated_version(prefix, config)
    minor, free_threaded = _minor_version(real, prefix, stated)
    name = f"python{minor}{'t' * free_threaded}"

    stdlib = next((lib for lib in _libs(base, name) if os.path.isfile(lib / "os.py")), _libs(base, name)[0])
    include = base / "include" if os.name == "nt" else base / "include" / f"{name}{'m' * (minor in _PYMALLOC)}"
    own = _site_folders(prefix, name, is_venv)
    sees_base = is_venv and sees_system_site(config)
    sites: dict[Path, None] = {}
    for folder in (*own, *(_site_folders(base, name, False) if sees_base else ())):
        _add_site(folder, sites)
    paths = {"stdlib": stdlib, "purelib": own[0], "platlib": own[0], "include": include, "data": prefix}
    if len(own) > 1 and own[1].is_relative_to(prefix / "lib64"):
        paths["platlib"] = own[1]
    return Interpreter(
        executable=path,
        version=_full_version(minor, include, stated, real),
        free_threaded=free_threaded,
        cpu=_cpu(real),
        prefix=prefix,
        is_venv=is_venv,
        externally_managed=not is_venv and os.path.isfile(stdlib / "EXTERNALLY-MANAGED"),
        paths=paths | {"scripts": prefix / ("Scripts" if os.name == "nt" else "bin")},
        sys_path=(stdlib, *sites),
    )


def venv_config(prefix: Path) -> dict[str, str]:
    """The keys of a virtual environment's pyvenv.cfg, as Python reads them. Empty if there is none."""
    pairs = (line.partition("=") for line in _text(prefix / "pyvenv.cfg").splitlines())
    return {key.strip().lower(): value.strip() for key, _, value in pairs}


def sees_system_site(config: dict[str, str]) -> bool:
    """Whether an environment with this pyvenv.cfg also sees its base's packages and the user's."""
    return config.get("include-system-site-packages", "true").lower() == "true"


def _stated_version(prefix: Path, config: dict[str, str]) -> str:
    """venv writes `version`, uv and virtualenv write `version_info`, and conda names its record for it."""
    records = [record.name.removeprefix("python-") for record in prefix.glob("conda-meta/python-[23].*.json")]
    text = config.get("version") or config.get("version_info") or next(iter(records), "")
    return match[0] if (match := re.match(r"\d\.\d{1,3}(\.\d{1,3})?", text)) else ""


def _minor_version(executable: Path, prefix: Path, stated: str) -> tuple[str, bool]:
    """The release, as in 3.13, and whether the build is free-threaded."""
    stated_minor = ".".join(stated.split(".")[:2])
    folders = [site.parent for site in prefix.glob("lib*/python*/site-packages") if not site.parent.is_symlink()]
    layouts = {(match[1], bool(match[2])) for folder in folders if (match := _NAME.fullmatch(folder.name))}
    is_installed = layouts or stated or any(executable.parent.parent.glob("lib*/python*/os.py"))
    if is_installed and (named := _NAME.fullmatch(executable.name)):
        # A free-threaded installation also calls its interpreter python3.13.
        has_gil_layout = os.path.isfile(prefix / "lib" / f"python{named[1]}" / "os.py")
        is_conda = os.path.isdir(prefix / "conda-meta")
        only_free = (named[1], True) in layouts and not (has_gil_layout if is_conda else (named[1], False) in layouts)
        return named[1], bool(named[2]) or only_free
    if matching := sorted(layout for layout in layouts if layout[0] == stated_minor):
        return matching[-1]
    if stated:
        return stated_minor, False
    if len(layouts) == 1 and executable.name.startswith("python"):
        return layouts.pop()
    if header := re.search(r'PY_VERSION\s+"(\d\.\d{1,3})', _text(prefix / "include" / "patchlevel.h")):
        return header[1], False
    raise BadInput(f"the files around {executable} do not say which Python it is")


def _full_version(minor: str, include: Path, stated: str, executable: Path) -> Version:
    """The version with its patch release. The header wins, since pyvenv.cfg is stale after the base is upgraded."""
    release = rf"({re.escape(minor)}\.\d{{1,3}})"
    match = re.search(rf'PY_VERSION\s+"{release}', _text(include / "patchlevel.h")) or re.fullmatch(release, stated)
    match = match or re.search(rf"\0{release}\+?\0", _text(executable))
    return Version(match[1] if match else minor)


def _cpu(executable: Path) -> str:
    from gpuresolve.binary.elf import read_elf

    with suppress(BadInput):
        return cpu_name(read_elf(executable).machine, sys.platform)
    return cpu_name(platform.machine(), sys.platform)


def _libs(prefix: Path, name: str) -> list[Path]:
    return [prefix / "Lib"] if os.name == "nt" else [prefix / "lib" / name, prefix / "lib64" / name]


def _site_folders(prefix: Path, name: str, is_venv: bool) -> list[Path]:
    """The site-packages folders. The first is the one that packages go into, and need not exist yet."""
    folders = [lib / "site-packages" for lib in _libs(prefix, name)]
    if not is_venv and prefix == Path("/usr"):
        # Debian renames the folders, and both Debian and Fedora add /usr/local's.
        debian = [prefix / "local/lib" / name, prefix / "lib/python3", prefix / "lib" / name]
        local = [lib / "site-packages" for lib in _libs(prefix / "local", name)]
        is_debian = os.path.isdir(prefix / "lib/python3/dist-packages")
        folders = [lib / "dist-packages" for lib in debian] if is_debian else local + folders
    first = os.path.realpath(folders[0])
    return [folders[0], *(lib for lib in folders[1:] if os.path.isdir(lib) and os.path.realpath(lib) != first)]


def _add_site(folder: Path, sites: dict[Path, None]) -> None:
    """As `site.addsitedir` does, except that lines of code are read for folders and never run."""
    pending = [(folder, True)]
    while pending:
        folder, has_pth_files = pending.pop()
        if folder not in sites and os.path.exists(folder):
            sites[folder] = None
            pending += reversed([*_listed_in_pth_files(folder)] if has_pth_files else [])


def _listed_in_pth_files(site: Path) -> Iterator[tuple[Path, bool]]:
    """Each folder, and whether its own .pth files count."""
    for line in (line for file in sorted(site.glob("[!.]*.pth")) for line in _text(file).splitlines()):
        if line.startswith(("import ", "import\t")):
            for literal in _ADD_SITE.findall(line):
                with suppress(SyntaxError, ValueError):
                    yield Path(os.path.abspath(site / ast.literal_eval(literal))), True
        elif line.strip() and not line.startswith("#"):
            yield Path(os.path.abspath(site / line.rstrip())), False


def _text(path: Path) -> str:
    return text_or_nothing(path, _MAX_LENGTH)
