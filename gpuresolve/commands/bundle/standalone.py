"""`standalone`: the bundle's copy of gpuresolve and Python, appended to a shell script that unpacks and starts it."""

import hashlib
import io
import shlex
import tarfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.version import Version

from gpuresolve.binary.elf import MAGIC, ElfFile, read_elf
from gpuresolve.binary.region import Region
from gpuresolve.commands.bundle.python import python_plan
from gpuresolve.commands.bundle.tool import Tool, unpacked
from gpuresolve.commands.session import Session
from gpuresolve.commands.targets import by_platform
from gpuresolve.host.targets import choose_targets
from gpuresolve.model.settings import NO_RUNTIME
from gpuresolve.model.target import Target
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput, Refusal
from gpuresolve.util.files import write_executable

#: CentOS 7's, and the oldest that conda-forge and manylinux2014 build for.
OLDEST_GLIBC = Version("2.17")
#: The next step of manylinux and conda-forge.
_NEXT_GLIBC = Version("2.28")
#: Each is the name of a conda package and of its program. Minimal images have no tar or gzip.
_UNPACKERS = ("pigz", "tar")
MACHINES_UNPACKERS = {"bin/tar": b'#!/bin/sh\nexec tar "$@"\n', "bin/pigz": b'#!/bin/sh\nexec gzip "$@"\n'}


@dataclass(frozen=True)
class Standalone:
    """The file that `standalone` wrote."""

    path: Path
    size: int
    #: Such as "linux-x86_64".
    platform: str
    #: The carried Python's minor version, which is also the default for new environments.
    python: str
    #: The newest glibc whose symbols any of its binaries uses.
    glibc: str

    def to_json(self) -> dict[str, Any]:
        return {"ok": True, **vars(self), "path": str(self.path)}


def write_standalone(output: Path, session: Session) -> Standalone:
    if output.exists() and not output.is_file():
        raise BadInput(f"{output} is not a file, so it cannot be replaced by one")
    session = session.amended(only_binary=(":all:",), local="never", **NO_RUNTIME | {"cpu": True})
    tool = _plan(_target(session), session)
    unpackers, archive = _unpackers(tool.target, session), tool.pack(session)
    glibc = _glibc_needed(unpackers, archive, tool.target.glibc or OLDEST_GLIBC)
    write_executable(output, self_extracting(tool.target.cpu, unpackers, archive))
    return Standalone(output, output.stat().st_size, tool.target.platform, tool.target.python_minor, str(glibc))


def self_extracting(cpu: str, unpackers: Mapping[str, bytes], archive: bytes) -> bytes:
    """The script, the unpackers by their paths, and the archive. Numbers have one width, so the script's is known."""
    template = Path(__file__).with_name("standalone.sh").read_text()
    template = template.replace("@NAME@", hashlib.sha256(archive).hexdigest()[:16]).replace("@SYSTEM@", f"Linux {cpu}")

    def script(length: int) -> bytes:
        offset, parts = length + 1, []
        for name, data in unpackers.items():
            parts.append(f"    gr_part {shlex.quote(name)} {offset:<12} {len(data)} || exit 1")
            offset += len(data)
        text = template.replace("@PARTS@", "\n".join(parts)).replace("@ARCHIVE@", f"{offset:<12}")
        return text.replace("@SIZE@", f"{offset - 1 + len(archive):<12}").encode()

    return b"".join([script(len(script(0))), *unpackers.values(), archive])


def _target(session: Session) -> Target:
    (target, *_), *other_platforms = by_platform(choose_targets(session.detector))
    if other_platforms:
        raise BadInput("one file serves one processor and carries one Python; make a file for each of these targets")
    if target.os != "linux" or target.musl:
        system = "musl" if target.musl else target.os
        raise BadInput(f"the standalone file is for Linux with glibc, not {system}; name a --target, or use pip")
    if target.glibc and target.glibc < OLDEST_GLIBC:
        raise Refusal(f"the standalone file needs glibc {OLDEST_GLIBC}, and the target has {target.glibc}")
    return target


def _plan(target: Target, session: Session) -> Tool:
    """Solve for the oldest supported glibc, or for the target's own if its processor has no wheels for that."""
    try:
        return Tool.plan(replace(target, glibc=OLDEST_GLIBC), session, {}, with_python=True)
    except Refusal as refusal:
        if not target.glibc or target.glibc == OLDEST_GLIBC:
            raise
        tool = Tool.plan(replace(target, glibc=min(target.glibc, _NEXT_GLIBC)), session, {}, with_python=True)
        cause = refusal.reasons[-1].message if refusal.reasons else refusal
        session.reporter.warn(f"on {target.cpu} the file cannot be made for glibc {OLDEST_GLIBC}: {cause}")
        return tool


def _unpackers(target: Target, session: Session) -> dict[str, bytes]:
    """The programs, and those of their libraries that are not glibc's."""
    try:
        plan = python_plan(target, session, {}, instead=_UNPACKERS)
    except (BadInput, Refusal) as error:
        session.reporter.warn(f"the file will need tar and gzip on the machine, since it cannot carry its own: {error}")
        return MACHINES_UNPACKERS
    files: dict[str, bytes] = {}
    roots = unpacked([package.file for package in plan.packages if package.file], session)
    waiting = [f"bin/{name}" for name in _UNPACKERS]
    for name in waiting:
        if name not in files and (file := next((root / name for root in roots if (root / name).is_file()), None)):
            files[name] = file.read_bytes()
            waiting += (f"lib/{soname}" for soname in read_elf(file).needed)
    return files


def _glibc_needed(unpackers: Mapping[str, bytes], archive: bytes, limit: Version) -> Version:
    """Measured in the binaries, since a package's tag is only a claim."""
    needs = {
        name: ElfFile(Region.of(io.BytesIO(data), name)).describe().glibc or Version("0")
        for name, data in (*unpackers.items(), *_binaries(archive))
        if data.startswith(MAGIC)
    }
    name = max(needs, key=needs.__getitem__)
    if needs[name] > limit:
        raise Refusal(f"{name} needs glibc {needs[name]}, although its package claims to run on {limit}")
    return needs[name]


def _binaries(archive: bytes) -> Iterator[tuple[str, bytes]]:
    with tarfile.open(fileobj=io.BytesIO(archive)) as members:
        for member in members:
            if member.isfile() and (stream := members.extractfile(member)) and stream.read(len(MAGIC)) == MAGIC:
                yield member.name, MAGIC + stream.read()
