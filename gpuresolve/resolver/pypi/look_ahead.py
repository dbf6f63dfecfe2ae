"""Fetches in the background the index pages and metadata that a solve is likely to ask for next."""

import contextlib
import threading
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import replace

from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.dependencies import Dependencies
from gpuresolve.resolver.pypi.finder import Finder
from gpuresolve.resolver.pypi.model import Identifier, Requirement, identify
from gpuresolve.util.errors import GpuresolveError


class LookAhead:
    """`finder` and `dependencies` must not be the solver's own, which only the solver's thread may touch.

    The threads then share nothing with it but the thread-safe catalog, so their timing cannot change its state.
    """

    def __init__(self, catalog: Catalog, finder: Finder, dependencies: Dependencies, pool: Executor) -> None:
        self._catalog, self._finder, self._dependencies, self._pool = catalog, finder, dependencies, pool
        self._submitted: set[tuple[Identifier, object]] = set()
        self._lock = threading.Lock()
        self._closed = False

    def prefetch(self, requirements: Iterable[Requirement]) -> None:
        for requirement in requirements:
            if requirement.candidate or requirement.direct or requirement.incompatibility:
                continue
            key = identify(requirement), requirement.specifier
            with self._lock:
                if not self._closed and key not in self._submitted:
                    self._submitted.add(key)
                    self._pool.submit(self._fetch, requirement)

    def close(self) -> None:
        with self._lock:
            self._closed = True

    def _fetch(self, requirement: Requirement) -> None:
        if self._closed or requirement.name in self._catalog.request.direct:
            return
        # If an error matters, the solver gets it again from the catalog.
        with contextlib.suppress(GpuresolveError, OSError):
            likely = self._finder.best(requirement)
            if likely and not likely.is_sdist:
                self.prefetch(self._dependencies.of(replace(likely, extras=requirement.extras)))
