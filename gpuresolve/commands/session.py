"""The composition root: it makes the services of one run from its settings, and wires them together.

Only `commands`, `cli` and `api` see a session. Each service is imported when it is first asked for.
"""

import copy
import os
import sys
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from gpuresolve.model.plan import Artifact, Plan, has_conda_part
from gpuresolve.model.settings import Settings, configured_settings
from gpuresolve.model.target import Target
from gpuresolve.rules.loader import Rules
from gpuresolve.util.files import can_write
from gpuresolve.util.reporter import Reporter

if TYPE_CHECKING:
    from gpuresolve.build.environments import ToolInstaller
    from gpuresolve.build.metadata import SourceMetadataBuilder
    from gpuresolve.build.project import Project
    from gpuresolve.doctor.inventory import Inventory
    from gpuresolve.fetch.cache.store import Store
    from gpuresolve.fetch.conda.channels import Catalog as CondaCatalog
    from gpuresolve.fetch.conda.condarc import CondaConfig
    from gpuresolve.fetch.http.client import Network
    from gpuresolve.fetch.inspection import Inspector
    from gpuresolve.fetch.pypi.indexes import Indexes
    from gpuresolve.fetch.pypi.pages import Pages
    from gpuresolve.fetch.pypi.remote_wheel import RemoteWheels
    from gpuresolve.host.detect.machine import HostDetector
    from gpuresolve.host.environment import Environment
    from gpuresolve.host.local.find import LibraryFinder
    from gpuresolve.installer.wheels import Installer
    from gpuresolve.lock.replay import LockReader
    from gpuresolve.model.linkage import BuildFacts
    from gpuresolve.model.request import Request, Scan
    from gpuresolve.requirements.conda_request import CondaRequest
    from gpuresolve.requirements.reading import InputReader
    from gpuresolve.resolver.conda.candidates import Candidates
    from gpuresolve.resolver.pypi.catalog import Catalog as WheelCatalog
    from gpuresolve.rules.index import VariantIndex

T = TypeVar("T")
C = TypeVar("C", bound="WheelCatalog")


