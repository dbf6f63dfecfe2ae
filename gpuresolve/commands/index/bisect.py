"""Measures as few of a project's releases as it can: the ends of a range, and its middle if they differ."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace

from packaging.version import Version

from gpuresolve.binary.build_facts import Subject
from gpuresolve.binary.evidence import Evidence, collect_evidence
from gpuresolve.binary.packages import zip_members
from gpuresolve.binary.region import Malformed
from gpuresolve.binary.vendors.cuda import FUTURE_SM, known_sm
from gpuresolve.commands.index.releases import Release
from gpuresolve.commands.session import Session
from gpuresolve.compat.vendors.cuda import ptx_compiles, sass_runs
from gpuresolve.fetch.facts_cache import FactsCache
from gpuresolve.fetch.pypi.metadata import identity
from gpuresolve.model.build import Build, Runtime
from gpuresolve.model.linkage import BuildFacts, Linkage
from gpuresolve.rules.index import ANY_PLATFORM, Record
from gpuresolve.util.errors import Fault

#: Coverage can change and change back. A wheel this much smaller or larger than both ends is a sign of that.
SIZE_TOLERANCE = 1.25
#: CentOS 7's. Differences below it concern almost no one, and are not worth a download.
_OLDEST_GLIBC = Version("2.17")


def _shipped(version: Version, shipped_with: Mapping[Version, Runtime]) -> Runtime | None:
    """A patch that no toolkit pins belongs to the one before. Its binary misleads: cuBLAS 13.8 is compiled by 13.0."""
    earlier = [pinned for pinned in shipped_with if pinned <= version]
    return shipped_with[max(earlier)] if earlier else None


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


class Bisection(ABC):
    """Finds the facts of one project's releases on one platform. Releases come oldest first, and go by position."""

    def __init__(self, name: str, releases: Sequence[Release], session: Session) -> None:
        self._releases, self._session = releases, session
        self._name, self._platform = name, releases[0].platform if releases else ANY_PLATFORM
        self._subjects = [Subject.of_release(name, each.version, each.platform, session.rules) for each in releases]
        #: None stands for a release that could not be read.
        self._facts: dict[int, BuildFacts | None] = {}
        self.failures: list[str] = []
        self.scans = 0

    def run(self, earlier: Iterable[Record]) -> list[Record]:
        """What `earlier` says of the same files is kept, and serves as the end of a range."""
        known = {(record.version, digest): record.facts for record in earlier for digest in record.files or [""]}
        for n, release in enumerate(self._releases):
            if kept := next(filter(None, (known.get((release.version, key)) for key in release.digests or [""])), None):
                self._facts[n] = kept
            elif release.is_local or release.version.local:
                self._scan(n)
            else:
                self._probe(n)
        bisect(0, len(self._releases) - 1, self._facts, self._scan, self._infer)
        return [
            Record(release.version, release.platform, facts.build, release.digests, facts.linkage)
            for n, release in enumerate(self._releases)
            if (facts := self._facts.get(n))
        ]

    def _probe(self, n: int) -> None:  # noqa: B027
        """Learn what can be had of a release without a scan."""

    @abstractmethod
    def _scan(self, n: int) -> None:
        """Read a release's binaries, unless its facts are known."""

    @abstractmethod
    def _common(self, old: BuildFacts, new: BuildFacts, first: int, last: int) -> BuildFacts | None:
        """What every release between two can be taken to hold; None if the two give no ground for that."""

    def _infer(self, first: int, last: int) -> bool:
        old, new = (self._without_tagged_glibc(n) for n in (first, last))
        common = self._common(old, new, first, last) if old and new else None
        if common:
            for n in range(first + 1, last):
                self._keep(n, replace(common.build, origin="inferred"), common.linkage)
        return bool(common)

    def _keep(self, n: int, build: Build, linkage: Linkage | None = None) -> None:
        glibc = max(filter(None, (build.glibc, self._releases[n].tagged_glibc)), default=None)
        self._facts[n] = BuildFacts(replace(build, glibc=glibc), linkage)

    def _without_tagged_glibc(self, n: int) -> BuildFacts | None:
        """For inference, a release's glibc matters only where its wheel's tag understates it."""
        facts = self._facts[n]
        is_tagged = facts and facts.build.glibc == self._releases[n].tagged_glibc
        return replace(facts, build=replace(facts.build, glibc=None)) if facts and is_tagged else facts

    def _served_gpus(self, build: Build) -> object:
        """Builds compare by the GPUs that they serve. Extra code for sm_86 beside sm_80's makes no difference."""
        rules = self._session.rules
        devices = [*known_sm(self._platform, rules), FUTURE_SM]
        native = {sm for sm in devices for code in build.sass if sass_runs(code, sm, build.runtime, rules)}
        compiled = {sm for sm in devices for code in build.ptx if ptx_compiles(code, sm)}
        glibc = max(build.glibc or _OLDEST_GLIBC, _OLDEST_GLIBC)
        return native, compiled - native, build.gfx, build.archs, build.compilers, glibc

    def _sizes_agree(self, first: int, last: int) -> bool:
        sizes = [release.sample.size or 1 for release in self._releases[first : last + 1]]
        least, most = sorted((sizes[0], sizes[-1]))
        return all(least / SIZE_TOLERANCE <= size <= most * SIZE_TOLERANCE for size in sizes)

    def _fail(self, n: int, error: Exception) -> None:
        self.failures.append(f"{self._name} {self._releases[n].version}: {error}")


