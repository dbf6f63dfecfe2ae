"""Writes the archive, and says what in it cannot move."""

import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from gpuresolve.commands.pack.interpreter import BasePython, base_python
from gpuresolve.commands.pack.relocation import Prefix
from gpuresolve.commands.pack.tree import PackTree
from gpuresolve.commands.session import Session
from gpuresolve.host.environment import TEMP_PREFIX, Environment, locate
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput, Fault
from gpuresolve.util.files import can_write, make_folder, read_json
from gpuresolve.util.urls import local_path
from gpuresolve.util.wording import listing

_FORMATS = {
    **dict.fromkeys((".sqsh", ".sqfs", ".squashfs"), "squashfs"),
    ".tar": "tar",
    **dict.fromkeys((".tar.gz", ".tgz"), "tar.gz"),
    ".tar.zst": "tar.zst",
}
#: Settings for compiling against a package, and descriptions of terminals.
_SELDOM_READ = re.compile(r"/(pkgconfig|cmake|terminfo)/|(-config|Config\.sh|Makefile|\.orig|\.h|\.la)$")


@dataclass(frozen=True)
class Pack:
    """The file that `pack` wrote."""

    path: Path
    #: "squashfs", "tar", "tar.gz" or "tar.zst".
    format: str
    size: int
    #: The environment that was packed.
    prefix: Path
    #: Files and folders outside the pack that must be at the same paths where it is used.
    needs: tuple[str, ...]
    #: Files in the pack that still hold the path that they had here.
    unmoved: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        return {"ok": True, **vars(self), "path": str(self.path), "prefix": str(self.prefix)}


def pack(output: Path, session: Session, *, at: Path | None = None) -> Pack:
    """Pack the environment. `at` is where it will be used, for the files that cannot do without an absolute path."""
    environment, reporter = locate(session.settings), session.reporter
    format = _format_of(output)
    _check(environment, output, at)
    base = base_python(environment) if environment.is_venv else None
    # Beside the environment, the copy is made of hard links and takes no room.
    beside = environment.prefix.resolve().parent
    partial = make_folder(output.absolute().parent) / f".{output.name}.{os.urandom(4).hex()}.part"
    with tempfile.TemporaryDirectory(prefix=f"{TEMP_PREFIX}pack-", dir=beside if can_write(beside) else None) as folder:
        tree = PackTree(Path(folder, "root"), at)
        try:
            with reporter.progress(f"Packing {environment.prefix}", None):
                tree.add_environment(environment, base)
                _write_squashfs(tree.root, partial) if format == "squashfs" else _write_tar(tree.root, partial, format)
            partial.replace(output)
        finally:
            partial.unlink(missing_ok=True)
    needs = []
    for what, paths in _needs(environment, base, tree):
        if paths:
            needs += paths
            reporter.warn(
                f"{what} cannot move, and must be at the same path wherever the pack is used: {listing(paths)}"
            )
    if tree.unmoved:
        notable = sorted(tree.unmoved, key=lambda name: bool(_SELDOM_READ.search(name)))
        remedy = "" if at else "; --at DIR writes in the place where the pack will be used"
        reporter.warn(
            f"these files still hold their old path, so whatever reads it from them will look there:"
            f" {listing(notable, limit=6)} (--json lists all){remedy}"
        )
    if any(os.path.basename(name).startswith("libcrypto.") for name in tree.unmoved):
        reporter.note("Python's ssl module will find its certificates only once the pack is activated")
    return Pack(output, format, output.stat().st_size, environment.prefix, tuple(needs), tuple(tree.unmoved))


def _format_of(output: Path) -> str:
    format = next((format for suffix, format in _FORMATS.items() if output.name.lower().endswith(suffix)), None)
    if format is None:
        raise BadInput(f"{output}: the name should end in one of {', '.join(_FORMATS)}")
    if format == "squashfs" and not shutil.which("mksquashfs"):
        raise BadInput("a squashfs file needs mksquashfs on PATH; install squashfs-tools, or write a .tar.gz")
    return format


def _check(environment: Environment, output: Path, at: Path | None) -> None:
    if os.name == "nt":
        raise BadInput("an environment on Windows cannot be packed")
    if not (environment.is_venv or environment.is_conda):
        raise BadInput(f"{environment.prefix} is not a virtual environment or a conda prefix; name one with --prefix")
    if environment.is_interrupted:
        raise BadInput(f"an install is changing {environment.prefix}, or was killed; let it finish, or run it again")
    if environment.is_venv:
        _ = environment.interpreter  # Refuses one whose Python is gone.
    if output.resolve().is_relative_to(environment.prefix.resolve()):
        raise BadInput(f"{output} is inside the environment; write it elsewhere")
    if at and not (at.is_absolute() and re.fullmatch(r"[\w/.+@=,-]+", str(at))):
        raise BadInput(f"--at {at}: it is written into scripts unquoted, so give an absolute path of plain characters")


def _needs(environment: Environment, base: BasePython | None, tree: PackTree) -> Iterator[tuple[str, list[str]]]:
    if base and not base.files:
        yield "the environment's Python", [str(base.executable)]
    yield "what the environment links to", sorted({os.path.dirname(target) for target in tree.outside})
    if environment.python:
        yield "editable projects and inherited packages", sorted(set(_foreign_folders(environment)))


def _foreign_folders(environment: Environment) -> Iterator[str]:
    prefix, site = Prefix(environment.prefix), environment.site_packages
    for folder in environment.interpreter.sys_path:
        if folder.name in ("site-packages", "dist-packages") and not prefix.relative(str(folder)):
            yield str(folder)
    for file in site.glob("*.pth"):
        lines = os.fsdecode(file.read_bytes()).splitlines()
        yield from (line for line in lines if os.path.isabs(line) and not prefix.relative(line))
    for file in site.glob("*.dist-info/direct_url.json"):
        match read_json(file):
            case {"dir_info": {"editable": True}, "url": str(url)}:
                yield str(local_path(url))


def _write_squashfs(root: Path, file: Path) -> None:
    """gzip is the default, and the one compression that every kernel and squashfuse reads."""
    command = ["mksquashfs", str(root), str(file), "-noappend", "-no-progress", "-no-xattrs", "-exit-on-error"]
    # With this variable set, every file would get one time, and Python would take all bytecode for stale.
    variables = {name: value for name, value in os.environ.items() if name != "SOURCE_DATE_EPOCH"}
    process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=variables)
    if process.returncode:
        raise Fault(f"mksquashfs failed: {' '.join(process.stderr.decode(errors='replace').split()):.300}")


def _write_tar(root: Path, file: Path, format: str) -> None:
    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid, member.gid, member.uname, member.gname, member.mtime = 0, 0, "", "", int(member.mtime)
        return member

    with ExitStack() as stack:
        stream: Any = stack.enter_context(file.open("wb"))
        if format == "tar.gz":
            from isal import igzip

            stream = stack.enter_context(igzip.IGzipFile("", "wb", fileobj=stream))  # type: ignore[no-untyped-call]
        elif format == "tar.zst":
            import zstandard

            stream = stack.enter_context(zstandard.ZstdCompressor(threads=-1).stream_writer(stream))
        archive = stack.enter_context(tarfile.open(fileobj=stream, mode="w|", bufsize=1 << 18))
        for entry in sorted(root.iterdir()):
            archive.add(entry, entry.name, filter=anonymous)
