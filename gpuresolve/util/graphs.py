"""Walks a dependency graph."""

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def reachable(roots: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> list[T]:
    """The roots and everything that they lead to, each once, breadth first."""
    order = list(dict.fromkeys(roots))
    seen = set(order)
    for node in order:
        order += [neighbour for neighbour in dict.fromkeys(neighbours(node)) if neighbour not in seen]
        seen.update(order[len(seen) :])
    return order
