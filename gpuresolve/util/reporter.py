"""The interface through which commands report notes, warnings and progress."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Reporter:
    """Receives notes and progress, possibly from several threads. This base class ignores them all."""

    def note(self, text: str) -> None:
        """Something the user may want to know."""

    def warn(self, text: str) -> None:
        """Something that may keep the result from working as the user expects."""

    def detail(self, text: str) -> None:
        """Something shown only with `--verbose`."""

    @contextmanager
    def working(self, label: str) -> Iterator[None]:
        """A job that may take long, and whose size is not known."""
        yield

    def activity(self, text: str) -> None:
        """The step that such a job has reached. It may be called many times a second."""

    @contextmanager
    def progress(self, label: str, total: int | None) -> Iterator[Callable[[int], None]]:
        """A job of `total` bytes. The caller passes each count of finished bytes to the yielded function."""
        yield lambda count: None


def size(count: int) -> str:
    """A number of bytes for people: `915 MB`, `3.0 GB`."""
    if count >= 999_500_000:
        return f"{count / 1e9:.1f} GB"
    return f"{count / 1e6:.0f} MB" if count >= 999_500 else f"{max(count / 1e3, min(count, 1)):.0f} kB"
