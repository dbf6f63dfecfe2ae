"""Tells which libraries a folder holds, from file names and small files alone."""

import contextlib
import dataclasses
import fnmatch
import glob
import os
import platform
import stat
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.version import Version

from gpuresolve.binary.elf import read_elf
from gpuresolve.binary.loader_path import is_stub
from gpuresolve.host.local import versions
from gpuresolve.host.local.places import FolderSearch, LibraryFolder, glob_folders
from gpuresolve.model.build import Build, Runtime
from gpuresolve.model.target import LocalLibrary
from gpuresolve.rules.hardware import majors
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.local import LAYOUTS, TOOLKITS, Layout, distributions_of, is_whole_toolkit, layouts_of, stem_of
from gpuresolve.util.errors import BadInput

# A stub that was copied out of its folder still says what it is when it is called.
_STUB_TEXT = b"using the stub version of"
_STUB_BYTES = 2 << 20


@dataclasses.dataclass(frozen=True)
class _LibraryFile:
    """One file, and the names that it has in a folder."""

    #: The name that the loader asks for, and the longest one.
    soname: str
    full_name: str

    @property
    def stem(self) -> str:
        return stem_of(self.soname)

    @property
    def major(self) -> int | None:
        number = versions.in_name(self.soname)
        return number.major if number else None


