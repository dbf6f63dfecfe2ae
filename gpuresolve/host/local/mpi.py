"""Finds the MPI libraries that are installed on a machine, and reads from their files which GPUs they know."""

import contextlib
import glob
import os
import platform
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpuresolve.binary.elf import Elf, read_elf
from gpuresolve.binary.forwarder import PROCESSORS
from gpuresolve.binary.loader_path import LoaderPath
from gpuresolve.host.local.places import loaded_module
from gpuresolve.model.build import CPU, Build, Runtime
from gpuresolve.model.target import LocalLibrary
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.mpi import MPI_BINDINGS, MPIS, UNKNOWN_VERSION, Mpi
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import text_or_nothing
from gpuresolve.util.globs import matches_any

_PREFIX_VARIABLES = ("MPI_HOME", "MPI_ROOT", "MPI_DIR")
_LIBRARY_FOLDERS = ("lib", "lib64")


class MpiSearch:
    def __init__(self, loader: LoaderPath, rules: Rules) -> None:
        self._loader, self._mpis, self._bindings = loader, rules[MPIS], rules[MPI_BINDINGS]
        self._patterns = tuple(dict.fromkeys(pattern for rule in self._mpis.values() for pattern in rule.files))

    def libraries(self, first: Iterable[Path], in_use: Iterable[Path]) -> list[LocalLibrary]:
        """The MPIs, the best first. `first` go before all others, and those `in_use` before the system's."""
        if platform.machine() not in PROCESSORS:
            return []
        libraries: dict[Path, LocalLibrary | None] = {}
        for place, via in dict.fromkeys([*self._named_by_user(first, in_use), *self._of_system()]):
            for file in self._files_at(place):
                if file not in libraries and file.is_relative_to(self._loader.root):
                    libraries[file] = self._identify(file, via)
        return list(filter(None, libraries.values()))

    def _named_by_user(self, first: Iterable[Path], in_use: Iterable[Path]) -> Iterator[tuple[Path, str]]:
        yield from ((path, "the environment") for path in first)
        for binding in self._bindings.values():
            yield from ((path, binding.variable) for path in self._loader.paths_in(binding.variable))
        yield from ((folder, "LD_LIBRARY_PATH") for folder in self._loader.path_folders)
        for program in (folder / "mpicc" for folder in self._loader.paths_in("PATH")):
            if os.path.isfile(program):
                prefix = Path(os.path.realpath(program)).parent.parent
                if prefix != self._loader.root / "usr":
                    yield from ((prefix / folder, "PATH") for folder in _LIBRARY_FOLDERS)
        own = (variable for rule in self._mpis.values() for variable in rule.variables)
        for variable in (*own, *_PREFIX_VARIABLES, "CMAKE_PREFIX_PATH"):
            for prefix in self._loader.paths_in(variable):
                yield from ((prefix / folder, variable) for folder in _LIBRARY_FOLDERS)
        yield from ((path, "the environment") for path in in_use)

    def _of_system(self) -> Iterator[tuple[Path, str]]:
        for name in self._loader.cache:
            if name.startswith("libmpi") and matches_any(name, self._patterns):
                yield from ((path.parent, "ld.so.cache") for path in self._loader.cache[name])
        yield from ((folder, "the system's folders") for folder in self._loader.default_folders)

    def _files_at(self, place: Path) -> list[Path]:
        """The real files. Of several in one folder, `libmpi.so` links to the one that the administrator chose."""
        if os.path.isfile(place):
            return [Path(os.path.realpath(place))]
        try:
            names = [name for name in os.listdir(place) if name.startswith("libmpi")]
        except OSError:
            return []
        paths = [place / name for pattern in self._patterns for name in sorted(names) if matches_any(name, (pattern,))]
        paths += [place / pattern for pattern in self._patterns if "/" in pattern]
        default = os.path.realpath(place / "libmpi.so")
        files = (Path(os.path.realpath(path)) for path in paths if os.path.isfile(path))
        return sorted(files, key=lambda file: str(file) != default)

    def _identify(self, file: Path, via: str) -> LocalLibrary | None:
        folder = file.parent
        if any(os.path.exists(folder.parent / marker) for marker in ("pyvenv.cfg", "conda-meta")):
            return None  # It belongs to a Python environment, not to the site.
        try:
            elf = read_elf(file)
        except (OSError, BadInput):
            return None
        if elf.machine != platform.machine() or not elf.soname or any("/" in name for name in elf.needed):
            return None
        # The soname's link survives an update in place.
        path = folder / elf.soname if os.path.realpath(folder / elf.soname) == str(file) else file
        by_links = {key: rule for key, rule in self._mpis.items() if _links_any(elf, rule.links)}
        for key, rule in (by_links or self._mpis).items():
            if not matches_any(elf.soname, rule.files):
                continue
            include, version = _header(folder, rule)
            if version or not rule.needs_header:
                module = loaded_module(folder.parent, self._loader.environ)
                return LocalLibrary(
                    key,
                    version or UNKNOWN_VERSION,
                    str(path),
                    f"module {module}" if module else via,
                    elf.soname,
                    Build(_gpu_runtime(folder, include, elf, rule)),
                    tuple(map(str, (path, *self._linked_from_same_folder(folder, elf), *_launcher(folder, rule)))),
                    str(include) if include else None,
                )
        return None

    def _linked_from_same_folder(self, folder: Path, elf: Elf) -> list[Path]:
        """What it links from its own folder, which the loader may find only while the module is loaded."""
        if str(folder) in map(os.path.realpath, self._loader.default_folders):
            return []
        names = [name for name in elf.needed if os.path.isfile(folder / name)]
        for name in names:
            with contextlib.suppress(OSError, BadInput):
                needed = read_elf(folder / name).needed
                names += [further for further in needed if further not in names and os.path.isfile(folder / further)]
        return [folder / name for name in names]


