"""The one cache of what was read from binaries, and of the facts that were worked out from it."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar, cast

from gpuresolve.rules.loader import Rules
from gpuresolve.util.memo import Memo
from gpuresolve.util.schema import decode, encode

#: Raise it when the scanner reports anything differently. Every wheel then has to be read again.
SCANNER_VERSION = 2
#: Raise it when the same reports and rules give other facts. Those are then worked out again from the kept reports.
FACTS_VERSION = 2

T = TypeVar("T")
Answer = TypeVar("Answer")


class FactsCache:
    """A key is anything whose `repr` changes when the content that it stands for does."""

    def __init__(self, rules: Rules, cache_dir: Path) -> None:
        self._memo, self._rules = Memo(cache_dir / "facts"), rules

    def remembered(self, kind: type[T], key: object, compute: Callable[[], Answer]) -> Answer:
        """The cached result of `compute` under these rules, a `kind` or None. Errors are not cached."""
        full_key = _full_key(kind, (FACTS_VERSION, self._rules.digest, key))
        if (cached := self._memo.get(full_key)) is not None:
            return cast(Answer, None if cached[0] is None else decode(kind, cached[0], "the cache"))
        answer = compute()
        self._memo.put(full_key, [encode(answer)])
        return answer

    def scanned(self, kind: type[T], key: object) -> T | None:
        """What `keep_scanned` was given. No rule had a part in it, so it outlives a change to the rules."""
        cached = self._memo.get(_full_key(kind, key))
        return None if cached is None else decode(kind, cached[0], "the cache")

    def keep_scanned(self, key: object, value: object) -> None:
        self._memo.put(_full_key(type(value), key), [encode(value)])


def _full_key(kind: object, key: object) -> str:
    return repr((SCANNER_VERSION, getattr(kind, "__name__", ""), key))


def files_key(paths: Iterable[Path | str]) -> list[tuple[int, ...]]:
    """Stands for files on disk without reading them. Environments that share a file by hard links share its key."""

    def identity(path: Path | str) -> tuple[int, ...]:
        try:
            status = os.stat(path)
        except OSError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns

    return list(map(identity, paths))
