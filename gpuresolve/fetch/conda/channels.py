"""Which channels to read, and the records that they hold."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from urllib.parse import urlsplit

import rattler
from rattler import Channel, RepoDataRecord
from rattler.exceptions import GatewayError, InvalidChannelError

from gpuresolve.fetch.cache.store import Store
from gpuresolve.fetch.conda import event_loop
from gpuresolve.fetch.conda.certificates import make_client
from gpuresolve.fetch.conda.condarc import CondaConfig
from gpuresolve.fetch.conda.connection import settings_for_channels
from gpuresolve.fetch.conda.logins import ChannelLogins
from gpuresolve.fetch.conda.records import name_of
from gpuresolve.fetch.http.client import Network
from gpuresolve.model.settings import Settings
from gpuresolve.rules.conda import REPLACED_CHANNELS
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.vendor_indexes import VENDORS
from gpuresolve.util.errors import BadInput, Unreachable
from gpuresolve.util.redaction import redact
from gpuresolve.util.urls import local_path

DEFAULT = "conda-forge"
# rattler's time-out covers a whole transfer, and a channel's listing can be tens of megabytes.
_TIMEOUT_FACTOR = 20


def replaced(channel: str, settings: Settings, rules: Rules, config: CondaConfig) -> str | None:
    """Why the default channel is read in place of this one, if it is."""
    if channel.startswith(("/", ".", "~")) or _mirrored(channel, settings, rules) != channel:
        return None
    # On a site's own server, a name such as `main` is the site's channel.
    if config.address(channel) != channel and channel.partition("/")[0] not in ("defaults", *rules[VENDORS]):
        return None
    if "://" in channel:
        # Exported files spell well-known channels as addresses, on the host of the default channel.
        parts = urlsplit(channel)
        host, default_host = parts.hostname or "", urlsplit(Channel(DEFAULT).base_url).hostname or ""
        # The channels behind `defaults` are in the same company's other domain.
        if parts.path.startswith("/pkgs/") and host.split(".")[1:-1] == default_host.split(".")[1:-1]:
            channel = "defaults"
        elif host == default_host:
            channel = parts.path.lstrip("/")
        else:
            return None
    rule = rules[REPLACED_CHANNELS].get(channel.partition("/")[0])
    return rule.why if rule else None


def _mirrored(channel: str, settings: Settings, rules: Rules) -> str:
    """`mirrors.pytorch` names a copy of PyTorch's wheel index, not of the channel of that name."""
    mirror = settings.mirrors.get(channel)
    return mirror if mirror and channel not in rules[VENDORS] else channel


def choose_channels(listed: Sequence[str], settings: Settings, rules: Rules, config: CondaConfig) -> tuple[str, ...]:
    """An environment file's channels, and after them the default ones unless it lists `nodefaults` (CEP 24).

    The default ones are those of the `channel` setting, which stand wherever conda-forge would, else those of `config`.
    """
    names = [name for name in listed if name != "nodefaults"]
    if not settings.channel and "nodefaults" not in listed:
        configured = [name for name in config.channels if name != "nodefaults"]
        names += configured or ["defaults" if config.default_channels else DEFAULT]
    names = members_of(names, config)
    kept = [name for name in names if not replaced(name, settings, rules, config)]
    if settings.channel or not kept or kept != names:
        kept.append(DEFAULT)
    own = members_of(settings.channel, config) or [DEFAULT]
    return tuple(dict.fromkeys(name for entry in kept for name in (own if entry == DEFAULT else (entry,))))


def members_of(names: Iterable[str], config: CondaConfig) -> list[str]:
    return [member for name in names for member in config.members(name)]


