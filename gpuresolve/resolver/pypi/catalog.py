"""The releases, files and metadata that the indexes have for a request's platform.

The solves of all runtimes and the look-ahead threads share one catalog, so all that it caches goes through `Once`.
"""

import contextlib
import json
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, TypeVar

from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.binary.signs import is_cpu_project
from gpuresolve.compat import unavailable
from gpuresolve.compat.fit import is_native
from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.fetch.inspection import Inspector
from gpuresolve.fetch.pypi.listing import Listing, Release
from gpuresolve.fetch.pypi.metadata import MAX_METADATA_BYTES, Metadata, identity, read_info
from gpuresolve.fetch.pypi.remote_file import VARIANTS_SUFFIX, RemoteFile
from gpuresolve.fetch.pypi.remote_wheel import RemoteWheels
from gpuresolve.model.build import Runtime
from gpuresolve.model.format_control import format_control
from gpuresolve.model.plan import Artifact, DirectSource
from gpuresolve.model.platform import marker_environment, narrowest
from gpuresolve.model.request import Installed, Request
from gpuresolve.model.settings import Settings
from gpuresolve.requirements.locations import archive_of
from gpuresolve.requirements.metadata_builder import MetadataBuilder
from gpuresolve.resolver.pypi.builds import Builds
from gpuresolve.resolver.pypi.files import FileChooser, wheel_name
from gpuresolve.resolver.pypi.model import Candidate
from gpuresolve.resolver.pypi.shared_work import SharedWork
from gpuresolve.resolver.pypi.variants import PLAIN, Variant, judge_variant
from gpuresolve.rules.libraries import LIBRARIES, Library, by_distribution
from gpuresolve.util.errors import BadInput, Fault, GpuresolveError
from gpuresolve.util.hashes import file_hashes
from gpuresolve.util.lenient import version_or_none
from gpuresolve.util.once import Once

_FETCHERS = 16


