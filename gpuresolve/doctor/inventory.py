"""What the checks share: an environment's packages, their files and their builds, each read once."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

from packaging.version import Version

from gpuresolve.binary.build_facts import Subject
from gpuresolve.binary.dynamic_loader import Identity, LibraryFiles, SharedObject
from gpuresolve.binary.loader_path import LoaderPath
from gpuresolve.binary.signs import is_cpu_project
from gpuresolve.compat.gpu_use import needs_torch
from gpuresolve.compat.policy import Policy
from gpuresolve.compat.stand_in import is_on_every_target
from gpuresolve.doctor.distribution import SHARED_OBJECT, Distribution
from gpuresolve.doctor.symbols import SymbolReader
from gpuresolve.fetch.facts_cache import files_key
from gpuresolve.fetch.inspection import Inspection, Inspector
from gpuresolve.fetch.library_builds import probe_installed
from gpuresolve.host.environment import Environment
from gpuresolve.host.local import versions
from gpuresolve.host.local.find import LibraryFinder
from gpuresolve.host.overrides import without_overridden
from gpuresolve.host.preloads import active_preloads, info_stem
from gpuresolve.model.build import CPU, Build, Runtime
from gpuresolve.model.linkage import BuildFacts, Linkage
from gpuresolve.model.platform import marker_environment
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import Target
from gpuresolve.rules.doctor import JITS, STARTUPS, Families, startups
from gpuresolve.rules.index import record_file
from gpuresolve.rules.libraries import LIBRARIES, library_of
from gpuresolve.rules.local import LAYOUTS, distributions_of
from gpuresolve.rules.measure import method_of
from gpuresolve.rules.sonames import without_runtime_suffix
from gpuresolve.util.errors import BadInput


class Inventory:
    """One environment, and the targets that it is checked against."""

    def __init__(
        self,
        environment: Environment,
        targets: Sequence[Target],
        settings: Settings,
        configured: Settings,
        inspector: Inspector,
        library_finder: LibraryFinder,
        *,
        verify: bool = False,
    ) -> None:
        """`configured` are the settings that a suggested command can count on without flags."""
        if not environment.exists:
            raise BadInput(f"{environment.prefix} is not a Python environment; name one with --prefix")
        if environment.is_venv and environment.python is None:
            raise BadInput(
                f"the Python of {environment.prefix} is gone; load its module, or make the environment again"
            )
        #: Whether every installed file is hashed.
        self.verify = verify
        self.environment, self.targets = environment, tuple(targets)
        self.settings, self.configured, self.library_finder = settings, configured, library_finder
        self.rules, self.index, self.reporter = inspector.rules, inspector.index, inspector.reporter
        self.policy = Policy(self.rules, self.settings.allow)
        self.families = Families(self.rules)
        self.platform, self.inspector = targets[0].platform, inspector
        self.symbols = SymbolReader(self.inspector.cache, self.reporter)
        self._inspections: dict[Distribution, Inspection] = {}
        self._builds: dict[Distribution, Build | None] = {}
        self.distributions = tuple(self._read())
        stand_ins = filter(self.stands_in_on_targets, self.distributions)
        remote = (path for package in stand_ins for path in package.shared_objects)
        self.disk = LibraryFiles(LoaderPath(), {os.path.basename(path) for path in remote if not os.path.exists(path)})

    @property
    def wants_gpu(self) -> bool:
        return not self.settings.cpu and any(target.kinds for target in self.targets)

    @cached_property
    def python(self) -> SharedObject | None:
        """The interpreter's binary. Its RPATH applies to every library that has no RUNPATH, which conda relies on."""
        return self.disk.file(os.path.realpath(self.environment.python)) if self.environment.python else None

    @cached_property
    def frameworks(self) -> dict[str, Distribution]:
        """The installed frameworks that have a `startup` rule, by library key."""
        frameworks = {}
        for key, startup in startups(self.rules):
            own = (distribution for distribution in self.of_library(key) if not distribution.is_neutral)
            if framework := next(own, None) or self.named(startup.cpu_part):
                frameworks[key] = framework
        return frameworks

    @cached_property
    def paths_by_name(self) -> dict[str, str]:
        """A path for each name of a shared object. A library's own package wins over one that bundles a copy."""
        paths: dict[str, str] = {}
        for distribution in self.distributions:
            for path in filter(self.disk.file, distribution.shared_objects):
                name = os.path.basename(path)
                if name not in paths or (distribution.key and distribution.key == self.families.key(name)):
                    paths[name] = path
        return paths

    def stands_in_on_targets(self, distribution: Distribution) -> bool:
        """Whether it links to a local library that every target has. A login node may lack that library itself."""
        library = distribution.stand_in
        return library is not None and is_on_every_target(library, self.targets, self.rules)

    def named(self, name: str | None) -> Distribution | None:
        return next((distribution for distribution in self.distributions if distribution.name == name), None)

    def of_library(self, key: str | None) -> list[Distribution]:
        return [distribution for distribution in self.distributions if key and distribution.key == key]

    def files(self, distribution: Distribution) -> list[SharedObject]:
        return list(filter(None, map(self.disk.file, distribution.shared_objects)))

    def owner(self, file: SharedObject) -> Distribution | None:
        """The distribution that holds a file. A system library belongs to the stand-in package that links to it."""
        return self._owners.get(file.identity)

    def version_of(self, file: SharedObject) -> Version | None:
        """The release of the library that a file is part of, where its name or its package tells."""
        owner, key = self.owner(file), self.families.key(file.name)
        if owner and owner.key == key:
            return Version(owner.stand_in.version) if owner.stand_in else owner.version
        named = versions.in_name(file.real_path)
        if named and len(named.release) > 2:
            return named
        return versions.in_dist_info(Path(file.real_path).parent.parent, distributions_of(key or "", self.rules))

    def inspection_of(self, distribution: Distribution) -> Inspection:
        """What its binaries hold and need. Frameworks, vendors' libraries and well-known CPU packages are not read."""
        if distribution not in self._inspections:
            is_skipped = (
                not (distribution.is_scanned or distribution.role == "extension")
                or distribution.conda_files is not None
                or (distribution.record.text and not distribution.binaries)
                or distribution.stand_in
                or is_cpu_project(distribution.name, self.rules)
            )
            self._inspections[distribution] = Inspection("no-sign") if is_skipped else self.inspect(distribution)
        return self._inspections[distribution]

    def inspect(self, distribution: Distribution) -> Inspection:
        """Read its binaries, whatever kind of package it is. For a library with a rule, `build_of` has the build."""
        name, version = distribution.name, distribution.version
        return self.inspector.of_installed(name, version, self.platform, distribution.info, by_rule=False)

    def facts_of(self, distribution: Distribution) -> BuildFacts | None:
        """Of a package with one library for each runtime release, the facts of the one that it would load."""
        facts = self.inspection_of(distribution).facts
        return facts.for_runtime(self.variant_runtime) if facts and self.variants_of(distribution) else facts

    def variants_of(self, distribution: Distribution) -> tuple[BuildFacts, ...]:
        """For a package with one library for each runtime release, such as bitsandbytes, the facts of each."""
        facts = self.inspection_of(distribution).facts
        return facts.linkage.variants if facts and facts.linkage else ()

    def linkage_of(self, distribution: Distribution) -> Linkage:
        facts = self.facts_of(distribution)
        return (facts and facts.linkage) or Linkage(read_from="names")

    def build_of(self, distribution: Distribution) -> Build | None:
        if distribution.is_scanned:
            facts = self.facts_of(distribution)
            return facts.build if facts and facts.has_gpu_code else None
        if distribution not in self._builds:
            known = distribution.stand_in.build if distribution.stand_in else distribution.build
            is_known = known or distribution.conda_files is not None
            self._builds[distribution] = known if is_known else self._build_by_rule(distribution)
        return self._builds[distribution]

    def _build_by_rule(self, distribution: Distribution) -> Build:
        """A library's build, from its version files and the variant index. Its binaries are read only if those fail."""
        name, version, fallback = distribution.name, distribution.version, Build(distribution.implied_runtime)
        probe = partial(probe_installed, distribution.info, name, version, self.platform, self.rules, self.index)

        def read() -> Build:
            build = probe()
            is_complete = build and build.runtime and (build.runtime.kind == "cpu" or build.limits_gpus)
            if not is_complete and distribution.binaries and distribution.role not in ("binding", "compiler"):
                build = probe(deep=True) or build
            return build or fallback

        method = method_of(name, distribution.key, self.rules)
        clues = (
            path for text in method.clue_names for path in distribution.record.paths(text) if method.has_clue(path)
        )
        inputs = [str(distribution.info / "METADATA"), *distribution.binaries, *distribution.absolute(clues)]
        inputs += (str(record_file(folder, name)) for folder in self.index.folders)
        key = str(distribution), self.platform, files_key(inputs)
        try:
            return self.inspector.cache.remembered(Build, key, read)
        except (BadInput, OSError) as error:
            self.reporter.detail(str(error))
            return fallback

    def runtime_of(self, distribution: Distribution) -> Runtime | None:
        build = self.build_of(distribution) if distribution.key else Build(CPU)
        return build.runtime if build else None

    def is_for_gpus(self, distribution: Distribution) -> bool:
        """Whether a fault in its GPU code stops the work on a GPU.

        A package with no rule may use the GPU only optionally, or be one of several back ends of another package.
        """
        if not distribution.is_scanned or distribution.optional:
            return not distribution.optional
        linkage, build = self.linkage_of(distribution), self.build_of(distribution)
        if needs_torch(linkage):
            return True
        if linkage.is_plugin or linkage.torch_is_optional:
            return False
        family = without_runtime_suffix(distribution.name)
        back_ends = [d for d in self.distributions if d.name != family and without_runtime_suffix(d.name) == family]
        if build and build.has_device_code and len(back_ends) < 2:
            return True
        if any(dependent.requirement_on(distribution.name) for dependent in self.distributions):
            return False
        linked = [
            set(map(self.families.key, file.elf.needed)) - {None} for file in self.files(distribution) if file.is_module
        ]
        return all(linked) or any(keys & self.frameworks.keys() for keys in linked)

    @cached_property
    def torch_exports(self) -> set[int] | None:
        """The hashes of the symbols that the installed torch exports, or None if they cannot be read."""
        return self.inspector.torch_exports(self.frameworks["torch"].site)

    @cached_property
    def preloads(self) -> dict[str, list[str]]:
        """The libraries that gpuresolve's import hook loads before a distribution, by `info_stem` of its dist-info."""
        return {
            info_stem(entry.info): [os.path.normpath(site / library) for library in entry.libraries]
            for site in {distribution.site for distribution in self.distributions}
            for entry in active_preloads(site)
        }

    @property
    def variant_runtime(self) -> Runtime | None:
        """The runtime by which a package with a library for each would choose: torch's, if there is one."""
        return self.runtime_of(self.frameworks["torch"]) if "torch" in self.frameworks else self.runtime

    def drives_gpu(self, framework: Distribution) -> bool:
        return self.runtime_of(framework) != CPU

    @cached_property
    def runtime(self) -> Runtime | None:
        """The GPU runtime of the leading framework, or failing that of the libraries."""
        libraries = [package for package in self.distributions if package.key and not package.is_scanned]
        runtimes = map(self.runtime_of, (*self.frameworks.values(), *libraries))
        return next((runtime for runtime in runtimes if runtime not in (None, CPU)), None)

    @cached_property
    def _owners(self) -> dict[Identity, Distribution]:
        owners: dict[Identity, Distribution] = {}
        for distribution in self.distributions:
            for file in self.files(distribution):
                if file.identity not in owners or self._is_better_owner(distribution, owners[file.identity], file):
                    owners[file.identity] = distribution
        return owners

    def _is_better_owner(self, distribution: Distribution, owner: Distribution, file: SharedObject) -> bool:
        """Whether it owns a file that `owner` lists too: the file is of its library, or has the size in its RECORD."""
        if distribution.key != owner.key:
            return bool(distribution.key) and distribution.key == self.families.key(file.name)
        return any(size == str(file.size) for _, _, size in distribution.record.rows(file.name))

    def _read(self) -> Iterator[Distribution]:
        from_conda = list(self._conda_packages()) if self.environment.is_conda else []
        replaced, described = set(), {*self.rules[STARTUPS], *self.rules[LAYOUTS], *self.rules[JITS]}
        markers = marker_environment(self.targets[0])
        # A framework that has one build for all runtimes, as numba-cuda does, lists no distributions.
        by_key = {
            key: (key, rule)
            for key, rule in self.rules[LIBRARIES].items()
            if key in self.rules[STARTUPS] and not rule.distributions
        }
        for installed in without_overridden(self.environment.installed(), self.environment.prefix):
            assert installed.info
            key, library = library_of(installed.name, self.rules) or by_key.get(installed.name) or (None, None)
            if installed.fixed and any(
                package.name == installed.name or (key and package.key == key) for package in from_conda
            ):
                continue
            if library and library.is_framework_or_extension:
                # pip leaves conda's record behind when it replaces a package.
                replaced.add(key)
            subject = Subject.of_release(installed.name, installed.version, self.platform, self.rules)
            # Frameworks and the libraries that a local install can supply are described by other rules.
            has_rule = subject.has_library_rule or key in described
            fields = installed.name, installed.version, installed.info, installed.info.parent, key, library
            yield Distribution(*fields, installed.requires, markers, conda=installed.fixed, is_scanned=not has_rule)
        yield from (package for package in from_conda if package.key not in replaced)

    def _conda_packages(self) -> Iterator[Distribution]:
        """The conda packages that have a `library` rule and hold more than headers, and others that need a GPU."""
        from gpuresolve.fetch.conda.records import name_of, version_of
        from gpuresolve.host.conda_prefix import META, installed_records, record_stem
        from gpuresolve.installer.conda.scanning import scan_installed
        from gpuresolve.resolver.conda.builds import Builds
        from gpuresolve.rules.conda import CONDA, library_keys

        prefix, keys = self.environment.prefix, library_keys(self.rules)
        site = self.environment.site_packages if self.environment.python else prefix
        builds = Builds(self.platform, self.rules, self.index)
        records = installed_records(prefix)
        scans = scan_installed(prefix, records, self.targets, self.inspector)
        for record in records:
            key = keys.get(name := name_of(record))
            scan = scans.get(record.file_name)
            needs_gpu = scan and scan.build.has_device_code and not scan.gpu_is_optional
            fields = name, version_of(record), prefix / META / f"{record_stem(record)}.json", site
            # A package that has a dist-info is scanned through that.
            if scan and needs_gpu and not any(".dist-info" in str(path) for path in record.files):
                yield Distribution(*fields, conda=True, conda_files=(), build=scan.build)
            elif key and name in (self.rules[CONDA][key].code_in or (name,)):
                files = tuple(str(prefix / path) for path in map(str, record.files) if SHARED_OBJECT.search(path))
                library = self.rules[LIBRARIES].get(key)
                yield Distribution(*fields, key, library, conda=True, conda_files=files, build=builds.of(record))
