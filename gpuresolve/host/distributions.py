"""Reads what installers leave in site-packages."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.model.plan import Artifact
from gpuresolve.model.request import Installed
from gpuresolve.util.files import text_or_nothing
from gpuresolve.util.record_file import RecordFile

#: In a dist-info: the wheel that it came from.
ORIGIN = "gpuresolve.json"
ORIGIN_FORMAT = 1
#: In a dist-info: it is an alias, which only says that another distribution provides this name.
ALIAS = "gpuresolve-alias.json"


def read_folder(folder: Path, conda_owned: frozenset[str] = frozenset(), *, inherited: bool) -> Iterator[Installed]:
    """The distributions in a site-packages folder. Aliases are skipped, and so are broken leftovers, as pip does."""
    for info in sorted((*folder.glob("*.dist-info"), *folder.glob("*.egg-info"))):
        if info.name in conda_owned or not os.path.exists(info / ALIAS):
            yield from read_info(info, conda_owned, inherited=inherited)


def read_info(info: Path, conda_owned: frozenset[str] = frozenset(), *, inherited: bool = False) -> list[Installed]:
    """The distribution that one dist-info describes, if it has a usable name and version."""
    fields = _headers(info)
    try:
        name, version = canonicalize_name(fields["name"][0]), Version(fields["version"][0])
    except (KeyError, ValueError):
        return []
    return [
        Installed(
            name,
            version,
            tuple(fields.get("requires-dist") or _egg_requirements(info)),
            info,
            fixed=info.name in conda_owned,
            inherited=inherited,
            requested=os.path.exists(info / "REQUESTED"),
            is_direct=os.path.isfile(info / "direct_url.json"),
        )
    ]


def conda_infos(prefix: Path) -> frozenset[str]:
    """The dist-infos that conda packages brought. Their INSTALLER file often says otherwise."""
    pattern = re.compile(rb'site-packages/([^/"]+\.(?:dist|egg)-info)[/"]')
    records = (prefix / "conda-meta").glob("*.json")
    return frozenset(name.decode() for record in records for name in pattern.findall(record.read_bytes()))


def conda_files(prefix: Path) -> set[str]:
    """The paths, relative to the prefix, that conda packages brought."""
    files: set[str] = set()
    for record in (prefix / "conda-meta").glob("*.json"):
        with suppress(ValueError, KeyError, TypeError):
            files.update(json.loads(record.read_bytes())["files"])
    return files


def recorded_files(info: Path) -> dict[str, str] | None:
    """Each file's absolute path and recorded digest. None if the distribution's list is missing or damaged."""
    if (record := RecordFile(info)).is_intact:
        site = str(info.parent)
        return {os.path.normpath(os.path.join(site, path)): digest for path, digest, _ in record.rows() if path}
    lines = text_or_nothing(info / "installed-files.txt").splitlines()
    return {os.path.normpath(info / line): "" for line in lines if line} or None


def origin_text(wheel: Artifact, sha256: str) -> bytes:
    """The record of which wheel was installed. It has no URL, so a bundle and an index give the same bytes."""
    return json.dumps({"format": ORIGIN_FORMAT, "filename": wheel.filename, "sha256": sha256}).encode()


def recorded_origin(info: Path) -> tuple[str, str] | None:
    """The wheel's file name and SHA-256, if gpuresolve installed it."""
    try:
        data = json.loads(text_or_nothing(info / ORIGIN))
        return (str(data["filename"]), str(data["sha256"])) if data["format"] == ORIGIN_FORMAT else None
    except (ValueError, KeyError, TypeError):
        return None


def wheel_tags(info: Path) -> list[str]:
    return re.findall(r"^Tag: *(\S+)", text_or_nothing(info / "WHEEL"), re.MULTILINE)


def _headers(info: Path) -> dict[str, list[str]]:
    text = text_or_nothing(info / "METADATA") or text_or_nothing(info / "PKG-INFO") or text_or_nothing(info)
    fields: dict[str, list[str]] = {}
    for line in re.sub(r"\n[ \t]+", " ", text.partition("\n\n")[0]).split("\n"):
        name, _, value = line.partition(":")
        fields.setdefault(name.lower(), []).append(value.strip())
    return fields


def _egg_requirements(info: Path) -> list[str]:
    if not os.path.isfile(info / "requires.txt"):
        return []
    from importlib.metadata import PathDistribution

    return PathDistribution(info).requires or []
