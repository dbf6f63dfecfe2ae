"""Runs rattler's coroutines from code that is not asynchronous."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


def run(coroutine: Coroutine[Any, Any, T], *, interruptible: bool = True) -> T:
    """Like `asyncio.run`, but in a thread of its own, because the caller's may already run a loop, as Jupyter's does.

    rattler's threads cannot be stopped, so work that writes files should not be `interruptible`: Ctrl-C waits for it.
    """
    thread = ThreadPoolExecutor(1)
    try:
        return thread.submit(asyncio.run, coroutine).result()
    finally:
        thread.shutdown(wait=not interruptible)
