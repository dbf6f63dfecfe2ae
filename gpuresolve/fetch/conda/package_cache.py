"""Unpacked conda packages: `conda/pkgs/<sha256>/package/...`, with the same manifest and checks as a wheel's."""

import os
import stat
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rattler
from rattler.package_streaming import download_and_extract

from gpuresolve.fetch.cache.disk import holding, writing_to
from gpuresolve.fetch.cache.store import REMEDY, Store
from gpuresolve.fetch.cache.unpacked import File, Unpacked, crc_of
from gpuresolve.fetch.conda import event_loop
from gpuresolve.fetch.conda.certificates import make_client
from gpuresolve.model.plan import Artifact
from gpuresolve.util.errors import Fault
from gpuresolve.util.files import make_folder

_PACKAGE = "package"
#: Lists the symbolic links. No prefix shares them, so they can only go missing.
_LINKS = "links.txt"
_UNPACKERS = 8


def unpack_all(artifacts: Sequence[Artifact], store: Store, *, read_all: bool) -> list[Path]:
    """The folder of each package, verified and unpacked. With `read_all`, no cached file is trusted for its time."""
    store.hold("conda")
    files = store.fetch_all(artifacts)
    archives = [store.fetch(file) for file in files]
    client, pool = make_client(rattler.Client), ThreadPoolExecutor(_UNPACKERS)

    def unpack(file: Artifact, archive: Path) -> Path:
        folder, job = store.folder / "conda" / "pkgs" / str(file.sha256), store.job
        with holding(job.lock_path(folder.name), lambda: None):
            if cached := Unpacked.load(folder):
                damaged = cached.damaged_file(read_all=read_all) or _missing_link(folder)
                if damaged is None:
                    return folder / _PACKAGE
                store.reporter.warn(
                    f"{damaged} was changed in the cache or in an environment linked to it;"
                    f" unpacking {file.filename} again"
                )
            draft = make_folder(job.scratch())
            _extract(archive, draft, client)
            job.discard(folder)
            make_folder(folder.parent)
            return draft.rename(folder) / _PACKAGE

    try:
        with store.reporter.progress("Unpacking conda packages", None), writing_to(store.folder, REMEDY):
            return list(pool.map(unpack, files, archives))
    finally:
        pool.shutdown(cancel_futures=True)


def _extract(archive: Path, folder: Path, client: rattler.Client) -> None:
    try:
        # Unlike rattler's `extract`, this lets other threads run meanwhile.
        event_loop.run(download_and_extract(client, archive.absolute().as_uri(), folder / _PACKAGE))
    except Exception as error:  # rattler's errors share no base class.
        cause = " ".join(str(error).split())
        raise Fault(f"cannot unpack {archive.name}, so the prefix is left as it was: {cause:.300}") from error
    files, links = [], []
    for path, status in _entries(folder / _PACKAGE):
        if stat.S_ISREG(status.st_mode):
            crc = crc_of(f"{folder}/{_PACKAGE}/{path}")
            files.append(File(path, "", status.st_size, crc, status.st_mode, status.st_mtime_ns))
        else:
            links.append(os.fsencode(path))
    (folder / _LINKS).write_bytes(b"\0".join(links))
    Unpacked(folder, "info", _PACKAGE, {_PACKAGE: files}, []).save()


def _entries(package: Path, start: str = "") -> Iterator[tuple[str, os.stat_result]]:
    for entry in list(os.scandir(package / start)):
        if entry.is_dir(follow_symlinks=False):
            yield from _entries(package, f"{start}{entry.name}/")
        else:
            yield start + entry.name, entry.stat(follow_symlinks=False)


def _missing_link(folder: Path) -> str | None:
    if not (folder / _LINKS).is_file():
        return _LINKS
    links = map(os.fsdecode, (folder / _LINKS).read_bytes().split(b"\0"))
    return next((link for link in links if link and not os.path.lexists(folder / _PACKAGE / link)), None)
