"""The dependencies, extras and dependency groups of a pyproject.toml."""

import copy
import dataclasses
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from gpuresolve.model.plan import DirectSource
from gpuresolve.requirements.entries import Entry, errors_prefixed_with, parse_entry
from gpuresolve.requirements.metadata_builder import MetadataBuilder
from gpuresolve.requirements.pyproject import Pyproject
from gpuresolve.util.errors import BadInput
from gpuresolve.util.schema import decode, did_you_mean

MAX_DEPTH = 16
MAX_EXTRAS = 1000


class ProjectFile:
    """A pyproject.toml, setup.py or setup.cfg. Where it does not spell its dependencies out, its back end is asked."""

    def __init__(self, path: Path, builder: MetadataBuilder) -> None:
        self._path, self._builder = path, builder
        self._file = Pyproject(path, exists=path.suffix.lower() == ".toml")
        self._name = self._file.name
        self.is_package = self._file.is_package or path.with_name("setup.py").is_file()

    def dependencies(self, extras: Sequence[str], *, strict: bool = True) -> list[Entry]:
        """Unless `strict`, an extra that the project lacks is passed over."""
        by_extra = self._declared()
        extras = [extra for extra in extras if strict or canonicalize_name(extra) in by_extra]
        return self._without_self([entry for extra in ("", *extras) for entry in self._extra(by_extra, extra)])

    def group(self, name: str) -> list[Entry]:
        return self._without_self(list(self._group(canonicalize_name(name), (), set())))

    def _group(self, name: str, including: tuple[str, ...], done: set[str]) -> Iterator[Entry]:
        groups = self._file.groups
        if name not in groups:
            raise self._unknown("dependency group", name, list(groups))
        if name in including:
            raise BadInput(f"{self._path}: the dependency group {name} includes itself")
        if len(including) > MAX_DEPTH:
            raise BadInput(f"{self._path}: dependency groups are nested deeper than the limit of {MAX_DEPTH}")
        if name in done:
            return
        done.add(name)
        key = f"dependency-groups.{name}"
        for item in decode(tuple[Any, ...], groups[name], self._path, key):
            if isinstance(item, dict) and isinstance(item.get("include-group"), str):
                yield from self._group(canonicalize_name(item["include-group"]), (*including, name), done)
            else:
                yield dataclasses.replace(self._entries([item], key)[0], groups=(*including, name))

    def _declared(self) -> dict[str, list[Entry]]:
        """The entries of each extra, with the plain dependencies under the empty name."""
        project = self._file.section("project")
        if not project or {"dependencies", "optional-dependencies"} & self._file.dynamic:
            return self._from_back_end()
        key = "project.optional-dependencies"
        extras = self._file.section("project", "optional-dependencies")
        by_extra = {
            str(canonicalize_name(name)): self._entries(items, f"{key}.{name}") for name, items in extras.items()
        }
        return by_extra | {"": self._entries(project.get("dependencies", []), "project.dependencies")}

    def _from_back_end(self) -> dict[str, list[Entry]]:
        from packaging.metadata import parse_email

        folder = self._path.absolute().parent
        if not self.is_package:
            raise BadInput(f"{self._path} has no [project] table; to take only a dependency group, use --group")
        fields = parse_email(self._builder.project_metadata(DirectSource("directory", folder.as_uri())))[0]
        self._name = canonicalize_name(fields.get("name", ""))
        entries = self._entries(fields.get("requires_dist", []), "dependencies")
        extras = ["", *map(canonicalize_name, fields.get("provides_extra", []))]
        return {extra: [member for entry in entries if (member := _within(entry, extra))] for extra in extras}

    def _without_self(self, entries: list[Entry]) -> list[Entry]:
        """Replace `project[extra]`, by which extras and groups refer to each other, with what it stands for."""
        by_extra = self._declared() if any(entry.name == self._name for entry in entries) else {}
        result: list[Entry] = []
        seen: set[tuple[str, frozenset[str]]] = set()
        pending: list[tuple[Entry, frozenset[str]]] = [(entry, frozenset()) for entry in reversed(entries)]
        while pending:
            entry, conditions = pending.pop()
            conditions |= {str(entry.requirement.marker)} if entry.requirement.marker else set()
            if entry.name != self._name or entry.location:
                result.append(_marked(entry, " and ".join(f"({text})" for text in sorted(conditions))))
                continue
            for extra in sorted({"", *entry.requirement.extras}, reverse=True):
                if (extra, conditions) not in seen:
                    seen.add((extra, conditions))
                    pending += [(inner, conditions) for inner in reversed(self._extra(by_extra, extra))]
            if len(seen) > MAX_EXTRAS:
                raise BadInput(f"{self._path}: extras refer to each other more than the limit of {MAX_EXTRAS} times")
        return result

    def _extra(self, by_extra: dict[str, list[Entry]], name: str) -> list[Entry]:
        if (extra := canonicalize_name(name)) not in by_extra:
            raise self._unknown("extra", name, list(filter(None, by_extra)))
        return [dataclasses.replace(entry, extra=extra) for entry in by_extra[extra]]

    def _entries(self, items: object, key: str) -> list[Entry]:
        where = f"{self._path}: {key}"
        texts = decode(tuple[str, ...], items, self._path, key)
        with errors_prefixed_with(where):
            return [parse_entry(text, where, self._path.parent) for text in texts]

    def _unknown(self, kind: str, name: str, known: list[str]) -> BadInput:
        hint = did_you_mean(name, known) or (f"; it has {', '.join(known)}" if known else "")
        return BadInput(f"{self._path} has no {kind} named {name}{hint}")


def _within(entry: Entry, extra: str) -> Entry | None:
    """A Requires-Dist entry as a member of one extra, or of the plain dependencies; None if it is not one."""
    marker = str(entry.requirement.marker or "")
    test = re.compile(r'extra == "([^"]*)"')
    if extra not in ([str(canonicalize_name(name)) for name in test.findall(marker)] or [""]):
        return None
    # Markers have no constants, so a test that is settled becomes one that every machine settles alike.
    settled = test.sub(lambda match: f'os_name {"!=" if canonicalize_name(match[1]) == extra else "=="} ""', marker)
    return _marked(entry, "" if test.fullmatch(marker) else settled)


def _marked(entry: Entry, marker: str) -> Entry:
    requirement = copy.copy(entry.requirement)
    requirement.marker = Marker(marker) if marker else None
    return dataclasses.replace(entry, requirement=requirement)
