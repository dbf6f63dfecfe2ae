"""Runs batches of file operations at once, in threads or in a worker process for each thread.

Threads take the interpreter lock back after every system call, so on thousands of small files they mostly wait for each
other. `multiprocessing` will not do in a library: it forks a process that has threads, or imports the caller's
`__main__` again.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

T = TypeVar("T")

# It ends at any error, such as its parent's death.
_SERVE = """
import pickle, sys
sys.path[:] = sys.argv[1:]
while True:
    function, arguments = pickle.load(sys.stdin.buffer)
    pickle.dump(function(*arguments), sys.stdout.buffer)
    sys.stdout.buffer.flush()
"""


class Workers:
    """Make one with `workers`."""

    def __init__(self, threads: Executor, *, use_processes: bool) -> None:
        self._threads = threads
        self._use_processes = use_processes and bool(sys.executable) and not getattr(sys, "frozen", False)
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._closed = False

    def submit(self, function: Callable[..., T], *arguments: Any) -> "Future[T]":
        """The call must be safe to repeat, and the function's module should import little."""
        return self._threads.submit(self._call, function, arguments)

    def close(self) -> None:
        self._closed = True
        processes = list(self._processes.values())
        for process in processes:
            process.kill()
        for process in processes:
            with suppress(OSError, ValueError), process:
                pass

    def _call(self, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        if self._use_processes and not self._closed:
            with suppress(OSError, EOFError, ValueError, pickle.UnpicklingError):
                return self._call_in_process(function, arguments)
            # Repeating the call here raises the error that ended the process, if the call was its cause.
            self._use_processes = False
        if self._closed:
            raise RuntimeError("the workers were closed")
        return function(*arguments)

    def _call_in_process(self, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        thread = threading.get_ident()
        if thread not in self._processes:
            # An editable install of this package is not on sys.path.
            root = os.path.abspath(os.path.join(__file__, *[os.pardir] * __name__.count("."), os.pardir))
            # -I ignores PYTHONUTF8, and both processes must encode file names alike.
            options = ["-I", "-S", "-B", f"-Xutf8={sys.flags.utf8_mode}"]
            command = [sys.executable, *options, "-c", _SERVE, *filter(None, sys.path), root]
            self._processes[thread] = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            )
        process = self._processes[thread]
        assert process.stdin and process.stdout
        pickle.dump((function, arguments), process.stdin)
        process.stdin.flush()
        result: T = pickle.load(process.stdout)
        return result


@contextmanager
def workers(count: int, *, use_processes: bool) -> Iterator[Workers]:
    """On leaving, what has not begun is dropped and the rest is waited for, so that no file is written afterwards."""
    pool = ThreadPoolExecutor(count)
    running = Workers(pool, use_processes=use_processes)
    try:
        yield running
    finally:
        running.close()
        pool.shutdown(cancel_futures=True)
        running.close()  # A thread may have been starting its process.


def usable_cores() -> int:
    """A batch job is often given only a few of its node's cores."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
