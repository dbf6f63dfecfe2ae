"""Matches a compiled extension to the releases of torch that export the symbols which it imports."""

import re
from collections.abc import Sequence
from dataclasses import field

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuresolve.compat.incompatibilities import MissingTorchSymbols
from gpuresolve.compat.torch_symbols import comparable_symbols, incompatibility_in, match_indexed
from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.model import Candidate, Requirement
from gpuresolve.rules.torch_exports import TorchMatch, match_exports
from gpuresolve.util.dataclass import dataclass

TORCH = "torch"
_LABEL = re.compile(r"(?:(?<![a-z])pt|torch)\.?([12])\.?(\d\d?)(?!\d)")


def labelled_release(version: Version) -> SpecifierSet | None:
    """The releases of torch that a label names: `==2.10.*` for `+pt210cu130` and for `+cu12torch2.10`."""
    match = _LABEL.search(version.local or "")
    return SpecifierSet(f"=={match[1]}.{match[2]}.*") if match else None


@dataclass(frozen=True, eq=False)
class TorchRequirement(Requirement):
    """An extension's need for a torch that exports its symbols."""

    symbols: tuple[str, ...] = ()
    catalog: Catalog = field(kw_only=True, repr=False)

    @property
    def is_open(self) -> bool:
        return False

    def accepts(self, candidate: Candidate) -> bool:
        return super().accepts(candidate) and mismatch(self.symbols, candidate, self.catalog) is None


def torch_requirement(extension: Candidate, catalog: Catalog) -> Requirement:
    """An extension's requirement on torch. Its label is binding if it has no symbols, or wheels for other torches."""
    symbols = comparable_symbols(extension.linkage, extension.runtime)
    labelled = labelled_release(extension.version)
    if labelled and (not symbols or _has_wheels_for_other_releases(extension, catalog)):
        return TorchRequirement(TORCH, labelled, needed_for="which it was built for", symbols=symbols, catalog=catalog)
    exports, platform = catalog.index.torch_exports, catalog.platform.platform
    known = [build.version for build in exports.builds if build.platform == platform and not build.version.local]
    loading = [version for version in exports.loading(symbols, platform) if not version.local]
    why = "for the symbols that it imports" if loading or not known else "as no known release exports all its symbols"
    return TorchRequirement(
        TORCH, _range(loading, known), needed_for=why, preferred=labelled, symbols=symbols, catalog=catalog
    )


def mismatch(symbols: Sequence[str], torch: Candidate, catalog: Catalog) -> MissingTorchSymbols | None:
    """None if the extension loads with this torch, or if nothing is known of what that exports."""
    match = catalog.once(("torch match", symbols, torch.version, torch.key), lambda: _match(symbols, torch, catalog))
    return incompatibility_in(match, torch.version)


def _match(symbols: Sequence[str], torch: Candidate, catalog: Catalog) -> TorchMatch:
    if torch.installed and (info := torch.installed.info) and symbols:
        exported = catalog.once(("torch exports", info), lambda: catalog.builds.inspector.torch_exports(info.parent))
        if exported:
            return match_exports(symbols, exported)
    exports, platform = catalog.index.torch_exports, catalog.platform.platform
    from_conda = bool(torch.installed and torch.installed.fixed)
    return match_indexed(symbols, torch.version, platform, exports, catalog.rules, from_conda=from_conda)


def _range(loading: Sequence[Version], known: Sequence[Version]) -> SpecifierSet:
    """From the first release that loads it to the last. Releases after the last known one get the benefit of doubt."""
    if not loading:
        return SpecifierSet(f">{known[-1]}" if known else "")
    return SpecifierSet(f">={loading[0]}" + (f",<={loading[-1]}" if loading[-1] < known[-1] else ""))


def _has_wheels_for_other_releases(extension: Candidate, catalog: Catalog) -> bool:
    if extension.direct or extension.installed:
        return False
    releases = (release for release in catalog.releases(extension.name, None) if release.version == extension.public)
    return len({labelled_release(Version(file.version)) for release in releases for file in release.files} - {None}) > 1
