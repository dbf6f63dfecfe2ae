"""Makes the GPU libraries that a wheel links or opens by name load from the packages that supply them.

Many wheels expect a CUDA toolkit on the loader's path, and have no RUNPATH that leads to NVIDIA's wheels. Their files
cannot be patched, since the cache shares them and RECORD holds their hashes. So an import hook loads the libraries by
their paths first. Its table is derived from the installed packages, so no plan or lock lists it.
"""

import json
import os
import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib import resources
from pathlib import Path

from gpuresolve.binary.elf import read_elf
from gpuresolve.host.preloads import (
    FORMAT,
    HOOK_FILE,
    HOOK_MODULE,
    PTH_FILE,
    TABLE_FILE,
    Preload,
    PreloadTable,
    info_stem,
    read_preloads,
)
from gpuresolve.model.build import Runtime
from gpuresolve.model.linkage import BuildFacts
from gpuresolve.model.request import Installed
from gpuresolve.rules.doctor import Families, matches
from gpuresolve.rules.libraries import rule_of
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.local import LAYOUTS
from gpuresolve.rules.sonames import parse_soname, without_runtime_suffix
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.record_file import RecordFile
from gpuresolve.util.schema import encode


@dataclass(frozen=True)
class _Copy:
    """A GPU library in the environment."""

    #: Relative to site-packages once it is installed.
    path: str
    #: Where it can be read now.
    file: Path
    runtime: Runtime | None
    #: Of several copies, the one with the lowest rank is loaded.
    rank: int


def hook_files(
    distributions: Sequence[Installed],
    facts: Mapping[str, BuildFacts],
    site: Path,
    rules: Rules,
    *,
    conda_libraries: Path | None = None,
) -> dict[str, bytes]:
    """The hook's files by their names in `site`; none if no distribution uses a GPU library of another.

    `distributions` are all that the environment will hold, some of them still staged. Those that `facts` lacks keep
    the needs that the present table gives them.
    """
    known = {info_stem(entry.info): entry for entry in read_preloads(site)}
    entries: list[Preload] = []
    for distribution in sorted(distributions, key=lambda distribution: distribution.name):
        if distribution.info is None or distribution.inherited or distribution.fixed:
            continue
        if distribution.name not in facts:
            # If pip has upgraded it, the needs of its last release are the best guess until it is scanned.
            entries += filter(None, [known.get(info_stem(distribution.info.name))])
        elif sonames := _sonames_used(facts[distribution.name], rules):
            modules = _entry_modules(RecordFile(distribution.info).paths(), rules)
            entries.append(Preload(distribution.info.name, modules, sonames, facts[distribution.name].build.runtime))
    if not entries:
        return {}
    copies = _copies(distributions, site, rules, conda_libraries)
    entries = [replace(entry, libraries=_load_order(entry, copies, rules)) for entry in entries]
    files = {TABLE_FILE: json.dumps(encode(PreloadTable(FORMAT, tuple(entries))), indent=1).encode() + b"\n"}
    if watched := sorted({module for entry in entries if entry.libraries for module in entry.modules}):
        files[HOOK_FILE] = resources.files("gpuresolve.installer").joinpath("preload_hook.py").read_bytes()
        files[PTH_FILE] = f"import {HOOK_MODULE}; {HOOK_MODULE}.install({' '.join(watched)!a})\n".encode()
    return files


def _sonames_used(facts: BuildFacts, rules: Rules) -> tuple[str, ...]:
    """The sonames to preload. The driver's come from the machine, and torch loads AMD's for its extensions."""
    if facts.linkage is None:
        return ()
    left_to_torch = "rocm" if facts.linkage.torch_symbols else None
    parsed = {name: parse_soname(name, rules) for name in sorted({*facts.linkage.links, *facts.linkage.opens})}
    return tuple(
        name
        for name, soname in parsed.items()
        if soname and soname.rule.role != "driver" and soname.rule.runtime != left_to_torch
    )


def _entry_modules(paths: Collection[str], rules: Rules) -> tuple[str, ...]:
    """A distribution's outermost packages and modules. Namespaces that others share, such as `nvidia`, do not count."""
    shared = {folder.partition("/")[0] for layout in rules[LAYOUTS].values() for folder in layout.folders}
    packages = {posixpath.dirname(path) for path in paths if posixpath.basename(path).startswith("__init__.")} - shared
    modules = set()
    for path in paths:
        *folders, filename = path.split("/")
        if filename.endswith((".py", ".so")):
            depths = (depth for depth in range(1, len(folders) + 1) if "/".join(folders[:depth]) in packages)
            parts = [*folders, filename.partition(".")[0]][: next(depths, None)]
            if all(map(str.isidentifier, parts)) and parts[-1] != "__init__":
                modules.add(".".join(parts))
    return tuple(sorted(modules))


def _copies(
    distributions: Iterable[Installed], site: Path, rules: Rules, conda_libraries: Path | None
) -> dict[str, list[_Copy]]:
    """A framework's own copy ranks first, since it would not work with another. Then the vendor's, then conda's."""
    copies: dict[str, list[_Copy]] = {}
    for distribution in sorted(distributions, key=lambda distribution: distribution.name):
        if distribution.info is None:
            continue
        library = rule_of(distribution.name, rules)
        runtime = library.implied_runtime(distribution.name, distribution.version) if library else None
        folder = distribution.info.parent
        for path in RecordFile(distribution.info).paths(".so."):
            name = posixpath.basename(path)
            if ".so." in name and (soname := parse_soname(name, rules)) and not soname.is_renamed:
                is_from_vendor = soname.rule.distribution == without_runtime_suffix(distribution.name)
                rank = 0 if library and library.is_framework else 1 if is_from_vendor else 3
                location = str(folder / path) if distribution.inherited else path
                copies.setdefault(name, []).append(_Copy(location, folder / path, runtime, rank))
    for file in sorted(conda_libraries.glob("lib*.so.*")) if conda_libraries else ():
        if parse_soname(file.name, rules):
            copies.setdefault(file.name, []).append(_Copy(os.path.relpath(file, site), file, None, 2))
    return copies


def _load_order(entry: Preload, copies: Mapping[str, list[_Copy]], rules: Rules) -> tuple[str, ...]:
    """Each library comes after those that it links, so that no search path affects which files it gets."""
    families, seen = Families(rules), set[str]()
    line = entry.runtime.line if entry.runtime and entry.runtime.is_gpu else None

    def matches_runtime(copy: _Copy) -> bool:
        return not (line and copy.runtime) or copy.runtime.agrees(line)

    def visit(name: str) -> Iterator[str]:
        soname = parse_soname(name, rules)
        if name in seen or name not in copies or soname is None or soname.rule.role == "driver":
            return
        seen.add(name)
        # Some sonames, such as libcurand.so.10, are the same in every CUDA major.
        copy = min(copies[name], key=lambda copy: (not matches_runtime(copy), copy.rank))
        # A package that tries one name after another must not be given a library for another runtime.
        if line and line.release and soname.runtimes and line not in soname.runtimes:
            return
        try:
            elf = read_elf(copy.file)
        except (OSError, BadInput):
            return
        if elf.soname != name:
            return
        for needed in elf.needed:
            yield from visit(needed)
        yield copy.path
        # cuDNN opens its sub-libraries and cuBLASLt by name, and NVRTC its built-ins.
        for part in sorted(copies):
            if matches(part, families.rule(name).opens) and any(map(matches_runtime, copies[part])):
                yield from visit(part)

    return tuple(path for name in entry.sonames for path in visit(name))
