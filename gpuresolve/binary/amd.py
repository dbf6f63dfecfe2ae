"""AMD device code: offload bundles, bare code objects, kpack archives and Tensile's file names."""

import io
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import msgpack
import zstandard

from gpuresolve.binary.elf import ElfFile
from gpuresolve.binary.region import CHUNK, Region

BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_MAGIC = b"CCOB"
KPACK_MAGIC = b"KPAK"
SECTIONS = (".hip_fatbin", ".hip_fat")
KPACK_SECTION = ".rocm_kpack_ref"

_PACKED_BUNDLE = re.compile(COMPRESSED_MAGIC + rb"[\x01-\x1f]\0[\0-\x1f]\0")
_ANY_BUNDLE = re.compile(BUNDLE_MAGIC + b"|" + _PACKED_BUNDLE.pattern)
#: A compressed bundle's version, to the layout of its total size and the length of its header.
_COMPRESSED = {1: (None, 20), 2: ("<I", 24), 3: ("<Q", 32)}
_MAX_ENTRIES = 1024
_TARGET = r"gfx\d+(?:-\d)?-generic|gfx[0-9a-f]{3,4}"
_TARGET_ID = re.compile(r"amdhsa-(?:unknown)?-?([a-z][\w:+-]{2,80})", re.ASCII)
_TENSILE_FILE = re.compile(r"(?:TensileLibrary|Kernels\.so).*\.(?:dat|yaml|co|hsaco)(?:\.\w{2,4})?")
_TENSILE_INDEX = re.compile(rf"TensileLibrary(?:_lazy)?_({_TARGET})\.(?:dat|yaml)")
_IN_FILE_NAME = re.compile(rf"({_TARGET})((?:-(?:sramecc|xnack)[+-])*)")


def read_bundles(regions: Iterable[Region]) -> dict[str, int]:
    """Count the code objects of clang's offload bundles by target."""
    return _in_order(target for region in regions for target in _bundled_targets(region))


def _bundled_targets(region: Region) -> Iterator[str]:
    offset, magic = 0, _ANY_BUNDLE
    while match := next(region.search(magic, offset), None):
        rest = region.part(match[0], region.size - match[0], "an offload bundle")
        if match[1][0] == BUNDLE_MAGIC:
            targets, length = _entry_table(rest)
            rest.part(0, length, "an offload bundle")
        else:
            head, length = _decompressed_head(rest)
            targets, _ = _entry_table(head)
        yield from targets
        # Version 1 states no length, so its payload is searched too, and that may spell out the plain magic.
        offset, magic = match[0] + (length or 1), _ANY_BUNDLE if length else _PACKED_BUNDLE


def _entry_table(bundle: Region) -> tuple[list[str], int]:
    """The targets that have code, and the bundle's length."""
    magic, count = bundle.unpack("<24sQ", 0, "an offload bundle's header")
    if magic != BUNDLE_MAGIC or count > _MAX_ENTRIES:
        raise bundle.malformed("an offload bundle's header makes no sense")
    targets, at, end = [], 32, 0
    for _ in range(count):
        start, size, length = bundle.unpack("<QQQ", at, "an offload bundle's entry")
        name = bundle.read(at + 24, length, "an offload bundle's entry").decode(errors="replace")
        at, end = at + 24 + length, max(end, start + size)
        if size and (match := _TARGET_ID.search(name)):
            targets.append(match[1])
    return targets, max(at, end)


def _decompressed_head(bundle: Region) -> tuple[Region, int]:
    """The start, which holds the entry table, and the packed length, or 0 if that is not stated."""
    version, method = bundle.unpack("<HH", 4, "a compressed bundle's header")
    if version not in _COMPRESSED or method > 1:
        raise bundle.malformed(f"compressed bundles of version {version} and method {method} are not known")
    layout, header = _COMPRESSED[version]
    total = bundle.unpack(layout, 8, "a compressed bundle's header")[0] if layout else bundle.size
    packed = bundle.part(header, total - header, "a compressed bundle").peek(0, CHUNK // 4)
    try:
        if method:
            head = zstandard.ZstdDecompressor().stream_reader(packed).read(1 << 16)
        else:
            head = zlib.decompressobj().decompress(packed, 1 << 16)
    except (zstandard.ZstdError, zlib.error) as error:
        raise bundle.malformed(f"a compressed bundle does not unpack ({error})") from error
    return Region.of(io.BytesIO(head), bundle.name), total if layout else 0


def read_code_object(code: ElfFile) -> dict[str, int]:
    """Its metadata note spells the target out, which saves a table of machine numbers that would go stale."""
    note = code.sections.get(".note")
    match = note and next(note.search(re.compile(rb"amdhsa\.target(?:\xd9.|.)(.{1,120})", re.DOTALL)), None)
    if not match:
        return {}
    length = match[1][0][match[1].start(1) - match[1].start() - 1]
    name = match[1][1][: length & 0x1F if length >= 0xA0 else length].decode(errors="replace")
    return _in_order(_TARGET_ID.findall(name))


def read_kpack(archive: Region) -> dict[str, int]:
    """Count the code objects of a kpack archive by target."""
    (offset,) = archive.unpack("<8xQ", 0, "the kpack header")
    contents = _message(archive.part(offset, archive.size - offset, "the table of contents"))
    try:
        targets = [target for binary in contents.get("toc", {}).values() for target in binary]
        return _in_order(_checked(archive, targets or contents["gfx_arches"]))
    except (AttributeError, KeyError, TypeError) as error:
        raise archive.malformed("the table of contents lists no targets") from error


def kpack_search_paths(marker: Region) -> tuple[str, ...]:
    """Where a library whose device code was split off looks for its kpack archives."""
    paths = _message(marker).get("kpack_search_paths")
    return tuple(map(str, paths)) if isinstance(paths, list) else ()


def _checked(archive: Region, targets: Iterable[Any]) -> Iterator[str]:
    for target in targets:
        if not isinstance(target, str) or not re.fullmatch(r"gfx[\w:+-]{1,80}", target, re.ASCII):
            raise archive.malformed(f"{target!r:.40} is not a target")
        yield target


def _message(region: Region) -> dict[Any, Any]:
    unpacker = msgpack.Unpacker(strict_map_key=False)
    unpacker.feed(region.read(0, region.size, "the kpack data"))
    try:
        value = unpacker.unpack()
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        raise region.malformed("the kpack data is not valid MessagePack") from error
    if not isinstance(value, dict):
        raise region.malformed("the kpack data is not a map")
    return value


def is_tensile(filename: str) -> bool:
    """Whether it is one of the files in which rocBLAS and hipBLASLt keep their kernels."""
    return bool(_TENSILE_FILE.fullmatch(filename))


def tensile_targets(filenames: Iterable[str]) -> dict[str, int]:
    """Files by target. Where targets have index files, one that lacks its own cannot be used and is left out."""
    names = list(filenames)
    indexed = {match[1] for name in names if (match := _TENSILE_INDEX.match(name))}
    named = (match for name in names if (match := _IN_FILE_NAME.search(name)))
    return _in_order(
        match[1] + re.sub("-(?=[sx])", ":", match[2]) for match in named if not indexed or match[1] in indexed
    )


def _in_order(targets: Iterable[str]) -> dict[str, int]:
    return dict(sorted(Counter(targets).items(), key=lambda pair: target_order(pair[0])))


def target_order(target: str) -> tuple[int, str]:
    """gfx90a before gfx1030, and generic targets last."""
    return len(target.partition(":")[0]), target
