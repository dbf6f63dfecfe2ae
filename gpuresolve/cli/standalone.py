"""`gpuresolve standalone`."""

from pathlib import Path
from typing import Any

import click

from gpuresolve.cli import options
from gpuresolve.cli.output import print_json, say
from gpuresolve.util.reporter import size


@click.command("standalone")
@click.option("-o", "--output", required=True, type=options.FILE, help="The file to write.")
@click.option("--target", multiple=True, metavar="TAG|FILE|NAME", help="The machine to run on. Default: this one.")
@click.option("--python", metavar="VERSION", help="The Python to carry, and the default for new environments.")
@options.index_options
@options.json_option
@options.common_options
def command(output: Path, as_json: bool, **flags: Any) -> None:
    """Write gpuresolve as one executable file, which needs only glibc 2.17 and a POSIX shell.

    \b
      gpuresolve standalone -o gpuresolve
      gpuresolve standalone -o gpuresolve-arm --target linux-aarch64
    """
    from gpuresolve.commands.bundle.standalone import write_standalone

    standalone = write_standalone(output, options.session_of(flags))
    if as_json:
        print_json(standalone.to_json())
    else:
        say(
            f"Wrote {output} ({size(standalone.size)}) for {standalone.platform}, with Python {standalone.python}."
            f" It needs glibc {standalone.glibc}."
        )
