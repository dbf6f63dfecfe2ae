"""Looks for the wheels that projects publish themselves, on a page of links or as an asset of a release."""

import time
from functools import partial
from urllib.parse import unquote

from gpuresolve.fetch.pypi.indexes import Indexes
from gpuresolve.fetch.pypi.pages import MAX_PAGE_BYTES, PUBLIC_MAX_AGE
from gpuresolve.fetch.pypi.remote_file import RemoteFile, version_in
from gpuresolve.fetch.pypi.remote_wheel import first_byte
from gpuresolve.fetch.pypi.simple import parse_page
from gpuresolve.util.errors import Fault, Unreachable
from gpuresolve.util.once import Once
from gpuresolve.util.redaction import without_credentials
from gpuresolve.util.urls import local_path


class PrebuiltWheels:
    def __init__(self, indexes: Indexes, *, refresh: bool) -> None:
        self._indexes, self._refresh, self._once = indexes, refresh, Once()
        self._network, self._memo = indexes.pages.network, indexes.pages.memo

    def files(self, key: str, path: str, name: str) -> list[RemoteFile]:
        """The wheels of `name` at a path below a vendor's address. A failure is recorded as that vendor's outage."""
        indexes = self._indexes
        title, url = indexes.vendors[key].title, f"{indexes.base_url(key)}/{path}"
        if title in indexes.outages and not self._network.offline:
            return []
        try:
            files = self._once((url, name), partial(self._cached, url, name))
        except Fault as error:
            indexes.outages.setdefault(title, error)
            return []
        files = indexes.redirected(files, without_credentials(indexes.base_url(key)))
        return [file._replace(vendor=True) for file in files if file.is_wheel]

    def _cached(self, url: str, name: str) -> list[RemoteFile]:
        if path := local_path(url):
            return self._indexes.pages.links(path.as_uri(), name) if path.exists() else []
        key = f"1 prebuilt {without_credentials(url)} {name}"
        cached = self._memo.get(key)
        if not (cached and (self._network.offline or (not self._refresh and time.time() < cached["expires"]))):
            cached = {"expires": time.time() + PUBLIC_MAX_AGE, "files": self._fetch(url, name)}
            self._memo.put(key, cached)
        return [RemoteFile(*row) for row in cached["files"]]

    def _fetch(self, url: str, name: str) -> list[RemoteFile]:
        network, address = self._network, without_credentials(url)
        if not url.endswith(".whl"):
            reply = network.get(url, limit=MAX_PAGE_BYTES, patient=False)
            # Pages are kept in object stores, which answer 403 for one that does not exist.
            is_missing = reply.status == 403 or not _exists(reply.status, address)
            return [] if is_missing else parse_page(name, reply.body, "text/html", reply.url)
        # The address that a release asset redirects to soon expires, so the one that was asked for is kept.
        status, size = first_byte(network, url, patient=False)
        filename = unquote(address.rpartition("/")[2])
        version = version_in(filename, name)
        return [RemoteFile(filename, address, version, size=size)] if _exists(status, address) and version else []


def _exists(status: int, address: str) -> bool:
    if status not in (200, 206, 404, 410):
        raise Unreachable(f"{address} answered {status}")
    return status in (200, 206)
