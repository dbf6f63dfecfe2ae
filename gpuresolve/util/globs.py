"""Matches a name against many shell patterns, most of which are plain names."""

import fnmatch
import functools
import re


def matches_any(name: str, patterns: tuple[str, ...]) -> bool:
    """As `fnmatchcase` with each pattern, which would compile a regular expression for every one of them."""
    plain, prefixes, others = _compiled(patterns)
    return name in plain or name.startswith(prefixes) or bool(others and others.match(name))


@functools.cache
def _compiled(patterns: tuple[str, ...]) -> tuple[set[str], tuple[str, ...], re.Pattern[str] | None]:
    simple = {pattern for pattern in patterns if set("*?[").isdisjoint(pattern.rstrip("*"))}
    prefixes = tuple(pattern.rstrip("*") for pattern in simple if pattern.endswith("*"))
    others = "|".join(fnmatch.translate(pattern) for pattern in patterns if pattern not in simple)
    return simple, prefixes, re.compile(others) if others else None
