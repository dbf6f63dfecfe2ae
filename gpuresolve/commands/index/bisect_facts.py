"""Finds the facts of all of a project's releases by bisection: the ends of a range, and its middle if they differ."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from gpuresolve.binary.build_facts import Subject
from gpuresolve.binary.evidence import sound
from gpuresolve.binary.region import Malformed
from gpuresolve.binary.wheel_facts import linkage_from_names
from gpuresolve.commands.index.bisect import bisect, reach, sizes_agree
from gpuresolve.commands.index.releases import Release
from gpuresolve.commands.session import Session
from gpuresolve.fetch.wheel_reading import WheelReader
from gpuresolve.model.build import Build
from gpuresolve.model.linkage import BuildFacts, Linkage
from gpuresolve.rules.index import ANY_PLATFORM, Record
from gpuresolve.rules.measure import matches
from gpuresolve.rules.torch_exports import TorchBuild, TorchExports, write_exports
from gpuresolve.util.errors import Fault

T = TypeVar("T")


class FactsSurvey:
    """The releases of one project on one platform, oldest first."""

    def __init__(self, name: str, releases: Sequence[Release], session: Session) -> None:
        self._name, self._releases, self._session = name, releases, session
        self._platform = releases[0].platform if releases else ANY_PLATFORM
        #: By position. None stands for a release that could not be read.
        self._facts: dict[int, BuildFacts | None] = {}
        self._names_only = False
        self.failures: list[str] = []
        self.scans = self.bytes_read = 0

    def run(self, earlier: Iterable[Record]) -> list[Record]:
        """What `earlier` says of the same files is kept, and serves as the end of a range."""
        known = {(r.version, digest): r.facts for r in earlier if r.linkage for digest in r.files or [""]}
        for n, release in enumerate(self._releases):
            if kept := next(filter(None, (known.get((release.version, d)) for d in release.digests or [""])), None):
                self._facts[n] = kept
            elif release.is_local or release.version.local:
                self._scan(n)
        bisect(0, len(self._releases) - 1, self._facts, self._scan, self._infer)
        done = ((self._releases[n], facts) for n, facts in sorted(self._facts.items()) if facts)
        return [Record(r.version, r.platform, facts.build, r.digests, facts.linkage) for r, facts in done]

    def with_linkage(self, records: Sequence[Record], earlier: Iterable[Record]) -> list[Record]:
        """Add to records whose builds came from a library's own rule. Only ELF files tell what they link."""
        if not (records and self._platform.startswith("linux")):
            return list(records)
        self._names_only = not self._subject(self._releases[0]).reads_links
        linkages = {(record.version, *record.files): record.linkage for record in self.run(earlier)}
        return [
            dataclasses.replace(record, linkage=linkages.get((record.version, *record.files))) for record in records
        ]

    def record_exports(self, folder: Path) -> None:
        """Add torch's new builds to the folder's table. Any patch release may drop a symbol, so each is read."""
        patterns = self._subject(self._releases[0]).method.exports if self._releases else ()
        if not (patterns and self._platform.startswith("linux")):
            return

        def exported(wheel: WheelReader) -> set[int]:
            reports = wheel.reports([path for path in wheel.contents.sizes if matches(path, *patterns)])
            return {value for report in sound(reports) for value in report.torch_exports}

        known = TorchExports([folder])
        new = {
            build: symbols
            for release in self._releases
            if (build := TorchBuild(release.version, release.platform)) not in known.builds
            if (symbols := self._read(release, exported))
        }
        if new:
            write_exports(folder, {build: known.exported_by(build) for build in known.builds} | new)

    def _infer(self, first: int, last: int) -> bool:
        if common := self._common(first, last):
            self._facts.update((n, self._with_tag(common, n)) for n in range(first + 1, last))
        return bool(common)

    def _scan(self, n: int) -> None:
        def read(wheel: WheelReader) -> BuildFacts:
            if self._names_only:
                return BuildFacts(Build(), linkage_from_names(wheel.contents.sizes, self._session.rules))
            return wheel.facts(self._subject(self._releases[n]))

        if n not in self._facts:
            facts = self._read(self._releases[n], read)
            self._facts[n] = self._with_tag(facts, n) if facts else None
            self.scans += bool(facts)

    def _read(self, release: Release, read: Callable[[WheelReader], T]) -> T | None:
        wheel = self._session.inspector().reader(release.sample.artifact)
        try:
            with wheel:
                return read(wheel)
        except (Fault, Malformed) as error:
            self.failures.append(f"{self._name} {release.version}: {error}")
            return None
        finally:
            self.bytes_read += wheel.bytes_read

    def _subject(self, release: Release) -> Subject:
        return Subject.of_release(self._name, release.version, release.platform, self._session.rules)

    def _with_tag(self, facts: BuildFacts, n: int) -> BuildFacts:
        glibc = max(filter(None, (facts.build.glibc, self._releases[n].tagged_glibc)), default=None)
        return dataclasses.replace(facts, build=dataclasses.replace(facts.build, glibc=glibc))

    def _common(self, first: int, last: int) -> BuildFacts | None:
        """What every release between two can be taken to hold; None if the two give no ground for that."""
        old, new = (self._beyond_tag(n) for n in (first, last))
        if not (old and old.linkage and new and new.linkage) or self._outline(old) != self._outline(new):
            return None
        if not (self._names_only or sizes_agree(self._releases[first : last + 1])):
            return None
        # Symbols that both ends import stay right when the index learns of later releases of torch.
        symbols = tuple(sorted(set(old.linkage.torch_symbols) & set(new.linkage.torch_symbols)))
        if not self._same_torch(symbols, old.linkage.torch_symbols):
            return None
        if not self._same_torch(symbols, new.linkage.torch_symbols):
            return None
        bundles = tuple(name for name in old.linkage.bundles if name in new.linkage.bundles)
        linkage = dataclasses.replace(old.linkage, torch_symbols=symbols, bundles=bundles)
        if not self._names_only:
            linkage = dataclasses.replace(linkage, read_from="neighbours")
        return BuildFacts(dataclasses.replace(old.build, origin="inferred"), linkage)

    def _beyond_tag(self, n: int) -> BuildFacts | None:
        """The facts as inference sees them: their glibc matters only where the wheel's tag understates it."""
        facts = self._facts[n]
        if facts and (self._names_only or facts.build.glibc == self._releases[n].tagged_glibc):
            return dataclasses.replace(facts, build=dataclasses.replace(facts.build, glibc=None))
        return facts

    def _outline(self, facts: BuildFacts) -> object:
        """What a verdict can depend on, torch's symbols aside."""
        linkage, rules = facts.linkage or Linkage(), self._session.rules
        if self._names_only:
            return linkage.supplies
        modules = [(module.sass, module.ptx) for module in linkage.narrower_modules]
        sonames = linkage.links, linkage.requires, linkage.supplies
        variants = list(map(self._outline, linkage.variants))
        flags = linkage.is_plugin, linkage.torch_is_optional
        return facts.build.runtime, reach(facts.build, self._platform, rules), modules, sonames, variants, flags

    def _same_torch(self, some: Sequence[str], all_symbols: Sequence[str]) -> bool:
        """Whether some of an extension's imports say as much as all of them about which torch it loads with."""
        if len(some) == len(all_symbols):
            return True
        loading = self._exports.loading(all_symbols, self._platform)
        return bool(loading) and self._exports.loading(some, self._platform) == loading

    @cached_property
    def _exports(self) -> TorchExports:
        return self._session.index.torch_exports
