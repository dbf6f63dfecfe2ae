"""Targets kept as files: the output of `detect --json`, saved under a name or passed by its path."""

import dataclasses
import json
import os
import re
from pathlib import Path
from typing import Any

import platformdirs

from gpuresolve.model.detection import FORMAT, Detection, Problem
from gpuresolve.model.target import LocalLibrary
from gpuresolve.rules.tags import Fields, looks_like_tag, parse_fields
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import check_format, write_atomically
from gpuresolve.util.schema import decode


@dataclass(frozen=True)
class TargetDescription:
    """A target as the user described it, which may leave fields out."""

    fields: Fields
    #: None where the description cannot say, as for a tag.
    local: tuple[LocalLibrary, ...] | None = None
    problems: tuple[Problem, ...] = ()


def saved_targets() -> dict[str, Path]:
    """Each name with its file. The user's own hide those in a site's configuration folder."""
    sites = platformdirs.site_config_dir("gpuresolve", multipath=True).split(os.pathsep)
    folders = [*(Path(site) / "targets" for site in reversed(sites)), _own_folder()]
    return {file.stem: file for folder in folders for file in sorted(folder.glob("*.json"))}


def check_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]{0,63}", name) or looks_like_tag(name):
        raise BadInput(f"{name!r:.80} cannot name a target: use letters, digits, `.`, `_` and `-`, and not a tag")


def save(name: str, detection: Detection) -> Path:
    check_name(name)
    file = _own_folder() / f"{name}.json"
    write_atomically(file, json.dumps(detection.to_json(), indent=2) + "\n")
    return file


def read_saved(text: str, file: Path) -> TargetDescription:
    """Parse the output of `detect --json`. Unknown keys are ignored, since later releases may add some."""
    try:
        document = decode(dict[str, Any], json.loads(text), file)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{file} is not valid JSON: {error}") from error
    check_format(document.get("format", FORMAT), FORMAT, file)
    if "tag" not in document:
        raise BadInput(f"{file} has no tag; a target file is the output of `gpuresolve detect --json`")
    tag = decode(str, document["tag"], file, "tag")
    try:
        fields = parse_fields(tag)
    except BadInput as error:
        raise BadInput(f"{file}: {error}") from error
    return TargetDescription(
        fields, _records(LocalLibrary, document, "local", file), _records(Problem, document, "problems", file)
    )


def _records(kind: Any, document: dict[str, Any], key: str, file: Path) -> tuple[Any, ...]:
    known = {field.name for field in dataclasses.fields(kind)}
    entries = decode(tuple[dict[str, Any], ...], document.get(key, []), file, key)
    kept = ({name: value for name, value in entry.items() if name in known} for entry in entries)
    return tuple(decode(kind, entry, file, f"{key}[{n}]") for n, entry in enumerate(kept))


def _own_folder() -> Path:
    return platformdirs.user_config_path("gpuresolve") / "targets"
