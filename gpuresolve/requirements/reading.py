"""Turns everything that a command names into one list of requirements."""

import re
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuresolve.model.pins import PinChange
from gpuresolve.model.plan import DirectSource
from gpuresolve.model.request import Inputs, Request
from gpuresolve.model.settings import Settings
from gpuresolve.requirements.entries import Entry, Markers, errors_prefixed_with, marker_holds, parse_entry
from gpuresolve.requirements.frozen import retarget_entries, retarget_settings
from gpuresolve.requirements.locations import MissingPath
from gpuresolve.requirements.metadata_builder import MetadataBuilder
from gpuresolve.requirements.overrides import by_name, with_overrides
from gpuresolve.requirements.projects import read_projects
from gpuresolve.requirements.requirements_file import RequirementsReader
from gpuresolve.rules.loader import Rules
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import read_toml
from gpuresolve.util.reporter import Reporter

if TYPE_CHECKING:
    from gpuresolve.fetch.http.client import Network


@dataclass(frozen=True)
class Parsed:
    #: In the order written. None has a URL: `direct` holds those.
    requirements: tuple[Requirement, ...] = ()
    constraints: tuple[Requirement, ...] = ()
    direct: Mapping[str, DirectSource] = field(default_factory=dict)
    hashes: Mapping[str, frozenset[str]] = field(default_factory=dict)
    #: Changes to the settings. A list holds the earlier values too.
    settings: Mapping[str, Any] = field(default_factory=dict)
    #: A lock that was given in place of requirements.
    lock: Path | None = None
    #: What `--retarget` changed.
    notes: tuple[str, ...] = ()
    require_hashes: bool = False
    overrides: Mapping[str, tuple[Requirement, ...]] = field(default_factory=dict)
    retargeted: tuple[PinChange, ...] = ()

    def added_to(self, request: Request) -> Request:
        return replace(
            request,
            requirements=self.requirements,
            constraints=self.constraints,
            overrides=self.overrides,
            direct=self.direct,
            hashes=self.hashes,
            require_hashes=self.require_hashes,
            notes=self.notes,
            retargeted=self.retargeted,
        )


@dataclass(frozen=True)
class InputReader:
    settings: Settings
    rules: Rules
    reporter: Reporter
    #: A file's options change the settings under which its includes are fetched and its projects are built.
    network_for: Callable[[Settings], "Network"]
    builder_for: Callable[[Settings], MetadataBuilder]

    def read(self, inputs: Inputs, markers: Markers | None = None) -> Parsed:
        """Read all inputs. With the target's marker values, what does not apply to it is left out."""
        if lock := next(filter(_is_lock, inputs.files), None):
            if any((inputs.requirements, inputs.editables, inputs.constraints, inputs.overrides, inputs.files[1:])):
                raise BadInput(f"{lock} is a lock, which is installed as it is: give it without other requirements")
            return Parsed(lock=lock)
        reader = RequirementsReader(self.settings, self.reporter, self.network_for)
        reader.entries += [parse_entry(text) for text in inputs.requirements]
        reader.entries += [parse_entry(text, editable=True) for text in inputs.editables]
        typed = list(reader.entries)
        projects = [path for path in inputs.files if _is_project(path)]
        for path in inputs.files:
            if path.suffix in (".yml", ".yaml"):
                raise BadInput(f"{path} is a conda environment file, which needs --backend conda")
            if path not in projects:
                reader.read_file(_place(path), constraint=False)
        for path in inputs.constraints:
            reader.read_file(_place(path), constraint=True)
        for path in inputs.overrides:
            reader.read_overrides(_place(path))
        settings = replace(self.settings, **reader.settings)
        entries, changes = read_projects(projects, typed, inputs, settings, self.reporter, self.builder_for, markers)
        reader.entries += entries
        reader.settings |= changes
        if all(entry.constraint for entry in reader.entries):
            self.reporter.warn(f"{' '.join(inputs.arguments)} names no packages")
        return self._parsed(reader, markers)

    def read_lines(
        self, lines: Iterable[str], origin: Path, markers: Markers | None = None, overrides: Iterable[Path] = ()
    ) -> Parsed:
        """Read lines of a requirements file that stand inside another file, like the `pip:` list of environment.yml."""
        reader = RequirementsReader(self.settings, self.reporter, self.network_for)
        reader.read_text("\n".join(lines), str(origin), numbered=False)
        for path in overrides:
            reader.read_overrides(_place(path))
        return self._parsed(reader, markers)

    def _parsed(self, reader: RequirementsReader, markers: Markers | None) -> Parsed:
        entries = [entry for entry in with_overrides(reader.entries) if _applies(entry, markers, self.reporter)]
        notes: list[str] = []
        retargeted: list[PinChange] = []
        if self.settings.retarget:
            entries, notes, retargeted = retarget_entries(entries, self.rules)
            notes += retarget_settings(reader.settings, self.settings)
        requirements: list[Requirement] = []
        constraints: list[Requirement] = []
        overrides: list[Entry] = []
        direct: dict[str, DirectSource] = {}
        hashes: dict[str, frozenset[str]] = {}
        for entry in entries:
            with errors_prefixed_with(entry.where):
                if entry.location is not None:
                    entry, source = _located(entry, self.builder_for(reader.current_settings))
                    direct[entry.name] = _one_source(entry.name, direct.get(entry.name, source), source)
                if entry.hashes:
                    hashes[entry.name] = hashes.get(entry.name, entry.hashes) & entry.hashes
                    if not hashes[entry.name]:
                        raise BadInput(f"{entry.name} is listed twice, with no hash in common")
            if entry.override:
                overrides.append(entry)
            else:
                (constraints if entry.constraint else requirements).append(entry.requirement)
        if reader.requires_hashes:
            _demand_hashes(requirements, hashes, reader.requires_hashes, self.settings)
        unique = tuple(dict.fromkeys(requirements)), tuple(dict.fromkeys(constraints))
        return Parsed(
            *unique,
            direct,
            hashes,
            reader.settings,
            notes=tuple(notes),
            retargeted=tuple(retargeted),
            require_hashes=bool(reader.requires_hashes),
            overrides=by_name((entry for entry in reader.entries if entry.override), overrides),
        )


