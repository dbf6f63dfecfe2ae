"""Unpacks wheels on all cores. Work is split by member, since one library can be half of a wheel."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

from gpuresolve.fetch.cache.disk import require_space
from gpuresolve.fetch.cache.extraction import Entry, extract
from gpuresolve.fetch.cache.layout import MALFORMED, Layout, Member, read_layout
from gpuresolve.fetch.cache.unpacked import File, Unpacked
from gpuresolve.util.errors import Fault
from gpuresolve.util.files import make_folder
from gpuresolve.util.flushing import writing_back
from gpuresolve.util.workers import Workers, usable_cores, workers

#: The bytes in a batch, and as how many of them the making of one file counts.
_BATCH, _FILE_COST = 8 << 20, 32 << 10
_SMALL = 256 << 10
_MAX_WORKERS = 16
#: From this many bytes of wheels on, worker processes and early writing repay their start.
_MUCH = 50_000_000

Batch = list[tuple[tuple[str, str], Member]]


class Unpackers(NamedTuple):
    """What the wheels of one install share."""

    workers: Workers
    #: The large files that are being written.
    large_files: set[str]


@contextmanager
def unpackers(cache: Path, packed_size: int) -> Iterator[Unpackers]:
    cores, is_much = usable_cores(), packed_size >= _MUCH
    with (
        writing_back(cache) if is_much else nullcontext(set[str]()) as large_files,
        workers(min(cores + 1, _MAX_WORKERS), use_processes=is_much and cores > 1) as pool,
    ):
        yield Unpackers(pool, large_files)


def unpack(wheel: Path, filename: str, folder: Path, shared: Unpackers, advance: Callable[[float], None]) -> Unpacked:
    """Fill the new `folder`. `advance` hears each finished share of the work, and may raise to stop it."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            layout = read_layout(archive, filename)
        total = sum(member.entry.file_size for member in layout.members.values())
        require_space(folder.parent, total, f"unpacking {filename}")
        for parent in sorted({f"{scheme}/{path}".rpartition("/")[0] for scheme, path in layout.members}):
            make_folder(folder / parent)
        batches = list(_batches(layout))
        entries = [_entries(batch, folder) for batch in batches]
        large = {batch[0].target for batch in entries if batch and batch[0].file_size >= _BATCH}
        shared.large_files.update(large)
        jobs = [shared.workers.submit(extract, str(wheel), batch) for batch in entries]
        try:
            for batch, job in zip(batches, jobs, strict=True):
                job.result()
                advance(sum(member.entry.file_size for _, member in batch) / (total or 1))
        finally:
            shared.large_files.difference_update(large)
            # All must be over before a failure lets the folder be removed.
            for running in [job for job in jobs if not job.cancel()]:
                running.exception()
        written = sorted(
            (scheme, File(path, digest, member.entry.file_size, member.entry.CRC, mode, mtime_ns))
            for batch, job in zip(batches, jobs, strict=True)
            for ((scheme, path), member), (digest, mode, mtime_ns) in zip(batch, job.result(), strict=True)
        )
    except MALFORMED as error:
        raise Fault(f"{filename} is not a valid wheel: {str(error) or 'its entry points are malformed'}") from error
    except (IsADirectoryError, NotADirectoryError) as error:
        raise Fault(f"{filename} is not a valid wheel: it uses one name for a file and a folder") from error
    files: dict[str, list[File]] = {}
    for scheme, file in written:
        files.setdefault(scheme, []).append(file)
    unpacked = Unpacked(folder, layout.info, layout.root, files, layout.scripts)
    unpacked.save()
    return unpacked


def _batches(layout: Layout) -> Iterator[Batch]:
    """Largest first, so that no core is left with a large member while the others are done.

    Small members keep the archive's order, in which one read serves many of them.
    """
    batch: Batch = []
    weight = 0
    for item in sorted(layout.members.items(), key=lambda item: -(item[1].entry.file_size // _SMALL)):
        batch.append(item)
        weight += item[1].entry.file_size + _FILE_COST
        if weight >= _BATCH:
            yield batch
            batch, weight = [], 0
    yield batch


def _entries(batch: Batch, folder: Path) -> list[Entry]:
    entries = []
    for (scheme, path), member in batch:
        info = member.entry
        packing = (info.header_offset, info.flag_bits, info.compress_type, info.compress_size, info.file_size, info.CRC)
        entries.append(Entry(info.filename, *packing, member.digest, member.executable, f"{folder}/{scheme}/{path}"))
    return entries
