"""A wheel's core metadata."""

import zipfile

from gpuresolve.binary.signs import mentions_gpu
from gpuresolve.model.plan import Artifact
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import Fault
from gpuresolve.util.limits import TOO_LONG, has_long_number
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
