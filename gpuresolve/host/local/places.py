"""The folders in which GPU libraries are looked for, the most deliberate choice first."""

import contextlib
import glob
import os
import platform
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from gpuresolve.binary.loader_path import LoaderPath
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.local import LAYOUTS, TOOLKITS, Toolkit
from gpuresolve.util.dataclass import dataclass

# Spack's modules set these and, by default, not LD_LIBRARY_PATH.
_PREFIX_LISTS = ("CMAKE_PREFIX_PATH", "CONDA_PREFIX")
_FOLDER_LISTS = ("LIBRARY_PATH", "CRAY_LD_LIBRARY_PATH")
_SPACK_TREES = ("opt/spack/*", "opt/spack/*/*")


@dataclass(frozen=True)
class LibraryFolder:
    """A library folder. Both paths have their links resolved, since `/usr/local/cuda` may point elsewhere tomorrow."""

    folder: Path
    prefix: Path
    via: str


def glob_folders(base: Path, patterns: Iterable[str], toolkit: Toolkit, name: str = "") -> Iterator[Path]:
    """The folders that a toolkit's patterns match, the highest number first within each pattern."""
    for pattern in _substituted(patterns, toolkit, name or base.name):
        for match in sorted(glob.glob(pattern, root_dir=base), key=natural_order, reverse=True):
            if os.path.isdir(path := os.path.join(base, match)):
                yield Path(os.path.realpath(path))


def _substituted(patterns: Iterable[str], toolkit: Toolkit, name: str) -> Iterator[str]:
    cpu = platform.machine()
    for pattern in patterns:
        plain = pattern.replace("{multiarch}", f"{cpu}-linux-gnu").replace("{name}", glob.escape(name))
        targets = toolkit.targets.get(cpu, ()) if "{target}" in plain else ("",)
        yield from (plain.replace("{target}", target) for target in targets)


def natural_order(text: str) -> tuple[list[int], str]:
    """A sort key under which `cuda-12.10` follows `cuda-12.9`."""
    return [int(number) for number in re.findall(r"[0-9]+", text)], text


