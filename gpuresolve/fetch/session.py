"""What one run shares: its settings, the facts, and its ways to the network and the cache."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuresolve.model.settings import Settings
from gpuresolve.rules.loader import Rules
from gpuresolve.util.errors import BadInput
from gpuresolve.util.limits import refusing_long_numbers
from gpuresolve.util.reporter import Reporter

if TYPE_CHECKING:
    from gpuresolve.fetch.cache.store import Store
    from gpuresolve.fetch.http.client import Network
    from gpuresolve.rules.index import VariantIndex


class Session:
    """Each part is made, and imported, when it is first used."""

    def __init__(self, settings: Settings, reporter: Reporter | None = None) -> None:
        self.settings = settings
        self.reporter = reporter or Reporter()
        #: False when a program gave the settings itself, so that no file or variable may be consulted.
        self.reads_configuration = True
        #: The variables of the programs that detection starts, where they differ from this process's.
        self.child_variables: Mapping[str, str] | None = None

    @contextmanager
    def running(self) -> Iterator["Session"]:
        """The context to work in. Under `no_cache` its cache is a folder that goes away afterwards."""
        if not self.settings.no_cache:
            with refusing_long_numbers():
                yield self
            return
        import tempfile

        with tempfile.TemporaryDirectory(prefix="gpuresolve-") as folder, refusing_long_numbers():
            yield self.amended(cache_dir=Path(folder))

    def amended(self, **changes: Any) -> "Session":
        """The same run under other settings. The facts are shared, so `rules` and `variant_index` cannot change."""
        other = Session(dataclasses.replace(self.settings, **changes), self.reporter)
        other.rules, other.index = self.rules, self.index
        other.reads_configuration, other.child_variables = self.reads_configuration, self.child_variables
        return other

    @cached_property
    def configured(self) -> Settings:
        """The settings that a suggested command can count on without flags."""
        with suppress(BadInput):
            if self.reads_configuration:
                return Settings.load()
        return Settings()

    @cached_property
    def cache_dir(self) -> Path:
        import platformdirs

        return (self.settings.cache_dir or platformdirs.user_cache_path("gpuresolve")).absolute()

    @cached_property
    def rules(self) -> Rules:
        return Rules(self.settings.rules)

    @cached_property
    def index(self) -> "VariantIndex":
        from gpuresolve.rules.editions import updates_folder
        from gpuresolve.rules.index import VariantIndex

        return VariantIndex(self.settings.variant_index, updates=updates_folder())

    @cached_property
    def network(self) -> "Network":
        from gpuresolve.fetch.http.client import Network

        return Network(self.settings)

    @cached_property
    def store(self) -> "Store":
        from gpuresolve.fetch.cache.store import Store

        return Store(self)
