"""A file as an index lists it."""

import re
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from gpuresolve.model.plan import Artifact
from gpuresolve.util.timestamps import parse_timestamp

_SOURCE_SUFFIXES = (".tar.gz", ".zip", ".tar.bz2", ".tgz")
VARIANTS_SUFFIX = "-variants.json"
_SEPARATORS = re.compile(r"[-_.]+")
_SAFE_NAME = re.compile(r"[\w.+!-]{1,255}", re.ASCII)


class RemoteFile(NamedTuple):
    """One link of an index page. It is a tuple because a page can list thousands and is cached as JSON."""

    filename: str
    url: str
    #: As the file's name spells it.
    version: str
    sha256: str | None = None
    size: int | None = None
    requires_python: str | None = None
    #: The reason given, which may be empty; None if it is not yanked.
    yanked: str | None = None
    uploaded: str | None = None
    #: The SHA-256 of its `.metadata` sidecar, empty if none is stated; None if it has no sidecar.
    sidecar: str | None = None
    #: None for the default index and for `--find-links`.
    index_url: str | None = None
    vendor: bool = False
    #: As in `Artifact`, with spaces between them.
    hashes: str = ""

    @property
    def artifact(self) -> Artifact:
        return Artifact(self.filename, self.url, self.sha256, self.size, tuple(self.hashes.split()))

    @property
    def upload_time(self) -> datetime | None:
        """None if the index does not say, or the time is malformed."""
        with suppress(ValueError):
            return parse_timestamp(self.uploaded) if self.uploaded else None
        return None

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")

    @property
    def is_source(self) -> bool:
        return self.filename.endswith(_SOURCE_SUFFIXES)


def version_in(filename: str, project: str) -> str | None:
    """The version in the name of a wheel, source distribution or variants file; None if it is not `project`'s."""
    if not _SAFE_NAME.fullmatch(filename):
        return None
    if filename.endswith(".whl"):
        parts = filename.split("-")
        return parts[1] if len(parts) >= 5 and _SEPARATORS.sub("-", parts[0]).lower() == project else None
    suffix = next((end for end in (*_SOURCE_SUFFIXES, VARIANTS_SUFFIX) if filename.endswith(end)), None)
    if suffix is None:
        return None
    stem = filename.removesuffix(suffix)
    cuts = (at for at, character in enumerate(stem) if character == "-")
    return next((stem[at + 1 :] for at in cuts if _SEPARATORS.sub("-", stem[:at]).lower() == project), None)
