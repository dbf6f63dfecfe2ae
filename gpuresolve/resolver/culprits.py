"""Shrinks a refused request to the requirements that are to blame."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def minimal_failing(requirements: Sequence[T], fails: Callable[[Sequence[T]], bool]) -> list[T]:
    """A part of the failing requirements that still fails, and no longer does if any one of them is left out.

    Halves are left out first, since an exported file has hundreds of lines.
    """
    kept = list(requirements)
    step = len(kept)
    while step > 1:
        step = (step + 1) // 2
        for start in reversed(range(0, len(kept), step)):
            rest = kept[:start] + kept[start + step :]
            if rest and fails(rest):
                kept = rest
    return kept
