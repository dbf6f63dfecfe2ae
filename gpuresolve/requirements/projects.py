"""Reads the projects that a command names: their dependencies, and what uv's configuration says about them."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from gpuresolve.model.request import Inputs
from gpuresolve.model.settings import Settings
from gpuresolve.requirements.entries import Entry, Markers
from gpuresolve.requirements.metadata_builder import MetadataBuilder
from gpuresolve.requirements.pip_config import with_pip_config
from gpuresolve.requirements.project_file import ProjectFile
from gpuresolve.requirements.pyproject import PYPROJECT
from gpuresolve.requirements.uv_project import UvProject
from gpuresolve.requirements.uv_settings import ignored_keys, ignored_outside_project, uv_settings, workspace_entries
from gpuresolve.requirements.uv_sources import Sources
from gpuresolve.util.errors import BadInput
from gpuresolve.util.reporter import Reporter


def read_projects(
    paths: list[Path],
    typed: list[Entry],
    inputs: Inputs,
    settings: Settings,
    reporter: Reporter,
    builder_for: Callable[[Settings], MetadataBuilder],
    markers: Markers | None,
) -> tuple[list[Entry], dict[str, Any]]:
    """Return the entries that the project files add, and their changes to the settings.

    `typed` are the command line's requirements. A folder among them, as in `-e .`, brings uv's configuration too.
    """
    selects = bool(inputs.extras or inputs.groups)
    if len(paths) > 1 and selects:
        raise BadInput("--extra and --group need a single project file, and several were given")
    if selects and not paths and not Path(PYPROJECT).is_file():
        raise BadInput("--extra and --group need a pyproject.toml: there is none here, and none was given with -r")
    entries: list[Entry] = []
    changes: dict[str, Any] = {}
    configured: list[tuple[UvProject, list[Entry]]] = []
    for path in paths or [Path(PYPROJECT)] * selects:
        project = UvProject(path) if path.suffix.lower() == ".toml" else None
        file = ProjectFile(path, builder_for(with_pip_config(settings)))
        selected = _selected(file, project, inputs, is_named=bool(paths))
        entries += selected
        configured += [(project, selected)] if project else []
    for entry in typed:
        if entry.location and os.path.isfile(pyproject := Path(entry.location, PYPROJECT)):
            configured.append((UvProject(pyproject), [entry]))
    for project, selected in configured:
        current = replace(settings, **changes)
        constraints = list(workspace_entries(project))
        sources = Sources(markers, builder_for(with_pip_config(current)))
        sources.collect_all(project, selected, constraints)
        _report_differences(project, selected, sources, reporter)
        entries += constraints + sources.locations
        changes |= uv_settings(project, sources.indexes, current)
    return entries, changes


def _selected(file: ProjectFile, project: UvProject | None, inputs: Inputs, *, is_named: bool) -> list[Entry]:
    entries: list[Entry] = []
    if is_named and project and not project.name and project.member_folders:
        # A workspace's root that is no project itself stands for all its members, as in `uv sync`.
        where = project.table.where("workspace")
        members = project.members.items()
        entries += [Entry(Requirement(name), where, str(member.folder), editable=True) for name, member in members]
    elif inputs.extras or (is_named and (file.is_package or not inputs.groups)):
        entries += file.dependencies([name for text in inputs.extras for name in text.split(",")])
    return entries + [entry for group in inputs.groups for entry in file.group(group)]


def _report_differences(project: UvProject, selected: list[Entry], sources: Sources, reporter: Reporter) -> None:
    """Says where uv may do otherwise."""
    ignored = ignored_keys(project)
    ignored[str(project.path)] += [project.table.key(key) for key in dict.fromkeys(sources.ignored)]
    for path, keys in ignored.items():
        if keys:
            reporter.warn(f"{path}: not obeyed, so uv may choose differently: {', '.join(keys)}")
    if project.is_configured and (outside := ignored_outside_project()):
        reporter.warn(f"uv's settings outside the project are not read: {', '.join(outside)}")
    uses_uv = project.is_configured or (project.root.folder / "uv.lock").is_file()
    if uses_uv and not any(entry.groups or entry.location for entry in selected) and project.default_groups:
        flags = " ".join(f"--group {group}" for group in project.default_groups)
        reporter.note(f"{project.path}: as in `uv pip`, the default groups are left out; {flags} adds them")
