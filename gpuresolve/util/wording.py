"""Phrases that messages share: counts, lists and ranges."""

from collections.abc import Container, Sequence
from itertools import groupby
from typing import TypeVar

T = TypeVar("T")


def counted(count: int, noun: str) -> str:
    """`1 package` or `3 packages`."""
    return f"{count} {noun}{'s' * (count != 1)}"


def listed(words: Sequence[str]) -> str:
    """`a, b and c`."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def listing(words: Sequence[str], *, limit: int = 3) -> str:
    """Like `listed`, but cut short: `a, b, c and 4 more`."""
    return listed([*words[:limit], f"{len(words) - limit} more"] if len(words) > limit else words)


def ranges(chosen: Container[T], known: Sequence[T], through: str) -> str:
    """`50-70, 90`."""
    return ", ".join(spans(chosen, known, through))


def spans(chosen: Container[T], known: Sequence[T], through: str) -> list[str]:
    """`50-70` and `90`: values that are neighbours in `known` are joined with `through`."""
    runs = [list(run) for is_chosen, run in groupby(known, chosen.__contains__) if is_chosen]
    return [str(run[0]) if len(run) == 1 else f"{run[0]}{through}{run[-1]}" for run in runs]
