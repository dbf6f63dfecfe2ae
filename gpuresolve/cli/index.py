"""`gpuresolve index`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpuresolve.cli import options
from gpuresolve.cli.output import print_json, print_table, say
from gpuresolve.rules.editions import describe_edition, write_edition
from gpuresolve.rules.index import ANY_PLATFORM, Kind
from gpuresolve.rules.loader import Rules
from gpuresolve.util.errors import BadInput, Cause, Fault
from gpuresolve.util.schema import encode
from gpuresolve.util.wording import ranges

if TYPE_CHECKING:
    from gpuresolve.commands.index.table import Row

_backend_option = click.option(
    "--backend", type=click.Choice(["pip", "conda"]), help="Wheels (the default) or conda packages."
)
_platform_option = click.option(
    "--platform", "platforms", multiple=True, metavar="NAME", help="Such as linux-aarch64 or windows; repeatable."
)


@click.group("index")
def command() -> None:
    """Manage the variant index: what each real build needs, and which GPUs it has code for."""


@command.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("-o", "--output", type=options.FOLDER, help="Default: the last folder of the variant-index setting.")
@_platform_option
@_backend_option
@options.index_options
@options.common_options
def build(names: tuple[str, ...], output: Path | None, platforms: tuple[str, ...], **flags: Any) -> None:
    """Measure releases that the index does not have yet.

    \b
      gpuresolve index build --no-index --find-links /srv/wheels -o /srv/variant-index
      gpuresolve index build cudnn torch -o index

    Without names it covers the wheels in the --find-links folders, or else every library and project in the
    rules, which downloads over a hundred gigabytes the first time.
    """
    from gpuresolve.commands.index.indexing import build_index

    session = options.session_of(flags)
    if flags["exclude_newer"]:
        raise BadInput("--exclude-newer does not apply here: a record of a newer release does no harm")
    folder = output or next(reversed(session.settings.variant_index), None)
    if folder is None:
        raise BadInput("name the folder to write with -o, or with the variant-index setting")
    folder.mkdir(parents=True, exist_ok=True)
    if _kind(flags) == "conda":
        from gpuresolve.commands.index import conda

        for file in conda.build_index(names, folder, platforms or ["linux-x86_64"], session):
            say(f"wrote {file}")
        write_edition(folder)
        return
    failures = []
    for outcome in build_index(names, folder, platforms, session):
        scans = f" ({outcome.scans} scanned now)" if outcome.scans and outcome.counts else ""
        session.reporter.detail(f"{outcome.name}: read {outcome.bytes_read:,} bytes of libraries")
        say(f"{outcome.name}: {_origins(outcome.counts) or 'no GPU builds'}{scans}")
        failures += [Cause("unreadable", failure, outcome.name) for failure in outcome.failures]
    write_edition(folder)
    if failures:
        raise Fault("some releases could not be measured; run the command again to try only those", failures)


@command.command()
@click.argument("source", required=False)
@click.option("--sha256", metavar="HEX", help="The hash of SOURCE. Default: the one in SOURCE.sha256.")
@options.network_options
@options.json_option
@options.common_options
def update(source: str | None, sha256: str | None, as_json: bool, **flags: Any) -> None:
    """Take a newer index from an address or a file: a zip of an index folder. Default: the index-source setting.

    It is checked, kept in your data folder, and used from then on, offline too.
    """
    from gpuresolve.commands.index.updating import update_index

    result = update_index(source, sha256, options.session_of(flags))
    if as_json:
        print_json({"ok": True, "changed": result.changed, "previous": None, **encode(result)})
    elif result.changed:
        say(f"The index of {describe_edition(result.edition)} is now in use, from {result.folder}.")
    else:
        say(f"The index of {describe_edition(result.edition)} is already in use.")


@command.command("list")
@_backend_option
@options.json_option
@options.common_options
def list_(as_json: bool, **flags: Any) -> None:
    """List the distributions that the index covers."""
    index, kind = options.session_of(flags).index, _kind(flags)
    entries: list[dict[str, Any]] = []
    for name in index.names(kind):
        if records := index.records(name, kind):
            versions = sorted(record.version for record in records)
            origins = dict(sorted(Counter(record.build.origin for record in records).items()))
            platforms = sorted({record.platform for record in records})
            first, last = versions[0].public, versions[-1].public
            entries.append({"name": name, "first": first, "last": last, "platforms": platforms, "records": origins})
    if as_json:
        print_json({"ok": True, "distributions": entries})
        return
    rows = [(entry["name"], _span(entry["first"], entry["last"]), _origins(entry["records"])) for entry in entries]
    print_table([("distribution", "releases", "records"), *rows])


@command.command()
@click.argument("name")
@_platform_option
@_backend_option
@options.json_option
@options.common_options
def show(name: str, platforms: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Print which releases of a library or distribution run on which GPUs. Default platform: linux-x86_64."""
    from gpuresolve.commands.index.table import rows_for

    session = options.session_of(flags)
    everything = rows_for(name, _kind(flags), session.index, session.rules)
    present = sorted({row.platform for row in everything})
    default = ["linux-x86_64"] if "linux-x86_64" in present else present
    wanted = {ANY_PLATFORM, *(platforms or default)}
    rows = [row for row in everything if wanted & {row.platform, row.platform.partition("-")[0]}]
    if not rows:
        raise BadInput(f"the index has {name} only for {', '.join(present)}")
    if as_json:
        print_json({"ok": True, "rows": encode(rows)})
        return
    for platform in dict.fromkeys(row.platform for row in rows):
        say(f"{name} on {'every platform' if platform == ANY_PLATFORM else platform}")
        _print_rows([row for row in rows if row.platform == platform], session.rules)
    if others := [platform for platform in present if all(row.platform != platform for row in rows)]:
        say(f"With --platform: {', '.join(others)}")


@command.command()
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path), metavar="[PATH]...")
@options.json_option
@options.common_options
def check(paths: tuple[Path, ...], as_json: bool, **flags: Any) -> None:
    """Check the rules and the index: the shipped ones, those in the settings, and these files or folders."""
    from gpuresolve.commands.index.check import check_all

    rules, records = check_all(paths, options.session_of(flags))
    if as_json:
        print_json({"ok": True, "rules": rules, "records": records})
    else:
        say(f"{rules} rules and {records} records are sound.")


def _kind(flags: dict[str, Any]) -> Kind:
    return "conda" if flags["backend"] == "conda" else "wheel"


def _print_rows(rows: Sequence["Row"], rules: Rules) -> None:
    from gpuresolve.binary.vendors.cuda import known_sm

    known = known_sm(rows[0].platform, rules)
    table = [("distribution", "releases", "runtime", "driver", "glibc", "basis", "GPUs")]
    for row in rows:
        support = row.support
        sm, through_ptx = ranges(support.sm, known, "-"), ranges(support.sm_through_ptx, known, "-")
        gpus = [sm and f"sm {sm}", through_ptx and f"through PTX {through_ptx}", " ".join(support.gfx)]
        table.append(
            (
                row.distribution,
                _span(str(row.versions[0]), str(row.versions[-1])),
                support.runtime.title if support.runtime else "no GPU code",
                f"{support.driver}+" if support.driver else "",
                f"{support.glibc}+" if support.glibc else "",
                ", ".join(sorted(row.origins, key="measured".__ne__)),
                "; ".join(filter(None, gpus)),
            )
        )
    print_table(table, indent="  ")


def _span(first: str, last: str) -> str:
    return first if first == last else f"{first} to {last}"


def _origins(origins: dict[str, int]) -> str:
    return ", ".join(f"{count} {origin}" for origin, count in sorted(origins.items()))
