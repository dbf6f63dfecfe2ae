"""Measures as few of a project's releases as it can: the ends of a range, and its middle if they differ."""

import dataclasses
from collections.abc import Callable, Container, Iterable, Mapping, Sequence

from packaging.version import Version

from gpuresolve.binary.build_facts import Subject
from gpuresolve.binary.evidence import Evidence, gather
from gpuresolve.binary.packages import zip_members
from gpuresolve.binary.region import Malformed
from gpuresolve.binary.vendors.cuda import FUTURE_SM, known_sm
from gpuresolve.commands.index.releases import Release
from gpuresolve.commands.session import Session
from gpuresolve.compat.vendors.cuda import ptx_compiles, sass_runs
from gpuresolve.fetch.facts_cache import FactsCache
from gpuresolve.fetch.pypi.metadata import identity
from gpuresolve.model.build import Build, Runtime
from gpuresolve.rules.index import Record
from gpuresolve.rules.loader import Rules
from gpuresolve.util.errors import Fault

#: Coverage can change and change back. A wheel this much smaller or larger than both ends is a sign of that.
SIZE_TOLERANCE = 1.25
#: CentOS 7's. Differences below it concern almost no one, and are not worth a download.
_OLDEST_GLIBC = Version("2.17")


def _shipped(version: Version, shipped_with: Mapping[Version, Runtime]) -> Runtime | None:
    """A patch that no toolkit pins belongs to the one before. Its binary misleads: cuBLAS 13.8 is compiled by 13.0."""
    earlier = [pinned for pinned in shipped_with if pinned <= version]
    return shipped_with[max(earlier)] if earlier else None


def reach(build: Build, platform: str, rules: Rules) -> object:
    """Builds compare by the GPUs that they serve. Extra code for sm_86 beside sm_80's makes no difference."""
    devices = [*known_sm(platform, rules), FUTURE_SM]
    native = {sm for sm in devices for code in build.sass if sass_runs(code, sm, build.runtime, rules)}
    compiled = {sm for sm in devices for code in build.ptx if ptx_compiles(code, sm)}
    glibc = max(build.glibc or _OLDEST_GLIBC, _OLDEST_GLIBC)
    return native, compiled - native, build.gfx, build.archs, build.compilers, glibc


def sizes_agree(releases: Sequence[Release]) -> bool:
    sizes = [release.sample.size or 1 for release in releases]
    least, most = sorted((sizes[0], sizes[-1]))
    return all(least / SIZE_TOLERANCE <= size <= most * SIZE_TOLERANCE for size in sizes)


