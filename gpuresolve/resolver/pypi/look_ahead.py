"""Fetches in the background the index pages and metadata that a solve is likely to ask for next."""

import collections
import contextlib
import itertools
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from gpuresolve.fetch.pypi.listing import Release
from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.dependencies import Dependencies
from gpuresolve.resolver.pypi.finder import Finder
from gpuresolve.resolver.pypi.model import Candidate, Identifier, Requirement, identify
from gpuresolve.util.errors import GpuresolveError

# The metadata of older releases is fetched in batches once this many were tried. Batches double up to the second size.
_FIRST_BATCH, _LARGEST_BATCH = 4, 64


class LookAhead:
    """`finder` and `dependencies` must not be the solver's own, which only the solver's thread may touch.

    The threads then share nothing with it but the thread-safe catalog, so their timing cannot change its state.
    They start when the solve first uses the network. Until then there is no wait to hide, and they would only repeat
    the solver's work.
    """

    def __init__(self, catalog: Catalog, finder: Finder, dependencies: Dependencies) -> None:
        self._catalog, self._finder, self._dependencies = catalog, finder, dependencies
        self._attempts: collections.defaultdict[Identifier, set[Candidate]] = collections.defaultdict(set)
        #: Every job so far, by what it fetches.
        self._jobs: dict[object, Callable[[], object]] = {}
        self._lock = threading.Lock()
        self._is_started = self._is_closed = False
        catalog.wheels.network.on_request.add(self._start)

    def prefetch(self, requirements: Iterable[Requirement], parent: Candidate | None = None) -> None:
        """Fetch each requirement's likeliest candidate and its dependencies, unless the parent keeps failing."""
        if parent is None or len(self._attempts[identify(parent)]) < _FIRST_BATCH:
            for requirement in requirements:
                if not (requirement.candidate or requirement.direct or requirement.incompatibility):
                    self._submit(requirement, partial(self._fetch, requirement))

    def note_attempt(self, candidate: Candidate, requirements: Sequence[Requirement]) -> None:
        """When the search walks back through a package's releases, fetch the metadata of the next ones."""
        attempts = self._attempts[identify(candidate)]
        attempts.add(candidate)
        count = len(attempts)
        is_due = count >= _FIRST_BATCH and (count.bit_count() == 1 or count % (_LARGEST_BATCH // 2) == 0)
        if is_due and candidate.is_wheel and not candidate.direct:
            batch = min(2 * count, _LARGEST_BATCH)
            self._submit((identify(candidate), count), partial(self._fetch_older, candidate, requirements, batch))

    def prefetch_offers(self, name: str, releases: Iterable[Release]) -> None:
        """Probe the wheels of several releases at once, where the variant index does not know them."""
        for release in releases:
            self._submit(release, partial(self._catalog.offers, name, release))

    def close(self) -> None:
        self._catalog.wheels.network.on_request.discard(self._start)
        with self._lock:
            self._is_closed = True

    def _submit(self, key: object, job: Callable[[], object]) -> None:
        with self._lock:
            if self._jobs.setdefault(key, job) is job and self._is_started and not self._is_closed:
                self._catalog.pool.submit(self._run, job)

    def _start(self) -> None:
        with self._lock:
            for job in () if self._is_started or self._is_closed else self._jobs.values():
                self._catalog.pool.submit(self._run, job)
            self._is_started = True

    def _run(self, job: Callable[[], object]) -> None:
        # If an error matters, the solver gets it again from the catalog.
        with contextlib.suppress(GpuresolveError, OSError):
            if not self._is_closed:
                job()

    def _fetch(self, requirement: Requirement) -> None:
        likely = self._finder.best_unless_direct(requirement)
        if likely and not likely.is_sdist:
            self.prefetch(self._dependencies.of(replace(likely, extras=requirement.extras)))

    def _fetch_older(self, candidate: Candidate, requirements: Sequence[Requirement], count: int) -> None:
        """Tags and the index's facts rule releases out first. No binaries are probed on a mere guess."""
        # Exact pins move back in step with their parent, so they do not limit the batch.
        ranges = [requirement for requirement in requirements if not requirement.is_pin]
        for offer in itertools.islice(self._finder.likely_wheels(candidate, ranges), count):
            self._submit(offer, partial(self._catalog.metadata, offer))
