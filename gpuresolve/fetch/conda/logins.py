"""Gives rattler the channels' logins and tokens apart from their addresses, which it writes into its cache."""

import json
import tempfile
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote, urlsplit

import rattler

from gpuresolve.util.redaction import has_token, redact, without_credentials
from gpuresolve.util.urls import origin


class ChannelLogins:
    def __init__(self, addresses: Iterable[str]) -> None:
        """`addresses` are those of all the channels that will be read."""
        self._origins = {origin(address) for address in addresses}
        self._logins: dict[str, dict[str, str]] = {}
        self._tokens: dict[str, list[str]] = {}
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        #: Whether an address had to keep its login. Its listing must then stay out of the cache.
        self.in_address = False

    def take_from(self, url: str) -> str:
        """Remember the credentials in a channel's URL, and return the URL without them."""
        parts = urlsplit(url)
        host = parts.hostname or ""
        login = {"username": unquote(parts.username or ""), "password": unquote(parts.password or "")}
        # rattler keeps one login for each host, whatever the port.
        if "@" in parts.netloc:
            is_shared = any(known[1] == host for known in self._origins - {origin(url)})
            if is_shared or self._logins.setdefault(host, login) != login:
                self.in_address = True
                return url
        if has_token(url):
            self._tokens[redact(url)] = [without_credentials(url)]
        return redact(url)

    @property
    def private_folder(self) -> Path:
        """A temporary folder that only this user can read. It goes away with this object."""
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="gpuresolve-")
        return Path(self._folder.name)

    def config(self) -> rattler.Config:
        config = rattler.Config()
        if self._tokens:
            config.set("mirrors", json.dumps(self._tokens))
        if self._logins:
            path = self.private_folder / "logins.json"
            path.write_text(json.dumps({host: {"BasicHTTP": login} for host, login in self._logins.items()}))
            config.set("authentication-override-file", str(path))
        return config
