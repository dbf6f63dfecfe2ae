"""Where the dynamic loader looks for a library, apart from the folders that an object names itself."""

import os
import platform
import re
import struct
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

# The layout of the cache is that of glibc's dl-cache.h. Before 2.32 an older table comes first.
_MAGIC = b"glibc-ld.so.cache1.1"
_HEADER = struct.Struct("=20sI24x")
_ENTRY = struct.Struct("=iII12x")
_CPU_FLAGS = {"x86_64": 0x0303, "aarch64": 0x0A03, "ppc64le": 0x0503}


class LoaderPath:
    """The search that glibc makes for this process, or for the file tree under `root`.

    The whole order is DT_RPATH, `path_folders`, DT_RUNPATH, `cache`, `default_folders`. Paths include `root`.
    """

    def __init__(self, root: Path | None = None, environ: Mapping[str, str] | None = None) -> None:
        self.root = root or Path("/")
        # This process's variables say nothing about another machine's files.
        self.environ = environ if environ is not None else {} if root else os.environ

    def under_root(self, path: str) -> Path:
        return self.root / os.path.abspath(path).lstrip("/")

    def paths_in(self, variable: str) -> list[Path]:
        """The paths that a variable lists."""
        return [self.under_root(path) for path in self.environ.get(variable, "").split(os.pathsep) if path]

    @cached_property
    def path_folders(self) -> tuple[Path, ...]:
        """LD_LIBRARY_PATH, in which an empty entry is the current folder."""
        text = self.environ.get("LD_LIBRARY_PATH", "")
        return tuple(dict.fromkeys(map(self.under_root, re.split("[:;]", text)))) if text else ()

    @cached_property
    def cache(self) -> Mapping[str, tuple[Path, ...]]:
        """Each name in ld.so.cache with its files for this CPU, the one that the loader takes first."""
        return _Cache(self)

    @cached_property
    def default_folders(self) -> tuple[Path, ...]:
        """Those of the built-in folders of Debian's and Red Hat's loaders that exist."""
        multiarch = f"{platform.machine().replace('ppc64', 'powerpc64')}-linux-gnu"
        names = (f"lib/{multiarch}", f"usr/lib/{multiarch}", "lib64", "usr/lib64", "lib", "usr/lib")
        return tuple(self.root / name for name in names if os.path.isdir(self.root / name))

    def find(self, name: str) -> Path | None:
        """The file that a search for `name` ends at."""
        paths = [folder / name for folder in self.path_folders]
        paths += [*self.cache.get(name, ()), *(folder / name for folder in self.default_folders)]
        return next(filter(os.path.isfile, paths), None)


class _Cache(Mapping[str, tuple[Path, ...]]):
    """Makes paths only for the names asked for, since a desktop's cache has thousands."""

    def __init__(self, loader: LoaderPath) -> None:
        self._loader = loader
        self._entries = _read_cache(loader.root / "etc/ld.so.cache")

    def __getitem__(self, name: str) -> tuple[Path, ...]:
        return tuple(map(self._loader.under_root, self._entries[name]))

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


def _read_cache(file: Path) -> dict[str, list[str]]:
    """A cache that is missing or damaged holds nothing, for the loader as for us."""
    entries: dict[str, list[str]] = {}
    wanted = _CPU_FLAGS.get(platform.machine())
    try:
        data = file.read_bytes()
        table = data[data.index(_MAGIC) :]
        count = _HEADER.unpack_from(table)[1]
        for flags, *offsets in _ENTRY.iter_unpack(table[_HEADER.size : _HEADER.size + count * _ENTRY.size]):
            if wanted in (flags, None):
                name, path = (os.fsdecode(table[start : table.index(0, start)]) for start in offsets)
                entries.setdefault(name, []).append(path)
    except (OSError, ValueError, struct.error):
        return {}
    return entries


def is_stub(path: Path) -> bool:
    """Whether a library is one of the toolkit's link-time stubs, which have the symbols and no code."""
    return any("stubs" in spelling.split(os.sep)[-3:] for spelling in (str(path), os.path.realpath(path)))
