"""The answers that take more than headers to get. Each is kept in the cache under its files' identities."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from gpuresolve.binary.dynamic_symbols import dynamic_symbols
from gpuresolve.binary.elf import opened_by_name
from gpuresolve.binary.signs import is_cpu_project
from gpuresolve.doctor.distribution import Distribution
from gpuresolve.fetch.facts_cache import FactsCache, files_key
from gpuresolve.fetch.inspection import Inspection
from gpuresolve.fetch.session import Session
from gpuresolve.model.build import Build
from gpuresolve.model.target import LocalLibrary
from gpuresolve.rules.index import record_file
from gpuresolve.util.errors import BadInput
from gpuresolve.util.reporter import Reporter

# Scripts and the installer's own files differ between two environments that hold the same wheel.
_PARTICULAR = re.compile(rb"\n(?:\.\./|[^/\n]*\.dist-info/)[^\n]*")

T = TypeVar("T")


class Probes:
    def __init__(self, platform: str, session: Session) -> None:
        self._platform, self._session = platform, session
        self._cache = FactsCache(session.rules, session.cache_dir)
        self._inspector = session.inspector()
        self._inspections: dict[Distribution, Inspection] = {}
        self._builds: dict[Distribution, Build | None] = {}

    def of_distribution(self, distribution: Distribution) -> Build | None:
        if distribution not in self._builds:
            known = distribution.stand_in.build if distribution.stand_in else distribution.build
            self._builds[distribution] = (
                known if known or distribution.listed is not None else self._installed(distribution)
            )
        return self._builds[distribution]

    def inspection(self, distribution: Distribution) -> Inspection:
        """What its binaries hold and need. Frameworks, vendors' libraries and well-known CPU packages are not read."""
        if distribution not in self._inspections:
            rules, name = self._session.rules, distribution.name
            is_pure = bool(distribution.record) and not distribution.binaries
            is_read = distribution.listed is None and not (
                is_pure or distribution.stand_in or is_cpu_project(name, rules)
            )
            if is_read and (distribution.is_scanned or distribution.role == "extension"):
                inspection = self._inspector.of_installed(name, distribution.version, self._platform, distribution.info)
            else:
                inspection = Inspection("no-sign")
            self._inspections[distribution] = inspection
        return self._inspections[distribution]

    def sonames_used(self, distribution: Distribution) -> set[str]:
        """Those that it is known to link or open, also if it is a framework. The import hook can load these."""
        facts = self._inspector.of_installed(
            distribution.name, distribution.version, self._platform, distribution.info
        ).facts
        return {*facts.linkage.links, *facts.linkage.opens} if facts and facts.linkage else set()

    def torch_exports(self, torch: Distribution) -> set[int] | None:
        return self._inspector.torch_exports(torch.site)

    def undefined_in(self, provider: str, symbols: tuple[str, ...]) -> tuple[str, ...]:
        def compare() -> tuple[str, ...]:
            defined, _ = dynamic_symbols(Path(provider))
            return tuple(name for name in symbols if name not in defined)

        return self._remembered(tuple[str, ...], ("undefined", symbols), [provider], compare) or ()

    def of_local(self, library: LocalLibrary) -> Build | None:
        """None if its kernels are missing or its files cannot be read."""
        from gpuresolve.host.local.coverage import with_coverage

        quiet = self._session.amended()
        quiet.reporter = Reporter()
        return next(
            (
                found.build
                for found in with_coverage([library], os.environ, quiet.rules, quiet.reporter, quiet.cache_dir)
            ),
            None,
        )

    def unmet_symbols(self, user: str, provider: str, *, prefix: str = "", other: str | None = None) -> list[str]:
        """What `user` needs and `provider` lacks, among the symbols that begin with `prefix` or that `other` has."""

        def compare() -> tuple[str, ...]:
            (_, needed), (defined, _) = dynamic_symbols(Path(user)), dynamic_symbols(Path(provider))
            relevant = needed & dynamic_symbols(Path(other))[0] if other else needed
            return tuple(sorted(name for name in relevant - defined if defined and name.startswith(prefix)))

        return list(
            self._remembered(tuple[str, ...], ("symbols", prefix), filter(None, (user, provider, other)), compare) or ()
        )

    def names_opened(self, path: str) -> list[str]:
        return list(self._remembered(tuple[str, ...], "names", [path], lambda: opened_by_name(Path(path))) or ())

    def _installed(self, distribution: Distribution) -> Build | None:
        def probe() -> Build:
            from gpuresolve.fetch.probes import probe_installed

            arguments = (distribution.info, distribution.name, distribution.version, self._platform)
            build = probe_installed(*arguments, self._session.rules, self._session.index)
            if distribution.binaries and distribution.role not in ("binding", "compiler") and _lacks_coverage(build):
                build = probe_installed(*arguments, self._session.rules, self._session.index, deep=True) or build
            return build or Build(distribution.implied_runtime)

        content = hashlib.sha256(_PARTICULAR.sub(b"", b"\n" + distribution.record)).hexdigest()
        question = ("installed", str(distribution), self._platform, content)
        indexes = [str(record_file(folder, distribution.name)) for folder in self._session.index.folders]
        build = self._remembered(Build, question, [*distribution.binaries, *indexes], probe)
        return build or Build(distribution.implied_runtime)

    def _remembered(self, kind: type[T], question: object, paths: Iterable[str], answer: Callable[[], T]) -> T | None:
        """None for a file that is damaged past its headers, which the loader may well accept."""
        try:
            return self._cache.remembered(kind, (question, files_key(paths)), answer)
        except BadInput as error:
            self._session.reporter.detail(str(error))
            return None


def _lacks_coverage(build: Build | None) -> bool:
    if build is None or build.runtime is None:
        return True
    return build.runtime.kind != "cpu" and not build.limits_gpus