class Catalog:
    """The records of some channels for one platform. A name comes from the first channel that has it."""

    def __init__(
        self,
        channels: Sequence[str],
        subdir: str,
        settings: Settings,
        rules: Rules,
        config: CondaConfig,
        store: Store,
        network_for: Callable[[Settings], Network],
        refresh: bool,
        pooled: bool,
    ) -> None:
        """Without `refresh` the cached listings are taken as they are. If `pooled`, no channel hides another."""
        self.subdir, self._pooled, self._config = subdir, pooled, config
        #: Whether a package is in several channels, so that some of its records are left out.
        self.hides_records = False
        self._cached_only = settings.offline or not refresh
        self._settings, self._rules, self._store, self._network_for = settings, rules, store, network_for
        self._logins = ChannelLogins(map(self._address, channels))
        self.channels = [self.channel(name) for name in channels]
        urls = (channel.base_url for channel in self.channels)
        self._settings = settings_for_channels(settings, config, urls, store.reporter)
        self.title = ", ".join(map(redact, channels))
        self._records: dict[str, list[RepoDataRecord]] = {}

    def _address(self, name: str) -> str:
        return self._config.address(_mirrored(name, self._settings, self._rules))

    def channel(self, name: str) -> Channel:
        address = os.path.expanduser(self._address(name))
        self._network_for(self._settings).learn(address)
        try:
            channel = Channel(os.path.abspath(address) if address.startswith(".") else address)
        except InvalidChannelError as error:
            raise BadInput(f"{redact(name)} is not a channel's name, address or folder: {error}") from error
        folder = local_path(channel.base_url)
        if folder and not (folder / "noarch").is_dir():
            raise BadInput(f"{folder} is not a conda channel: it has no noarch folder")
        if redact(channel.base_url) == channel.base_url:
            return channel
        # The gateway has to be made again to know of this login.
        self.__dict__.pop("gateway", None)
        return Channel(self._logins.take_from(channel.base_url))

    def load(self, names: Iterable[str], *, recursive: bool = True) -> None:
        """Read the records of these packages and of all that they may need."""
        if missing := sorted(set(names) - self._records.keys()):
            loaded: dict[str, list[RepoDataRecord]] = {}
            for name, records in self._query(self.channels, missing, recursive).items():
                present = {record.channel for record in records}
                first = next((c.base_url for c in self.channels if c.base_url in present), None)
                hides = len(present) > 1 and not self._pooled
                loaded[name] = ([r for r in records if r.channel == first] or records) if hides else records
                self.hides_records |= hides
            self._records = dict.fromkeys(missing, []) | loaded | self._records  # noqa: RUF024

    def load_from(self, channel: str, name: str) -> None:
        """Take one package from a channel of its own, as `channel::name` asks."""
        own = [self.channel(member) for member in self._config.members(channel)]
        self._records[name] = self._query(own, [name], False).get(name, [])
        needs = self._query([*own, *self.channels], [name], True)
        self.load(needs)
        self._records |= {need: records for need, records in needs.items() if not self._records[need]}

    def records(self, name: str) -> list[RepoDataRecord]:
        """The records of a package, or an empty list if it has not been loaded."""
        return self._records.get(name, [])

    @property
    def loaded(self) -> Iterable[str]:
        return self._records.keys()

    def all_names(self) -> list[str]:
        with self._explaining():
            names = event_loop.run(self.gateway.names(self.channels, [self.subdir, "noarch"]))  # type: ignore[list-item]
        return [name.normalized for name in names]

    def _query(self, channels: list[Channel], names: list[str], recursive: bool) -> dict[str, list[RepoDataRecord]]:
        platforms = [rattler.Subdir(self.subdir), rattler.Subdir("noarch")]
        with self._explaining():
            parts = event_loop.run(self.gateway.query(channels, platforms, names, recursive=recursive))
        by_name = defaultdict(list)
        for part in parts:
            for record in part:
                by_name[name_of(record)].append(record)
        return by_name

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except GatewayError as error:
            if self._settings.offline:
                message = f"{self.title} ({self.subdir}) is not in the cache, and --offline forbids fetching it"
                raise Unreachable(message) from error
            cause = re.sub(r"\s*(Caused by:|\n)\s*", ": ", redact(str(error)).strip()).replace(": : ", ": ")
            raise Unreachable(f"cannot read the channel {self.title}: {cause}") from error

    @cached_property
    def gateway(self) -> rattler.Gateway:
        self._store.hold("conda")
        source = rattler.SourceConfig(cache_action="force-cache-only" if self._cached_only else "cache-or-fetch")
        cache = self._logins.private_folder if self._logins.in_address else self._store.folder
        return rattler.Gateway(cache / "conda" / "repodata", source, client=self._client())

    def _client(self) -> rattler.Client:
        settings, config = self._settings, self._logins.config()
        if settings.client_cert:
            self._store.reporter.warn("conda channels are listed without the client certificate")
        hosts = {urlsplit(channel.base_url).hostname for channel in self.channels} - {None}
        if hosts and hosts <= {host.partition(":")[0] for host in settings.trusted_host}:
            config.set("tls-no-verify", "true")
        try:
            for scheme in ("http", "https") if settings.proxy else ():
                proxy = str(settings.proxy)
                config.set(f"proxy-config.{scheme}", proxy if "://" in proxy else f"http://{proxy}")
            timeout = math.ceil(settings.timeout * _TIMEOUT_FACTOR)
            make = partial(rattler.Client.from_config, config, max_retries=settings.retries, timeout=timeout)
            # rattler reads SSL_CERT_FILE by itself.
            named = settings.cert or os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
            return make_client(make, named or None)
        except ValueError as error:
            raise BadInput(f"the certificate or proxy settings cannot be used: {redact(str(error))}") from error
