"""Reads a pixi.lock: for each environment and platform, a list of conda packages and wheels."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.doctor.locks.selection import Choices, Selection
from gpuresolve.fetch.conda.records import artifact_of, from_fields, stored_form
from gpuresolve.model.plan import Artifact, Package
from gpuresolve.model.target import Target
from gpuresolve.requirements.locations import file_name
from gpuresolve.resolver.conda.virtual_packages import subdir_of
from gpuresolve.util.errors import BadInput
from gpuresolve.util.schema import did_you_mean

FORMATS = (6, 7)
Table = dict[str, Any]


class PixiLock:
    def __init__(self, path: Path, document: Table) -> None:
        if int(document["version"]) not in FORMATS:
            known = " and ".join(map(str, FORMATS))
            raise BadInput(f"{path} has pixi's lock format {document['version']}, and gpuresolve reads {known}")
        self._path, self._environments = path, document["environments"]
        self._entries = {_key(entry): entry for entry in document["packages"]}
        #: From format 7, a platform may have a name of its own.
        self._subdirs = {entry["name"]: entry.get("subdir", entry["name"]) for entry in document.get("platforms", ())}

    def select(self, target: Target, choices: Choices) -> Iterator[Selection]:
        if choices.extras or choices.groups:
            raise BadInput(f"{self._path} has no extras or groups; choose among its environments with --environment")
        for name in choices.environments:
            if name not in self._environments:
                raise BadInput(f"{self._path} has no environment named {name}{did_you_mean(name, self._environments)}")
        subdir, names = subdir_of(target.platform), choices.environments or tuple(self._environments)
        selections = [
            self._selection(name if platform == subdir else f"{name} on {platform}", references, target, choices)
            for name in names
            for platform, references in self._environments[name].get("packages", {}).items()
            if self._subdirs.get(platform, platform) == subdir
        ]
        served = {selection.environment.partition(" on ")[0] for selection in selections}
        for name in choices.environments or ([] if selections else [""]):
            if name not in served:
                yield Selection(target, environment=name, unsupported=f"it has no packages for {subdir}")
        yield from selections

    def _selection(self, name: str, references: list[Table], target: Target, choices: Choices) -> Selection:
        packages = tuple(self._package(self._entries[_key(reference)]) for reference in references)
        for package in packages:
            if package.name == "python" and package.record:
                python = Version(package.version)
                if choices.names_python and python.release[:2] != target.python.release[:2]:
                    return Selection(target, environment=name, unsupported=f"it holds Python {python}")
                free_threaded = str(package.record["build"]).endswith("t")
                target = replace(target, python=Version(f"{python.major}.{python.minor}"), free_threaded=free_threaded)
        return Selection(target, packages, name)

    def _package(self, entry: Table) -> Package:
        kind, location = _key(entry)
        url = location.removeprefix("direct+")
        url = url if "://" in url else (self._path.parent / url).absolute().as_uri()
        filename = file_name(url)
        if kind == "conda" and filename.endswith((".conda", ".tar.bz2")):
            name, version, build = filename.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
            stated = {key: entry[key] for key in ("depends", "constrains", "sha256", "size") if key in entry}
            stated |= {"size": int(entry["size"])} if "size" in entry else {}
            fields = {"name": name, "version": version, "build": build, "build_number": 0, "subdir": url.split("/")[-2]}
            record = from_fields(fields | stated, filename, url, None)
            return Package(name, version, "conda", file=artifact_of(record), record=stored_form(record))
        wheel = Artifact(filename, url, entry.get("sha256")) if filename.endswith(".whl") else None
        name = canonicalize_name(entry.get("name") or location.partition("[")[0])
        return Package(name, str(Version(entry.get("version", "0") if kind == "pypi" else "0")), file=wheel)


def _key(entry: Table) -> tuple[str, str]:
    """What kind of package it is, and where it is."""
    kind = next((kind for kind in ("conda", "pypi", "conda_source") if kind in entry), "conda")
    return kind, entry[kind]
