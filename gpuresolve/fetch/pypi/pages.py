"""Gets the list of a project's files from one place: an index, a page of links or a folder."""

import json
import os
import re
import time
from collections.abc import Callable, Container, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import msgpack

from gpuresolve.fetch.http.client import Network, Reply
from gpuresolve.fetch.pypi.listing import Listing, PackedRelease
from gpuresolve.fetch.pypi.remote_file import RemoteFile, version_in
from gpuresolve.fetch.pypi.simple import ACCEPT, parse_page
from gpuresolve.util.errors import BadInput, Fault, Unreachable
from gpuresolve.util.memo import Memo
from gpuresolve.util.once import Once
from gpuresolve.util.redaction import redact, without_credentials
from gpuresolve.util.urls import local_path

MAX_PAGE_BYTES = 64 << 20
#: What the default index and PyTorch's both declare. It is assumed when a mirror drops their headers.
PUBLIC_MAX_AGE = 600


class Denied(Fault):
    """The index answered 401 or 403."""


class _Page(NamedTuple):
    expires: float
    #: The headers with which to ask whether it has changed.
    validators: dict[str, str]
    #: Whether its links are signed, so that other users must not read it.
    is_private: bool = False
    releases: Sequence[PackedRelease] = ()


class Pages:
    def __init__(self, network: Network, cache_dir: Path, *, refresh: bool) -> None:
        self.network, self._refresh = network, refresh
        self.memo = Memo(cache_dir / "pages")
        self._once = Once()
        #: By project and cache key: the pages that came from the cache unasked, each with a way to fetch it again.
        self._unconfirmed: dict[tuple[str, str], tuple[Listing, Callable[[], Listing]]] = {}

    def project(self, index: str | None, name: str, *, vendor: bool = False, forbids_missing: bool = False) -> Listing:
        """A project's files on `index`, or on the default one. An index that `forbids_missing` answers 403 for 404."""
        folder = local_path(index) if index else None
        if folder is not None:
            return Listing.of(self._local(folder / name, name))
        page_id = f"{without_credentials(index or 'default').rstrip('/')} {name}"
        key = f"4 {page_id}"
        body = self.memo.get_bytes(key)
        cached = _Page(*msgpack.unpackb(body)) if body else None
        files = Listing.unpacked(cached.releases if cached else ())

        def fetch() -> Listing:
            page = self._fetch(index, name, cached, vendor, forbids_missing)
            self.memo.put_bytes(key, msgpack.packb(page), private=page.is_private)
            return files if cached and page.releases is cached.releases else Listing.unpacked(page.releases)

        if self.network.offline:
            return files if cached else self._in_earlier_format(page_id, name)
        if not cached or self._refresh or time.time() >= cached.expires:
            return fetch()
        self._unconfirmed[name, key] = files, fetch
        return files

    def _in_earlier_format(self, page_id: str, name: str) -> Listing:
        """A machine with no network cannot fetch its pages again after an upgrade of gpuresolve."""
        if not (body := self.memo.get_bytes(f"3 {page_id}")):
            raise Unreachable(f"the list of {name}'s files is not in the cache, and --offline forbids fetching it")
        # After two lines of headers, each line has the files of one version.
        return Listing.of(RemoteFile(*row) for line in body.splitlines()[2:] for row in json.loads(line))

    def are_current(self, names: Container[str], pool: Executor) -> bool:
        """Ask the servers whether the cached pages that were used for these projects still hold."""
        keys = [(name, key) for name, key in self._unconfirmed if name in names]
        fetching = [(files, pool.submit(fetch)) for files, fetch in map(self._unconfirmed.pop, keys)]
        with suppress(Fault):
            return all(future.result() is files or list(future.result()) == list(files) for files, future in fetching)
        return False

    def links(self, place: str, name: str) -> list[RemoteFile]:
        """A project's files at `place`, which is a `--find-links` folder, file or URL."""
        path = local_path(place) if "://" in place else Path(os.path.expanduser(place)).absolute()
        if path is not None:
            if not path.exists():
                raise BadInput(f"--find-links {without_credentials(place)} does not exist")
            return self._local(path, name)
        key = f"2 links {without_credentials(place)} {name}"
        if self.network.offline and (cached := self.memo.get(key)) is not None:
            return [RemoteFile(*row) for row in cached]
        reply = self._once(place, partial(self.network.get, place, limit=MAX_PAGE_BYTES))
        if reply.status != 200:
            raise Fault(f"--find-links {reply.url} answered {reply.status}")
        files = parse_page(name, reply.body, "text/html", reply.url)
        self.memo.put(key, files)
        return files

    @cached_property
    def _default_index(self) -> str:
        """Importing pypi-simple for its one constant takes as long as a warm resolve, so the cache remembers it."""
        if not (address := self.memo.get("default index")):
            self.memo.put("default index", address := default_index())
        return str(address)

    def _fetch(self, index: str | None, name: str, cached: _Page | None, vendor: bool, forbids_missing: bool) -> _Page:
        headers = {"Accept": ACCEPT, **(cached.validators if cached else {})}
        url = f"{(index or self._default_index).rstrip('/')}/{name}/"
        reply = self.network.get(url, headers=headers, limit=MAX_PAGE_BYTES, patient=not vendor)
        expires = time.time() + _lifetime(reply, public=vendor or index is None)
        if reply.status == 304 and cached:
            return cached._replace(expires=expires)
        if reply.status in (404, 410) or (forbids_missing and reply.status == 403):
            return _Page(expires, {})
        if reply.status in (401, 403):
            raise Denied(f"{reply.url} answered {reply.status}; check the credentials in its address or in .netrc")
        if reply.status != 200:
            raise Unreachable(f"{reply.url} answered {reply.status}")
        pairs = (("If-None-Match", "ETag"), ("If-Modified-Since", "Last-Modified"))
        validators = {ask: reply.headers[told] for ask, told in pairs if told in reply.headers}
        files = parse_page(name, reply.body, reply.headers.get("Content-Type", ""), reply.url)
        links = "\n".join(file.url for file in files)
        return _Page(expires, validators, redact(links) != links, Listing.of(files).packed())

    def _local(self, path: Path, name: str) -> list[RemoteFile]:
        page = path / "index.html" if path.name == name and path.is_dir() else path
        if page.suffix in (".html", ".htm") and page.is_file():
            return [_sized(file) for file in parse_page(name, page.read_bytes(), "text/html", page.as_uri())]
        entries = self._once(path, partial(_by_first_word, path)).get(_first_word(name), ())
        versioned = ((entry, version_in(entry.name, name)) for entry in entries)
        return [_sized(RemoteFile(entry.name, entry.as_uri(), version)) for entry, version in versioned if version]


def default_index() -> str:
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    return PYPI_SIMPLE_ENDPOINT


def _by_first_word(path: Path) -> dict[str, list[Path]]:
    """A folder's files, grouped so that each project need look at only a few."""
    groups: dict[str, list[Path]] = {}
    for entry in sorted(path.iterdir()) if path.is_dir() else [path]:
        groups.setdefault(_first_word(entry.name), []).append(entry)
    return groups


def _first_word(name: str) -> str:
    return re.split(r"[-_.]", name, maxsplit=1)[0].lower()


def _lifetime(reply: Reply, *, public: bool) -> int:
    """Seconds for which a page may be used without asking again. A private index gets only what it declares."""
    control = reply.headers.get("Cache-Control", "")
    if "no-cache" in control or "no-store" in control:
        return 0
    declared = re.search(r"max-age=(\d{1,9})", control)
    return min(int(declared[1]), PUBLIC_MAX_AGE) if declared else PUBLIC_MAX_AGE if public else 0


def _sized(file: RemoteFile) -> RemoteFile:
    path = local_path(file.url)
    return file._replace(size=path.stat().st_size) if path and path.is_file() else file
