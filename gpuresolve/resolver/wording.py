"""Words who requires a package and why builds were excluded, for refusals, explanations and notes alike."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from packaging.version import Version

from gpuresolve.compat.incompatibilities import ArchUnsupported, Incompatibility
from gpuresolve.util.errors import Cause

#: The requirers that are not packages, and the sentence for each.
YOU, CONSTRAINT, INSTALLED, GPU_SUPPORT = "you", "a constraint", "the environment", "gpuresolve"
_REQUIRES = {
    YOU: "You asked for {}.",
    CONSTRAINT: "A constraint asks for {}.",
    INSTALLED: "{} is installed, and must go on working.",
    GPU_SUPPORT: "gpuresolve adds {} for GPU support.",
}


class Requirer(NamedTuple):
    """The user, a constraint or a dependent such as `torchvision 0.25.0`, and what it requires of a package."""

    who: str
    requirement: str
    #: Whether one of the back end's candidates meets the requirement.
    accepts: Callable[[Any], bool] = bool
    #: The requested package that brought the dependent.
    root: str | None = None
    is_installed: bool = False

    def __str__(self) -> str:
        if self.who in _REQUIRES:
            return _REQUIRES[self.who].format(self.requirement)
        is_indirect = self.root not in (None, self.who.split()[0])
        aside = " (installed)" if self.is_installed else f" (needed by {self.root})" if is_indirect else ""
        return f"{self.who}{aside} needs {self.requirement}."


class Exclusion(NamedTuple):
    """One build, and one reason why it was not chosen."""

    #: What the sentence calls it ("cuTENSOR"), and the package that it is about.
    title: str
    package: str
    version: Version
    #: Its build, such as "cu130".
    label: str | None
    reason: Incompatibility

    @property
    def build(self) -> tuple[str, Version, str | None]:
        return self.package, self.version, self.label


def newest_first(exclusions: Iterable[Exclusion]) -> list[Exclusion]:
    return sorted(exclusions, key=lambda exclusion: exclusion.version, reverse=True)


def decisive(exclusions: Sequence[Exclusion]) -> list[Exclusion]:
    """The exclusions of the builds that came closest to running on the targets."""
    closest = min(map(_distance, exclusions), default=None)
    return [exclusion for exclusion in exclusions if _distance(exclusion) == closest]


def _distance(exclusion: Exclusion) -> int:
    reason = exclusion.reason
    if not reason.blocker:
        return 4  # A yanked release or the like, which no change to the machine would help.
    if reason.code in ("wrong-python", "wrong-platform"):
        # Without a label nothing is known of what the release holds, so another Python may not help.
        return 1 if exclusion.label else 3
    return 2 if reason.code == "cpu-build" else 0


def sentences(exclusions: Iterable[Exclusion], limit: int | None = None) -> list[Cause]:
    """One sentence for all the builds that share a reason, those about the newest releases first."""
    return [_sentence(group) for group in _grouped(exclusions, limit)]


def _grouped(exclusions: Iterable[Exclusion], limit: int | None) -> list[list[Exclusion]]:
    groups: dict[tuple[str, Incompatibility], list[Exclusion]] = {}
    for exclusion in newest_first(exclusions):
        groups.setdefault((exclusion.title, exclusion.reason), []).append(exclusion)
    ordered = list(groups.values())
    if limit and len(ordered) > limit:
        ordered.sort(key=lambda group: _distance(group[0]))
    return ordered[:limit]


def _sentence(group: Sequence[Exclusion]) -> Cause:
    newest, oldest = group[0], group[-1]
    span = str(newest.version) if oldest.version == newest.version else f"{oldest.version} to {newest.version}"
    labels = sorted({exclusion.label or "" for exclusion in group}, key=lambda label: (len(label), label))
    # A reason that names the runtime would only repeat the labels.
    reason = newest.reason
    shown = f" ({', '.join(labels)})" if all(labels) and reason.code not in ("wrong-runtime", "cpu-build") else ""
    subject = newest.title if newest.version == Version("0") else f"{newest.title} {span}{shown}"
    supported = {getattr(exclusion.reason, "instead", "") for exclusion in group}
    if isinstance(reason, ArchUnsupported) and len(supported) > 1:
        reason = replace(reason, instead=f"{newest.version}: {reason.instead}")
    text = reason.about(subject, plural=oldest.version != newest.version)
    return Cause(newest.reason.code, f"{text}.", newest.package)


class PassedOver(str):
    """A note on newer builds that the targets cannot run. It keeps its grounds for `next_step`."""

    package: str
    reason: Incompatibility


def passed_over_notes(exclusions: Iterable[Exclusion]) -> Iterator[PassedOver]:
    """Notes on the newer builds that the targets cannot run."""
    blocked = (exclusion for exclusion in exclusions if exclusion.reason.blocker)
    for group in _grouped(blocked, 2):
        note = PassedOver(_sentence(group).message.removesuffix("."))
        note.package, note.reason = group[0].package, group[0].reason
        yield note
