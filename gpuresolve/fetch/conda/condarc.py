"""Reads conda's configuration: the `.condarc` files on its search path, and the CONDA_* variables over them."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import field
from itertools import chain
from pathlib import Path
from typing import Any

from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.yaml_files import NULLS, parse_yaml, read_yaml_text

SYSTEM_FOLDERS = ("C:/ProgramData/conda",) if os.name == "nt" else ("/etc/conda", "/var/lib/conda")

_LISTS = ("channels", "default_channels", "envs_dirs", "pinned_packages")
_TEXTS = ("channel_alias", "channel_priority", "ssl_verify", "client_ssl_cert", "client_ssl_cert_key")
_MAPS_TO_TEXT = ("custom_channels", "proxy_servers")
_MAPS_TO_LISTS = ("custom_multichannels", "mirrored_channels")
_KEYS = (*_LISTS, *_TEXTS, *_MAPS_TO_TEXT, *_MAPS_TO_LISTS)
_ALIASES = {"channel": "channels", "envs_path": "envs_dirs", "verify_ssl": "ssl_verify"}
_ALIASES |= {"client_cert": "client_ssl_cert", "client_cert_key": "client_ssl_cert_key"}
_SEPARATORS = {"envs_dirs": os.pathsep, "pinned_packages": "&"}
_TRUTH = dict.fromkeys(("true", "yes", "on", "y", "1"), True) | dict.fromkeys(("false", "no", "off", "n", "0"), False)
_FINAL = re.compile(r"^(\w+) *:[^#\n]*#!final\b", re.MULTILINE)
_PLACED = re.compile(r"""^ *- +["']?([^\s"']+)["']? +#!(top|bottom)\b""", re.MULTILINE)


@dataclass(frozen=True)
class CondaConfig:
    """The keys of `.condarc` that gpuresolve obeys, under conda's names."""

    channels: tuple[str, ...] = ()
    default_channels: tuple[str, ...] = ()
    channel_alias: str | None = None
    custom_channels: Mapping[str, str] = field(default_factory=dict)
    custom_multichannels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    #: mamba's key: a channel's name to the addresses of its copies.
    mirrored_channels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    channel_priority: str = "strict"
    #: False, or the certificate authorities to trust in place of the usual ones.
    ssl_verify: bool | Path = True
    client_ssl_cert: str | None = None
    client_ssl_cert_key: str | None = None
    proxy_servers: Mapping[str, str] = field(default_factory=dict)
    envs_dirs: tuple[str, ...] = ()
    pinned_packages: tuple[str, ...] = ()
    #: From CONDA_OVERRIDE_ARCHSPEC: the microarchitecture that builds may need, such as `x86_64_v3`.
    archspec: str | None = None
    #: The strongest file or variable that sets each key.
    origins: Mapping[str, str] = field(default_factory=dict)

    def members(self, name: str) -> tuple[str, ...]:
        """The channels that a name stands for, which are several for `defaults` and other multichannels."""
        return self.custom_multichannels.get(name) or (self.default_channels if name == "defaults" else ()) or (name,)

    def addresses(self) -> list[str]:
        """Every address that the configuration gives a channel, with its login or token."""
        groups = (*self.custom_multichannels.values(), *self.mirrored_channels.values())
        names = (*self.channels, *self.default_channels, *self.custom_channels, *chain(*groups))
        return [address for address in (*map(self.address, names), self.channel_alias or "") if "://" in address]

    def address(self, name: str) -> str:
        """Where a channel's name leads. An address or a folder, and a name that is not configured, stay as they are."""
        if "://" in name or os.path.isabs(name) or name.startswith((".", "~")):
            return name
        if mirrors := self.mirrored_channels.get(name):
            return mirrors[0]
        owners = [owner for owner in self.custom_channels if f"{name}/".startswith(f"{owner}/")]
        base = self.custom_channels[max(owners, key=len)] if owners else self.channel_alias
        return f"{base.rstrip('/')}/{name}" if base else name


def read_config() -> CondaConfig:
    """Lists and maps are merged, with the stronger source first. A key marked `#!final` cannot be overridden."""
    values: dict[str, Any] = {}
    origins: dict[str, str] = {}
    final: set[str] = set()
    places: dict[str, int] = {}
    for origin, text, document in _sources():
        for written, value in document.items():
            key = _ALIASES.get(written, written)
            if key in _KEYS and key not in final and value not in NULLS:
                values[key] = _merged(values.get(key), _typed(key, value, origin))
                origins[key] = origin
        final |= {_ALIASES.get(key, key) for key in _FINAL.findall(text)}
        places |= {item: -1 if place == "top" else 1 for item, place in _PLACED.findall(text)}
    for key in values.keys() & _LISTS:
        values[key] = tuple(sorted(values[key], key=lambda item: places.get(item, 0)))
    return CondaConfig(**values, archspec=_archspec(), origins=origins)


