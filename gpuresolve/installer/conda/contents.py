"""What an unpacked conda package would write, checked before anything is linked."""

import json
import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rattler import RepoDataRecord

from gpuresolve.fetch.conda.records import name_of
from gpuresolve.host.environment import TEMP_PREFIX
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import Fault

_DOTTED_NAME = r"[^\W\d][\w.]*"
_ENTRY_POINT = re.compile(rf"\s*(?P<command>[^=]+?)\s*=\s*{_DOTTED_NAME}\s*:\s*{_DOTTED_NAME}\s*(\[.*\]\s*)?")
_MAX_LINK_DEPTH = 40


@dataclass(frozen=True)
class Contents:
    """The files of an unpacked conda package, by their paths relative to the prefix."""

    record: RepoDataRecord
    folder: Path
    paths: frozenset[str]
    #: Each symbolic link, and where it points.
    links: dict[str, str]


def is_contained(path: str) -> bool:
    """Whether the path, as it is spelt, names something inside a folder."""
    parts = re.split(r"[/\\]", path)
    return bool(parts[0]) and ".." not in parts and path[1:2] != ":" and "\0" not in path and set(parts) - {""} != {"."}


def read_contents(record: RepoDataRecord, folder: Path, site_packages: str) -> Contents:
    """List what a package would write. Raises Fault if it is malformed or reaches outside the prefix."""
    try:
        return _read(record, folder, site_packages)
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise _invalid(record, f"its files in info/ cannot be read ({error})") from error


def check_record(record: RepoDataRecord) -> None:
    """Refuse a record that would put noarch packages outside the prefix. It comes from a channel or a lock."""
    if (site := record.python_site_packages_path) and not is_contained(site):
        raise _invalid(record, f"its site-packages folder {site!r:.200} is outside the prefix")


def check_links(packages: Sequence[Contents], present: dict[str, str]) -> None:
    """No link may lead out of the prefix, also by way of other packages' links or those that are `present`."""
    links = present | {path: target for package in packages for path, target in package.links.items()}
    for package in packages:
        for path in sorted(package.links):
            if _leaves_prefix(path, links):
                raise _invalid(package.record, f"its link {path!r:.200} leads outside the prefix")
        for folder in sorted(set(map(posixpath.dirname, package.paths))):
            if _leaves_prefix(folder, links):
                raise _invalid(package.record, f"its folder {folder!r:.200} is a link that leads outside the prefix")


def _read(record: RepoDataRecord, folder: Path, site_packages: str) -> Contents:
    index = _info(folder, "index.json")
    if str(index["name"]).lower() != name_of(record):
        raise _invalid(record, f"it holds the package {index['name']!r:.200}")
    is_noarch_python = index.get("noarch") == "python"
    noarch_folders = {"site-packages": site_packages, "python-scripts": "bin"} if is_noarch_python else {}
    paths, links, real_folder = set(), {}, os.path.realpath(folder)
    listed = list(_listed_paths(folder))
    for path in listed:
        if not is_contained(path):
            raise _invalid(record, f"{path!r:.200} would be written outside the prefix")
        first, _, rest = posixpath.normpath(path).partition("/")
        destination = posixpath.normpath(f"{noarch_folders.get(first, first)}/{rest}")
        if destination.startswith(TEMP_PREFIX) or re.fullmatch(r"conda-meta(/history|/[^/]*\.json)?", destination):
            raise _invalid(record, f"it would replace {destination!r:.200}, which belongs to the environment itself")
        if os.path.islink(source := f"{folder}/{path}"):
            links[destination] = os.readlink(source)
        paths.add(destination)
    for parent in set(map(posixpath.dirname, listed)):
        if not Path(os.path.realpath(folder / parent)).is_relative_to(real_folder):
            raise _invalid(record, f"its folder {parent!r:.200} is a link that leads outside the package")
    if is_noarch_python and (folder / "info/link.json").exists():
        noarch = _info(folder, "link.json")["noarch"]
        if noarch["type"] != "python":
            raise _invalid(record, "its info/link.json and info/index.json disagree")
        for entry_point in noarch.get("entry_points") or ():
            match = _ENTRY_POINT.fullmatch(entry_point)
            if not match or not is_contained(match["command"]):
                raise _invalid(record, f"its entry point {entry_point!r:.200} is malformed or outside the prefix")
            paths.add(posixpath.normpath(f"bin/{match['command']}"))
    return Contents(record, folder, frozenset(paths), links)


def _listed_paths(folder: Path) -> Iterable[str]:
    if (folder / "info/paths.json").exists():
        return (entry["_path"] for entry in _info(folder, "paths.json")["paths"])
    return filter(None, (folder / "info/files").read_text("utf-8").splitlines())


def _info(folder: Path, name: str) -> Any:
    return json.loads((folder / "info" / name).read_bytes())


def _leaves_prefix(path: str, links: dict[str, str]) -> bool:
    """Follows the path as the kernel would, once these links exist. A loop of links leads nowhere."""
    resolved: list[str] = []
    remaining, followed = path.split("/")[::-1], 0
    while remaining and followed < _MAX_LINK_DEPTH:
        part = remaining.pop()
        if part == "..":
            if not resolved:
                return True
            resolved.pop()
        elif (target := links.get("/".join([*resolved, part]))) is not None:
            if os.path.isabs(target):
                return True
            remaining += target.split("/")[::-1]
            followed += 1
        elif part not in ("", "."):
            resolved.append(part)
    return False


def _invalid(record: RepoDataRecord, cause: str) -> Fault:
    return Fault(f"cannot install {name_of(record)} {record.version}, so the prefix is left as it was: {cause}")
