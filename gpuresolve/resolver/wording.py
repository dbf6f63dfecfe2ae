"""Builds the sentences on who requires a package and why builds were excluded, for all kinds of message."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from packaging.version import Version

from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.util.errors import Cause
from gpuresolve.util.wording import counted, listed, spans

_MAX_SPANS = 3
#: The requirers that are not packages, and the sentence for each.
YOU, CONSTRAINT, INSTALLED, GPU_SUPPORT, CONDA = "you", "a constraint", "the environment", "gpuresolve", "conda"
_REQUIRES = {
    YOU: "You asked for {}.",
    CONSTRAINT: "A constraint asks for {}.",
    INSTALLED: "{} is installed, and must go on working.",
    GPU_SUPPORT: "gpuresolve adds {} for GPU support.",
    CONDA: "conda brings {}, which a wheel cannot replace.",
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
    #: Lists a package's releases, so that a span of them can leave out those of which it is not true.
    releases: Callable[[str], Iterable[Version]] = lambda package: ()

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


def sentences(exclusions: Sequence[Exclusion], limit: int | None = None) -> list[Cause]:
    """One sentence for all the builds that share a reason, those about the newest releases first.

    With a `limit`, the builds that came closest to running go first, so the reason in a refusal's headline leads.
    """
    return [_sentence(group, exclusions) for group in _grouped(exclusions, limit)]


def _grouped(exclusions: Iterable[Exclusion], limit: int | None) -> list[list[Exclusion]]:
    groups: dict[tuple[str, Incompatibility], list[Exclusion]] = {}
    for exclusion in newest_first(exclusions):
        groups.setdefault((exclusion.title, exclusion.reason), []).append(exclusion)
    ordered = list(groups.values())
    if limit:
        ordered.sort(key=lambda group: _distance(group[0]))
    return ordered[:limit]


def _sentence(group: Sequence[Exclusion], everything: Sequence[Exclusion]) -> Cause:
    """Equal reasons may differ in their details, of which only the newest release's are given."""
    newest, reason = group[0], group[0].reason
    statement = reason.about("", remark="")
    alike = [exclusion for exclusion in group if exclusion.reason.about("", remark="") == statement]
    versions = {exclusion.version for exclusion in alike}
    remarks_differ = reason.remark and any(exclusion.reason.remark != reason.remark for exclusion in alike)
    remark = f"{newest.version}: {reason.remark}" if remarks_differ else reason.remark
    text = reason.about("", plural=len(versions) > 1, remark=remark)
    if others := {exclusion.version for exclusion in group} - versions:
        text += f"; much the same holds for {counted(len(others), 'older release')}"
    labels = sorted({exclusion.label or "" for exclusion in alike}, key=lambda label: (len(label), label))
    # A reason that names the runtime would only repeat the labels, unless the releases have other builds too.
    releases = {(newest.title, version) for version in versions}
    has_others = any(
        (each.title, each.version) in releases and each.label not in (None, *labels) for each in everything
    )
    is_repeated = reason.code in ("wrong-runtime", "cpu-build") and not has_others
    shown = f" ({', '.join(labels)})" if all(labels) and not is_repeated else ""
    subject = newest.title if newest.version == Version("0") else f"{_spans(alike)}{shown}"
    return Cause(reason.code, f"{subject}{text}.", newest.package)


def _spans(group: Sequence[Exclusion]) -> str:
    """`torch 2.1.0 to 2.4.1 and 2.9.0`. A final release that is not in the group ends a span."""
    title, versions = group[0].title, {exclusion.version for exclusion in group}
    sources = {(exclusion.releases, exclusion.package) for exclusion in group} if len(versions) > 1 else ()
    finals = (version for releases, package in sources for version in releases(package) if not version.is_prerelease)
    parts = spans(versions, sorted(versions.union(finals)), " to ")
    if len(parts) > _MAX_SPANS:
        return f"{len(versions)} releases of {title} between {min(versions)} and {max(versions)}"
    return f"{title} {listed(parts)}"


class PassedOver(str):
    """A note on newer builds that the targets cannot run. It keeps the reason as data, for `upgrade_note`."""

    package: str
    reason: Incompatibility


def main_reasons(exclusions: Sequence[Exclusion], chosen: Version) -> list[Exclusion]:
    """One for each build that was passed over. The GPU goes first, since a newer driver would not help there.

    That the chosen release also comes for another runtime or Python than the one asked for is no news.
    """
    ordered = sorted(exclusions, key=lambda exclusion: exclusion.reason.code != "arch-unsupported")
    main = {exclusion.build: exclusion for exclusion in reversed(ordered)}
    kept = (exclusion for exclusion in exclusions if main[exclusion.build] is exclusion)
    no_news = ((chosen, "wrong-runtime"), (chosen, "wrong-python"))
    return [exclusion for exclusion in kept if (exclusion.version, exclusion.reason.code) not in no_news]


def passed_over_notes(exclusions: Sequence[Exclusion]) -> Iterator[PassedOver]:
    """Notes on the newer builds that the targets cannot run."""
    blocked = (exclusion for exclusion in exclusions if exclusion.reason.blocker)
    for group in _grouped(blocked, 2):
        note = PassedOver(_sentence(group, exclusions).message.removesuffix("."))
        note.package, note.reason = group[0].package, group[0].reason
        yield note
