"""Settings: from flags, then GPURESOLVE_* variables, then the project's file, the user's and the site's."""

import os
import re
import typing
from collections.abc import Mapping
from dataclasses import field
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from gpuresolve.model.build import CPU, Runtime
from gpuresolve.model.expansion import expand
from gpuresolve.model.vendors import VENDOR_NAMES
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import read_toml
from gpuresolve.util.schema import annotations, decode, table_at
from gpuresolve.util.timestamps import parse_cutoff

FILE_NAME = "gpuresolve.toml"
T = typing.TypeVar("T")

# Every level adds to these, so a project's rules do not hide the site's.
_CUMULATIVE = ("rules", "variant_index", "targets", "mirrors", "site_cache")
_MAY_BE_PATHS = ("index_url", "extra_index_url", "index_source", "find_links", "target", "targets")
_VARIABLES = "the GPURESOLVE_ variables"
#: The settings that fix the runtime, with the values that leave it open.
NO_RUNTIME: dict[str, Any] = dict.fromkeys(VENDOR_NAMES) | {"cpu": False}
# What else a setting overrides in weaker levels: `--cpu` beats a configured `cuda`, and `--target` a configured `gpu`.
_OVERRIDES = {"target": ("gpu", "driver", "glibc"), "prefix": ("env_name",), "env_name": ("prefix",)}
_OVERRIDES |= dict.fromkeys(NO_RUNTIME, tuple(NO_RUNTIME))
_TRUTH = {"1": True, "true": True, "yes": True, "on": True, "0": False, "false": False, "no": False, "off": False}


class ProjectPython(str):
    """A `python` from a folder's settings. Anyone may have written those, so a session never runs what it names."""

    file: Path


def _with_vendor_fields(cls: type[T]) -> type[T]:
    """Give every vendor a field like `cuda`, and with it a variable and a key in the settings files."""
    for kind in VENDOR_NAMES:
        cls.__annotations__[kind] = str | None
        setattr(cls, kind, None)
    return cls


