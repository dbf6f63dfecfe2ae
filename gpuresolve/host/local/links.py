"""What a stand-in puts into an environment: links where the wheel's files would be, and a dist-info.

The loader does not resolve a link before it expands `$ORIGIN`, so a linked library searches the environment just as
the wheel's would. It does know a file by its inode, so a library that has several links is still loaded once.
"""

import glob
import json
import os
import platform
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from packaging.version import Version

from gpuresolve.binary.forwarder import forwarder
from gpuresolve.compat.mpi import launcher_of
from gpuresolve.compat.stand_in import stand_in_requirements
from gpuresolve.model.plan import Package
from gpuresolve.model.target import LocalLibrary
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.local import (
    LAYOUTS,
    distribution_for,
    is_merged,
    is_whole_toolkit,
    layouts_of,
    stem_of,
    wheel_folders,
)
from gpuresolve.rules.mpi import MPIS
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import check_format, read_json
from gpuresolve.util.schema import decode, encode

#: In the dist-info: the library that stands in.
RECORD_NAME = "gpuresolve-local.json"
FORMAT = 1

_PRELOAD = """\
import contextlib, ctypes, os

for name in {names}:
    with contextlib.suppress(OSError):
        ctypes.CDLL(os.path.join(os.path.dirname(__file__), "lib", name))
"""

Links = Iterator[tuple[str, str]]


def stand_in_files(package: Package, rules: Rules) -> tuple[dict[str, bytes], dict[str, str]]:
    """The files, RECORD excepted, and the links, both by their path in site-packages."""
    library = package.local
    if library and library.name in rules[MPIS]:
        return _dist_info(package, library, rules) | _mpi_forwarder(library, rules), {}
    if not (library and library.name in rules[LAYOUTS] and library.build.runtime and library.build.runtime.release):
        raise BadInput(f"{package.name} is marked as local, but names no library that can stand in for it")
    files = _dist_info(package, library, rules)
    if is_whole_toolkit(library.name, rules):
        if package.name != library.name:
            return files, {}
        return files | (_rocm_sdk(package) if library.name == "rocm" else {}), dict(_toolkit_links(library, rules))
    major = library.build.runtime.release[0]
    links: dict[str, str] = {}
    for folder in wheel_folders(library.name, major, rules):
        links |= {f"{folder}/{path}": target for path, target in _own_links(library, major, rules)}
        links = dict(_needed_links(folder, library.name, major, rules)) | links
        # JAX and TensorFlow's guide find the folders of single wheels through `__file__`.
        if (code := _preloading(library, rules)) or not is_merged(library.name, major, rules):
            files[f"{folder}/__init__.py"] = code.encode()
    return files, links


def _mpi_forwarder(library: LocalLibrary, rules: Rules) -> dict[str, bytes]:
    """A tiny library in the prefix's `lib` that loads the MPI. A link would keep the soname and change `$ORIGIN`."""
    soname = rules[MPIS][library.name].soname
    paths = [file for file in library.files if file != launcher_of(library)]
    return {f"../../{soname}": forwarder(soname, paths, platform.machine())}


def _preloading(library: LocalLibrary, rules: Rules) -> str:
    """Code for `__init__.py` that preloads what the library opens by soname. JAX imports the package first."""
    names = [os.path.basename(file) for file in library.files if stem_of(file) in rules[LAYOUTS][library.name].preloads]
    return _PRELOAD.format(names=ascii(names)) if names else ""


def recorded_library(info: Path) -> LocalLibrary | None:
    """The library behind an installed dist-info, if that is a stand-in's."""
    file = info / RECORD_NAME
    if not file.is_file():
        return None
    record = decode(dict[str, Any], read_json(file), file)
    check_format(record.get("format"), FORMAT, file)
    return decode(LocalLibrary, record.get("library"), file, "library")


def _dist_info(package: Package, library: LocalLibrary, rules: Rules) -> dict[str, bytes]:
    version = Version(package.version)
    metadata = ["Metadata-Version: 2.2", f"Name: {package.name}", f"Version: {version}"]
    metadata += [f"Summary: Links to the installed {library.name} {Version(library.version)}"]
    requires = () if library.name in rules[MPIS] else stand_in_requirements(package.name, version, library, rules)
    metadata += [f"Requires-Dist: {line}" for line in requires]
    metadata += ["Provides-Extra: libraries"] if package.name == "rocm" else []
    texts = {
        "METADATA": "\n".join(metadata),
        "WHEEL": "Wheel-Version: 1.0\nGenerator: gpuresolve\nRoot-Is-Purelib: true\nTag: py3-none-any",
        RECORD_NAME: json.dumps({"format": FORMAT, "library": encode(library)}, indent=2),
    }
    info = f"{package.name.replace('-', '_')}-{version}.dist-info"
    return {f"{info}/{name}": f"{text}\n".encode() for name, text in texts.items()}


def _own_links(library: LocalLibrary, major: int, rules: Rules) -> Links:
    layout, main = rules[LAYOUTS][library.name], Path(library.path)
    yield from ((f"lib/{os.path.basename(file)}", file) for file in library.files)
    if layout.opens_full_names:
        # Otherwise a system copy of the same version, for another CUDA major, would answer to these names.
        whole = ".".join(map(str, Version(library.version).release[:3]))
        yield from ((f"lib/{stem_of(file)}.so.{whole}", file) for file in library.files[1:])
    yield from _matching("lib", main.parent, layout.members)
    if library.include and layout.header:
        headers = (layout.header,) if layout.headers is None else layout.headers
        yield from _matching("include", Path(library.include), headers)
    for tool in (*layout.tools, *(() if is_merged(library.name, major, rules) else layout.tools_before_merge)):
        if prefix := next((prefix for prefix in main.parents[:4] if (prefix / tool).is_file()), None):
            yield tool, str(prefix / tool)


def _matching(place: str, folder: Path, patterns: Iterable[str]) -> Links:
    """Links to the matching files. None leads to a folder, since a later wheel would be written through it."""
    for pattern in patterns:
        names = sorted(glob.glob(pattern, root_dir=folder, recursive=True))
        yield from ((f"{place}/{name}", str(folder / name)) for name in names if (folder / name).is_file())


def _needed_links(folder: str, key: str, major: int, rules: Rules) -> Links:
    """Links to its dependencies. A local library searches only its own folder, and a wheel's searches theirs too."""
    for needed in rules[LAYOUTS][key].needs:
        layout, homes = rules[LAYOUTS][needed], wheel_folders(needed, major, rules)
        if (number := layout.so_number(major)) and distribution_for(needed, major, rules) and folder not in homes:
            way = "../" * (len(PurePosixPath(folder).parts) + 1) + homes[0]
            for name in (f"{stem}.so.{number}" for stem in (*layout.stems, *layout.complete_with)):
                yield f"{folder}/lib/{name}", f"{way}/lib/{name}"


def _toolkit_links(library: LocalLibrary, rules: Rules) -> Links:
    place = f"{rules[LAYOUTS][library.name].folders[0]}/lib"
    for file in map(Path, library.files):
        yield f"{place}/{file.name}", str(file)
        for layout in layouts_of(library.name, rules).values():
            if stem_of(file) in layout.stems:
                yield from _matching(place, file.parent, layout.members)


def _rocm_sdk(package: Package) -> dict[str, bytes]:
    from importlib import resources

    source = resources.files("gpuresolve.host.local").joinpath("rocm_sdk.py").read_bytes()
    return {"rocm_sdk/__init__.py": source + f"\n\n__version__ = {Version(package.version).public!r}\n".encode()}