class Session:
    """Amended sessions share an HTTP client and a store while the settings for those are equal."""

    def __init__(
        self, settings: Settings, reporter: Reporter | None = None, *, reads_configuration: bool = True
    ) -> None:
        self.settings = settings
        self.reporter = reporter or Reporter()
        #: The variables of the programs that detection starts, where they differ from this process's.
        self.child_variables: Mapping[str, str] | None = None
        #: False when a program gave the settings itself, so that no file or variable may be consulted.
        self.reads_configuration = reads_configuration
        #: What an install found in the files that it unpacked or built, by `scan_key`. A later solve starts from it.
        self.scanned: dict[tuple[str, ...], BuildFacts] = {}
        #: The same for conda packages, by file name.
        self.conda_scans: dict[str, Scan] = {}
        # Amended sessions share these dictionaries, whose keys are all that their values depend on.
        self._networks: dict[object, Network] = {}
        self._stores: dict[object, Store] = {}
        self._shared: dict[Hashable, Any] | None = None

    def amended(self, **changes: Any) -> "Session":
        """The same run under other settings. The loaded data is shared: `rules` and `variant_index` cannot change."""
        amended = copy.copy(self)
        amended.settings = replace(self.settings, **changes)
        amended.rules, amended.index = self.rules, self.index
        return amended

    def with_settings(self, settings: Settings) -> "Session":
        return self.amended(**vars(settings))

    def with_pip_config(self, reporter: Reporter | None = None) -> "Session":
        """The session under pip's configuration. `reporter` is told of the indexes that this adds."""
        from gpuresolve.requirements.pip_config import with_pip_config

        return self.with_settings(with_pip_config(self.settings, reporter))

    def reporting_to(self, reporter: Reporter) -> "Session":
        session = self.amended()
        session.reporter = reporter
        return session

    def sharing_work(self) -> "Session":
        """A session whose solves share what they read. It is for one request, as it never sees a change in an index."""
        session = self.amended()
        session._shared = {} if self._shared is None else self._shared
        return session

    def _shared_value(self, key: Hashable, make: Callable[[], T]) -> T:
        """The result of `make`, which is kept if the session came from `sharing_work`."""
        if self._shared is None:
            return make()
        value: T = self._shared[key] if key in self._shared else self._shared.setdefault(key, make())
        return value

    def close(self) -> None:
        """Release the leases on the cache and the connections, also those of the sessions amended from this one."""
        for store in tuple(self._stores.values()):
            store.close()
        for network in tuple(self._networks.values()):
            network.close()

    @contextmanager
    def temporary_cache(self, stem: str = "gpuresolve-", parent: Path | None = None) -> Iterator["Session"]:
        """The session with a cache that goes away afterwards."""
        import tempfile

        with tempfile.TemporaryDirectory(prefix=stem, dir=parent, ignore_cleanup_errors=True) as folder:
            session = self.amended(cache_dir=Path(folder), no_cache=True)
            session._stores = {}
            with closing(session):
                yield session

    @property
    def cache_dir(self) -> Path:
        if self.settings.cache_dir:
            return self.settings.cache_dir.absolute()
        import platformdirs

        usual = platformdirs.user_cache_path("gpuresolve")
        # The standalone file names a private folder to use where the home folder is read-only.
        if (spare := sys._xoptions.get("gpuresolve_spare_cache")) and not can_write(usual):
            usual = Path(spare)
        return usual.absolute()

    @cached_property
    def rules(self) -> Rules:
        return Rules(self.settings.rules)

    @cached_property
    def index(self) -> "VariantIndex":
        from gpuresolve.rules.editions import updates_folder
        from gpuresolve.rules.index import VariantIndex

        return VariantIndex(self.settings.variant_index, updates=updates_folder())

    @cached_property
    def configured(self) -> Settings:
        """The settings that a suggested command can count on without flags."""
        return configured_settings() if self.reads_configuration else Settings()

    @property
    def network(self) -> "Network":
        return self.network_for(self.settings)

    def network_for(self, settings: Settings) -> "Network":
        from gpuresolve.fetch.http.client import Network, network_key

        key = network_key(settings)
        return self._networks.get(key) or self._networks.setdefault(key, Network(settings))

    @property
    def store(self) -> "Store":
        from gpuresolve.fetch.cache.store import Store

        reinstalling = self.settings.reinstall or bool(self.settings.reinstall_package)
        folder, network = self.cache_dir, self.network
        key = (folder, network, id(self.reporter), reinstalling, self.settings.site_cache)
        return self._stores.get(key) or self._stores.setdefault(
            key, Store(folder, network, self.reporter, reinstalling, self.settings.site_cache)
        )

    def pages(self, *, refresh: bool = False) -> "Pages":
        from gpuresolve.fetch.pypi.pages import Pages

        return Pages(self.network, self.cache_dir, refresh=refresh)

    def indexes(self, platform: str = "", *, refresh: bool = False) -> "Indexes":
        from gpuresolve.fetch.pypi.indexes import Indexes

        refresh = refresh or self.settings.upgrade or bool(self.settings.upgrade_package)
        return Indexes(self.settings, self.rules, self.pages(refresh=refresh), platform)

    @property
    def remote_wheels(self) -> "RemoteWheels":
        from gpuresolve.fetch.pypi.remote_wheel import RemoteWheels

        return RemoteWheels(self.network, lambda: self.store, self.cache_dir)

    def inspector(self) -> "Inspector":
        """A new inspector, with its own budget of bytes to read."""
        from gpuresolve.fetch.facts_cache import FactsCache
        from gpuresolve.fetch.inspection import Inspector

        cache = FactsCache(self.rules, self.cache_dir)
        return Inspector(self.rules, self.index, cache, self.remote_wheels, self.reporter, self.scanned)

    def conda_config(self) -> "CondaConfig":
        from gpuresolve.fetch.conda.condarc import CondaConfig, read_config

        return read_config() if self.reads_configuration else CondaConfig()

    def conda_catalog(
        self, channels: Sequence[str], subdir: str, *, refresh: bool = True, pooled: bool = False
    ) -> "CondaCatalog":
        from gpuresolve.fetch.conda.channels import Catalog

        config, store = self.conda_config(), self.store
        return Catalog(channels, subdir, self.settings, self.rules, config, store, self.network_for, refresh, pooled)

    def conda_store(self, files: Iterable[Artifact]) -> "Store":
        """The store that fetches these conda packages, with the certificates, proxy and logins of `.condarc`."""
        from gpuresolve.fetch.conda.connection import settings_for_channels

        if not (urls := [file.url for file in files]):
            return self.store
        config = self.conda_config()
        session = self.with_settings(settings_for_channels(self.settings, config, urls, self.reporter))
        # A plan's addresses hold no logins, and a lock's no tokens.
        for address in config.addresses():
            session.network.learn(address)
        return session.store

    def library_finder(self) -> "LibraryFinder":
        from gpuresolve.host.local.find import LibraryFinder

        return LibraryFinder(self.settings, self.rules, self.reporter, self.cache_dir)

    @property
    def detector(self) -> "HostDetector":
        from gpuresolve.host.detect.machine import HostDetector

        return HostDetector(self.settings, self.rules, self.reporter, self.library_finder, self.child_variables)

    def variables(
        self,
        environment: "Environment",
        targets: Sequence[Target],
        *,
        compiles: bool = True,
        environ: Mapping[str, str] = os.environ,
    ) -> dict[str, str]:
        from gpuresolve.host.local.variables import BuildVariables

        return BuildVariables(environment, targets, self.library_finder(), self.index, compiles, environ).compute()

    @property
    def installer(self) -> "Installer":
        from gpuresolve.installer.wheels import Installer

        return Installer(self.rules, self.store, self.inspector, self.indexes, self.choose_python)

    def choose_python(self, plan: Plan, environment: "Environment", python: Path | None = None) -> Path:
        """The environment's interpreter, or the one to make it from, which is fetched if this machine lacks it."""
        from gpuresolve.installer.venvs import choose_python

        provide = partial(self.provide_python, prefix=environment.prefix)
        return choose_python(plan, environment, self.settings.python, provide, python)

    def provide_python(self, version: str, prefix: Path | None = None) -> Path:
        from gpuresolve.installer.conda.interpreter import provide_python

        install = self.amended(python=version, exclude_newer=None, upgrade=False, local="never").install_conda_tools
        return provide_python(version, self.detector.host_target(), prefix, install, self.reporter)

    def install_conda_tools(self, request: "Request", environment: "Environment") -> None:
        """Solve and install conda packages that gpuresolve itself needs."""
        from gpuresolve.installer.conda.install import installing

        plan = self.resolve_conda(request)
        with installing(plan, environment, self.conda_store(plan.conda_files), self.rules):
            pass

    @property
    def input_reader(self) -> "InputReader":
        from gpuresolve.requirements.reading import InputReader

        def builder_for(settings: Settings) -> "SourceMetadataBuilder":
            return self.with_settings(settings).metadata_builder

        return InputReader(self.settings, self.rules, self.reporter, self.network_for, builder_for)

    def resolve_wheels(self, request: "Request") -> Plan:
        """Solve a request that is complete as it stands. No way out is looked for."""
        from gpuresolve.resolver import driver
        from gpuresolve.resolver.pypi.backend import PypiBackend

        return driver.solve(PypiBackend(request, self.wheel_catalog)).plan

    def wheel_catalog(self, request: "Request", kind: type[C], *, refresh: bool = False) -> C:
        from gpuresolve.model.platform import narrowest
        from gpuresolve.resolver.pypi.shared_work import SharedWork, sharing_key
        from gpuresolve.util.once import Once

        platform = narrowest(request.targets).platform
        work = self._shared_value(sharing_key(self.settings, platform), lambda: SharedWork(self.indexes(platform)))
        if refresh:
            work.indexes, work.releases = self.indexes(platform, refresh=True), Once()
        inspector, wheels, builder = self.inspector(), self.remote_wheels, self.metadata_builder
        return kind(request, self.settings, lambda: self.configured, inspector, wheels, builder, work)

    def resolve_conda(self, request: "Request") -> Plan:
        """Solve conda specs alone: with no pip part, and no search for ways out."""
        from gpuresolve.resolver.conda.backend import CondaBackend

        specs = self.read_conda_request(request)
        return CondaBackend(specs, partial(self.conda_candidates, specs, request)).answer().plan

    def read_conda_request(self, request: "Request") -> "CondaRequest":
        from gpuresolve.requirements.conda_request import read_conda_request

        return read_conda_request(request, self.settings, self.rules, self.reporter, self.conda_config())

    def conda_candidates(self, specs: "CondaRequest", request: "Request", pooled: bool) -> "Candidates":
        from gpuresolve.resolver.conda.candidates import Candidates
        from gpuresolve.resolver.conda.virtual_packages import subdir

        platform = subdir(request.targets[0])
        make = partial(self.conda_catalog, specs.channels, platform, refresh=request.may_refresh, pooled=pooled)
        own_channels = frozenset((root.channel, root.name) for root in specs.roots if root.channel)
        catalog = self._shared_value(("conda", *specs.channels, platform, pooled, own_channels), make)
        return Candidates(
            specs, request, catalog, self.settings, self.rules, self.index, self.reporter, self._shared_value
        )

    @property
    def metadata_builder(self) -> "SourceMetadataBuilder":
        from gpuresolve.build.metadata import SourceMetadataBuilder

        return SourceMetadataBuilder(self.settings, self.rules, self.reporter, self.remote_wheels, self.open_project)

    def build_wheels(self, plan: Plan, *, python: Path | None) -> Plan:
        if not any(package.needs_building for package in plan.packages):
            return plan
        from gpuresolve.build.wheels import WheelBuilder

        return WheelBuilder(plan, python, self.settings, self.rules, self.remote_wheels, self.open_project).build()

    def open_project(
        self, name: str, title: str, tree: Path, work: Path, python: Path, targets: Sequence[Target]
    ) -> "Project":
        from gpuresolve.build.backend import Backend
        from gpuresolve.build.compilers import ToolkitFinder
        from gpuresolve.build.environments import BuildEnvironment
        from gpuresolve.build.project import Project
        from gpuresolve.build.results import Results
        from gpuresolve.host.environment import PYTHON

        results, prefix = Results(self.store), work / "env"
        logs = None if self.settings.no_cache else results
        backend = Backend(title, tree, prefix / PYTHON, work, self.reporter, logs)
        isolated = BuildEnvironment(title, prefix, python, targets, self._tool_installer)
        toolkits = ToolkitFinder(self.rules, self.reporter, self.detector, results, self._tool_installer)

        def gpu_variables(compiles: bool) -> dict[str, str]:
            return self.variables(isolated.environment, targets, compiles=compiles)

        return Project(name, tree, backend, isolated, self.rules, toolkits, gpu_variables)

    def for_build_tools(self, title: str) -> "Session":
        """The session in which to solve what building `title` needs."""
        from gpuresolve.build.environments import NestedReporter

        # Build tools come as wheels where they can. Beside --only-binary, --no-binary names the exceptions to it.
        no_binary = self.settings.no_binary if ":all:" in self.settings.only_binary else ()
        session = self.amended(pre=False, upgrade=False, no_binary=no_binary, python=None, local="never")
        return session.reporting_to(NestedReporter(self.reporter, title))

    def _tool_installer(self, title: str, prefix: Path) -> "ToolInstaller":
        from gpuresolve.build.environments import ToolInstaller

        session = self.for_build_tools(title).amended(prefix=prefix)
        return ToolInstaller(
            lambda python: session.detector.host_target(python=python),
            lambda request, python: session.build_wheels(session.resolve_wheels(request), python=python),
            session.installer,
            session.install_conda_tools,
        )

    def with_hashes(self, plan: Plan) -> Plan:
        from gpuresolve.lock.write import with_hashes

        return with_hashes(plan, lambda: self.store)

    def write_lock(self, plan: Plan, path: Path) -> None:
        from gpuresolve.lock.write import write_lock

        write_lock(self.with_hashes(plan), path, self.settings, self.reporter)

    @property
    def lock_reader(self) -> "LockReader":
        from gpuresolve.fetch.conda.condarc import CondaConfig
        from gpuresolve.lock.relocate import Relocator
        from gpuresolve.lock.replay import LockReader

        def relocate(plan: Plan, installed: Container[tuple[str, str]]) -> Plan:
            config = self.conda_config() if has_conda_part(plan) else CondaConfig()
            relocator = Relocator(self.settings, self.rules, self.store, self.pages(), config, self.network_for)
            return relocator.relocate(plan, installed)

        return LockReader(self.settings, self.rules, self.index, self.reporter, self.detector, relocate, self.inspector)

    def inventory(self, environment: "Environment", targets: Sequence[Target], *, verify: bool = False) -> "Inventory":
        from gpuresolve.doctor.inventory import Inventory

        inspector, finder = self.inspector(), self.library_finder()
        return Inventory(environment, targets, self.settings, self.configured, inspector, finder, verify=verify)
