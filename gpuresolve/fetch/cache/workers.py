"""Runs batches of extraction at once: in threads and, where there are many cores, in a process for each thread."""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress

from gpuresolve.fetch.cache.extraction import Entry, Written, extract

_SERVE = "import sys; sys.path[:] = sys.argv[1:]; from gpuresolve.fetch.cache.extraction import serve; serve()"


class Workers:
    """Threads take the interpreter lock back after every system call, so many of them mostly wait for each other."""

    def __init__(self, threads: Executor, *, use_processes: bool) -> None:
        self._threads = threads
        self._use_processes = use_processes and bool(sys.executable) and not getattr(sys, "frozen", False)
        self._processes: dict[int, subprocess.Popen[bytes]] = {}

    def submit(self, wheel: str, entries: list[Entry], advance: Callable[[int], None]) -> "Future[list[Written]]":
        return self._threads.submit(self._extract, wheel, entries, advance)

    def close(self) -> None:
        self._use_processes = False
        processes = list(self._processes.values())
        for process in processes:
            process.kill()
        for process in processes:
            with suppress(OSError, ValueError), process:
                pass

    def _extract(self, wheel: str, entries: list[Entry], advance: Callable[[int], None]) -> list[Written]:
        advance(0)
        if self._use_processes:
            try:
                written = self._ask_process(wheel, entries)
            except (OSError, EOFError, ValueError, pickle.UnpicklingError):
                # A process ends at any error. Doing its batch again here raises that error, if it is the wheel's.
                self._use_processes = False
                advance(0)
            else:
                advance(sum(entry.file_size for entry in entries))
                return written
        return extract(wheel, entries, advance)

    def _ask_process(self, wheel: str, entries: list[Entry]) -> list[Written]:
        thread = threading.get_ident()
        if thread not in self._processes:
            # An editable install of this package is not on sys.path.
            root = os.path.abspath(os.path.join(__file__, *[os.pardir] * __name__.count("."), os.pardir))
            command = [sys.executable, "-I", "-S", "-B", "-c", _SERVE, *filter(None, sys.path), root]
            self._processes[thread] = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            )
        process = self._processes[thread]
        assert process.stdin and process.stdout
        pickle.dump((wheel, entries), process.stdin)
        process.stdin.flush()
        written: list[Written] = pickle.load(process.stdout)
        return written