def _is_lock(path: Path) -> bool:
    return path.suffix.lower() == ".toml" and (path.name.startswith("pylock.") or "lock-version" in read_toml(path))


def _is_project(path: Path) -> bool:
    if path.name in ("uv.lock", "poetry.lock", "pdm.lock", "Pipfile", "Pipfile.lock"):
        raise BadInput(f"{path} is another tool's own format; have that tool export a pylock.toml or requirements.txt")
    return path.suffix.lower() == ".toml" or path.name in ("setup.py", "setup.cfg")


def _place(path: Path) -> str:
    """A URL given to -r arrives as a path, which has lost one of its two slashes."""
    return re.sub(r"^(https?:)[/\\]", r"\1//", str(path))


def _demand_hashes(requirements: list[Requirement], hashed: Container[str], where: str, settings: Settings) -> None:
    names = dict.fromkeys(requirement.name for requirement in requirements)
    if unhashed := [name for name in names if canonicalize_name(name) not in hashed]:
        more = f" and {len(unhashed) - 1} more" if unhashed[1:] else ""
        why = "; --retarget drops the hashes of GPU builds" if settings.retarget else ""
        raise BadInput(f"{where}: --require-hashes is set, and there is no hash for {unhashed[0]}{more}{why}")


def _applies(entry: Entry, markers: Markers | None, reporter: Reporter) -> bool:
    if entry.name == "pkg-resources" and str(entry.requirement.specifier) == "==0.0.0":
        reporter.note(f"{entry.where}: left out pkg-resources==0.0.0, which old Debian pips froze by mistake")
        return False
    with errors_prefixed_with(entry.where):
        return marker_holds(entry.requirement.marker, markers)


def _located(entry: Entry, builder: MetadataBuilder) -> tuple[Entry, DirectSource]:
    try:
        entry, source = entry.located()
    except MissingPath as error:
        if entry.named and entry.where and str(entry.location).startswith("file:"):
            raise BadInput(
                f"{error}; if it was frozen on another machine, --retarget finds {entry.name} by name"
            ) from error
        raise
    if not entry.named:
        entry = entry.with_name(builder.project_name(source))
    return entry, source


def _one_source(name: str, first: DirectSource, second: DirectSource) -> DirectSource:
    editable = first.editable or second.editable
    if replace(first, editable=editable) != replace(second, editable=editable):
        places = [source.url + (f"@{source.revision}" if source.revision else "") for source in (first, second)]
        raise BadInput(f"{name} is asked for from two places: {' and '.join(places)}")
    return replace(first, editable=editable, hashes=tuple(dict.fromkeys((*first.hashes, *second.hashes))))
