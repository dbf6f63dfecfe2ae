"""Reads a uv.lock, and follows its dependencies as `uv sync` does."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.doctor.locks.selection import Choices, Selection
from gpuresolve.fetch.pypi.remote_file import RemoteFile
from gpuresolve.host.interpreter import pinned_python, python_fields
from gpuresolve.model.plan import Package
from gpuresolve.model.platform import marker_environment
from gpuresolve.model.pythons import allows_python, with_nearest_pythons
from gpuresolve.model.target import Target
from gpuresolve.requirements.locations import file_name
from gpuresolve.requirements.pyproject import PYPROJECT, Pyproject
from gpuresolve.resolver.pypi.files import FileChooser
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.schema import did_you_mean

FORMAT = 1
_TABLES = {"extra": "optional-dependencies", "group": "dev-dependencies"}
# uv writes the choice among conflicting extras and groups as a test of `extra`, such as `extra == 'extra-3-app-cpu'`.
_CHOICE = re.compile(r"extra (==|!=) '([^']*)'")

Table = dict[str, Any]


@dataclass(frozen=True)
class _Part:
    """An extra or a dependency group."""

    kind: str
    name: str


class UvLock:
    def __init__(self, path: Path, document: Table) -> None:
        if document["version"] != FORMAT:
            raise BadInput(f"{path} has uv's lock format {document['version']}, and gpuresolve reads only {FORMAT}")
        self._path, self._document = path, document
        self._by_name: dict[str, list[Table]] = {}
        for entry in document.get("package", ()):
            self._by_name.setdefault(entry["name"], []).append(entry)
        manifest = document.get("manifest", {})
        members = [entry for name in manifest.get("members", ()) for entry in self._by_name[name]]
        at_root = [entry for entry in document.get("package", ()) if "." in entry["source"].values()]
        # A workspace's root that is no project, and a script, have their requirements in the manifest.
        listed = {
            "dependencies": manifest.get("requirements", ()),
            _TABLES["group"]: manifest.get("dependency-groups", {}),
        }
        self._roots = [*(members or at_root), {"name": "", **listed}]

    def select(self, target: Target, choices: Choices) -> Iterator[Selection]:
        requires_python = SpecifierSet(self._document.get("requires-python", ""))
        pinned = None if choices.names_python else pinned_python(self._path.parent)
        preferred = replace(target, **python_fields(pinned)[0]) if pinned else target
        candidates = [target] if choices.names_python else with_nearest_pythons(preferred)
        supported = next((option for option in candidates if allows_python(requires_python, option.python)), None)
        if supported is None:
            yield Selection(target, unsupported=f"it requires Python {requires_python}")
            return
        target, parts = supported, self._chosen(choices)
        limits = self._document.get("supported-markers", ())
        if limits and not any(_holds(limit, target, set()) for limit in limits):
            yield Selection(target, unsupported=f"it is only for {' or '.join(limits)}")
            return
        chooser, entries = FileChooser(target, None), self._reachable(target, parts)
        direct = {edge["name"] for root in self._roots for edge in _edges(root, [None, *parts])}
        chosen = [self._package(entry, chooser, entry["name"] in direct) for entry in entries]
        unselected = (
            (f"--{part.kind} {part.name}", {entry["name"] for entry in self._reachable(target, [part])})
            for part in self._parts()
            if part not in parts
        )
        names = {package.name for package, _ in chosen}
        yield Selection(
            target,
            tuple(package for package, reason in chosen if reason is None),
            without_file=tuple((package, reason) for package, reason in chosen if reason),
            unselected=tuple((option, frozenset(reached - names)) for option, reached in unselected),
        )

    def _parts(self) -> list[_Part]:
        named = ((kind, name) for root in self._roots for kind, key in _TABLES.items() for name in root.get(key, ()))
        return [_Part(*pair) for pair in dict.fromkeys(named)]

    def _chosen(self, choices: Choices) -> list[_Part]:
        known, pyproject = self._parts(), self._path.with_name(PYPROJECT)
        typed = {"extra": choices.extras, "group": choices.groups}
        parts = [_Part(kind, canonicalize_name(name)) for kind, names in typed.items() for name in names]
        for part in parts:
            if part not in known:
                names = [declared.name for declared in known if declared.kind == part.kind]
                raise BadInput(f"{self._path} has no {part.kind} named {part.name}{did_you_mean(part.name, names)}")
        conflicts = [
            {_Part(kind, item[kind]) for item in items for kind in _TABLES if kind in item}
            for items in self._document.get("conflicts", ())
        ]
        for conflict in conflicts:
            if len(both := sorted(part.name for part in conflict.intersection(parts))) > 1:
                raise BadInput(f"{self._path} declares that {' and '.join(both)} conflict; check one at a time")
        displaced = {part for conflict in conflicts if conflict.intersection(parts) for part in conflict}
        defaults = Pyproject(pyproject).default_groups if pyproject.is_file() else ("dev",)
        return parts + [part for name in defaults if (part := _Part("group", canonicalize_name(name))) not in displaced]

    def _reachable(self, target: Target, parts: list[_Part]) -> list[Table]:
        names = [root["name"] for root in self._roots]
        active = {f"project-{len(name)}-{name}" for name in names}
        active |= {f"{part.kind}-{len(name)}-{name}-{part.name}" for name in names for part in parts}
        pending = [edge for root in self._roots for edge in _edges(root, [None, *parts])]
        entries: dict[int, Table] = {}
        followed: set[tuple[int, _Part | None]] = set()
        while pending:
            edge = pending.pop()
            if not _holds(edge.get("marker"), target, active):
                continue
            entry = self._entry(edge, target)
            entries[id(entry)] = entry
            for part in (None, *(_Part("extra", name) for name in edge.get("extra") or edge.get("extras") or ())):
                if (id(entry), part) not in followed:
                    followed.add((id(entry), part))
                    pending += _edges(entry, [part])
        return sorted(entries.values(), key=lambda entry: entry["name"])

    def _entry(self, edge: Table, target: Target) -> Table:
        """An edge gives a version and a source only where the name alone is ambiguous, and never in the manifest."""
        keys = [key for key in ("version", "source") if key in edge]
        entries = [entry for entry in self._by_name[edge["name"]] if all(entry[key] == edge[key] for key in keys)]
        forks = (
            entry for entry in entries if any(_holds(m, target, set()) for m in entry.get("resolution-markers", ()))
        )
        return next(forks, entries[0]) if entries[1:] else entries[0]

    def _package(self, entry: Table, chooser: FileChooser, requested: bool) -> tuple[Package, Incompatibility | None]:
        version = str(Version(entry.get("version", "0")))
        dependencies = tuple(edge["name"] for edge in _edges(entry, [None]))
        package = Package(entry["name"], version, dependencies=dependencies, requested=requested)
        wheels = [self._file(table, entry, version) for table in entry.get("wheels", ())]
        wheel, reason = chooser.choose(wheels, ()) if wheels else (None, None)
        if wheel and reason is None:
            return replace(package, file=wheel.artifact), None
        return package, None if "sdist" in entry else reason

    def _file(self, table: Table, entry: Table, version: str) -> RemoteFile:
        source = entry["source"]
        path = Path(source.get("registry", ""), table["path"]) if "path" in table else source.get("path", "")
        url = table.get("url") or (self._path.parent / path).absolute().as_uri()
        algorithm, _, digest = table.get("hash", "").partition(":")
        return RemoteFile(file_name(url), url, version, digest if algorithm == "sha256" else None, table.get("size"))


def _edges(entry: Table, parts: Iterable[_Part | None]) -> Iterator[Table]:
    """None stands for the dependencies that it always has."""
    for part in parts:
        yield from entry.get(_TABLES[part.kind], {}).get(part.name, ()) if part else entry.get("dependencies", ())


def _holds(marker: str | None, target: Target, active: set[str]) -> bool:
    if not marker:
        return True
    # Markers have no constants, so a test that is settled becomes one that every machine settles alike.
    settled = _CHOICE.sub(
        lambda test: f"os_name {'!=' if (test[2] in active) == (test[1] == '==') else '=='} ''", marker
    )
    return Marker(settled).evaluate(marker_environment(target))
