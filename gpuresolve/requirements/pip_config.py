"""The index, certificate and proxy settings in pip's configuration, where sites name their mirrors."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuresolve.model.settings import Settings
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import read_text
from gpuresolve.util.redaction import without_credentials
from gpuresolve.util.reporter import Reporter

MACHINE_FOLDER = Path("/etc")

_INDEX = ("index_url", "extra_index_url", "find_links", "no_index")
_CONNECTION = ("cert", "client_cert", "proxy", "trusted_host", "keyring_provider")
_FILE_NAME = "pip.ini" if os.name == "nt" else "pip.conf"

#: An option's value, and the file or variable that gave it.
Options = dict[str, tuple[str, str]]


def with_pip_config(settings: Settings, reporter: Reporter | None = None) -> Settings:
    return replace(settings, **pip_settings(settings, reporter))


def pip_settings(settings: Settings, reporter: Reporter | None = None) -> dict[str, Any]:
    """Return the changes that pip's configuration makes to `settings`, and report those to the indexes."""
    names = _CONNECTION if settings.index_url or settings.no_index else _INDEX + _CONNECTION
    changes: dict[str, Any] = {}
    for name, (text, origin) in _options(settings).items():
        # pip pools its extra indexes. Under `first-index` they would hide the default one.
        if name not in names or (name == "extra_index_url" and settings.index_strategy == "first-index"):
            continue
        current = getattr(settings, name)
        value = _value(name, text, origin, current)
        if value != current and (isinstance(current, tuple) or not current):
            changes[name] = value
            if reporter and name in _INDEX:
                reporter.note(f"using pip's {_describe(name, text)} (from {origin})")
    return changes


def _value(name: str, text: str, origin: str, current: object) -> object:
    if isinstance(current, tuple):
        return tuple(dict.fromkeys((*current, *map(os.path.expanduser, text.split()))))
    if name == "no_index":
        if text.lower() not in ("1", "y", "yes", "t", "true", "on", "0", "n", "no", "f", "false", "off"):
            raise BadInput(f"{origin}: no-index should be true or false")
        return text.lower().startswith(("1", "y", "t", "on"))
    if name == "keyring_provider" and text not in ("auto", "disabled", "import", "subprocess"):
        raise BadInput(f"{origin}: keyring-provider should be auto, disabled, import or subprocess")
    return Path(os.path.expanduser(text)) if name in ("cert", "client_cert") else text


def _describe(name: str, text: str) -> str:
    addresses = [] if name == "no_index" else [without_credentials(word) for word in text.split()]
    return " ".join([name.replace("_", "-"), *addresses])


def _options(settings: Settings) -> Options:
    """As in pip: variables beat any file's [install], which beats any file's [global]. An empty value is unset."""
    sections: dict[str, Options] = {"global": {}, "install": {}, "variables": {}}
    for file in filter(os.path.isfile, _files(settings)):
        for section, name, text in _read(file):
            sections[section][_name(name)] = (text.strip().strip("\"'"), str(file))
    for variable, text in os.environ.items():
        if variable.startswith("PIP_"):
            sections["variables"][_name(variable[4:])] = (text.strip(), variable)
    return {name: option for options in sections.values() for name, option in options.items() if option[0]}


def _name(written: str) -> str:
    name = written.lower().removeprefix("--").replace("-", "_")
    return "index_url" if name == "pypi_url" else name


def _files(settings: Settings) -> Iterator[Path]:
    """Weakest first: the machine's, the user's, the environment's, and the one that PIP_CONFIG_FILE names."""
    import platformdirs

    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return
    for folder in platformdirs.site_config_dir("pip", appauthor=False, multipath=True).split(os.pathsep):
        yield Path(folder, _FILE_NAME)
    yield MACHINE_FOLDER / _FILE_NAME
    if not (named and os.path.exists(named)):
        yield Path(os.path.expanduser("~"), "pip" if os.name == "nt" else ".pip", _FILE_NAME)
        yield platformdirs.user_config_path("pip", appauthor=False, roaming=True) / _FILE_NAME
    yield Path(
        settings.prefix or os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX") or ".venv", _FILE_NAME
    )
    if named:
        yield Path(named)


def _read(file: Path) -> list[tuple[str, str, str]]:
    import configparser

    if not os.access(file, os.R_OK):
        return []
    parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#", ";"))
    try:
        parser.read_file(read_text(file).splitlines())
    except configparser.Error as error:
        # The parser's own message quotes the line, which may hold a password.
        line = getattr(error, "lineno", None) or getattr(error, "errors", [("?",)])[0][0]
        raise BadInput(f"{file}:{line}: pip's configuration should have `name = value` lines under [global]") from None
    return [(name, *item) for name in ("global", "install") if parser.has_section(name) for item in parser.items(name)]
