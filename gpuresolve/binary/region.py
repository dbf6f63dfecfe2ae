"""Bounded reads from a file that may be huge, cut short or hostile."""

import os
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from gpuresolve.util.errors import BadInput

CHUNK = 1 << 20
#: The most that any table, header or sample may take in memory.
MAX_READ = 32 << 20
_LONGEST_MATCH = 256


class Malformed(BadInput):
    """A file is not what its first bytes claim."""


class Region(NamedTuple):
    """A stretch of a seekable stream. Offsets count from the stretch's start."""

    stream: IO[bytes]
    #: The file's name, for messages.
    name: str
    start: int
    size: int

    @classmethod
    def of(cls, stream: IO[bytes], name: str) -> "Region":
        return cls(stream, name, 0, stream.seek(0, os.SEEK_END))

    def malformed(self, problem: str) -> Malformed:
        return Malformed(f"{self.name} is truncated or damaged: {problem}")

    def part(self, offset: int, size: int, what: str) -> "Region":
        if offset < 0 or size < 0 or offset + size > self.size:
            raise self.malformed(f"{what} runs past the end, at byte {self.start + offset}")
        return Region(self.stream, self.name, self.start + offset, size)

    def at_address(self, address: int, loaded: Iterable[tuple[int, "Region"]]) -> "Region":
        """The rest of the part that is loaded at an address. `loaded` gives each part after its own address."""
        for start, part in loaded:
            if start <= address < start + part.size:
                return part.part(address - start, start + part.size - address, "a table")
        raise self.malformed(f"no segment or section holds the address {address:#x}")

    def read(self, offset: int, size: int, what: str) -> bytes:
        if not 0 <= offset <= offset + size <= self.size or size > MAX_READ:
            self.part(offset, size, what)
            raise self.malformed(f"{what} is larger than the limit of {MAX_READ >> 20} MiB")
        self.stream.seek(self.start + offset)
        return self.stream.read(size)

    def peek(self, offset: int, size: int) -> bytes:
        """As much of that range as there is."""
        if offset >= self.size:
            return b""
        self.stream.seek(self.start + offset)
        return self.stream.read(min(size, self.size - offset))

    def unpack(self, layout: str, offset: int, what: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout), what))

    def text(self, offset: int, what: str) -> str:
        """A string that ends in a zero byte."""
        for size in (256, 1 << 16):
            value, end, _ = self.peek(offset, size).partition(b"\0")
            if end:
                return value.decode(errors="replace")
        raise self.malformed(f"{what} has no end")

    def search(self, pattern: re.Pattern[bytes], offset: int = 0) -> Iterator[tuple[int, re.Match[bytes]]]:
        """The matches from `offset` on, each with its own offset. The next one is usually near, so steps grow."""
        step = 4096
        while offset < self.size:
            for match in pattern.finditer(self.peek(offset, step + _LONGEST_MATCH)):
                if match.start() < step:
                    yield offset + match.start(), match
            offset, step = offset + step, min(step * 4, CHUNK)


@contextmanager
def open_region(path: Path | str) -> Iterator[Region]:
    """Open a regular file as one `Region`. Raises BadInput if that is not possible."""
    # Opening a FIFO or a device could block for ever.
    if not os.path.isfile(path) and os.path.exists(path):
        raise BadInput(f"{path} is not a regular file")
    try:
        stream = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error
    with stream:
        yield Region.of(stream, str(path))
