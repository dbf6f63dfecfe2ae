"""Takes an environment's own path out of the files that hold it."""

import mmap
import os
import re
from collections.abc import Iterable
from pathlib import Path

from gpuresolve.binary.elf import MAGIC, read_elf
from gpuresolve.installer.quoting import quote_for_shebang
from gpuresolve.util.errors import BadInput

_SHEBANGS = (
    # As pip, uv, conda and gpuresolve write a path that is long or has spaces.
    re.compile(rb"#!/bin/sh\n'''exec' (?P<command>.+?) \"\$0\" \"\$@\"(?: #'''|\n' ''')\n"),
    re.compile(rb"#! ?(?P<command>.+)\n"),
)
_PYTHON = re.compile(rb"(?P<prefix>.*)/bin/(?P<name>python[\d.]*t?)['\"]?(?P<options>( +-\w+)*)\s*")


class Prefix:
    """A folder's path as files may spell it: as it was given, or with its links resolved."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.spellings = sorted({bytes(folder), bytes(folder.resolve())}, key=len, reverse=True)
        self.pattern = re.compile(b"(?:" + b"|".join(map(re.escape, self.spellings)) + rb")(?![\w.+-])")

    def relative(self, path: str) -> str | None:
        """The part of an absolute path that is below the prefix, if it is."""
        inside = (start for start in map(os.fsdecode, self.spellings) if Path(path).is_relative_to(start))
        return next((os.path.relpath(path, start) for start in inside), None)

    def is_in(self, file: Path) -> bool:
        if not file.stat().st_size:
            return False
        with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return any(data.find(spelling) >= 0 for spelling in self.spellings)


def with_relative_shebang(script: bytes, prefix: Prefix, to_root: str) -> bytes:
    """Make a script of the prefix's Python find it from the script's own place, also when run through a link."""
    shebang = next(filter(None, (pattern.match(script) for pattern in _SHEBANGS)), None)
    python = shebang and _PYTHON.fullmatch(shebang["command"])
    if not (shebang and python and python["prefix"].lstrip(b"'\"") in _quoted(prefix.spellings)):
        return script
    folder = os.path.normpath(os.path.join(to_root, "bin")).encode()
    program = b'"$(dirname -- "$(readlink -f -- "$0")")"/%b/%b' % (folder, python["name"])
    arguments, body = b'%b%b "$0" "$@"' % (program, python["options"]), script[shebang.end() :]
    if b"__future__" in body or b"__doc__" in body or re.match(rb"#.*coding[:=]", body):
        # The usual lines would take the docstring's place. After a form feed, Python sees a comment and sh does not.
        coding = re.match(rb"#.*(coding[:=][ \t]*[-\w.]+)", body)
        return b"#!/bin/sh\n\f# 2>/dev/null || exec %b # %b\n%b" % (arguments, coding[1] if coding else b"", body)
    return b"#!/bin/sh\n'''exec' %b\n' '''\n%b" % (arguments, body)


def _quoted(spellings: Iterable[bytes]) -> set[bytes]:
    return {form for path in spellings for form in (path, os.fsencode(quote_for_shebang(os.fsdecode(path)))[1:-1])}


def with_relative_paths(text: bytes, prefix: Prefix, folder: str) -> bytes:
    """For a .pth file in `folder`, whose lines may be relative to it."""
    lines = []
    for line in os.fsdecode(text).split("\n"):
        inside = prefix.relative(line.rstrip())
        lines.append(os.path.relpath(inside, folder) if inside else line)
    return os.fsencode("\n".join(lines))


def with_relative_run_path(file: Path, data: bytes, prefix: Prefix, to_root: str) -> bytes:
    """Make a binary look for libraries from `$ORIGIN`, if that is no longer than the path that it replaces."""
    if not data.startswith(MAGIC):
        return data
    try:
        elf = read_elf(file)
    except BadInput:
        return data
    for folders in filter(None, (elf.rpath, elf.runpath)):
        old = os.fsencode(":".join(folders)) + b"\0"
        new = prefix.pattern.sub(lambda _: os.fsencode(f"$ORIGIN/{to_root}"), old)
        if len(new) <= len(old):
            # The linker lets a short name share the end of a longer one, so the rest stays.
            data = data.replace(b"\0" + old, b"\0" + new + old[len(new) :])
    return data


def with_prefix(data: bytes, prefix: Prefix, destination: bytes, room: int) -> bytes:
    """Write `destination` for the prefix. A binary keeps its size: `room` is how long a path it has space for."""
    if b"\0" not in data:
        return prefix.pattern.sub(lambda _: destination, data)
    if len(destination) > room:
        return data

    def rewrite(string: re.Match[bytes]) -> bytes:
        new = prefix.pattern.sub(lambda _: destination, string[0].rstrip(b"\0"))
        return new.ljust(len(string[0]), b"\0") if len(new) < len(string[0]) else string[0]

    return re.sub(prefix.pattern.pattern + rb"[^\0]*\0+", rewrite, data)
