"""Packages that do not go with the installed framework, by their symbols, their variants or their release."""

import os
from collections.abc import Collection, Iterator

from gpuresolve.compat.gpu_use import needs_torch
from gpuresolve.compat.incompatibilities import MissingTorchSymbols
from gpuresolve.doctor.distribution import Distribution
from gpuresolve.doctor.findings import Finding, Remedy, error_if
from gpuresolve.doctor.inventory import Inventory
from gpuresolve.model.build import CPU
from gpuresolve.rules.doctor import STARTUPS
from gpuresolve.rules.torch_exports import match_exports
from gpuresolve.util.wording import listing


def undefined_torch_symbols(explained: Collection[str], inventory: Inventory) -> Iterator[Finding]:
    """Compared with the installed torch's own files, since it may be anyone's build."""
    torch = inventory.frameworks.get("torch")
    for distribution in inventory.distributions if torch else ():
        facts = inventory.facts_of(distribution) if distribution.name not in explained else None
        if not (torch and facts and facts.linkage and facts.linkage.torch_symbols):
            continue
        exported = inventory.probes.torch_exports(torch)
        if exported is None:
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
                f"{reason.about(f'{distribution} ({distribution.place})')}. {effect} fails with `undefined symbol`."
                f" {_advice(facts.linkage.torch_symbols, inventory)}"
            )
            remedy = Remedy(replace=(distribution.name,), keep=(torch.name,), either=True)
            yield Finding(
                reason.code,
                error_if(decision.is_rejected),
                message,
                "",
                (distribution.name,),
                decided=True,
                remedy=remedy,
            )


def _not_defined_elsewhere(symbols: tuple[str, ...], dependent: Distribution, inventory: Inventory) -> tuple[str, ...]:
    """Other libraries that it links define names in torch's namespaces too, such as libtorch_hip."""
    linked = {name for file in inventory.files(dependent) for name in file.elf.needed} if symbols else set()
    for path in filter(None, map(inventory.by_name.get, sorted(linked))):
        if symbols and os.path.basename(path).startswith(("libtorch", "libc10")):
            symbols = inventory.probes.undefined_in(path, symbols)
    return symbols


def _advice(symbols: tuple[str, ...], inventory: Inventory) -> str:
    releases = inventory.session.index.torch_exports.loading(symbols, inventory.targets[0].platform)
    advice = "Build it again against this torch, or take another release of it"
    if not releases:
        return f"{advice}."
    span = f"{releases[0]} to {releases[-1]}" if len(releases) > 1 else str(releases[0])
    return f"{advice}; of PyPI's torch, {span} has the symbols."


def missing_variants(inventory: Inventory) -> Iterator[Finding]:
    """A package with one library for each runtime release loads the one that is named for the framework's."""
    runtime = inventory.variant_runtime
    if runtime is None or runtime == CPU or not inventory.wants_gpu:
        return
    for distribution in inventory.distributions:
        facts = inventory.inspection_of(distribution).facts
        if not (facts and facts.linkage and facts.linkage.variants):
            continue
        offered = [variant.build.runtime for variant in facts.linkage.variants if variant.build.runtime]
        same_major = [release for release in offered if release.agrees(runtime.line)]
        if len(same_major) == 1 or any(release.agrees(runtime) for release in same_major):
            continue
        titles = listing([release.title for release in same_major or offered], limit=20)
        message = f"{distribution} ({distribution.place}) has no library for {runtime.title}, only for {titles}."
        message += " It works on the GPU only if it falls back on one of those." * bool(same_major)
        is_certain = not same_major and inventory.is_for_gpus(distribution)
        frameworks = tuple(framework.name for framework in inventory.frameworks.values())
        remedy = Remedy(replace=(distribution.name,), keep=frameworks, runtime=runtime.line)
        yield Finding("mixed-builds", error_if(is_certain), message, "", (distribution.name,), remedy=remedy)


def mismatched_plugins(inventory: Inventory) -> Iterator[Finding]:
    """JAX's GPU plug-ins work only with the jaxlib of their own release, and declare no dependency on it."""
    for key, framework in inventory.frameworks.items():
        host = inventory.named(inventory.rules[STARTUPS][key].cpu_part)
        plugins = [plugin for plugin in inventory.of_library(key) if plugin is not host and not plugin.conda]
        # Builds from source are numbered freely.
        if host is None or host.version.is_devrelease:
            continue
        if wrong := [plugin for plugin in plugins if plugin.version.release[:3] != host.version.release[:3]]:
            message = (
                f"{listing(list(map(str, wrong)))} cannot be used with {host}: "
                f"the GPU plug-in must be of the same release as {host.name}."
            )
            runtime = inventory.runtime_of(framework)
            remedy = Remedy(add=(f"{key}=={host.version.public}",), runtime=runtime.line if runtime else None)
            yield Finding("mixed-builds", "error", message, "", tuple(plugin.name for plugin in wrong), remedy=remedy)


def unchecked(inventory: Inventory) -> Iterator[Finding]:
    for distribution in inventory.distributions if inventory.wants_gpu else ():
        inspection = inventory.inspection_of(distribution)
        if distribution.is_scanned and inspection.basis == "unchecked":
            message = f"The GPU code of {distribution} ({distribution.place}) was not checked: {inspection.reason}."
            yield Finding("unchecked", "warning", message, "", (distribution.name,))
