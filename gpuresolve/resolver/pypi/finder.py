"""The candidates for a package within one runtime, in the order that they should be tried."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import field, replace

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.compat import unavailable
from gpuresolve.compat.policy import Decision
from gpuresolve.compat.stand_in import can_stand_in, stand_ins
from gpuresolve.fetch.pypi.listing import Release
from gpuresolve.model.build import Runtime
from gpuresolve.requirements.stacks import expand_stacks
from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.decisions import Decisions
from gpuresolve.resolver.pypi.model import ANY_VERSION, Candidate, Requirement, RuntimeFork, names_a_prerelease
from gpuresolve.resolver.pypi.mpi import mpi_stand_ins
from gpuresolve.resolver.pypi.releases import ReleaseOrder, deferred, within_bounds
from gpuresolve.resolver.pypi.stepping_back import StepBack
from gpuresolve.resolver.upgrades import Upgrades
from gpuresolve.rules.libraries import Library
from gpuresolve.rules.measure import method_of
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import Unreachable
from gpuresolve.util.lenient import bounds_in

_PREFETCHED_PRERELEASES = 16


@dataclass(frozen=True)
class _Query:
    name: str
    requirements: Sequence[Requirement]
    specifier: SpecifierSet
    library: Library | None
    #: Candidates that do not fit, to be used only if none does.
    fallbacks: list[Candidate] = field(default_factory=list)
    step_back: StepBack = field(default_factory=StepBack)

    @property
    def requested(self) -> bool:
        return any(requirement.requested and not requirement.from_frozen_list for requirement in self.requirements)

    @property
    def from_source(self) -> bool:
        return bool(self.library and self.library.from_source)

    def admits(self, release: Release) -> bool:
        if not self.specifier or release.version in self.specifier:
            return True
        labelled = (file.version for file in release.files if "+" in file.version) if "+" in str(self.specifier) else ()
        return any(version in self.specifier for version in labelled)


class Finder:
    def __init__(
        self,
        catalog: Catalog,
        decisions: Decisions,
        constraints: Mapping[str, Sequence[Requirement]],
        order: ReleaseOrder | None,
    ) -> None:
        self._order = order
        self._catalog, self._decisions, self._constraints = catalog, decisions, constraints
        self._settings = catalog.settings
        self._upgrades = Upgrades(catalog.settings, catalog.rules)
        #: Among the builds of one version, those for this runtime go first.
        self.preferred_runtime: Runtime | None = None
        #: Told of the pre-releases of a library that are about to be tried. The variant index has none of them.
        self.on_prereleases: Callable[[str, Sequence[Release]], None] | None = None
        #: Whether a package was looked for whose files differ between runtimes.
        self.used_runtime = False

    @property
    def fork(self) -> RuntimeFork:
        return self._decisions.fork

    def matches(self, name: str, requirements: Sequence[Requirement]) -> Iterator[Candidate]:
        """Yield lazily: an index is asked only if nothing installed fits, and a release is checked when reached."""
        query = self._query(name, requirements)
        if exact := next((requirement.candidate for requirement in requirements if requirement.candidate), None):
            if all(requirement.accepts(exact) for requirement in query.requirements):
                yield exact
            return
        seen = set()
        explicit = self._explicit_candidate(query)
        fitting = self._usable([explicit], query) if explicit else self._from_all_sources(query)
        # The fallbacks are collected while `fitting` is consumed.
        for candidate in itertools.chain(fitting, query.fallbacks):
            if candidate not in seen:
                seen.add(candidate)
                yield candidate

    def best(self, requirement: Requirement) -> Candidate | None:
        """Return the candidate that a requirement would get if nothing else mattered."""
        return None if requirement.incompatibility else next(self.matches(requirement.name, [requirement]), None)

    def best_unless_direct(self, requirement: Requirement) -> Candidate | None:
        """As `best`, but None for a package that is given by URL, whose metadata may take a build."""
        return None if requirement.name in self._catalog.request.direct else self.best(requirement)

    def likely_wheels(self, newer: Candidate, requirements: Sequence[Requirement]) -> Iterator[Candidate]:
        """Yield a wheel of each release before `newer` that nothing known rules out. Nothing more is fetched."""
        query = self._query(newer.name, requirements)
        for release in self._catalog.releases(newer.name, self.fork.wanted):
            is_alike = newer.version.is_prerelease or not release.version.is_prerelease
            if release.version < newer.public and is_alike and query.admits(release):
                wheels = (offer for offer in self._catalog.offers(newer.name, release) if offer.is_wheel)
                fitting = (wheel for wheel in wheels if not self._decisions.checked(wheel).incompatibilities)
                yield from itertools.islice(fitting, 1)

    def all_builds(
        self, name: str, requirements: Sequence[Requirement], runtimes: Iterable[Runtime] = ()
    ) -> list[Candidate]:
        """Return every build in range with its incompatibilities, newest first. Explanations use this."""
        query = self._query(name, requirements)
        if (explicit := self._explicit_candidate(query)) is not None:
            return [self._decisions.checked(self._catalog.with_cached_facts(explicit))]
        if self._local_only(query):
            fallback = Candidate(name, Version("0"), "local", incompatibilities=(unavailable.NotLocal(),))
            return [self._decisions.checked(stand_in) for stand_in in self._stand_ins(query)] or [fallback]
        checked: dict[Candidate, Candidate] = {}
        for runtime in runtimes or [self.fork.wanted]:
            for release in next(filter(None, map(list, self._tiers(query, runtime))), []):
                offers = self._catalog.offers(name, release)
                for offer in [offer for offer in offers if offer.is_wheel] or offers:
                    if offer.version in query.specifier:
                        known = self._with_source_policy(self._catalog.with_cached_facts(offer), query)
                        checked[offer] = query.step_back.checked(self._decisions.checked(known))
                        query.step_back.note(checked[offer])
        return sorted(checked.values(), key=lambda candidate: candidate.public, reverse=True)

    def _query(self, name: str, requirements: Sequence[Requirement]) -> _Query:
        self.used_runtime = self.used_runtime or self._catalog.indexes.has_vendor(name)
        requirements = [*requirements, *self._constraints.get(name, ())]
        specifiers = [requirement.specifier for requirement in requirements if requirement.specifier]
        specifier = functools.reduce(operator.and_, specifiers) if specifiers else ANY_VERSION
        return _Query(name, requirements, specifier, self._catalog.library(name))

    def _explicit_candidate(self, query: _Query) -> Candidate | None:
        """The only candidate of a package that conda owns, or that is given by URL."""
        installed = self._catalog.installed.get(query.name)
        if installed and installed.fixed:
            return self._catalog.installed_candidate(installed)
        sources = (requirement.direct for requirement in query.requirements)
        source = self._catalog.request.direct.get(query.name) or next(filter(None, sources), None)
        return self._catalog.direct_candidate(query.name, source) if source else None

    def _from_all_sources(self, query: _Query) -> Iterator[Candidate]:
        installed = self._catalog.installed.get(query.name)
        stands_in = bool(installed and installed.version.local == "local")
        already_installed = [self._catalog.installed_candidate(installed)] if installed and not stands_in else []
        upgrading = (self._settings.upgrade and query.requested) or query.name in self._upgrades
        local = functools.cache(lambda: list(self._usable(self._stand_ins(query), query))) if query.library else list
        yield from self._usable(mpi_stand_ins(query.name, self._catalog), query)
        if not upgrading or self._local_only(query):
            yield from self._usable(already_installed, query)
        if stands_in or self._settings.prefers_local:
            yield from local()
        if self._local_only(query):
            return
        try:
            yield from self._from_indexes(query, list(self._usable(already_installed, query)) if upgrading else [])
        except Unreachable:
            if not local():
                raise
        yield from local()

    def _from_indexes(self, query: _Query, kept: list[Candidate]) -> Iterator[Candidate]:
        """`kept` is the installed build under `--upgrade`, which only a newer release goes before."""
        for tier in self._tiers(query, self.fork.wanted):
            has_candidates = False
            for candidate in self._from_releases(self._preferred_first(tier, query), query):
                if kept and candidate.public <= kept[0].public:
                    yield kept.pop()
                has_candidates = True
                yield candidate
            if has_candidates or query.fallbacks:
                break
        yield from kept

    def _tiers(self, query: _Query, runtime: Runtime) -> Iterator[Iterable[Release]]:
        """Final releases, then pre-releases. The next tier is used only if the last has nothing that fits."""
        releases = within_bounds(self._catalog.releases(query.name, runtime), query.specifier)
        if query.library and (since := self._since(query.name, query.library)):
            recent = [release for release in releases if release.version >= since]
            releases = recent if any(map(query.admits, recent)) else releases
        if self._settings.pre or names_a_prerelease(query.specifier):
            yield filter(query.admits, releases)
        else:
            yield (release for release in releases if not release.version.is_prerelease and query.admits(release))
            prereleases = [release for release in releases if release.version.is_prerelease and query.admits(release)]
            if query.library and any(not release.version.is_prerelease for release in releases):
                # NVIDIA reserves its names with a 0.0.0a0 for all platforms, which would hide why the others fail.
                prereleases = [release for release in prereleases if any(release.version.release)]
            if query.library and self.on_prereleases:
                self.on_prereleases(query.name, prereleases[:_PREFETCHED_PRERELEASES])
            yield prereleases

    def _since(self, name: str, library: Library) -> Version | None:
        """The oldest release to try. Beside an older pin of its framework, or in its place, any measured one is."""
        catalog, key = self._catalog, self._catalog.library_key(name)
        if library.since and (library.follows or key) in catalog.once("old pins", lambda: _with_old_pins(catalog)):
            return method_of(name, key, catalog.rules).since or library.since
        return library.since

    def _preferred_first(self, releases: Iterable[Release], query: _Query) -> Iterable[Release]:
        locked = self._catalog.request.preferred.get(query.name)
        if self._order:
            releases = self._order(query.name, self.fork.wanted, releases)
        for preferred in filter(None, (requirement.preferred for requirement in query.requirements)):
            releases = sorted(releases, key=lambda release: release.version not in preferred)
        if locked is None:
            return releases
        public = Version(locked.public)
        return deferred(releases, lambda release: release.version != public)

    def _from_releases(self, releases: Iterable[Release], query: _Query) -> Iterator[Candidate]:
        """Wheels, and source distributions where there is no other way to get a release as new.

        Building is slow and runs the package's code, so backtracking never builds its way through old releases.
        """
        has_candidates, unbuilt = False, []
        for release in releases:
            offers = self._catalog.offers(query.name, release)
            if self.preferred_runtime:
                offers = sorted(offers, key=lambda offer: offer.runtime != self.preferred_runtime)
            wheels = [offer for offer in offers if offer.is_wheel]
            sources = [self._with_source_policy(offer, query) for offer in offers if not offer.is_wheel]
            if wheels:
                unbuilt += sources
            buildable = [] if has_candidates and not query.from_source else sources
            for candidate in self._usable(wheels or buildable, query):
                if not has_candidates and not wheels:
                    # Something has to be built anyway, so a newer release whose wheels do not fit goes first.
                    yield from itertools.islice(self._usable(unbuilt, query), 1)
                has_candidates = True
                yield candidate
        if not has_candidates:
            yield from itertools.islice(self._usable(unbuilt, query), 1)

    def _usable(self, candidates: Iterable[Candidate], query: _Query) -> Iterator[Candidate]:
        pinned = any(requirement.is_pin for requirement in query.requirements)
        required_by_allowed = any(requirement.required_by_allowed for requirement in query.requirements)
        allows_any_minor = any(requirement.allows_any_minor for requirement in query.requirements)
        decide = functools.partial(
            self._decisions.decide, requested=query.requested, pinned=pinned, required_by_allowed=required_by_allowed
        )
        for offer in candidates:
            if all(requirement.accepts(offer) for requirement in query.requirements):
                if query.fallbacks and query.step_back.is_too_old(offer):
                    yield from query.fallbacks
                    query.fallbacks.clear()
                candidate = self._checked(offer, query, decide, any_minor=allows_any_minor)
                query.step_back.note(candidate)
                if (decision := decide(candidate)).is_rejected:
                    continue
                if self._decisions.is_last_resort(candidate, decision) and not query.step_back.is_too_old(offer):
                    query.fallbacks.append(candidate)
                elif all(requirement.accepts(candidate) for requirement in query.requirements):
                    yield candidate

    def _checked(
        self, offer: Candidate, query: _Query, decide: Callable[[Candidate], Decision], *, any_minor: bool
    ) -> Candidate:
        """Return the offer with its incompatibilities. Its binaries are read only if known facts do not reject it."""
        if query.requirements and all(requirement.unused for requirement in query.requirements):
            return replace(offer, build=None, linkage=None, basis=offer.known_basis, inferred_from=None)
        if offer.basis is None:
            if decide(candidate := self._decisions.checked(offer, any_minor=any_minor)).is_rejected:
                return candidate
            if not query.step_back.is_worth_probing(offer):
                return offer.with_incompatibilities(unavailable.NotChecked())
        return query.step_back.checked(self._decisions.checked(self._catalog.inspected(offer), any_minor=any_minor))

    def _with_source_policy(self, offer: Candidate, query: _Query) -> Candidate:
        """Rule out a GPU library's source distribution, which is either a placeholder or a build of hours."""
        is_gpu = query.library and not query.library.is_neutral(query.name)
        if offer.is_sdist and is_gpu and not query.from_source:
            return offer.with_incompatibilities(unavailable.SourceOnly())
        return offer

    def _local_only(self, query: _Query) -> bool:
        key = self._catalog.library_key(query.name)
        return bool(key and self._settings.local == "only" and can_stand_in(key, self._catalog.rules))

    def _stand_ins(self, query: _Query) -> list[Candidate]:
        targets = self._catalog.request.targets
        if not query.library or self._settings.local == "never" or not all(target.local for target in targets):
            return []
        available = stand_ins(query.name, query.specifier, self.fork.runtime, targets, self._catalog.rules)
        return [
            Candidate(query.name, local.version, local.library.path, stand_in=local, build=local.library.build)
            for local in available
        ]


def _with_old_pins(catalog: Catalog) -> set[str | None]:
    """The keys of the libraries that the request keeps below their `since`. An extension counts as its framework."""
    keys = set()
    for parsed in expand_stacks((*catalog.request.requirements, *catalog.request.constraints), catalog.rules):
        name = canonicalize_name(parsed.name)
        if (library := catalog.library(name)) and (since := library.since):
            highest = max(bounds_in(str(parsed.specifier)), default=since)
            if highest <= since and not any(parsed.specifier.filter([since, Version(f"{since.major + 1}")])):
                keys.add(library.follows or catalog.library_key(name))
    return keys
