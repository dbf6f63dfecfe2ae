"""Small answers that are kept in the cache. One that is missing or damaged is simply worked out again."""

import contextlib
import hashlib
import json
from pathlib import Path
from typing import Any

from gpuresolve.util.files import write_atomically
from gpuresolve.util.redaction import redact


class Memo:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, key: str) -> Any:
        try:
            digest, _, body = self._path(key).read_bytes().partition(b"\n")
        except OSError:
            return None
        return json.loads(body) if hashlib.sha256(body).hexdigest().encode() == digest else None

    def put(self, key: str, value: object) -> None:
        text = json.dumps(value, separators=(",", ":"))
        # Some indexes sign the address of each file, and that is of no use without its signature.
        body, private = text.encode(), redact(text) != text
        # A read-only or full cache costs only speed.
        with contextlib.suppress(OSError):
            write_atomically(self._path(key), hashlib.sha256(body).hexdigest().encode() + b"\n" + body, private=private)

    def _path(self, key: str) -> Path:
        return self._folder / hashlib.sha256(key.encode()).hexdigest()[:32]
