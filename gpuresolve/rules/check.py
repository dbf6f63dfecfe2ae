"""Finds every mistake in the rules, so that none waits for the command that happens to read the faulty entry."""

import importlib
import pkgutil
from collections.abc import Iterator, Sequence
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

import gpuresolve.rules
from gpuresolve.rules.hardware import RELEASES, CudaRelease
from gpuresolve.rules.libraries import Library, Stack, fill_version
from gpuresolve.rules.loader import Rules, Section
from gpuresolve.rules.measure import Projects, StatedBuilds
from gpuresolve.rules.references import broken_references
from gpuresolve.rules.source_builds import Framework, Recipe
from gpuresolve.rules.vendor_indexes import Vendor
from gpuresolve.util.errors import BadInput
from gpuresolve.util.schema import did_you_mean


def sections() -> dict[str, Section[Any]]:
    """Every kind of rule, by name. Each is declared in a module of this package."""
    names = (module.name for module in pkgutil.iter_modules(gpuresolve.rules.__path__, "gpuresolve.rules."))
    values = (value for name in names for value in vars(importlib.import_module(name)).values())
    return {value.name: value for value in (*values, *RELEASES.values()) if isinstance(value, Section)}


def rule_mistakes(rules: Rules) -> Iterator[str]:
    """One line for each mistake, which names its file and key."""
    known = sections()
    for name, entries in rules.raw.items():
        if name not in known:
            files = dict.fromkeys(file for file, _ in entries.values())
            yield from (f"{file}: {name} is not a kind of rule{did_you_mean(name, known)}" for file in files)
            continue
        for key, (file, fields) in entries.items():
            try:
                entry = known[name].decode(key, file, fields)
            except BadInput as error:
                yield str(error)
            else:
                yield from (f"{file}: {name}.{key}{problem}" for problem in _problems(key, entry))
    yield from (reference.message for reference in broken_references(rules.raw))


def _problems(key: str, entry: object) -> Iterator[str]:
    """Mistakes that the types alone do not show. Each text continues a message that ends in the entry's key."""
    if isinstance(entry, CudaRelease) and key.count(".") != 1:
        yield " should be named by its number, like the shipped ones"
    elif isinstance(entry, Recipe | Framework) and key != canonicalize_name(key):
        yield f" is never matched; write {canonicalize_name(key)}"
    elif isinstance(entry, Vendor) and entry.health_check and not entry.serves(entry.health_check):
        field = "discover" if entry.discover else "always_has"
        hint = did_you_mean(entry.health_check, entry.packages + entry.sole)
        yield f".{field}: {entry.health_check!r} is not among its packages{hint}"
    elif isinstance(entry, Stack):
        yield from _requirements(".requires", entry.requires)
    elif isinstance(entry, Library):
        for runtime, lines in entry.request.items():
            yield from _requirements(f".request.{runtime}", lines)
        for field, additions in (("adds", entry.adds), ("partners", entry.partners)):
            for position, addition in enumerate(additions):
                yield from _requirements(f".{field}[{position}].requires", addition.requires)
    if isinstance(entry, Library | StatedBuilds | Projects):
        for name in (name for name in entry.distributions if name != canonicalize_name(name)):
            yield f".distributions: {name} is never matched; write {canonicalize_name(name)}"


def _requirements(key: str, lines: Sequence[str]) -> Iterator[str]:
    for line in lines:
        try:
            Requirement(fill_version(line.replace("{gfx}", "1"), Version("99.99")))
        except InvalidRequirement:
            yield f"{key}: {line!r} is not a requirement"