def bisect(
    first: int, last: int, known: Container[int], scan: Callable[[int], object], infer: Callable[[int, int], bool]
) -> None:
    """Settle the releases at positions `first` to `last` with few scans.

    `scan` reads one release unless it is `known`. `infer` fills in the releases between two that have been read, or
    says that the two give no ground for that. A release that is already known splits a range at no cost.
    """
    if last < first:
        return
    scan(first)
    scan(last)
    between = range(first + 1, last)
    anchors = [n for n in between if n in known]
    if len(anchors) == len(between) or (not anchors and infer(first, last)):
        return
    middle = (anchors or between)[len(anchors or between) // 2]
    bisect(first, middle, known, scan, infer)
    bisect(middle, last, known, scan, infer)


class BuildSurvey:
    """The builds of a library that has a rule, on one platform."""

    def __init__(
        self, name: str, releases: Sequence[Release], shipped_with: Mapping[Version, Runtime], session: Session
    ) -> None:
        self._name, self._releases, self._session = name, releases, session
        self._subjects = [Subject.of_release(name, r.version, r.platform, session.rules) for r in releases]
        #: Runtimes that are known exactly without a scan, by position.
        self._runtimes = {n: runtime for n, r in enumerate(releases) if (runtime := _shipped(r.version, shipped_with))}
        self._builds: dict[int, Build | None] = {}
        self.failures: list[str] = []
        self.scans = 0

    def run(self, earlier: Iterable[Record]) -> list[Record]:
        """What `earlier` says of the same files is kept, and serves as the end of a range."""
        known = {(record.version, digest): record.build for record in earlier for digest in record.files or [""]}
        for n, release in enumerate(self._releases):
            if kept := next(filter(None, (known.get((release.version, d)) for d in release.digests or [""])), None):
                self._builds[n] = kept
            elif release.is_local or release.version.local:
                self._scan(n)
            else:
                self._ask(n)
        bisect(0, len(self._releases) - 1, self._builds, self._scan, self._infer)
        done = ((self._releases[n], build) for n, build in self._builds.items() if build)
        return [Record(release.version, release.platform, build, release.digests) for release, build in done]

    def _ask(self, n: int) -> None:
        """Take the release's own word, which costs a request or two."""
        subject = self._subjects[n]
        if subject.method.clues and not subject.without_reading():
            evidence = self._evidence(n, deep=False)
            if evidence and (evidence.tells_coverage or evidence.scanned):
                self._keep(n, subject.verdict(evidence))
            elif evidence and evidence.told.runtime:
                self._runtimes[n] = evidence.told.runtime
        elif build := subject.without_reading():
            self._keep(n, build)

    def _scan(self, n: int) -> None:
        if n not in self._builds and (evidence := self._evidence(n, deep=True)):
            self.scans += 1
            subject = self._subjects[n]
            self._keep(n, subject.verdict(evidence) or Build(subject.implied, origin="inferred"))

    def _keep(self, n: int, build: Build | None) -> None:
        if build:
            glibc = max(filter(None, (build.glibc, self._releases[n].tagged_glibc)), default=None)
            build = dataclasses.replace(build, runtime=self._runtimes.get(n, build.runtime), glibc=glibc)
        self._builds[n] = build

    def _infer(self, first: int, last: int) -> bool:
        common = self._common(first, last)
        for n in range(first + 1, last) if common else ():
            self._keep(n, common)
        return bool(common)

    def _common(self, first: int, last: int) -> Build | None:
        """What every release between two can be taken to hold; None if the two give no ground for that."""
        old, new = (self._beyond_tag(n) for n in (first, last))
        if not (old and old.runtime and new) or self._reach(old) != self._reach(new):
            return None
        if not sizes_agree(self._releases[first : last + 1]):
            return None
        told = [self._runtimes.get(n) for n in range(first + 1, last)]
        if any(runtime and runtime.line != old.runtime.line for runtime in told):
            return None
        if old.runtime == new.runtime or all(told):
            return old
        # Any minor release will do for such a library, so it is not worth a download to learn which.
        library, implied = self._subjects[first].library, self._subjects[first].implied
        by_name = library and not library.exact and implied and implied == self._subjects[last].implied
        return dataclasses.replace(old, runtime=implied) if by_name else None

    def _reach(self, build: Build) -> object:
        return reach(build, self._releases[0].platform, self._session.rules)

    def _beyond_tag(self, n: int) -> Build | None:
        """A build as inference sees it: its glibc matters only where the wheel's tag understates it."""
        build = self._builds[n]
        if build is None:
            return None
        glibc = None if build.glibc == self._releases[n].tagged_glibc else build.glibc
        return dataclasses.replace(build, glibc=glibc, origin="inferred")

    def _evidence(self, n: int, *, deep: bool) -> Evidence | None:
        """Kept in the cache, so that a run that was interrupted, or a change of rule, downloads nothing again."""
        artifact, method, session = self._releases[n].sample.artifact, self._subjects[n].method, self._session
        method = dataclasses.replace(method, files=method.sample or method.files)

        def read() -> Evidence:
            session.reporter.detail(f"{'scanning' if deep else 'probing'} {artifact.filename}")
            with session.inspector().reader(artifact) as wheel:
                evidence = gather(zip_members(wheel.archive), method, deep=deep, read=wheel.reports_on)
            reports = (dataclasses.replace(report, torch_exports=()) for report in evidence.reports)
            return dataclasses.replace(evidence, reports=tuple(reports))

        try:
            return FactsCache(session.rules, session.cache_dir).remembered(Evidence, (identity(artifact), deep), read)
        except (Fault, Malformed) as error:
            self.failures.append(f"{self._name} {self._releases[n].version}: {error}")
            self._builds[n] = None
            return None