class Catalog:
    #: The look-ahead threads. Solves have to run inside `fetching`, which provides them.
    pool: Executor

    def __init__(
        self,
        request: Request,
        settings: Settings,
        configured: Callable[[], Settings],
        inspector: Inspector,
        wheels: RemoteWheels,
        builder: MetadataBuilder,
        shared: SharedWork,
    ) -> None:
        """`configured` returns the settings that a suggested command can count on without flags."""
        self.wheels, self._builder, self.configured = wheels, builder, configured
        self.request, self.settings = request, settings
        self.rules, self.index, self.reporter = inspector.rules, inspector.index, inspector.reporter
        self.platform = narrowest(request.targets)
        self.markers = marker_environment(self.platform)
        self.indexes, self._releases, self._files = shared.indexes, shared.releases, shared.files
        self._for_targets = shared.files(("targets", repr(request.targets)), Once)
        #: The names in the request, as the user gave them.
        self.requested = {canonicalize_name(requirement.name) for requirement in request.requirements}
        self.installed = {installed.name: installed for installed in reversed(request.installed)}
        cutoffs = {name: settings.cutoff_at(request.now, name) for name in settings.exclude_newer_package}
        self.chooser = FileChooser(self.platform, settings.cutoff_at(request.now), cutoffs)
        self._keys = {name: key for name, (key, _) in by_distribution(self.rules).items()}
        self.builds = Builds(self.platform.platform, inspector)
        #: By name: the only files on offer for a package. `prebuilt` changes this between solves.
        self.replacements: dict[str, tuple[RemoteFile, ...]] = {}
        #: Shares the result of any work between all solves and threads.
        self.once = Once()
        self._inspected: dict[str, Candidate] = {}

    @contextlib.contextmanager
    def fetching(self) -> Iterator[Executor]:
        """Provide the look-ahead threads. Except on Ctrl-C they are awaited, since the cache may be temporary."""
        self.pool, wait = ThreadPoolExecutor(_FETCHERS), True
        try:
            yield self.pool
        except KeyboardInterrupt:
            wait = False
            raise
        finally:
            self.pool.shutdown(wait=wait, cancel_futures=True)

    def library_key(self, name: str) -> str | None:
        return self._keys.get(name)

    def library(self, name: str) -> Library | None:
        return self.rules[LIBRARIES][self._keys[name]].rule_for(name) if name in self._keys else None

    def releases(self, name: str, runtime: Runtime | None) -> Sequence[Release]:
        """Newest first. Raises if an index that may have the project cannot be reached."""
        if name in self.replacements:
            return Listing.of(self.replacements[name]).releases
        runtime = runtime if self.indexes.has_vendor(name) else None
        return self._releases((name, runtime), lambda: self.indexes.listing(name, runtime).releases)

    def offers(self, name: str, release: Release) -> Sequence[Candidate]:
        """Return a release's offers, best first. An offer is a candidate that is not yet checked against the GPUs."""
        key = "offers", name, release, self.request.hashes.get(name)
        return self._for_targets(key, partial(self._offers, name, release))

    def installed_candidate(self, installed: Installed) -> Candidate:
        return self.once(("installed", installed.name), partial(self.builds.of_installed, installed))

    def inspected(self, offer: Candidate) -> Candidate:
        """Return the offer with all its facts. This may read its binaries, so it is for offers that are tried."""
        if offer.basis or not (offer.file or offer.direct):
            return offer
        once = self.once if offer.direct else self._for_targets
        self._inspected[offer.key] = once(("inspected", offer.key), partial(self._inspect, offer))
        return self.with_cached_facts(offer)

    def with_cached_facts(self, offer: Candidate) -> Candidate:
        """Return the offer with the facts that `inspected` has already found, if any."""
        known = self._inspected.get(offer.key)
        if known and known.incompatibilities != offer.incompatibilities:
            return replace(known, incompatibilities=offer.incompatibilities)
        return known or offer

    def _inspect(self, offer: Candidate) -> Candidate:
        requires: Sequence[str] = ()
        # The metadata of a source distribution may take a build, so it is not asked for here.
        if (offer.is_wheel or offer.direct) and not (offer.has_rule or is_cpu_project(offer.name, self.rules)):
            # If an error matters, the solver gets it again when it asks for the dependencies.
            with contextlib.suppress(GpuresolveError):
                requires = self.metadata(offer).requires
        return self.builds.inspected(offer, offer.file.artifact if offer.file else None, requires)

    def direct_candidate(self, name: str, source: DirectSource) -> Candidate:
        return self.once(("direct", name, source), partial(self._direct, name, source))

    def metadata(self, candidate: Candidate) -> Metadata:
        if local := candidate.installed or candidate.stand_in:
            return Metadata(candidate.name, str(candidate.version), None, local.requires)
        read = partial(self._metadata, candidate)
        if candidate.is_wheel or candidate.direct:
            return (self.once if candidate.direct else self._files)(("metadata", candidate.key), read)
        # A build that failed is not run again for each way out, unless that changes the frameworks it may use.
        roots = (*self.request.requirements, *self.request.constraints)
        gpu_roots = (root for root in roots if canonicalize_name(root.name) in self._keys)
        return self._for_targets(("metadata", candidate.key, self.request.runtime, *gpu_roots), read)

    def _metadata(self, candidate: Candidate) -> Metadata:
        file = candidate.file
        assert file
        if file.is_wheel:
            return self.wheels.metadata(file.artifact, sidecar=file.sidecar)
        text, _ = self._builder.source_metadata(candidate.name, file.artifact, self.request)
        return Metadata.parse(text)

    def _direct(self, name: str, source: DirectSource) -> Candidate:
        archive = archive_of(source) if source.kind == "archive" else None
        if archive and len(hashes := self.request.hashes.get(name, ())) == 1:
            only = next(iter(hashes))
            archive = replace(archive, hashes=(*archive.hashes, only)) if ":" in only else replace(archive, sha256=only)
        if archive:
            text, archive = self._builder.source_metadata(name, archive, self.request, source.subdirectory)
        else:
            text, source = self._builder.source_metadata(name, source, self.request)
        metadata = self.once(("metadata", f"direct {name} {source.url}"), partial(Metadata.parse, text))
        if (version := version_or_none(metadata.version)) is None:
            raise BadInput(f"{name} has the invalid version {metadata.version!r}")
        candidate = Candidate(name, version, f"direct {name} {source.url}", direct=source)
        candidate = self.builds.with_known_facts(candidate, archive)
        if archive is None:
            return candidate
        file = RemoteFile(archive.filename, archive.url, metadata.version, archive.sha256, archive.size)
        other_hashes = (stated for stated in archive.hashes if stated != f"sha256:{archive.sha256}")
        file, reason = self._chosen(name, [file._replace(hashes=" ".join(other_hashes))])
        return replace(candidate, file=file, incompatibilities=(reason,) if reason else ())

    def _offers(self, name: str, release: Release) -> list[Candidate]:
        sources = [file for file in release.files if file.is_source]
        sdists = [self._offer(name, sources)] if sources else []
        binary_option = format_control(name, self.settings)
        if binary_option == "no_binary":
            return sdists
        ranked = sorted(self._wheels(name, release), key=lambda pair: self._sort_key(*pair), reverse=True)
        if binary_option:
            sdists = [sdist.with_incompatibilities(unavailable.SourceOnly()) for sdist in sdists]
        return [candidate for candidate, _ in ranked] + sdists

    def _wheels(self, name: str, release: Release) -> Iterator[tuple[Candidate, Variant]]:
        builds: dict[tuple[object, ...], list[RemoteFile]] = {}
        for file in release.files:
            if file.is_wheel:
                # One version of a GPU package can be a different build on each source.
                source = (file.index_url, file.url.startswith("file:")) if name in self._keys else ()
                builds.setdefault((wheel_name(file.filename).label, file.version, *source), []).append(file)
        for (label, *_), files in builds.items():
            candidate = self._offer(name, files)
            if not label or candidate.incompatibilities:
                yield candidate, PLAIN
                continue
            machines = [machine for target in self.request.targets for machine in target.per_gpu()]
            variant = judge_variant(str(label), self._variants(str(label), candidate, release), machines)
            candidate = replace(
                candidate, build=candidate.build or variant.build, variant=(str(label), variant.properties)
            )
            unsupported = [unavailable.VariantUnsupported(variant.unsupported)] if variant.unsupported else []
            yield candidate.with_incompatibilities(*unsupported), variant

    def _offer(self, name: str, files: Sequence[RemoteFile]) -> Candidate:
        file, reason = self._chosen(name, files)
        version = Version(file.version)
        candidate = Candidate(name, version, file.url, file=file, incompatibilities=(reason,) if reason else ())
        if reason and not isinstance(reason, unavailable.Yanked):
            return candidate
        return self.builds.with_known_facts(candidate, file.artifact)

    def _chosen(self, name: str, files: Sequence[RemoteFile]) -> tuple[RemoteFile, Incompatibility | None]:
        """Where only certain hashes are allowed and the source states none, the file is fetched to learn it."""
        hashes = self.request.hashes.get(name, ())
        file, reason = self.chooser.choose(files, hashes)
        other_hashes = [allowed for allowed in hashes if ":" in allowed]
        if other_hashes and (not file.sha256 or isinstance(reason, unavailable.UnlistedHash)):
            return self._chosen_by_contents(files, hashes, other_hashes)
        if hashes and not file.sha256 and (not reason or isinstance(reason, unavailable.Yanked)):
            (fetched,) = self.wheels.store().fetch_all([file.artifact])
            hashed = file._replace(sha256=fetched.sha256, size=fetched.size)
            return self._chosen(name, [hashed if listed is file else listed for listed in files])
        return file, reason

    def _chosen_by_contents(
        self, files: Sequence[RemoteFile], hashes: Collection[str], other_hashes: Sequence[str]
    ) -> tuple[RemoteFile, Incompatibility | None]:
        """For allowed hashes other than SHA-256, which indexes seldom state: the best file that has one."""
        remaining = list(files)
        while remaining:
            file, reason = self.chooser.choose(remaining, ())
            if reason and not isinstance(reason, unavailable.Yanked):
                if len(remaining) == len(files):
                    return file, reason
                break
            actual = file_hashes(self.wheels.store().fetch(file.artifact), ["sha256", *other_hashes])
            if actual["sha256"] in hashes or any(":".join(pair) in other_hashes for pair in actual.items()):
                return file._replace(sha256=actual["sha256"]), reason
            remaining.remove(file)
        return files[0], unavailable.UnlistedHash()

    def _sort_key(self, candidate: Candidate, variant: Variant) -> tuple[object, ...]:
        """Prefer native code, then the variants' order, a named folder, the default index and the newer runtime."""
        build, rules = candidate.build, self.rules
        native = build is None or all(is_native(build, target, rules) for target in self.request.targets)
        order = tuple(tuple(-number for number in triple) for triple in variant.rank)
        from_vendor = bool(candidate.file and candidate.file.vendor)
        named = bool(candidate.file and candidate.file.index_url in self.indexes.named_folders)
        release = candidate.runtime.release if candidate.runtime else ()
        return native, order, named, not from_vendor, release, candidate.version

    def _variants(self, label: str, candidate: Candidate, release: Release) -> Any:
        """The release's variants file if it knows the label, else the wheel's own."""
        assert candidate.file
        for file in release.files:
            if file.filename.endswith(VARIANTS_SUFFIX):
                document = self.once(("variants", file.url), partial(self._read_variants, file.artifact))
                if isinstance(document, dict) and label in document.get("variants", ()):
                    return document
        return self._read_variants(candidate.file.artifact)

    def _read_variants(self, file: Artifact) -> Any:
        memo, key = self.wheels.memo, f"1 variants {identity(file)}"
        if (document := memo.get(key)) is not None:
            return document
        try:
            if file.filename.endswith(".whl"):
                with self.wheels.open(file) as archive:
                    data = read_info(archive, "variant.json", file.filename)
            else:
                with self.wheels.store().fetch(file).open("rb") as stream:
                    data = stream.read(MAX_METADATA_BYTES)
            document = json.loads(data)
        except (ValueError, RecursionError, Fault) as error:
            self.reporter.warn(f"cannot read the variants of {file.filename}: {error}")
            return None
        memo.put(key, document)
        return document


C = TypeVar("C", bound=Catalog)


class CatalogFactory(Protocol):
    """Makes catalogs under one set of settings. `refresh` asks the indexes again, for later catalogs too."""

    def __call__(self, request: Request, kind: type[C], *, refresh: bool = False) -> C: ...
