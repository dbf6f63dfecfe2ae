"""Applies the fit rule to a candidate, and decides which objections can be waived."""

import enum
from dataclasses import replace

from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.compat import incompatibilities, unavailable
from gpuresolve.compat.fit import incompatibilities_of, jit_incompatibilities
from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.model.build import CPU, Runtime
from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.model import Candidate, RuntimeFork

_ABOUT_THE_GPU = (incompatibilities.ArchUnsupported, incompatibilities.DriverTooOld)
_WAIVABLE = (
    *_ABOUT_THE_GPU,
    incompatibilities.NeedsSystemRocm,
    incompatibilities.GlibcTooOld,
    incompatibilities.CpuBuild,
)


class Decision(enum.Enum):
    FITS = enum.auto()
    #: Usable with a warning, once everything that fits has been tried.
    RESERVE = enum.auto()
    REJECTED = enum.auto()


class Verdicts:
    def __init__(self, catalog: Catalog, line: RuntimeFork, *, capped: frozenset[str] = frozenset()) -> None:
        """`capped` are the keys of compiler libraries whose PTX some package hands to the driver."""
        self._catalog, self.line, self._capped = catalog, line, capped
        self._allowed = set(map(canonicalize_name, catalog.settings.allow))
        self._judged: dict[tuple[Candidate, Runtime], Candidate] = {}
        #: Whether anything so far has depended on the runtime.
        self.consulted = False

    def judged(self, candidate: Candidate, *, any_minor: bool = False) -> Candidate:
        """The candidate with the targets' objections added."""
        if candidate.build is None or (candidate.installed and candidate.installed.fixed):
            return candidate
        self.consulted = True
        runtime = self.line.runtime.line if any_minor else self.line.runtime
        if (candidate, runtime) not in self._judged:
            self._judged[candidate, runtime] = candidate.objecting(
                *dict.fromkeys(self._incompatibilities(candidate, runtime))
            )
        return self._judged[candidate, runtime]

    def is_allowed(self, name: str) -> bool:
        return name in self._allowed or self._catalog.library_key(name) in self._allowed

    def standing(self, candidate: Candidate, *, asked: bool, pinned: bool, lenient: bool) -> Decision:
        library = self._catalog.library(candidate.name)
        against = [reason for reason in candidate.objections if not (pinned and isinstance(reason, unavailable.Yanked))]
        if not against:
            return Decision.RESERVE if self._stands_in_for_cpu_build(candidate) else Decision.FITS
        if candidate.build is None or not all(isinstance(reason, _WAIVABLE) for reason in against):
            return Decision.REJECTED
        if self.is_allowed(candidate.name):
            return Decision.RESERVE if candidate.runtime == CPU else Decision.FITS
        if lenient or (library and library.follows and self.is_allowed(library.follows)):
            return Decision.RESERVE
        if library and library.optional and not asked and all(isinstance(reason, _ABOUT_THE_GPU) for reason in against):
            return Decision.FITS if candidate.installed else Decision.RESERVE
        return Decision.REJECTED

    def _stands_in_for_cpu_build(self, candidate: Candidate) -> bool:
        """A CUDA build on a machine with no GPU. One that is already installed stays, unless `--cpu` says otherwise."""
        library = self._catalog.library(candidate.name)
        if (
            not self.line.on_cpu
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
        if self.line.on_cpu:
            targets = tuple(replace(target, driver=None, cuda=None, sm=(), rocm=None, gfx=()) for target in targets)
            # A framework that runs on the CPU is bound only by the libraries that it pins.
            is_free = build.runtime == CPU or bool(library and library.role in ("framework", "extension"))
            runtime = build.runtime if is_free and build.runtime and build.runtime.kind != "rocm" else runtime
        rules = catalog.session.rules
        found = [
            reason
            for target in targets
            for reason in incompatibilities_of(build, target, rules, library=library, version=version, runtime=runtime)
        ]
        if catalog.library_key(candidate.name) in self._capped and build.runtime:
            found += [reason for target in targets for reason in jit_incompatibilities(build.runtime, target, rules)]
        return found
