"""Puts rejections into a handful of lines. Both back ends word their refusals with this."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from packaging.version import Version

from gpuresolve.compat.incompatibilities import ArchUnsupported, Incompatibility
from gpuresolve.model.target import Target
from gpuresolve.util.errors import Cause


class Rejection(NamedTuple):
    #: What the sentence calls it ("cuTENSOR"), and the package that it is about.
    title: str
    package: str
    version: Version
    #: Its build, such as "cu130".
    label: str | None
    reason: Incompatibility


def sentences(rejections: Iterable[Rejection], limit: int | None = None) -> list[Cause]:
    """One sentence for all the builds that share a reason, those about the newest releases first."""
    groups: dict[tuple[str, Incompatibility], list[Rejection]] = {}
    for rejection in sorted(rejections, key=lambda one: one.version, reverse=True):
        groups.setdefault((rejection.title, rejection.reason), []).append(rejection)
    ordered = list(groups.values())
    if limit and len(ordered) > limit:
        # A yanked release or the like matters least, as no change to the machine would help it.
        ordered.sort(key=lambda group: not group[0].reason.blocker)
    return [_sentence(group) for group in ordered[:limit]]


def _sentence(group: Sequence[Rejection]) -> Cause:
    newest, oldest = group[0], group[-1]
    span = str(newest.version) if oldest.version == newest.version else f"{oldest.version} to {newest.version}"
    labels = sorted({one.label or "" for one in group}, key=lambda label: (len(label), label))
    # A reason that names the runtime would only repeat the labels.
    shown = (
        f" ({', '.join(labels)})" if all(labels) and newest.reason.code not in ("wrong-runtime", "cpu-build") else ""
    )
    subject = newest.title if newest.version == Version("0") else f"{newest.title} {span}{shown}"
    reason = newest.reason
    if isinstance(reason, ArchUnsupported) and len({getattr(one.reason, "instead", "") for one in group}) > 1:
        reason = replace(reason, instead=f"{newest.version}: {reason.instead}")
    text = reason.about(subject, plural=oldest.version != newest.version)
    return Cause(newest.reason.code, f"{text}.", newest.package)


def blockers(rejections: Iterable[Rejection]) -> str:
    """The parts of the platform to blame: what stops the newest release, and every GPU that stops any."""
    ordered = [
        one.reason for one in sorted(rejections, key=lambda one: one.version, reverse=True) if one.reason.blocker
    ]
    gpus = [reason for reason in ordered if reason.code == "arch-unsupported"]
    named = gpus if ordered and ordered[0] in gpus else ordered[:1] + gpus
    return listed(list(dict.fromkeys(reason.blocker for reason in named)))


def spelt_out(blocked: str, targets: Sequence[Target]) -> str:
    """A bare `cuda` or `rocm` says less than the GPUs do."""
    gpus = [f"sm+{sm}" for target in targets for sm in target.sm] + [
        f"gfx+{gfx}" for target in targets for gfx in target.gfx
    ]
    if blocked == "cpu":
        return "the CPU" if gpus else "a machine with no GPU"
    return listed(list(dict.fromkeys(gpus))) if blocked in ("cuda", "rocm") and gpus else blocked


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
