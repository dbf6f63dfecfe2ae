"""`damaged-files`: installed files that are missing or unreadable, or differ from what their package recorded."""

import json
import os
import re
import shlex
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from gpuresolve.binary.elf import read_elf
from gpuresolve.doctor.distribution import SHARED_OBJECT
from gpuresolve.doctor.findings import Finding, Remedy, error_if
from gpuresolve.doctor.inventory import Inventory
from gpuresolve.host.distributions import read_info
from gpuresolve.host.environment import SCRIPTS
from gpuresolve.rules.local import LAYOUTS
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import text_or_nothing
from gpuresolve.util.record_file import RecordFile, has_digest
from gpuresolve.util.wording import listing

CODE = "damaged-files"

_CODE_FILE = re.compile(r"\.(?:py|so(?:\.\d+)*)$")
_LIBRARY = re.compile(r"lib[\w+-]+\.so(?:\.\d+)*")
#: What people prune from images, and what several packages write to the top of site-packages by mistake.
_PRUNED = re.compile(r"(?:^|/)(?:tests?|examples?|samples?|benchmarks?|docs?|include|__pycache__)/")


@dataclass(frozen=True, eq=False)
class _Manifest:
    """A package, and the files that its RECORD or its conda record lists."""

    name: str
    title: str
    root: Path
    record: Path
    #: The size and SHA-256 of each path, which is relative to `root`. The digest is empty if none is recorded.
    files: dict[str, tuple[int, str]]
    conda: bool = False
    #: The ends of the paths at which frameworks look for its programs and data, such as `bin/ptxas`.
    tools: tuple[str, ...] = ()

    @cached_property
    def libraries_named(self) -> set[str]:
        """Those that its remaining libraries link, and those that its Python code mentions, as for ctypes."""
        names: set[str] = set()
        for path in (self.root / path for path in self.files if not _PRUNED.search(path)):
            with suppress(BadInput):
                is_python = path.suffix == ".py"
                names.update(_LIBRARY.findall(text_or_nothing(path)) if is_python else read_elf(path).needed)
        return names


def damaged_files(reported: Collection[str], inventory: Inventory) -> Iterator[Finding]:
    """Compare the sizes of modules and libraries with the records. `verify` compares every file's hash."""
    environment, verify = inventory.environment, inventory.verify
    if environment.is_interrupted or not (environment.is_venv or environment.is_conda):
        return  # A system's package manager splits and patches packages without correcting their RECORD.
    manifests = [*_wheels(inventory, verify), *_conda_packages(environment.prefix, verify)]
    for package in manifests:
        if package.name not in reported:
            states = {path: state for path in package.files if (state := _state(path, package, manifests, inventory))}
            if states:
                yield _finding(package, states, inventory)


def unreadable_configuration(inventory: Inventory) -> Iterator[Finding]:
    config = inventory.environment.prefix / "pyvenv.cfg"
    if inventory.environment.is_venv and not os.access(config, os.R_OK):
        message = f"{config} is unreadable, so the environment's Python does not start for this user."
        yield Finding(CODE, "error", message, shlex.join(["chmod", "a+r", str(config)]))


def unreadable_packages(inventory: Inventory) -> Iterator[Finding]:
    """Every other check passes over a package whose name or list of files cannot be read."""
    environment, names = inventory.environment, []
    # A folder that may not be listed raises here, where elsewhere it looks empty or seems to lack Python.
    with suppress(FileNotFoundError):
        os.listdir(environment.prefix / "conda-meta")
    with suppress(FileNotFoundError):
        names = os.listdir(environment.site_packages if environment.python else environment.prefix / SCRIPTS)
    readable = {package.info.name for package in inventory.distributions if package.record.is_readable}
    for name in sorted(name for name in names if name.endswith(".dist-info") and name not in readable):
        info = environment.site_packages / name
        # An uninstall can leave an empty folder behind, and some package managers leave RECORD out.
        is_installed = os.path.lexists(info / "RECORD") or not os.access(info, os.R_OK)
        if is_installed and not (read_info(info) and RecordFile(info).is_readable):
            message = f"The METADATA or RECORD in {info} cannot be read, so this package was not checked."
            yield Finding("unchecked", "warning", message, "")


def _wheels(inventory: Inventory, verify: bool) -> Iterator[_Manifest]:
    for distribution in inventory.distributions:
        is_own = distribution.site.is_relative_to(inventory.environment.prefix)
        if is_own and not (distribution.conda or distribution.stand_in):
            record, layout = distribution.record, inventory.rules[LAYOUTS].get(distribution.key or "")
            tools = (*layout.tools, *layout.tools_before_merge) if layout else ()
            rows = record.rows() if verify or tools else record.rows(".so") + record.rows(".py")
            files = {
                path: (int(size), digest if digest.startswith("sha256=") else "")
                for path, digest, size in rows
                if size.isdecimal() and len(size) < 20 and _is_checked(path, verify or path.endswith(tools))
            }
            yield _Manifest(distribution.name, str(distribution), distribution.site, record.path, files, tools=tools)


