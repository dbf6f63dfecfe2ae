"""Has rattler trust the certificate authorities that the rest of gpuresolve does."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rattler import Client

_ENVIRON_LOCK = threading.Lock()


def make_client(make: Callable[[], Client], named: Path | str | None = None) -> Client:
    """Make a client that trusts `named`. Certifi's bundle is the fallback on a system with no authorities."""
    if named is None:
        with suppress(ValueError):
            return make()
    from requests.utils import DEFAULT_CA_BUNDLE_PATH

    with _ENVIRON_LOCK, _trusting(named or DEFAULT_CA_BUNDLE_PATH):
        return make()


@contextmanager
def _trusting(authorities: Path | str) -> Iterator[None]:
    """rattler takes certificate authorities only from the environment, which it reads as a client is made."""
    variable = "SSL_CERT_DIR" if os.path.isdir(authorities) else "SSL_CERT_FILE"
    before = os.environ.get(variable)
    os.environ[variable] = os.fspath(authorities)
    try:
        yield
    finally:
        if before is None:
            del os.environ[variable]
        else:
            os.environ[variable] = before
