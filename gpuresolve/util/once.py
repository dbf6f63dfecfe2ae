"""Work that several threads may ask for, done a single time."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

T = TypeVar("T")


class Once:
    """`once(key, work)` runs `work` for the first caller with that key. All callers get its result or its error."""

    def __init__(self) -> None:
        self._outcomes: dict[Hashable, tuple[Any, BaseException | None]] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def __call__(self, key: Hashable, work: Callable[[], T]) -> T:
        if key not in self._outcomes:
            with self._locks.setdefault(key, threading.Lock()):
                try:
                    self._outcomes[key] = self._outcomes.get(key) or (work(), None)
                except BaseException as error:
                    self._outcomes[key] = None, error
            self._locks.pop(key, None)
        result, failure = self._outcomes[key]
        if failure is not None:
            raise failure
        return cast(T, result)
