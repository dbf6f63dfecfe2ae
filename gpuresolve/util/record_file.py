"""The RECORD file of a distribution, which lists its files with their hashes and sizes."""

import base64
import csv
import io
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuresolve.util.hashes import ALGORITHMS, file_hashes


class RecordFile:
    """A missing or unreadable file has no rows. Paths are relative to the folder that holds the dist-info."""

    def __init__(self, info: Path) -> None:
        self.path, self.text, self.is_readable = info / "RECORD", "", False
        with suppress(OSError):
            if self.path.is_file():
                self.text = self.path.read_bytes().decode("utf-8-sig", "surrogateescape")
                self.is_readable = True

    @property
    def is_intact(self) -> bool:
        """Whether it could be read, and `rows` neither skips nor guesses at any line."""
        lines = self.text.split("\n")
        has_open_quote = any(line.startswith('"') and line.count('"') % 2 for line in lines)
        is_text = "\0" not in self.text and max(map(len, lines)) <= csv.field_size_limit()
        return self.is_readable and is_text and not has_open_quote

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


def record_text(rows: Collection[Sequence[Any]]) -> str:
    """The lines for rows that begin with a path, a digest and a size.

    The csv module takes five times as long, and is needed only for the rare path that must be quoted.
    """
    plain = "".join([f"{row[0]},{row[1]},{row[2]}\n" for row in rows])
    if [plain.count(special) for special in ',\n\r"'] == [2 * len(rows), len(rows), 0, 0]:
        return plain
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(row[:3] for row in rows)
    return text.getvalue()


def record_digest(sha256: bytes) -> str:
    """A SHA-256 digest as RECORD spells it."""
    return f"sha256={_base64(sha256)}"


def has_digest(path: str, recorded: str) -> bool:
    """Whether a file has this digest, written as in RECORD or, as conda does, as a bare hexadecimal SHA-256."""
    algorithm, _, expected = recorded.rstrip("=").rpartition("=")
    if (algorithm := algorithm or "sha256") not in ALGORITHMS:
        return False
    actual = file_hashes(Path(path), [algorithm])[algorithm]
    return expected in (actual, _base64(bytes.fromhex(actual)))


def _base64(digest: bytes) -> str:
    return base64.urlsafe_b64encode(digest).decode().rstrip("=")
