"""Work that several threads may ask for, done a single time."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


class Once:
    """`once(key, work)` runs `work` for the first caller with that key. All callers get its result or its error."""

    def __init__(self) -> None:
        self._answers: dict[Hashable, Future[Any]] = {}
        self._lock = threading.Lock()

    def __call__(self, key: Hashable, work: Callable[[], T]) -> T:
        with self._lock:
            is_first = key not in self._answers
            if is_first:
                self._answers[key] = Future()
            answer: Future[T] = self._answers[key]
        if is_first:
            try:
                answer.set_result(work())
            except BaseException as error:
                answer.set_exception(error)
        return answer.result()
