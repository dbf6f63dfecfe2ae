"""Wheel variants (PEP 825 and 850). The targets answer in place of provider plug-ins, which are never run."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any

from gpuresolve.compat.vendors import Ranker, vendors
from gpuresolve.model.build import CPU, Build, Runtime
from gpuresolve.model.target import Target
from gpuresolve.model.vendors import VENDOR_NAMES
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.requires_dist import requirement_name


@dataclass(frozen=True)
class Variant:
    #: Lower is better. Plain wheels come after every variant.
    rank: tuple[tuple[float, ...], ...]
    #: `namespace::feature::value`, for the values that the targets support.
    properties: frozenset[str] = frozenset()
    #: A feature for which the targets have none of the wheel's values.
    unsupported: str | None = None
    build: Build | None = field(default=None, compare=False)


_LAST = (float("inf"),)
PLAIN = Variant((_LAST, _LAST))


_KINDS = {names.maker: kind for kind, names in VENDOR_NAMES.items()}


def judge_variant(label: str, document: Any, gpus: Sequence[Target]) -> Variant:
    """Rank one label of a variants document for some targets, each of which has at most one GPU."""
    try:
        return _judge(document["variants"][label], document, gpus)
    except (KeyError, TypeError, AttributeError, ValueError):
        return Variant((_LAST,), unsupported=f"behind the label {label}")


def _judge(wanted: Mapping[str, Mapping[str, list[str]]], document: Any, gpus: Sequence[Target]) -> Variant:
    order = document.get("default-priorities", {}).get("namespace", [])
    triples, properties = [], set()
    for namespace, features in wanted.items():
        rankers = _rankers(namespace, document)
        for feature, values in features.items():
            rank = rankers.get(feature, lambda value, target: None)
            ranks = [{value: score for value in values if (score := rank(value, gpu)) is not None} for gpu in gpus]
            if not all(ranks):
                return Variant((_LAST,), unsupported=f"{namespace} :: {feature}", build=_build(wanted, document))
            place = order.index(namespace) if namespace in order else len(order)
            triples.append((place, list(rankers).index(feature), max(min(scores.values()) for scores in ranks)))
            properties |= {f"{namespace}::{feature}::{value}" for scores in ranks for value in scores}
    # The terminator makes the longer of two equal lists win, and puts the null variant last.
    return Variant((*sorted(triples), _LAST), frozenset(properties), build=_build(wanted, document))


def _rankers(namespace: str, document: Any) -> Mapping[str, Ranker]:
    """A provider is recognised by the plug-in that it requires. Only metadata with no providers goes by namespace."""
    if "providers" not in document:
        return vendors()[_KINDS[namespace]].variant_features if namespace in _KINDS else {}
    provider = document["providers"].get(namespace, {})
    if provider.get("optional"):
        return {}
    static = provider.get("static-properties") or document.get("static-properties", {}).get(namespace)
    if static:
        return {feature: _listed(static[feature]) for feature in provider.get("feature-order") or static}
    names = map(requirement_name, provider.get("requires", ()))
    providers = (vendor for name in names for vendor in vendors().values() if name in vendor.variant_providers)
    return next((vendor.variant_features for vendor in providers), {})


def _listed(values: list[str]) -> Ranker:
    return lambda value, target: values.index(value) if value in values else None


def _build(wanted: Mapping[str, Mapping[str, list[str]]], document: Any) -> Build | None:
    """Beside GPU variants, the null variant is the CPU build."""
    for namespace, kind in _KINDS.items():
        if namespace in wanted:
            return Build(Runtime(kind, vendors()[kind].variant_release(wanted[namespace])), origin="vendor")
    has_gpu_variants = any(variant.keys() & _KINDS.keys() for variant in document["variants"].values())
    return Build(CPU, origin="vendor") if has_gpu_variants and not wanted else None


_TEXT = r"""(?:"([^"]*)"|'([^']*)')"""
_MEMBERSHIP = re.compile(rf"{_TEXT}\s*(not\s+)?in\s+variant_(properties|features|namespaces)")
_LABEL = re.compile(rf"variant_label\s*(==|!=)\s*{_TEXT}|{_TEXT}\s*(==|!=)\s*variant_label")


def settle_markers(requirement: str, label: str, properties: frozenset[str]) -> str:
    """Replace the variant markers, which packaging cannot parse, with plain ones of the same truth."""
    if "variant_" not in requirement:
        return requirement

    def truth(value: bool) -> str:
        return f'python_version {">=" if value else "<"} "0"'

    def member(match: re.Match[str]) -> str:
        depth = {"namespaces": 1, "features": 2, "properties": 3}[match[4]]
        held = {"::".join(text.split("::")[:depth]) for text in properties}
        return truth(((match[1] or match[2] or "").replace(" ", "") in held) != bool(match[3]))

    def labelled(match: re.Match[str]) -> str:
        return truth((label == (match[2] or match[3] or match[4] or match[5] or "")) == ("==" in (match[1], match[6])))

    return _LABEL.sub(labelled, _MEMBERSHIP.sub(member, requirement))
