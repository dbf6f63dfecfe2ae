"""Reads a wheel's metadata, size and members without downloading it, where the server allows."""

import hashlib
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import astuple, replace
from pathlib import Path
from typing import TYPE_CHECKING

from gpuresolve.fetch.http.client import Network
from gpuresolve.fetch.pypi.metadata import MAX_METADATA_BYTES, Metadata, identity, read_info
from gpuresolve.model.plan import Artifact
from gpuresolve.util.errors import Fault
from gpuresolve.util.memo import Memo
from gpuresolve.util.reporter import Reporter
from gpuresolve.util.urls import local_path

if TYPE_CHECKING:
    from gpuresolve.fetch.cache.store import Store


class RemoteWheels:
    def __init__(self, network: Network, store: Callable[[], "Store"], cache_dir: Path) -> None:
        """`store` is called only when a whole file is needed, since most resolves download none."""
        self.network, self.store = network, store
        #: What has been read from files, under keys that hold their `identity`.
        self.memo = Memo(cache_dir / "metadata")

    @contextmanager
    def open(self, wheel: Artifact, *, download: bool = True) -> Iterator[zipfile.ZipFile]:
        """Open a wheel from the disk if it is there, else by range requests, else by downloading it if allowed."""
        try:
            with self._open(wheel, download) as archive:
                yield archive
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
            raise Fault(f"{wheel.filename} is not a readable wheel: {error}") from error

    def _open(self, wheel: Artifact, download: bool) -> zipfile.ZipFile:
        if path := local_path(wheel.url):
            return zipfile.ZipFile(path)
        if not self.network.offline:
            from gpuresolve.fetch.pypi.ranges import NoRanges, open_by_ranges

            try:
                return open_by_ranges(wheel, self.network)
            except NoRanges:
                if not download and not self.store().has(wheel):
                    raise
        return zipfile.ZipFile(self.store().fetch(wheel))

    def metadata(self, wheel: Artifact, *, sidecar: str | None = None) -> Metadata:
        """From the cache, else the `sidecar` (as in `RemoteFile`), else the wheel itself."""
        if cached := self.cached_metadata(wheel):
            return cached
        data = None if sidecar is None else self._sidecar(wheel, sidecar)
        metadata = Metadata.parse(self.metadata_file(wheel) if data is None else data)
        self.memo.put(f"2 {identity(wheel)}", astuple(metadata))
        return metadata

    def cached_metadata(self, wheel: Artifact) -> Metadata | None:
        """It is cached by file, since the wheels of one version may differ."""
        row = self.memo.get(f"2 {identity(wheel)}")
        return Metadata(row[0], row[1], row[2], tuple(row[3]), tuple(row[4]), row[5], row[6]) if row else None

    def metadata_file(self, wheel: Artifact) -> bytes:
        if wheel.size and not (self.network.offline or local_path(wheel.url)):
            from gpuresolve.fetch.pypi.ranges import NoRanges, metadata_by_ranges

            try:
                if data := metadata_by_ranges(wheel, self.network):
                    return data
            except NoRanges:
                wheel = replace(wheel, url=self.store().fetch(wheel).absolute().as_uri())
        with self.open(wheel) as archive:
            return read_info(archive, "METADATA", wheel.filename)

    def _sidecar(self, wheel: Artifact, digest: str) -> bytes | None:
        """None if it is missing or fails its hash, both of which happen on real indexes."""
        if self.network.offline or local_path(wheel.url):
            return None
        address, mark, query = wheel.url.partition("?")
        reply = self.network.get(f"{address}.metadata{mark}{query}", limit=MAX_METADATA_BYTES)
        return reply.body if reply.status == 200 and digest in ("", hashlib.sha256(reply.body).hexdigest()) else None

    def size(self, file: Artifact, reporter: Reporter) -> int | None:
        """Ask the server, since HTML pages state no sizes. Only a file with a hash cannot change, and is cached."""
        key = f"1 size {file.sha256}"
        size: int | None = self.memo.get(key) if file.sha256 else None
        if size is None and not self.network.offline:
            try:
                size = first_byte(self.network, file.url)[1]
            except Fault as error:
                reporter.detail(f"cannot learn the size of {file.filename}: {error}")
            if size and file.sha256:
                self.memo.put(key, size)
        return size


def first_byte(network: Network, url: str, *, patient: bool = True) -> tuple[int, int | None]:
    """The status of a file and its size, if the server tells. Signed links and some proxies refuse HEAD."""
    with network.open(url, headers={"Range": "bytes=0-0", "Accept-Encoding": "identity"}, patient=patient) as response:
        header = {206: "Content-Range", 200: "Content-Length"}.get(response.status_code)
        stated = response.headers.get(header, "") if header and "Content-Encoding" not in response.headers else ""
    total = re.fullmatch(r"(?:bytes \d+-\d+/)?(\d{1,15})", stated)
    return response.status_code, int(total[1]) if total else None
