"""Finds the GPU toolkits, GPU libraries and MPIs that are installed on a machine."""

import dataclasses
import glob
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from gpuresolve.binary.loader_path import LoaderPath, is_stub
from gpuresolve.host.local.identify import LibraryIdentifier
from gpuresolve.host.local.mpi import MpiSearch
from gpuresolve.host.local.places import FolderSearch, LibraryFolder, loaded_module
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import LocalLibrary
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.mpi import MPIS
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.reporter import Reporter


@dataclass(frozen=True)
class LibraryFinder:
    settings: Settings
    rules: Rules
    reporter: Reporter
    cache_dir: Path

    def find(
        self,
        root: Path | None = None,
        *,
        coverage: bool = True,
        environ: Mapping[str, str] | None = None,
        first: Sequence[Path] = (),
        first_mpis: Sequence[Path] = (),
    ) -> tuple[LocalLibrary, ...]:
        """Every local library, in the order of preference. Paths are as the machine under `root` would spell them.

        Without `coverage` no device code is read, and a `build` holds at most the runtime.
        """
        loader = LoaderPath(root and Path(os.path.realpath(root)), environ)
        search = FolderSearch(loader, self.rules)
        identifier = LibraryIdentifier(search, self.rules)
        distinct: dict[tuple[str, str, str], LocalLibrary] = {}
        in_use = [] if root else list(_linked_by_stand_ins(self.settings))
        places = search.places(first, _folders(in_use, self.rules))
        for place in _outside_environment(places, self.settings, self.cache_dir):
            if module := loaded_module(place.prefix, loader.environ):
                place = dataclasses.replace(place, via=f"module {module}")
            for library in identifier.libraries(place):
                version = "" if library.soname else library.version
                distinct.setdefault((library.name, os.path.realpath(library.path), version), library)
        libraries = list(distinct.values())
        if coverage and libraries:
            from gpuresolve.host.local.coverage import with_coverage

            libraries = with_coverage(libraries, loader.environ, self.rules, self.reporter, self.cache_dir)
        libraries += MpiSearch(loader, self.rules).libraries(first_mpis, _mpi_files(in_use, self.rules))
        return tuple(_without_root(library, loader.root) if root else library for library in libraries)

    def find_with(self, known: Iterable[LocalLibrary], *prefixes: Path) -> tuple[LocalLibrary, ...]:
        """This machine's libraries, looking first where `known` were found: their modules may not be loaded now."""
        known, rules = list(known), self.rules
        return self.find(first=[*prefixes, *_folders(known, rules)], first_mpis=_mpi_files(known, rules))


def _environment_prefixes(settings: Settings) -> list[str]:
    """The prefixes that a command may mean, the likeliest first."""
    prefixes = (settings.prefix, os.environ.get("VIRTUAL_ENV"), os.environ.get("CONDA_PREFIX"), ".venv")
    return [os.path.realpath(prefix) for prefix in prefixes if prefix]


def _linked_by_stand_ins(settings: Settings) -> Iterator[LocalLibrary]:
    """The libraries that the environment's stand-ins link to, so that they stay when their module is not loaded."""
    for prefix in _environment_prefixes(settings)[: 1 if settings.prefix else None]:
        for info in sorted(glob.glob("lib/python3*/site-packages/*+local.dist-info", root_dir=prefix)):
            from gpuresolve.host.local.links import recorded_library

            yield from filter(None, [recorded_library(Path(prefix, info))])


def _mpi_files(libraries: Iterable[LocalLibrary], rules: Rules) -> list[Path]:
    return [Path(library.path) for library in libraries if library.name in rules[MPIS]]


def _folders(libraries: Iterable[LocalLibrary], rules: Rules) -> list[Path]:
    """The folders of the GPU libraries. For a compiler, which has no library folder, its prefix is used."""
    for_gpus = (library for library in libraries if library.name not in rules[MPIS])
    files = (file for library in for_gpus for file in library.files or [os.path.dirname(library.path)])
    return list(map(Path, dict.fromkeys(map(os.path.dirname, files))))


def _outside_environment(places: list[LibraryFolder], settings: Settings, cache_dir: Path) -> Iterator[LibraryFolder]:
    """Drop stubs and the environment's own wheels, which `env` puts on the search paths and are no local installs."""
    own = _environment_prefixes(settings)
    linker_names = os.path.realpath(cache_dir / "local")
    for place in places:
        in_wheel = "site-packages" in place.folder.parts and any(map(place.folder.is_relative_to, own))
        if not (in_wheel or is_stub(place.folder) or place.folder.is_relative_to(linker_names)):
            yield place


def _without_root(library: LocalLibrary, root: Path) -> LocalLibrary:
    def absolute(path: str) -> str:
        return str("/" / Path(path).relative_to(root)) if Path(path).is_relative_to(root) else path

    return dataclasses.replace(
        library,
        path=absolute(library.path),
        files=tuple(map(absolute, library.files)),
        include=library.include and absolute(library.include),
    )
