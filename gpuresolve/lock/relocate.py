"""Finds a lock's files on the mirrors, indexes and folders that the user named. The locked hashes still apply."""

from collections.abc import Callable, Container, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from packaging.utils import canonicalize_name

from gpuresolve.fetch.cache.store import Store
from gpuresolve.fetch.conda.condarc import CondaConfig
from gpuresolve.fetch.conda.connection import settings_for_channels
from gpuresolve.fetch.http.client import Network
from gpuresolve.fetch.pypi.pages import Pages
from gpuresolve.model.plan import Artifact, Package, Plan
from gpuresolve.model.settings import Settings
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.vendor_indexes import VENDORS
from gpuresolve.util.errors import BadInput, Cause, Fault
from gpuresolve.util.redaction import without_credentials
from gpuresolve.util.urls import as_url, local_path

_LOOKUPS_AT_ONCE = 8


def _is_on_an_index(package: Package, file: Artifact) -> bool:
    return package.source == "index" and not package.direct and not local_path(file.url)


class Relocator:
    def __init__(
        self,
        settings: Settings,
        rules: Rules,
        store: Store,
        pages: Pages,
        config: CondaConfig,
        network_for: Callable[[Settings], Network],
    ) -> None:
        self._settings, self._rules, self._store, self._pages = settings, rules, store, pages
        self._config, self._network_for = config, network_for
        #: Why the places named could not be searched. After one failure they are not tried again.
        self._failure: Exception | None = None

    def relocate(self, plan: Plan, installed: Container[tuple[str, str]] = ()) -> Plan:
        """The plan with each file taken from `--find-links`, a named index or channel, or a mirror, where one has it.

        `installed` holds the names and versions that the environment has, whose files `--no-index` can do without.
        """
        settings = self._settings
        named = (settings.find_links, settings.index_url, settings.extra_index_url, settings.channel, settings.mirrors)
        if not (settings.no_index or any(named) or self._config.addresses()):
            return plan
        with ThreadPoolExecutor(_LOOKUPS_AT_ONCE) as pool:
            files = list(pool.map(self._find, plan.packages))
        if self._failure:
            self._store.reporter.warn(f"{self._failure}; using the lock's own addresses")
        pairs = list(zip(plan.packages, files, strict=True))
        forbidden = [
            package.file.filename
            for package, file in pairs
            if settings.no_index and file is None and package.file and _is_on_an_index(package, package.file)
            if (package.name, package.version) not in installed and not self._store.has_unpacked(package.file)
        ]
        if forbidden:
            raise Fault(
                f"{forbidden[0]} is in neither --find-links nor the cache, and --no-index forbids fetching it",
                [Cause("missing-file", f"Nor is {filename}") for filename in forbidden[1:]],
            )
        return replace(plan, packages=tuple(replace(package, file=file or package.file) for package, file in pairs))

    def _find(self, package: Package) -> Artifact | None:
        """The file at one of the named places, or None if it has to come from its locked address."""
        locked = package.file
        if locked is None or self._store.has(locked):
            return locked
        try:
            return None if self._failure else self._search(package, locked)
        except (BadInput, Fault) as error:
            if self._store.has_unpacked(locked):
                return None
            if self._settings.no_index or self._settings.offline:
                raise
            self._failure = error
            return None

    def _search(self, package: Package, locked: Artifact) -> Artifact | None:
        mismatch: Fault | None = None
        for url in self._conda_urls(package, locked) if package.source == "conda" else self._urls(package, locked):
            self._pages.network.learn(url)
            file = replace(locked, url=without_credentials(url))
            if local_path(url):
                try:
                    self._store.fetch(file)
                except Fault as error:
                    mismatch = mismatch or error
                    continue
                return file
            if not self._settings.offline:
                return file
        if mismatch and (self._settings.no_index or self._settings.offline):
            raise mismatch
        if mismatch:
            self._store.reporter.warn(f"{mismatch}; using the lock's own address")
        return None

    def _urls(self, package: Package, locked: Artifact) -> Iterator[str]:
        settings, name = self._settings, canonicalize_name(package.name)
        for place in settings.find_links:
            if local_path(as_url(place)) or not settings.offline:
                yield from (file.url for file in self._pages.links(place, name) if file.filename == locked.filename)
        if settings.no_index or package.direct:
            return
        for key, vendor in self._rules[VENDORS].items():
            if key in settings.mirrors and locked.url != (url := vendor.mirrored(locked.url, self._mirror(key))):
                yield url
        indexes = [as_url(index) for index in (settings.index_url, *settings.extra_index_url) if index]
        if (package.index or "").rstrip("/") in map(without_credentials, indexes):
            return
        for index in indexes:
            if local_path(index) or not settings.offline:
                for file in self._pages.project(index, name):
                    if file.filename == locked.filename and file.sha256 in (None, locked.sha256):
                        yield file.url

    def _conda_urls(self, package: Package, locked: Artifact) -> Iterator[str]:
        from rattler import Channel

        settings = self._settings
        in_channel = f"{(package.record or {}).get('subdir', 'noarch')}/{locked.filename}"
        locked_channel = (package.index or "").rstrip("/")
        folders = [as_url(place) for place in settings.find_links]
        urls = [f"{folder}/{path}" for folder in filter(local_path, folders) for path in (locked.filename, in_channel)]
        mirrored = [
            name for name in settings.mirrors if locked_channel and Channel(name).base_url.rstrip("/") == locked_channel
        ]
        # A channel that is given by a bare name is no copy of another.
        channels = [self._mirror(name) for name in (*mirrored, *settings.channel) if name in settings.mirrors]
        channels += [as_url(name) for name in settings.channel if "://" in name or name.startswith(("/", ".", "~"))]
        name = locked_channel.removeprefix(Channel("name").base_url.removesuffix("name/"))
        if name != locked_channel and (address := self._config.address(name)) != name:
            channels.append(as_url(address))
        urls += [f"{channel}/{in_channel}" for channel in channels if without_credentials(channel) != locked_channel]
        return filter(self._exists, urls)

    def _mirror(self, name: str) -> str:
        return as_url(self._settings.mirrors[name])

    def _exists(self, url: str) -> bool:
        if path := local_path(url):
            return path.is_file()
        if self._settings.offline:
            return False
        network = self._network_for(settings_for_channels(self._settings, self._config, [url], self._store.reporter))
        network.learn(url)
        with network.explaining(url), network.open(url) as response:
            return response.status_code not in (404, 410)
