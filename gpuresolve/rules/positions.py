"""A subset of a list, written as runs of positions: `0-4,7`."""

import itertools
from collections.abc import Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")


def encode_positions(positions: Iterable[int]) -> str:
    runs = itertools.groupby(enumerate(sorted(positions)), lambda pair: pair[1] - pair[0])
    members = ([position for _, position in run] for _, run in runs)
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in members)


def decode_positions(text: str, items: Sequence[T]) -> list[T]:
    """Raises ValueError for text that does not name positions in `items`."""
    chosen: list[T] = []
    for run in text.split(","):
        first, _, last = run.partition("-")
        if not (first.isdecimal() and (last or first).isdecimal() and int(first) <= int(last or first) < len(items)):
            raise ValueError(f"{run!r:.20} is not a run of positions below {len(items)}")
        chosen += items[int(first) : int(last or first) + 1]
    return chosen
