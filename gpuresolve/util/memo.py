"""Small answers that are kept in the cache. One that is missing or damaged is simply worked out again."""

import contextlib
import hashlib
import json
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from gpuresolve.util.files import write_atomically
from gpuresolve.util.redaction import redact


class Memo:
    """A folder with one file for each key. Each file starts with a checksum."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, key: str) -> Any:
        lines = self.get_lines(key)
        return json.loads(bytes(lines[0])) if lines else None

    def put(self, key: str, value: object) -> None:
        self.put_lines(key, [json.dumps(value, separators=(",", ":"))])

    def get_lines(self, key: str) -> list[memoryview] | None:
        """For an answer that is decoded piece by piece. It may be megabytes, so the lines are not copied."""
        try:
            data = self._path(key).read_bytes()
        except OSError:
            return None
        checksum, *lines = _lines(data)
        body = memoryview(data)[len(checksum) + 1 :]
        # Earlier releases wrote a SHA-256, which takes three times as long to check.
        actual = hashlib.sha256(body).hexdigest().encode() if len(checksum) == 64 else b"%d" % zlib.crc32(body)
        return lines if actual == checksum else None

    def put_lines(self, key: str, lines: Iterable[str]) -> None:
        text = "\n".join(lines)
        # Some indexes sign the address of each file, and that is of no use without its signature.
        body, private = text.encode(), redact(text) != text
        # A read-only or full cache costs only speed.
        with contextlib.suppress(OSError):
            write_atomically(self._path(key), b"%d\n%b" % (zlib.crc32(body), body), private=private)

    def _path(self, key: str) -> Path:
        return self._folder / hashlib.sha256(key.encode()).hexdigest()[:32]


def _lines(data: bytes) -> Iterator[memoryview]:
    view, start = memoryview(data), 0
    while (end := data.find(b"\n", start)) >= 0:
        yield view[start:end]
        start = end + 1
    yield view[start:]
