"""Reads a wheel's libraries, by range requests where it is remote, and never the same library twice."""

from __future__ import annotations

import dataclasses
import zipfile
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from gpuresolve.binary.build_facts import Subject
from gpuresolve.binary.evidence import require_readable
from gpuresolve.binary.packages import Member, readable_archive, report_on_members, zip_members
from gpuresolve.binary.report import FileReport
from gpuresolve.binary.wheel_facts import is_binary_name, own_libraries, wheel_facts
from gpuresolve.fetch.facts_cache import FactsCache
from gpuresolve.fetch.pypi.metadata import identity
from gpuresolve.fetch.pypi.remote_wheel import RemoteWheels
from gpuresolve.model.linkage import BuildFacts
from gpuresolve.model.plan import Artifact
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.reporter import Reporter

#: Where a rule names the files that decide, no other is read if it is larger than this when packed.
_LARGEST_SIDE_FILE = 8 << 20


@dataclass(frozen=True)
class Contents:
    """What has been read of one wheel so far. It is cached, so that no library is read twice."""

    #: The sizes of its libraries and kernel files by path, unpacked and packed.
    sizes: dict[str, int]
    packed_sizes: dict[str, int]
    #: The members that were scanned. One that is no binary after all has no report.
    scanned: tuple[str, ...] = ()
    reports: tuple[FileReport, ...] = ()


class WheelReader:
    """Use it in a `with` block. The wheel is opened only for what the cache lacks."""

    def __init__(
        self, wheel: Artifact, wheels: RemoteWheels, cache: FactsCache, reporter: Reporter, *, download: bool
    ) -> None:
        """Without `download`, a server that does not send parts of files is an error."""
        self._wheel, self._wheels, self._download = wheel, wheels, download
        self._cache, self._key, self._reporter, self._open = cache, identity(wheel), reporter, ExitStack()
        #: The packed size of the members that this reader had to scan.
        self.bytes_read = 0

    def __enter__(self) -> WheelReader:
        return self

    def __exit__(self, *error: Any) -> None:
        self._open.__exit__(*error)

    @cached_property
    def archive(self) -> zipfile.ZipFile:
        self._open.enter_context(self._wheels.network.explaining(self._wheel.url))
        archive = self._open.enter_context(self._wheels.open(self._wheel, download=self._download))
        self._open.enter_context(readable_archive(self._wheel.filename))
        return archive

    @cached_property
    def contents(self) -> Contents:
        if cached := self._cache.scanned(Contents, self._key):
            return cached
        entries = [entry for entry in self.archive.infolist() if is_binary_name(entry.filename)]
        sizes = {entry.filename: entry.file_size for entry in entries}
        contents = Contents(sizes, {entry.filename: entry.compress_size for entry in entries})
        self._cache.keep_scanned(self._key, contents)
        return contents

    def libraries(self, subject: Subject) -> list[str]:
        """The paths of the libraries that `facts` reads."""
        packed, method = self.contents.packed_sizes, subject.method
        own = own_libraries(packed, subject)
        if not any(map(method.decisive, own)):
            return own
        return [path for path in own if method.decisive(path) or packed[path] <= _LARGEST_SIDE_FILE]

    def bytes_to_read(self, paths: Collection[str]) -> int:
        return sum(self.contents.packed_sizes[path] for path in set(paths).difference(self.contents.scanned))

    def facts(self, subject: Subject) -> BuildFacts:
        return wheel_facts(require_readable(self.reports(self.libraries(subject))), self.contents.sizes, subject)

    def reports(self, paths: Collection[str]) -> list[FileReport]:
        contents, wanted = self.contents, set(paths)
        if unread := wanted.difference(contents.scanned):
            self._reporter.detail(f"scanning {self._wheel.filename}")
            fresh = report_on_members(
                (member for member in zip_members(self.archive) if member.path in unread), opened=True
            )
            self.bytes_read += sum(self.archive.getinfo(path).compress_size for path in unread)
            scanned = (*contents.scanned, *sorted(unread))
            self.contents = dataclasses.replace(contents, scanned=scanned, reports=(*contents.reports, *fresh))
            # A library that did not read may have been damaged on its way here.
            if not any(report.error for report in fresh):
                self._cache.keep_scanned(self._key, self.contents)
        return sorted(
            (report for report in self.contents.reports if report.path in wanted), key=lambda report: report.path
        )

    def reports_on(self, members: Sequence[Member]) -> list[FileReport]:
        """Like `reports`, for members of `archive` that need not all be libraries."""
        listed = self.contents.sizes
        others = report_on_members((member for member in members if member.path not in listed), opened=False)
        return [*self.reports([member.path for member in members if member.path in listed]), *others]