def _conda_packages(prefix: Path, verify: bool) -> Iterator[_Manifest]:
    for record in sorted(prefix.glob("conda-meta/*.json")):
        fields = json.loads(record.read_bytes())
        entries = (fields.get("paths_data") or {}).get("paths", ())
        infos = (path for path in fields.get("files", ()) if path.endswith(("-info/METADATA", "-info/PKG-INFO")))
        # pip leaves conda's record behind when it replaces or removes a package.
        if all(os.path.isfile(prefix / path) for path in infos):
            files = {
                entry["_path"]: (entry["size_in_bytes"], entry.get("sha256") or "")
                for entry in entries
                if _is_linked_unchanged(entry) and _is_checked(entry["_path"], verify)
            }
            yield _Manifest(fields["name"], f"{fields['name']} {fields['version']}", prefix, record, files, conda=True)


def _is_linked_unchanged(entry: dict[str, Any]) -> bool:
    """Not a link, a generated script, or a file into which the prefix is written."""
    is_plain = entry.get("path_type") == "hardlink" and not entry.get("prefix_placeholder")
    # micromamba records no placeholder, only the hash that the file got.
    is_rewritten = entry.get("sha256_in_prefix") not in (None, entry.get("sha256"))
    return is_plain and not is_rewritten and isinstance(entry.get("size_in_bytes"), int)


def _is_checked(path: str, verify: bool) -> bool:
    """Whether to compare a file with its record. Installers rewrite scripts, bytecode and metadata."""
    is_rewritten = path.startswith(("../", "/")) or path.endswith(".pyc") or "-info/" in path
    return not is_rewritten and "\0" not in path and (verify or path.endswith(".py") or bool(_CODE_FILE.search(path)))


def _state(path: str, package: _Manifest, manifests: list[_Manifest], inventory: Inventory) -> str | None:
    """What is wrong with a file, if anything: it is `missing`, `unreadable` or `changed`."""
    root, (size, digest), verify = f"{package.root}{os.sep}", package.files[path], inventory.verify
    try:
        status = os.stat(root + path)
        if not (stat.S_ISREG(status.st_mode) and (status.st_mode & stat.S_IROTH or os.access(root + path, os.R_OK))):
            return "unreadable"
        if status.st_size == size:
            is_changed = verify and digest and not has_digest(root + path, digest)
        else:
            # Some wheels are published with a wrong RECORD. A file that is older than it is as it was installed.
            is_changed = verify or status.st_mtime_ns >= package.record.stat().st_mtime_ns
    except (FileNotFoundError, NotADirectoryError):
        # An uninstall takes with it an empty `__init__.py` that other packages share.
        return "missing" if verify or (size and _is_needed(path, package, inventory)) else None
    except OSError:
        return "unreadable"
    return "changed" if is_changed and not _is_shared(path, package, manifests) else None


def _is_needed(path: str, package: _Manifest, inventory: Inventory) -> bool:
    """Whether a missing file matters. Images drop tests, unused libraries, and sources that have bytecode."""
    name = os.path.basename(path)
    if _PRUNED.search(path):
        return False
    if name.endswith(".py"):
        return not os.path.exists(f"{package.root / path}c")
    if path.endswith(package.tools) or not name.startswith("lib") or ".cpython-" in name or ".abi3." in name:
        return True
    # The simulation of the loader tells whether one of a GPU vendor's libraries is missed.
    return not inventory.families.key(name) and name in package.libraries_named


def _is_shared(path: str, package: _Manifest, manifests: list[_Manifest]) -> bool:
    """Whether another package lists the path too, so that the file may well be that one's."""
    absolute = f"{package.root}{os.sep}{path}"
    neighbours = (neighbour for neighbour in manifests if neighbour is not package)
    return any(absolute.removeprefix(f"{neighbour.root}{os.sep}") in neighbour.files for neighbour in neighbours)


def _finding(package: _Manifest, states: dict[str, str], inventory: Inventory) -> Finding:
    parts = [
        f"{listing(paths, limit=2)} {'is' if len(paths) == 1 else 'are'} {state}"
        for state in ("missing", "unreadable", "changed")
        if (paths := [path for path in states if states[path] == state])
    ]
    message = f"{package.title} is not as it was installed in {package.root}: {', and '.join(parts)}."
    is_broken = any(_breaks(path, state, package, inventory) for path, state in states.items())
    distribution = inventory.named(package.name)
    is_needed = distribution and distribution.key and not distribution.optional
    remedy = Remedy(reinstall=(package.name,), conda=package.conda)
    return Finding(CODE, error_if(is_broken and is_needed), message, "", (package.name,), remedy=remedy)


def _breaks(path: str, state: str, package: _Manifest, inventory: Inventory) -> bool:
    """People patch modules and strip libraries on purpose, but a library that keeps its size and changes is corrupt."""
    size, _ = package.files[path]
    if state != "changed":
        return bool(size and _CODE_FILE.search(path) and not _PRUNED.search(path))
    if not SHARED_OBJECT.search(path):
        return False
    file = inventory.disk.file(f"{package.root}/{path}")
    return file is None or file.size == size
