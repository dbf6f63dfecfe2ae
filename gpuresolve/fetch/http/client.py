"""An HTTP client that retries, limits the size of replies, and reports each failure in one line."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from gpuresolve.fetch.http.keyring import Keyring
from gpuresolve.model.settings import Settings
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import Fault, Unreachable
from gpuresolve.util.redaction import redact, without_credentials
from gpuresolve.util.reporter import size
from gpuresolve.util.urls import Credentials, origin

if TYPE_CHECKING:
    import requests

T = TypeVar("T")
_PIECE = 1 << 18


@dataclass(frozen=True)
class Reply:
    status: int
    #: After redirects, and without credentials.
    url: str
    #: Names are matched in any case.
    headers: Mapping[str, str]
    body: bytes


class Interrupted(Unreachable):
    """The server began to answer, then dropped the connection or fell silent."""


class Network:
    """The HTTP client of a run. It may be used from several threads at once."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._credentials = Credentials()
        self._keyring = Keyring(settings.keyring_provider, _configured_urls(settings))
        self._sessions: dict[bool, requests.Session] = {}
        self._lock = threading.Lock()
        self.offline = settings.offline
        #: Called before each request, in the thread that makes it.
        self.on_request: set[Callable[[], None]] = set()
        for url in _configured_urls(settings):
            self.learn(url)

    def learn(self, url: str) -> None:
        """Remember the login or token of an index or a channel, for later requests to it."""
        self._credentials.learn(url)
        self._credentials.learn_token(url)

    def close(self) -> None:
        """Close the connections that are kept open for later requests."""
        with self._lock:
            for session in self._sessions.values():
                session.close()

    @property
    def session(self) -> "requests.Session":
        """The `requests` session, for libraries that make their own requests. Use it inside `explaining`."""
        return self._session(patient=True)

    def get(self, url: str, *, headers: Mapping[str, str] | None = None, limit: int, patient: bool = True) -> Reply:
        """A reply of at most `limit` bytes. A 4xx status is returned; 429 and 5xx are retried, then raised.

        Unless `patient`, a host that does not accept the connection soon is given up at once.
        """

        def request() -> Reply:
            with self.open(url, headers=headers, patient=patient) as response:
                body = _read(response, limit)
                return Reply(response.status_code, without_credentials(response.url), response.headers, body)

        return self.retrying(request)

    def retrying(self, request: Callable[[], T]) -> T:
        """Make a request again while its answer breaks off, as often as the settings allow."""
        failures = 0
        while True:
            try:
                return request()
            except Interrupted:
                failures += 1
                if not self.wait_to_retry(failures):
                    raise

    @contextmanager
    def open(
        self, url: str, *, headers: Mapping[str, str] | None = None, patient: bool = True
    ) -> Iterator["requests.Response"]:
        """A response whose body is still to be read. A break while reading it raises `Interrupted`."""
        if self.offline:
            raise Unreachable(f"{redact(url)} is not in the cache, and --offline forbids fetching it")
        origin(url)
        for listener in self.on_request.copy():
            listener()
        self._credentials.learn(url)
        session = self._session(patient=patient)
        with self.explaining(url):
            response = session.get(without_credentials(url), headers=headers, stream=True)
        with response:
            if response.status_code == 429 or response.status_code >= 500:
                raise Unreachable(f"{redact(url)} answered {response.status_code} {response.reason}")
            with self.explaining(url, Interrupted):
                yield response

    @contextmanager
    def explaining(self, url: str, kind: type[Unreachable] = Unreachable) -> Iterator[None]:
        """Turns the HTTP libraries' exceptions into one line."""
        from gpuresolve.fetch.http.failures import FAILURES, describe

        try:
            yield
        except FAILURES as error:
            raise kind(f"cannot fetch {redact(url)}: {describe(error)}") from error

    def wait_to_retry(self, failures: int) -> bool:
        """Back off after this many failures in a row, or say that it is time to give up."""
        if failures > self._settings.retries:
            return False
        time.sleep(min(0.25 * (2 ** (failures - 1) - 1), 10))
        return True

    def _session(self, *, patient: bool) -> "requests.Session":
        if self.offline:
            raise Unreachable("--offline forbids using the network")
        with self._lock:
            if patient not in self._sessions:
                from gpuresolve.fetch.http.transport import make_session

                self._sessions[patient] = make_session(
                    self._settings, self._credentials, self._keyring, patient=patient
                )
            return self._sessions[patient]


def network_key(settings: Settings) -> tuple[object, ...]:
    """Every setting that a `Network` reads. Settings with equal keys can share one."""
    trust = (settings.cert, settings.client_cert, settings.keyring_provider, *settings.trusted_host)
    return settings.offline, settings.proxy, settings.timeout, settings.retries, trust, _configured_urls(settings)


def _configured_urls(settings: Settings) -> tuple[str, ...]:
    """The addresses that may carry credentials."""
    indexes = (settings.index_url or "", *settings.extra_index_url, *settings.mirrors.values())
    return (*indexes, *settings.package_index.values(), *settings.find_links, *settings.channel)


def _read(response: "requests.Response", limit: int) -> bytes:
    """The limit counts bytes after decompression, so a small gzip body cannot fill the memory."""
    body = bytearray()
    for piece in response.iter_content(_PIECE):
        body += piece
        if len(body) > limit:
            raise Fault(f"{redact(response.url)} is larger than the limit of {size(limit)}")
    return bytes(body)
