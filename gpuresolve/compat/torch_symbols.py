"""Decides whether a compiled extension loads with a build of torch, from the symbols that it imports."""

import re
from collections.abc import Sequence

from packaging.version import Version

from gpuresolve.compat.incompatibilities import MissingTorchSymbols
from gpuresolve.model.build import Runtime
from gpuresolve.model.linkage import Linkage
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.source_builds import FRAMEWORKS
from gpuresolve.rules.torch_exports import TorchExports, TorchMatch, passes_old_string

_GPU_SYMBOL = re.compile(r"cuda|hip|rocm|[nr]ccl", re.IGNORECASE)


def comparable_symbols(linkage: Linkage | None, built_for: Runtime | None) -> tuple[str, ...]:
    """The imports of an extension that can be looked up in torch's known exports, which are those of CUDA builds.

    An extension for another vendor gets its GPU functions, such as `c10::hip::*`, from libraries that those lack.
    """
    symbols = linkage.torch_symbols if linkage else ()
    if built_for and built_for.is_gpu and built_for.kind != "cuda":
        return tuple(name for name in symbols if not _GPU_SYMBOL.search(name))
    return symbols


def match_indexed(
    symbols: Sequence[str],
    torch: Version,
    platform: str,
    exports: TorchExports,
    rules: Rules,
    *,
    from_conda: bool = False,
) -> TorchMatch:
    """Compare with the variant index's record of that build of torch, or else of PyPI's build of the same release."""
    match = exports.match(symbols, torch, platform)
    if match.loads is not None and not from_conda:
        return match
    # Another build of a release has the same functions, but perhaps the other C++ string ABI.
    match = exports.match(symbols, Version(torch.public), platform)
    runtime = Runtime.from_folder(torch.local or "")
    if runtime and runtime.kind == "cuda" and not from_conda:
        # PyTorch's own `+cu118` is compiled like PyPI's build, unless the rule says that it changed ABI sooner.
        rule = rules[FRAMEWORKS]["torch"]
        if rule.has_cxx11_abi(torch, runtime) == rule.has_cxx11_abi(torch, None):
            return match
        if old := tuple(filter(passes_old_string, symbols)):
            return TorchMatch(False, old, abi_differs=True)
    return TorchMatch(None) if match.abi_differs else match


def incompatibility_in(match: TorchMatch, torch: Version) -> MissingTorchSymbols | None:
    """None if the extension loads, or if that is not known."""
    return MissingTorchSymbols(f"torch {torch}", match.missing, match.abi_differs) if match.loads is False else None
