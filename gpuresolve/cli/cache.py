"""`gpuresolve cache`."""

from typing import Any

import click

from gpuresolve.cli import options
from gpuresolve.cli.output import print_json, print_table, say
from gpuresolve.util.reporter import size


@click.group("cache")
def command() -> None:
    """Inspect and prune the cache."""


@command.command("dir")
@options.common_options
def folder(**flags: Any) -> None:
    """Print the cache's folder."""
    say(str(options.session_of(flags).cache_dir))


@command.command()
@options.json_option
@options.common_options
def info(as_json: bool, **flags: Any) -> None:
    """Say how much the cache holds."""
    from gpuresolve.fetch.cache.upkeep import usage

    cache = options.session_of(flags).cache_dir
    parts = usage(cache)
    total = sum(parts.values())
    if as_json:
        print_json({"ok": True, "path": str(cache), "size": total})
        return
    say(f"{cache} holds {size(total)}")
    print_table([(part, size(amount).rjust(7)) for part, amount in parts.items() if amount], indent="  ")


@command.command()
@click.option("--all", "everything", is_flag=True, help="Also remove what environments link to. They keep working.")
@options.common_options
def prune(everything: bool, **flags: Any) -> None:
    """Remove what no environment and no running install uses."""
    from gpuresolve.fetch.cache import upkeep

    session = options.session_of(flags)
    pruned = upkeep.prune(session.store, everything=everything)
    say(f"Freed {size(pruned.freed)}")
    if pruned.skipped:
        session.reporter.note(
            f"entries left because a running job uses them or another user owns them: {pruned.skipped}"
        )
