"""Applies the fit rule to conda records, which state no GPU architectures themselves."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from rattler import RepoDataRecord

from gpuresolve.compat.fit import incompatibilities_of
from gpuresolve.compat.incompatibilities import ArchUnsupported, CpuBuild, Incompatibility, WrongRuntime
from gpuresolve.fetch.conda.channels import Catalog
from gpuresolve.fetch.conda.records import admits, name_of, version_of
from gpuresolve.model.build import CPU, Build, Runtime
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import Target
from gpuresolve.resolver.conda.builds import Builds
from gpuresolve.rules.hardware import SM
from gpuresolve.rules.index import VariantIndex
from gpuresolve.rules.loader import Rules

# Before this release, Jetson boards have a toolkit of their own.
_UNIFIED_ARM = (13,)


class Judge:
    def __init__(
        self,
        targets: Sequence[Target],
        catalog: Catalog,
        settings: Settings,
        rules: Rules,
        index: VariantIndex,
        asked: Collection[str],
        installed: Sequence[RepoDataRecord],
        plain: Collection[str] = (),
    ) -> None:
        """`asked` names the packages of the request; `installed` holds those of the prefix.

        The CPU builds of the `plain` packages suit every target.
        """
        self.plain = plain
        self._targets, self._catalog, self._settings, self._rules, self._index = (
            targets,
            catalog,
            settings,
            rules,
            index,
        )
        self.builds = Builds(targets[0].platform, rules, index)
        self._asked = set(map(self.key, asked))
        self._allowed = set(map(self.key, settings.allow))
        self._installed = {record.file_name for record in installed}
        self._with_cpu_build: dict[str, bool] = {}

    def key(self, name: str) -> str:
        """The same for all packages of one library."""
        return self.builds.keys.get(name, name)

    def is_asked(self, name: str) -> bool:
        return self.key(name) in self._asked

    def is_allowed(self, name: str) -> bool:
        return self.key(name) in self._allowed

    def title(self, name: str) -> str:
        """`cuDNN` for the package that bears its library's name. Others, like `pytorch`, go by their own."""
        library = self.builds.library(name)
        return library.title if library and name == self.key(name) else name

    def incompatibilities_of(self, record: RepoDataRecord, runtime: Runtime | None) -> list[Incompatibility]:
        build, name = self.builds.of(record), name_of(record)
        if build is None or build.runtime is None or (runtime == CPU and not self._has_cpu_build(name)):
            return []
        if build.runtime == CPU and name in self.plain:
            return []
        # A conda build takes any later release of its line, so the line is judged, and the release by its metadata.
        found = list(self._in_line(record, build, runtime and runtime.line))
        if runtime:
            if runtime.kind == "cuda" and runtime != runtime.line and not found and not admits(record, runtime):
                found.append(WrongRuntime(build.runtime, runtime))
            found = [_restated(reason, runtime) for reason in found]
        return list(dict.fromkeys(found or self._on_boards(name, build)))

    def rejections(self, record: RepoDataRecord, runtime: Runtime | None) -> list[Incompatibility]:
        """The misfits that keep a record out of the environment. The others become warnings."""
        found, name = self.incompatibilities_of(record, runtime), name_of(record)
        if not found or (record.file_name in self._installed and not self.is_asked(name)):
            return []
        library = self.builds.library(name)
        if self.is_allowed(name) or (library and library.optional and not self.is_asked(name)):
            return [reason for reason in found if isinstance(reason, WrongRuntime | CpuBuild)]
        return found

    def _in_line(self, record: RepoDataRecord, build: Build, line: Runtime | None) -> Iterator[Incompatibility]:
        library, version = self.builds.library(name_of(record)), version_of(record)
        for target in self._targets:
            yield from incompatibilities_of(build, target, self._rules, library=library, version=version, runtime=line)
            # With a runtime named, the fit rule says nothing of a target that has the other vendor's GPUs.
            if line and line != CPU and (target.has_nvidia or target.has_amd):
                yield from (r for r in incompatibilities_of(build, target, self._rules) if isinstance(r, WrongRuntime))

    def _has_cpu_build(self, name: str) -> bool:
        if name not in self._with_cpu_build:
            builds = map(self.builds.of, self._catalog.records(name))
            self._with_cpu_build[name] = any(build and build.runtime == CPU for build in builds)
        return self._with_cpu_build[name]

    def _on_boards(self, name: str, build: Build) -> list[Incompatibility]:
        """With nothing known of a build, a server GPU gets the benefit of the doubt, and a Jetson does not."""
        assert build.runtime
        if build.sass or not self.builds.is_framework(name):
            return []
        if build.runtime.kind != "cuda" or build.runtime.release >= _UNIFIED_ARM:
            return []
        devices = ((sm, self._rules[SM].get(str(sm))) for target in self._targets for sm in target.sm)
        return [ArchUnsupported(f"sm+{sm}", "built for server GPUs") for sm, rule in devices if rule and rule.tegra]


def _restated(reason: Incompatibility, runtime: Runtime) -> Incompatibility:
    """Against the release that was asked for, and with no word of releases where the vendor is the wrong one."""
    if isinstance(reason, WrongRuntime) and reason.built_for.kind != reason.wanted.kind:
        return replace(reason, built_for=Runtime(reason.built_for.kind))
    return replace(reason, wanted=runtime) if isinstance(reason, WrongRuntime | CpuBuild) else reason
