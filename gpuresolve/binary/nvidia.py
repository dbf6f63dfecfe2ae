"""NVIDIA device code: fat binaries, and the cubins inside them."""

import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator

import zstandard
from packaging.version import Version

from gpuresolve.binary import elf
from gpuresolve.binary.region import Malformed, Region
from gpuresolve.binary.vendors import Fields
from gpuresolve.model.build import Runtime
from gpuresolve.util.dataclass import dataclass

MAGIC = b"\x50\xed\x55\xba"
#: Windows cuts section names to eight letters.
SECTIONS = (".nv_fatbin", ".nv_fatb")

_CONTAINER = re.compile(re.escape(MAGIC))
_PTX, _CUBIN = 1, 2
_ENTRY, _ENTRY_SIZE = "<H2xIQI4xHHI8xQ", 48
_LZ4, _ZSTD, _SPECIFIC, _FAMILY = 0x2000, 0x8000, 0x100000, 0x200000
_MAX_SAMPLE, _MAX_SAMPLES = 2 << 20, 64
_RELEASE = re.compile(rb"Cuda compilation tools, release (\d\d?)\.(\d\d?)")


@dataclass(frozen=True)
class Image:
    """One cubin or one piece of PTX in a fat binary."""

    is_ptx: bool
    target: str
    flags: int
    payload: Region
    #: For PTX, the version of its instruction set.
    version: tuple[int, int]


def read_fatbins(regions: Iterable[Region]) -> Fields:
    """Count the images by target. Only the smallest cubin of each is unpacked, to learn what compiled it."""
    sass: Counter[str] = Counter()
    ptx: Counter[str] = Counter()
    smallest: dict[str, Image] = {}
    isa_versions = set()
    for image in (image for region in regions for image in _images(region)):
        if image.is_ptx:
            isa_versions.add(image.version)
        (ptx if image.is_ptx else sass)[image.target] += 1
        if not image.is_ptx and image.payload.size <= smallest.get(image.target, image).payload.size:
            smallest[image.target] = image
    votes: Counter[Runtime] = Counter()
    empty = []
    for target, image in list(smallest.items())[:_MAX_SAMPLES]:
        cubin = _unpacked(image)
        votes.update(filter(None, [_toolkit(cubin)]))
        if sass[target] == 1 and cubin.startswith(elf.MAGIC) and b".text." not in cubin:
            empty.append(target)
    toolkit = max(votes, key=lambda release: (votes[release], release.release), default=None)
    ptx_isa = Version("{}.{}".format(*max(isa_versions))) if isa_versions else None
    counts = {"sass": _in_order(sass), "ptx": _in_order(ptx)}
    return counts | {"toolkit": toolkit, "empty": tuple(empty), "ptx_isa": ptx_isa}


def read_cubin(cubin: elf.ElfFile) -> Fields:
    """The target and the compiler of a cubin that is a file of its own."""
    # The target moved up by a byte in ABI 8, which came with Blackwell.
    recent = cubin.file.peek(8, 1) >= b"\x08"
    sm = (cubin.flags >> 8 if recent else cubin.flags) & 0xFF
    head = cubin.file.peek(0, _MAX_SAMPLE)
    named = re.search(rb"-arch sm_%d([af]?) " % sm, head)
    suffix = named[1].decode() if named else "a" if not recent and cubin.flags & 0x800 else ""
    return {"sass": {f"{sm}{suffix}": 1}, "toolkit": _toolkit(head)}


def _images(region: Region) -> Iterator[Image]:
    offset = 0
    while match := next(region.search(_CONTAINER, offset), None):
        header, size = region.unpack("<6xHQ", match[0], "a fat binary's header")
        if header < 16:
            raise region.malformed("a fat binary's header is too short")
        yield from _entries(region.part(match[0] + header, size, "a fat binary"))
        offset = match[0] + header + size


def _entries(container: Region) -> Iterator[Image]:
    offset = 0
    while offset < container.size:
        kind, header, size, packed_size, minor, major, sm, flags = container.unpack(
            _ENTRY, offset, "a device image's header"
        )
        if header < _ENTRY_SIZE or sm > 9999:
            raise container.malformed(f"a device image's header makes no sense, at byte {container.start + offset}")
        payload = container.part(offset + header, size, "a device image")
        if kind in (_PTX, _CUBIN):
            suffix = "a" if flags & _SPECIFIC else "f" if flags & _FAMILY else ""
            unpadded = payload.part(0, min(packed_size or size, size), "a device image")
            yield Image(kind == _PTX, f"{sm}{suffix}", flags, unpadded, (major, minor))
        offset += header + size


def _in_order(counts: Counter[str]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda pair: (int(pair[0].rstrip("af")), pair[0])))


def _unpacked(image: Image) -> bytes:
    """The start of a cubin; nothing if it is packed in some other way, which leaves the counts as good."""
    data = image.payload.peek(0, _MAX_SAMPLE)
    try:
        if image.flags & _ZSTD:
            return zstandard.ZstdDecompressor().stream_reader(data).read(_MAX_SAMPLE)
        return _lz4(data) if image.flags & _LZ4 else data
    except (zstandard.ZstdError, IndexError):
        return b""


def _lz4(data: bytes) -> bytes:
    """The first 64 kB of an LZ4 block, which hold the header and the notes of any small cubin."""
    out, at = bytearray(), 0

    def length(nibble: int) -> int:
        nonlocal at
        more = nibble == 15
        while more:
            nibble, more, at = nibble + data[at], data[at] == 255, at + 1
        return nibble

    while at < len(data) and len(out) < 1 << 16:
        token, at = data[at], at + 1
        literals = length(token >> 4)
        out += data[at : at + literals]
        distance, at = int.from_bytes(data[at + literals : at + literals + 2], "little"), at + literals + 2
        if not 0 < distance <= len(out):
            break
        count = min(length(token & 15) + 4, 1 << 16)
        out += (out[-distance:][:count] * (count // distance + 1))[:count]
    return bytes(out)


def _toolkit(cubin: bytes) -> Runtime | None:
    """Newer cubins name their compiler in a note. Older ones put its release where ELF's version belongs."""
    if match := _RELEASE.search(cubin):
        return Runtime("cuda", (int(match[1]), int(match[2])))
    try:
        version = elf.ElfFile(Region.of(io.BytesIO(cubin), "cubin")).version
    except Malformed:
        return None
    return Runtime("cuda", divmod(version, 10)) if 70 <= version < 200 else None
