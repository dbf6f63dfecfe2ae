"""Applies the certificates and the proxy of `.condarc` to conda's downloads, and to no others."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from gpuresolve.fetch.conda.condarc import CondaConfig
from gpuresolve.model.settings import Settings
from gpuresolve.util.reporter import Reporter


def settings_for_channels(settings: Settings, config: CondaConfig, urls: Iterable[str], reporter: Reporter) -> Settings:
    """The settings under which to fetch these addresses. gpuresolve's own come before conda's."""
    addresses = [urlsplit(url) for url in urls]
    changes: dict[str, Any] = {}
    if isinstance(config.ssl_verify, Path) and not settings.cert:
        changes["cert"] = config.ssl_verify
    if config.ssl_verify is False and not settings.cert:
        hosts = (address.hostname for address in addresses if address.hostname)
        changes["trusted_host"] = tuple(dict.fromkeys((*settings.trusted_host, *hosts)))
    if config.client_ssl_cert and not settings.client_cert:
        if config.client_ssl_cert_key:
            reporter.warn("conda's client_ssl_cert is not used, since its key is in a file of its own")
        else:
            changes["client_cert"] = Path(config.client_ssl_cert)
    keys = (key for address in addresses for key in (f"{address.scheme}://{address.hostname}", address.scheme))
    if not settings.proxy and (proxy := next(filter(None, map(config.proxy_servers.get, keys)), None)):
        changes["proxy"] = proxy
    return replace(settings, **changes)
