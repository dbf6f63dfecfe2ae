"""The catalog for `--relax`. It orders releases by their distance from a pin, or from the time of the pins."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from itertools import chain
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuresolve.fetch.pypi.listing import Release
from gpuresolve.fetch.pypi.metadata import Metadata
from gpuresolve.model.build import Runtime
from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.model import Candidate
from gpuresolve.resolver.pypi.releases import current_at, deferred
from gpuresolve.resolver.pypi.solver import Solution
from gpuresolve.resolver.relaxing import ALWAYS_NEWEST, Pin, nearest_first
from gpuresolve.util.errors import Refusal

_A_YEAR = timedelta(days=365)


class RelaxCatalog(Catalog):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        #: By distribution: the versions that the user asked for.
        self.pinned: dict[str, SpecifierSet] = {}
        #: Unpinned packages are kept near this time.
        self.era: datetime | None = None
        #: A later time for the packages that only later ones need.
        self.later_eras: dict[str, datetime] = {}
        #: The source distributions that failed to build. They are no longer offered.
        self.unbuildable: set[tuple[str, Version]] = set()

    def order(self, name: str, runtime: Runtime, releases: Iterable[Release]) -> Iterable[Release]:
        """Those within the pin go first, then the nearest to it. Where the pin leaves a choice, the era decides."""
        releases = list(releases)
        if len(releases) < 2:
            return releases
        order: Iterable[Release] = releases
        if (era := self._era_of(name)) and (current := self._current(name, runtime, era)):
            order = self._around(current, releases, name, runtime)
        within: frozenset[Version] = frozenset()
        if name in self.pinned:
            pin = self.pin(name, runtime)
            within = frozenset(pin.admitted)
            rest = (release for release in releases if release.version not in within)
            outside = self._around(pin.origin, rest, name, runtime)
            order = chain((release for release in order if release.version in within), outside)
        # Nothing is built from source only because it is near, if a later release has wheels.
        latest = next((release.version for release in self.releases(name, runtime) if _has_wheels(release)), None)

        def is_needless_build(release: Release) -> bool:
            is_older = latest is not None and release.version < latest
            return is_older and within != {release.version} and not _has_wheels(release)

        return deferred(order, is_needless_build)

    def pin(self, name: str, runtime: Runtime) -> Pin:
        specifier, versions = self.pinned[name], self._by_version(name, runtime)
        admitted = self.once(("pin", name, runtime, specifier), lambda: [*specifier.filter(versions, prereleases=True)])
        return Pin(str(specifier), versions, admitted)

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

    def is_much_older(self, candidate: Candidate, runtime: Runtime) -> bool:
        """Whether it came out over a year before its pin."""
        if not candidate.is_listed or candidate.name not in self.pinned:
            return False
        releases = self._by_version(candidate.name, runtime)
        return _is_much_older(releases.get(self.pin(candidate.name, runtime).origin), releases[candidate.public])

    def follow_later_dependents(self, solution: Solution) -> bool:
        """Give the dependencies of a release that moved past the era its own time. Returns whether any changed."""
        if self.era is None:
            return False
        dependents: dict[str, list[str]] = {}
        for dependent, names in solution.graph.items():
            for name in names - solution.requested:
                dependents.setdefault(name, []).append(dependent)
        uploaded = {name: chosen.uploaded for name, chosen in solution.chosen.items()}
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
        """The time to keep a package near. A GPU library has none, since later GPUs need its later releases."""
        library = self.library(name)
        if name in ALWAYS_NEWEST or (library and library.role in ("library", "compiler") and not library.runs_on_cpu):
            return None
        return self.later_eras.get(name, self.era)

    def _has_wheels_for_target(self, name: str) -> bool:
        def look() -> bool:
            wheels = [file for release in self.releases(name, None) for file in release.files if file.is_wheel]
            return bool(wheels) and self.chooser.choose(wheels, ())[1] is None

        return self.once(("wheels", name), look)

    def _by_version(self, name: str, runtime: Runtime) -> Mapping[Version, Release]:
        releases = self.releases(name, runtime)
        return self.once(("by version", name, runtime), lambda: {release.version: release for release in releases})

    def _current(self, name: str, runtime: Runtime, era: datetime) -> Version | None:
        """The newest final release at that time, or the first one after it. None if the index gives no dates."""
        releases = self.releases(name, runtime)
        finals = (release for release in reversed(releases) if not release.version.is_prerelease)
        dated = (release.version for release in finals if release.uploaded)
        return self.once(("current", name, runtime, era), lambda: current_at(era, releases) or next(dated, None))

    def _around(self, origin: Version, releases: Iterable[Release], name: str, runtime: Runtime) -> Iterable[Release]:
        """Nearest first, but every later release goes before one that is over a year older."""
        by_version, wanted = self._by_version(name, runtime), {release.version: release for release in releases}
        nearest = self.once(("nearest", name, runtime, origin), partial(nearest_first, by_version, origin))
        return deferred(filter(None, map(wanted.get, nearest)), partial(_is_much_older, by_version.get(origin)))


def _has_wheels(release: Release) -> bool:
    return any(file.is_wheel for file in release.files)


def _is_much_older(origin: Release | None, release: Release) -> bool:
    if origin is None or release.version >= origin.version:
        return False
    return bool(origin.uploaded and release.uploaded and origin.uploaded - release.uploaded > _A_YEAR)
