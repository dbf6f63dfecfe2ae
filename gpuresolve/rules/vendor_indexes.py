"""Rules on vendors' indexes: where they are, and which packages each may serve."""

import re
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from gpuresolve.model.build import Runtime
from gpuresolve.rules.loader import Section


@dataclass(frozen=True)
class Vendor:
    """`[vendor.<name>]`: a package index that a GPU vendor or a framework runs."""

    title: str
    url: str
    source: str
    #: Shell patterns. It is never asked for anything else, so it cannot shadow other packages.
    packages: tuple[str, ...]
    #: Those of its packages that nobody else publishes. They are not looked for on the default index.
    sole: tuple[str, ...] = ()
    #: More that it serves on one platform, such as "linux-aarch64", where the default index lacks them.
    packages_on: dict[str, tuple[str, ...]] = field(default_factory=dict)
    #: Its folders, one index each, named for a runtime. A vendor with a single index gives `runtimes` instead.
    backends: tuple[str, ...] = ()
    runtimes: tuple[Runtime, ...] = ()
    #: A project whose page at the root lists every backend's files, from which newer backends are learnt.
    discover: str | None = None
    #: A project that it always has, where there is no `discover`. A 403 for that one means an outage.
    always_has: str | None = None
    #: Other hosts that its pages link to, and that a mirror stands in for as well.
    file_hosts: tuple[str, ...] = ()
    #: Other addresses of the same index. Another vendor's pages may link to the files there.
    other_urls: tuple[str, ...] = ()

    @property
    def health_check(self) -> str | None:
        """The project whose page shows that the index is answering."""
        return self.discover or self.always_has

    def on_platform(self, platform: str) -> "Vendor":
        return replace(self, packages=self.packages + self.packages_on.get(platform, ()))

    def owns(self, index: str, mirror: str | None) -> bool:
        """Whether an address is that of this vendor's index, or of one of its folders."""
        if self.backends and folder_runtime(index):
            index = re.sub(r"(/nightly|/test)?/[^/]+$", "", index)
        return index in (self.url, *self.other_urls, mirror)

    def serves(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.packages) or self.is_sole_source(name)

    def is_sole_source(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.sole)

    def mirrored(self, link: str, mirror: str) -> str:
        """Rewrites a link to point into the mirror, since a mirrored page may still hold the vendor's links."""
        if link.startswith(f"{mirror}/"):
            return link
        vendor, linked = urlsplit(self.url), urlsplit(link)
        hosts = (vendor.netloc, urlsplit(mirror).netloc, *self.file_hosts)
        if linked.netloc in hosts and linked.path.startswith(f"{vendor.path}/"):
            return mirror + linked.path.removeprefix(vendor.path)
        return next((mirror + link.removeprefix(url) for url in self.other_urls if link.startswith(f"{url}/")), link)


def folder_runtime(index: str) -> Runtime | None:
    """The runtime of an index whose address ends in one, as `/whl/cu121` does."""
    return Runtime.from_folder(urlsplit(index).path.rstrip("/").rpartition("/")[2])


VENDORS = Section("vendor", Vendor)
