"""Fetches the rest of a large file as several ranges at once, since a link is often limited for each connection."""

import functools
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpuresolve.fetch.http.client import Interrupted, Network
from gpuresolve.fetch.http.pacing import MIN_RATE
from gpuresolve.util.errors import Unreachable
from gpuresolve.util.urls import origin

RANGE_SIZE = 16 << 20
RANGES_PER_FILE, RANGES_PER_HOST = 8, 24
PIECE = 1 << 19
_SLOTS_LOCK = threading.Lock()


class RangeFailed(Exception):
    """The server refused a range, ignored it, or kept failing. One stream may still work."""


class SplitDownload:
    """Writes ranges into the file at `path`, each at its own place. `validator` keeps them to one version."""

    def __init__(
        self, network: Network, url: str, path: Path, size: int, validator: str | None, advance: Callable[[int], None]
    ) -> None:
        self._network, self._url, self._path, self._size = network, url, path, size
        self._validator, self._advance = validator, advance
        self._stop, self._counting = threading.Event(), threading.Lock()
        #: Bytes written so far, in all ranges.
        self.received = 0

    def ends(self, start: int) -> Generator[int, None, None]:
        """Fetch from `start` on, and yield each offset up to which the file is whole. Close the iterator after use."""
        ranges = [(first, min(first + RANGE_SIZE, self._size)) for first in range(start, self._size, RANGE_SIZE)]
        with _SLOTS_LOCK:
            slots = _slots(origin(self._url))
        pool = ThreadPoolExecutor(RANGES_PER_FILE)
        try:
            for job in [pool.submit(self._fetch, first, end, slots) for first, end in ranges]:
                yield job.result()
        finally:
            self._stop.set()
            pool.shutdown(cancel_futures=True)

    def _fetch(self, position: int, end: int, slots: threading.Semaphore) -> int:
        """As for a whole file, only attempts that get hardly further use up retries."""
        failures = 0
        with slots, self._path.open("r+b") as stream:
            stream.seek(position)
            while position < end and not self._stop.is_set():
                self._advance(0)
                first, began = position, time.monotonic()
                try:
                    for piece in self._pieces(position, end):
                        stream.write(piece)
                        position += len(piece)
                        with self._counting:
                            self.received += len(piece)
                        self._advance(len(piece))
                except Interrupted as error:
                    failures = 1 if position - first > MIN_RATE * (time.monotonic() - began) else failures + 1
                    if not self._network.wait_to_retry(failures):
                        raise RangeFailed from error
                except Unreachable as error:
                    raise RangeFailed from error
        return end

    def _pieces(self, position: int, end: int) -> Iterator[bytes]:
        span = f"{position}-{end - 1}"
        headers = {"Accept-Encoding": "identity", "Range": f"bytes={span}"}
        if self._validator:
            headers["If-Range"] = self._validator
        with self._network.open(self._url, headers=headers) as response:
            if response.status_code != 206 or response.headers.get("Content-Range") != f"bytes {span}/{self._size}":
                raise RangeFailed
            for piece in response.raw.stream(PIECE, decode_content=False):
                position += len(piece)
                if position > end or self._stop.is_set():
                    raise RangeFailed
                yield piece
        if position < end:
            raise Interrupted(f"cannot fetch {self._url}: the connection was dropped")


@functools.cache
def _slots(server: object) -> threading.Semaphore:
    return threading.Semaphore(RANGES_PER_HOST)
