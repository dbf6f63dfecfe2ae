"""Reads the RECORD file of an installed distribution, which lists its files with their hashes and sizes."""

import base64
import csv
from contextlib import suppress
from pathlib import Path

from gpuresolve.util.hashes import hash_stream


class RecordFile:
    """A missing or unreadable file has no rows. Paths are relative to the folder that holds the dist-info."""

    def __init__(self, info: Path) -> None:
        self.path, self.text = info / "RECORD", ""
        with suppress(OSError):
            if self.path.is_file():
                self.text = self.path.read_bytes().decode("utf-8-sig", "surrogateescape")

    def rows(self, containing: str = "") -> list[list[str]]:
        """The path, hash and size on each line that has this text. Picking lines first is far cheaper for torch."""
        text, rows, end = self.text, [], -1
        while (found_at := text.find(containing, end + 1)) >= 0:
            if (end := text.find("\n", found_at)) < 0:
                end = len(text)
            line = text[text.rfind("\n", 0, found_at) + 1 : end].rstrip("\r")
            if line and "\0" not in line:
                row = _quoted_row(line) if line[0] == '"' else line.rsplit(",", 2)
                rows.append(row if len(row) == 3 else [*row, "", ""][:3])
        return rows

    def paths(self, containing: str = "") -> list[str]:
        return [row[0] for row in self.rows(containing)]


def _quoted_row(line: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()].replace("\r", "")]))


def has_sha256(path: str, expected: str) -> bool:
    """Whether a file has this digest, written as in RECORD (`sha256=` and base 64) or in hexadecimal."""
    with open(path, "rb") as stream:
        digest = hash_stream(stream, "sha256").digest()
    spellings = digest.hex(), base64.urlsafe_b64encode(digest).decode().rstrip("=")
    return expected.removeprefix("sha256=").rstrip("=") in spellings