@dataclass(frozen=True, kw_only=True)
@_with_vendor_fields
class Settings:
    """Each field is a flag of the same name, where the command line has one. docs/settings.md describes them."""

    target: tuple[str, ...] = ()
    gpu: tuple[str, ...] = ()
    driver: str | None = None
    glibc: str | None = None
    python: str | None = None
    #: Published targets: a name to a tag or a file.
    targets: dict[str, str] = field(default_factory=dict)

    cuda: str | None = None
    rocm: str | None = None
    cpu: bool = False
    backend: Literal["pip", "conda"] | None = None
    channel: tuple[str, ...] = ()
    local: Literal["never", "fallback", "prefer", "only"] = "fallback"
    allow: tuple[str, ...] = ()
    strict: bool = False
    pre: bool = False
    upgrade: bool = False
    upgrade_package: tuple[str, ...] = ()
    reinstall: bool = False
    reinstall_package: tuple[str, ...] = ()
    retarget: bool = False
    relax: bool = False
    write_relaxed: Path | None = None
    exclude_newer: str | None = None
    #: A package's name to its own `exclude_newer`. An empty value lifts the limit.
    exclude_newer_package: dict[str, str] = field(default_factory=dict)

    index_url: str | None = None
    extra_index_url: tuple[str, ...] = ()
    #: None is pip's way, which uv calls `unsafe-best-match`.
    index_strategy: Literal["first-index", "unsafe-best-match"] | None = None
    #: A package's name to the only index that it may come from.
    package_index: dict[str, str] = field(default_factory=dict)
    find_links: tuple[str, ...] = ()
    only_binary: tuple[str, ...] = ()
    no_binary: tuple[str, ...] = ()
    no_index: bool = False
    no_vendor_indexes: bool = False
    #: A vendor index's name to the address that replaces its own.
    mirrors: dict[str, str] = field(default_factory=dict)

    offline: bool = False
    cert: Path | None = None
    client_cert: Path | None = None
    proxy: str | None = None
    trusted_host: tuple[str, ...] = ()
    keyring_provider: Literal["auto", "disabled", "import", "subprocess"] | None = None
    timeout: float = 15
    retries: int = 5

    prefix: Path | None = None
    #: A conda environment's name, which a session turns into `prefix`.
    env_name: str | None = None
    run_link_scripts: bool = False
    dry_run: bool = False
    cache_dir: Path | None = None
    no_cache: bool = False
    base_image: str | None = None
    rules: tuple[Path, ...] = ()
    variant_index: tuple[Path, ...] = ()
    index_source: str | None = None
    #: Caches that are read beneath `cache_dir`, and never written.
    site_cache: tuple[Path, ...] = ()
    compile_bytecode: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.timeout < 1e6 or self.retries < 0:
            raise ValueError("timeout should be above 0, and retries 0 or more")

    @property
    def runtime(self) -> Runtime | None:
        """The runtime that `cpu`, or a vendor's setting such as `cuda`, fixes."""
        kind, *more = [name for name in NO_RUNTIME if getattr(self, name)] or [""]
        if more:
            raise BadInput(f"give only one of --{', --'.join(VENDOR_NAMES)} and --cpu")
        if kind not in VENDOR_NAMES:
            return CPU if self.cpu else None
        if not re.fullmatch(r"\d\d?(\.\d\d?){0,2}", number := getattr(self, kind)):
            raise BadInput(f"--{kind} should be a release such as {VENDOR_NAMES[kind].release_example}, not {number!r}")
        return Runtime.parse(f"{kind}+{number}")

    @property
    def prefers_local(self) -> bool:
        """Whether a local install that fits goes before a download."""
        return self.local in ("prefer", "only")

    @property
    def cutoff(self) -> datetime | None:
        """`exclude_newer` as a moment."""
        return self.cutoff_at(None)

    @property
    def package_cutoffs(self) -> dict[str, datetime | None]:
        return {name: self.cutoff_at(None, name) for name in self.exclude_newer_package}

    def cutoff_at(self, now: datetime | None, package: str | None = None) -> datetime | None:
        """The general cutoff, or a package's own. A duration counts back from `now`, by default the present."""
        text = self.exclude_newer_package[package] if package else self.exclude_newer
        try:
            return parse_cutoff(text, now) if text else None
        except ValueError:
            option = f"exclude-newer-package.{package}" if package else "--exclude-newer"
            expected = "a date such as 2026-12-24, or a time, or a duration such as '7 days'"
            raise BadInput(f"{option} should be {expected}, not {text!r}") from None

    @classmethod
    def load(cls, **flags: Any) -> "Settings":
        """The settings that a command run in this folder would have. `flags` override them."""
        return cls(**effective_values(flags)[0])


def names_python(settings: Settings) -> bool:
    """Whether `--python` or a target's tag says which Python to use."""
    return bool(settings.python) or any("python+" in text.lower() for text in settings.target)


def configured_settings() -> Settings:
    """The settings without this command's flags. One whose variable is not set is left out: a flag has replaced it."""
    return Settings(**effective_values({}, skip_unusable=True)[0])


def effective_values(
    flags: Mapping[str, Any], *, skip_unusable: bool = False
) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """The settings that some level gives, and the origins of each. A table's entries have theirs as `name.key`."""
    project_file = _project_file()
    # A command may be run in the folder of the user's own file.
    files = settings_files()
    untrusted = project_file if project_file not in files[:-1] else None
    levels: list[tuple[Path | str, dict[str, Any]]] = [
        (file, _read_file(file)) for file in dict.fromkeys(files) if os.path.isfile(file)
    ]
    levels += [(_VARIABLES, _from_environment(os.environ)), ("option", _checked(flags, "option"))]
    # Only a value that counts is expanded, so a flag gets round a variable that is not set.
    chosen: dict[str, list[tuple[Path | str, Any]]] = {}
    for origin, level in levels:
        overridden = {weaker for name in level for weaker in _OVERRIDES.get(name, ())}
        chosen = {name: given for name, given in chosen.items() if name not in overridden}
        for name, value in level.items():
            source = f"GPURESOLVE_{name.upper()}" if origin == _VARIABLES else origin
            chosen[name] = [*(chosen.get(name, ()) if name in _CUMULATIVE else ()), (source, value)]
    values: dict[str, Any] = {}
    origins: dict[str, list[str]] = {}
    for name, given in chosen.items():
        for source, value in given:
            try:
                if isinstance(source, Path):
                    expanded = expand(name, value, source, source.parent, is_trusted=source != untrusted)
                    value = _located(name, expanded, source)
                elif source != "option":
                    value = expand(name, value, source, Path())
            except BadInput:
                if skip_unusable:
                    continue
                raise
            if name == "python" and value and source == project_file:
                value = ProjectPython(value)
                value.file = source
            origins.setdefault(name, []).append(str(source))
            origins |= {f"{name}.{key}": [str(source)] for key in (value if isinstance(value, dict) else ())}
            if name in values:
                value = values[name] | value if isinstance(value, dict) else values[name] + value
            values[name] = value
    return values, origins