def _links_any(elf: Elf, patterns: tuple[str, ...]) -> bool:
    return any(matches_any(name, patterns) for name in elf.needed)


def _existing(folder: Path, patterns: Iterable[str]) -> list[Path]:
    return [folder / path for pattern in patterns for path in sorted(glob.glob(pattern, root_dir=folder))]


def _defined(header: Path, macros: Iterable[str]) -> list[str]:
    """The numbers, quoted or not, of those macros that a header defines."""
    text = text_or_nothing(header)
    matches = (re.search(rf'define[ \t]+{macro}[ \t]+"?(\d{{1,9}}(?:\.\d{{1,9}})*)', text) for macro in macros)
    return [match[1] for match in matches if match]


def _header(folder: Path, rule: Mpi) -> tuple[Path | None, str | None]:
    """The folder of this implementation's mpi.h, and the version in it."""
    for include in _existing(folder, rule.includes):
        if numbers := _defined(include / "mpi.h", rule.macros):
            return Path(os.path.realpath(include)), ".".join(numbers)
    return None, None


def _gpu_runtime(folder: Path, include: Path | None, elf: Elf, rule: Mpi) -> Runtime | None:
    """The kind of GPU whose buffers it takes, or CPU for none. None if its files do not say."""
    headers = _existing(include, rule.gpu_headers) if include else []
    stated = {
        kind: number
        for kind, macro in rule.gpu_macros.items()
        for file in headers
        for number in _defined(file, [macro])
    }
    kinds = [kind for kind, number in stated.items() if number != "0"]
    kinds += [kind for kind, patterns in rule.gpu_files.items() if _existing(folder, patterns)]
    kinds += [kind for kind, patterns in rule.gpu_links.items() if _links_any(elf, patterns)]
    if kinds:
        return Runtime(kinds[0])
    # Without its header, it could be a relative that loads its GPU support in another way.
    return CPU if stated or (rule.gpu_links and include) else None


def _launcher(folder: Path, rule: Mpi) -> list[Path]:
    prefixes = folder.parents[: 1 if folder.name in _LIBRARY_FOLDERS else 2]
    programs = [prefix / "bin" / name for prefix in prefixes for name in rule.launchers]
    return list(filter(os.path.isfile, programs))[:1]
