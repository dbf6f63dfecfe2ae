"""`gpuresolve list`."""

from collections.abc import Iterator, Sequence
from typing import Any

import click

from gpuresolve.cli import options
from gpuresolve.cli.output import print_json, print_table, say
from gpuresolve.commands.listing import InstalledPackage, list_packages
from gpuresolve.util.reporter import size
from gpuresolve.util.wording import counted

_FITS = {True: "fits", False: "does not fit", None: ""}


@click.command("list")
@click.option("--tree", is_flag=True, help="Show each package under those that need it.")
@click.option("--cpu", is_flag=True, help="The environment is meant for the CPU.")
@options.prefix_option
@options.target_options
@options.json_option
@options.common_options
def command(tree: bool, as_json: bool, **flags: Any) -> None:
    """List what is installed, with its variant, its size and whether it fits. Nothing of it is run."""
    session = options.session_of(flags)
    listing = list_packages(session)
    if as_json:
        print_json(listing.to_json())
        return
    say(f"{listing.prefix}, checked for {' and '.join(listing.targets)}")
    rows = _tree(listing.packages) if tree else (_row(package, package.name) for package in listing.packages)
    print_table(list(rows), indent="  ")
    total = size(sum(package.size or 0 for package in listing.packages))
    say(f"{counted(len(listing.packages), 'package')}, {total}")
    for problem in dict.fromkeys(problem for package in listing.packages for problem in package.problems):
        session.reporter.warn(problem)


def _row(package: InstalledPackage, label: str) -> list[str]:
    on_disk = "local" if package.source == "local" else "" if package.size is None else size(package.size)
    return [label, package.version, package.variant or "", on_disk, _FITS[package.fits]]


def _tree(packages: Sequence[InstalledPackage]) -> Iterator[list[str]]:
    """A package's dependencies are shown once. Where it appears again, `(*)` marks it, as in uv."""
    by_name, shown = {package.name: package for package in packages}, set()
    for root in sorted(packages, key=lambda package: (bool(package.needed_by), not package.requested)):
        pending = [] if root.name in shown else [(root, 0)]
        while pending:
            package, depth = pending.pop()
            is_repeat = package.name in shown
            yield _row(package, "  " * depth + package.name + " (*)" * (is_repeat and bool(package.dependencies)))
            shown.add(package.name)
            pending += [] if is_repeat else [(by_name[name], depth + 1) for name in reversed(package.dependencies)]
