"""`--retarget`: keeps the versions of a list frozen on one machine, and drops the choice of GPU builds."""

import copy
import dataclasses
import os
from fnmatch import fnmatch
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from gpuresolve.model.build import Runtime
from gpuresolve.model.pins import PinChange
from gpuresolve.model.settings import Settings
from gpuresolve.requirements.entries import Entry
from gpuresolve.requirements.locations import file_name
from gpuresolve.rules.libraries import LIBRARIES, Library, is_runtime_part, library_of, rule_of
from gpuresolve.rules.loader import Rules
from gpuresolve.util.lenient import version_or_none
from gpuresolve.util.redaction import without_credentials
from gpuresolve.util.requires_dist import requirement_name
from gpuresolve.util.urls import local_path


def is_frozen_gpu_pin(requirement: Requirement, rules: Rules) -> bool:
    """Whether the requirement pins a build for one runtime, so that `--retarget` would change it."""
    return _retargeted(requirement, rules, beside_framework=True) != requirement


def retarget_entries(entries: list[Entry], rules: Rules) -> tuple[list[Entry], list[str], list[PinChange]]:
    """Return the entries without their pins on one runtime, and each change as a note and as a `PinChange`.

    Runtime libraries are dropped where a framework will bring its own. Alone, they are asked for by name.
    """
    notes: list[str] = []
    kept, dropped, changes = [], [], []
    entries = [_by_name(entry, rules, notes) for entry in entries]
    beside_framework = any(_is_framework(entry.name, rules) for entry in entries if not entry.constraint)
    for entry in entries:
        before = entry.requirement
        after = before if entry.location else _retargeted(before, rules, beside_framework or entry.constraint)
        if after != before:
            reason = "it belongs to one runtime, which the target now decides"
            changes.append(PinChange(entry.name, str(before), str(after) if after else None, reason))
        if after is None:
            dropped.append(_brief(before))
        elif after != before:
            notes.append(f"retargeted {_brief(before)} to {_brief(after)}")
            kept.append(dataclasses.replace(entry, requirement=after, hashes=frozenset()))
        elif entry.hashes and not entry.location and _is_framework(entry.name, rules):
            notes.append(f"dropped the hashes of {_brief(before)}, which belong to one build")
            kept.append(dataclasses.replace(entry, hashes=frozenset()))
        else:
            kept.append(entry)
    if dropped:
        notes.append(f"dropped the pins of the other machine's runtime: {', '.join(dict.fromkeys(dropped))}")
    return kept, list(dict.fromkeys(notes)), list(dict.fromkeys(changes))


def retarget_settings(changes: dict[str, Any], settings: Settings) -> list[str]:
    """Take out of a file's options each index that serves a single runtime. Returns a line for each."""
    dropped = []
    if Runtime.from_url(changes.get("index_url", "")):
        dropped.append(changes.pop("index_url"))
    for name in sorted(changes.keys() & {"extra_index_url", "find_links"}):
        given = getattr(settings, name)
        dropped += [url for url in changes[name] if url not in given and "://" in url and Runtime.from_url(url)]
        changes[name] = tuple(url for url in changes[name] if url not in dropped)
    return [f"dropped the index {without_credentials(url)}, which serves one runtime" for url in dropped]


def _retargeted(requirement: Requirement, rules: Rules, beside_framework: bool) -> Requirement | None:
    version = _pinned(requirement)
    if version is None:
        return requirement
    name = canonicalize_name(requirement.name)
    key, library = library_of(name, rules) or (name, rules[LIBRARIES].get(name))
    changed = copy.copy(requirement)
    if Runtime.from_label(version.local):
        changed.specifier = SpecifierSet(f"=={version.public}")
    if library is None:
        return None if beside_framework and is_runtime_part(name, rules) else changed
    device = [library.device_extra.replace("{gfx}", "*")] if library.device_extra else []
    chosen = (*library.runtime_extras, *device)
    changed.extras = {extra for extra in requirement.extras if not any(fnmatch(extra, text) for text in chosen)}
    if library.distributions.get(name, "none") == "none":
        return changed
    if library.is_framework_or_extension:
        return _by_library_name(changed, key, library)
    if library.standalone:
        # A plug-in comes back through its package's extra for the new runtime.
        return None if beside_framework and library.runtime_extras else changed
    if beside_framework:
        return None
    if library.request and library.distributions[name]:
        changed.name = key
        # The toolkit's parts are numbered with their CUDA release, so their versions cannot carry over.
        changed.specifier = SpecifierSet() if library.exact else changed.specifier
    return changed


def _by_library_name(requirement: Requirement, key: str, library: Library) -> Requirement | None:
    """`cupy-cuda11x==13.3.0` becomes `cupy==13.3.0`. What that brings along, like `libcudf-cu11`, is dropped."""
    name = canonicalize_name(requirement.name)
    if not library.distributions[name]:
        return requirement
    requested = {requirement_name(text) for texts in library.request.values() for text in texts}
    if name not in requested:
        return None
    requirement.name, requirement.extras = key, set()
    return requirement


def _by_name(entry: Entry, rules: Rules, notes: list[str]) -> Entry:
    """A path that only the other machine had, or the URL of a framework's build, is replaced by a plain name."""
    if entry.location is None or entry.editable:
        return entry
    try:
        name, version = parse_wheel_filename(file_name(entry.location))[:2]
    except ValueError:
        name, version = None, None
    gone = (path := local_path(entry.location)) is not None and not os.path.exists(path)
    remote_build = entry.location.startswith("http") and name is not None and library_of(name, rules) is not None
    if not remote_build and not (gone and (name or entry.named)):
        return entry
    named = entry.with_name(f"{name}=={version}") if name else entry
    notes.append(f"{_brief(named.requirement)} comes from the index, not from the {'path' if gone else 'URL'} given")
    return dataclasses.replace(named, location=None, hashes=frozenset())


def _is_framework(name: str, rules: Rules) -> bool:
    library = rule_of(name, rules) or rules[LIBRARIES].get(name)
    return library is not None and library.is_framework_or_extension


def _pinned(requirement: Requirement) -> Version | None:
    exact = (clause.version for clause in requirement.specifier if clause.operator in ("==", "==="))
    return next(filter(None, map(version_or_none, exact)), None)


def _brief(requirement: Requirement) -> str:
    return str(requirement).partition(";")[0]
