"""The part of a session that never reaches the network. It is all that `host` is given."""

import copy
import dataclasses
import sys
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from gpuresolve.model.settings import Settings
from gpuresolve.rules.loader import Rules
from gpuresolve.util.files import can_write
from gpuresolve.util.reporter import Reporter

if TYPE_CHECKING:
    from gpuresolve.rules.index import VariantIndex

C = TypeVar("C", bound="LocalContext")


class LocalContext:
    """The settings, rules, variant index, reporter and cache folder of one run. Each is loaded when first used."""

    def __init__(self, settings: Settings, reporter: Reporter | None = None) -> None:
        self.settings = settings
        self.reporter = reporter or Reporter()
        #: The variables of the programs that detection starts, where they differ from this process's.
        self.child_variables: Mapping[str, str] | None = None

    def amended(self: C, **changes: Any) -> C:
        """The same run under other settings. The loaded data is shared: `rules` and `variant_index` cannot change."""
        amended = copy.copy(self)
        amended.settings = dataclasses.replace(self.settings, **changes)
        amended.rules, amended.index = self.rules, self.index
        return amended

    @property
    def cache_dir(self) -> Path:
        if self.settings.cache_dir:
            return self.settings.cache_dir.absolute()
        import platformdirs

        usual = platformdirs.user_cache_path("gpuresolve")
        # The standalone file names a private folder to use where the home folder is read-only.
        if (spare := sys._xoptions.get("gpuresolve_spare_cache")) and not can_write(usual):
            usual = Path(spare)
        return usual.absolute()

    @cached_property
    def rules(self) -> Rules:
        return Rules(self.settings.rules)

    @cached_property
    def index(self) -> "VariantIndex":
        from gpuresolve.rules.editions import updates_folder
        from gpuresolve.rules.index import VariantIndex

        return VariantIndex(self.settings.variant_index, updates=updates_folder())