class LibraryIdentifier:
    """Identifies the libraries in a folder. Their `build` holds only a runtime, and only where names tell it."""

    def __init__(self, search: FolderSearch, rules: Rules) -> None:
        self._search, self._rules = search, rules
        self._layouts, self._toolkits = rules[LAYOUTS], rules[TOOLKITS]
        self._releases: dict[tuple[Path, str], list[Version]] = {}
        self._includes: dict[tuple[Path, str], list[Path]] = {}

    def libraries(self, place: LibraryFolder) -> Iterator[LocalLibrary]:
        # A toolkit is listed before its parts, and they before the libraries that are released apart from it.
        anchors = {toolkit.anchor for toolkit in self._toolkits.values()}
        for key, layout in sorted(self._layouts.items(), key=lambda pair: (pair[0] not in anchors, not pair[1].part)):
            for main in self._library_files(place.folder, layout.stems):
                if _is_usable(place.folder / main.soname) and (library := self._library(key, layout, main, place)):
                    yield from self._with_toolkit(library, layout, place)

    def _with_toolkit(self, library: LocalLibrary, layout: Layout, place: LibraryFolder) -> Iterator[LocalLibrary]:
        is_anchor = library.name == self._toolkits[layout.toolkit].anchor
        major = library.build.runtime.release[0] if library.build.runtime else None
        if is_anchor and (release := self._release(place, layout, major)):
            files = library.files if library.name == layout.toolkit else ()
            runtime = Runtime(layout.toolkit, release.release[:2])
            build, root = Build(runtime), str(place.prefix)
            yield LocalLibrary(layout.toolkit, str(release), root, place.via, None, build, files, library.include)
            yield from self._programs(runtime, place)
        if library.name != layout.toolkit:
            yield library

    def _programs(self, runtime: Runtime, place: LibraryFolder) -> Iterator[LocalLibrary]:
        for key, layout in layouts_of(runtime.kind, self._rules).items():
            if layout.program and os.path.isfile(path := place.prefix / layout.program):
                version = versions.in_manifest(place.prefix, layout.manifest) or runtime.number
                yield LocalLibrary(key, str(version), str(path), place.via, build=Build(runtime))

    def _library(self, key: str, layout: Layout, main: _LibraryFile, place: LibraryFolder) -> LocalLibrary | None:
        companions = self._companions(place.folder, layout, main)
        if main.major is None or set(layout.complete_with) - {companion.stem for companion in companions}:
            return None
        runtime = self._runtime(layout, main, place)
        version, include = self._version(key, layout, main, place, runtime)
        files = tuple(str(place.folder / library.soname) for library in (main, *companions))
        headers = str(include) if include else None
        return LocalLibrary(key, str(version), files[0], place.via, main.soname, Build(runtime), files, headers)

    def _library_files(self, folder: Path, stems: Sequence[str]) -> list[_LibraryFile]:
        """One file for each soname, the newest first. Older copies that the soname does not link to are skipped."""
        names: dict[tuple[int, int], list[str]] = defaultdict(list)
        listing = self._search.listing(folder)
        for pattern in stems:
            matching = fnmatch.filter(listing, pattern) if glob.has_magic(pattern) else [pattern]
            for name in (name for stem in matching for name in listing.get(stem, ())):
                if name.endswith(".so") or versions.in_name(name):
                    with contextlib.suppress(OSError):
                        if stat.S_ISREG((status := os.stat(os.path.join(folder, name))).st_mode):
                            names[status.st_dev, status.st_ino].append(name)
        objects = []
        for spellings in names.values():
            numbered = sorted((name for name in spellings if not name.endswith(".so")), key=len) or spellings
            objects.append(_LibraryFile(numbered[0], numbered[-1]))
        sonames = [item.soname for item in objects]
        kept = [item for item in objects if not any(_is_superseded(item.soname, soname) for soname in sonames)]
        return sorted(kept, key=lambda item: (-(item.major or 0), item.soname))

    def _companions(self, folder: Path, layout: Layout, main: _LibraryFile) -> list[_LibraryFile]:
        """The library's other files. Where two majors share a folder, each takes the files with its own number."""
        objects = self._library_files(folder, layout.also)
        other_majors = {sibling.major for sibling in self._library_files(folder, [main.stem])} - {main.major}
        numbered = {*layout.complete_with, *(library.stem for library in objects if library.major == main.major)}
        return [
            library
            for library in objects
            if library.major == main.major or not (library.major in other_majors or library.stem in numbered)
        ]

    def _runtime(self, layout: Layout, main: _LibraryFile, place: LibraryFolder) -> Runtime | None:
        if not layout.part and not is_whole_toolkit(layout.toolkit, self._rules):
            return None
        known = set(majors(layout.toolkit, self._rules))
        if main.major is not None and layout.so.get(layout.toolkit) == "{major}":
            known.add(main.major)
        possible = [major for major in known if (layout.so_number(major) or "").partition(".")[0] == str(main.major)]
        for major in sorted(possible, reverse=True) if possible else (None,):
            if release := self._release(place, layout, major):
                return Runtime(layout.toolkit, release.release[:2])
        return Runtime(layout.toolkit, (possible[0],)) if len(possible) == 1 else None

    def _release(self, place: LibraryFolder, layout: Layout, major: int | None) -> Version | None:
        """The release of the toolkit that a folder belongs to, if it is of this major."""
        key = place.prefix, layout.toolkit
        if key not in self._releases:
            toolkit = self._toolkits[layout.toolkit]
            homes = (place.prefix, *glob_folders(place.prefix, toolkit.home, toolkit))
            self._releases[key] = next(filter(None, (self._stated(home, layout.toolkit) for home in homes)), [])
        return next((release for release in self._releases[key] if major in (None, release.major)), None)

    def _stated(self, prefix: Path, name: str) -> list[Version]:
        toolkit = self._toolkits[name]
        stated = [versions.release_of(prefix, name, toolkit)]
        for folder in (prefix, *glob_folders(prefix, toolkit.folders, toolkit)):
            for anchor in self._library_files(folder, self._layouts[toolkit.anchor].stems):
                number = versions.in_name(anchor.full_name)
                until = toolkit.anchor_tells_release_before
                if number and len(number.release) > 2 and (until is None or number < until):
                    stated.append(Version(f"{number.major}.{number.minor}"))
        if name == "cuda" and not any(stated):
            stated += map(versions.cudart_release, glob_folders(prefix, toolkit.includes, toolkit))
        return list(filter(None, stated))

    def _version(
        self, key: str, layout: Layout, main: _LibraryFile, place: LibraryFolder, runtime: Runtime | None
    ) -> tuple[Version, Path | None]:
        """The version, and the include folder whose headers do not contradict it."""
        spellings = (main.full_name, os.path.realpath(place.folder / main.soname))
        named = max(filter(None, map(versions.in_name, spellings)), key=lambda number: len(number.release))
        version = named if layout.version_in_name and len(named.release) > 2 else None
        version = version or versions.in_manifest(place.prefix, layout.manifest)
        version = version or versions.in_dist_info(place.prefix, distributions_of(key, self._rules))
        fallback = Version(runtime.number if layout.numbered_like_toolkit and runtime else str(named.major))
        for header, include in self._headers(layout, place):
            # A toolkit's headers can be taken on trust, unless two toolkits share its folders.
            is_trusted = version and layout.part and len(self._library_files(place.folder, [main.stem])) == 1
            stated = None if is_trusted else versions.in_header(header, layout.macros)
            expected = version.release[:2] if version else (named.major,)
            if stated is None or stated.release[: len(expected)] == expected:
                return version or stated or fallback, include
        return version or fallback, None

    def _headers(self, layout: Layout, place: LibraryFolder) -> Iterator[tuple[Path, Path]]:
        key, toolkit = (place.folder, layout.toolkit), self._toolkits[layout.toolkit]
        if key not in self._includes:
            self._includes[key] = list(glob_folders(place.prefix, toolkit.includes, toolkit, place.folder.name))
        for include in self._includes[key] if layout.header else ():
            yield from ((include / name, include) for name in sorted(glob.glob(layout.header or "", root_dir=include)))


def _is_superseded(name: str, sibling: str) -> bool:
    """Whether `name` is an older or unnumbered copy that lies beside `sibling`."""
    return sibling.startswith(f"{name}.") if name.endswith(".so") else name.startswith(f"{sibling}.")


def _is_usable(file: Path) -> bool:
    """Whether the file is a real library for this CPU, and not a stub, and is named by its soname."""
    try:
        elf = read_elf(file)
        if is_stub(file) or elf.machine != platform.machine() or elf.soname not in (None, file.name):
            return False
        return file.stat().st_size > _STUB_BYTES or _STUB_TEXT not in file.read_bytes()
    except (BadInput, OSError):
        return False
