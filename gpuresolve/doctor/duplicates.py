"""`duplicate-library`: a library's symbolic link was replaced by a copy, so the loader can load it twice."""

import filecmp
import functools
import glob
import os
import shlex
from collections.abc import Iterator, Sequence

from gpuresolve.binary.dynamic_loader import Process, SharedObject
from gpuresolve.doctor.findings import Finding, error_if
from gpuresolve.doctor.inventory import Inventory
from gpuresolve.doctor.startup import Program
from gpuresolve.rules.local import stem_of
from gpuresolve.util.wording import listing


def duplicate_libraries(programs: Sequence[Program], inventory: Inventory) -> Iterator[Finding]:
    """Only libraries that get loaded are checked: wheels cannot hold links, so many carry unused copies."""
    libraries_in = functools.cache(lambda folder: sorted(glob.glob("*.so*", root_dir=folder)))
    groups: dict[frozenset[str], tuple[SharedObject, list[SharedObject], bool]] = {}
    for process in (program.process for program in programs):
        for file in (loaded.file for loaded in process.loaded.values()):
            owner = inventory.owner(file)
            if not (inventory.families.key(file.name) or (owner and owner.key)):
                continue
            if copies := _identical_files(file, libraries_in(os.path.dirname(file.path)), inventory):
                group = frozenset(library.path for library in (file, *copies))
                both = _loads_twice(file, copies, process, inventory) or (group in groups and groups[group][2])
                groups[group] = (file, copies, both)
    for file, copies, both in groups.values():
        yield _finding(file, copies, both, inventory)


def _identical_files(file: SharedObject, neighbours: list[str], inventory: Inventory) -> list[SharedObject]:
    """The files in its folder that have the same stem and the same contents, but are not links to it."""
    folder, prefix = os.path.dirname(file.path), f"{stem_of(file.name)}.so"
    return [
        copy
        for copy in (inventory.disk.file(f"{folder}/{name}") for name in neighbours if name.startswith(prefix))
        if copy and copy.identity != file.identity and (copy.size, copy.elf) == (file.size, file.elf)
        if filecmp.cmp(copy.path, file.path, shallow=False)
    ]


def _loads_twice(file: SharedObject, copies: list[SharedObject], process: Process, inventory: Inventory) -> bool:
    """A name that is linked is known to load. A bare `libx.so` among a file's constants may be only a fallback."""
    if any(copy.identity in process.loaded for copy in copies):
        return True
    names = {copy.name for copy in copies} - {file.elf.soname}
    users = (loaded.file for loaded in process.loaded.values() if inventory.owner(loaded.file))
    for user in users:
        opened = {name for name in inventory.symbols.names_opened(user.path) if stem_of(name) == stem_of(file.name)}
        if opened and opened <= names and not inventory.families.rule(user.name).opens:
            return True
    return False


def _finding(file: SharedObject, copies: list[SharedObject], both: bool, inventory: Inventory) -> Finding:
    paths = sorted((library.path for library in (file, *copies)), key=len)
    kept = next(path for path in reversed(paths) if not os.path.islink(path) or path == paths[0])
    effect = (
        "It loads twice, and each copy keeps its own state" if both else "It would load twice if both names were used"
    )
    message = f"{listing(paths)} are copies of one library, where one should be a link to the other. {effect}."
    links = (shlex.join(["ln", "-sf", os.path.basename(kept), path]) for path in paths if path != kept)
    owner = inventory.owner(file)
    return Finding("duplicate-library", error_if(both), message, " && ".join(links), (owner.name,) if owner else ())
