"""Large files: streamed to disk, hashed on the way, and resumed where they broke off."""

import hashlib
import re
import time
from collections.abc import Callable
from contextlib import closing, suppress
from io import BufferedRandom
from pathlib import Path
from typing import TYPE_CHECKING

from gpuresolve.fetch.http import split
from gpuresolve.fetch.http.client import Interrupted, Network
from gpuresolve.fetch.http.pacing import MIN_RATE
from gpuresolve.util.errors import Fault
from gpuresolve.util.hashes import hash_stream

if TYPE_CHECKING:
    import requests


class Download:
    """Completes `stream`, a file open for appending, with what `url` holds.

    `advance` hears each change in the count of bytes held, and may raise to stop the download.
    `has_hash` says that the caller checks the result, which would show ranges from two versions of the file.
    """

    def __init__(
        self,
        network: Network,
        url: str,
        stream: BufferedRandom,
        size: int | None,
        advance: Callable[[int], None],
        *,
        has_hash: bool,
    ) -> None:
        self._network, self._url, self._stream, self._size, self._advance = network, url, stream, size, advance
        #: While ranges are under way the file has gaps, and this note holds the offset of the first.
        self._note = Path(f"{stream.name}.whole")
        self._may_split, self._has_hash = True, has_hash
        with suppress(OSError, ValueError):
            stream.truncate(min(int(self._note.read_bytes()), stream.tell()))
        self._note.unlink(missing_ok=True)
        stream.seek(0)
        self._hash = hash_stream(stream, "sha256")
        self._held = stream.tell()
        #: The server's name for this version of the file, if it gives one.
        self.validator: str | None = None
        advance(self._held)

    def finish(self) -> str:
        """The whole file's SHA-256. Only attempts that get hardly further than earlier ones use up retries."""
        failures, furthest = 0, self._held
        while self._held != self._size:
            start = time.monotonic()
            try:
                if self._attempt():
                    break
            except Interrupted:
                advanced = self._held - furthest > MIN_RATE * (time.monotonic() - start)
                failures = 1 if advanced else failures + 1
                furthest = max(furthest, self._held)
                if not self._network.wait_to_retry(failures):
                    raise
        return self._hash.hexdigest()

    def restart(self) -> None:
        self._stream.truncate(0)
        self._advance(-self._held)
        self._hash, self._held = hashlib.sha256(), 0

    def _attempt(self) -> bool:
        headers = {"Accept-Encoding": "identity"}
        if self._held:
            headers |= {"Range": f"bytes={self._held}-"} | ({"If-Range": self.validator} if self.validator else {})
        with self._network.open(self._url, headers=headers) as response:
            status = response.status_code
            if self._held and (status == 416 or (status == 206 and _range_start(response) != self._held)):
                self.restart()
                return False
            if status != 200 and not (status == 206 and self._held):
                raise refused(self._url, response)
            if status == 200 and self._held:
                self.restart()
            self.validator = validator_of(response)
            size = self._size_to_split(response)
            if size is None:
                self._receive(response)
                return True
        return self._receive_ranges(size)

    def _size_to_split(self, response: "requests.Response") -> int | None:
        """The whole file's size, if its rest is worth several ranges and the server offers them."""
        headers = response.headers
        has_ranges = response.status_code == 206 or headers.get("Accept-Ranges") == "bytes"
        if not (self._may_split and has_ranges and (self._has_hash or self.validator)) or "Content-Encoding" in headers:
            return None
        rest = response.raw.length_remaining or 0
        return self._held + rest if rest > split.RANGE_SIZE and self._size in (None, self._held + rest) else None

    def _receive_ranges(self, size: int) -> bool:
        """False if a range failed. One stream then goes on from the first gap."""
        self._may_split, start, path = False, self._held, Path(self._stream.name)
        self._stream.flush()
        download = split.SplitDownload(self._network, self._url, path, size, self.validator, self._advance)
        try:
            with (
                suppress(split.RangeFailed),
                self._note.open("wb", buffering=0) as note,
                closing(download.ends(start)) as ends,
            ):
                note.write(b"%d" % start)
                for end in ends:
                    self._hash_up_to(end, path)
                    note.seek(0)
                    note.write(b"%d" % end)
        finally:
            self._stream.truncate(self._held)
            self._note.unlink(missing_ok=True)
        self._advance(self._held - start - download.received)
        return self._held == size

    def _hash_up_to(self, end: int, path: Path) -> None:
        # Opened anew, because only then must a network filesystem show what was written through other handles.
        with path.open("rb", buffering=0) as stream:
            stream.seek(self._held)
            while piece := stream.read(min(split.PIECE, end - self._held)):
                self._hash.update(piece)
                self._held += len(piece)

    def _receive(self, response: "requests.Response") -> None:
        # Undecoded, because some servers label a .tar.gz as gzip-encoded, and the hash is that of the file as it is.
        for piece in response.raw.stream(split.PIECE, decode_content=False):
            if self._size is not None and self._held + len(piece) > self._size:
                self.restart()
                raise Fault(f"{self._url} is longer than the {self._size:,} bytes that it should have")
            self._stream.write(piece)
            self._hash.update(piece)
            self._held += len(piece)
            self._advance(len(piece))
        if self._held < (self._size or 0) and "Content-Length" not in response.headers:
            raise Interrupted(f"cannot fetch {self._url}: the connection was dropped")


def validator_of(response: "requests.Response") -> str | None:
    """The header value for If-Range. A weak ETag will not do, since it does not promise the same bytes."""
    tag = response.headers.get("ETag", "")
    return tag if tag.startswith('"') else response.headers.get("Last-Modified")


def refused(url: str, response: "requests.Response") -> Fault:
    hint = "; give credentials in the index's URL or in ~/.netrc" if response.status_code in (401, 403) else ""
    return Fault(f"{url} answered {response.status_code} {response.reason}{hint}")


def _range_start(response: "requests.Response") -> int | None:
    match = re.match(r"bytes (\d{1,20})-", response.headers.get("Content-Range", ""))
    return int(match[1]) if match else None
