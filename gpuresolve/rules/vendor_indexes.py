"""Rules on vendors' indexes: where they are, and which packages each may serve."""

import re
from collections.abc import Mapping
from dataclasses import field, replace
from urllib.parse import urlsplit

from gpuresolve.model.build import Runtime
from gpuresolve.rules.libraries import Clause
from gpuresolve.rules.loader import Section
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.globs import matches_any

PATH_FIELDS = ("name", "file_name", "version", "label", "major", "framework", "abi", "python", "platform")


@dataclass(frozen=True, kw_only=True)
class Prebuilt(Clause):
    """Where a project keeps wheels whose address depends on the rest of the environment."""

    packages: tuple[str, ...]
    #: Below the vendor's address: a wheel, or a page of links. It may hold any of `PATH_FIELDS` in braces.
    path: str
    #: The distribution that the wheels are compiled against. Its build then gives `{label}`.
    framework: str | None = None
    #: Without a framework: the values of `{label}` that exist.
    labels: tuple[str, ...] = ()
    #: The packages have no source on the default index.
    sole: bool = False

    def __post_init__(self) -> None:
        if unknown := sorted(set(re.findall(r"\{([^{}]*)\}", self.path)) - set(PATH_FIELDS)):
            raise ValueError(f"path has the unknown field {{{unknown[0]}}}")

    def filled(self, fields: Mapping[str, str]) -> str:
        return re.sub(r"\{(\w+)\}", lambda match: fields.get(match[1], ""), self.path)


@dataclass(frozen=True)
class Vendor:
    """`[vendor.<name>]`: a package index that a GPU vendor or a framework runs."""

    title: str
    url: str
    source: str
    #: Shell patterns. It is never asked for anything else, so it cannot shadow other packages.
    packages: tuple[str, ...] = ()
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
    #: The source distributions of its packages are stubs, whose build only downloads a wheel from here.
    stubs: bool = False
    prebuilt: tuple[Prebuilt, ...] = ()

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
        return matches_any(name, self.packages) or self.is_sole_source(name)

    def is_sole_source(self, name: str) -> bool:
        return matches_any(name, self.sole)

    def mirrored(self, link: str, mirror: str, page: str | None = None) -> str:
        """Rewrites a link to point into the mirror, since a mirrored page may still hold the vendor's links."""
        if link.startswith(f"{mirror}/"):
            return link
        vendor, linked = urlsplit(self.url), urlsplit(link)
        hosts = [vendor.netloc, *self.file_hosts]
        # On the mirror's own pages, a link from the vendor's root now starts at the mirror's host.
        if f"{page}/".startswith(f"{mirror}/") if page else vendor.path:
            hosts.append(urlsplit(mirror).netloc)
        if linked.netloc in hosts and linked.path.startswith(f"{vendor.path}/"):
            return mirror + linked.path.removeprefix(vendor.path)
        return next((mirror + link.removeprefix(url) for url in self.other_urls if link.startswith(f"{url}/")), link)


def folder_runtime(index: str) -> Runtime | None:
    """The runtime of an index whose address ends in one, as `/whl/cu121` does."""
    return Runtime.from_folder(urlsplit(index).path.rstrip("/").rpartition("/")[2])


VENDORS = Section("vendor", Vendor)
