"""Limits how far a solve steps back from a release whose GPU code does not fit, for packages that have no rule."""

from dataclasses import replace

from gpuresolve.compat import unavailable
from gpuresolve.compat.incompatibilities import Incompatibility, WrongRuntime
from gpuresolve.fetch.library_builds import is_pure
from gpuresolve.resolver.pypi.model import Candidate
from gpuresolve.resolver.ranking import is_years_older

#: How many releases that do not fit are probed before the older ones are given up.
MAX_PROBES = 8


class StepBack:
    """Follows one package's releases, newest first."""

    def __init__(self) -> None:
        self._unfit: list[Candidate] = []

    def note(self, candidate: Candidate) -> None:
        if not candidate.has_rule and any(reason.is_about_gpu for reason in candidate.incompatibilities):
            self._unfit.append(candidate)

    def is_worth_probing(self, candidate: Candidate) -> bool:
        """Whether to read an older release. That is pointless if newer ones are built for too old a CUDA major."""
        newer = [unfit for unfit in self._unfit if unfit.public > candidate.public]
        reasons = (reason for unfit in newer for reason in unfit.incompatibilities)
        return len(newer) < MAX_PROBES and not any(map(_wants_newer_runtime, reasons))

    def is_too_old(self, candidate: Candidate) -> bool:
        """Whether a release that works on the CPU is better than going back to this one for the GPU's sake."""
        newest = self._unfit[0] if self._unfit else None
        if newest is None or not newest.gpu_is_optional:
            return False
        if newest.uploaded and candidate.uploaded:
            return is_years_older(candidate.uploaded, newest.uploaded)
        return len(self._unfit) >= MAX_PROBES

    def checked(self, candidate: Candidate) -> Candidate:
        """Rule out an older release that seems compatible only because it has no GPU code, or none that was read."""
        if not self._unfit or candidate.installed:
            return candidate
        newest = self._unfit[0]
        if candidate.gpu_is_optional and not newest.gpu_is_optional and candidate.public < newest.public:
            # The newest release needs its GPU code, so an older one is taken to need it too.
            inherited = () if candidate.build else newest.incompatibilities
            candidate = replace(candidate, gpu_is_optional=False).with_incompatibilities(*inherited)
        if candidate.incompatibilities:
            return candidate
        if candidate.is_sdist:
            return candidate.with_incompatibilities(unavailable.SourceOnly())
        if candidate.public >= newest.public:
            return candidate
        is_unread = candidate.basis is None and not candidate.has_rule
        if is_unread and len(self._unfit) >= MAX_PROBES:
            return candidate.with_incompatibilities(unavailable.NotProbed())
        if candidate.basis == "unchecked" or (is_unread and not self.is_worth_probing(candidate)):
            return candidate.with_incompatibilities(unavailable.NotChecked())
        # A torch extension that was CPU-only in torch's earlier days, like torchcodec, is still the same thing.
        is_extension = candidate.linkage and candidate.linkage.torch_symbols
        has_none = candidate.basis in ("no-gpu-code", "no-sign") or (
            candidate.basis is None and is_pure(candidate.file.artifact if candidate.file else None)
        )
        return candidate.with_incompatibilities(unavailable.NoGpuCode()) if has_none and not is_extension else candidate


def _wants_newer_runtime(reason: Incompatibility) -> bool:
    return isinstance(reason, WrongRuntime) and (
        reason.is_other_vendor or reason.built_for.release[:1] < reason.wanted.release[:1]
    )
