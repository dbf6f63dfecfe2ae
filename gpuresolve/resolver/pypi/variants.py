"""Wheel variants (PEP 825 and 850). The targets answer in place of provider plug-ins, which are never run."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import Any

from gpuresolve.model.build import CPU, Build, Runtime
from gpuresolve.model.target import Target
from gpuresolve.util.dataclass import dataclass

#: A value's rank on one machine, lower being better; None if the machine does not support it.
Ranker = Callable[[str, Target], float | None]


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


def _cuda(value: str) -> tuple[int, ...]:
    return (*Runtime.parse(f"cuda+{value}").release, 0)[:2]


def _lower_bound(value: str, target: Target) -> float | None:
    bound = _cuda(value)
    return -(bound[0] * 100 + bound[1]) if target.cuda and bound <= (*target.cuda.release, 0)[:2] else None


def _upper_bound(value: str, target: Target) -> float | None:
    bound = _cuda(value)
    return bound[0] * 100 + bound[1] if target.cuda and (*target.cuda.release, 0)[:2] < bound else None


def _sm_arch(value: str, target: Target) -> float | None:
    for sm in target.sm:
        offered = [*(f"{real}_real" for real in range(sm, sm // 10 * 10 - 1, -1)), f"{sm // 10 * 10}_virtual"]
        return offered.index(value) if value in offered else None
    return None


def _gfx_arch(value: str, target: Target) -> float | None:
    return 0 if value.removeprefix("gfx") in target.gfx else None


def _rocm_version(value: str, target: Target) -> float | None:
    return 0 if target.rocm and target.rocm.number == value else None


_NVIDIA: dict[str, Ranker] = {
    "cuda_version_lower_bound": _lower_bound,
    "cuda_version_upper_bound": _upper_bound,
    "sm_arch": _sm_arch,
}
_AMD: dict[str, Ranker] = {"rocm_version": _rocm_version, "gfx_arch": _gfx_arch}
# A provider is recognised by the plug-in that it requires. Only metadata with no providers goes by namespace.
_PLUGINS = {"nvidia-variant-provider": _NVIDIA, "amd-variant-provider": _AMD, "rocm-bootstrap": _AMD}
_NAMESPACES = {"nvidia": _NVIDIA, "amd": _AMD}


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
    if "providers" not in document:
        return _NAMESPACES.get(namespace, {})
    provider = document["providers"].get(namespace, {})
    if provider.get("optional"):
        return {}
    static = provider.get("static-properties") or document.get("static-properties", {}).get(namespace)
    if static:
        return {feature: _listed(static[feature]) for feature in provider.get("feature-order") or static}
    names = (re.split(r"[^\w.-]", line)[0].lower().replace("_", "-") for line in provider.get("requires", ()))
    return next((_PLUGINS[name] for name in names if name in _PLUGINS), {})


def _listed(values: list[str]) -> Ranker:
    return lambda value, target: values.index(value) if value in values else None


def _build(wanted: Mapping[str, Mapping[str, list[str]]], document: Any) -> Build | None:
    """Beside GPU variants, the null variant is the CPU build."""
    if "nvidia" in wanted:
        bounds = wanted["nvidia"].get("cuda_version_lower_bound", ())
        return Build(Runtime("cuda", min(map(_cuda, bounds), default=())[:1]), origin="vendor")
    if "amd" in wanted:
        return Build(Runtime("rocm"), origin="vendor")
    has_gpu_variants = any(variant.keys() & _NAMESPACES.keys() for variant in document["variants"].values())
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
