"""Says in a few sentences why builds were excluded. Refusals, explanations and notes all use it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from packaging.version import Version

from gpuresolve.compat.incompatibilities import ArchUnsupported, Incompatibility
from gpuresolve.util.errors import Cause
from gpuresolve.util.reporter import size
from gpuresolve.util.wording import listed as listed


class Exclusion(NamedTuple):
    """One build, and one reason why it was not chosen."""

    #: What the sentence calls it ("cuTENSOR"), and the package that it is about.
    title: str
    package: str
    version: Version
    #: Its build, such as "cu130".
    label: str | None
    reason: Incompatibility


def sentences(exclusions: Iterable[Exclusion], limit: int | None = None) -> list[Cause]:
    """One sentence for all the builds that share a reason, those about the newest releases first."""
    return [_sentence(group) for group in _grouped(exclusions, limit)]


def _grouped(exclusions: Iterable[Exclusion], limit: int | None) -> list[list[Exclusion]]:
    groups: dict[tuple[str, Incompatibility], list[Exclusion]] = {}
    for exclusion in sorted(exclusions, key=lambda exclusion: exclusion.version, reverse=True):
        groups.setdefault((exclusion.title, exclusion.reason), []).append(exclusion)
    ordered = list(groups.values())
    if limit and len(ordered) > limit:
        # A yanked release or the like matters least, as no change to the machine would help it.
        ordered.sort(key=lambda group: not group[0].reason.blocker)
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


def ptx_warning(subject: str) -> str:
    return f"{subject} has only PTX for this GPU, which the driver compiles at the first launch"


def savings_note(titles: Iterable[str], sizes: Sequence[int]) -> str:
    """`sizes` are those of the downloads that the local libraries replace, with 0 where one is not known."""
    saved = f", which saves a download of {'about' if all(sizes) else 'at least'} {size(sum(sizes))}"
    return f"using the local {listed(list(dict.fromkeys(titles)))}{saved if any(sizes) else ''}"
