"""Says in a few words why a request failed. The libraries bury that several exceptions deep."""

import socket
import ssl
from collections.abc import Iterator

import requests
import urllib3

from gpuresolve.fetch.http.pacing import MIN_RATE, TooSlow

FAILURES = (requests.RequestException, urllib3.exceptions.HTTPError)


def describe(error: BaseException) -> str:
    causes = list(_causes(error))
    by_proxy = any(isinstance(cause, urllib3.exceptions.ProxyError) for cause in causes)
    return f"through the proxy, {_root(causes)}" if by_proxy else _root(causes)


def _root(causes: list[BaseException]) -> str:
    for cause in reversed(causes):
        match cause:
            case ssl.SSLCertVerificationError():
                return f"its certificate is not trusted ({cause.verify_message}); name its authority with --cert"
            case ssl.SSLError():
                return f"the TLS connection failed ({cause.reason or cause.strerror})"
            case socket.gaierror():
                return "the host's name cannot be resolved"
            case TooSlow():
                return f"the server sends less than {MIN_RATE} bytes a second (see --timeout)"
            case TimeoutError() | urllib3.exceptions.ReadTimeoutError():
                return "the server did not answer in time (see --timeout)"
            case ConnectionRefusedError():
                return "the connection was refused"
            case ConnectionError() | urllib3.exceptions.ProtocolError():
                return "the connection was dropped"
            case requests.exceptions.InvalidSchema() | requests.exceptions.MissingSchema():
                return "only http and https addresses can be fetched"
            case requests.TooManyRedirects():
                return "it redirects without end"
    return getattr(causes[-1], "strerror", None) or str(causes[-1])


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        inner = (error.__cause__, *error.args, getattr(error, "reason", None))
        error = next((cause for cause in inner if isinstance(cause, BaseException)), None)
