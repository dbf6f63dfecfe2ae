"""Turns uv's configuration of a project into constraints, overrides and settings, and names what is not obeyed."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from gpuresolve.model.settings import Settings
from gpuresolve.requirements.entries import Entry, errors_prefixed_with, parse_entry
from gpuresolve.requirements.uv_indexes import UvIndex, anchored, indexes_in
from gpuresolve.requirements.uv_project import UvProject, UvTable
from gpuresolve.rules.vendor_indexes import folder_runtime
from gpuresolve.util.errors import BadInput
from gpuresolve.util.timestamps import parse_cutoff

#: These are read from the project or the workspace's root, whether or not there is a uv.toml.
_OF_PROJECT = {"sources", "workspace", "index", "dev-dependencies", "default-groups", "conflicts"}
_OF_WORKSPACE = {"constraint-dependencies", "override-dependencies", "exclude-dependencies"}
_SETTINGS = {
    *("index", "index-url", "extra-index-url", "find-links", "no-index", "no-sources", "exclude-newer"),
    *("exclude-newer-package", "no-build", "no-build-package", "no-binary", "no-binary-package", "keyring-provider"),
}
#: Settings that are obeyed only with one of these values.
_CHOICES = {
    "index-strategy": ("first-index", "unsafe-best-match"),
    "prerelease": ("allow", "if-necessary", "if-necessary-or-explicit"),
    "resolution": ("highest",),
}
#: These concern uv itself, and have no bearing on which packages are chosen.
_IRRELEVANT = {
    *("package", "managed", "build-backend", "required-version", "preview", "preview-features", "add-bounds"),
    *("cache-dir", "cache-keys", "no-cache", "link-mode", "compile-bytecode", "native-tls", "system-certs"),
    *("python-preference", "python-downloads", "python-install-mirror", "publish-url", "trusted-publishing"),
    *("check-url", "concurrent-builds", "concurrent-downloads", "concurrent-installs"),
}
_VARIABLES = (
    *("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "UV_INDEX_STRATEGY"),
    *("UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE_NEWER", "UV_PRERELEASE", "UV_RESOLUTION", "UV_CONFIG_FILE"),
)


def workspace_entries(project: UvProject) -> Iterator[Entry]:
    """The constraints and overrides. An excluded dependency is an override that applies nowhere."""
    for table in _distinct(project.root.table, project.settings_table):
        for key in sorted(_OF_WORKSPACE):
            for text in table.get(key, tuple[Any, ...], ()):
                if isinstance(text, dict):
                    continue  # It is limited to one package's dependencies, and `ignored_keys` names it.
                with errors_prefixed_with(table.where(key)):
                    line = f"{text}; os_name == 'never'" if key == "exclude-dependencies" else str(text)
                    entry = parse_entry(line, table.where(key), table.path.parent)
                yield replace(entry, constraint=True, override=key != "constraint-dependencies")


def uv_settings(project: UvProject, pinned: Mapping[str, UvIndex], settings: Settings) -> dict[str, Any]:
    """The changes to `settings`, which go first wherever both say something."""
    table = project.settings_table
    changes = _index_settings(project, pinned, settings) | {
        "exclude_newer": _cutoff(table.values.get("exclude-newer", False), table.where("exclude-newer")),
        "exclude_newer_package": {
            name: _cutoff(value, table.where(f"exclude-newer-package.{name}"))
            for name, value in table.get("exclude-newer-package", dict[str, Any], {}).items()
        },
        "pre": table.values.get("prerelease") == "allow",
        "only_binary": (":all:",) if table.get("no-build", bool, False) else table.strings("no-build-package"),
        "no_binary": (":all:",) if table.get("no-binary", bool, False) else table.strings("no-binary-package"),
        "keyring_provider": "subprocess" if table.values.get("keyring-provider") == "subprocess" else None,
    }
    return {name: _merged(getattr(settings, name), value) for name, value in changes.items() if value}


def ignored_keys(project: UvProject) -> dict[str, list[str]]:
    """By file, the keys that gpuresolve does not obey."""
    ignored: dict[str, list[str]] = {}
    for table in _distinct(project.table, project.root.table, project.settings_table):
        obeyed = _IRRELEVANT | _OF_PROJECT
        if table is project.root.table or table is project.settings_table:
            obeyed |= {key for key in _OF_WORKSPACE if dict not in map(type, table.get(key, tuple[Any, ...], ()))}
        if table is project.settings_table:
            obeyed |= _SETTINGS | {key for key, choices in _CHOICES.items() if table.values.get(key) in choices}
        keys = [key for key in table.values if key not in obeyed]
        keys += [key for index in indexes_in(table) for key in index.ignored]
        ignored[str(table.path)] = [table.key(key) for key in dict.fromkeys(keys)]
    return ignored


def ignored_outside_project() -> list[str]:
    """uv's variables that are set, and the user's own uv.toml."""
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return [*filter(os.environ.get, _VARIABLES), *filter(os.path.isfile, [os.path.join(folder, "uv", "uv.toml")])]


def _index_settings(project: UvProject, pinned: Mapping[str, UvIndex], settings: Settings) -> dict[str, Any]:
    table = project.settings_table

    def is_wanted(url: str) -> bool:
        return not (settings.retarget and folder_runtime(url))

    indexes = [index for source in _distinct(table, project.table) for index in indexes_in(source)]
    flat = [index.url for index in (*indexes, *pinned.values()) if index.flat]
    shared = [index for index in indexes if not (index.flat or index.explicit)]
    extra = [index.url for index in shared if not index.default]
    extra += [anchored(url, table) for url in table.strings("extra-index-url")]
    defaults = [index.url for index in shared if index.default]
    defaults += [anchored(url, table) for url in [table.get("index-url", str, "")] if url]
    extra, defaults = list(filter(is_wanted, extra)), list(filter(is_wanted, defaults))
    strategy = "unsafe-best-match" if table.values.get("index-strategy") == "unsafe-best-match" else "first-index"
    return {
        "index_url": next(iter(defaults), None),
        "extra_index_url": tuple(extra),
        "index_strategy": strategy if extra else None,
        "find_links": (*flat, *(anchored(place, table) for place in table.strings("find-links"))),
        "no_index": table.get("no-index", bool, False),
        "package_index": {name: index.url for name, index in pinned.items() if is_wanted(index.url) and not index.flat},
    }


def _cutoff(value: object, where: str) -> str:
    """As a setting's text. TOML has dates of its own, and `false` lifts the limit."""
    text = "" if value is False else str(value)
    try:
        if text:
            parse_cutoff(text)
    except ValueError:
        raise BadInput(f'{where} should be a date, a time or a duration such as "7 days", not {text!r}') from None
    return text


def _merged(given: Any, from_project: Any) -> Any:
    if isinstance(given, tuple):
        return tuple(dict.fromkeys((*given, *from_project)))
    return from_project | given if isinstance(given, dict) else given or from_project


def _distinct(*tables: UvTable) -> list[UvTable]:
    return list({table.path: table for table in tables}.values())
