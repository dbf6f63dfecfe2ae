"""Finds the incompatibilities of conda records, and asks the policy which records the solver may use."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain

from rattler import RepoDataRecord

from gpuresolve.compat.driver_jit import driver_jit_compilers
from gpuresolve.compat.fit import incompatibilities_of
from gpuresolve.compat.incompatibilities import ArchUnsupported, CpuBuild, Incompatibility, WrongRuntime
from gpuresolve.compat.policy import Decision, Policy, Waiver
from gpuresolve.compat.vendors.cuda import jit_incompatibilities
from gpuresolve.fetch.conda.channels import Catalog
from gpuresolve.fetch.conda.records import admits, declared_runtime, name_in, name_of, version_of
from gpuresolve.model.build import CPU, Build, Runtime
from gpuresolve.model.request import Request
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import Target
from gpuresolve.resolver.conda.builds import Builds
from gpuresolve.rules.conda import BUNDLE, CONDA, CUDA_VERSION, jit_keys
from gpuresolve.rules.hardware import SM
from gpuresolve.rules.index import VariantIndex
from gpuresolve.rules.loader import Rules
from gpuresolve.util.graphs import reachable
from gpuresolve.util.once import Once

# Before this release, Jetson boards have a toolkit of their own.
_UNIFIED_ARM = (13,)


class Decisions:
    """Applies the fit rule and the policy to conda records, which state no GPU architectures themselves."""

    def __init__(
        self,
        request: Request,
        catalog: Catalog,
        settings: Settings,
        rules: Rules,
        index: VariantIndex,
        requested: Collection[str],
        cpu_by_default: Collection[str],
    ) -> None:
        """The CPU builds of the `cpu_by_default` packages are compatible with every target."""
        self.cpu_by_default = cpu_by_default
        self._targets, self._catalog, self._rules = request.targets, catalog, rules
        self.builds = Builds(request.targets[0].platform, rules, index, request.conda_prefix.scans)
        self._requested = set(map(self.key, requested))
        self._policy = Policy(rules, settings.allow)
        self._installed = {record.file_name for record in request.conda_prefix.records}
        self._rejections: dict[tuple[str, Runtime | None], list[Incompatibility]] = {}
        self._once = Once()

    def key(self, name: str) -> str:
        """The key of the package's library, or its own name if it belongs to none."""
        return self.builds.keys.get(name, name)

    def is_requested(self, name: str) -> bool:
        return self.key(name) in self._requested

    def is_allowed(self, name: str) -> bool:
        """Whether `--allow` covers the package, or a package that depends on it."""
        return name in self._allowed_with_dependencies

    def title(self, name: str) -> str:
        """`cuDNN` for the package that bears its library's name. Others, like `pytorch`, go by their own."""
        library = self.builds.library(name)
        return library.title if library and name == self.key(name) else name

    def incompatibilities_of(self, record: RepoDataRecord, runtime: Runtime | None) -> list[Incompatibility]:
        build, name = self.builds.of(record), name_of(record)
        if build is None or build.runtime is None or (runtime == CPU and not self._has_cpu_build(name)):
            return []
        if build.runtime == CPU and name in self.cpu_by_default:
            return []
        # A conda build takes any later release of its line. The fit rule checks the line, and `admits` the release.
        library, version, line = self.builds.library(name), version_of(record), runtime and runtime.line
        check = partial(incompatibilities_of, library=library, version=version, runtime=line)
        reasons = [reason for target in self._targets for reason in check(build, target, self._rules)]
        if runtime:
            if runtime.kind == "cuda" and runtime != runtime.line and not reasons and not admits(record, runtime):
                reasons.append(WrongRuntime(build.runtime, runtime))
            reasons = [_with_wanted_runtime(reason, runtime) for reason in reasons]
        return list(dict.fromkeys(reasons or self._jetson_incompatibilities(name, build)))

    def decide(self, record: RepoDataRecord, runtime: Runtime | None) -> Decision:
        name = name_of(record)
        return self._policy.decide(
            name,
            self.key(name),
            self.incompatibilities_of(record, runtime),
            requested=self.is_requested(name),
            # rattler takes the newest record that it is given, so a waived dependency is offered only as a last resort.
            required_by_allowed=self.is_allowed(name) and not self._has_compatible_build(name, runtime),
            unused=record.file_name in self._installed and not self.is_requested(name),
            runs_on_cpu=self.builds.gpu_is_optional(record),
        )

    def too_new_compilers(self, records: Mapping[str, RepoDataRecord]) -> dict[str, Decision]:
        """The compilers in a solution that are newer than the driver, where another package hands it their PTX."""
        jit_compilers = driver_jit_compilers(jit_keys(records, self._rules), records, self._rules)
        rules = [self._rules[CONDA].get(key) for key in jit_compilers]
        names = {name for rule in rules if rule for name in (*rule.packages, *([BUNDLE] if rule.bundled else []))}
        decisions = {}
        for name in sorted(names & records.keys()):
            if runtime := declared_runtime(records[name]):
                reasons = chain(*(jit_incompatibilities(runtime, target, self._rules) for target in self._targets))
                decisions[name] = self._policy.decide(name, self.key(name), reasons)
        return {name: decision for name, decision in decisions.items() if decision.incompatibilities}

    def waived(self, records: Mapping[str, RepoDataRecord], runtime: Runtime) -> tuple[str, ...]:
        """The packages of a solution that its plan must list as allowed."""
        decisions = [(name, self.decide(records[name], runtime)) for name in self.builds.names & records.keys()]
        decisions += self.too_new_compilers(records).items()
        return tuple(sorted({name for name, decision in decisions if decision.needs_allow}))

    def solver_targets(self, runtime: Runtime | None) -> Sequence[Target]:
        """The targets for conda's virtual packages, without a driver's limit that `--allow` waives."""
        if runtime is None or not self.is_allowed(CUDA_VERSION):
            return self._targets
        return [
            replace(target, cuda=None) if target.cuda and target.cuda.release < runtime.line.release else target
            for target in self._targets
        ]

    def rejections(self, record: RepoDataRecord, runtime: Runtime | None) -> list[Incompatibility]:
        """The incompatibilities that keep a record from the solver."""
        if (key := (record.url, runtime)) not in self._rejections:
            self._rejections[key] = self._find_rejections(record, runtime)
        return self._rejections[key]

    def _find_rejections(self, record: RepoDataRecord, runtime: Runtime | None) -> list[Incompatibility]:
        decision = self.decide(record, runtime)
        if decision.is_rejected:
            return list(decision.incompatibilities)
        # An allowed CPU build would beat every older GPU build.
        cpu_builds = (reason for reason in decision.incompatibilities if isinstance(reason, CpuBuild))
        return [] if decision.waiver is Waiver.UNUSED else list(cpu_builds)

    @cached_property
    def _allowed_with_dependencies(self) -> set[str]:
        names = self.builds.names & set(self._catalog.loaded)

        def dependencies(name: str) -> set[str]:
            specs = {spec for record in self._catalog.records(name) for spec in record.depends}
            return set(map(name_in, specs)) & names

        return set(reachable((name for name in names if self._policy.allows(name, self.key(name))), dependencies))

    def _has_compatible_build(self, name: str, runtime: Runtime | None) -> bool:
        incompatible = (self.incompatibilities_of(record, runtime) for record in self._catalog.records(name))
        return self._once((name, runtime), lambda: not all(incompatible))

    def _has_cpu_build(self, name: str) -> bool:
        builds = map(self.builds.of, self._catalog.records(name))
        return self._once(name, lambda: any(build and build.runtime == CPU for build in builds))

    def _jetson_incompatibilities(self, name: str, build: Build) -> list[Incompatibility]:
        """An unmeasured build is assumed to run on server GPUs. It is rejected for a Jetson, which needs its own."""
        assert build.runtime
        if build.sass or not self.builds.is_framework_or_extension(name):
            return []
        if build.runtime.kind != "cuda" or build.runtime.release >= _UNIFIED_ARM:
            return []
        devices = ((sm, self._rules[SM].get(str(sm))) for target in self._targets for sm in target.sm)
        return [ArchUnsupported(f"sm+{sm}", "built for server GPUs") for sm, rule in devices if rule and rule.tegra]


def _with_wanted_runtime(reason: Incompatibility, runtime: Runtime) -> Incompatibility:
    """Rewords an incompatibility to name the requested release, or only the vendor where that is what differs."""
    if isinstance(reason, WrongRuntime) and reason.is_other_vendor:
        return replace(reason, built_for=Runtime(reason.built_for.kind))
    return replace(reason, wanted=runtime) if isinstance(reason, WrongRuntime | CpuBuild) else reason
