"""The `[[tool.uv.index]]` entries of a project."""

import os
import re
from typing import Any
from urllib.parse import quote

from gpuresolve.requirements.uv_project import UvTable
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.redaction import without_credentials
from gpuresolve.util.schema import decode

# The last three concern publishing, caching and the order of logins, none of which changes a version.
_UNDERSTOOD = {"name", "url", "explicit", "default", "format", "publish-url", "cache-control", "authenticate"}


@dataclass(frozen=True)
class UvIndex:
    name: str
    url: str
    #: It serves only the packages that a source sends to it.
    explicit: bool
    #: It replaces the default index, and is asked last.
    default: bool
    #: It is one page or folder of files, as `--find-links` takes.
    flat: bool
    #: Its keys that gpuresolve does not obey.
    ignored: tuple[str, ...]


def indexes_in(table: UvTable) -> list[UvIndex]:
    return [_index(entry, table) for entry in table.get("index", tuple[dict[str, Any], ...], ())]


def anchored(address: str, table: UvTable) -> str:
    """A URL as it is, or a path as seen from the file that names it."""
    return address if "://" in address else os.path.abspath(table.path.parent / os.path.expanduser(address))


def _index(entry: dict[str, Any], table: UvTable) -> UvIndex:
    def value(key: str, default: Any) -> Any:
        return decode(type(default), entry.get(key, default), table.path, table.key(f"index.{key}"))

    name = value("name", "")
    if not value("url", ""):
        raise BadInput(f"{table.where('index')}: {name or 'an index'} has no url")
    return UvIndex(
        name,
        _with_login(anchored(entry["url"], table), name),
        explicit=value("explicit", False),
        default=value("default", False),
        flat=value("format", "simple") == "flat",
        ignored=tuple(f"index.{key}" for key in entry if key not in _UNDERSTOOD),
    )


def _with_login(url: str, name: str) -> str:
    """Add the login that uv's variables UV_INDEX_<NAME>_USERNAME and _PASSWORD give."""
    prefix = f"UV_INDEX_{re.sub(r'[^A-Za-z0-9]', '_', name).upper()}"
    login = [quote(os.environ.get(f"{prefix}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD")]
    if not (name and any(login) and url.startswith("http")):
        return url
    return without_credentials(url).replace("://", f"://{':'.join(login)}@", 1)
