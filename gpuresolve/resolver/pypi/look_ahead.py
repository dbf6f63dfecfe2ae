"""Fetches in the background the index pages and metadata that a solve is likely to ask for next."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.dependencies import Dependencies
from gpuresolve.resolver.pypi.finder import Finder
from gpuresolve.resolver.pypi.model import Candidate, Requirement, identify
from gpuresolve.util.errors import GpuresolveError


class LookAhead:
    """`finder` and `dependencies` must not be the solver's own, which only the solver's thread may touch.

    The threads then share nothing with it but the thread-safe catalog, so their timing cannot change its state.
    They start when the solve first uses the network. Until then there is no wait to hide, and they would only repeat
    the solver's work.
    """

    def __init__(self, catalog: Catalog, finder: Finder, dependencies: Dependencies, pool: Executor) -> None:
        self._catalog, self._finder, self._dependencies, self._pool = catalog, finder, dependencies, pool
        self._submitted: set[object] = set()
        self._lock = threading.Lock()
        self._closed = False
        #: The jobs that wait for the first request. None once that has been made.
        self._deferred: list[Callable[[], object]] | None = []
        catalog.session.network.on_request.add(self._start)

    def prefetch(self, requirements: Iterable[Requirement]) -> None:
        """Fetch the likeliest candidate of each requirement, and so on for its dependencies."""
        for requirement in requirements:
            if not (requirement.candidate or requirement.direct or requirement.incompatibility):
                self._submit((identify(requirement), requirement.specifier), partial(self._fetch, requirement))

    def prefetch_older(self, candidate: Candidate, requirements: Sequence[Requirement], count: int) -> None:
        """Fetch the metadata of the releases that come after this one."""
        if candidate.is_wheel and not candidate.direct:
            self._submit((candidate, count), partial(self._fetch_older, candidate, requirements, count))

    def close(self) -> None:
        self._catalog.session.network.on_request.discard(self._start)
        with self._lock:
            self._closed = True

    def _submit(self, key: object, job: Callable[[], object]) -> None:
        with self._lock:
            if not self._closed and key not in self._submitted:
                self._submitted.add(key)
                if self._deferred is None:
                    self._pool.submit(self._run, job)
                else:
                    self._deferred.append(job)

    def _start(self) -> None:
        with self._lock:
            deferred, self._deferred = self._deferred, None
            for job in deferred if deferred and not self._closed else ():
                self._pool.submit(self._run, job)

    def _run(self, job: Callable[[], object]) -> None:
        # If an error matters, the solver gets it again from the catalog.
        with contextlib.suppress(GpuresolveError, OSError):
            if not self._closed:
                job()

    def _fetch(self, requirement: Requirement) -> None:
        likely = None if requirement.name in self._catalog.request.direct else self._finder.best(requirement)
        if likely and not likely.is_sdist:
            self.prefetch(self._dependencies.of(replace(likely, extras=requirement.extras)))

    def _fetch_older(self, candidate: Candidate, requirements: Sequence[Requirement], count: int) -> None:
        """Tags and the index's facts rule releases out first. No binaries are probed on a mere guess."""
        # Exact pins move back in step with their parent, so they do not limit the batch.
        ranges = [requirement for requirement in requirements if not requirement.is_pin]
        for offer in itertools.islice(self._finder.likely_wheels(candidate, ranges), count):
            self._submit(offer, partial(self._catalog.metadata, offer))
