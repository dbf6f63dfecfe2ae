"""Asks a keyring for the login of a server that has answered 401, as pip does."""

import json
import os
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from urllib.parse import urlsplit

from gpuresolve.util.errors import BadInput, Fault
from gpuresolve.util.once import Once
from gpuresolve.util.redaction import without_credentials
from gpuresolve.util.urls import origin

Login = tuple[str, str]
#: Seconds, which leaves time to unlock a keyring by hand.
TIMEOUT = 120


class Keyring:
    def __init__(self, provider: str | None, indexes: Sequence[str]) -> None:
        """`provider` is a value of `--keyring-provider`; None means `auto`."""
        self._provider = provider or "auto"
        self._indexes = [without_credentials(index).rstrip("/") + "/" for index in indexes if "://" in index]
        self._once = Once()
        #: The logins found so far, by the index's URL or else the server's.
        self._logins: dict[str, Login] = {}

    def known(self, url: str) -> Login | None:
        return self._logins.get(self._place(url))

    def ask(self, url: str, username: str | None) -> Login | None:
        """Look under the index's URL, with and without its last slash, and then under its host."""
        place = self._place(url)
        return self._once(place, partial(self._search, place, username or None))

    def _place(self, url: str) -> str:
        """An index's files need not lie below its URL, so any index on the same server is better than none."""
        indexes = [index for index in self._indexes if origin(index) == origin(url)]
        parts = urlsplit(without_credentials(url))
        below = [index for index in indexes if url.startswith(index)]
        return max(below, key=len) if below else next(iter(indexes), f"{parts.scheme}://{parts.netloc}/")

    def _search(self, place: str, username: str | None) -> Login | None:
        lookup = self._lookup()
        for service in (place, place.rstrip("/"), urlsplit(place).netloc) if lookup else ():
            if lookup and (login := lookup(service, username)):
                self._logins[place] = login
                return login
        return None

    def _lookup(self) -> Callable[[str, str | None], Login | None] | None:
        from importlib.util import find_spec

        if self._provider in ("auto", "import") and find_spec("keyring"):
            return _from_module
        if self._provider in ("auto", "subprocess") and (program := shutil.which("keyring")):
            return partial(_from_program, program)
        if self._provider == "import":
            raise BadInput("the keyring provider is import, and gpuresolve's Python has no keyring; try subprocess")
        if self._provider == "subprocess":
            raise BadInput("the keyring provider is subprocess, and there is no keyring program on PATH")
        return None


def _from_module(service: str, username: str | None) -> Login | None:
    from importlib import import_module

    keyring = import_module("keyring")
    try:
        credential = keyring.get_credential(service, username)
    except keyring.errors.NoKeyringError:
        return None
    except Exception as error:  # Back ends are plug-ins, and raise whatever they like.
        raise Fault(f"keyring failed for {service}: {type(error).__name__}") from error
    return (credential.username, credential.password) if credential else None


def _from_program(program: str, service: str, username: str | None) -> Login | None:
    """Without a user name, the program has to be keyring 25.2 or newer."""
    import subprocess

    arguments = ["get", service, username] if username else ["--mode=creds", "--output=json", "get", service]
    variables = os.environ | {"PYTHONIOENCODING": "utf-8"}
    try:
        result = subprocess.run(
            [program, *arguments], stdin=subprocess.DEVNULL, capture_output=True, env=variables, timeout=TIMEOUT
        )
        if result.returncode or not (answer := result.stdout.decode().rstrip("\r\n")):
            return None
        if username:
            return username, answer
        credential = json.loads(answer)
        return str(credential["username"]), str(credential["password"])
    except (OSError, subprocess.TimeoutExpired, ValueError, KeyError, TypeError) as error:
        # The error's own text could hold the password.
        raise Fault(f"{program} gave no usable answer for {service}: {type(error).__name__}") from None
