"""Work that several threads may ask for, done a single time."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class _Outcome:
    """A `Future` would do, at ten times the memory and time."""

    __slots__ = ("error", "is_known", "lock", "result")

    def __init__(self) -> None:
        self.lock, self.is_known = threading.Lock(), False
        self.result: Any = None
        self.error: BaseException | None = None


class Once:
    """`once(key, work)` runs `work` for the first caller with that key. All callers get its result or its error."""

    def __init__(self) -> None:
        self._outcomes: dict[Hashable, _Outcome] = {}

    def __call__(self, key: Hashable, work: Callable[[], T]) -> T:
        outcome = self._outcomes.get(key) or self._outcomes.setdefault(key, _Outcome())
        with outcome.lock:
            if not outcome.is_known:
                try:
                    outcome.result = work()
                except BaseException as error:
                    outcome.error = error
                outcome.is_known = True
        if outcome.error is not None:
            raise outcome.error
        result: T = outcome.result
        return result
