"""Matches a name against many shell patterns, most of which are plain names."""

import fnmatch
import functools
import re


def matches_any(name: str, patterns: tuple[str, ...]) -> bool:
    """As `fnmatchcase` with each pattern, which would compile a regular expression for every one of them."""
    plain, wildcards = _compiled(patterns)
    return name in plain or bool(wildcards and wildcards.match(name))


@functools.cache
def _compiled(patterns: tuple[str, ...]) -> tuple[frozenset[str], re.Pattern[str] | None]:
    wildcards = [pattern for pattern in patterns if not set("*?[").isdisjoint(pattern)]
    plain = frozenset(patterns).difference(wildcards)
    return plain, re.compile("|".join(map(fnmatch.translate, wildcards))) if wildcards else None
