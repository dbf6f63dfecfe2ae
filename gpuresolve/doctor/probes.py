"""The answers that take more than headers to get. Each is kept in the cache under its files' identities."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from gpuresolve.binary.dynamic_symbols import dynamic_symbols
from gpuresolve.binary.elf import opened_by_name
from gpuresolve.doctor.distribution import Distribution
from gpuresolve.fetch.session import Session
from gpuresolve.model.build import Build
from gpuresolve.model.target import LocalLibrary
from gpuresolve.rules.index import record_file
from gpuresolve.util.errors import BadInput
from gpuresolve.util.memo import Memo
from gpuresolve.util.reporter import Reporter
from gpuresolve.util.schema import decode, encode

# Scripts and the installer's own files differ between two environments that hold the same wheel.
_PARTICULAR = re.compile(rb"\n(?:\.\./|[^/\n]*\.dist-info/)[^\n]*")


class Probes:
    def __init__(self, platform: str, session: Session) -> None:
        self._platform, self._session = platform, session
        self._memo = Memo(session.cache_dir / "probes")
        self._builds: dict[Distribution, Build | None] = {}

    def of_distribution(self, distribution: Distribution) -> Build | None:
        if distribution not in self._builds:
            known = distribution.stand_in.build if distribution.stand_in else distribution.build
            self._builds[distribution] = (
                known if known or distribution.listed is not None else self._installed(distribution)
            )
        return self._builds[distribution]

    def of_file(self, path: str) -> Build:
        def measure() -> Any:
            from gpuresolve.fetch.probes import measure_files

            return encode(measure_files([Path(path)], None, self._session.rules))

        return decode(
            Build, self._remembered(("build", self._session.rules.digest), [path], measure) or {}, "the cache"
        )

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

        def compare() -> list[str]:
            (_, needed), (defined, _) = dynamic_symbols(Path(user)), dynamic_symbols(Path(provider))
            relevant = needed & dynamic_symbols(Path(other))[0] if other else needed
            return sorted(name for name in relevant - defined if defined and name.startswith(prefix))

        return list(self._remembered(("symbols", prefix), filter(None, (user, provider, other)), compare) or ())

    def names_opened(self, path: str) -> list[str]:
        return list(self._remembered("names", [path], lambda: opened_by_name(Path(path))) or ())

    def _installed(self, distribution: Distribution) -> Build | None:
        def probe() -> Any:
            from gpuresolve.fetch.probes import probe_installed

            arguments = (distribution.info, distribution.name, distribution.version, self._platform, self._session)
            build = probe_installed(*arguments)
            if (
                distribution.shared_objects
                and distribution.role not in ("binding", "compiler")
                and _lacks_coverage(build)
            ):
                build = probe_installed(*arguments, deep=True) or build
            return encode(build or Build(distribution.implied_runtime))

        content = hashlib.sha256(_PARTICULAR.sub(b"", b"\n" + distribution.record)).hexdigest()
        question = ("installed", str(distribution), self._platform, content, self._session.rules.digest)
        indexes = [str(record_file(folder, distribution.name)) for folder in self._session.index.folders]
        found = self._remembered(question, [*distribution.shared_objects, *indexes], probe)
        return Build(distribution.implied_runtime) if found is None else decode(Build, found, "the cache")

    def _remembered(self, question: object, paths: Iterable[str], answer: Callable[[], Any]) -> Any:
        """None for a file that is damaged past its headers, which the loader may well accept."""
        key = repr(("doctor", question, list(map(_identity, paths))))
        if (value := self._memo.get(key)) is None:
            try:
                self._memo.put(key, value := answer())
            except BadInput as error:
                self._session.reporter.detail(str(error))
        return value


def _lacks_coverage(build: Build | None) -> bool:
    if build is None or build.runtime is None:
        return True
    return build.runtime.kind != "cpu" and not (build.sass or build.ptx or build.gfx or build.compilers)


def _identity(path: str) -> tuple[int, ...]:
    """Not the path, so that environments that share a file through hard links share the answer."""
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns
