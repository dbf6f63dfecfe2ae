"""`gpuresolve uninstall`."""

from typing import Any

import click

from gpuresolve.cli import options
from gpuresolve.cli.output import print_json, print_table, say
from gpuresolve.commands.uninstall import uninstall
from gpuresolve.util.reporter import size
from gpuresolve.util.wording import counted


@click.command("uninstall")
@click.argument("names", nargs=-1, metavar="NAME...")
@click.option("--force", is_flag=True, help="Remove them even if other packages still need them.")
@click.option("--dry-run", is_flag=True, help="Print what would be removed, and change nothing.")
@click.option("-y", "--yes", is_flag=True, hidden=True, help="Taken for pip's sake; nothing is asked.")
@options.prefix_option
@options.link_scripts_option
@options.json_option
@options.index_options
@options.common_options
def command(names: tuple[str, ...], force: bool, as_json: bool, **flags: Any) -> None:
    """Remove packages, and the packages that only they needed."""
    result = uninstall(names, options.session_of(flags), force=force)
    if as_json:
        print_json(result.to_json())
    elif not result.removed:
        say(f"Nothing to remove from {result.prefix}")
    else:
        print_table(
            [[package.name, package.version, size(package.size or 0)] for package in result.removed], indent="  "
        )
        count, total = len(result.removed), size(sum(package.size or 0 for package in result.removed))
        say(f"{'Removed' if result.changed else 'Would remove'} {counted(count, 'package')}, {total}")