class RuleBisection(Bisection):
    """Finds the builds of a library by the method that its rule gives."""

    def __init__(
        self, name: str, releases: Sequence[Release], shipped_with: Mapping[Version, Runtime], session: Session
    ) -> None:
        super().__init__(name, releases, session)
        #: The runtimes that are known exactly without a scan.
        self._runtimes = {
            n: runtime for n, each in enumerate(releases) if (runtime := _shipped(each.version, shipped_with))
        }

    def _probe(self, n: int) -> None:
        """Read what the release says of itself, which costs a request or two."""
        subject = self._subjects[n]
        if build := subject.build_from_name():
            self._keep(n, build)
        elif subject.method.clues and (evidence := self._evidence(n, deep=False)):
            if not (evidence.declares_coverage or evidence.scanned):
                self._runtimes |= {n: evidence.declared.runtime} if evidence.declared.runtime else {}
            elif build := subject.build_from(evidence):
                self._keep(n, build)
            else:
                self._facts[n] = None

    def _scan(self, n: int) -> None:
        if n not in self._facts and (evidence := self._evidence(n, deep=True)):
            self.scans += 1
            subject = self._subjects[n]
            self._keep(n, subject.build_from(evidence) or Build(subject.implied, origin="inferred"))

    def _keep(self, n: int, build: Build, linkage: Linkage | None = None) -> None:
        super()._keep(n, replace(build, runtime=self._runtimes.get(n, build.runtime)))

    def _common(self, old: BuildFacts, new: BuildFacts, first: int, last: int) -> BuildFacts | None:
        runtime, known = old.build.runtime, [self._runtimes.get(n) for n in range(first + 1, last)]
        if not runtime or self._served_gpus(old.build) != self._served_gpus(new.build):
            return None
        if not self._sizes_agree(first, last) or any(inner and inner.line != runtime.line for inner in known):
            return None
        if runtime == new.build.runtime or all(known):
            return old
        # Any minor release will do for such a library, so it is not worth a download to learn which.
        library, implied = self._subjects[first].library, self._subjects[first].implied
        by_name = library and not library.exact and implied and implied == self._subjects[last].implied
        return BuildFacts(replace(old.build, runtime=implied)) if by_name else None

    def _evidence(self, n: int, *, deep: bool) -> Evidence | None:
        """Kept in the cache, so that a run that was interrupted, or a change of rule, downloads nothing again."""
        artifact, method, session = self._releases[n].sample.artifact, self._subjects[n].method, self._session
        method = replace(method, files=method.sample or method.files)

        def read() -> Evidence:
            session.reporter.detail(f"{'scanning' if deep else 'probing'} {artifact.filename}")
            with session.inspector().reader(artifact) as wheel:
                evidence = collect_evidence(zip_members(wheel.archive), method, deep=deep, read=wheel.reports_on)
            reports = (replace(report, torch_exports=()) for report in evidence.reports)
            return replace(evidence, reports=tuple(reports))

        try:
            return FactsCache(session.rules, session.cache_dir).remembered(Evidence, (identity(artifact), deep), read)
        except (Fault, Malformed) as error:
            self._fail(n, error)
            self._facts[n] = None
            return None
