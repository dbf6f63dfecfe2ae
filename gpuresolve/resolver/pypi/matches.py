"""Remembers the candidates that the finder gave for some requirements, since a search asks again and again."""

import copy
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from gpuresolve.resolver.pypi.finder import Finder
from gpuresolve.resolver.pypi.model import Candidate, Requirement


class MatchCache:
    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self._by_value: dict[tuple[object, ...], Requirement] = {}
        self._interned: dict[Requirement, Requirement] = {}
        self._candidates: dict[tuple[object, ...], Iterator[Candidate]] = {}

    def distinct(self, requirements: Iterable[Requirement]) -> tuple[Requirement, ...]:
        """Requirements compare by identity. This gives one and the same object for all that say the same."""
        interned = self._interned
        return tuple(dict.fromkeys([interned.get(given) or self._intern(given) for given in requirements]))

    def matches(self, requirements: tuple[Requirement, ...]) -> Iterator[Candidate]:
        """Yield lazily, as the finder does. `requirements` come from `distinct`."""
        key = requirements, self._finder.favoured
        if key not in self._candidates:
            bases = self._finder.matches(requirements[0].name, requirements)
            (self._candidates[key],) = itertools.tee(with_extras(bases, requirements[0].extras), 1)
        return copy.copy(self._candidates[key])

    def _intern(self, requirement: Requirement) -> Requirement:
        # `==1` and `==1.0` are equal but not printed alike, and equal candidates may have been judged differently.
        fields = vars(requirement) | {"specifier": str(requirement.specifier), "candidate": id(requirement.candidate)}
        value = (type(requirement), *fields.values())
        self._interned[requirement] = self._by_value.setdefault(value, requirement)
        return self._interned[requirement]


def with_extras(candidates: Iterable[Candidate], extras: frozenset[str]) -> Iterator[Candidate]:
    return (base if base.extras == extras else replace(base, extras=extras) for base in candidates)
