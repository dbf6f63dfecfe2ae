"""`[tool.uv.sources]`: the index, repository, URL or folder that each dependency of a project comes from."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from packaging.markers import InvalidMarker, Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuresolve.requirements.entries import Entry, Markers, errors_prefixed_with, marker_holds
from gpuresolve.requirements.metadata_builder import MetadataBuilder
from gpuresolve.requirements.project_file import ProjectFile
from gpuresolve.requirements.pyproject import PYPROJECT
from gpuresolve.requirements.uv_indexes import UvIndex, anchored, indexes_in
from gpuresolve.requirements.uv_project import UvProject
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.redaction import without_credentials
from gpuresolve.util.schema import decode, did_you_mean


@dataclass(frozen=True)
class _Source:
    index: str | None = None
    git: str | None = None
    url: str | None = None
    path: str | None = None
    workspace: bool = False
    rev: str | None = None
    tag: str | None = None
    branch: str | None = None
    subdirectory: str | None = None
    editable: bool | None = None
    package: bool | None = None
    lfs: bool = False
    marker: str | None = None
    extra: str | None = None
    group: str | None = None


class Sources:
    """Collects the sources of a project's dependencies, and of the dependencies of those that are folders."""

    def __init__(self, markers: Markers | None, builder: MetadataBuilder) -> None:
        self._markers, self._builder = markers, builder
        self._followed: set[tuple[Path, frozenset[str]]] = set()
        #: Constraints that say where a package comes from.
        self.locations: list[Entry] = []
        #: The only index of each package that has one.
        self.indexes: dict[str, UvIndex] = {}
        #: The keys that gpuresolve does not obey.
        self.ignored: list[str] = []

    def collect_all(self, project: UvProject, selected: list[Entry], constraints: list[Entry]) -> None:
        """For the entries taken from a project, and the constraints of its workspace."""
        if not project.settings_table.get("no-sources", bool, False):
            self._collect(project, selected)
            self._collect(project.root, constraints)
            for entry in selected:
                if entry.location and os.path.isdir(entry.location):
                    self._follow(Path(os.path.abspath(entry.location)), entry.requirement.extras)

    def _collect(self, project: UvProject, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if entry.location is None and marker_holds(entry.requirement.marker, self._markers):
                # A member's own table goes before that of its workspace.
                owner = project if entry.name in _declared(project) else project.root
                with errors_prefixed_with(owner.table.where(f"sources.{entry.name}")):
                    source = next((each for each in _sources(owner, entry.name) if self._applies(each, entry)), None)
                    folder = source and self._add(source, entry, owner)
                if folder:
                    self._follow(folder, entry.requirement.extras)

    def _follow(self, folder: Path, extras: Iterable[str]) -> None:
        """Collect the sources of a project that is installed from its folder."""
        key = (folder, frozenset(extras))
        if key not in self._followed and (folder / PYPROJECT).is_file():
            self._followed.add(key)
            project = UvProject(folder / PYPROJECT)
            if _declared(project) or _declared(project.root):
                file = ProjectFile(project.path, self._builder)
                self._collect(project, file.dependencies(sorted(extras), strict=False))

    def _applies(self, source: _Source, entry: Entry) -> bool:
        for wanted, actual in ((source.extra, [entry.extra]), (source.group, entry.groups)):
            if wanted and canonicalize_name(wanted) not in actual:
                return False
        try:
            return marker_holds(Marker(source.marker) if source.marker else None, self._markers)
        except InvalidMarker as error:
            raise BadInput(f"{source.marker!r} is not a marker: {str(error).splitlines()[0]}") from None

    def _add(self, source: _Source, entry: Entry, owner: UvProject) -> Path | None:
        """Return the folder that the source names, if it names one."""
        if sum(map(bool, (source.index, source.git, source.url, source.path, source.workspace))) != 1:
            raise BadInput("a source needs exactly one of index, git, url, path and workspace = true")
        if source.index:
            index = _named_index(source.index, owner)
            if (earlier := self.indexes.setdefault(entry.name, index)).url != index.url:
                both = " and ".join(without_credentials(named.url) for named in (earlier, index))
                raise BadInput(f"the extras and groups chosen take {entry.name} from both {both}; choose one of them")
            return None
        unsupported = {"lfs": source.lfs, "package": source.package is False}
        self.ignored += [f"sources.{entry.name}.{key}" for key, is_set in unsupported.items() if is_set]
        location = _location(source, entry.name, owner)
        is_folder = os.path.isdir(location)
        editable = is_folder and (source.workspace if source.editable is None else source.editable)
        where = owner.table.where(f"sources.{entry.name}")
        self.locations.append(Entry(Requirement(entry.name), where, location, editable=editable, constraint=True))
        return Path(location) if is_folder else None


def _declared(project: UvProject) -> dict[str, Any]:
    return {canonicalize_name(name): value for name, value in project.table.get("sources", dict[str, Any], {}).items()}


def _sources(project: UvProject, name: str) -> list[_Source]:
    declared = _declared(project).get(name, [])
    return [decode(_Source, table, "its table") for table in (declared if isinstance(declared, list) else [declared])]


def _named_index(name: str, project: UvProject) -> UvIndex:
    tables = (project.settings_table, project.root.table, project.table)
    indexes = {index.name: index for table in tables for index in indexes_in(table)}
    if name not in indexes:
        raise BadInput(f"no [[tool.uv.index]] is named {name}{did_you_mean(name, indexes)}")
    return indexes[name]


def _location(source: _Source, name: str, owner: UvProject) -> str:
    """The source as the path or URL of a direct requirement."""
    fragment = f"#subdirectory={quote(source.subdirectory)}" if source.subdirectory else ""
    if source.git:
        revisions = [revision for revision in (source.rev, source.tag, source.branch) if revision]
        if len(revisions) > 1:
            raise BadInput("a git source takes only one of rev, tag and branch")
        return f"git+{source.git.removeprefix('git+')}{''.join(f'@{quote(ref)}' for ref in revisions)}{fragment}"
    if source.url:
        return source.url + fragment
    if source.path:
        return anchored(source.path, owner.table)
    if name not in owner.root.members:
        raise BadInput(f"{name} is not a member of the workspace")
    return str(owner.root.members[name].folder)
