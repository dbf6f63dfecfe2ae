"""The kinds of conflict that a back end reports when a solve fails, and their messages."""

from collections.abc import Collection, Sequence

from packaging.version import Version

from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.model.target import Target, gpus_in
from gpuresolve.model.vendors import VENDOR_NAMES
from gpuresolve.resolver.refusal import MAX_LINES, Unsolvable
from gpuresolve.resolver.wording import Exclusion, Requirer, decisive, newest_first, sentences
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import Cause
from gpuresolve.util.lenient import bounds_in, version_or_none
from gpuresolve.util.schema import did_you_mean
from gpuresolve.util.wording import listed, spans

SAME_FILES = "write the same files, so an environment can hold only one"
_MAX_LISTED_RELEASES = 10
#: Projects have GPU builds for this platform if for any. Where another has only CPU builds, the platform is to blame.
_USUAL_PLATFORM = "linux-x86_64"


@dataclass(frozen=True, kw_only=True)
class Conflict:
    """Why a solve failed. A back end uses this class itself only when it cannot tell which package is to blame."""

    #: The contested package, and what messages call it.
    name: str = ""
    title: str = ""
    requirers: Sequence[Requirer] = ()
    #: Why the builds that the requirers accept are rejected.
    exclusions: Sequence[Exclusion] = ()
    #: Further lines from the back end, such as the sources that it did not use.
    hints: Sequence[Cause] = ()
    #: Incompatibilities that the message leaves out, but from which a way out may be derived.
    related: Sequence[Incompatibility] = ()

    def headline(self, targets: Sequence[Target]) -> str | None:
        return None

    def causes(self) -> list[Cause]:
        return [*sentences(self.exclusions, 1), *self.hints]

    @property
    def incompatibilities(self) -> list[Incompatibility]:
        """All its incompatibilities. Those of the builds that came closest to running are first."""
        exclusions = [*newest_first(decisive(self.exclusions)), *self.exclusions]
        return [*(exclusion.reason for exclusion in exclusions), *self.related]

    def _requirer_lines(self, code: str) -> list[Cause]:
        return list(dict.fromkeys(Cause(code, str(requirer), self.name or None) for requirer in self.requirers))


@dataclass(frozen=True, kw_only=True)
class Unmet(Conflict):
    """No usable build meets one requirement."""

    specifier: str = ""
    #: Where the back end looked, in the plural.
    sources: str = "indexes"
    #: Whether the sources have any release of the package.
    exists: bool = True
    #: If none is in range: all the releases, oldest first. If one is, but not in the build required: its builds.
    releases: Sequence[str] = ()
    builds: Sequence[str] = ()
    #: The names that may have been meant by one that does not exist.
    known_names: Collection[str] = ()
    #: The usable releases that are closest to the range.
    nearest: Sequence[Version] = ()

    def headline(self, targets: Sequence[Target]) -> str:
        subject = f"{self.title} {self.specifier}".strip()
        if blockers := _blockers(self.exclusions, targets):
            return f"{subject} unsupported on {blockers}"
        if self.exclusions or self.exists:
            return f"no usable release of {subject}"
        hint = "" if self.name in self.known_names else did_you_mean(self.name, self.known_names)
        return f"no package named {self.name} was found{hint}"

    def causes(self) -> list[Cause]:
        on_offer = [Cause("no-such-release", line, self.name)] if (line := self._on_offer()) else []
        rejected = sentences(self.exclusions, MAX_LINES - 1)
        if any(hint.code == "no-local" for hint in self.hints):
            # That hint says all there is to say about `--local only`.
            rejected = [cause for cause in rejected if cause.code != "not-local"]
        return [*self._requirer_lines("needed-by"), *on_offer, *rejected, *self.hints]

    def refusal(self, targets: Sequence[Target]) -> Unsolvable:
        return Unsolvable(self.headline(targets), self.causes(), self.incompatibilities)

    def _on_offer(self) -> str | None:
        if self.builds:
            return f"That release of {self.title} is on offer only as {listed(self.builds)}."
        releases = self.releases
        if len(releases) > _MAX_LISTED_RELEASES:
            # One span would seem to include the release that was asked for.
            asked = min(bounds_in(self.specifier), default=Version("0"))
            gap = sum((version_or_none(release) or Version("0")) < asked for release in releases)
            releases = spans(releases, [*releases[:gap], "", *releases[gap:]], " to ")
        return f"The {self.sources} have {self.title} {listed(releases)}." if releases else None


@dataclass(frozen=True, kw_only=True)
class Disagreement(Conflict):
    """Each requirement on a package can be met, but no usable build meets them all."""

    #: The requested packages that brought those requirements, in the order of the request.
    roots: Sequence[str] = ()

    def headline(self, targets: Sequence[Target]) -> str:
        return f"{listed(self.roots) if len(self.roots) > 1 else 'the requirements'} disagree about {self.title}"

    def causes(self) -> list[Cause]:
        return [*self._requirer_lines("conflict"), *self.hints, *sentences(self.exclusions, 2)]


@dataclass(frozen=True, kw_only=True)
class SameFiles(Conflict):
    """The packages of the requirers would overwrite each other."""

    def headline(self, targets: Sequence[Target]) -> str:
        return f"{listed([requirer.requirement for requirer in self.requirers])} {SAME_FILES}"

    def causes(self) -> list[Cause]:
        return [Cause("same-files", str(requirer), requirer.requirement) for requirer in self.requirers]


def _blockers(exclusions: Sequence[Exclusion], targets: Sequence[Target]) -> str:
    """The tag fields for the headline: the one that rules out the best release, and each GPU that rules out any."""
    reasons = [exclusion.reason for exclusion in newest_first(decisive(exclusions)) if exclusion.reason.blocker]
    named = reasons[:1] + [reason for reason in reasons if reason.code == "arch-unsupported"]
    blockers = listed(list(dict.fromkeys(reason.blocker for reason in named)))
    gpus = list(map(str, gpus_in(targets)))
    if blockers == "cpu":
        return "the CPU" if gpus else "a machine with no GPU"
    if reasons and reasons[0].code == "cpu-build" and targets[0].platform != _USUAL_PLATFORM:
        gpus.insert(0, targets[0].platform)
    return listed(gpus) if blockers in VENDOR_NAMES and gpus else blockers
