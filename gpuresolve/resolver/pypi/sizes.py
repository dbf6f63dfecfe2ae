"""Fills in the sizes that an index left out, so that a plan's total and the check of free space mean something."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from gpuresolve.model.plan import Package
from gpuresolve.resolver.pypi.catalog import Catalog


def with_sizes(packages: list[Package], catalog: Catalog) -> tuple[Package, ...]:
    """Only GPU packages and vendors' files are asked about: each costs a request, and the rest are small."""

    def is_wanted(package: Package) -> bool:
        is_unsized = package.file and package.file.size is None and package.file.url.startswith("http")
        return bool(is_unsized and (package.build or catalog.indexes.is_vendor_package(package.name)))

    def sized(package: Package) -> Package:
        if not (package.file and is_wanted(package)):
            return package
        session = catalog.session
        size = session.remote_wheels.size(package.file, session.reporter)
        return replace(package, file=replace(package.file, size=size))

    if not any(map(is_wanted, packages)):
        return tuple(packages)
    with ThreadPoolExecutor(8) as pool:
        return tuple(pool.map(sized, packages))
