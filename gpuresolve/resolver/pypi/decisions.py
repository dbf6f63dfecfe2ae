"""Finds the incompatibilities of wheel candidates, and asks the policy which candidates the solver may use."""

from packaging.version import Version

from gpuresolve.compat import unavailable
from gpuresolve.compat.fit import incompatibilities_of
from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.compat.policy import Decision, Policy, Waiver
from gpuresolve.compat.vendors.cuda import jit_incompatibilities
from gpuresolve.model.build import CPU, Runtime
from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.model import Candidate, RuntimeFork


class Decisions:
    def __init__(self, catalog: Catalog, fork: RuntimeFork, *, capped: frozenset[str] = frozenset()) -> None:
        """`capped` are the keys of compiler libraries whose PTX some package hands to the driver."""
        self._catalog, self.fork, self._capped = catalog, fork, capped
        self._policy = Policy(catalog.session.rules, catalog.settings.allow)
        self._judged: dict[tuple[Candidate, Runtime], Candidate] = {}
        #: Whether anything so far has depended on the runtime.
        self.consulted = False

    def judged(self, candidate: Candidate, *, any_minor: bool = False) -> Candidate:
        """The candidate with the incompatibilities with the targets added."""
        if candidate.build is None or (candidate.installed and candidate.installed.fixed):
            return candidate
        self.consulted = True
        runtime = self.fork.runtime.line if any_minor else self.fork.runtime
        if (candidate, runtime) not in self._judged:
            self._judged[candidate, runtime] = candidate.with_incompatibilities(
                *dict.fromkeys(self._incompatibilities(candidate, runtime))
            )
        return self._judged[candidate, runtime]

    def is_allowed(self, name: str) -> bool:
        return self._policy.allows(name, self._catalog.library_key(name))

    def decide(self, candidate: Candidate, *, asked: bool, pinned: bool, lenient: bool) -> Decision:
        """As in pip, a yanked release is usable when it is pinned."""
        reasons = [
            reason for reason in candidate.incompatibilities if not (pinned and isinstance(reason, unavailable.Yanked))
        ]
        key = self._catalog.library_key(candidate.name)
        return self._policy.decide(candidate.name, key, reasons, requested=asked, required_by_allowed=lenient)

    def is_last_resort(self, candidate: Candidate, decision: Decision) -> bool:
        """Whether a candidate that is not rejected should wait until all the others have been tried."""
        if decision.waiver is None:
            return self._stands_in_for_cpu_build(candidate)
        if decision.waiver is Waiver.ALLOWED:
            return candidate.runtime == CPU
        return not (decision.waiver is Waiver.OPTIONAL and candidate.installed)

    def _stands_in_for_cpu_build(self, candidate: Candidate) -> bool:
        """A CUDA build on a machine with no GPU. One that is already installed stays, unless `--cpu` says otherwise."""
        library = self._catalog.library(candidate.name)
        if (
            not self.fork.on_cpu
            or candidate.runtime in (None, CPU)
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
            is_free = build.runtime == CPU or bool(library and library.role in ("framework", "extension"))
            if is_free and build.runtime and (build.runtime.kind == "cuda" or not build.runtime.is_gpu):
                runtime = build.runtime
        rules = catalog.session.rules
        reasons = [
            reason
            for target in targets
            for reason in incompatibilities_of(build, target, rules, library=library, version=version, runtime=runtime)
        ]
        if catalog.library_key(candidate.name) in self._capped and build.runtime:
            reasons += [reason for target in targets for reason in jit_incompatibilities(build.runtime, target, rules)]
        return reasons
