"""Reads the symbols and constants of shared objects. That is slow, so each answer is cached until a file changes."""

from collections.abc import Callable, Iterable, Sequence

from gpuresolve.binary.elf import dynamic_symbols, opened_by_name
from gpuresolve.fetch.facts_cache import FactsCache, files_key
from gpuresolve.util.errors import BadInput
from gpuresolve.util.reporter import Reporter


class SymbolReader:
    """A file that is damaged past its headers gives an empty answer, since the loader may well accept it."""

    def __init__(self, cache: FactsCache, reporter: Reporter) -> None:
        self._cache, self._reporter = cache, reporter

    def undefined_in(self, provider: str, symbols: tuple[str, ...]) -> tuple[str, ...]:
        """Those of `symbols` that the file does not define."""

        def compare() -> tuple[str, ...]:
            defined, _ = dynamic_symbols(provider)
            return tuple(name for name in symbols if name not in defined)

        return self._cached(("undefined", symbols), [provider], compare)

    def unmet(self, user: str, provider: str, *, prefix: str = "", defined_in: str | None = None) -> Sequence[str]:
        """What `user` needs and `provider` lacks, of the symbols that start with `prefix` or that a third file has."""

        def compare() -> tuple[str, ...]:
            (_, needed), (defined, _) = dynamic_symbols(user), dynamic_symbols(provider)
            relevant = needed & dynamic_symbols(defined_in)[0] if defined_in else needed
            return tuple(sorted(name for name in relevant - defined if defined and name.startswith(prefix)))

        return self._cached(("symbols", prefix), filter(None, (user, provider, defined_in)), compare)

    def names_opened(self, path: str) -> Sequence[str]:
        """The libraries that a file may pass to `dlopen`."""
        return self._cached("names", [path], lambda: opened_by_name(path))

    def _cached(self, question: object, paths: Iterable[str], read: Callable[[], tuple[str, ...]]) -> tuple[str, ...]:
        try:
            return self._cache.remembered(tuple[str, ...], (question, files_key(paths)), read)
        except BadInput as error:
            self._reporter.detail(str(error))
            return ()
