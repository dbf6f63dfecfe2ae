"""The command line's reporter, which writes notes, warnings and progress to stderr."""

import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

from gpuresolve.cli.output import given_warnings, printable, say
from gpuresolve.util.reporter import Reporter, size

if TYPE_CHECKING:
    from rich.progress import Progress

#: Seconds before the first line, and between lines.
ON_TERMINAL = (1.0, 0.2)
IN_LOGS = (5.0, 10.0)
_ERASE_LINE = "\r\x1b[K"


class Terminal(Reporter):
    """Shows progress bars on a terminal, and plain lines anywhere else."""

    def __init__(self, *, verbose: bool = False, quiet: bool = False) -> None:
        self._verbose, self._quiet = verbose, quiet
        self._said: set[str] = set()
        self._lock = threading.Lock()
        self._bars: Progress | None = None
        self._status = StatusLine()

    def note(self, text: str) -> None:
        if not self._quiet:
            self._once(f"note: {text}")

    def warn(self, text: str) -> None:
        given_warnings.append(text)
        self._once(f"warning: {text}")

    def detail(self, text: str) -> None:
        for number, line in enumerate(text.splitlines() if self._verbose else ()):
            self._say(f"  {line}" if number else line)

    @contextmanager
    def working(self, label: str) -> Iterator[None]:
        with nullcontext() if self._quiet else self._status.showing(label):
            yield

    def activity(self, text: str) -> None:
        self._status.activity = text

    def _say(self, line: str) -> None:
        with self._status.paused():
            say(line, err=True)

    def _once(self, line: str) -> None:
        with self._lock:
            if line not in self._said:
                self._said.add(line)
                self._say(line)

    @contextmanager
    def progress(self, label: str, total: int | None) -> Iterator[Callable[[int], None]]:
        if self._quiet or not sys.stderr.isatty():
            if not self._quiet:
                say(f"{label} ({size(total)})" if total else label, err=True)
            yield lambda count: None
            return
        with self._status.paused(), self._bar(label, total) as advance:
            yield advance

    @contextmanager
    def _bar(self, label: str, total: int | None) -> Iterator[Callable[[int], None]]:
        with self._lock:
            bars = self._bars = self._bars or _start_bars()
            task = bars.add_task(printable(label), total=total)
        try:
            yield lambda count: bars.advance(task, count)
        finally:
            with self._lock:
                bars.remove_task(task)
                if not bars.tasks:
                    bars.stop()
                    self._bars = None


def _start_bars() -> "Progress":
    from rich import console, progress

    label = progress.TextColumn("{task.description}", markup=False)
    columns = (label, progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn())
    bars = progress.Progress(*columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False)
    bars.start()
    return bars


class StatusLine:
    """Shows what a long job is doing: on a terminal in one line that is rewritten, and in a log now and then."""

    def __init__(self) -> None:
        #: The step that the job has reached. Any thread may set it.
        self.activity = ""
        self._labels: list[str] = []
        self._pauses, self._is_drawn = 0, False
        self._lock = threading.Lock()

    @contextmanager
    def showing(self, label: str) -> Iterator[None]:
        """A job inside another takes its line over."""
        done = threading.Event()
        ticker = None if self._labels else threading.Thread(target=self._tick, args=(done,), daemon=True)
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
                print(_ERASE_LINE, end="", file=sys.stderr, flush=True)
                self._is_drawn = False
        try:
            yield
        finally:
            with self._lock:
                self._pauses -= 1

    def _tick(self, done: threading.Event) -> None:
        start, is_terminal = time.monotonic(), sys.stderr.isatty()
        wait, interval = ON_TERMINAL if is_terminal else IN_LOGS
        while not done.wait(wait):
            wait = interval
            with self._lock:
                if self._pauses:
                    continue
                heading = f"{self._labels[-1]} ({time.monotonic() - start:.0f} s)"
                line = printable(f"{heading}: {self.activity}" if self.activity else heading)
                line = _ERASE_LINE + line[: shutil.get_terminal_size().columns - 1] if is_terminal else f"{line}\n"
                print(line, end="", file=sys.stderr, flush=True)
                self._is_drawn = is_terminal
