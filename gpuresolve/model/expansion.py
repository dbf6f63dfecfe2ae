"""Expands `$NAME`, `${NAME}` and `~` in the values of settings."""

import os
import re
from pathlib import Path
from typing import Any

from gpuresolve.util.errors import BadInput

#: Settings whose text is a path or an address. Those of type Path are expanded too.
_PLACES = (
    *("index_url", "extra_index_url", "package_index", "find_links", "channel", "mirrors", "index_source", "proxy"),
    *("target", "targets", "python"),
)
_BRACED = re.compile(r"\$\{(?P<name>[A-Za-z_]\w*)\}", re.ASCII)
_ANY = re.compile(r"\$(?P<brace>\{)?(?P<name>[A-Za-z_]\w*)(?(brace)\})", re.ASCII)


class Expanded(str):
    """An address with variables put in. They may be secrets, so it is shown as it was written."""

    written: str


def expand(setting: str, value: Any, origin: object, folder: Path, *, is_trusted: bool = True) -> Any:
    """Expand a setting's value. Relative paths start at `folder`.

    Anyone may have written a project's file. Unless `is_trusted`, a variable may only become part of a local path.
    """
    if isinstance(value, tuple):
        return tuple(expand(setting, item, origin, folder, is_trusted=is_trusted) for item in value)
    if isinstance(value, dict):
        return {key: expand(setting, item, origin, folder, is_trusted=is_trusted) for key, item in value.items()}
    if not (isinstance(value, Path) or setting in _PLACES):
        return value
    text, where = str(value), f"{origin}: {setting.replace('_', '-')}"
    # A password may hold a dollar sign, so an address takes only the form with braces, as in pip.
    is_address = isinstance(value, str) and (setting == "proxy" or "://" in text or "@" in text)
    if not is_address and os.path.exists(folder / text):
        return value
    expanded = _substitute(_BRACED if is_address else _ANY, text, where)
    has_variables = expanded != text
    if not is_address:
        expanded = os.path.expanduser(expanded)
    if has_variables and not is_trusted:
        # On Windows, a path that starts with two slashes names a server.
        is_local = not is_address and not re.match(r"[/\\]{2}", expanded)
        if not (is_local and (isinstance(value, Path) or os.path.exists(folder / expanded))):
            raise BadInput(
                f"{where}: a project's settings may use a variable only in the path of a local file or folder that"
                f" exists, so that none is sent to a server; set this in GPURESOLVE_{setting.upper()} or your own file"
            )
        return type(value)(folder.absolute() / expanded)
    if has_variables and is_address:
        address = Expanded(expanded)
        address.written = text
        return address
    return type(value)(expanded)


def _substitute(pattern: re.Pattern[str], text: str, where: str) -> str:
    def value_of(variable: re.Match[str]) -> str:
        name = variable["name"]
        # An empty variable would quietly turn `$SCRATCH/cache` into `/cache`.
        if not os.environ.get(name):
            raise BadInput(f"{where} uses the variable {name}, which is {'empty' if name in os.environ else 'not set'}")
        return os.environ[name]

    return pattern.sub(value_of, text)
