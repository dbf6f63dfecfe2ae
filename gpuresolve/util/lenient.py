"""Reads the slightly invalid version specifiers that old packages published. uv forgives the same mistakes."""

import re
from collections.abc import Callable
from typing import TypeVar

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

T = TypeVar("T")

#: Patterns and their replacements. Each is applied to the result of those before it.
_FIXUPS = (
    (r"(?<=[\d*])\s*(?=[<>]|[=~!]=)", ","),  # >=7.2<8
    (r"!=~([\d.]*\d)", r"!=\1.*"),  # !=~5.0
    (r"(?<=\d)\*", ".*"),  # !=3.0*
    (r"([<>]=?\s*[\d.]*\d)\.\*", r"\1"),  # >=1.9.*
    (r",\s*(?=\)?\s*$)", ""),  # >=3.6,
    (r">dev\b", ">0.0.0dev"),
    (r"((?:a|b|rc|post|dev)\d+)\.0\b", r"\1"),  # >=9.0a1.0
    (r"""["']""", ""),  # >='2.7'
)


def lenient_requirement(line: str) -> Requirement:
    """Parse a Requires-Dist line. Raises `InvalidRequirement` if no fix-up helps."""
    return _parse(Requirement, line)


def lenient_specifiers(text: str) -> SpecifierSet:
    """Parse a Requires-Python value. Raises `InvalidSpecifier` if no fix-up helps."""
    return _parse(SpecifierSet, text)


def bounds_in(clauses: str) -> list[Version]:
    """The release numbers in a version specifier, whether pip's or conda's."""
    return list(map(Version, re.findall(r"(?<![\w.+])\d+(?:\.\d+)*", clauses)))


def version_or_none(text: str) -> Version | None:
    """None for a version that PEP 440 does not allow, as some of conda's are."""
    try:
        return Version(text)
    except InvalidVersion:
        return None


def version_key(text: str) -> Version:
    """Any version as a value by which to find that release again. conda's `9e` becomes `0+conda.9e`."""
    return version_or_none(text) or Version(".".join(["0+conda", *re.findall(r"[A-Za-z0-9]+", text)]))


def _parse(parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text)
    except (InvalidRequirement, InvalidSpecifier) as error:
        head, semicolon, marker = text.partition(";")
        # A name may end in a digit, so the fix-ups begin at the first operator.
        name = re.split(r"[<>=~!]", head, maxsplit=1)[0]
        specifiers = head.removeprefix(name)
        for pattern, replacement in _FIXUPS:
            specifiers = re.sub(pattern, replacement, specifiers)
        try:
            return parse(name + specifiers + semicolon + marker)
        except (InvalidRequirement, InvalidSpecifier):
            raise error from None
