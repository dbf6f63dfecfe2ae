"""Reads environment.yml."""

import os
from dataclasses import dataclass
from pathlib import Path

import yaml

from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import read_text
from gpuresolve.util.schema import did_you_mean

MAX_CHARACTERS = 1 << 20
_KEYS = ("name", "prefix", "channels", "dependencies", "variables", "platforms", "category")


@dataclass(frozen=True)
class EnvironmentFile:
    channels: tuple[str, ...] = ()
    dependencies: tuple[str, ...] = ()
    #: The `pip:` section, as lines of a requirements file that lies beside the environment file.
    pip: tuple[str, ...] = ()
    #: The names under `variables:`.
    variables: tuple[str, ...] = ()


def is_environment_file(path: Path) -> bool:
    return path.suffix.lower() in (".yml", ".yaml")


def read_environment_file(path: Path) -> EnvironmentFile:
    document = _load(path)
    if not isinstance(document, dict):
        raise BadInput(f"{path} is not an environment file: it should have a `dependencies:` list")
    for key in document:
        if key not in _KEYS and (hint := did_you_mean(key, _KEYS)):
            raise BadInput(f"{path}: {key} is not a known key{hint}")
    if "dependencies" not in document:
        raise BadInput(f"{path} has no `dependencies:` list")
    dependencies: list[str] = []
    pip = _texts(document.get("pip"), path, "pip")
    for item in _items(document["dependencies"], path, "dependencies"):
        if isinstance(item, dict) and list(item) == ["pip"]:
            if not item["pip"]:
                raise BadInput(f"{path}: nothing is listed under `- pip:`; indent its requirements further than it")
            pip += _texts(item["pip"], path, "pip")
        else:
            dependencies += _texts([item], path, "dependencies")
    channels = (_beside(path, os.path.expandvars(name)) for name in _texts(document.get("channels"), path, "channels"))
    variables = document.get("variables")
    return EnvironmentFile(tuple(channels), tuple(dependencies), tuple(pip), tuple(variables) if variables else ())


def _load(path: Path) -> object:
    text = read_text(path)
    if len(text) > MAX_CHARACTERS:
        raise BadInput(f"{path} is larger than the limit of {MAX_CHARACTERS >> 20} MiB for an environment file")
    try:
        # Every scalar stays text, so that `3.10` is not 3.1 and a package called `on` is not true.
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise BadInput(f"{path}{line}: not valid YAML: {error.problem}") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise BadInput(f"{path} is not valid YAML: {str(error).splitlines()[0]}") from error


class _Loader(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[object, object]:
        """A second `dependencies:` would otherwise hide the first."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return dict(super().construct_mapping(node, deep).items())


def _items(value: object, path: Path, key: str) -> list[object]:
    if value in (None, "", "~", "null"):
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
