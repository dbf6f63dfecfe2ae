"""A wheel's core metadata: from the cache, else its sidecar, else the wheel itself."""

import hashlib
import zipfile
from dataclasses import astuple

from gpuresolve.binary.signs import mentions_gpu
from gpuresolve.fetch.pypi.remote_wheel import open_wheel
from gpuresolve.fetch.session import Session
from gpuresolve.model.plan import Artifact
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import Fault
from gpuresolve.util.limits import TOO_LONG, has_long_number
from gpuresolve.util.memo import Memo
from gpuresolve.util.urls import local_path

MAX_METADATA_BYTES = 16 << 20


@dataclass(frozen=True)
class Metadata:
    """The fields that resolving needs, as written."""

    name: str
    version: str
    requires_python: str | None = None
    requires: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    #: Whether GPUs are named in its summary, keywords or classifiers, and in its long description.
    gpu_in_summary: bool = False
    gpu_in_description: bool = False

    @classmethod
    def parse(cls, text: str | bytes) -> "Metadata":
        from packaging.metadata import parse_email

        raw = parse_email(text)[0]
        lists = tuple(raw.get("requires_dist", ())), tuple(raw.get("provides_extra", ()))
        name, version, requires_python = raw.get("name", ""), raw.get("version", ""), raw.get("requires_python")
        if any(map(has_long_number, (version, requires_python or "", *lists[0]))):
            raise Fault(f"the metadata of {name:.80} {version:.40} holds {TOO_LONG}")
        summary = " ".join([raw.get("summary", ""), *raw.get("keywords", ()), *raw.get("classifiers", ())])
        mentions = mentions_gpu(summary), mentions_gpu(raw.get("description", ""))
        return cls(name, version, requires_python, *lists, *mentions)


def read_metadata(artifact: Artifact, session: Session, *, sidecar: str | None = None) -> Metadata:
    """Read a wheel's metadata, cached by file since wheels of one version differ. `sidecar` is as in RemoteFile."""
    if cached := cached_metadata(artifact, session):
        return cached
    data = None if sidecar is None else _sidecar(artifact, sidecar, session)
    if data is None:
        with open_wheel(artifact, session) as archive:
            data = read_info(archive, "METADATA", artifact.filename)
    metadata = Metadata.parse(data)
    Memo(session.cache_dir / "metadata").put(_cache_key(artifact), astuple(metadata))
    return metadata


def cached_metadata(artifact: Artifact, session: Session) -> Metadata | None:
    """None unless it has been read before."""
    cached = Memo(session.cache_dir / "metadata").get(_cache_key(artifact))
    if not cached:
        return None
    return Metadata(cached[0], cached[1], cached[2], tuple(cached[3]), tuple(cached[4]), cached[5], cached[6])


def _cache_key(artifact: Artifact) -> str:
    return f"2 {identity(artifact)}"


def identity(artifact: Artifact) -> str:
    """A key that changes when the file does."""
    if path := local_path(artifact.url):
        status = path.stat()
        return f"{path} {status.st_size} {status.st_mtime_ns}"
    return f"{artifact.filename} {artifact.sha256}" if artifact.sha256 else f"{artifact.url} {artifact.size}"


def read_info(archive: zipfile.ZipFile, member: str, filename: str) -> bytes:
    """A file of the wheel's own dist-info."""
    suffix = f".dist-info/{member}"
    members = [info for info in archive.infolist() if info.filename.endswith(suffix) and info.filename.count("/") == 1]
    if len(members) != 1:
        raise Fault(f"{filename} is not a valid wheel: it should hold one {member} file, and has {len(members)}")
    if members[0].file_size > MAX_METADATA_BYTES:
        raise Fault(f"{filename}: its {member} is larger than the limit of {MAX_METADATA_BYTES >> 20} MiB")
    return archive.read(members[0])


def _sidecar(artifact: Artifact, digest: str, session: Session) -> bytes | None:
    """None if it is missing or fails its hash, both of which happen on real indexes."""
    if session.settings.offline or local_path(artifact.url):
        return None
    address, mark, query = artifact.url.partition("?")
    reply = session.network.get(f"{address}.metadata{mark}{query}", limit=MAX_METADATA_BYTES)
    return reply.body if reply.status == 200 and digest in ("", hashlib.sha256(reply.body).hexdigest()) else None
