"""Printing: results to stdout, everything else to stderr."""

import json
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from gpuresolve.cli.status_line import StatusLine
from gpuresolve.util.errors import GpuresolveError
from gpuresolve.util.redaction import redact, redact_all
from gpuresolve.util.reporter import Reporter, size

if TYPE_CHECKING:
    from rich.progress import Progress

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
#: The warnings that the running command has printed, which `--json` repeats.
_warnings: list[str] = []


def harmless(text: str) -> str:
    """Make untrusted text safe to print: one line, without credentials or terminal control characters."""
    return _CONTROL.sub(lambda control: ascii(control[0])[1:-1], redact(text))


def say(text: str = "", *, err: bool = False) -> None:
    """Print one line, after an empty one if `text` begins with a newline. Any other newline is shown escaped."""
    gap = "\n" if text.startswith("\n") else ""
    click.echo(gap + harmless(text.removeprefix(gap)), file=sys.stderr if err else sys.stdout)


def forget_warnings() -> None:
    _warnings.clear()


def print_json(result: Mapping[str, Any]) -> None:
    """Print a command's result as JSON, together with the warnings that it has given."""
    warnings = list(dict.fromkeys([*result.get("warnings", ()), *_warnings]))
    click.echo(json.dumps(redact_all({**result, "warnings": warnings}), indent=2))


def print_table(rows: Sequence[Sequence[str]], *, indent: str = "", err: bool = False) -> None:
    rows = [[harmless(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width)
        say(indent + "  ".join(cells).rstrip(), err=err)


def print_error(error: GpuresolveError, *, as_json: bool) -> None:
    if as_json:
        details = {"reasons": list(map(asdict, error.reasons)), "ways_out": list(map(asdict, error.ways_out))}
        print_json({"ok": False, "error": str(error), **details})
    say(f"error: {error}", err=True)
    for reason in error.reasons:
        say(f"  {reason.message}", err=True)
    if error.ways_out:
        say("Any one of these works:" if len(error.ways_out) > 1 else "This works:", err=True)
        print_table([(way.summary, way.command) for way in error.ways_out], indent="  ", err=True)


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
        _warnings.append(text)
        self._once(f"warning: {text}")

    def detail(self, text: str) -> None:
        for number, line in enumerate(text.splitlines() if self._verbose else ()):
            self._say(f"  {line}" if number else line)

    @contextmanager
    def working(self, label: str) -> Iterator[None]:
        with nullcontext() if self._quiet else self._status.showing(label, harmless):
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
            task = bars.add_task(harmless(label), total=total)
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
