"""Addresses, and the credentials that people write into them."""

import os
import posixpath
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from gpuresolve.util.errors import BadInput
from gpuresolve.util.redaction import has_token, redact, without_credentials

_DEFAULT_PORTS = {"http": 80, "https": 443}

Origin = tuple[str, str, int | None]


def local_path(url: str) -> Path | None:
    """The path that a `file:` URL names; None for any other URL."""
    if url[:5].lower() != "file:":
        return None
    origin(url)
    path = unquote(urlsplit(url).path, errors="surrogateescape")
    return Path(path.lstrip("/") if os.name == "nt" else path)


def as_url(place: str) -> str:
    """An index or a `--find-links` value, which may be a path, as a URL with no slash at its end."""
    return place.rstrip("/") if "://" in place else Path(os.path.expanduser(place)).absolute().as_uri()


def origin(url: str) -> Origin:
    """The scheme, host and port. Raises BadInput for an address that cannot be parsed."""
    try:
        parts = urlsplit(url)
        return parts.scheme, parts.hostname or "", parts.port or _DEFAULT_PORTS.get(parts.scheme)
    except ValueError:
        # The reason is left out: for a password with a slash in it, it would quote the password.
        shown = re.sub(r"(?<=://).*@", "", url)
        raise BadInput(f"{shown} is not a valid address; any user name or password must be percent-encoded") from None


class Credentials:
    """Logins and tokens seen in URLs. Each is given out only for its own scheme, host and port."""

    def __init__(self) -> None:
        self._known: dict[Origin, dict[str, tuple[str, str]]] = {}
        #: For the public address of a folder: its address with the token, and the query that it was given.
        self._tokens: dict[str, tuple[str, str]] = {}

    def learn_token(self, url: str) -> None:
        """Remembers the token in an index's or a channel's URL, since locks name its files without it."""
        if has_token(url):
            folder, _, query = without_credentials(url).partition("?")
            folder = folder.rpartition("/")[0] if "." in urlsplit(folder).path.rpartition("/")[2] and query else folder
            folder = folder.rstrip("/") + "/"
            self._tokens[redact(folder)] = (folder, query)

    def with_token(self, url: str) -> str:
        """`url` with the token of the closest index or channel that holds it."""
        public = max((folder for folder in list(self._tokens) if url.startswith(folder)), key=len, default=None)
        if public is None or has_token(url):
            return url
        folder, query = self._tokens[public]
        return folder + url.removeprefix(public) + (("&" if "?" in url else "?") + query if query else "")

    def learn(self, url: str) -> None:
        if "://" in url and url != without_credentials(url):
            logins = self._known.setdefault(origin(url), {})
            parts = urlsplit(url)
            logins[parts.path or "/"] = (unquote(parts.username or ""), unquote(parts.password or ""))

    def for_url(self, url: str) -> tuple[str, str] | None:
        """One server may hold several indexes with different tokens, so the closest path wins."""
        logins, path = dict(self._known.get(origin(url), {})), urlsplit(url).path or "/"
        if not logins:
            return None
        return logins[max(logins, key=lambda known: (len(posixpath.commonpath([known, path])), -len(known)))]
