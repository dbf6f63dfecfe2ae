"""Opens a wheel without downloading it, where the server allows."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from gpuresolve.fetch.session import Session
from gpuresolve.model.plan import Artifact
from gpuresolve.util.errors import Fault
from gpuresolve.util.urls import local_path


@contextmanager
def open_wheel(artifact: Artifact, session: Session, *, download: bool = True) -> Iterator[zipfile.ZipFile]:
    """Open a wheel from the disk if it is there, else by range requests, else by downloading it if allowed."""
    try:
        with _open(artifact, session, download) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise Fault(f"{artifact.filename} is not a readable wheel: {error}") from error


def _open(artifact: Artifact, session: Session, download: bool) -> zipfile.ZipFile:
    if path := local_path(artifact.url):
        return zipfile.ZipFile(path)
    if not session.settings.offline:
        from gpuresolve.fetch.pypi.ranges import NoRanges, open_by_ranges

        try:
            return open_by_ranges(artifact, session.network)
        except NoRanges:
            if not download and not session.store.has(artifact):
                raise
    return zipfile.ZipFile(session.store.fetch(artifact))
