"""`config`: each effective setting with its origin, and the targets that have names."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from gpuresolve.commands.session import Session
from gpuresolve.host.saved_targets import saved_targets
from gpuresolve.host.target_option import read_target_option
from gpuresolve.model.expansion import Expanded
from gpuresolve.model.settings import Settings, effective_values, settings_files
from gpuresolve.requirements.pip_config import pip_settings
from gpuresolve.rules.tags import looks_like_tag
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import read_json
from gpuresolve.util.redaction import redact_all

DEFAULT = "default"


@dataclass(frozen=True)
class ConfiguredSetting:
    #: As a file spells it: "cache-dir".
    name: str
    #: As JSON would hold it, without credentials.
    value: Any
    #: Files, a variable, "option", "pip's configuration" or "default". Merged settings have several, weakest first.
    origins: tuple[str, ...]


@dataclass(frozen=True)
class KnownTarget:
    name: str
    #: Its tag, or the file that describes it.
    target: str
    origin: str
    #: Why `--target` would refuse it.
    problem: str | None = None


@dataclass(frozen=True)
class Configuration:
    settings: tuple[ConfiguredSetting, ...]
    targets: tuple[KnownTarget, ...]
    #: The settings files that are read if they exist, weakest first.
    files: tuple[Path, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "ok": True,
            "settings": {
                setting.name: {"value": setting.value, "origins": setting.origins} for setting in self.settings
            },
            "targets": list(map(asdict, self.targets)),
            "files": [{"path": str(file), "exists": file.is_file()} for file in self.files],
        }


def configuration(session: Session) -> Configuration:
    configured, origins = effective_values({}) if session.reads_configuration else ({}, {})
    from_pip, defaults = pip_settings(session.settings, session.reporter), Settings()
    settings = []
    for name in (field.name for field in fields(Settings)):
        value, sources = getattr(session.settings, name), origins.get(name, [DEFAULT])
        if name in from_pip and from_pip[name] != value:
            value, sources = from_pip[name], [*origins.get(name, ()), "pip's configuration"]
        elif name == "cache_dir" and session.settings.no_cache:
            value, sources = "a temporary folder", origins.get("no_cache", ["option"])
        # A project's interpreter differs from what its file says, since it stands only for its version.
        elif value != configured.get(name, getattr(defaults, name)) and not (name == "python" and name in configured):
            sources = ["option"]
        elif name == "cache_dir":
            value = session.cache_dir
        settings.append(ConfiguredSetting(name.replace("_", "-"), redact_all(_shown(value)), tuple(sources)))
    conda = session.conda_config()
    for name, origin in conda.origins.items():
        if hasattr(conda, name):
            settings.append(ConfiguredSetting(f"conda.{name}", redact_all(_shown(getattr(conda, name))), (origin,)))
    return Configuration(tuple(settings), _targets(session, origins), tuple(settings_files()))


def _shown(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_shown, value))
    if isinstance(value, dict):
        return {key: _shown(item) for key, item in value.items()}
    return value.written if isinstance(value, Expanded) else str(value) if isinstance(value, Path) else value


def _targets(session: Session, origins: Mapping[str, list[str]]) -> tuple[KnownTarget, ...]:
    """A name in the settings hides a saved target of that name, as it does for `--target`."""
    places = {name: (str(file), str(file)) for name, file in saved_targets().items()}
    for name, text in session.settings.targets.items():
        places[name] = text, origins.get(f"targets.{name}", ["option"])[-1]
    targets = []
    for name, (text, origin) in sorted(places.items()):
        try:
            read_target_option(name, session.settings, session.rules, session.reporter)
            is_saved = text.endswith(".json") and not looks_like_tag(text)
            targets.append(KnownTarget(name, read_json(Path(text))["tag"] if is_saved else text, origin))
        except BadInput as error:
            targets.append(KnownTarget(name, text, origin, str(error)))
    return tuple(targets)
