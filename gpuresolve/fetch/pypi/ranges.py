"""Range requests for remotezip, made through our network client so that they are retried like any other."""

import io
import re
import struct
import zipfile
import zlib

from remotezip import PartialBuffer, RemoteFetcher, RemoteZip

from gpuresolve.fetch.http.client import Interrupted, Network
from gpuresolve.model.plan import Artifact
from gpuresolve.util.errors import Fault

# One request then holds the directory and the dist-info of most wheels.
_TAIL = 256 << 10
# Larger members are streamed, and a break in them is not retried.
_BUFFERED = 32 << 20
_MOST_AHEAD = 8 << 20
#: A wheel's dist-info comes last, so this much of its end usually holds METADATA's entry in the zip directory.
_SHORT_TAIL = 32 << 10
#: That entry. The groups are its CRC and sizes, and the member's offset.
_METADATA_ENTRY = re.compile(rb"PK\x01\x02.{6}\x08\0.{4}(.{12}).{14}(.{4})[\w.+!-]+\.dist-info/METADATA", re.DOTALL)


class NoRanges(Fault):
    """The server sends only whole files."""


def open_by_ranges(artifact: Artifact, network: Network) -> zipfile.ZipFile:
    fetcher = _Fetcher(artifact, network)
    archive: zipfile.ZipFile = RemoteZip(artifact.url, _TAIL, fetcher=lambda *_, **__: fetcher)
    return archive


def metadata_by_ranges(wheel: Artifact, network: Network) -> bytes | None:
    """Read METADATA without the whole zip directory, which may list thousands of files. None for an unusual layout."""
    fetcher = _Fetcher(wheel, network)
    entries = _METADATA_ENTRY.findall(fetcher.fetch((-_SHORT_TAIL, None)).read())
    if len(entries) != 1:
        return None
    checksum, packed_size, size, offset = struct.unpack("<4I", b"".join(entries[0]))
    if not (0 < size <= _TAIL and packed_size <= _TAIL and offset + 30 + packed_size < (wheel.size or 0)):
        return None
    # The member's own header has 30 bytes, then a name and extra fields of the lengths that end it.
    member = fetcher.fetch((offset, min(offset + packed_size + 1024, (wheel.size or 0) - 1))).read()
    try:
        data = zlib.decompressobj(-15).decompress(member[30 + sum(struct.unpack("<2H", member[26:30])) :], size)
    except (zlib.error, struct.error):
        return None
    return data if zlib.crc32(data) == checksum else None


class _Fetcher(RemoteFetcher):  # type: ignore[misc]
    def __init__(self, artifact: Artifact, network: Network) -> None:
        super().__init__(artifact.url, network.session, headers={"Accept-Encoding": "identity"})
        self._artifact, self._network = artifact, network
        self._tail = self._window = (0, b"")
        self._close_reads = self._ahead = 0

    def fetch(self, data_range: tuple[int, int | None], stream: bool = False) -> PartialBuffer:
        first, last = data_range
        if last is None and first < 0:
            # Some servers refuse a range counted from the end, so it is spelt out when the size is known.
            size = self._artifact.size
            start, body = self._tail = self._get(f"{max(0, size + first)}-{size - 1}" if size else str(first))
        elif last is not None and self._tail[0] <= first and last < self._tail[0] + len(self._tail[1]):
            start, body = first, self._tail[1][first - self._tail[0] : last + 1 - self._tail[0]]
        elif last is not None and last - first > _BUFFERED and stream:
            with self._network.explaining(self._artifact.url):
                return super().fetch(data_range, stream)
        elif last is None:
            start, body = self._get(f"{first}-")
        else:
            start, body = first, self._with_read_ahead(first, last)
        return PartialBuffer(io.BytesIO(body), start, len(body), False)

    def _with_read_ahead(self, first: int, last: int) -> bytes:
        """A wheel may hold a hundred small libraries in a row. While reads keep close, each request takes more."""
        start, body = self._window
        if not start <= first <= last < start + len(body):
            is_close = bool(body) and start <= first <= start + len(body) + max(self._ahead, _TAIL)
            self._close_reads = self._close_reads + 1 if is_close else 0
            self._ahead = min(_TAIL << self._close_reads, _MOST_AHEAD) if self._close_reads > 1 else 0
            start, body = self._window = self._get(f"{first}-{max(last, min(last + self._ahead, self._tail[0]))}")
        return body[first - start : last + 1 - start]

    def _get(self, span: str) -> tuple[int, bytes]:
        return self._network.retrying(lambda: self._request_span(span))

    def _request_span(self, span: str) -> tuple[int, bytes]:
        url = self._artifact.url
        with self._network.open(url, headers={"Range": f"bytes={span}", "Accept-Encoding": "identity"}) as response:
            if response.status_code in (401, 403, 404, 410):
                raise Fault(f"{url} answered {response.status_code} {response.reason}")
            length = response.raw.length_remaining
            if response.status_code == 200 and length is not None and length <= _TAIL:
                return 0, response.content
            if response.status_code == 416 and span.startswith("-"):
                # Some servers answer so when the file is shorter than the tail asked for.
                return self._request_span("0-")
            sent = re.match(r"bytes (\d+)-(\d+)", response.headers.get("Content-Range", ""))
            if response.status_code != 206 or not sent or int(sent[2]) - int(sent[1]) > 2 * _BUFFERED:
                raise NoRanges(f"the server of {self._artifact.filename} does not send parts of files")
            start, count = int(sent[1]), int(sent[2]) - int(sent[1]) + 1
            if len(body := response.raw.read(count)) < count:
                raise Interrupted(f"the server of {self._artifact.filename} sent less than it announced")
            return start, body
