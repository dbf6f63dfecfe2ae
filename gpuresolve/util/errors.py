"""Every failure that gpuresolve reports. Each class fixes the command line's exit code."""

from collections.abc import Sequence
from typing import Any

from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.redaction import redact


@dataclass(frozen=True)
class Cause:
    """One line of an explanation."""

    code: str
    message: str
    package: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", redact(self.message))


@dataclass(frozen=True)
class WayOut:
    """A change that makes a refused request work."""

    summary: str
    command: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "command", redact(self.command))


class GpuresolveError(Exception):
    """The base of all errors. Its text is one line; `reasons` and `ways_out` hold the rest. None holds credentials."""

    exit_code = 1

    def __init__(self, message: str, reasons: Sequence[Cause] = (), ways_out: Sequence[WayOut] = ()) -> None:
        super().__init__(redact(message))
        self.reasons = tuple(reasons)
        self.ways_out = tuple(ways_out)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without calling `__init__`, whose arguments differ among the subclasses.

        A solver's `suggestions` hold functions, and have served their purpose once `ways_out` is filled in.
        """
        state = {name: value for name, value in vars(self).items() if name != "suggestions"}
        return _restore, (type(self), self.args), state


def _restore(kind: type[GpuresolveError], args: tuple[Any, ...]) -> GpuresolveError:
    error = kind.__new__(kind)
    error.args = args
    return error


class Refusal(GpuresolveError):
    """Nothing that was asked for can work on the target."""


class BadInput(GpuresolveError):
    """An argument, file or setting cannot be used as given."""

    exit_code = 2


class Fault(GpuresolveError):
    """The network, the disk or a file's integrity failed; the same request may work later."""

    exit_code = 3


class Unreachable(Fault):
    """A server did not answer, or `--offline` forbids asking it."""
