"""Reads environment.yml."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import field
from pathlib import Path

from gpuresolve.requirements.selectors import selected_by_key, without_unselected_lines
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.schema import did_you_mean
from gpuresolve.util.variable_names import is_variable_name
from gpuresolve.util.yaml_files import NULLS, parse_yaml, read_yaml_text

_KEYS = ("name", "prefix", "channels", "dependencies", "variables", "platforms", "category")


@dataclass(frozen=True)
class EnvironmentFile:
    channels: tuple[str, ...] = ()
    dependencies: tuple[str, ...] = ()
    #: The `pip:` section, as lines of a requirements file that lies beside the environment file.
    pip: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    #: Top-level keys that CEP 24 does not have.
    unknown_keys: tuple[str, ...] = ()


def is_environment_file(path: Path) -> bool:
    return path.suffix.lower() in (".yml", ".yaml")


def read_environment_file(path: Path, platform: str) -> EnvironmentFile:
    """Selectors are evaluated for `platform`, such as `linux-x86_64`."""
    text = read_yaml_text(path, "an environment file")
    selected = without_unselected_lines(text, platform, path)
    document = parse_yaml(selected, path)
    if not isinstance(document, dict):
        raise BadInput(f"{path} is not an environment file: it should have a `dependencies:` list")
    for key in document:
        if key not in _KEYS and (hint := did_you_mean(key, _KEYS)):
            raise BadInput(f"{path}: {key} is not a known key{hint}")
    if "dependencies" not in document:
        raise BadInput(f"{path} has no `dependencies:` list")
    dependencies: list[str] = []
    pip = _texts(document.get("pip"), path, "pip")
    for item in _selected(_items(document["dependencies"], path, "dependencies"), platform, path):
        if isinstance(item, dict) and list(item) == ["pip"]:
            # Selectors may leave the section empty, which is no mistake.
            if not item["pip"] and selected == text:
                raise BadInput(f"{path}: nothing is listed under `- pip:`; indent its requirements further than it")
            pip += _texts(item["pip"], path, "pip")
        else:
            dependencies += _texts([item], path, "dependencies")
    channels = (_beside(path, os.path.expandvars(name)) for name in _texts(document.get("channels"), path, "channels"))
    variables, unknown = _variables(document.get("variables"), path), (key for key in document if key not in _KEYS)
    return EnvironmentFile(tuple(channels), tuple(dependencies), tuple(pip), variables, tuple(unknown))


def _selected(items: list[object], platform: str, path: Path) -> Iterator[object]:
    for item in items:
        key, value = next(iter(item.items())) if isinstance(item, dict) and len(item) == 1 else ("", None)
        is_selected = selected_by_key(key, platform, path)
        if is_selected is not False:
            yield value if is_selected else item


def _variables(section: object, path: Path) -> dict[str, str]:
    if section in NULLS:
        return {}
    if not isinstance(section, dict):
        raise BadInput(f"{path}: variables should hold lines of the form `NAME: value`, without `- `")
    for name, value in section.items():
        if not is_variable_name(name):
            raise BadInput(f"{path}: variables: {name!r:.80} cannot be the name of a variable")
        if not isinstance(value, str) or re.search("[\0\ud800-\udfff]", value):
            raise BadInput(f"{path}: variables: the value of {name} should be plain text")
    return section


def _items(value: object, path: Path, key: str) -> list[object]:
    if value in NULLS:
        return []
    if not isinstance(value, list):
        raise BadInput(f"{path}: {key} should be a list, with `- ` before each entry")
    return value


def _texts(value: object, path: Path, key: str) -> list[str]:
    texts = []
    for item in _items(value, path, key):
        if not isinstance(item, str):
            what = f"`{next(iter(item))}:`" if isinstance(item, dict) and item else "a list"
            raise BadInput(f"{path}: {key} holds {what} where text such as numpy=2.1 belongs")
        if item.strip():
            texts.append(item.strip())
    return texts


def _beside(file: Path, channel: str) -> str:
    return os.path.abspath(file.parent / channel) if channel.startswith(("./", "../")) else channel
