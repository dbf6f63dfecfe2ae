"""What each build of torch exports, and so which builds an extension can load with."""

import base64
import json
import struct
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from gpuresolve.rules.positions import decode_positions, encode_positions
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import read_json, write_atomically
from gpuresolve.util.schema import decode_stored

FORMAT = 1
#: Where the table is in an index folder.
EXPORTS_FILE = "exports/torch.json"
#: `c10::Device(const std::string&)`, which every release has, as the C++11 string ABI spells it.
_CXX11_MARK = "_ZN3c106DeviceC1ERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"


def symbol_hash(name: str) -> int:
    """With 32 bits, a symbol that torch lacks is taken for one that it has about once in 40,000 times."""
    return zlib.crc32(name.encode())


class TorchBuild(NamedTuple):
    version: Version
    platform: str


@dataclass(frozen=True)
class TorchMatch:
    """The result of comparing an extension's imports with one build of torch."""

    #: Whether torch exports all that the extension imports; None if this build of torch is not known.
    #: That is needed for the extension to work, but does not prove it: the layouts of torch's types change too.
    loads: bool | None
    missing: tuple[str, ...] = ()
    #: The extension was compiled with the other C++ string ABI, which is why symbols are missing.
    abi_differs: bool = False


def match_exports(symbols: Collection[str], exported: Collection[int]) -> TorchMatch:
    """Compare an extension's imports with the hashes of what one build of torch exports."""
    missing = tuple(name for name in symbols if symbol_hash(name) not in exported)
    abi = uses_cxx11_abi(symbols)
    return TorchMatch(not missing, missing, bool(missing) and abi == (symbol_hash(_CXX11_MARK) not in exported))


def uses_cxx11_abi(symbols: Collection[str]) -> bool | None:
    """Which `std::string` an extension passes to torch; None if it passes none."""
    if any("cxx11" in name for name in symbols):
        return True
    return False if any(map(passes_old_string, symbols)) else None


def passes_old_string(symbol: str) -> bool:
    """Whether a function takes the `std::string` from before the C++11 ABI."""
    return "RKSs" in symbol or symbol.endswith("ESs")


def uses_stable_abi(symbols: Collection[str]) -> bool:
    """Whether it imports only the C functions that later releases of torch promise to keep."""
    return bool(symbols) and all(name.startswith(("aoti_torch_", "torch_")) for name in symbols)


@dataclass(frozen=True)
class _Document:
    format: int
    #: Each is a version and a platform, with a space between.
    builds: tuple[str, ...]
    #: Positions in `builds`, such as `0-4,7`, to the hashes that just those export: 4 bytes each, in base 64.
    symbols: dict[str, str]


class _SymbolGroup:
    """Symbols that the same builds export. The table has 300,000, so only the groups in use are unpacked."""

    def __init__(self, text: str) -> None:
        self._packed = base64.b64decode(text, validate=True)
        if len(self._packed) % 4:
            raise ValueError("a hash is cut short")

    @cached_property
    def hashes(self) -> frozenset[int]:
        return frozenset(struct.unpack(f"<{len(self._packed) // 4}I", self._packed))


class TorchExports:
    """The tables of some index folders. Where several have a build, the last one's counts."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self._groups: dict[TorchBuild, set[_SymbolGroup]] = {}
        for file in filter(Path.is_file, (folder / EXPORTS_FILE for folder in folders)):
            self._groups |= _read(file)
        self.builds: Sequence[TorchBuild] = sorted(self._groups)
        #: By platform and symbol hash, the groups that hold the symbol. Extensions import much the same symbols.
        self._holders: dict[str, dict[int, frozenset[_SymbolGroup]]] = {}

    def match(self, symbols: Collection[str], version: Version, platform: str) -> TorchMatch:
        """Whether an extension that imports `symbols` loads with a build of torch."""
        if not symbols:
            return TorchMatch(True)
        if (build := TorchBuild(version, platform)) in self._groups:
            return self._match(symbols, build)
        public = Version(version.public)
        earlier = [known for known in self.builds if known.platform == platform and known.version <= public]
        is_kept = earlier and uses_stable_abi(symbols) and self._match(symbols, earlier[-1]).loads
        return TorchMatch(True if is_kept else None)

    def loading(self, symbols: Collection[str], platform: str) -> list[Version]:
        """The known releases that such an extension loads with, oldest first."""
        builds = [build for build in self.builds if build.platform == platform]
        wanted, holders = set(map(symbol_hash, symbols)), self._holders.setdefault(platform, {})
        if unknown := wanted.difference(holders):
            groups = set().union(*(self._groups[build] for build in builds))
            held = [(group, hashes) for group in groups if (hashes := unknown & group.hashes)]
            holders |= {value: frozenset(group for group, hashes in held if value in hashes) for value in unknown}
        needed = {holders[value] for value in wanted}
        return [build.version for build in builds if not any(map(self._groups[build].isdisjoint, needed))]

    def exported_by(self, build: TorchBuild) -> set[int]:
        return {value for group in self._groups[build] for value in group.hashes}

    def _match(self, symbols: Collection[str], build: TorchBuild) -> TorchMatch:
        wanted = set(map(symbol_hash, (_CXX11_MARK, *symbols)))
        return match_exports(symbols, {value for group in self._groups[build] for value in wanted & group.hashes})


def write_exports(folder: Path, exports: Mapping[TorchBuild, Collection[int]]) -> None:
    """Symbols that the same builds export share a line. Most live for a run of releases, so the lines are few."""
    builds = sorted(exports, key=lambda build: (build.platform, build.version))
    holders: dict[int, list[int]] = {}
    for position, build in enumerate(builds):
        for value in exports[build]:
            holders.setdefault(value, []).append(position)
    groups: dict[tuple[int, ...], list[int]] = {}
    for value in sorted(holders):
        groups.setdefault(tuple(holders[value]), []).append(value)
    symbols = {
        encode_positions(positions): base64.b64encode(struct.pack(f"<{len(values)}I", *values)).decode()
        for positions, values in sorted(groups.items())
    }
    document = _Document(FORMAT, tuple(f"{build.version} {build.platform}" for build in builds), symbols)
    write_atomically(folder / EXPORTS_FILE, json.dumps(vars(document), indent=0, separators=(",", ":")) + "\n")


def _read(file: Path) -> dict[TorchBuild, set[_SymbolGroup]]:
    document = decode_stored(_Document, read_json(file), FORMAT, file)
    try:
        builds = [TorchBuild(Version(version), platform) for version, platform in map(str.split, document.builds)]
        groups_of: list[set[_SymbolGroup]] = [set() for _ in builds]
        for positions, text in document.symbols.items():
            group = _SymbolGroup(text)
            for groups in decode_positions(positions, groups_of):
                groups.add(group)
    except ValueError as error:
        raise BadInput(f"{file} is damaged: {error}") from error
    return dict(zip(builds, groups_of, strict=True))
