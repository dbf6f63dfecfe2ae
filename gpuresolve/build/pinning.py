"""Writes into a built wheel which framework it was compiled against."""

import copy
import csv
import hashlib
import io
import shutil
import zipfile
from collections.abc import Sequence
from pathlib import Path

from gpuresolve.build.declared import with_requirements
from gpuresolve.util.record_file import record_digest, record_text


def add_requirements(wheel: Path, requirements: Sequence[str]) -> None:
    """With an exact requirement in its metadata, no later install swaps the framework from under the extension."""
    rewritten = wheel.with_suffix(".part")
    with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(rewritten, "w") as new:
        info = next(name for name in old.namelist() if name.endswith(".dist-info/METADATA") and name.count("/") == 1)
        record = info.removesuffix("METADATA") + "RECORD"
        metadata = with_requirements(old.read(info).decode(), requirements).encode()
        replaced = {info: metadata, record: _recorded(old.read(record), info, metadata)}
        for member in old.infolist():
            source = io.BytesIO(replaced[member.filename]) if member.filename in replaced else old.open(member)
            with source, new.open(copy.copy(member), "w") as copied:
                shutil.copyfileobj(source, copied)
    rewritten.replace(wheel)


def _recorded(record: bytes, path: str, data: bytes) -> bytes:
    rows = (row for row in csv.reader(record.decode().splitlines()) if len(row) == 3 and row[0] != path)
    return record_text([(path, record_digest(hashlib.sha256(data).digest()), len(data)), *rows]).encode()
