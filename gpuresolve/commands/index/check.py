"""Finds every mistake in the rules and the index, so that none waits for the resolve that happens to read it."""

import importlib
import pkgutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

import gpuresolve
from gpuresolve.rules.hardware import CudaRelease, Sm
from gpuresolve.rules.index import DIGEST_LENGTH, read_records
from gpuresolve.rules.libraries import LIBRARIES, Library, Stack, numbered
from gpuresolve.rules.loader import Rules, Section
from gpuresolve.rules.measure import Method, Projects, Statement
from gpuresolve.rules.torch_exports import EXPORTS_FILE, TorchExports
from gpuresolve.util.errors import BadInput
from gpuresolve.util.schema import decode, did_you_mean


@dataclass(frozen=True)
class Checked:
    rules: int
    records: int
    #: Each names its file and key.
    mistakes: tuple[str, ...]


def check(rules: Rules, index_files: Sequence[Path]) -> Checked:
    mistakes, count = list(_rule_mistakes(rules)), 0
    for file in index_files:
        try:
            if file.match(EXPORTS_FILE):
                TorchExports([file.parent.parent])
                continue
            records = read_records(file)
        except BadInput as error:
            mistakes.append(str(error))
            continue
        count += len(records)
        if file.stem != canonicalize_name(file.stem):
            mistakes.append(f"{file} is never read; name it {canonicalize_name(file.stem)}.json")
        for n, record in enumerate(records):
            if record.build.runtime is None and record.linkage is None:
                mistakes.append(f"{file}: records[{n}].build.runtime is missing")
            mistakes += (
                f"{file}: records[{n}].files.{digest} should be the first {DIGEST_LENGTH} hex digits of a SHA-256"
                for digest in record.files
                if len(digest) != DIGEST_LENGTH or digest.strip("0123456789abcdef")
            )
    return Checked(sum(map(len, rules.raw.values())), count, tuple(mistakes))


def sections() -> dict[str, Section[Any]]:
    """Each part of the program declares the rules that it reads, so all of them are asked."""
    names = (module.name for module in pkgutil.walk_packages(gpuresolve.__path__, "gpuresolve."))
    modules = [importlib.import_module(name) for name in names if not name.endswith("__main__")]
    return {value.name: value for module in modules for value in vars(module).values() if isinstance(value, Section)}


def _rule_mistakes(rules: Rules) -> Iterator[str]:
    known = sections()
    for name, entries in rules.raw.items():
        if name not in known:
            files = dict.fromkeys(file for file, _ in entries.values())
            yield from (f"{file}: {name} is not a kind of rule{did_you_mean(name, known)}" for file in files)
            continue
        for key, (file, fields) in entries.items():
            try:
                entry = decode(known[name].entry, fields, file, f"{name}.{key}")
            except BadInput as error:
                yield str(error)
            else:
                yield from (f"{file}: {name}.{key}{problem}" for problem in _problems(key, entry, rules))


def _problems(key: str, entry: object, rules: Rules) -> Iterator[str]:
    """Mistakes that the types alone do not show. Each continues the entry's key."""
    libraries = rules.raw[LIBRARIES.name]
    if isinstance(entry, Method) and key not in libraries and not entry.distributions:
        yield f" names no library{did_you_mean(key, libraries)}"
    elif (isinstance(entry, Sm) and not key.isdigit()) or (isinstance(entry, CudaRelease) and not _is_release(key)):
        yield " should be named by its number, like the shipped ones"
    elif isinstance(entry, Stack):
        yield from _requirements(".requires", entry.requires)
    elif isinstance(entry, Library):
        for runtime, lines in entry.request.items():
            yield from _requirements(f".request.{runtime}", lines)
        for n, addition in enumerate(entry.adds):
            yield from _requirements(f".adds[{n}].requires", addition.requires)
    if isinstance(entry, Library | Statement | Projects):
        for name in (name for name in entry.distributions if name != canonicalize_name(name)):
            yield f".distributions: {name} is never matched; write {canonicalize_name(name)}"


def _is_release(key: str) -> bool:
    return key.count(".") == 1 and all(part.isdigit() for part in key.split("."))


def _requirements(key: str, lines: Sequence[str]) -> Iterator[str]:
    for line in lines:
        try:
            Requirement(numbered(line.replace("{gfx}", "1"), Version("99.99")))
        except InvalidRequirement:
            yield f"{key}: {line!r} is not a requirement"
