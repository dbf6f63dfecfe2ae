"""A copy of gpuresolve for another machine: this installation's own files, with dependencies chosen for the target."""

import gzip
import hashlib
import io
import os
import re
import shlex
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from gpuresolve.commands.bundle.python import UNSET, python_plan
from gpuresolve.commands.session import Session
from gpuresolve.model.plan import Artifact, Plan
from gpuresolve.model.request import Request
from gpuresolve.model.target import Target
from gpuresolve.rules.loader import shipped
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput, Cause, Refusal
from gpuresolve.util.files import write_atomically, write_executable
from gpuresolve.util.hashes import sha256_of

LAUNCHER = "gpuresolve"
OLDEST_PYTHON = Version("3.10")

_SYSTEMS = {"linux": "Linux", "macos": "Darwin"}
_NOT_NEEDED = re.compile(
    r"(info|include|share|man|compiler_compat)/|.*\.(a|o|pyc)$"
    r"|lib/(terminfo|(lib)?(i?tcl|tk|tdbc)|lib[a-z]*san\.|python[\d.]+/(idlelib/|tkinter/|lib-dynload/_tkinter))"
)


@dataclass(frozen=True)
class Tool:
    """One archive: `site/` holds gpuresolve and its dependencies, and `python/` an interpreter if one is carried."""

    target: Target
    wheels: tuple[Artifact, ...]
    python: tuple[Artifact, ...]

    @classmethod
    def plan(cls, target: Target, session: Session, preferred: Mapping[str, Version], *, with_python: bool) -> "Tool":
        if target.os not in _SYSTEMS:
            raise BadInput(f"gpuresolve cannot be carried for {target.os}: it is started by a shell script")
        python = max(Version(target.python_minor.removesuffix("t")), OLDEST_PYTHON)
        target = replace(target.without_gpus(), python=python, free_threaded=False, local=())
        interpreter = _files(python_plan(target, session, preferred)) if with_python else ()
        return cls(target, _files(_dependencies(target, session)), interpreter)

    @property
    def name(self) -> str:
        """The archive's file name. It changes with the contents, so an existing archive need not be made again."""
        digest = hashlib.sha256(repr([file.sha256 for file in (*self.wheels, *self.python)]).encode())
        for name, data in _own_files().items():
            digest.update(name.encode() + hashlib.sha256(data).digest())
        return f"tool/{self.target.platform}-python{self.target.python_minor}-{digest.hexdigest()[:12]}.tar.gz"

    def pack(self, session: Session) -> bytes:
        """Write the archive. The same inputs give the same bytes, which keeps an image's layers cached."""
        session.store.fetch_all(self.wheels)
        packed = io.BytesIO()
        with gzip.GzipFile("", "wb", 1, packed, mtime=0) as stream, tarfile.open(fileobj=stream, mode="w|") as archive:
            for name, data in _own_files().items():
                _add(archive, f"site/{name}", data)
            for wheel in self.wheels:
                for name, data in _importable(session.store.fetch(wheel)):
                    _add(archive, f"site/{name}", data)
            for folder in unpacked(self.python, session):
                _add_conda_package(archive, folder)
            if self.python:
                # With this, `python -m gpuresolve` works too, as `detect --slurm` needs.
                site = f"python/lib/python{self.target.python_minor}/site-packages"
                _add(archive, f"{site}/gpuresolve.pth", b"../../../../site\n")
        return packed.getvalue()


def write_tools(tools: Sequence[Tool], folder: Path, session: Session) -> None:
    """Write the archives, and the script that picks the node's and starts it."""
    offers = []
    for tool in tools:
        archive, target = folder / tool.name, tool.target
        if not _is_intact(archive):
            write_atomically(archive, tool.pack(session))
        system, python = f"{_SYSTEMS[target.os]} {target.cpu}", "carried" if tool.python else "found"
        offers.append(shlex.join(["offer", system, target.python_minor, python, tool.name, sha256_of(archive)]))
    script = Path(__file__).with_name("launcher.sh").read_text().replace("@OFFERS@", "\n".join(offers))
    write_executable(folder / LAUNCHER, script)


