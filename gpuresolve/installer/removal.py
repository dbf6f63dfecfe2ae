"""Finds the files to remove with a distribution, and those to restore for others that share its paths."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.tags import Tag, parse_tag
from packaging.utils import InvalidSdistFilename, InvalidWheelFilename, parse_sdist_filename, parse_wheel_filename

from gpuresolve.host.distributions import conda_files, recorded_files, recorded_origin, wheel_tags
from gpuresolve.host.environment import is_protected
from gpuresolve.installer.transaction import is_within, real_roots
from gpuresolve.model.plan import Artifact, Plan
from gpuresolve.model.request import Installed
from gpuresolve.util.errors import BadInput, Fault
from gpuresolve.util.record_file import has_digest

if TYPE_CHECKING:
    from gpuresolve.fetch.cache.store import Store
    from gpuresolve.fetch.pypi.indexes import Indexes

#: What follows a module's name, which may itself hold dots.
_BYTECODE_SUFFIX = re.compile(r"\.(cpython|pypy)-?\d+.*|\.pyc$")
_STANDARD_LIBRARY = re.compile(r"(lib(64)?/python[\d.]+t?|Lib|DLLs)(?!/(site|dist)-packages/)(/.*)?")


@dataclass
class Removal:
    """What uninstalling removes and what it must restore. Paths are relative to the prefix."""

    paths: list[str] = field(default_factory=list)
    #: Files of a kept distribution that a removed one had overwritten. They are restored from its wheel.
    restore: dict[Installed, set[str]] = field(default_factory=dict)


def plan_removal(
    removed: Sequence[Installed],
    kept: Iterable[Installed],
    prefix: Path,
    schemes: Iterable[Path],
    reinstall: Collection[str] = (),
) -> Removal:
    removal = Removal()
    if not removed:
        return removal
    candidates = {
        path: digest
        for distribution in removed
        for path, digest in _files(distribution, distribution.name in reinstall).items()
    }
    # RECORD is only a text file: whatever it says, nothing outside the environment is touched.
    start, roots = os.path.join(prefix, ""), real_roots(prefix, schemes)
    folders = {folder for folder in set(map(os.path.dirname, candidates)) if is_within(folder, roots)}
    candidates = {
        path: distribution
        for path, distribution in candidates.items()
        if path.startswith(start) and os.path.dirname(path) in folders
    }
    candidates = {path: candidates[path] for path in _without_protected_files(candidates, prefix)}
    shared: set[str] = set()
    for installed in kept:
        hashes = (installed.info and recorded_files(installed.info)) or {}
        for path in hashes.keys() & candidates.keys():
            shared.add(path)
            may_be_overwritten = not installed.fixed and hashes[path] not in ("", candidates[path])
            if may_be_overwritten and not _is_intact(path, hashes[path]):
                removal.restore.setdefault(installed, set()).add(_relative(path, start))
    unshared = [path for path in candidates if path not in shared and (os.path.islink(path) or os.path.isfile(path))]
    removal.paths = sorted({_relative(path, start) for path in (*unshared, *bytecode_of(unshared))})
    return removal


def _without_protected_files(paths: Collection[str], prefix: Path) -> Iterator[str]:
    """Leaves out the interpreter, its library and conda's files, also where RECORD reaches them through a link."""
    start, from_conda = os.path.join(os.path.realpath(prefix), ""), conda_files(prefix)
    real = {folder: os.path.realpath(folder) for folder in set(map(os.path.dirname, paths))}
    for path in paths:
        folder, name = os.path.split(path)
        relative = _relative(os.path.join(real[folder], name), start)
        is_from_conda = relative in from_conda and "/site-packages/" not in relative
        if not (is_protected(relative) or _STANDARD_LIBRARY.fullmatch(relative) or is_from_conda):
            yield path


def wheel_of(installed: Installed, plan: Plan, store: "Store", indexes: Callable[[], "Indexes"]) -> Artifact:
    if wheel := file_of(installed, plan, store, indexes):
        return wheel
    raise Fault(
        f"{installed.name} {installed.version} shares files with a package that must go, and its wheel cannot be found"
        " to restore them; name its index, or uninstall it first"
    )


def file_of(
    installed: Installed, plan: Plan, store: "Store", indexes: Callable[[], "Indexes"], *, or_source: bool = False
) -> Artifact | None:
    """The wheel that an installed distribution came from: by the plan, the cache, or the indexes.

    With `or_source`, the source distribution of its version will do if there is no such wheel.
    """
    assert installed.info is not None
    origin, version, runtime = recorded_origin(installed.info), installed.version, plan.runtime
    for package in plan.packages:
        if package.name == installed.name:
            if package.file and package.file.filename.endswith(".whl"):
                return package.file
            runtime = package.runtime or runtime
    if origin:
        known = Artifact(origin[0], origin[0], origin[1])
        if store.has(known) or store.has_unpacked(known):
            return known
    tags = {tag for text in wheel_tags(installed.info) for tag in parse_tag(text)}
    renamed, source = None, None
    for remote in indexes().files(installed.name, runtime):
        with suppress(InvalidWheelFilename):
            _, offered, _, offered_tags = parse_wheel_filename(remote.filename)
            if remote.filename == origin[0] if origin else (offered == version and tags & offered_tags):
                return remote.artifact
            if not origin and offered == version and tags & set(map(_before_renaming, offered_tags)):
                renamed = renamed or remote.artifact
        with suppress(InvalidSdistFilename):
            if or_source and parse_sdist_filename(remote.filename)[1] == version:
                source = source or remote.artifact
    return renamed or source


def _before_renaming(tag: Tag) -> Tag:
    """PyTorch renames its `linux_x86_64` wheels to manylinux for PyPI, and leaves the old tag in their WHEEL file."""
    return Tag(tag.interpreter, tag.abi, re.sub(r"^manylinux(\d+|_\d+_\d+)_", "linux_", tag.platform))


def _files(installed: Installed, is_reinstalled: bool) -> dict[str, str]:
    files = recorded_files(installed.info) if installed.info else None
    if files is None and is_reinstalled:
        files = {}  # The wheel's files are written over whatever is there.
    if installed.info is None or files is None:
        raise BadInput(
            f"cannot remove {installed.name} {installed.version}: {installed.info} does not list its files; "
            "remove it with the tool"
            " that installed it"
        )
    return {os.path.join(folder, name): "" for folder, _, names in os.walk(installed.info) for name in names} | files


def bytecode_of(paths: Iterable[str]) -> Iterator[str]:
    modules: dict[str, set[str]] = {}
    for path in paths:
        if path.endswith(".py"):
            folder, name = os.path.split(path)
            modules.setdefault(os.path.join(folder, "__pycache__"), set()).add(name[:-3])
    for folder, names in modules.items():
        if os.path.isdir(folder) and not os.path.islink(folder):
            compiled = (name for name in os.listdir(folder) if _BYTECODE_SUFFIX.sub("", name) in names)
            yield from (os.path.join(folder, name) for name in compiled)


def _is_intact(path: str, digest: str) -> bool:
    with suppress(OSError):
        return has_digest(path, digest)
    return False


def _relative(path: str, start: str) -> str:
    return path.removeprefix(start).replace(os.sep, "/")
