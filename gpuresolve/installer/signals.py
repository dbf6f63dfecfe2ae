"""Defers Ctrl-C and SIGTERM so that they cannot interrupt a rollback."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any


@contextmanager
def one_interrupt() -> Iterator[Callable[[], None]]:
    """The first signal interrupts the block as usual, and later ones wait until the block ends.

    Yields a function that makes even the first one wait.
    """
    handlers: dict[int, Any] = {}
    deferred: list[int] = []
    deferring = False

    def defer() -> None:
        nonlocal deferring
        deferring = True

    def handle(number: int, frame: FrameType | None) -> None:
        nonlocal deferring
        if deferring:
            deferred.append(number)
        elif callable(handlers[number]):
            deferring = True
            handlers[number](number, frame)
            deferring = False  # The program's own handler chose not to raise.
        else:
            signal.signal(number, handlers[number])
            signal.raise_signal(number)

    try:
        # Only the main thread can set handlers, and only it is interrupted.
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if (handler := signal.getsignal(number)) not in (None, signal.SIG_IGN):
                    handlers[number] = handler
                    signal.signal(number, handle)
        yield defer
    finally:
        for handled, handler in handlers.items():
            signal.signal(handled, handler)
        if deferred:
            signal.raise_signal(deferred[0])


@contextmanager
def uninterrupted() -> Iterator[None]:
    with one_interrupt() as defer:
        defer()
        yield
