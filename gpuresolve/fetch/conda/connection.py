"""Applies the certificates and the proxy of `.condarc` to conda's downloads, and to no others."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from gpuresolve.fetch.conda.condarc import CondaConfig, read_config
from gpuresolve.fetch.session import Session
from gpuresolve.model.plan import Artifact, Plan


def config_of(session: Session) -> CondaConfig:
    return read_config() if session.reads_configuration else CondaConfig()


def session_for_channels(session: Session, config: CondaConfig, urls: Iterable[str]) -> Session:
    """The session in which to fetch these addresses. gpuresolve's own settings come before conda's."""
    settings, addresses = session.settings, [urlsplit(url) for url in urls]
    changes: dict[str, Any] = {}
    if isinstance(config.ssl_verify, Path) and not settings.cert:
        changes["cert"] = config.ssl_verify
    if config.ssl_verify is False and not settings.cert:
        hosts = (address.hostname for address in addresses if address.hostname)
        changes["trusted_host"] = tuple(dict.fromkeys((*settings.trusted_host, *hosts)))
    if config.client_ssl_cert and not settings.client_cert:
        if config.client_ssl_cert_key:
            session.reporter.warn("conda's client_ssl_cert is not used, since its key is in a file of its own")
        else:
            changes["client_cert"] = Path(config.client_ssl_cert)
    keys = (key for address in addresses for key in (f"{address.scheme}://{address.hostname}", address.scheme))
    if not settings.proxy and (proxy := next(filter(None, map(config.proxy_servers.get, keys)), None)):
        changes["proxy"] = proxy
    return session.amended(**changes) if changes else session


def session_for_packages(session: Session, plan: Plan) -> Session:
    """The session in which to fetch a plan's conda packages."""
    return session_for_files(session, (package.file for package in plan.packages if package.record and package.file))


def session_for_files(session: Session, conda_files: Iterable[Artifact]) -> Session:
    urls = [file.url for file in conda_files]
    if not urls:
        return session
    config = config_of(session)
    session = session_for_channels(session, config, urls)
    # A plan's addresses hold no logins, and a lock's no tokens.
    for address in config.addresses():
        session.network.learn(address)
    return session
