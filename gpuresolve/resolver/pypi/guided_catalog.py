"""A catalog that lists releases nearest first, which steers an ordinary solve to the least change."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from gpuresolve.fetch.pypi.metadata import Metadata
from gpuresolve.fetch.session import Session
from gpuresolve.model.build import Runtime
from gpuresolve.model.request import Request
from gpuresolve.requirements.metadata_builder import MetadataBuilder
from gpuresolve.resolver.pypi.catalog import Catalog, Release
from gpuresolve.resolver.pypi.model import Candidate
from gpuresolve.resolver.pypi.pin_dates import moment, released
from gpuresolve.resolver.pypi.solver import Solution
from gpuresolve.resolver.relaxing import ALWAYS_NEWEST, distance, nearest_first
from gpuresolve.util.errors import Refusal
from gpuresolve.util.once import Once

_A_YEAR = timedelta(days=365)


class GuidedCatalog(Catalog):
    def __init__(self, request: Request, session: Session, builder: MetadataBuilder) -> None:
        super().__init__(request, session, builder)
        #: By distribution: the versions that the user asked for.
        self.anchors: dict[str, SpecifierSet] = {}
        #: Unpinned packages are kept near this time.
        self.era: datetime | None = None
        #: A later time for the packages that only later ones need.
        self.later_eras: dict[str, datetime] = {}
        #: The source distributions that failed to build. They are no longer offered.
        self.unbuildable: set[tuple[str, Version]] = set()
        self._cached = Once()

    def newest_first(self, name: str, runtime: Runtime | None) -> Sequence[Release]:
        return super().releases(name, runtime)

    def releases(self, name: str, runtime: Runtime | None) -> Sequence[Release]:
        key = name, runtime, self.anchors.get(name), self._era_of(name)
        return self._cached(key, partial(self._nearest_first, name, runtime))

    def offers(self, name: str, release: Release) -> Sequence[Candidate]:
        """A release whose wheels stop at an older Python seldom compiles on this one, so its source is left out."""
        offers = super().offers(name, release)
        wheels = [offer for offer in offers if offer.is_wheel]
        reasons = {reason.code for wheel in wheels for reason in wheel.incompatibilities}
        is_outdated = "wrong-python" in reasons and self._has_wheels_for_target(name)
        return wheels if is_outdated or (name, release.version) in self.unbuildable else offers

    def metadata(self, candidate: Candidate) -> Metadata:
        try:
            return super().metadata(candidate)
        except Refusal:
            if candidate.is_sdist and not candidate.direct:
                self.unbuildable.add((candidate.name, candidate.public))
            raise

    def steps(self, name: str, version: Version, runtime: Runtime) -> int:
        """How far a version is from the anchor."""
        versions = sorted(release.version for release in self.newest_first(name, runtime))
        return distance(versions, _origin(self.anchors[name], versions), version)

    def is_much_older(self, candidate: Candidate, runtime: Runtime) -> bool:
        """Whether it came out over a year before its anchor."""
        if not candidate.file or candidate.name not in self.anchors:
            return False
        releases = {release.version: release for release in self.newest_first(candidate.name, runtime)}
        return _is_much_older(releases, _origin(self.anchors[candidate.name], list(releases)), candidate.public)

    def follow_later_dependents(self, solution: Solution) -> bool:
        """Give the dependencies of a release that moved past the era its own time. Returns whether any changed."""
        if self.era is None:
            return False
        dependents: dict[str, list[str]] = {}
        for dependent, names in solution.edges.items():
            for name in names - {root.name for root in solution.solver.roots}:
                dependents.setdefault(name, []).append(dependent)
        uploaded = {name: chosen.file and moment(chosen.file.uploaded) for name, chosen in solution.chosen.items()}
        before, is_settled = dict(self.later_eras), False
        while not is_settled:
            is_settled = True
            for name, needers in dependents.items():
                time = min(
                    max(uploaded.get(needer) or self.era, self.later_eras.get(needer, self.era)) for needer in needers
                )
                if time > self.later_eras.get(name, self.era + _A_YEAR / 2):
                    self.later_eras[name], is_settled = time, False
        return self.later_eras != before

    def _era_of(self, name: str) -> datetime | None:
        """A later release of a GPU library has code for later GPUs, and serves the same interface."""
        library = self.library(name)
        if name in ALWAYS_NEWEST or (library and library.role in ("library", "compiler") and not library.runs_on_cpu):
            return None
        return self.later_eras.get(name, self.era)

    def _has_wheels_for_target(self, name: str) -> bool:
        def look() -> bool:
            wheels = [file for release in self.newest_first(name, None) for file in release.files if file.is_wheel]
            return bool(wheels) and self.chooser.choose(wheels, ())[1] is None

        return self._cached(("wheels", name), look)

    def _nearest_first(self, name: str, runtime: Runtime | None) -> list[Release]:
        releases = {release.version: release for release in self.newest_first(name, runtime)}
        anchor, order = self.anchors.get(name), list(releases)
        if (era := self._era_of(name)) and (current := self._current(releases, era)):
            order = _around(releases, current)
        within = [version for version in order if anchor and anchor.contains(version, prereleases=True)]
        if anchor:
            nearest = _around(releases, _origin(anchor, order))
            order = [*within, *(version for version in nearest if version not in within)]
        # Nothing is built from source only because it is near, if a later release has wheels.
        with_wheels = {version for version in order if any(file.is_wheel for file in releases[version].files)}
        latest = max(with_wheels, default=None)
        stays = with_wheels.union(within if len(within) == 1 else ())

        def is_put_off(version: Version) -> bool:
            return bool(latest and version < latest and version not in stays)

        return [releases[version] for version in sorted(order, key=is_put_off)]

    def _current(self, releases: dict[Version, Release], era: datetime) -> Version | None:
        """The newest final release at that time, or the first one after it. None if the index gives no dates."""
        dated = [(version, time) for version, release in releases.items() if (time := released(release))]
        finals = [(version, time) for version, time in dated if not version.is_prerelease]
        existing = [version for version, time in finals if time <= era]
        return max(existing) if existing else min((version for version, _ in finals), default=None)


def _around(releases: Mapping[Version, Release], origin: Version) -> list[Version]:
    """Nearest first, but every later release goes before one that is over a year older."""
    return sorted(nearest_first(releases, origin), key=partial(_is_much_older, releases, origin))


def _is_much_older(releases: Mapping[Version, Release], origin: Version, version: Version) -> bool:
    if version >= origin or not {origin, version} <= releases.keys():
        return False
    then, time = released(releases[origin]), released(releases[version])
    return bool(then and time and then - time > _A_YEAR)


def _origin(anchor: SpecifierSet, versions: Sequence[Version]) -> Version:
    """What distances are counted from: the newest release that the anchor admits, or else its own bound."""
    if admitted := list(anchor.filter(versions, prereleases=True)):
        return max(admitted)
    bounds = []
    for clause in anchor:
        with suppress(InvalidVersion):
            bounds.append(Version(Version(clause.version.removesuffix(".*")).public))
    return max(bounds, default=Version("0"))
