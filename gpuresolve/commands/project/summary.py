"""What a project's inputs say, as lines that a lock stores. Comparing them finds a stale lock without a solve.

Comments, order and spelling do not count. Nor do the settings of the user and the site, which differ within a team.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuresolve.commands.project.layout import Project
from gpuresolve.commands.project.memory import INDEX_SETTINGS, RESOLVER_SETTINGS, digest, target_settings_summary
from gpuresolve.commands.session import Session
from gpuresolve.host.interpreter import pinned_python
from gpuresolve.lock.universal import Selection
from gpuresolve.model.plan import DirectSource
from gpuresolve.model.platform import marker_environment
from gpuresolve.model.settings import Settings, project_settings
from gpuresolve.model.target import Target
from gpuresolve.requirements.environment_file import is_environment_file, read_environment_file
from gpuresolve.requirements.reading import Parsed
from gpuresolve.util.files import read_text, read_toml
from gpuresolve.util.redaction import redact
from gpuresolve.util.reporter import Reporter
from gpuresolve.util.urls import local_path
from gpuresolve.util.variable_names import is_secret

#: Settings that a requirements file or `[tool.uv]` adds to. They are cleared, so that only the files' part is seen.
_FROM_FILES = (*INDEX_SETTINGS, "pre", "exclude_newer")


def summarize(project: Project, targets: Sequence[Target], session: Session) -> tuple[str, ...]:
    session = session.amended(**{name: getattr(Settings(), name) for name in _FROM_FILES}).reporting_to(Reporter())
    lines = set(_lines_of_selection(project, Selection(), targets, session))
    for title, selection in project.optional.each().items():
        own = set(_lines_of_selection(project, selection, targets, session)) - lines
        lines |= {title, *(f"{title}: {line}" for line in own)}
    lines |= {f"default group {name}" for name in project.default_groups}
    lines |= {f"requires-python {project.requires_python}"} if project.requires_python else set()
    lines |= {f".python-version {version}"} if (version := pinned_python()) else set()
    for name, value in project_settings().items():
        lines.update(_described(f"setting {name}", value) if name in RESOLVER_SETTINGS else ())
    lines.update(target_settings_summary())
    return tuple(sorted(map(redact, lines)))


def _lines_of_selection(
    project: Project, selection: Selection, targets: Sequence[Target], session: Session
) -> Iterator[str]:
    inputs = project.with_selection(selection)
    environment_files = {
        (file, target.platform): read_environment_file(file, target.platform)
        for file in filter(is_environment_file, inputs.files)
        for target in targets
    }
    if project.is_conda or session.settings.backend == "conda":
        # conda's specs are not Python requirements.
        yield from (f"conda {spec}" for spec in inputs.requirements)
        files = tuple(file for file in inputs.files if not is_environment_file(file))
        inputs = replace(inputs, requirements=(), files=files)
    for contents in environment_files.values():
        yield from (f"conda {spec}" for spec in contents.dependencies)
        yield f"channels {' '.join(map(_portable, contents.channels))}"
        yield from (
            f"variable {name} {'' if is_secret(name, value) else value}" for name, value in contents.variables.items()
        )
    for markers in {str(markers): markers for markers in map(marker_environment, targets)}.values():
        if inputs.arguments:
            yield from _lines_of_parsed(session.input_reader.read(inputs, markers))
        for (file, _), contents in environment_files.items():
            yield from _lines_of_parsed(session.input_reader.read_lines(contents.pip, file, markers, inputs.overrides))


def _lines_of_parsed(parsed: Parsed) -> Iterator[str]:
    """Every field counts, so that a new kind of input cannot be forgotten here."""
    for name, value in vars(parsed).items():
        if name == "hashes":
            yield from (f"hashes {package} {digest(sorted(hashes))}" for package, hashes in value.items())
        elif name != "notes":
            yield from _described("" if name == "requirements" else name, value)


def _described(label: str, value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            # An override with no requirement takes a dependency away.
            yield from _described(f"{label} {key}", "none" if label == "overrides" and not item else item)
    elif isinstance(value, tuple | list | frozenset | set):
        for item in value:
            yield from _described(label, item)
    elif is_dataclass(value) and not hasattr(value, "parse"):
        yield from _described(label, {field.name: getattr(value, field.name) for field in fields(value)})
        if isinstance(value, DirectSource) and value.kind == "directory" and (folder := local_path(value.url)):
            yield f"{label} metadata {_metadata_digest(folder / (value.subdirectory or ''))}"
    elif isinstance(value, Requirement):
        normalized = str(value).replace(value.name, canonicalize_name(value.name), 1)
        yield f"{label} {normalized}".strip()
    elif value:
        yield f"{label} {_portable(str(value))}"


def _portable(text: str) -> str:
    """A path or a `file:` URL as seen from the project, which is in another place on each machine."""
    path = local_path(text) if text.startswith("file:") else Path(text) if os.path.isabs(text) else None
    return Path(os.path.relpath(path)).as_posix() if path else text


def _metadata_digest(folder: Path) -> str:
    """A digest of the dependencies of a project that is required by its path."""
    pyproject = folder / "pyproject.toml"
    table = read_toml(pyproject).get("project") if pyproject.is_file() else None
    keys = ("version", "dependencies", "optional-dependencies", "requires-python")
    declared = [table.get(key) for key in keys] if isinstance(table, dict) else []
    scripts = [read_text(file).split() for name in ("setup.py", "setup.cfg") if (file := folder / name).is_file()]
    return digest([declared, scripts])