class FolderSearch:
    """Finds the folders that hold GPU libraries. It serves one search, and lists each folder once."""

    def __init__(self, loader: LoaderPath, rules: Rules) -> None:
        self._loader = loader
        self._toolkits, self._layouts = rules[TOOLKITS], rules[LAYOUTS]
        self._stems = {stem for layout in self._layouts.values() for stem in layout.stems}
        self._listings: dict[Path, dict[str, list[str]]] = {}
        self._seen: set[Path] = set()

    def places(self, first: Iterable[Path], in_use: Iterable[Path]) -> list[LibraryFolder]:
        """The folders that hold a GPU library, in the order of preference.

        `first` are prefixes or library folders to put before all others. Those `in_use` follow what the user has named.
        """
        distinct: dict[Path, LibraryFolder] = {}
        for place in self._all(first, in_use):
            if place.folder.is_relative_to(os.path.realpath(self._loader.root)) and self._holds_any(place.folder):
                distinct.setdefault(place.folder, place)
        return list(distinct.values())

    def listing(self, folder: Path) -> dict[str, list[str]]:
        """The names of a folder's shared objects, by what comes before `.so`."""
        if folder not in self._listings:
            stems = self._listings[folder] = {}
            with contextlib.suppress(OSError):
                for name in os.listdir(folder):
                    if ".so" in name:
                        stems.setdefault(name.partition(".so")[0], []).append(name)
        return self._listings[folder]

    def _holds_any(self, folder: Path) -> bool:
        return not self._stems.isdisjoint(self.listing(folder))

    def _all(self, first: Iterable[Path], in_use: Iterable[Path]) -> Iterator[LibraryFolder]:
        toolkits = self._toolkits.values()
        own = [variable for layout in self._layouts.values() for variable in layout.variables]
        variables = [*own, *(variable for toolkit in toolkits for variable in toolkit.variables)]
        named = [(path, variable) for variable in variables for path in self._loader.paths_in(variable)]
        for path, via in [*((path, "the environment") for path in first), *named]:
            yield from self._in_named(path, via)
        for folder in self._loader.path_folders:
            yield from self._in_folder(folder, "LD_LIBRARY_PATH")
        yield from self._of_modules()
        for folder in in_use:
            yield from self._in_named(folder, "the environment")
        yield from self._of_system()
        yield from self._of_spack()

    def _of_system(self) -> Iterator[LibraryFolder]:
        names = (name for name in self._loader.cache if name.partition(".so")[0] in self._stems)
        for folder in dict.fromkeys(path.parent for name in names for path in self._loader.cache[name]):
            yield from self._in_folder(folder, "ld.so.cache")
        for toolkit in self._toolkits.values():
            patterns = (pattern.lstrip("/") for pattern in toolkit.prefixes)
            for prefix in glob_folders(self._loader.root, patterns, toolkit):
                yield from self._in_prefix(prefix, "a usual prefix")
        for name in ("usr/local", "usr"):
            yield from self._in_prefix(self._loader.root / name, "the system's folders")

    def _of_modules(self) -> Iterator[LibraryFolder]:
        for variable in _PREFIX_LISTS:
            for prefix in self._loader.paths_in(variable):
                yield from self._in_prefix(prefix, variable)
        for variable in _FOLDER_LISTS:
            for folder in self._loader.paths_in(variable):
                yield from self._in_folder(folder, variable)
        for folder in self._loader.paths_in("PATH"):
            for program in (folder / toolkit.compiler for toolkit in self._toolkits.values()):
                if os.path.isfile(program):
                    yield from self._in_prefix(Path(os.path.realpath(program)).parent.parent, "PATH")

    def _of_spack(self) -> Iterator[LibraryFolder]:
        """Spack's packages carry their own search paths, so they work without being loaded."""
        for root in self._loader.paths_in("SPACK_ROOT"):
            names = {*self._layouts, *(name for toolkit in self._toolkits.values() for name in toolkit.packages)}
            prefixes = (path for tree in _SPACK_TREES for path in glob.glob(f"{tree}/*-[0-9]*", root_dir=root))
            for path in sorted(prefixes, key=natural_order, reverse=True):
                if re.split(r"-[0-9]", os.path.basename(path))[0] in names:
                    yield from self._in_prefix(root / path, "Spack")

    def _in_named(self, path: Path, via: str) -> Iterator[LibraryFolder]:
        """People set root variables to a prefix or to its library folder."""
        yield from self._in_folder(path, via)
        yield from self._in_prefix(path, via)

    def _in_prefix(self, named: Path, via: str) -> Iterator[LibraryFolder]:
        prefix = Path(os.path.realpath(named))
        if prefix in self._seen or not os.path.isdir(prefix):
            return
        self._seen.add(prefix)
        for toolkit in self._toolkits.values():
            yield from (LibraryFolder(folder, prefix, via) for folder in glob_folders(prefix, toolkit.folders, toolkit))
        for toolkit in self._toolkits.values():
            for related in glob_folders(prefix, toolkit.related, toolkit):
                yield from self._in_prefix(related, via)

    def _in_folder(self, named: Path, via: str) -> Iterator[LibraryFolder]:
        """A library folder leads to the rest of its prefix: CUPTI, for one, is never on the loader's path."""
        folder = Path(os.path.realpath(named))
        if self._holds_any(folder):
            patterns = (p for toolkit in self._toolkits.values() for p in _substituted(toolkit.folders, toolkit, ""))
            depth = next((pattern.count("/") + 1 for pattern in patterns if folder.match(pattern)), 0)
            prefix = folder.parents[depth - 1] if depth else folder
            yield LibraryFolder(folder, prefix, via)
            yield from self._in_prefix(prefix, via)


def loaded_module(prefix: Path, environ: Mapping[str, str]) -> str | None:
    """The loaded module that a prefix is named after, as `/sw/cuDNN/9.10` is after `cuDNN/9.10`."""
    for module in filter(None, environ.get("LOADEDMODULES", "").split(":")):
        words = re.split(r"[/-]", module.lower())[:2]
        if re.search(r"(?<![a-z])" + "[/-]".join(map(re.escape, words)) + r"(?![a-z0-9])", str(prefix).lower()):
            return module
    return None
