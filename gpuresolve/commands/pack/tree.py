"""Lays out a copy of an environment that does not depend on its place, and records what still does."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from gpuresolve.commands.pack.interpreter import CARRIED, BasePython
from gpuresolve.commands.pack.relocation import (
    Prefix,
    with_prefix,
    with_relative_paths,
    with_relative_run_path,
    with_relative_shebang,
)
from gpuresolve.host.conda_activation import stated_variables
from gpuresolve.host.conda_prefix import installed_records
from gpuresolve.host.environment import TEMP_PREFIX, Environment

#: Records of how things were built or installed. Nothing follows the paths in them when it runs.
_ONLY_RECORDS = re.compile(r"conda-meta/.*|.*\.dist-info/.*|.*\.(pyc|a|o)|share/(man|doc|info)/.*|pyvenv\.cfg")
_ACTIVATION = re.compile(r"bin/([aA]ctivate(\.(csh|fish|ps1|bat|nu))?)")


@dataclass
class PackTree:
    """Unchanged files are hard links to the environment's where possible, so nothing here is edited in place."""

    root: Path
    #: Where it will be mounted or unpacked, if that is known.
    destination: Path | None
    #: Files that still hold the old path.
    unmoved: list[str] = field(default_factory=list)
    #: What links lead to outside the pack.
    outside: set[str] = field(default_factory=set)

    def add_environment(self, environment: Environment, base: BasePython | None) -> None:
        prefix, is_carried = Prefix(environment.prefix), bool(base and base.files)
        room = _room_in_binaries(environment.prefix)
        for name in _entries(environment.prefix):
            if is_carried and name.partition("/")[0] == CARRIED:
                continue  # The environment came from a pack, and its Python is added below.
            is_interpreter = base and re.fullmatch(r"bin/(python[\d.]*t?|𝜋thon)", name)
            if base and is_interpreter and is_carried:
                self._link(name, f"../{CARRIED}/{base.executable.relative_to(base.prefix)}")
            elif base and is_interpreter and (environment.prefix / name).is_symlink():
                self._link(name, str(base.executable))
            elif _ACTIVATION.fullmatch(name) and (name == "bin/activate" or not self.destination):
                # Other shells' scripts would quietly activate the original.
                continue
            else:
                self._add(prefix, name, "", room.get(name, 0))
        if base and is_carried:
            base_prefix, room = Prefix(base.prefix), _room_in_binaries(base.prefix)
            for name in base.files:
                self._add(base_prefix, name, CARRIED, room.get(name, 0))
            # With no home, Python looks for its library from the place that its link leads to.
            configuration = (environment.prefix / "pyvenv.cfg").read_bytes()
            self._write("pyvenv.cfg", re.sub(rb"(?m)^(home|executable|command|base-[\w-]+) *=.*\n", b"", configuration))
        self._write("bin/activate", os.fsencode(self._activation(environment)))

    def _activation(self, environment: Environment) -> str:
        lines = [f'_pack_set {"CONDA_PREFIX" if environment.is_conda else "VIRTUAL_ENV"} "$_pack_root"']
        for bundle in ("ssl/cacert.pem", f"{CARRIED}/ssl/cacert.pem"):
            if (self.root / bundle).is_file() and not self.destination:
                lines.append(f'[ -n "${{SSL_CERT_FILE-}}" ] || _pack_set SSL_CERT_FILE "$_pack_root/{bundle}"')
        for name, value in stated_variables(environment.prefix).items() if environment.is_conda else ():
            if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                parts = Prefix(environment.prefix).pattern.split(os.fsencode(value))
                quoted = '"$_pack_root"'.join(shlex.quote(os.fsdecode(part)) for part in parts)
                lines.append(f"_pack_set {name} {quoted}")
        known = shlex.quote(str(self.destination / "bin/activate") if self.destination else "")
        start, _, end = Path(__file__).with_name("activate.sh").read_text().partition("@VARIABLES@")
        return start.replace("@KNOWN_PLACE@", known) + "\n".join(lines) + end

    def _add(self, prefix: Prefix, name: str, under: str, room: int) -> None:
        source, packed = prefix.folder / name, os.path.join(under, name)
        if source.is_symlink():
            self._link(packed, self._link_target(prefix, name))
        elif source.is_dir():
            (self.root / packed).mkdir(parents=True, exist_ok=True)
        elif not source.is_file():
            return
        elif not _ONLY_RECORDS.fullmatch(name) and prefix.is_in(source):
            data = self._relocated(prefix, name, under, room)
            self._write(packed, data)
            shutil.copymode(source, self.root / packed)
        else:
            (self.root / packed).parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(source, self.root / packed)
            except OSError:
                shutil.copy2(source, self.root / packed)

    def _relocated(self, prefix: Prefix, name: str, under: str, room: int) -> bytes:
        source, folder = prefix.folder / name, os.path.dirname(name) or "."
        to_root = os.path.relpath(".", folder)
        data = with_relative_shebang(source.read_bytes(), prefix, to_root)
        if name.endswith(".pth"):
            data = with_relative_paths(data, prefix, folder)
        if not room:
            data = with_relative_run_path(source, data, prefix, to_root)
        moved = with_prefix(data, prefix, bytes(self.destination / under), room) if self.destination else data
        if moved == data and prefix.pattern.search(data) and self.destination != prefix.folder:
            self.unmoved.append(os.path.join(under, name))
        return moved

    def _link_target(self, prefix: Prefix, name: str) -> str:
        link = prefix.folder / name
        target = os.path.normpath(link.parent / os.readlink(link))
        if inside := prefix.relative(target):
            relative = os.path.relpath(inside, os.path.dirname(name) or ".")
            return relative if os.path.isabs(os.readlink(link)) else os.readlink(link)
        self.outside.add(target)
        return target

    def _link(self, name: str, target: str) -> None:
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).symlink_to(target)

    def _write(self, name: str, data: bytes) -> None:
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).unlink(missing_ok=True)
        (self.root / name).write_bytes(data)


def _entries(prefix: Path, start: str = "") -> Iterator[str]:
    for entry in sorted(os.scandir(prefix / start), key=lambda entry: entry.name):
        if start or not entry.name.startswith(TEMP_PREFIX):
            yield start + entry.name
            if entry.is_dir(follow_symlinks=False):
                yield from _entries(prefix, f"{start}{entry.name}/")


def _room_in_binaries(prefix: Path) -> dict[str, int]:
    """Conda builds with a long path, and pads the real one to its length."""
    return {
        str(entry.relative_path): len(entry.prefix_placeholder)
        for record in (installed_records(prefix) if Environment(prefix).is_conda else ())
        for entry in record.paths_data.paths
        if entry.prefix_placeholder
    }
