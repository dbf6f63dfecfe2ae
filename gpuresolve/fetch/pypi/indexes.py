"""All the places that a run may take files from, pooled by project."""

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from packaging.utils import canonicalize_name

from gpuresolve.fetch.pypi.listing import Listing
from gpuresolve.fetch.pypi.pages import Denied, Pages
from gpuresolve.fetch.pypi.remote_file import RemoteFile
from gpuresolve.model.build import Runtime
from gpuresolve.model.settings import Settings
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.vendor_indexes import VENDORS, Vendor, folder_runtime
from gpuresolve.util.errors import BadInput, Fault, Unreachable
from gpuresolve.util.once import Once
from gpuresolve.util.redaction import without_credentials
from gpuresolve.util.schema import did_you_mean
from gpuresolve.util.urls import local_path


class Indexes:
    """Lists a project's files across all indexes. Each page is fetched once, by whichever thread asks first."""

    def __init__(self, settings: Settings, rules: Rules, pages: Pages, platform: str = "") -> None:
        self._settings, self.pages = settings, pages
        self._known = known = {key: vendor.on_platform(platform) for key, vendor in rules[VENDORS].items()}
        # Any other key is a conda channel, unless it looks like a vendor's name mistyped.
        for key in settings.mirrors.keys() - known.keys() - set(settings.channel):
            if hint := did_you_mean(key, known):
                raise BadInput(f"mirrors: there is no vendor index named {key}{hint}")
        self.vendors = {} if settings.no_vendor_indexes or settings.no_index else dict(known)
        #: Vendor indexes that did not answer, by title. Each is tried only until its first failure.
        self.outages: dict[str, Fault] = {}
        self._named = [] if settings.no_index else [*map(_checked, (settings.index_url, *settings.extra_index_url))]
        pinned = {} if settings.no_index else settings.package_index
        self._pinned: dict[str, str | None] = {canonicalize_name(name): _checked(url) for name, url in pinned.items()}
        #: The indexes that keep a package to themselves if they have it, in order.
        self._first = self._named[1:] if settings.index_strategy == "first-index" else []
        for_gpu_builds = [index for name, index in self._pinned.items() if self.is_vendor_package(name)]
        addresses = [_address(index) for index in (*self._named, *for_gpu_builds) if index]
        #: The named indexes that hold one runtime's builds, by address.
        self.named_folders = {address: runtime for address in addresses if (runtime := folder_runtime(address))}
        binding = (*for_gpu_builds, *self._first, *self._named[:1])
        #: The address of such a folder that GPU builds have to come from, as they do from `--index-url`.
        self.main_folder = next((_address(index) for index in binding if index and folder_runtime(index)), None)
        self._down: dict[str | None, Fault] = {}
        self._once = Once()

    def files(self, name: str, runtime: Runtime | None = None) -> tuple[RemoteFile, ...]:
        return tuple(self.listing(name, runtime))

    def listing(self, name: str, runtime: Runtime | None = None) -> Listing:
        """A project's files on the indexes named or the default one, then the vendors' builds for `runtime`."""
        if index := self.sole_index(name):
            return self._linked(name) + self._listed(index, name)
        if fixed_by := self.fixed_by(name):
            files = self._once((name, False), partial(self._pooled, name, False))
            if any(file.index_url == fixed_by for file in files):
                return Listing.of(file for file in files if file.index_url in (fixed_by, None))
            if self._owner(fixed_by):
                return files
        serving = {key: vendor for key, vendor in self.vendors.items() if runtime and vendor.serves(name)}
        skip_default = any(vendor.is_sole_source(name) for vendor in serving.values())
        files = self._once((name, skip_default), partial(self._pooled, name, skip_default))
        return files + self._from_vendors(serving, name, runtime) if serving and runtime else files

    def sole_index(self, name: str) -> str | None:
        """The index that a package is pinned to, or under `first-index` the first extra index that has it."""
        return self._pinned.get(name) or next((index for index in self._first if self._listed(index, name)), None)

    def has_vendor(self, name: str) -> bool:
        return any(vendor.serves(name) for vendor in self.vendors.values())

    def is_vendor_package(self, name: str) -> bool:
        """Whether a vendor's index carries this project. Unlike `has_vendor`, it holds with those turned off."""
        return any(vendor.serves(name) for vendor in self._known.values())

    def fixed_by(self, name: str) -> str | None:
        """The address of `--index-url`, if naming it chose the build of this vendor's package."""
        index = next(iter(self._named), None)
        vendor = self._vendor_of_named_index(index) if index else None
        if index and vendor and vendor.serves(name) and (folder_runtime(index) or not vendor.backends):
            return _address(index)
        return None

    def base_url(self, key: str) -> str:
        """The address of a vendor's index or of its mirror, with any login."""
        return (_checked(self._settings.mirrors.get(key)) or self._known[key].url).rstrip("/")

    def _owner(self, index: str) -> Vendor | None:
        owners = (vendor for key, vendor in self._known.items() if vendor.owns(_address(index), self._mirror(key)))
        return next(owners, None)

    def _vendor_of_named_index(self, index: str) -> Vendor | None:
        """The vendor that a named index belongs to, or may be a proxy of because it is named for a runtime."""
        with_folders = (vendor for vendor in self._known.values() if vendor.backends and folder_runtime(index))
        # Of several, a framework's index is the likeliest. Only such an index has a project in all of its folders.
        return self._owner(index) or min(with_folders, key=lambda vendor: not vendor.discover, default=None)

    def _mirror(self, key: str) -> str | None:
        mirror = _checked(self._settings.mirrors.get(key))
        return mirror and _address(mirror)

    def _pooled(self, name: str, skip_default: bool) -> Listing:
        files = self._linked(name)
        fault: Fault | None = None
        for index in self._named:
            if index is None and skip_default:
                continue
            # A 401 or 403 is not caught: going on could install another index's package of the same name.
            try:
                files += self._listed(index, name)
            except Unreachable as error:
                fault = error
        # An index that is not cached does not matter offline, if another has the project.
        if fault and not (files and self._settings.offline):
            raise fault
        return files

    def _linked(self, name: str) -> Listing:
        places = () if name in self._pinned else self._settings.find_links
        return Listing.of(file for place in places for file in self.pages.links(place, name))

    def _listed(self, index: str | None, name: str) -> Listing:
        listed = self._once(("page", index, name), partial(self._project, index, name))
        if not index:
            return listed
        address = _address(index) if self._vendor_of_named_index(index) else without_credentials(index)
        if self._owner(index):
            listed = listed.mapped(partial(self.redirected, index=address))
        return listed.mapped(lambda files: [file._replace(index_url=address) for file in files])

    def _project(self, index: str | None, name: str) -> Listing:
        if index in self._down:
            raise self._down[index]
        try:
            vendor = self._vendor_of_named_index(index) if index else None
            if not (index and vendor and vendor.health_check):
                return self.pages.project(index, name)
            health_check_files = self._once(
                ("health check", index), partial(self._health_check_page, index, vendor.health_check)
            )
            if name == vendor.health_check:
                return health_check_files
            return self.pages.project(index, name, forbids_missing=bool(health_check_files))
        except Unreachable as error:
            if not self._settings.offline:
                self._down[index] = error
            raise

    def _health_check_page(self, index: str, health_check: str, *, vendor: bool = False) -> Listing:
        try:
            return self.pages.project(index, health_check, vendor=vendor)
        except Denied as denied:
            if vendor:
                raise Unreachable(f"{denied}, or whether a proxy blocks it") from denied
            if self._owner(index):
                raise Denied(f"{denied}, that the folder exists, and that no proxy blocks it") from denied
            raise

    def _from_vendors(self, vendors: dict[str, Vendor], name: str, runtime: Runtime) -> Listing:
        places = [(key, folder) for key in vendors for folder in self._folders(key, runtime)]
        with ThreadPoolExecutor(8) as pool:
            pages = pool.map(lambda place: self._vendor_page(place[0], place[1], name), places)
            # Several folders may list the same file.
            return Listing.of({file.url: file for page in pages for file in page}.values())

    def _folders(self, key: str, runtime: Runtime) -> Iterable[str]:
        vendor = self.vendors[key]
        if not vendor.backends:
            return [""] if any(runtime.agrees(served) for served in vendor.runtimes) else []
        everything = self._vendor_page(key, "", vendor.discover) if vendor.discover else []
        labels = dict.fromkeys([*vendor.backends, *(file.version.partition("+")[2] for file in everything)])
        return [label for label in labels if (named := Runtime.from_folder(label)) and named.agrees(runtime.line)]

    def _vendor_page(self, key: str, folder: str, name: str) -> list[RemoteFile]:
        return self._once((key, folder, name), partial(self._read_vendor_page, key, folder, name))

    def _read_vendor_page(self, key: str, folder: str, name: str) -> list[RemoteFile]:
        vendor = self.vendors[key]
        is_health_check = (folder, name) == ("", vendor.health_check)
        if vendor.health_check and not is_health_check:
            self._vendor_page(key, "", vendor.health_check)
        if vendor.title in self.outages and not self._settings.offline:
            return []
        index = f"{self.base_url(key)}/{folder}".rstrip("/")
        try:
            if is_health_check:
                files = self._health_check_page(index, name, vendor=True)
            else:
                files = self.pages.project(index, name, vendor=True, forbids_missing=True)
        except Fault as error:
            self.outages.setdefault(vendor.title, error)
            return []
        address = _address(index)
        return [file._replace(index_url=address, vendor=True) for file in self.redirected(list(files), address)]

    def redirected(self, files: Sequence[RemoteFile], index: str) -> list[RemoteFile]:
        """Sends a vendor's links to the mirrors. PyTorch's pages link to AMD's files as well as its own."""
        mirrors = {key: mirror for key in self._known if (mirror := self._mirror(key))}
        if not mirrors:
            return list(files)
        is_mirror = any(index.startswith(url) and self._known[key].owns(index, url) for key, url in mirrors.items())
        # A vendor that has no mirror of its own has its files beside the mirrored page that lists them.
        unmirrored = [vendor for key, vendor in self._known.items() if is_mirror and key not in mirrors]
        foreign_urls = tuple(f"{url}/" for vendor in unmirrored for url in vendor.other_urls)

        def moved_link(link: str) -> str:
            if link.startswith(foreign_urls):
                return f"{index}/{link.rpartition('/')[2]}"
            moved = (self._known[key].mirrored(link, mirror, index) for key, mirror in mirrors.items())
            return next((url for url in moved if url != link), link)

        return [file._replace(url=moved_link(file.url)) for file in files]


def _address(index: str) -> str:
    return without_credentials(index).rstrip("/")


def _checked(index: str | None) -> str | None:
    """An index's address as a URL. A folder may be named by its path."""
    if index is None or index.startswith(("http://", "https://")):
        return index
    folder = local_path(index) if "://" in index else Path(os.path.expanduser(index)).absolute()
    if folder is None or not (index.startswith("file:") or folder.is_dir()):
        raise BadInput(f"the index {without_credentials(index)} is neither an http(s) address nor a folder")
    return folder.as_uri()
