"""Small answers that are kept in the cache. One that is missing or damaged is simply worked out again."""

import contextlib
import hashlib
import json
import os
import zlib
from pathlib import Path
from typing import Any

from gpuresolve.util.files import write_atomically
from gpuresolve.util.redaction import redact


class Memo:
    """A folder with one file for each key. Each file starts with a checksum."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, key: str) -> Any:
        body = self.get_bytes(key)
        return json.loads(body) if body else None

    def put(self, key: str, value: object) -> None:
        text = json.dumps(value, separators=(",", ":"))
        self.put_bytes(key, text.encode(), private=redact(text) != text)

    def get_bytes(self, key: str) -> bytes | None:
        try:
            with open(self._path(key), "rb") as stream:
                checksum, _, body = stream.read().partition(b"\n")
        except OSError:
            return None
        # Earlier releases wrote a SHA-256, which takes three times as long to check.
        actual = hashlib.sha256(body).hexdigest().encode() if len(checksum) == 64 else b"%d" % zlib.crc32(body)
        return body if actual == checksum else None

    def put_bytes(self, key: str, body: bytes, *, private: bool) -> None:
        """`private` is for signed addresses, which are of no use without their signatures."""
        # A read-only or full cache costs only speed.
        with contextlib.suppress(OSError):
            write_atomically(Path(self._path(key)), b"%d\n%b" % (zlib.crc32(body), body), private=private)

    def _path(self, key: str) -> str:
        return os.path.join(self._folder, hashlib.sha256(key.encode()).hexdigest()[:32])
