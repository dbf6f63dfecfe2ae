"""Finds extensions that import symbols which the installed torch does not export."""

import os
from collections.abc import Collection, Iterator
from dataclasses import replace

from gpuresolve.compat.gpu_use import needs_torch
from gpuresolve.compat.incompatibilities import MissingTorchSymbols
from gpuresolve.doctor.distribution import Distribution
from gpuresolve.doctor.findings import Finding, Remedy
from gpuresolve.doctor.inventory import Inventory
from gpuresolve.rules.torch_exports import match_exports
from gpuresolve.util.wording import ranges


def undefined_torch_symbols(reported: Collection[str], inventory: Inventory) -> Iterator[Finding]:
    """Symbols are looked up in the installed torch's own files, since it may be anyone's build."""
    if not (torch := inventory.frameworks.get("torch")):
        return
    for distribution in inventory.distributions:
        facts = inventory.facts_of(distribution) if distribution.name not in reported else None
        if not (facts and facts.linkage and facts.linkage.torch_symbols):
            continue
        if (exported := inventory.torch_exports) is None:
            message = f"{distribution} was not checked against {torch}, whose symbols could not be read."
            yield Finding("unchecked", "warning", message, "")
            continue
        match = match_exports(facts.linkage.torch_symbols, exported)
        if missing := _not_defined_elsewhere(match.missing, distribution, inventory):
            reason = MissingTorchSymbols(str(torch), missing, match.abi_differs)
            is_essential = needs_torch(facts.linkage)
            decision = inventory.policy.decide(distribution.name, distribution.key, [reason], unused=not is_essential)
            effect = "Loading it" if is_essential else "Only the part that uses torch is affected: loading that"
            message = (
                f"{reason.about(f'{distribution} ({distribution.location})')}. {effect} fails with `undefined symbol`."
                f" {_advice(facts.linkage.torch_symbols, inventory)}"
            )
            remedy = Remedy(replace=(distribution.name,), keep=(torch.name,), either=True)
            yield replace(distribution.finding(reason.code, message, remedy, error=decision.is_rejected), decided=True)


def _not_defined_elsewhere(symbols: tuple[str, ...], dependent: Distribution, inventory: Inventory) -> tuple[str, ...]:
    """Other libraries that it links define names in torch's namespaces too, such as libtorch_hip."""
    linked = {name for file in inventory.files(dependent) for name in file.elf.needed} if symbols else set()
    for path in filter(None, map(inventory.paths_by_name.get, sorted(linked))):
        if symbols and os.path.basename(path).startswith(("libtorch", "libc10")):
            symbols = inventory.symbols.undefined_in(path, symbols)
    return symbols


def _advice(symbols: tuple[str, ...], inventory: Inventory) -> str:
    exports = inventory.index.torch_exports
    releases = exports.loading(symbols, inventory.platform)
    advice = "Build it again against this torch, or take another release of it"
    if not releases:
        return f"{advice}."
    known = [build.version for build in exports.builds if build.platform == inventory.platform]
    return f"{advice}; of PyPI's torch, {ranges(releases, known, ' to ')} has the symbols."
