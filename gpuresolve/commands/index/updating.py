"""`index update`: takes a newer variant index from an address or a file."""

import hashlib
import io
import re
import shutil
import tempfile
import zipfile
from datetime import datetime, timedelta, timezone
from pathlib import Path

from gpuresolve.binary.packages import readable_archive
from gpuresolve.commands.session import Session
from gpuresolve.rules.editions import (
    EDITION_FILE,
    describe_edition,
    edition_at,
    read_edition,
    updates_folder,
    updates_in,
)
from gpuresolve.rules.index import read_records
from gpuresolve.rules.loader import shipped
from gpuresolve.rules.torch_exports import TorchExports
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput, Fault
from gpuresolve.util.files import make_folder
from gpuresolve.util.reporter import size
from gpuresolve.util.urls import local_path

MAX_PACKED, MAX_UNPACKED, MAX_FILES = 64 << 20, 256 << 20, 20_000
_INDEX_FILE = re.compile(r"(?:(?:conda|exports|meta)/)?[a-z0-9][a-z0-9-]*\.json")
_SHA256 = re.compile(r"[0-9a-fA-F]{64}")


@dataclass(frozen=True)
class IndexUpdate:
    #: When the index that is now in use was built, as `20261226T093000Z`, and when the one before it was.
    edition: str
    previous: str | None
    folder: Path

    @property
    def changed(self) -> bool:
        return self.edition != self.previous


def update_index(source: str | None, sha256: str | None, session: Session) -> IndexUpdate:
    """`source` is a zip of an index folder. The index in use stays as it is unless all of the new one is sound."""
    source = source or session.settings.index_source
    if not source:
        raise BadInput("name the address or file of an index, or set index-source")
    source, _, in_address = source.partition("#sha256=")
    expected = sha256 or in_address or _published_hash(source, session)
    if not _SHA256.fullmatch(expected):
        raise BadInput(f"the SHA-256 of {source} should be 64 hex digits, not {expected!r:.80}")
    data = _fetch(source, session)
    if data is None:
        raise BadInput(f"there is no index at {source}")
    if (actual := hashlib.sha256(data).hexdigest()) != expected.lower():
        raise Fault(f"{source} has the SHA-256 {actual}, and {expected} was expected; the index is unchanged")
    updates = make_folder(updates_folder())
    with tempfile.TemporaryDirectory(dir=updates, prefix=".new-") as temporary:
        fresh = Path(temporary, "index")
        edition = _unpack(data, fresh, source)
        return _publish(fresh, edition, updates, source)


def _published_hash(source: str, session: Session) -> str:
    """From the file beside it that `sha256sum` writes."""
    address, mark, query = source.partition("?") if "://" in source else (source, "", "")
    published = _fetch(f"{address}.sha256{mark}{query}", session)
    if published is None:
        raise BadInput(f"the hash of {source} is not known: pass --sha256, or put it in {address}.sha256")
    match = _SHA256.search(published.replace(b"\0", b"").decode("latin-1"))
    if match is None:
        raise BadInput(f"{address}.sha256 holds no SHA-256")
    return match[0]


def _fetch(source: str, session: Session) -> bytes | None:
    """None if there is no such file."""
    path = local_path(source) if "://" in source else Path(source).expanduser()
    if path is None:
        reply = session.network.get(source, limit=MAX_PACKED)
        if reply.status not in (200, 404):
            raise Fault(f"{source} answered {reply.status}")
        return reply.body if reply.status == 200 else None
    if path.is_dir():
        raise BadInput(f"{path} is a folder; zip it, or name it in the variant-index setting")
    if not path.is_file():
        return None
    if path.stat().st_size > MAX_PACKED:
        raise BadInput(f"{path} is larger than the limit of {size(MAX_PACKED)}")
    return path.read_bytes()


def _unpack(data: bytes, folder: Path, source: str) -> str:
    """Writes the index's own files and no others, checks every record, and gives the edition."""
    with readable_archive(source), zipfile.ZipFile(io.BytesIO(data)) as archive:
        entries = archive.infolist()
        if len(entries) > MAX_FILES or sum(entry.file_size for entry in entries) > MAX_UNPACKED:
            raise BadInput(f"{source} holds more than {MAX_FILES:,} files or {size(MAX_UNPACKED)}")
        marker = min((name for name in archive.namelist() if name.endswith(EDITION_FILE)), key=len, default=None)
        if marker is None:
            raise BadInput(f"{source} is not a variant index: it has no {EDITION_FILE}, which `index build` writes")
        root = marker.removesuffix(EDITION_FILE)
        for entry in entries:
            if entry.filename.startswith(root) and _INDEX_FILE.fullmatch(name := entry.filename[len(root) :]):
                if entry.flag_bits & 1:
                    raise BadInput(f"{source} is encrypted")
                make_folder((folder / name).parent)
                (folder / name).write_bytes(archive.read(entry))
    try:
        for file in (*folder.glob("*.json"), *folder.glob("conda/*.json")):
            read_records(file)
        TorchExports([folder])
        return read_edition(folder) or ""
    except BadInput as error:
        raise BadInput(f"{str(error).replace(str(folder), source)}; the index is unchanged") from error


def _publish(fresh: Path, edition: str, updates: Path, source: str) -> IndexUpdate:
    shipped_edition, earlier = read_edition(shipped("index")), updates_in(updates)
    previous = max(filter(None, (shipped_edition, *(folder.name for folder in earlier))), default=None)
    built = f"{source} was built on {describe_edition(edition)}"
    if previous and edition < previous:
        raise BadInput(f"{built}, and the index in use is newer ({describe_edition(previous)})")
    # It would make every later update look old.
    if edition > edition_at(datetime.now(timezone.utc) + timedelta(days=1)):
        raise BadInput(f"{built}, which is in the future; check the clocks")
    if edition == shipped_edition:
        return IndexUpdate(edition, previous, shipped("index"))
    # Taking the same edition again repairs a copy that was damaged here.
    if (updates / edition).exists():
        (updates / edition).rename(fresh.with_name("replaced"))
    fresh.rename(updates / edition)
    # A command that is running may still be reading the one before.
    for folder in [folder for folder in earlier if folder.name != edition][:-1]:
        shutil.rmtree(folder, ignore_errors=True)
    return IndexUpdate(edition, previous, updates / edition)
