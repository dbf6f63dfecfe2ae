"""The requests session. Credentials, proxy and trust are chosen anew for each hop, so a redirect carries none along."""

import base64
import contextlib
import functools
import os
import ssl
import threading
from pathlib import Path
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter

from gpuresolve.fetch.http.keyring import Keyring, Login
from gpuresolve.fetch.http.pacing import paced
from gpuresolve.model.settings import Settings
from gpuresolve.util.errors import BadInput
from gpuresolve.util.urls import Credentials, origin

BRIEF_TIMEOUT = 3
MAX_RETRY_AFTER = 60
_CONNECTIONS_PER_HOST = 32
_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")
_HUNG_UP = (ssl.SSLEOFError, ssl.SSLZeroReturnError)
_TLS_LOCK = threading.Lock()


def make_session(settings: Settings, credentials: Credentials, keyring: Keyring, *, patient: bool) -> requests.Session:
    session = requests.Session()
    # Left on, it would let variables override flags, and netrc override a URL's own credentials.
    session.trust_env = False
    session.headers["User-Agent"] = f"gpuresolve {requests.utils.default_user_agent()}"
    adapter = _Adapter(settings, credentials, keyring, patient=patient)
    session.mount("http://", adapter)
    session.mount("https://", adapter)
    return session


class _Retry(urllib3.Retry):
    def increment(self, *args: Any, **options: Any) -> "_Retry":
        """A peer that hangs up during the TLS handshake counts as a failure to connect, which may pass."""
        error = options.get("error")
        if isinstance(error, urllib3.exceptions.SSLError) and isinstance(error.args[0], _HUNG_UP):
            options["error"] = urllib3.exceptions.ConnectTimeoutError(error)
        return super().increment(*args, **options)

    def parse_retry_after(self, retry_after: str) -> float:
        try:
            return min(super().parse_retry_after(retry_after), MAX_RETRY_AFTER)
        except urllib3.exceptions.InvalidHeader:
            return 0


class _TrustedConnection(paced(urllib3.connection.HTTPSConnection)):  # type: ignore[misc]
    """The user vouched for this host with `--trusted-host`, so urllib3 need not warn that it is unverified."""

    def connect(self) -> None:
        super().connect()
        self.is_verified = True


class _Adapter(HTTPAdapter):
    def __init__(self, settings: Settings, credentials: Credentials, keyring: Keyring, *, patient: bool) -> None:
        # `other` covers the other TLS failures, which asking again does not mend.
        retry = _Retry(
            total=settings.retries,
            connect=None if patient else 0,
            other=0,
            status_forcelist={429, *range(500, 600)},
            backoff_factor=0.25,
            raise_on_status=False,
        )
        super().__init__(pool_maxsize=_CONNECTIONS_PER_HOST, max_retries=retry)
        self._settings, self._credentials, self._keyring = settings, credentials, keyring
        self._timeout = (settings.timeout if patient else min(settings.timeout, BRIEF_TIMEOUT), settings.timeout)

    def send(self, request: requests.PreparedRequest, *args: Any, **options: Any) -> requests.Response:
        url, request = request.url or "", request.copy()
        self._credentials.learn(url)
        given = self._credentials.for_url(url) or requests.utils.get_netrc_auth(url)
        has_password = bool(given and given[1])
        login = given if has_password else self._keyring.known(url) or given
        _authorize(request, login)
        proxy = self._settings.proxy
        options["proxies"] = {"all": proxy} if proxy else requests.utils.get_environ_proxies(url)
        options["verify"] = not self._is_trusted(url)
        options["timeout"] = options.get("timeout") or self._timeout
        request.url = self._credentials.with_token(url)
        response = super().send(request, *args, **options)
        if response.status_code == 401 and not has_password:
            stored = self._keyring.ask(url, given[0] if given else None)
            if stored and stored != login:
                response.close()
                _authorize(request, stored)
                response = super().send(request, *args, **options)
        response.url = url
        return response

    def get_connection_with_tls_context(self, *args: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **options)
        pool.ConnectionCls = paced(pool.ConnectionCls)
        if getattr(pool, "cert_reqs", None) == "CERT_NONE":
            pool.ConnectionCls = _TrustedConnection
        return pool

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
        if host["scheme"] == "https":
            named = self._settings.cert or next(filter(None, map(os.environ.get, _CA_VARIABLES)), None)
            with _TLS_LOCK:
                pool["ssl_context"] = _tls(Path(named) if named else None, self._settings.client_cert, bool(verify))
        return host, pool

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """The shared TLS context decides. The base class would parse its own bundle again for every connection."""

    def _is_trusted(self, url: str) -> bool:
        _, host, port = origin(url)
        trusted = (origin(f"//{entry.rpartition('://')[2]}")[1:] for entry in self._settings.trusted_host)
        return any(entry in ((host, port), (host, None)) for entry in trusted)


def _authorize(request: requests.PreparedRequest, login: Login | None) -> None:
    # A token is the caller's own, and requests drops it on a redirect to another origin.
    if str(request.headers.get("Authorization")).startswith("Bearer "):
        return
    request.headers.pop("Authorization", None)
    if login:
        request.headers["Authorization"] = "Basic " + base64.b64encode(":".join(login).encode()).decode()


#: Debian's, Red Hat's and SUSE's.
_SYSTEM_BUNDLES = (
    Path("/etc/ssl/certs/ca-certificates.crt"),
    Path("/etc/pki/tls/certs/ca-bundle.crt"),
    Path("/etc/ssl/ca-bundle.pem"),
)


def _tls(authorities: Path | None, client: Path | None, verify: bool) -> ssl.SSLContext:
    # A program that uses the API may change folders, so the same relative path can name another file later.
    return _cached_tls(authorities and authorities.absolute(), client and client.absolute(), verify)


@functools.cache
def _cached_tls(authorities: Path | None, client: Path | None, verify: bool) -> ssl.SSLContext:
    """Named authorities replace the usual ones, which are the system's and certifi's, as in pip."""
    context = urllib3.util.create_urllib3_context(cert_reqs=ssl.CERT_REQUIRED if verify else ssl.CERT_NONE)
    # Many company authorities fail the strict checks that Python 3.13 turned on.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    try:
        if authorities is None:
            context.load_default_certs()
            # A Python that was unpacked or moved looks for the system's authorities in a folder that is not there.
            if ssl.get_default_verify_paths().cafile is None:
                for bundle in filter(Path.is_file, _SYSTEM_BUNDLES):
                    with contextlib.suppress(OSError):
                        context.load_verify_locations(bundle)
            context.load_verify_locations(requests.utils.DEFAULT_CA_BUNDLE_PATH)
        elif authorities.is_dir():
            context.load_verify_locations(capath=authorities)
        else:
            context.load_verify_locations(authorities)
    except OSError as error:
        raise BadInput(f"cannot read certificate authorities from {authorities}: {_why(error)}") from error
    try:
        if client is not None:
            context.load_cert_chain(client)
    except OSError as error:
        raise BadInput(f"cannot read a client certificate and its key from {client}: {_why(error)}") from error
    return context


def _why(error: OSError) -> str | None:
    return "it is not in PEM format" if isinstance(error, ssl.SSLError) else error.strerror