def settings_files() -> list[Path]:
    """The site's and the user's files, which need not exist, and the project's if there is one. Weakest first."""
    import platformdirs

    sites = platformdirs.site_config_dir("gpuresolve", multipath=True).split(os.pathsep)
    folders = [*map(Path, reversed(sites)), platformdirs.user_config_path("gpuresolve")]
    return [*(folder / FILE_NAME for folder in folders), *filter(None, [_project_file()])]


def project_settings() -> dict[str, Any]:
    """What the project's own file sets, which is the same for everyone: no variable is expanded."""
    file = _project_file()
    return {name: _located(name, value, file) for name, value in _read_file(file).items()} if file else {}


def _project_file() -> Path | None:
    """The nearest file with settings. The pyproject.toml of a package inside the project usually has none."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        if os.path.isfile(folder / FILE_NAME):
            return folder / FILE_NAME
        if os.path.isfile(pyproject := folder / "pyproject.toml") and _has_settings(pyproject):
            return pyproject
    return None


def _has_settings(pyproject: Path) -> bool:
    try:
        tools = read_toml(pyproject).get("tool")
    except BadInput:
        # Another tool's template or broken file is none of our business, unless it was meant for us.
        return not os.access(pyproject, os.R_OK) or b"gpuresolve" in pyproject.read_bytes().replace(b"\0", b"")
    return isinstance(tools, dict) and "gpuresolve" in tools


def _read_file(file: Path) -> dict[str, Any]:
    document = read_toml(file)
    values = _checked(document if file.name == FILE_NAME else table_at(document, file, "tool", "gpuresolve"), file)
    if "write_relaxed" in values:
        raise BadInput(f"{file}: write-relaxed overwrites a file, so it is taken only as a flag")
    return values


def _located(name: str, value: Any, file: Path) -> Any:
    """Paths in a file are relative to it. Text that may or may not be a path is one if it exists beside the file."""
    if isinstance(value, tuple):
        return tuple(_located(name, item, file) for item in value)
    if isinstance(value, dict):
        return {key: _located(name, item, file) for key, item in value.items()}
    if isinstance(value, Path):
        return file.parent / os.path.expanduser(value)
    return str(file.parent / value) if name in _MAY_BE_PATHS and os.path.exists(file.parent / value) else value


def _from_environment(environment: Mapping[str, str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, kind in annotations(Settings).items():
        variable = f"GPURESOLVE_{name.upper()}"
        if text := environment.get(variable, "").strip():
            values |= _checked({name: _from_text(text, kind, variable)}, variable)
    return values


def _from_text(text: str, kind: Any, variable: str) -> object:
    try:
        if kind is bool:
            return _TRUTH[text.lower()]
        if kind in (int, float):
            return kind(text)
        if typing.get_origin(kind) is dict:
            return dict(pair.split("=", 1) for pair in text.split())
    except (KeyError, ValueError):
        expected = "1 or 0" if kind is bool else "a number" if kind in (int, float) else "NAME=VALUE pairs"
        raise BadInput(f"{variable} should be {expected}") from None
    if kind == tuple[Path, ...]:
        return text.split(os.pathsep)
    if variable == "GPURESOLVE_GPU":
        return text.split(",")
    return text.split() if typing.get_origin(kind) is tuple else text


def _checked(given: Mapping[str, Any], where: object) -> dict[str, Any]:
    """Only the fields that were given, in their proper types. One value may stand for a list of one."""
    kinds = annotations(Settings)
    values = {}
    for written, value in given.items():
        name = written.replace("-", "_")
        if typing.get_origin(kinds.get(name)) is tuple and isinstance(value, str | Path):
            value = [value]
        elif (name == "driver" and type(value) is int) or (name == "exclude_newer" and hasattr(value, "isoformat")):
            value = str(value)
        if value is not None:
            values[name] = value
    settings = decode(Settings, values, where)
    return {name: getattr(settings, name) for name in values}