def _archspec() -> str | None:
    name = os.environ.get("CONDA_OVERRIDE_ARCHSPEC", "").strip()
    if name and not re.fullmatch(r"[a-z][a-z0-9_.]*", name):
        raise BadInput(f"CONDA_OVERRIDE_ARCHSPEC should be a CPU such as x86_64_v3 or zen3, not {name!r:.80}")
    return name or None


def root_prefixes() -> list[Path]:
    """The folders that conda and mamba are installed in, as their shell hooks tell."""
    program = os.environ.get("CONDA_EXE")
    roots = (os.environ.get("CONDA_ROOT"), program and Path(program).parent.parent, os.environ.get("MAMBA_ROOT_PREFIX"))
    return [Path(root) for root in roots if root]


def _sources() -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each source's name, text and contents, weakest first."""
    for file in _files():
        text = read_yaml_text(file, "conda's configuration")
        document = parse_yaml(text, file)
        if isinstance(document, dict):
            yield str(file), text, document
        elif document not in NULLS:
            raise BadInput(f"{file} is not conda's configuration: it should hold keys such as `channels:`")
    for written in (*_LISTS, *_TEXTS, "envs_path"):
        key = _ALIASES.get(written, written)
        if value := os.environ.get(variable := f"CONDA_{written.upper()}"):
            yield variable, "", {key: value.split(_SEPARATORS.get(key, ",")) if key in _LISTS else value}


def _files() -> list[Path]:
    """As with pip's PIP_CONFIG_FILE, a CONDARC that is the null device turns every file off."""
    if (named := os.environ.get("CONDARC")) == os.devnull:
        return []
    home, config_home = Path(os.path.expanduser("~")), os.environ.get("XDG_CONFIG_HOME")
    folders = [*map(Path, SYSTEM_FOLDERS), *root_prefixes(), *([Path(config_home, "conda")] if config_home else [])]
    files = [file for folder in (*folders, home / ".config/conda", home / ".conda") for file in _files_in(folder)]
    files += [home / ".condarc", home / ".mambarc"]
    files += _files_in(Path(active)) if (active := os.environ.get("CONDA_PREFIX")) else []
    files += [Path(os.path.expanduser(named))] if named else []
    # A file that is on the path twice counts at its stronger place.
    return [file for file in dict.fromkeys(reversed(files)) if os.path.isfile(file) and os.access(file, os.R_OK)][::-1]


def _files_in(folder: Path) -> list[Path]:
    parts = sorted((folder / "condarc.d").glob("*.y*ml")) if os.path.isdir(folder / "condarc.d") else []
    return [folder / ".condarc", folder / "condarc", *parts, folder / ".mambarc"]


def _merged(weaker: Any, stronger: Any) -> Any:
    if isinstance(weaker, tuple):
        return tuple(dict.fromkeys((*stronger, *weaker)))
    if isinstance(weaker, dict):
        return weaker | {name: _merged(weaker.get(name), value) for name, value in stronger.items()}
    return stronger


def _typed(key: str, value: object, origin: str) -> object:
    where = f"{origin}: {key}"
    if key in _LISTS:
        return _texts(value, where)
    if key not in _TEXTS:
        if not isinstance(value, dict):
            raise BadInput(f"{where} should hold lines of the form `name: address`")
        read = _text if key in _MAPS_TO_TEXT else _texts
        return {name.strip("/"): read(item, f"{where}.{name}") for name, item in value.items() if item not in NULLS}
    text = _text(value, where)
    truth = _TRUTH.get(text.lower())
    if key == "ssl_verify":
        if truth is None and text != "truststore" and not os.path.exists(text):
            raise BadInput(f"{where} should be true, false or a certificate file, and there is no file {text}")
        return (text == "truststore" or Path(text)) if truth is None else truth
    if key == "channel_priority":
        text = text.lower() if truth is None else "flexible" if truth else "disabled"
        if text not in ("strict", "flexible", "disabled"):
            raise BadInput(f"{where} should be strict, flexible or disabled")
    return text


def _text(value: object, where: str) -> str:
    if not isinstance(value, str):
        raise BadInput(f"{where} should be text, not a list or a table")
    return os.path.expanduser(os.path.expandvars(value.strip()))


def _texts(value: object, where: str) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise BadInput(f"{where} should be a list, with `- ` before each entry")
    return tuple(filter(None, (_text(item, where) for item in value)))
