"""Shows what a long job is doing: on a terminal in one line that is rewritten, and in a log now and then."""

import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

#: Seconds before the first line, and between lines.
ON_TERMINAL = (1.0, 0.2)
IN_LOGS = (5.0, 10.0)


class StatusLine:
    def __init__(self) -> None:
        #: The step that the job has reached. Any thread may set it.
        self.activity = ""
        self._labels: list[str] = []
        self._pauses, self._is_drawn = 0, False
        self._lock = threading.Lock()

    @contextmanager
    def showing(self, label: str, harmless: Callable[[str], str]) -> Iterator[None]:
        """A job inside another takes its line over."""
        done = threading.Event()
        ticker = None if self._labels else threading.Thread(target=self._tick, args=(done, harmless), daemon=True)
        self._labels.append(label)
        self.activity = ""
        if ticker:
            ticker.start()
        try:
            yield
        finally:
            done.set()
            if ticker:
                ticker.join()
            with self.paused():
                self._labels.pop()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Clear the line, and keep it away while something else is printed."""
        with self._lock:
            self._pauses += 1
            if self._is_drawn:
                _write("\r\x1b[K")
                self._is_drawn = False
        try:
            yield
        finally:
            with self._lock:
                self._pauses -= 1

    def _tick(self, done: threading.Event, harmless: Callable[[str], str]) -> None:
        start, is_terminal = time.monotonic(), sys.stderr.isatty()
        wait, interval = ON_TERMINAL if is_terminal else IN_LOGS
        while not done.wait(wait):
            wait = interval
            with self._lock:
                if self._pauses:
                    continue
                heading = f"{self._labels[-1]} ({time.monotonic() - start:.0f} s)"
                line = harmless(f"{heading}: {self.activity}" if self.activity else heading)
                _write(f"\r\x1b[K{line[: shutil.get_terminal_size().columns - 1]}" if is_terminal else f"{line}\n")
                self._is_drawn = is_terminal


def _write(text: str) -> None:
    sys.stderr.write(text)
    sys.stderr.flush()
