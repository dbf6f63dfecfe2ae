"""What one run shares, including its HTTP client and its download cache."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from gpuresolve.fetch.local_context import LocalContext
from gpuresolve.model.settings import Settings
from gpuresolve.util.errors import BadInput
from gpuresolve.util.limits import refusing_long_numbers
from gpuresolve.util.reporter import Reporter

if TYPE_CHECKING:
    from gpuresolve.fetch.cache.store import Store
    from gpuresolve.fetch.http.client import Network
    from gpuresolve.model.conda_scan import Scan
    from gpuresolve.model.linkage import BuildFacts

T = TypeVar("T")


class Session(LocalContext):
    """A context that can fetch. Amended sessions share a client and a store while the settings for those are equal."""

    def __init__(self, settings: Settings, reporter: Reporter | None = None) -> None:
        super().__init__(settings, reporter)
        #: False when a program gave the settings itself, so that no file or variable may be consulted.
        self.reads_configuration = True
        #: What an install found in the files that it unpacked or built, by `scan_key`. A later solve starts from it.
        self.scanned: dict[tuple[str, ...], BuildFacts] = {}
        #: The same for conda packages, by file name.
        self.conda_scans: dict[str, Scan] = {}
        # Amended sessions share these dictionaries, whose keys are all that their values depend on.
        self._networks: dict[object, Network] = {}
        self._stores: dict[object, Store] = {}
        self._shared: dict[Hashable, Any] | None = None

    def with_settings(self, settings: Settings) -> "Session":
        return self.amended(**vars(settings))

    def reporting_to(self, reporter: Reporter) -> "Session":
        session = self.amended()
        session.reporter = reporter
        return session

    def sharing_work(self) -> "Session":
        """A session whose solves share what they read. It is for one request, as it never sees a change in an index."""
        session = self.amended()
        session._shared = {} if self._shared is None else self._shared
        return session

    def shared(self, key: Hashable, make: Callable[[], T]) -> T:
        """The result of `make`, which is kept if the session came from `sharing_work`."""
        if self._shared is None:
            return make()
        value: T = self._shared[key] if key in self._shared else self._shared.setdefault(key, make())
        return value

    @contextmanager
    def running(self) -> Iterator["Session"]:
        """The session to work in. Under `no_cache` its cache is a folder that goes away afterwards."""
        if not self.settings.no_cache:
            with refusing_long_numbers():
                yield self
            return
        import tempfile

        with tempfile.TemporaryDirectory(prefix="gpuresolve-") as folder, refusing_long_numbers():
            yield self.amended(cache_dir=Path(folder))

    @cached_property
    def configured(self) -> Settings:
        """The settings that a suggested command can count on without flags."""
        with suppress(BadInput):
            if self.reads_configuration:
                return Settings.load()
        return Settings()

    @property
    def network(self) -> "Network":
        from gpuresolve.fetch.http.client import Network, network_key

        key = network_key(self.settings)
        return self._networks.get(key) or self._networks.setdefault(key, Network(self.settings))

    @property
    def store(self) -> "Store":
        from gpuresolve.fetch.cache.store import Store

        reinstalling = self.settings.reinstall or bool(self.settings.reinstall_package)
        folder, network = self.cache_dir, self.network
        key = (folder, network, id(self.reporter), reinstalling, self.settings.site_cache)
        return self._stores.get(key) or self._stores.setdefault(
            key, Store(folder, network, self.reporter, reinstalling, self.settings.site_cache)
        )
