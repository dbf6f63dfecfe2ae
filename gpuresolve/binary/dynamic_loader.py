"""A model of glibc's dynamic loader: which file a process would get for each name. Nothing is really loaded."""

import os
import re
from collections import deque
from collections.abc import Collection, Iterator
from functools import cached_property

from gpuresolve.binary.elf import Elf, read_elf
from gpuresolve.binary.loader_path import LoaderPath
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput

#: Device and inode, by which the loader knows a file that it already has under another name.
Identity = tuple[int, int]

BY_PATH = "its path"
_ORIGIN = re.compile(r"\$ORIGIN\b|\$\{ORIGIN\}")


@dataclass(frozen=True)
class SharedObject:
    """An ELF file on disk."""

    #: The folder is resolved and the name is not, since `$ORIGIN` is the folder that holds a link.
    path: str
    identity: Identity
    size: int
    elf: Elf

    @cached_property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def is_module(self) -> bool:
        """Whether it is a Python extension module by its name."""
        return ".cpython-" in self.name or ".abi3." in self.name

    @cached_property
    def real_path(self) -> str:
        return os.path.realpath(self.path)


@dataclass(frozen=True, eq=False)
class LoadedObject:
    """A shared object in a process."""

    file: SharedObject
    #: The part of the search that found it: "RPATH", "LD_LIBRARY_PATH", "ld.so.cache"...
    found_via: str
    #: The object that asked for it first.
    parent: "LoadedObject | None" = None

    @property
    def root(self) -> "LoadedObject":
        return self.parent.root if self.parent else self


@dataclass(frozen=True)
class Lookup:
    """One search for a library: its name, the object that needs it, and the result."""

    name: str
    by: LoadedObject
    found: LoadedObject | None
    #: It is opened by name as the program runs, and not linked.
    opened: bool = False


class LibraryFiles:
    """The shared objects on disk and the system's search path, which all simulated processes share."""

    def __init__(self, loader_path: LoaderPath, on_target_only: Collection[str] = ()) -> None:
        self.loader_path = loader_path
        #: Names that the target has and this machine lacks. They are taken as found, and not followed.
        self.on_target_only = on_target_only
        self._files: dict[str, SharedObject | None] = {}
        self._folders: dict[str, str | None] = {}
        self._search_lists: dict[str, tuple[str, ...]] = {}

    def file(self, path: str) -> SharedObject | None:
        """None unless it is a readable ELF file. Each is read once."""
        if path not in self._files:
            folder, name = os.path.split(path)
            resolved = self._folder(folder)
            if resolved is not None and resolved != folder:
                self._files[path] = self.file(os.path.join(resolved, name))
            else:
                self._files[path] = self._read(path) if resolved else None
        return self._files[path]

    def folders_of(self, file: SharedObject) -> tuple[str, ...]:
        """The folders that exist of its RUNPATH, or failing that of its RPATH."""
        if file.path not in self._search_lists:
            origin = os.path.dirname(file.path)
            written = dict.fromkeys(file.elf.runpath or file.elf.rpath)
            folders = (self._folder(_ORIGIN.sub(lambda _: origin, folder)) for folder in written)
            self._search_lists[file.path] = tuple(dict.fromkeys(filter(None, folders)))
        return self._search_lists[file.path]

    def _folder(self, path: str) -> str | None:
        if path not in self._folders:
            self._folders[path] = os.path.realpath(path) if os.path.isdir(path or ".") else None
        return self._folders[path]

    def _read(self, path: str) -> SharedObject | None:
        try:
            status, elf = os.stat(path), read_elf(path)
        except (OSError, BadInput):
            return None
        return SharedObject(path, (status.st_dev, status.st_ino), status.st_size, elf)


class Process:
    """The objects that one process has loaded, and every name that they asked for."""

    def __init__(self, disk: LibraryFiles, program: SharedObject | None = None) -> None:
        self.disk = disk
        self.loaded: dict[Identity, LoadedObject] = {}
        self.lookups: list[Lookup] = []
        #: Where the program itself looks for a name once the loader has failed.
        self.fallback_paths: dict[str, str] = {}
        self._by_name: dict[str, LoadedObject] = {}
        self._program = LoadedObject(program, BY_PATH) if program else None
        for name in re.findall(r"[^\s:]+", disk.loader_path.environ.get("LD_PRELOAD", "")):
            if found := next(self.search(name, None), None):
                self.load(found.file, "LD_PRELOAD")
        if self._program:
            self._link(self._program)

    def load(self, file: SharedObject, step: str = BY_PATH) -> LoadedObject:
        """`dlopen` with a path. This brings in the file even if another of the same soname is loaded."""
        return self.loaded.get(file.identity) or self._link(LoadedObject(file, step))

    def open(self, name: str, by: LoadedObject) -> LoadedObject | None:
        """`dlopen` with a bare name."""
        found = self._look_up(name, by, opened=True)
        return found if not found or found.file.identity in self.loaded else self._link(found)

    def search(self, name: str, by: LoadedObject | None) -> Iterator[LoadedObject]:
        """Every file that a search passes, the winner first. Like the loader, it skips files for another CPU."""
        for path, step in self._places(name, by):
            file = self.disk.file(path)
            if file and (by is None or file.elf.machine == by.file.elf.machine):
                yield LoadedObject(file, step, by)

    def _places(self, name: str, by: LoadedObject | None) -> Iterator[tuple[str, str]]:
        if "/" in name:
            yield _ORIGIN.sub(lambda _: os.path.dirname(by.file.path) if by else "", name), BY_PATH
            return
        system = self.disk.loader_path
        runpath = by and by.file.elf.runpath
        if not runpath:
            yield from ((f"{folder}/{name}", "RPATH") for folder in self._inherited_rpath(by))
        yield from ((f"{folder}/{name}", "LD_LIBRARY_PATH") for folder in system.path_folders)
        if by and runpath:
            yield from ((f"{folder}/{name}", "RUNPATH") for folder in self.disk.folders_of(by.file))
        yield from ((str(path), "ld.so.cache") for path in system.cache.get(name, ()))
        yield from ((f"{folder}/{name}", "the default folders") for folder in system.default_folders)
        if name in self.fallback_paths:
            yield self.fallback_paths[name], BY_PATH

    def _inherited_rpath(self, by: LoadedObject | None) -> Iterator[str]:
        """An RPATH, unlike a RUNPATH, also serves everything that is loaded on its object's behalf."""
        chain = []
        while by:
            chain.append(by)
            by = by.parent
        for holder in filter(None, (*chain, self._program)):
            if not holder.file.elf.runpath:
                yield from self.disk.folders_of(holder.file)

    def _look_up(self, name: str, by: LoadedObject, *, opened: bool = False) -> LoadedObject | None:
        if name in self.disk.on_target_only:
            return None
        found = self._by_name.get(name) or next(self.search(name, by), None)
        if found:
            found = self._by_name[name] = self.loaded.get(found.file.identity, found)
        self.lookups.append(Lookup(name, by, found, opened))
        return found

    def _link(self, first: LoadedObject) -> LoadedObject:
        """Breadth first, so that an object's own needs are settled before those of its dependencies."""
        waiting = deque([self._add(first)])
        while waiting:
            by = waiting.popleft()
            for name in by.file.elf.needed:
                found = self._look_up(name, by)
                if found and found.file.identity not in self.loaded:
                    waiting.append(self._add(found))
        return first

    def _add(self, new: LoadedObject) -> LoadedObject:
        self.loaded[new.file.identity] = new
        if new.file.elf.soname:
            self._by_name.setdefault(new.file.elf.soname, new)
        return new
