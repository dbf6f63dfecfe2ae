"""Finds the GPU code and the linkage of a project's releases by scanning their wheels."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from gpuresolve.binary.evidence import require_readable
from gpuresolve.binary.region import Malformed
from gpuresolve.binary.wheel_facts import linkage_from_names
from gpuresolve.commands.index.bisect import Bisection
from gpuresolve.fetch.wheel_reading import WheelReader
from gpuresolve.model.build import Build
from gpuresolve.model.linkage import BuildFacts, Linkage
from gpuresolve.rules.index import Record
from gpuresolve.rules.measure import matches
from gpuresolve.rules.torch_exports import TorchBuild, TorchExports, write_exports
from gpuresolve.util.errors import Fault

T = TypeVar("T")


class ScanBisection(Bisection):
    """Finds the facts of a project's releases by scanning their wheels, so it needs no rule for the project."""

    _names_only = False
    bytes_read = 0

    def run(self, earlier: Iterable[Record]) -> list[Record]:
        return super().run(record for record in earlier if record.linkage)

    def with_linkage(self, records: Sequence[Record], earlier: Iterable[Record]) -> list[Record]:
        """Add to records whose builds came from a library's own rule. Only ELF files tell what they link."""
        if not (records and self._platform.startswith("linux")):
            return list(records)
        self._names_only = not self._subjects[0].reads_links
        linkages = {(record.version, *record.files): record.linkage for record in self.run(earlier)}
        return [replace(record, linkage=linkages.get((record.version, *record.files))) for record in records]

    def record_exports(self, folder: Path) -> None:
        """Add torch's new builds to the folder's table. Any patch release may drop a symbol, so each is read."""
        patterns = self._subjects[0].method.exports if self._releases else ()
        if not (patterns and self._platform.startswith("linux")):
            return

        def exported(wheel: WheelReader) -> set[int]:
            reports = wheel.reports([path for path in wheel.contents.sizes if matches(path, *patterns)])
            return {value for report in require_readable(reports) for value in report.torch_exports}

        known = TorchExports([folder])
        new = {
            build: symbols
            for n, release in enumerate(self._releases)
            if (build := TorchBuild(release.version, release.platform)) not in known.builds
            if (symbols := self._read(n, exported))
        }
        if new:
            write_exports(folder, {build: known.exported_by(build) for build in known.builds} | new)

    def _scan(self, n: int) -> None:
        def read(wheel: WheelReader) -> BuildFacts:
            if self._names_only:
                return BuildFacts(Build(), linkage_from_names(wheel.contents.sizes, self._session.rules))
            return wheel.facts(self._subjects[n])

        if n not in self._facts:
            self._facts[n] = None
            if facts := self._read(n, read):
                self._keep(n, facts.build, facts.linkage)
                self.scans += 1

    def _read(self, n: int, read: Callable[[WheelReader], T]) -> T | None:
        wheel = self._session.inspector().reader(self._releases[n].sample.artifact)
        try:
            with wheel:
                return read(wheel)
        except (Fault, Malformed) as error:
            self._fail(n, error)
            return None
        finally:
            self.bytes_read += wheel.bytes_read

    def _common(self, old: BuildFacts, new: BuildFacts, first: int, last: int) -> BuildFacts | None:
        if not (old.linkage and new.linkage) or self._deciding_facts(old) != self._deciding_facts(new):
            return None
        if not (self._names_only or self._sizes_agree(first, last)):
            return None
        # Symbols that both ends import stay right when the index learns of later releases of torch.
        symbols = tuple(sorted(set(old.linkage.torch_symbols) & set(new.linkage.torch_symbols)))
        if not all(self._same_torch(symbols, end.torch_symbols) for end in (old.linkage, new.linkage)):
            return None
        bundles = tuple(name for name in old.linkage.bundles if name in new.linkage.bundles)
        linkage = replace(old.linkage, torch_symbols=symbols, bundles=bundles)
        if not self._names_only:
            linkage = replace(linkage, read_from="neighbours")
        return BuildFacts(old.build, linkage)

    def _deciding_facts(self, facts: BuildFacts) -> object:
        """The facts that a decision can depend on, other than torch's symbols."""
        linkage = facts.linkage or Linkage()
        if self._names_only:
            return linkage.supplies
        modules = [(module.sass, module.ptx) for module in linkage.narrower_modules]
        sonames = linkage.links, linkage.requires, linkage.supplies
        variants = list(map(self._deciding_facts, linkage.variants))
        flags = linkage.is_plugin, linkage.torch_is_optional
        return facts.build.runtime, self._served_gpus(facts.build), modules, sonames, variants, flags

    def _same_torch(self, some: Sequence[str], all_symbols: Sequence[str]) -> bool:
        """Whether some of an extension's imports say as much as all of them about which torch it loads with."""
        if len(some) == len(all_symbols):
            return True
        exports = self._session.index.torch_exports
        loading = exports.loading(all_symbols, self._platform)
        return bool(loading) and exports.loading(some, self._platform) == loading
