"""Warns of the libraries, symbols and GPU code that a solution's binaries need and that it does not provide."""

from collections.abc import Iterator
from dataclasses import replace

from gpuresolve.compat.fit import incompatibilities_of
from gpuresolve.compat.gpu_use import gpu_is_optional
from gpuresolve.compat.incompatibilities import ArchUnsupported, MissingSoname
from gpuresolve.compat.torch_symbols import comparable_symbols
from gpuresolve.model.build import Runtime
from gpuresolve.resolver.pypi.model import Candidate
from gpuresolve.resolver.pypi.solver import Solution
from gpuresolve.resolver.pypi.sonames import required_sonames, supplying
from gpuresolve.resolver.pypi.torch_extensions import TORCH, labelled_release, mismatch
from gpuresolve.rules.local import is_whole_toolkit
from gpuresolve.rules.sonames import parse_soname
from gpuresolve.util.wording import listed


def linkage_warnings(candidate: Candidate, solution: Solution) -> Iterator[str]:
    if candidate.falls_back_to_cpu:
        return
    if candidate.linkage is None:
        yield from _unread_links(candidate, solution)
    else:
        yield from _other_vendor(candidate, solution)
        yield from _unsupplied(candidate, solution)
        yield from _other_torch(candidate, solution)
        yield from _narrower_modules(candidate, solution)


def _unread_links(candidate: Candidate, solution: Solution) -> Iterator[str]:
    is_measured = candidate.basis == "measured" and not candidate.has_rule and not solution.solver.fork.on_cpu
    if is_measured and candidate.build and candidate.runtime and candidate.build.has_device_code:
        yield f"{candidate} may need libraries of {candidate.runtime.line.title}; which ones was not checked"


def _other_vendor(candidate: Candidate, solution: Solution) -> Iterator[str]:
    """Warn of a requested package whose GPU code is all for another vendor, unless it is known to work on the CPU."""
    catalog, fork = solution.solver.catalog, solution.solver.fork
    is_known = gpu_is_optional(candidate.name, candidate.linkage, catalog.library(candidate.name))
    if candidate.gpu_is_optional and not (is_known or fork.on_cpu) and candidate.name in solution.requested:
        yield f"{candidate} has GPU code, but none for {Runtime(fork.runtime.kind).title}"


def _unsupplied(candidate: Candidate, solution: Solution) -> Iterator[str]:
    catalog, fork = solution.solver.catalog, solution.solver.fork
    if not (required := required_sonames(candidate, catalog, fork)):
        return
    # A dependency that was not read may hold anything, and has its own warning. So may a sibling of the same
    # metapackage: TensorRT's bindings do not depend on its libraries.
    siblings = (names for names in solution.graph.values() if candidate.name in names)
    from_vendors = (name for names in siblings for name in names if catalog.indexes.is_vendor_package(name))
    if any(solution.chosen[name].basis == "unchecked" for name in (*solution.graph[candidate.name], *from_vendors)):
        return
    linkages = [package.linkage for package in solution.chosen.values() if package.linkage]

    def is_supplied(soname: str) -> bool:
        parsed = parse_soname(soname, catalog.rules)
        if parsed and is_whole_toolkit(kind := parsed.rule.runtime, catalog.rules):
            return TORCH in solution.chosen or all(target.get(kind) for target in catalog.request.targets)
        return bool(supplying(soname, catalog, fork.runtime)) or any(linkage.holds(soname) for linkage in linkages)

    if missing := [soname for soname in required if not is_supplied(soname)]:
        they_have = "they have" if len(missing) > 1 else "it has"
        yield f"{MissingSoname(listed(missing)).about(str(candidate))}; {they_have} to be on the machine's library path"


def _other_torch(candidate: Candidate, solution: Solution) -> Iterator[str]:
    assert candidate.linkage
    torch, symbols = solution.chosen.get(TORCH), comparable_symbols(candidate.linkage, candidate.runtime)
    if torch is None or not symbols:
        return
    if reason := mismatch(symbols, torch, solution.solver.catalog):
        is_side_module = candidate.linkage.torch_is_optional or candidate.linkage.is_plugin
        if not is_side_module:
            yield reason.about(str(candidate))
        elif candidate.name in solution.requested:
            yield reason.about(f"a module of {candidate}")
    elif (labelled := labelled_release(candidate.version)) and torch.version not in labelled:
        yield f"{candidate} was built for torch{labelled}; it loads with {torch}, but may still misbehave"


def _narrower_modules(candidate: Candidate, solution: Solution) -> Iterator[str]:
    """Warn of a module that lacks code for a target's GPU. That is common, so only requested packages count."""
    assert candidate.linkage
    solver = solution.solver
    uses_gpu = not (solver.fork.on_cpu or candidate.incompatibilities)
    if candidate.has_rule or not (candidate.build and uses_gpu and candidate.name in solution.requested):
        return
    for module in candidate.linkage.narrower_modules:
        build = replace(candidate.build, sass=module.sass, ptx=module.ptx)
        for target in solver.catalog.request.targets:
            for reason in incompatibilities_of(build, target, solver.catalog.rules):
                if isinstance(reason, ArchUnsupported):
                    yield reason.about(f"{module.path} in {candidate}") + "; the features in that module will fail"
                    return
