"""Printing: results to stdout, everything else to stderr."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import click

from gpuresolve.util.errors import GpuresolveError
from gpuresolve.util.redaction import redact, redact_all

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
#: The warnings that the running command has printed, which `--json` repeats.
given_warnings: list[str] = []


def printable(text: str) -> str:
    """Make untrusted text safe to print: one line, without credentials or terminal control characters."""
    return _CONTROL.sub(lambda control: ascii(control[0])[1:-1], redact(text))


def forget_warnings() -> None:
    given_warnings.clear()


def say(text: str = "", *, err: bool = False) -> None:
    """Print one line, after an empty one if `text` begins with a newline. Any other newline is shown escaped."""
    gap = "\n" if text.startswith("\n") else ""
    click.echo(gap + printable(text.removeprefix(gap)), file=sys.stderr if err else sys.stdout)


def print_json(result: Mapping[str, Any]) -> None:
    """Print a command's result as JSON, together with the warnings that it has given."""
    warnings = list(dict.fromkeys([*result.get("warnings", ()), *given_warnings]))
    click.echo(json.dumps(redact_all({**result, "warnings": warnings}), indent=2))


def print_table(rows: Sequence[Sequence[str]], *, indent: str = "", err: bool = False) -> None:
    rows = [[printable(cell) for cell in row] for row in rows]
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
