"""Finds the incompatibilities of wheel candidates, and asks the policy which candidates the solver may use."""

from dataclasses import replace

from packaging.version import Version

from gpuresolve.compat import unavailable
from gpuresolve.compat.fit import incompatibilities_of
from gpuresolve.compat.gpu_use import gpu_is_optional, is_self_contained, loads_without_gpu
from gpuresolve.compat.incompatibilities import Incompatibility, WrongRuntime
from gpuresolve.compat.policy import Decision, Policy, Waiver
from gpuresolve.compat.vendors import known_runtimes
from gpuresolve.compat.vendors.cuda import jit_incompatibilities
from gpuresolve.model.build import CPU, Runtime
from gpuresolve.model.linkage import BuildFacts
from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.model import Candidate, RuntimeFork
from gpuresolve.resolver.pypi.source_builds import as_built


class Decisions:
    def __init__(
        self,
        catalog: Catalog,
        fork: RuntimeFork,
        *,
        jit_compilers: frozenset[str] = frozenset(),
        torch_runtime: Runtime | None = None,
    ) -> None:
        """`jit_compilers` are the keys of compiler libraries whose PTX some package hands to the driver.

        `torch_runtime` picks the library that a package like bitsandbytes loads, once a solve has shown it.
        """
        self._catalog, self.fork = catalog, fork
        self._jit_compilers, self._torch_runtime = jit_compilers, torch_runtime
        self._policy = Policy(catalog.rules, catalog.settings.allow)
        self._checked: dict[tuple[Candidate, Runtime, bool], Candidate] = {}
        #: Whether anything so far has depended on the runtime.
        self.used_runtime = False

    def checked(self, candidate: Candidate, *, any_minor: bool = False) -> Candidate:
        """The candidate with the incompatibilities with the targets added."""
        candidate = as_built(candidate, self._catalog, self.fork)
        if candidate.build is None and candidate.basis is None and (retired := self._retired_runtime(candidate.name)):
            self.used_runtime = True
            return candidate.with_incompatibilities(WrongRuntime(retired, self.fork.runtime))
        if candidate.build is None or (candidate.installed and candidate.installed.fixed):
            return candidate
        if not candidate.has_rule and Runtime.from_label(candidate.name) == CPU:
            # A name such as `tensorflow-cpu` asks for a CPU build, so that is no incompatibility.
            return replace(candidate, build=None)
        traits = candidate.name, candidate.linkage, self._catalog.library(candidate.name)
        is_optional = gpu_is_optional(*traits)
        if (is_optional or loads_without_gpu(*traits)) and not self._has_code_for_this_vendor(candidate):
            return replace(candidate, build=None, gpu_is_optional=True)
        self.used_runtime = True
        runtime = self.fork.runtime.line if any_minor else self.fork.runtime
        key = candidate, runtime, candidate.basis is None
        if key not in self._checked:
            loaded = self._as_loaded(replace(candidate, gpu_is_optional=is_optional))
            self._checked[key] = loaded.with_incompatibilities(*dict.fromkeys(self._incompatibilities(loaded, runtime)))
        return self._checked[key]

    def _retired_runtime(self, name: str) -> Runtime | None:
        """CUDA 10 for a requested `cupy-cuda102`. No release of it need be read to see that it is not the fork's."""
        named, wanted = Runtime.from_label(name) if name in self._catalog.requested else None, self.fork.wanted
        if not (named and named.release and named.kind == wanted.kind) or named.agrees(wanted.line):
            return None
        oldest = known_runtimes(named.kind, self._catalog.rules)[-1]
        return named.line if named.release < oldest.release else None

    def binds_runtime(self, candidate: Candidate) -> bool:
        """Whether the environment must be on the candidate's CUDA major. One that needs only the driver is free."""
        is_named_for_it = candidate.name in self._catalog.requested and Runtime.from_label(candidate.name)
        is_labelled = is_named_for_it or Runtime.from_label(candidate.version.local)
        return bool(self._catalog.library(candidate.name) and not candidate.gpu_is_optional) or bool(
            is_labelled or not is_self_contained(candidate.linkage)
        )

    def _has_code_for_this_vendor(self, candidate: Candidate) -> bool:
        variants = candidate.linkage.variants if candidate.linkage else ()
        runtimes = [variant.build.runtime for variant in variants] or [candidate.runtime]
        return any(runtime and runtime.is_gpu and runtime.kind == self.fork.wanted.kind for runtime in runtimes)

    def _as_loaded(self, candidate: Candidate) -> Candidate:
        """If the package has one library for each runtime release, take the facts of the one that it would load."""
        if not (candidate.build and candidate.linkage and (variants := candidate.linkage.variants)):
            return candidate
        runtime = self._torch_runtime or self.fork.runtime
        if facts := BuildFacts(candidate.build, candidate.linkage).for_runtime(runtime):
            linkage = replace(facts.linkage or candidate.linkage, variants=variants)
            return replace(candidate, build=facts.build, linkage=linkage)
        newest = max(filter(None, (variant.build.runtime for variant in variants)), key=lambda built: built.release)
        return candidate.with_incompatibilities(WrongRuntime(newest.line, runtime.line))

    def is_allowed(self, name: str) -> bool:
        return self._policy.allows(name, self._catalog.library_key(name))

    def decide(self, candidate: Candidate, *, requested: bool, pinned: bool, required_by_allowed: bool) -> Decision:
        """Ask the policy about a checked candidate. As in pip, a yanked release is usable when it is pinned."""
        reasons = [
            reason for reason in candidate.incompatibilities if not (pinned and isinstance(reason, unavailable.Yanked))
        ]
        key = self._catalog.library_key(candidate.name)
        return self._policy.decide(
            candidate.name,
            key,
            reasons,
            requested=requested,
            required_by_allowed=required_by_allowed,
            runs_on_cpu=candidate.gpu_is_optional,
        )

    def is_last_resort(self, candidate: Candidate, decision: Decision) -> bool:
        """Whether a candidate that is not rejected should wait until all the others have been tried."""
        if decision.waiver is None:
            return self._is_gpu_build_for_cpu(candidate)
        if decision.waiver is Waiver.ALLOWED:
            return candidate.runtime == CPU
        return not (decision.waiver in (Waiver.OPTIONAL, Waiver.RUNS_ON_CPU) and candidate.installed)

    def _is_gpu_build_for_cpu(self, candidate: Candidate) -> bool:
        """A CUDA build on a machine with no GPU. One that is already installed stays, unless `--cpu` says otherwise."""
        library = self._catalog.library(candidate.name)
        if (
            not self.fork.on_cpu
            or candidate.runtime in (None, CPU)
            or not (candidate.has_rule or candidate.version.local)
            or (library and library.distributions[candidate.name])
        ):
            return False
        return not candidate.installed or self._catalog.request.runtime == CPU

    def _incompatibilities(self, candidate: Candidate, runtime: Runtime) -> list[Incompatibility]:
        assert candidate.build
        catalog, build = self._catalog, candidate.build
        library, targets = catalog.library(candidate.name), catalog.request.targets
        version = Version(candidate.stand_in.library.version) if candidate.stand_in else candidate.version
        if self.fork.on_cpu:
            targets = tuple(target.without_gpus() for target in targets)
            # A framework that runs on the CPU is bound only by the libraries that it pins.
            is_free = build.runtime == CPU or bool(library and library.is_framework_or_extension)
            if is_free and build.runtime and (build.runtime.kind == "cuda" or not build.runtime.is_gpu):
                runtime = build.runtime
        if build.runtime and build.runtime.kind == runtime.kind and not self.binds_runtime(candidate):
            runtime = build.runtime
        rules = catalog.rules
        reasons = [
            reason
            for target in targets
            for reason in incompatibilities_of(build, target, rules, library=library, version=version, runtime=runtime)
        ]
        if not candidate.has_rule and candidate.linkage and candidate.linkage.requires:
            soname = candidate.linkage.requires[0]
            reasons = [replace(cause, soname=soname) if isinstance(cause, WrongRuntime) else cause for cause in reasons]
        if catalog.library_key(candidate.name) in self._jit_compilers and build.runtime:
            reasons += [reason for target in targets for reason in jit_incompatibilities(build.runtime, target, rules)]
        return reasons