def unpacked(packages: Sequence[Artifact], session: Session) -> list[Path]:
    """The cache's folder of each conda package."""
    from gpuresolve.fetch.conda.package_cache import unpack_all

    return unpack_all(packages, session.conda_store(packages), read_all=False) if packages else []


def _files(plan: Plan) -> tuple[Artifact, ...]:
    return tuple(package.file for package in sorted(plan.packages, key=lambda package: package.name) if package.file)


def _installation() -> metadata.Distribution:
    try:
        return metadata.distribution("gpuresolve")
    except metadata.PackageNotFoundError:
        raise BadInput(
            "gpuresolve can carry only an installed copy of itself; run `pip install .` in its checkout"
        ) from None


def _requirements() -> list[str]:
    return _installation().requires or []


def _dependencies(target: Target, session: Session) -> Plan:
    """The versions that run here where the target has them, so that a new release changes nothing unasked."""
    declared = map(Requirement, _requirements())
    requirements = tuple(requirement for requirement in declared if "extra" not in str(requirement.marker or ""))
    session = session.amended(**UNSET, local="never", no_vendor_indexes=True)
    request = Request(requirements, (target,), for_lock=True)
    try:
        plan = session.resolve_wheels(replace(request, constraints=tuple(_installed_pins())))
    except Refusal:
        try:
            plan = session.resolve_wheels(request)
        except Refusal as error:
            causes = (Cause("no-tool", str(error)), *error.reasons)
            raise Refusal(f"gpuresolve's own dependencies cannot be had for {target}", causes) from error
    if unbuilt := [package.name for package in plan.packages if package.needs_building]:
        raise Refusal(f"gpuresolve cannot be carried for {target}: there is no wheel of {', '.join(unbuilt)}")
    return session.with_hashes(plan)


def _installed_pins() -> Iterator[Requirement]:
    """A system's Python may also have packages whose versions are not valid, and gpuresolve needs none of those."""
    for name, version in {dist.name: dist.version for dist in reversed(list(metadata.distributions()))}.items():
        with suppress(InvalidRequirement):
            yield Requirement(f"{name}=={version}")


@cache
def _own_files() -> dict[str, bytes]:
    """As in gpuresolve's wheel, also when it runs from a checkout. It is never fetched: no index has it."""
    roots = {"gpuresolve": Path(__file__).parents[2]}
    roots |= {f"gpuresolve/data/{name}": shipped(name) for name in ("variants", "index")}
    files = {
        f"{prefix}/{path.relative_to(root).as_posix()}": path.read_bytes()
        for prefix, root in roots.items()
        for path in root.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    installation = _installation()
    lines = ["Metadata-Version: 2.2", "Name: gpuresolve", f"Version: {installation.version}"]
    lines += [f"Requires-Dist: {line}" for line in installation.requires or ()]
    files[f"gpuresolve-{installation.version}.dist-info/METADATA"] = "\n".join([*lines, ""]).encode()
    return dict(sorted(files.items()))


def _importable(wheel: Path) -> Iterator[tuple[str, bytes]]:
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            name = re.sub(r"^[^/]+\.data/(purelib|platlib)/", "", member.filename)
            if not member.is_dir() and not re.match(r"/|[^/]+\.data/|(.*/)?\.\./", name):
                yield name, archive.read(member)


def _add_conda_package(archive: tarfile.TarFile, folder: Path) -> None:
    """Python and its libraries find each other by relative paths, so they run unpacked, with no prefix written in."""
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if _NOT_NEEDED.match(name):
            continue
        if path.is_symlink():
            link = tarfile.TarInfo(f"python/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, os.readlink(path)
            archive.addfile(link)
        elif path.is_file():
            _add(archive, f"python/{name}", path.read_bytes(), 0o755)


def _add(archive: tarfile.TarFile, name: str, data: bytes, mode: int = 0o644) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mode = len(data), mode
    archive.addfile(member, io.BytesIO(data))


def _is_intact(archive: Path) -> bool:
    try:
        with gzip.open(archive) as stream:
            return stream.seek(0, io.SEEK_END) > 0
    except (OSError, EOFError, zlib.error):
        return False
